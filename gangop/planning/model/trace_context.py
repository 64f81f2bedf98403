"""Trace and span ids, derived so that they need no storing and survive a restart."""

import hashlib
from functools import lru_cache

ROOT_SPAN = "gang"


@lru_cache(maxsize=256)
def trace_id(gang_uid: str, attempt: int) -> str:
    return hashlib.sha256(f"{gang_uid}/{attempt}".encode()).hexdigest()[:32]


def span_id(trace: str, span_name: str) -> str:
    return hashlib.sha256(f"{trace}/{span_name}".encode()).hexdigest()[:16]


@lru_cache(maxsize=256)
def traceparent(trace: str, sampled: bool) -> str:
    return f"00-{trace}-{span_id(trace, ROOT_SPAN)}-{int(sampled):02x}"
