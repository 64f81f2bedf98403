"""A PodDisruptionBudget for each clique, which keeps its minimum through a drain."""

from collections.abc import Iterator

from gangop.api import names
from gangop.api.status import Details, Reason
from gangop.placement.selectors import matches
from gangop.planning.model import owned, pod_slots
from gangop.planning.model.actions import Write
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.model.waits import Wait
from gangop.planning.model.workload import Clique, Workload

KIND = "PodDisruptionBudget"
_HEAD = {"apiVersion": "policy/v1", "kind": KIND}


def writes(snapshot: Snapshot, workload: Workload) -> Iterator[Write | Wait]:
    """A single budget for a whole gang would let a worker stand in for its leader."""
    owner, wanted = workload.record, {}
    for gang in workload.gangs if owner.spec.disruption_budget else ():
        for clique in gang.cliques:
            if not clique.needed or gang.spec.halt:
                continue
            replica = gang.spec.set_replica
            name = pod_slots.clique_name(owner, replica, clique.spec)
            if other := min(_overlapping(snapshot, clique), default=None):
                yield Wait(
                    Reason.NAME_CONFLICT,
                    f"The {KIND} {other} also selects the pods of {name}, and Kubernetes "
                    "evicts no pod that has two, so gangop keeps none for them. Delete it, or "
                    "remove spec.disruptionBudget.",
                    Details(kind=KIND, name=other),
                )
                continue
            labels = owned.replica_labels(owner, replica) | {names.CLIQUE: clique.spec.name}
            if clique.spec.group:
                labels[names.GROUP_REPLICA] = str(clique.spec.group_replica)
            spec = {"selector": {"matchLabels": labels}, "minAvailable": clique.needed}
            spec["unhealthyPodEvictionPolicy"] = "AlwaysAllow"
            wanted[name] = owned.body(owner, replica, _HEAD, name, spec)
    yield from owned.keep_all(snapshot, workload, KIND, wanted)


def _overlapping(snapshot: Snapshot, clique: Clique) -> Iterator[str]:
    """The names of the user's own budgets that select any pod of the clique."""
    for budget in snapshot.foreign_budgets:
        labels = (pod.occupant.labels for pod in clique.pods.values())
        if budget.selector is not None and any(matches(budget.selector, each) for each in labels):
            yield budget.name
