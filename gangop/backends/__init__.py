"""What each other scheduler needs from gangop: one small module apiece. No I/O."""

from collections.abc import Mapping

from gangop.backends.base import Backend
from gangop.backends.coscheduling import Coscheduling
from gangop.backends.kai import Kai
from gangop.backends.kueue import QUEUE_LABEL, Kueue
from gangop.backends.volcano import Volcano

__all__ = ["ALL", "COSCHEDULING", "KAI", "KUEUE", "QUEUE_LABEL", "VOLCANO", "chosen", "is_setting"]

KAI, VOLCANO, COSCHEDULING, KUEUE = Kai(), Volcano(), Coscheduling(), Kueue()
ALL = (KAI, VOLCANO, COSCHEDULING, KUEUE)


def is_setting(key: str) -> bool:
    """Whether some backend reads this label or annotation of a set."""
    return any(backend.owns(key) for backend in ALL)


def chosen(scheduler: str, labels: Mapping[str, str], coscheduler: str) -> tuple[Backend, ...]:
    """Kueue only grants quota, so it can come with any of the others."""
    placer = {coscheduler: COSCHEDULING, "kai-scheduler": KAI, "volcano": VOLCANO}.get(scheduler)
    return tuple(filter(None, (placer, KUEUE if QUEUE_LABEL in labels else None)))
