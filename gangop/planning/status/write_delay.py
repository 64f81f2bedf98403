"""Decides how long a status write may wait. A later status often replaces it, which saves a write.

A write that a gate, a victim or a timeout depends on never waits, and nor does a final state.
"""

from datetime import timedelta

from gangop.api.podcliqueset import PodCliqueSetStatus
from gangop.api.podgang import Phase, PodGangStatus
from gangop.api.status import FLEETING, Reason
from gangop.planning.model.records import NO_PLACEMENT, CliqueSet
from gangop.planning.model.workload import Gang

NOW, SOON, AT_LEISURE = timedelta(), timedelta(seconds=1), timedelta(seconds=3)
# These reasons usually last only a moment on the way to Running.
PASSING = (*FLEETING, Reason.WAITING_FOR_SCHEDULER, Reason.WAITING_FOR_CLAIMS)


def of_gang(gang: Gang, before: PodGangStatus | None, status: PodGangStatus) -> timedelta:
    passing = status.reason in PASSING and not any(pod.trouble for pod in gang.pods)
    old, new = ((each and each.placement) or NO_PLACEMENT for each in (before, status))
    awaited = {pod.uid for pod in gang.pods if pod.gated}.intersection(new.promises or ())
    decided = new.victims != old.victims or new.devices_since != old.devices_since
    if status.reason is None or decided:
        return NOW
    if before is None:
        releasing = awaited or (status.gated_pods and status.milestones.admitted)
        shown = any(each.members or each.proven_pods for each in (status.health or {}).values())
        return AT_LEISURE if passing and not (releasing or shown or new.assembled_waves) else NOW
    unmoved = (before.attempt, before.phase, old) == (status.attempt, Phase.PENDING, new)
    if unmoved and status.reason == Reason.WAITING_FOR_ADMISSION:
        return SOON  # The answer is due in a moment, and its write must not queue behind this.
    if _steps(before) != _steps(status) or old.assembled_waves != new.assembled_waves:
        return NOW
    promised = (new.promises or {}).items() <= (old.promises or {}).items()
    gated = sum(pod.gated and pod.uid in gang.stored_promises for pod in gang.pods)
    if not promised or new.loose != old.loose or len(awaited) < gated:
        return NOW
    if passing and before.reason in PASSING:
        return AT_LEISURE
    return SOON if (before.reason, old.waiting_since) == (status.reason, new.waiting_since) else NOW


def _steps(status: PodGangStatus) -> object:
    return status.attempt, status.phase, status.milestones, status.health


def of_set(owner: CliqueSet, new: PodCliqueSetStatus, gangs: timedelta) -> timedelta:
    """`gangs` is the least that the writes for its gangs in this pass may wait."""
    before = owner.status
    if new.reason is None or new.rollout or new.started_at != before.started_at:
        return NOW
    if not before.conditions:
        return gangs if new.reason in PASSING else NOW

    def gist(each: PodCliqueSetStatus) -> object:
        holds = [(condition.type, condition.status) for condition in each.conditions or ()]
        reason = each.reason in PASSING or each.reason
        revisions = each.revision, each.stable_revision, each.rollout
        return each.observed_generation, holds, reason, revisions, each.finished_at

    return max(gangs, SOON) if gist(before) == gist(new) else NOW
