"""What gangop has learnt of whether NVIDIA's driver blocks on numNodes."""

from collections.abc import Collection
from typing import Final, NamedTuple

from gangop.api.status import ModeSource

DEFAULT_MODE: Final = "Auto"


class DriverMode(NamedTuple):
    blocks: bool | None = None
    """Whether a domain that is made now blocks. None while it is unknown."""
    source: ModeSource = "Assumed"
    exceptions: frozenset[str] = frozenset()
    """The UIDs of domains in the other mode: the driver never updates a domain's daemons."""


class Controller(NamedTuple):
    """What a Deployment of the driver's controller shows."""

    blocks: bool | None
    scaled_up: bool = True
    rolling: bool = False


class Daemon(NamedTuple):
    """What one of the driver's daemon pods shows."""

    domain_uid: str
    blocks: bool


def decide(
    controllers: Collection[Controller], daemons: Collection[Daemon], remembered: DriverMode
) -> DriverMode:
    """The Deployment decides, then the daemon pods, and then what either showed last."""
    active = [each for each in controllers if each.scaled_up] or controllers
    # In a rollout the old controller may be the one that makes domains, for any length of time.
    rolling = any(each.rolling for each in active)
    configured = None if rolling else _agreed({each.blocks for each in active})
    running = _agreed({each.blocks for each in daemons})
    if configured is not None:
        mode = DriverMode(configured, "Deployment")
    elif running is not None and not (rolling and remembered.blocks is not None):
        mode = DriverMode(running, "DaemonPods")
    else:
        mode = remembered
    usual = mode.blocks is not False
    others = frozenset(each.domain_uid for each in daemons if each.blocks != usual)
    return mode._replace(exceptions=others)


def _agreed(answers: Collection[bool | None]) -> bool | None:
    return next(iter(answers)) if len(answers) == 1 else None
