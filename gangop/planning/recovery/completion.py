"""Finds when a set that runs to completion has ended, and deletes it after its cleanupAfter."""

from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import NamedTuple

from gangop.api.crds import SET
from gangop.api.podgang import Halt
from gangop.api.status import Condition, Reason
from gangop.api.units import parse_duration
from gangop.planning.model.actions import Delete
from gangop.planning.model.records import CliqueSet
from gangop.planning.model.results import Clock
from gangop.planning.model.waits import Wait
from gangop.planning.model.workload import Gang, Replica, Workload
from gangop.planning.recovery import hindsight
from gangop.planning.recovery.failure_policy import is_failed_by_rule


class Run(NamedTuple):
    started_at: datetime | None = None
    finished_at: datetime | None = None
    complete: bool = False
    failure: Wait | None = None


def outcome(owner: CliqueSet) -> Condition | None:
    """The stored condition that says how the set has ended, which never changes again."""
    conditions = (owner.status.conditions if owner.status.finished_at else None) or ()
    final = (each for each in conditions if each.type in ("Complete", "Failed"))
    return next((each for each in final if each.status == "True"), None)


def is_done(replica: Replica) -> bool:
    chosen = replica.gangs[0].owner.spec.deciding_cliques if replica.gangs else ()
    cliques = [c for gang in replica.gangs if chosen for c in gang.cliques if c.spec.name in chosen]
    # A finished rank counts only once the PodGang records it, so that a crash cannot undo this.
    stored = all(gang.is_steady for gang in replica.gangs) if cliques else False
    return stored and any(c.finished for c in cliques) and all(c.is_done for c in cliques)


def failed_by_rule(workload: Workload) -> Gang | None:
    """A gang whose failure ends the whole set, going by what is stored."""
    return next((g for g in workload.gangs if g.stored and is_failed_by_rule(g.stored.spec)), None)


def observe(workload: Workload, waits: Mapping[Gang, Wait], clock: Clock) -> Run:
    owner, before, now = workload.record, workload.record.status, clock.now
    if final := outcome(owner):
        complete = final.type == "Complete"
        failure = None if complete else Wait(Reason(final.reason), final.message, before.details)
        return Run(before.started_at, before.finished_at, complete, failure)
    settings = owner.parsed.spec.completion if owner.parsed else None
    # Any failed gang fails a run. A service goes on for as long as each group has its minimum.
    of_service = failed_by_rule(workload), *(replica.failure for replica in workload.replicas)
    fatal = workload.gangs if settings else filter(None, of_service)
    failed = (gang for gang in fatal if _stored_halt(gang) == Halt.FAILED and gang.spec.halt)
    # The end of a run is final, so it waits until a dead node could no longer be the cause.
    sure = (gang for gang in failed if not (settings and hindsight.may_be_corrected(gang, clock)))
    failure = next(map(waits.get, sure), None)
    if settings is None or workload.frozen:
        return Run(before.started_at, failure=None if settings else failure)
    assert owner.parsed
    released = any(gang.started and not gang.spec.halt for gang in workload.gangs)
    started = before.started_at or (now if released else None)
    started = None if owner.parsed.spec.suspend else started
    bases = [replica.gangs[0] for replica in workload.replicas if replica.gangs]
    if bases and not workload.obstacle and all(_stored_halt(g) == Halt.SUCCEEDED for g in bases):
        return Run(before.started_at or now, now, complete=True)
    limit = settings.deadline
    if not failure and started and limit and clock.has_passed(started + parse_duration(limit)):
        cause = f"The set did not finish within its spec.completion.deadline of {limit}."
        failure = Wait(Reason.DEADLINE_EXCEEDED, f"{cause} Create it again with a longer one.")
    return Run(started, now if failure else None, failure=failure)


def _stored_halt(gang: Gang) -> Halt | None:
    return gang.stored.spec.halt if gang.stored else None


def clean_up(owner: CliqueSet, clock: Clock) -> Iterator[Delete]:
    settings = owner.parsed.spec.completion if owner.parsed else None
    after, finished = settings and settings.cleanup_after, owner.status.finished_at
    if after and finished and clock.has_passed(finished + parse_duration(after)):
        yield Delete(owner, SET.name, owner)
