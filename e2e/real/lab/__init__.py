"""A cluster of real nodes on one machine, with no Docker."""
