"""Whether a rollout is making progress, and how to say so."""

from datetime import datetime

from gangop.api.podcliqueset import RolloutProgress
from gangop.api.status import Reason
from gangop.api.units import parse_duration
from gangop.planning.model.records import CliqueSet
from gangop.planning.model.results import Clock
from gangop.planning.model.waits import Wait
from gangop.planning.model.workload import Workload


def _limit(owner: CliqueSet) -> str:
    spec = owner.spec
    return spec.update_strategy.progress_deadline or spec.startup_timeout


def is_stalled(owner: CliqueSet, revision: str, now: datetime) -> bool:
    stored = owner.status.rollout
    if stored is None or stored.paused or owner.status.revision != revision:
        return False
    return stored.progressed_at + parse_duration(_limit(owner)) <= now


def observe(
    workload: Workload, blocker: Wait | None, clock: Clock
) -> tuple[RolloutProgress | None, Wait | None]:
    """`blocker` is what the set's gangs wait for."""
    owner, progress, now = workload.record, workload.progress, clock.now
    if workload.frozen or owner.parsed is None:
        return owner.status.rollout, None
    strategy = owner.parsed.spec.update_strategy
    earlier = owner.status.rollout if owner.status.revision == progress.revision else None
    started = (earlier and earlier.started_at) or (now if progress.remaining else None)
    left = (
        f"{progress.remaining} pods or group replicas have yet to be ready on {progress.revision}"
    )
    if strategy.paused and (progress.remaining or progress.has_edits_waiting):
        what = left if progress.remaining else "The template has changed"
        paused = RolloutProgress(
            remaining=progress.remaining, progressed_at=now, started_at=started, paused=True
        )
        before = owner.status.rollout
        return (
            paused.model_copy(update={"progressed_at": before.progressed_at}) if before else paused,
            Wait(Reason.ROLLOUT_PAUSED, f"{what}. Unset spec.updateStrategy.paused to go on."),
        )
    if progress.has_edits_waiting and not progress.remaining:
        message = "The template has changed. Unset spec.updateStrategy.rollbackTo to roll it out."
        return None, Wait(Reason.ROLLOUT_PAUSED, message)
    if not progress.remaining or strategy.type == "OnDelete":
        message = (
            f"{progress.extra} replicas beyond the scale are kept, as too few of the others are "
            "ready. They go as soon as those are."
        )
        return None, Wait(Reason.SCALE_IN_DEFERRED, message) if progress.extra else None
    before, since = owner.status.rollout, now
    if before and not before.paused and owner.status.revision == progress.revision:
        # A clique or group that is finished leaves both counts.
        finished_one = progress.remaining < before.remaining and progress.done < before.done
        since = now if progress.done > before.done or finished_one else before.progressed_at
    state = RolloutProgress(
        remaining=progress.remaining, done=progress.done, progressed_at=since, started_at=started
    )
    if progress.impasse:
        return state, Wait(Reason.ROLLOUT_STALLED, f"{left}, but {progress.impasse}")
    cause = f" {blocker.message}" if blocker else ""
    if clock.has_passed(since + parse_duration(_limit(owner))):
        return state, Wait(
            Reason.ROLLOUT_STALLED,
            f"{left}, and none has become so for {_limit(owner)}.{cause} Remove the cause, correct "
            "the template, or set spec.updateStrategy.rollbackTo.",
        )
    return state, Wait(Reason.ROLLING_UPDATE, f"{left}.{cause}")
