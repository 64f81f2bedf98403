"""CEL, as far as DRA's device selectors need it, at a bounded cost.

No CEL library for Python can limit what an evaluation costs, and any tenant can write a selector.
The API server has checked the types, so nothing here does.
"""
