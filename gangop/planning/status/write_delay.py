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
    # The gates of these pods lift only once their promises are stored.
    promised = {pod.uid for pod in gang.pods if pod.gated}.intersection(new.promises or ())
    decisions = [(each.victims, each.evicting, each.devices_since) for each in (old, new)]
    if status.reason is None or decisions[0] != decisions[1]:
        return NOW
    if status.node_request != (before and before.node_request):
        return NOW
    if before is None:
        # A first status can wait unless it lifts gates, or has progress that a crash would lose.
        releasing = promised or (status.gated_pods and status.milestones.admitted)
        proven = any(each.members or each.proven_pods for each in (status.health or {}).values())
        return AT_LEISURE if passing and not (releasing or proven or new.assembled_waves) else NOW
    still_pending = (before.attempt, before.phase, old) == (status.attempt, Phase.PENDING, new)
    if still_pending and status.reason == Reason.WAITING_FOR_ADMISSION:
        return SOON  # The queue answers in a moment, and this write would delay storing the answer.
    if _steps(before) != _steps(status) or old.assembled_waves != new.assembled_waves:
        return NOW
    # A promise that is new, or that is taken from a gated pod, is a decision.
    has_new = not (new.promises or {}).items() <= (old.promises or {}).items()
    had = sum(pod.gated and pod.uid in gang.stored_promises for pod in gang.pods)
    if has_new or new.loose != old.loose or len(promised) < had:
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
        reason = "passing" if each.reason in PASSING else each.reason
        revisions = each.revision, each.stable_revision, each.rollout
        return each.observed_generation, holds, reason, revisions, each.finished_at

    return max(gangs, SOON) if gist(before) == gist(new) else NOW
