"""Creates each unit's pods whole, and undoes a creation that the API server cut short."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence, Set
from datetime import datetime

from gangop.api.status import Details, Reason
from gangop.planning import handovers
from gangop.planning.actions import CreatePods, Delete, Plan, Wait
from gangop.planning.batches import Batch, Opening, Unit
from gangop.planning.pods import new_pod
from gangop.planning.snapshot import Snapshot

# A pass starts no further unit beyond this, so that it stays short and status keeps up.
PODS_PER_PASS = 500


def create(
    cluster: Snapshot, units: Sequence[Unit], launched: Set[Unit], plan: Plan, now: datetime
) -> None:
    """The `launched` units get their pods in another way."""
    due = []
    hopeless = {unit for unit in units if cluster.has_quota and _is_hopeless(unit)}
    for unit in units:
        if unit.complete or unit in hopeless or unit in launched:
            continue
        key = key_of(unit)
        plan.keys.add(key)
        refusal = cluster.refusals.get(key)
        if refusal:
            message = _explain(unit, refusal.message)
            details = Details(component_message=refusal.answer)
            unit.refusal = Wait(Reason.POD_CREATION_FAILED, message, details)
        if refusal and refusal.retry_at > now:
            plan.wake_at(refusal.retry_at)
        else:
            due.append((unit, key))
    retrying = {unit for unit, _ in due}
    for unit in units:
        if unit in hopeless or _stranded(unit, retrying):
            plan.writes += _undo(unit)

    possible = [(unit, key) for unit, key in due if _may_create(unit, now)]
    # Quota goes to base gangs, then to scaled gangs, and only then to surplus.
    tier = min((_tier(unit) for unit, _ in possible), default=0)
    if launched or any(each.window and each.window.bases_only for each in cluster.sets):
        tier, plan.has_deferred = 0, any(_tier(unit) for unit, _ in possible)
    budget = PODS_PER_PASS
    for unit, key in possible:
        if _tier(unit) == tier and budget > 0:
            plan.creations.append(_creation(cluster, unit, key))
            budget -= len(plan.creations[-1].pods)


def _is_hopeless(unit: Unit) -> bool:
    hold = unit.batches[0].hold
    return hold is not None and hold.reason == Reason.COMPUTE_DOMAIN_UNSATISFIABLE


def key_of(unit: Unit) -> Hashable:
    """Changes with anything that could change the server's answer, so an edit is tried at once."""
    return tuple(
        (batch.gang.owner.uid, batch.gang.name, batch.surplus, batch.hold is None, _shape([batch]))
        for batch in unit.batches
    )


def _shape(batches: Sequence[Batch]) -> Hashable:
    sizes = Counter(opening.clique for batch in batches for opening in batch.openings)
    return tuple(
        (clique.spec.name, clique.spec.group_replica is None, clique.blueprint.revision, size)
        for clique, size in sizes.items()
        if clique.blueprint
    )


def _tier(unit: Unit) -> int:
    first = unit.batches[0]
    if not unit.all_or_nothing:
        return 2
    return int(not unit.quorum and (first.gang.base is not None or first.hold is not None))


def _vacancies(unit: Unit) -> Iterator[tuple[Batch, Opening]]:
    return ((b, opening) for b in unit.batches for opening in b.openings if opening.pod is None)


def _may_create(unit: Unit, now: datetime) -> bool:
    cooling = [o.pod_index in o.clique.cooling for _, o in _vacancies(unit)]
    return (
        all(earlier.complete and not earlier.queued for earlier in unit.after)
        and all(b.gang.settled and not any(p.live for p in b.gang.leavers) for b in unit.batches)
        and not any(batch.obstacle for batch in unit.batches)
        and not any(any(handovers.awaited(batch, now)) for batch in unit.batches)
        and not (any(cooling) if unit.all_or_nothing else all(cooling))
    )


def _creation(cluster: Snapshot, unit: Unit, key: Hashable) -> CreatePods:
    pods = [
        new_pod(cluster, batch.gang, clique, index)
        for batch, (clique, index) in _vacancies(unit)
        if index not in clique.cooling
    ]
    if refusal := cluster.refusals.get(key):
        # If it is refused again, there is nothing to undo.
        pods.sort(key=lambda pod: pod.name != refusal.pod)
    if not unit.all_or_nothing:
        del pods[PODS_PER_PASS:]
    owners = {batch.gang.owner.uid: batch.gang.owner for batch in unit.batches}
    return CreatePods(tuple(owners.values()), key, pods, (_shape(unit.batches), len(pods)))


def _stranded(unit: Unit, retrying: set[Unit]) -> bool:
    """Whether its gated pods hold quota for something that cannot be completed."""
    if unit.refusal and unit.all_or_nothing and unit not in retrying:
        return True
    return any(_stranded(earlier, retrying) for earlier in unit.after)


def _undo(unit: Unit) -> Iterator[Delete]:
    for batch in unit.batches:
        for opening in batch.openings:
            if opening.pod:
                yield Delete(batch.gang.owner, "Pod", opening.pod)


def _explain(unit: Unit, refusal: str) -> str:
    if not unit.all_or_nothing:
        return f"{refusal} Only surplus pods are missing. gangop will try again."
    needed = sum(len(batch.openings) for batch in unit.batches)
    whose = "The ComputeDomain's quorum" if unit.quorum else "The gang"
    pods = "1 more pod" if needed == 1 else f"{needed} pods at once, so none of them is kept"
    return f"{refusal} {whose} needs {pods}. Remove the cause, and gangop will try again."
