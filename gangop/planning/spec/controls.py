"""The fields that a set follows even while the rest of its spec cannot be read."""

from typing import NamedTuple

from gangop.api import names
from gangop.api.schema import Json


class Controls(NamedTuple):
    replicas: int | None = None
    """None if it is no valid scale."""
    suspend: bool = False
    paused: bool = False


def read_controls(spec: Json) -> Controls:
    replicas, strategy = spec.get("replicas", 0), spec.get("updateStrategy")
    is_valid = type(replicas) is int and 0 <= replicas <= names.MAX_PODS
    paused = isinstance(strategy, dict) and strategy.get("paused") is True
    return Controls(replicas if is_valid else None, spec.get("suspend") is True, paused)
