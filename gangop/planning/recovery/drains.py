"""PodDisruptionBudgets, and moving a gang out of the way of a drain."""

from collections.abc import Iterator
from datetime import datetime

from gangop.api import names
from gangop.api.podgang import Cause
from gangop.api.status import Details, Reason
from gangop.placement.selectors import matches
from gangop.planning.model import compute_domains, handovers, owned, pod_slots
from gangop.planning.model.actions import Wait, Write
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.model.workload import Clique, Gang, Replica, Workload

KIND = "PodDisruptionBudget"
_HEAD = {"apiVersion": "policy/v1", "kind": KIND}


def budgets(snapshot: Snapshot, workload: Workload) -> Iterator[Write]:
    """One for each clique, as one for a gang would let a worker stand in for its leader."""
    owner, wanted = workload.record, {}
    assert owner.parsed
    for gang in workload.gangs if owner.parsed.spec.disruption_budget else ():
        for clique in gang.cliques:
            if not clique.needed or gang.spec.halt:
                continue
            replica = gang.spec.set_replica
            name = pod_slots.clique_name(owner, replica, clique.spec)
            if rival := _rival(snapshot, gang, clique):
                workload.notices.append(
                    Wait(
                        Reason.NAME_CONFLICT,
                        f"The {KIND} {rival} also selects the pods of {name}, and Kubernetes "
                        "evicts no pod that has two, so gangop keeps none for them. Delete it, or "
                        "remove spec.disruptionBudget.",
                        Details(kind=KIND, name=rival),
                    )
                )
                continue
            labels = owned.replica_labels(owner, replica) | {names.CLIQUE: clique.spec.name}
            if clique.spec.group:
                labels[names.GROUP_REPLICA] = str(clique.spec.group_replica)
            spec = {
                "selector": {"matchLabels": labels},
                "minAvailable": clique.needed,
                "unhealthyPodEvictionPolicy": "AlwaysAllow",
            }
            wanted[name] = owned.body(owner, replica, _HEAD, name, spec)
    return owned.keep_all(snapshot, workload, KIND, wanted)


def _rival(snapshot: Snapshot, gang: Gang, clique: Clique) -> str | None:
    return min(
        (
            budget.name
            for budget in snapshot.foreign_budgets
            if budget.selector is not None
            if any(matches(budget.selector, pod.occupant.labels) for pod in clique.pods.values())
        ),
        default=None,
    )


def make_way(snapshot: Snapshot, workload: Workload, now: datetime) -> None:
    """Moves one gang at a time, and only while nothing else of the set is being replaced."""
    assert workload.record.parsed
    budget = workload.record.parsed.spec.disruption_budget
    if not budget or budget.on_drain != "MoveGang":
        return
    gangs = [(r, gang) for r in workload.replicas if not r.frozen for gang in r.gangs]
    for _, gang in gangs:
        if gang.spec.vacated:
            gang.amend(vacated=list(filter(snapshot.is_cordoned, gang.spec.vacated)) or None)
    busy = next((gang for _, gang in gangs if _is_moving(gang)), None)
    for replica, gang in gangs:
        if not (gang.ready and (nodes := _in_the_way(snapshot, gang))):
            continue
        if nodes <= set(gang.spec.vacated or ()):
            cause = "was moved, but its pods tolerate the cordon and fit nowhere else. Add a node"
        elif busy:
            cause = f"moves once the pods that are being replaced in {busy.name} are ready"
        else:
            if all(each.is_steady for _, each in gangs):
                _move(snapshot, replica, gang, now)
            return
        message = f"PodGang {gang.name} is on the cordoned node {min(nodes)}. It {cause}."
        workload.notices.append(Wait(Reason.DRAIN_DEFERRED, message))


def _move(snapshot: Snapshot, replica: Replica, gang: Gang, now: datetime) -> None:
    whole = _is_tied(snapshot, replica, gang)
    pods = (pod for each in (replica.gangs if whole else [gang]) for pod in each.pods)
    cordoned = {pod.node for pod in pods if pod.node and snapshot.is_cordoned(pod.node)}
    for each in replica.gangs if whole else [gang]:
        each.amend(vacated=sorted(cordoned.union(each.spec.vacated or ())))
    handovers.restart(replica.gangs[0] if whole else gang, Cause.RESTART, now, whole, cordoned)


def _is_moving(gang: Gang) -> bool:
    follows = gang.base is not None and gang.spec.epoch != gang.base.spec.epoch
    return follows or any(
        clique.spec.handovers and (not clique.minimum_ready or handovers.rolling(clique))
        for clique in gang.cliques
    )


def _in_the_way(snapshot: Snapshot, gang: Gang) -> set[str]:
    """The cordoned nodes from which its budgets would refuse an eviction."""
    found: set[str] = set()
    for clique in gang.cliques:
        nodes = [pod.node or "" for pod in clique.pods.values() if pod.ready]
        cordoned = list(filter(snapshot.is_cordoned, nodes))
        found.update(cordoned if len(nodes) - len(cordoned) < clique.needed else ())
    return found


def _is_tied(snapshot: Snapshot, replica: Replica, gang: Gang) -> bool:
    """Whether the other gangs of its set replica would hold it to the domain that is drained."""
    constraint = gang.set_spec.template.topology_constraint
    required = constraint and (
        constraint.packing.required or (constraint.spread and constraint.spread.required)
    )
    return len(replica.gangs) > 1 and (
        bool(required)
        or any(
            compute_domains.is_quorum(snapshot.domains.get(name), gang.owner, snapshot.config)
            for name in gang.claim_templates
        )
    )
