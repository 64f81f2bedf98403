"""Finds the gangs that would start if only there were more nodes."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from gangop.api import names
from gangop.api.status import Reason
from gangop.placement.admission import AdmissionRequest, Denial
from gangop.placement.keys import PlannedPod, PodKey
from gangop.placement.query import DomainConstraint
from gangop.planning.admission.requests import is_default_surge
from gangop.planning.admission.results import Admission, Admitted
from gangop.planning.gpu_sharing import fractions
from gangop.planning.model.admission_groups import AdmissionGroup
from gangop.planning.model.records import Pod
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.model.workload import Clique, GangKey
from gangop.planning.moves.destinations import Asked
from gangop.planning.moves.stage import Moved
from gangop.planning.scheduling import gates

# Kueue puts this on each pod that it has queued, whether or not the set names a queue.
_KUEUE_MANAGED = "kueue.x-k8s.io/managed"


class Homeless(NamedTuple):
    """A gated pod for which there is no node."""

    pod: Pod
    clique: Clique
    constraints: tuple[DomainConstraint, ...]
    held: str | None = None
    """The node that is kept for it until the pods in the gang's way have ended."""


@dataclass
class Demand:
    """What one gang lacks. The first gang of a quorum asks for all of it."""

    groups: list[AdmissionGroup] = field(default_factory=list)
    pods: list[Homeless] = field(default_factory=list)
    is_undecided: bool = False
    """Whether the queue has yet to answer for some of its minimum, as after a restart."""
    has_found_nodes: bool = False
    """Whether some of its minimum is about to take nodes."""


def find(snapshot: Snapshot, admitted: Admitted) -> dict[GangKey, Demand]:
    found: dict[GangKey, Demand] = {}
    denied = {
        key: request
        for request in admitted.requests
        if isinstance(answer := snapshot.results.get(request.key), Denial) and answer.lacks_nodes
        for key in request.key
    }
    for group, admission in admitted.by_group.items():
        if not group.all_or_nothing or admission.direct is not None or is_default_surge(group):
            continue
        demand = found.setdefault(group.batches[0].gang.key, Demand())
        if admission.cleared or admission.victims or admission.stored:
            demand.has_found_nodes = True
        elif _waits_for_more(group, admission):
            continue
        elif not admission.denial:
            demand.is_undecided = True
        elif pods := list(_homeless(group, admission, denied)):
            demand.groups.append(group)
            demand.pods += pods
    return found


def of_rollouts(snapshot: Snapshot, moved: Moved) -> Iterator[tuple[GangKey, Demand]]:
    """A rollout of which no successor fits asks for the first one, while the old pods serve."""
    by_set: dict[str, list[Asked]] = {}
    for asked in moved.successors:
        by_set.setdefault(asked.gang.owner.uid, []).append(asked)
    for uid, (first, *_) in by_set.items():
        request = first.request
        answer = snapshot.results.get(request.key) if request else None
        is_stalled = any(wait.reason == Reason.ROLLOUT_STALLED for wait in moved.notices[uid])
        if not (request and answer):
            yield first.gang.key, Demand(is_undecided=not is_stalled)
        elif is_stalled and isinstance(answer, Denial) and answer.lacks_nodes:
            keys = ((key, each.constraints) for each in request.pod_sets for key in each.pods)
            planned = ((key, own) for key, own in keys if isinstance(key, PlannedPod))
            pods = [Homeless(moved.planned[k], first.cliques[k], own) for k, own in planned]
            if not first.gang.backends and all(_can_stand_in(snapshot, each.pod) for each in pods):
                yield first.gang.key, Demand(pods=pods)


def _can_stand_in(snapshot: Snapshot, sample: Pod) -> bool:
    """A dry run makes no claims, so it cannot show which nodes would suit those."""
    is_claiming = any(each.template not in snapshot.domains for each in sample.claim_references)
    has_passed = bool(sample.uid) and not _has_other_keeper(sample)
    return has_passed and not (is_claiming or sample.occupant.requests.volumes)


def _waits_for_more(group: AdmissionGroup, admission: Admission) -> bool:
    """Whether something besides nodes holds it up, or it is another's to ask for them."""
    if admission.blocker or group.refusal or group.volume_wait or group.hopeless:
        return True
    if any(b.deferral or b.gang.backends or not b.gang.is_fitted for b in group.batches):
        return True
    # Until its base gang is bound, an autoscaler would count that gang's nodes as free.
    if not (group.quorum or gates.is_due(group.batches[0])):
        return True
    slots = (slot for _, slot in group.slots)
    return any(fractions.share_of(s.clique) or (s.pod and _has_other_keeper(s.pod)) for s in slots)


def _has_other_keeper(pod: Pod) -> bool:
    is_ours = pod.gates == (names.GATE,) and pod.scheduler == names.DEFAULT_SCHEDULER
    return not is_ours or _KUEUE_MANAGED in pod.occupant.labels


def _homeless(
    group: AdmissionGroup, admission: Admission, denied: Mapping[PodKey, AdmissionRequest]
) -> Iterator[Homeless]:
    pods = [(pod, slot) for _, slot in group.slots if (pod := slot.pod) and pod.uid in denied]
    pod_sets = denied[pods[0][0].uid].pod_sets if pods else ()
    constraints = {key: each.constraints for each in pod_sets for key in each.pods}
    for pod, slot in pods:
        yield Homeless(pod, slot.clique, constraints[pod.uid], admission.awaited.get(slot))
