"""Under `onDrain: MoveGang`, finds the model replicas whose budgets would block a drain."""

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from gangop.api.status import Reason
from gangop.planning.model import compute_domains, handovers, model_replicas
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.model.waits import Wait
from gangop.planning.model.workload import Clique, Gang, Replica, Workload
from gangop.planning.moves import destinations, move
from gangop.planning.moves.move import Move
from gangop.planning.spec import domain_scopes


class Drain(NamedTuple):
    gang: Gang
    node: str
    alone: Move | None
    whole: Move | None
    """The move of its set replica, for when it cannot move alone."""
    obstacle: str | None
    """Why neither may be tried now."""

    def deferred(self, cause: str) -> Wait:
        message = f"PodGang {self.gang.name} is on {self.node}, which is being drained. It {cause}"
        return Wait(Reason.DRAIN_DEFERRED, message)


def find(snapshot: Snapshot, workload: Workload) -> Iterator[Drain]:
    """A move waits while anything else of the set is being replaced."""
    budget = workload.record.spec.disruption_budget
    if not budget or budget.on_drain != "MoveGang":
        return
    replicas = [each for each in workload.replicas if not each.frozen]
    busy = next((g for each in replicas for g in each.gangs if _is_moving(each, g)), None)
    for replica in replicas:
        yield from _of_replica(snapshot, replica, busy)


def _of_replica(snapshot: Snapshot, replica: Replica, busy: Gang | None) -> Iterator[Drain]:
    nodes = {pod.node for gang in replica.gangs for pod in gang.pods if pod.node}
    if not (cordoned := frozenset(filter(snapshot.is_cordoned, nodes))):
        return
    whole = move.of_replica(replica, cordoned=cordoned)
    claims = Counter(name for _, clique in whole.parts for name in clique.claim_templates)
    for parts in replica.worlds.values():
        gang, first = parts[0]
        blocked = {node for _, clique in parts for node in _in_the_way(snapshot, clique)}
        if not (blocked and all(clique.minimum_ready for _, clique in parts)):
            continue
        tied = model_replicas.is_tied(snapshot, gang, first)
        cliques = (
            [c for c in gang.cliques if c.spec.replicas] if tied else model_replicas.of(gang, first)
        )
        alone, obstacle = Move([(gang, clique) for clique in cliques], cordoned=cordoned), None
        is_blind, has_peers = not destinations.can_find(alone), len(whole.parts) > len(cliques)
        if is_blind and blocked <= set(gang.spec.vacated or ()):
            obstacle = (
                "was moved, but its pods tolerate the cordon and fit nowhere else. Add a node."
            )
        elif busy:
            obstacle = f"moves once the pods that are being replaced in {busy.name} are ready."
        in_quorum = _shares_a_quorum(snapshot, gang, cliques, claims)
        follows = has_peers and (in_quorum or _shares_a_domain(gang))
        # Where gangop cannot ask whether a part fits beside the rest, only the whole is sure to.
        stays = follows and (in_quorum or is_blind)
        yield Drain(
            gang, min(blocked), None if stays else alone, whole if follows else None, obstacle
        )


def _is_moving(replica: Replica, gang: Gang) -> bool:
    if gang.spec.epoch != replica.lead.spec.epoch:
        return True
    replaced = (clique for clique in gang.cliques if clique.spec.handovers)
    return any(not clique.minimum_ready or handovers.rolling(clique) for clique in replaced)


def _in_the_way(snapshot: Snapshot, clique: Clique) -> list[str]:
    """The cordoned nodes from which its budget would refuse an eviction."""
    nodes = [pod.node or "" for pod in clique.pods.values() if pod.ready]
    cordoned = list(filter(snapshot.is_cordoned, nodes))
    return cordoned if len(nodes) - len(cordoned) < clique.needed else []


def _shares_a_quorum(
    snapshot: Snapshot, gang: Gang, own: Sequence[Clique], claims: Counter[str]
) -> bool:
    """`claims` counts the cliques of its set replica that claim each template."""
    claimed = Counter(name for clique in own for name in clique.claim_templates)
    domains = (
        snapshot.domains.get(name) for name, count in claimed.items() if claims[name] > count
    )
    return any(compute_domains.is_quorum(each, gang.owner, snapshot.config) for each in domains)


def _shares_a_domain(gang: Gang) -> bool:
    """Whether the rest of its set replica may hold it to the domain that is drained."""
    asked = gang.owner.spec.template.topology_constraint
    required = asked and (asked.packing.required or (asked.spread and asked.spread.required))
    scopes = (domain_scopes.scope_of(each.template) for each in gang.owner.parsed_cliques.values())
    return bool(required) or any(scope and not scope[1] for scope in scopes)
