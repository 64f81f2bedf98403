"""How long a write of status may wait, in the hope that a later one makes it needless.

A write that a gate, a victim or a clock depends on never waits, and nor does a final state.
"""

from datetime import datetime, timedelta

from gangop.api.podcliqueset import PodCliqueSetStatus
from gangop.api.podgang import Phase, PodGangStatus
from gangop.api.status import FLEETING, Reason
from gangop.planning.model.records import NO_PLACEMENT, CliqueSet
from gangop.planning.model.snapshot import SetSnapshot
from gangop.planning.model.workload import Gang

NOW, SOON, AT_LEISURE = timedelta(), timedelta(seconds=1), timedelta(seconds=3)
PASSING = (*FLEETING, Reason.WAITING_FOR_SCHEDULER, Reason.WAITING_FOR_CLAIMS)


def of_gang(gang: Gang, before: PodGangStatus | None, status: PodGangStatus) -> timedelta:
    passing = status.reason in PASSING and not any(pod.trouble for pod in gang.pods)
    old, new = ((each and each.placement) or NO_PLACEMENT for each in (before, status))
    awaited = {pod.uid for pod in gang.pods if pod.gated}.intersection(new.promises or ())
    if (
        status.reason is None
        or new.victims != old.victims
        or new.devices_since != old.devices_since
    ):
        return NOW
    if before is None:
        releasing = awaited or (status.gated_pods and status.milestones.admitted)
        shown = any(each.members or each.proven_pods for each in (status.health or {}).values())
        return AT_LEISURE if passing and not (releasing or shown or new.assembled_waves) else NOW
    unmoved = (before.attempt, before.phase, old) == (status.attempt, Phase.PENDING, new)
    if unmoved and status.reason == Reason.WAITING_FOR_ADMISSION:
        return SOON  # The verdict is due in a moment, and its write must not queue behind this.
    steps = (before.attempt, before.phase, before.milestones, before.health, old.assembled_waves)
    if steps != (
        status.attempt,
        status.phase,
        status.milestones,
        status.health,
        new.assembled_waves,
    ):
        return NOW
    promised = (new.promises or {}).items() <= (old.promises or {}).items()
    if not promised or new.loose != old.loose or len(awaited) < _gated_promises(gang):
        return NOW
    if passing and before.reason in PASSING:
        return AT_LEISURE
    return SOON if (before.reason, old.waiting_since) == (status.reason, new.waiting_since) else NOW


def _gated_promises(gang: Gang) -> int:
    return sum(pod.gated and pod.uid in gang.stored_promises for pod in gang.pods)


def is_newborn(owner: CliqueSet, now: datetime) -> bool:
    """Whether it may still be without a status."""
    return not owner.status.conditions and now - owner.created < AT_LEISURE


def of_set(
    own: SetSnapshot, status: PodCliqueSetStatus, gangs: timedelta, now: datetime
) -> timedelta:
    """`gangs` is the least that the writes for its gangs in this pass may wait."""
    before = own.record.status
    if status.reason is None or status.rollout or status.started_at != before.started_at:
        return NOW
    if not before.conditions:
        return gangs if status.reason in PASSING and is_newborn(own.record, now) else NOW

    def gist(each: PodCliqueSetStatus) -> object:
        holds = [(condition.type, condition.status) for condition in each.conditions or ()]
        reason = each.reason in PASSING or each.reason
        revisions = each.revision, each.stable_revision, each.rollout
        return each.observed_generation, holds, reason, revisions, each.finished_at

    return max(gangs, SOON) if gist(before) == gist(status) else NOW
