"""Keeps costly decisions off the event loop, and any one namespace from taking all of the queue."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

from gangop.operator.threads import in_thread
from gangop.placement.admission import Denial, Grant
from gangop.placement.catalog import Catalog
from gangop.placement.queue import Checkpoint, OutOfTime, SlowDecision

# A decision gets this long on the event loop. It is then made again in a thread, with more time.
QUICK_SECONDS = 0.25
SLOW_SECONDS = 10.0
# After a slow decision that placed nothing, its namespace rests for this many times as long.
REST = 9
RESTING_SECONDS = 0.02
_TOO_COSTLY = Denial(
    f"could not be placed within {SLOW_SECONDS:.0f} s of searching. Use fewer different cliques, "
    "or simpler device selectors and affinity rules"
)


def _deadline(seconds: float) -> Checkpoint:
    end = time.monotonic() + seconds

    def checkpoint() -> None:
        if time.monotonic() > end:
            raise OutOfTime

    return checkpoint


@contextmanager
def quickly(catalog: Catalog) -> Iterator[None]:
    """For other uses of the fit on the event loop, which then raise OutOfTime like a decision."""
    unlimited, catalog.checkpoint = catalog.checkpoint, _deadline(QUICK_SECONDS)
    try:
        yield
    finally:
        catalog.checkpoint = unlimited


def slowly() -> Checkpoint:
    return _deadline(SLOW_SECONDS)


class SlowLane:
    def __init__(self) -> None:
        self._resting: dict[str, float] = {}
        self.seconds = 0.0
        """How long its decisions have taken in all."""
        self.retry_at: float | None = None
        """When a decision that was put off can be made."""

    def time_limit(self, namespace: str) -> Checkpoint:
        is_resting = self._resting.get(namespace, 0) > time.monotonic()
        return _deadline(RESTING_SECONDS if is_resting else QUICK_SECONDS)

    async def decide(self, slow: SlowDecision) -> None:
        started, namespace = time.monotonic(), slow.namespace
        self._resting = {name: end for name, end in self._resting.items() if end > started}
        if end := self._resting.get(namespace):
            self.retry_at = min(self.retry_at or math.inf, end)
            return
        answer = slow.prepare()

        def within_its_time() -> None:
            try:
                slow.result = answer(slowly())
            except OutOfTime:
                slow.result = _TOO_COSTLY

        await in_thread(within_its_time)
        now = time.monotonic()
        self.seconds += now - started
        if not isinstance(slow.result, Grant):
            self._resting[namespace] = now + REST * (now - started)
