"""Holds back the writes of status that may wait. Losing its memory only makes them later."""

from collections.abc import Iterable
from datetime import datetime
from typing import NamedTuple

from gangop.api.schema import Json
from gangop.planning.model.actions import Plan, Write, WriteStatus


class _Held(NamedTuple):
    since: datetime
    status: Json


class StatusDebouncer:
    def __init__(self) -> None:
        self._held: dict[str, dict[str, _Held]] = {}

    def debounce(self, decided: Plan, now: datetime, whole: Iterable[str]) -> None:
        """`whole` are the sets of which the plan covers everything."""
        due: list[Write] = []
        seen: set[str] = set()
        for write in decided.writes:
            if not isinstance(write, WriteStatus):
                due.append(write)
                continue
            held, fresh = self._held.setdefault(write.owner.uid, {}), _Held(now, {})
            since, earlier = held.pop(write.target.uid, fresh)
            _keep_times(earlier, write.status)
            if (end := since + write.delay) <= now:
                due.append(write)
                continue
            if write.target is write.owner:
                decided.status_at = min(end, decided.status_at or end)
            else:
                decided.wake_at(end)
            held[write.target.uid] = _Held(since, write.status)
            seen.add(write.target.uid)
        decided.writes = due
        for owner in whole:
            if kept := {
                uid: each for uid, each in self._held.pop(owner, {}).items() if uid in seen
            }:
                self._held[owner] = kept


def _keep_times(earlier: Json, status: Json) -> None:
    """A step keeps the time at which it was first seen."""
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
