"""The gangop.io API as pydantic models, from which the CRDs are generated. No I/O."""
