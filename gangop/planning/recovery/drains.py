"""Under `onDrain: MoveGang`, moves a gang off the cordoned nodes that its budget would block."""

from dataclasses import replace
from datetime import datetime
from functools import partial

from gangop.api.podgang import Cause
from gangop.api.status import Reason
from gangop.planning.model import compute_domains, handovers
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.model.waits import Wait
from gangop.planning.model.workload import Gang, Replica, Workload


def make_way(snapshot: Snapshot, workload: Workload, now: datetime) -> Workload:
    """Moves one gang at a time, and only while nothing else of the set is being replaced."""
    budget = workload.record.spec.disruption_budget
    if not budget or budget.on_drain != "MoveGang":
        return workload
    workload = workload.map_replicas(lambda r: r.map_gangs(partial(_forget_uncordoned, snapshot)))
    gangs, notices = list(workload.active_gangs), list(workload.notices)
    busy = next(filter(_is_moving, gangs), None)
    for gang in gangs:
        if not (gang.ready and (nodes := _in_the_way(snapshot, gang))):
            continue
        if nodes <= set(gang.spec.vacated or ()):
            cause = "was moved, but its pods tolerate the cordon and fit nowhere else. Add a node"
        elif busy:
            cause = f"moves once the pods that are being replaced in {busy.name} are ready"
        else:
            if all(each.is_steady for each in gangs):
                workload = workload.map_replicas(partial(_move, snapshot, gang, now))
            break
        message = f"PodGang {gang.name} is on the cordoned node {min(nodes)}. It {cause}."
        notices.append(Wait(Reason.DRAIN_DEFERRED, message))
    return replace(workload, notices=notices)


def _forget_uncordoned(snapshot: Snapshot, gang: Gang) -> Gang:
    if not gang.spec.vacated:
        return gang
    return gang.amended(vacated=list(filter(snapshot.is_cordoned, gang.spec.vacated)) or None)


def _move(snapshot: Snapshot, gang: Gang, now: datetime, replica: Replica) -> Replica:
    if gang not in replica.gangs:
        return replica
    whole = _is_bound_to_peers(snapshot, replica, gang)
    moving = replica.gangs if whole else [gang]
    nodes = (pod.node for each in moving for pod in each.pods)
    cordoned = {node for node in nodes if node and snapshot.is_cordoned(node)}

    def moved(each: Gang) -> Gang:
        if each not in moving:
            return each
        vacated = each.amended(vacated=sorted(cordoned.union(each.spec.vacated or ())))
        if each is not moving[0]:  # It follows once the base gang's new epoch is stored.
            return vacated
        return handovers.restart(vacated, Cause.RESTART, now, whole, cordoned)

    return replica.map_gangs(moved)


def _is_moving(gang: Gang) -> bool:
    if gang.base is not None and gang.spec.epoch != gang.base.spec.epoch:
        return True
    replaced = (clique for clique in gang.cliques if clique.spec.handovers)
    return any(not clique.minimum_ready or handovers.rolling(clique) for clique in replaced)


def _in_the_way(snapshot: Snapshot, gang: Gang) -> set[str]:
    """The cordoned nodes from which its budgets would refuse an eviction."""
    found: set[str] = set()
    for clique in gang.cliques:
        nodes = [pod.node or "" for pod in clique.pods.values() if pod.ready]
        cordoned = list(filter(snapshot.is_cordoned, nodes))
        found.update(cordoned if len(nodes) - len(cordoned) < clique.needed else ())
    return found


def _is_bound_to_peers(snapshot: Snapshot, replica: Replica, gang: Gang) -> bool:
    """Whether the other gangs of its set replica would hold it to the domain that is drained."""
    asked = gang.owner.spec.template.topology_constraint
    required = asked and (asked.packing.required or (asked.spread and asked.spread.required))
    domains = map(snapshot.domains.get, gang.claim_templates)
    in_quorum = any(compute_domains.is_quorum(d, gang.owner, snapshot.config) for d in domains)
    return len(replica.gangs) > 1 and (bool(required) or in_quorum)
