"""Keeps the nodes that are held for gated pods while an edit has some of them made again.

A promise is for one pod, and lapses while a peer is missing. So each slot gets its node as a
handover. Otherwise the victims that cleared the node would die in vain.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import islice

from gangop.api.podgang import Cause, Handover
from gangop.planning.model.handovers import MOST_HOMES
from gangop.planning.model.records import Pod
from gangop.planning.model.workload import Gang, Replica, Workload


def hand_over(workloads: Sequence[Workload]) -> list[Workload]:
    def of_replica(replica: Replica) -> Replica:
        return replica.map_gangs(_with_homes) if any(map(_is_edited, replica.gangs)) else replica

    return [each.map_replicas(of_replica) for each in workloads]


def _is_held(gang: Gang, pod: Pod) -> bool:
    """An edit can begin a new attempt, so the promises of the last one count too."""
    promises = gang.stored.placement.promises if gang.stored and not gang.spec.halt else None
    return pod.gated and pod.live and pod.nominated == (promises or {}).get(pod.uid, "")


def _is_edited(gang: Gang) -> bool:
    former = ((c, pod) for c in gang.cliques for _, pod in c.former)
    return any(pod.revision != c.spec.revision and _is_held(gang, pod) for c, pod in former)


def _with_homes(gang: Gang) -> Gang:
    specs, cliques, budget = list(gang.spec.cliques), list(gang.cliques), MOST_HOMES
    for position, clique in enumerate(gang.cliques):
        before, used = specs[position].handovers or {}, set(clique.spec.indices)
        pods = *clique.former, *clique.pods.items()
        held = ((k, pod) for k, pod in pods if k in used and _is_held(gang, pod))
        given = dict(before)
        for index, pod in islice(held, budget):
            own, budget = given.get(str(index)) or Handover(cause=Cause.REPAIR), budget - 1
            given[str(index)] = own.model_copy(update={"node": pod.nominated})
        if given != before:
            specs[position] = specs[position].model_copy(update={"handovers": given})
            cliques[position] = replace(clique, spec=specs[position])
    if specs == gang.spec.cliques:
        return gang
    return replace(gang.amended(cliques=specs), cliques=cliques)
