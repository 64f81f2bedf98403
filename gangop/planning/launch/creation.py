"""Creates each unit's pods whole, and undoes a creation that the API server cut short."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence, Set
from datetime import datetime

from gangop.api.status import Details, Reason
from gangop.planning.model import handovers
from gangop.planning.model.actions import CreatePods, Delete, Plan, Wait
from gangop.planning.model.admission_groups import AdmissionGroup, PendingSlot, PodBatch
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.pods.builder import new_pod

# A pass starts no further unit beyond this, so that it stays short and status keeps up.
PODS_PER_PASS = 500


def create(
    snapshot: Snapshot,
    groups: Sequence[AdmissionGroup],
    launched: Set[AdmissionGroup],
    plan: Plan,
    now: datetime,
) -> None:
    """The `launched` units get their pods in another way."""
    due = []
    hopeless = {group for group in groups if snapshot.has_quota and _is_hopeless(group)}
    for group in groups:
        if group.complete or group in hopeless or group in launched:
            continue
        key = key_of(group)
        plan.keys.add(key)
        refusal = snapshot.refusals.get(key)
        if refusal:
            message = _explain(group, refusal.message)
            details = Details(component_message=refusal.answer)
            group.refusal = Wait(Reason.POD_CREATION_FAILED, message, details)
        if refusal and refusal.retry_at > now:
            plan.wake_at(refusal.retry_at)
        else:
            due.append((group, key))
    retrying = {group for group, _ in due}
    for group in groups:
        if group in hopeless or _stranded(group, retrying):
            plan.writes += _undo(group)

    possible = [(group, key) for group, key in due if _may_create(group, now)]
    # Quota goes to base gangs, then to scaled gangs, and only then to surplus.
    tier = min((_tier(group) for group, _ in possible), default=0)
    if launched or any(each.window and each.window.bases_only for each in snapshot.sets):
        tier, plan.has_deferred = 0, any(_tier(group) for group, _ in possible)
    budget = PODS_PER_PASS
    for group, key in possible:
        if _tier(group) == tier and budget > 0:
            plan.creations.append(_creation(snapshot, group, key))
            budget -= len(plan.creations[-1].pods)


def _is_hopeless(group: AdmissionGroup) -> bool:
    hold = group.batches[0].hold
    return hold is not None and hold.reason == Reason.COMPUTE_DOMAIN_UNSATISFIABLE


def key_of(group: AdmissionGroup) -> Hashable:
    """Changes with anything that could change the server's answer, so an edit is tried at once."""
    return tuple(
        (batch.gang.owner.uid, batch.gang.name, batch.surplus, batch.hold is None, _shape([batch]))
        for batch in group.batches
    )


def _shape(batches: Sequence[PodBatch]) -> Hashable:
    sizes = Counter(slot.clique for batch in batches for slot in batch.slots)
    return tuple(
        (clique.spec.name, clique.spec.group_replica is None, clique.parsed.revision, size)
        for clique, size in sizes.items()
        if clique.parsed
    )


def _tier(group: AdmissionGroup) -> int:
    first = group.batches[0]
    if not group.all_or_nothing:
        return 2
    return int(not group.quorum and (first.gang.base is not None or first.hold is not None))


def _vacancies(group: AdmissionGroup) -> Iterator[tuple[PodBatch, PendingSlot]]:
    return ((b, slot) for b in group.batches for slot in b.slots if slot.pod is None)


def _may_create(group: AdmissionGroup, now: datetime) -> bool:
    cooling = [o.pod_index in o.clique.cooling for _, o in _vacancies(group)]
    return (
        all(earlier.complete and not earlier.queued for earlier in group.after)
        and all(b.gang.settled and not any(p.live for p in b.gang.to_delete) for b in group.batches)
        and not any(batch.obstacle for batch in group.batches)
        and not any(any(handovers.awaited(batch, now)) for batch in group.batches)
        and not (any(cooling) if group.all_or_nothing else all(cooling))
    )


def _creation(snapshot: Snapshot, group: AdmissionGroup, key: Hashable) -> CreatePods:
    pods = [
        new_pod(snapshot, batch.gang, clique, index)
        for batch, (clique, index) in _vacancies(group)
        if index not in clique.cooling
    ]
    if refusal := snapshot.refusals.get(key):
        # If it is refused again, there is nothing to undo.
        pods.sort(key=lambda pod: pod.name != refusal.pod)
    if not group.all_or_nothing:
        del pods[PODS_PER_PASS:]
    owners = {batch.gang.owner.uid: batch.gang.owner for batch in group.batches}
    return CreatePods(tuple(owners.values()), key, pods, (_shape(group.batches), len(pods)))


def _stranded(group: AdmissionGroup, retrying: set[AdmissionGroup]) -> bool:
    """Whether its gated pods hold quota for something that cannot be completed."""
    if group.refusal and group.all_or_nothing and group not in retrying:
        return True
    return any(_stranded(earlier, retrying) for earlier in group.after)


def _undo(group: AdmissionGroup) -> Iterator[Delete]:
    for batch in group.batches:
        for slot in batch.slots:
            if slot.pod:
                yield Delete(batch.gang.owner, "Pod", slot.pod)


def _explain(group: AdmissionGroup, refusal: str) -> str:
    if not group.all_or_nothing:
        return f"{refusal} Only surplus pods are missing. gangop will try again."
    needed = sum(len(batch.slots) for batch in group.batches)
    whose = "The ComputeDomain's quorum" if group.quorum else "The gang"
    pods = "1 more pod" if needed == 1 else f"{needed} pods at once, so none of them is kept"
    return f"{refusal} {whose} needs {pods}. Remove the cause, and gangop will try again."
