"""Holds back the writes of status that may wait. Losing its memory only makes them later."""

from collections.abc import Iterable
from dataclasses import replace
from datetime import datetime
from typing import NamedTuple

from gangop.api.schema import Json
from gangop.planning.model.actions import Write, WriteStatus
from gangop.planning.model.results import Plan

# Each step of a start takes longer while many sets share the operator, so the delays grow with
# their number. Otherwise every set would write down steps that are about to pass.
SETS_PER_STRETCH = 10
MOST_STRETCH = 5


class _Held(NamedTuple):
    since: datetime
    status: Json
    stretch: float = 1


class StatusDebouncer:
    def __init__(self) -> None:
        self._held: dict[str, dict[str, _Held]] = {}

    def debounce(self, plan: Plan, now: datetime, whole: Iterable[str], others: int = 0) -> Plan:
        """The plan without the writes that can wait.

        `whole` are the sets that it covers fully. `others` counts those that are also at work.
        """
        due, seen = list[Write](), set[str]()
        requeue_at, status_at = plan.requeue_at, None
        for write in plan.writes:
            if not isinstance(write, WriteStatus):
                due.append(write)
                continue
            held = self._held.setdefault(write.owner.uid, {})
            since, earlier, stretch = held.pop(write.target.uid, _Held(now, {}))
            _keep_times(earlier, write.status)
            stretch = max(stretch, min(1 + others // SETS_PER_STRETCH, MOST_STRETCH))
            if (end := since + write.delay * stretch) <= now:
                due.append(write)
                continue
            if write.target is write.owner:
                status_at = min(end, status_at or end)
            else:
                requeue_at = min(end, requeue_at or end)
            held[write.target.uid] = _Held(since, write.status, stretch)
            seen.add(write.target.uid)
        for owner in whole:
            if kept := {k: each for k, each in self._held.pop(owner, {}).items() if k in seen}:
                self._held[owner] = kept
        return replace(plan, writes=due, requeue_at=requeue_at, status_at=status_at)


def _keep_times(earlier: Json, status: Json) -> None:
    """Gives each milestone the time at which it was first seen, not that of the write."""
    if earlier.get("attempt", 0) != status.get("attempt"):
        return
    known = earlier["milestones"]
    latest = max(known.values(), key=datetime.fromisoformat, default=None)
    for step, moment in status["milestones"].items():
        later = max(moment, latest or moment, key=datetime.fromisoformat)
        status["milestones"][step] = known.get(step, later)
    since = earlier.get("placement", {}).get("waitingSince")
    if since and "waitingSince" in status.get("placement", ()):
        status["placement"]["waitingSince"] = since
