"""Whether a rollout is making progress, and how to say so."""

from datetime import datetime
from functools import partial

from gangop.api.podcliqueset import RolloutProgress
from gangop.api.status import Reason
from gangop.api.units import parse_duration
from gangop.planning.model.records import CliqueSet
from gangop.planning.model.results import Clock
from gangop.planning.model.waits import Wait, pods_or_replicas
from gangop.planning.model.workload import Workload


def _deadline(owner: CliqueSet) -> str:
    spec = owner.spec
    return spec.update_strategy.progress_deadline or spec.startup_timeout


def is_stalled(owner: CliqueSet, revision: str, now: datetime) -> bool:
    stored = owner.status.rollout
    if stored is None or stored.paused or owner.status.revision != revision:
        return False
    return stored.progressed_at + parse_duration(_deadline(owner)) <= now


def has_repaired(owner: CliqueSet, revision: str) -> bool:
    stored = owner.status.rollout
    return bool(stored and stored.repaired and owner.status.revision == revision)


def in_place(moment: datetime) -> str:
    return (
        f"There is no room for an extra copy, so from {moment:%H:%M:%S} UTC gangop replaces the "
        "model in place, if the new pods fit there. That is an outage."
    )


def observe(
    workload: Workload, blocker: Wait | None, clock: Clock
) -> tuple[RolloutProgress | None, Wait | None]:
    """Returns status.rollout, and the wait to report. `blocker` is what the gangs wait for."""
    owner, progress, now = workload.record, workload.progress, clock.now
    if workload.frozen or owner.parsed is None:
        return owner.status.rollout, None
    strategy = owner.parsed.spec.update_strategy
    before, remaining = owner.status.rollout, progress.remaining
    earlier = before if owner.status.revision == progress.revision else None
    started = (earlier and earlier.started_at) or (now if remaining else None)
    verb = "has" if remaining == 1 else "have"
    left = f"{pods_or_replicas(remaining)} {verb} yet to be ready on {progress.revision}"
    report = partial(
        RolloutProgress,
        remaining=remaining,
        started_at=started,
        repaired=progress.repaired or None,
        surged=list(progress.surged) or None,
    )
    if strategy.paused and (remaining or progress.has_edits_waiting):
        what = left if remaining else "The template has changed"
        wait = Wait(Reason.ROLLOUT_PAUSED, f"{what}. Unset spec.updateStrategy.paused to go on.")
        return report(progressed_at=before.progressed_at if before else now, paused=True), wait
    if progress.has_edits_waiting and not remaining:
        message = "The template has changed. Unset spec.updateStrategy.rollbackTo to roll it out."
        return None, Wait(Reason.ROLLOUT_PAUSED, message)
    if not progress.remaining or strategy.type == "OnDelete":
        message = (
            f"{progress.extra} replicas beyond the scale are kept, as too few of the others are "
            "ready. They go as soon as those are."
        )
        return None, Wait(Reason.SCALE_IN_DEFERRED, message) if progress.extra else None
    since = now
    if earlier and not earlier.paused:
        # A clique or group that is finished drops out of both counts, which is progress too.
        finished_one = remaining < earlier.remaining and progress.done < earlier.done
        since = now if progress.done > earlier.done or finished_one else earlier.progressed_at
    state = report(done=progress.done, progressed_at=since, in_place_at=progress.in_place_at)
    if progress.impasse:
        return state, Wait(Reason.ROLLOUT_STALLED, f"{left}, but {progress.impasse}")
    cause = f" {in_place(progress.in_place_at)}" if progress.in_place_at else ""
    cause += f" {blocker.message}" if blocker else ""
    if clock.has_passed(since + parse_duration(_deadline(owner))):
        return state, Wait(
            Reason.ROLLOUT_STALLED,
            f"{left}, and none has become so for {_deadline(owner)}.{cause} Remove the cause, "
            "correct the template, or set spec.updateStrategy.rollbackTo.",
        )
    return state, Wait(Reason.ROLLING_UPDATE, f"{left}.{cause}")
