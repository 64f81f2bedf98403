"""Lets sets that were applied together ask for capacity in the order in which they were applied.

A set that launches directly asks sooner than one that must first create gated pods. So the queue
waits a moment for a new set that is still on its way, before it serves any younger one.
"""

from collections.abc import Callable, Iterable
from datetime import datetime, timedelta
from typing import Any

from gangop.operator.cache.cache import Cache
from gangop.planning.model.records import CliqueSet
from gangop.planning.model.results import Plan

# No set can hold up another for longer than this.
LONGEST_WAIT = timedelta(seconds=3)


class Arrivals:
    def __init__(self, cache: Cache, clock: Callable[[], datetime]) -> None:
        self._clock = clock
        self._expected: dict[str, tuple[Any, datetime]] = {}
        cache.sets.on_change(self._on_set)

    def _on_set(self, old: CliqueSet | None, new: CliqueSet | None) -> None:
        if new and not (old or new.status.conditions):
            self._expected[new.uid] = new.seniority, self._clock() + LONGEST_WAIT

    def note(self, owners: Iterable[str], decided: Plan) -> bool:
        """A set has arrived once it has asked, or has come to rest. Returns whether one has."""
        if not decided.requests and (decided.is_busy or decided.awaits_claims):
            return False
        return sum(bool(self._expected.pop(owner, None)) for owner in owners) > 0

    def oldest(self) -> tuple[Any, datetime] | None:
        """The seniority of the oldest set that is still expected, and until when it is."""
        now = self._clock()
        self._expected = {uid: each for uid, each in self._expected.items() if each[1] > now}
        return min(self._expected.values(), default=None)
