"""What a gang or a set waits for."""

from collections.abc import Iterable
from typing import NamedTuple

from gangop.api.status import Details, Reason

_PRECEDENCE = {reason: position for position, reason in enumerate(Reason)}


class Wait(NamedTuple):
    reason: Reason
    message: str
    details: Details | None = None
    """The facts as data, for `explain` and `check`, which never parse the message."""


def most_telling(waits: Iterable[Wait | None]) -> Wait | None:
    """Reasons are declared with causes before their effects, so the first explains the most."""
    return min(filter(None, waits), key=lambda wait: _PRECEDENCE[wait.reason], default=None)


def quoted(words: str) -> str:
    """Another component's message, in brackets, to follow a clause of ours."""
    return f" ({words.rstrip('. ')})" if words else ""


def pods_or_replicas(count: int) -> str:
    """What a rollout counts in, in words."""
    return "1 pod or group replica" if count == 1 else f"{count} pods or group replicas"
