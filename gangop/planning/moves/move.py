"""One way to move: which cliques go, and how that is written into their PodGangs."""

from collections.abc import Container, Iterator, Mapping, Sequence, Set
from datetime import datetime
from typing import NamedTuple

from gangop.api.podgang import Cause, Handover
from gangop.planning.model import handovers
from gangop.planning.model.admission_groups import PendingSlot
from gangop.planning.model.workload import Clique, Gang, Parts, Replica


class Move(NamedTuple):
    parts: Parts
    """The cliques that need new nodes."""
    replica: Replica | None = None
    """The set replica, if all of it starts again. Its other cliques then find nodes later."""
    cordoned: Set[str] = frozenset()
    """The nodes to leave, for a drain."""
    with_surplus: bool = False
    segment: tuple[int, ...] = ()
    """The slots, if only one segment of its one clique moves."""
    is_surplus: bool = False
    """Whether its clique has its minimum without the move, which then passes no other gang."""

    @property
    def gangs(self) -> Sequence[Gang]:
        every = self.replica.gangs if self.replica else (gang for gang, _ in self.parts)
        return [gang for gang in dict.fromkeys(every) if not gang.spec.halt]

    @property
    def leaving(self) -> Iterator[tuple[Gang, Clique]]:
        return ((g, c) for g in self.gangs for c in g.cliques) if self.replica else iter(self.parts)

    @property
    def leaving_pods(self) -> frozenset[str]:
        pods = (each for _, clique in self.leaving for each in clique.pods.items())
        own = set(self.segment)
        return frozenset(pod.uid for index, pod in pods if not own or index in own)

    def slots(self, clique: Clique) -> Sequence[int]:
        if self.segment:
            return self.segment
        return clique.spec.indices[: None if self.with_surplus else clique.spec.minimum]


def of_replica(
    replica: Replica, also: Container[Clique] = (), cordoned: Set[str] = frozenset()
) -> Move:
    """Moves a whole set replica, if there are nodes for all that is scheduled now, and `also`."""
    worlds = (parts for parts in replica.worlds.values() if not parts[0][0].spec.halt)
    placed = (w for w in worlds if all(c.minimum_scheduled or c in also for _, c in w))
    return Move(
        [part for parts in placed for part in parts if part[1].spec.replicas], replica, cordoned
    )


def carry_out(move: Move, nodes: Mapping[PendingSlot, str] | None, now: datetime) -> Iterator[Gang]:
    """The gangs with their pods given up. `nodes` is None if gangop does not choose them."""
    leaving: dict[Gang, list[Clique]] = {}
    for gang, clique in move.leaving:
        leaving.setdefault(gang, []).append(clique)
    for gang in move.gangs:
        cliques = leaving[gang]
        if move.replica:
            epoch = (move.replica.lead.spec.epoch or 0) + 1
            moved = handovers.restart(gang, Cause.RESTART, now, True, move.cordoned).amended(
                epoch=epoch
            )
        else:
            taken = dict.fromkeys(cliques, move.segment or None)
            moved = handovers.renew(gang, taken, Cause.RESTART, now, move.cordoned)
        if move.cordoned:
            moved = moved.amended(vacated=sorted({*move.cordoned, *(gang.spec.vacated or ())}))
        yield moved if nodes is None else _with_homes(moved, cliques, move.segment, nodes)


def _with_homes(
    gang: Gang, cliques: Sequence[Clique], only: Sequence[int], nodes: Mapping[PendingSlot, str]
) -> Gang:
    budget = handovers.MOST_HOMES
    for clique in cliques:
        given = dict(gang.spec.cliques[gang.cliques.index(clique)].handovers or {})
        for index in only or clique.spec.indices:
            node = nodes.get(PendingSlot(clique, index)) if budget > 0 else None
            if (before := given.get(str(index))) or node:
                pod, cause = clique.pods.get(index), before.cause if before else Cause.RESTART
                uid = pod.uid if pod else None
                given[str(index)] = Handover(cause=cause, pod=uid, node=node, moved=True)
                budget -= 1
        gang = handovers.amend_clique(gang, clique, handovers=given or None)
    return gang
