"""Stage 7, Move: gives up running pods for a drain, or where a lost peer cannot be replaced.

It does so only once the queue has granted nodes for all of them. Those go into the handovers, and
the stage Hold shows them to the scheduler before it deletes any pod. A rollout's successors are
asked for in the same way.
"""

from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from datetime import datetime
from operator import attrgetter

from gangop.api.crds import GANG
from gangop.api.status import Reason
from gangop.placement.admission import AdmissionRequest
from gangop.placement.keys import PlannedPod
from gangop.planning.admission.results import Admitted
from gangop.planning.model.actions import Update
from gangop.planning.model.records import Pod
from gangop.planning.model.results import Clock, StageResult
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.model.waits import Wait
from gangop.planning.model.workload import Clique, GangKey, Workload
from gangop.planning.moves import destinations, drains, stranded
from gangop.planning.moves.destinations import ASKING, Asked, Destinations
from gangop.planning.moves.drains import Drain
from gangop.planning.moves.move import Move, carry_out
from gangop.planning.scheduling.topology import Topologies


@dataclass(frozen=True, kw_only=True)
class Moved(StageResult):
    requests: Sequence[AdmissionRequest]
    planned: Mapping[PlannedPod, Pod]
    amended: Set[GangKey]
    """The gangs whose spec one of its writes changes."""
    undecided: Set[GangKey]
    """The gangs whose gates stay until the queue has said whether they move."""
    notices: Mapping[str, Sequence[Wait]]
    """By the UID of the set, the drains and the rollouts that have to wait."""
    successors: Sequence[Asked]


def move(
    snapshot: Snapshot,
    workloads: Sequence[Workload],
    topologies: Topologies,
    admitted: Admitted,
    now: datetime,
) -> Moved:
    clock, active = Clock(now), [each for each in workloads if not each.frozen]
    mover = _Mover(Destinations(snapshot, topologies, clock), set(admitted.amended))
    denied = stranded.denied(admitted, clock)
    broken = stranded.segments_in_full_domains(topologies, admitted, clock)
    for way in filter(destinations.can_find, broken):
        if not _is_denial(mover.attempt(way)):  # Its peers need not restart.
            denied.pop(way.parts[0][1], None)
    notices: dict[str, list[Wait]] = {each.record.uid: [] for each in workloads}
    undecided: set[GangKey] = set()
    for workload in active:
        uid = workload.record.uid
        for way in stranded.in_resized_domains(snapshot, workload):
            if mover.attempt(way) is ASKING:
                undecided.update(gang.key for gang in way.gangs)
        for replica in workload.replicas if denied else ():
            alone, whole = stranded.in_full_domains(snapshot, topologies[uid], replica, denied)
            waits = [mover.attempt(way) for way in alone if destinations.can_find(way)]
            if whole and all(map(_is_denial, waits)) and destinations.can_find(whole):
                mover.attempt(whole)
        notices[uid] += _ask_for_successors(mover.destinations, workload)
        notices[uid] += _drain(mover, list(drains.find(snapshot, workload)))
    found = mover.destinations
    return Moved(
        requests=found.requests,
        planned=found.planned,
        amended=mover.amended - admitted.amended,
        undecided=undecided,
        notices=notices,
        successors=found.successors,
        writes=[*found.writes, *mover.writes],
        keys=found.keys,
        requeue_at=clock.requeue_at,
    )


def _ask_for_successors(destinations: Destinations, workload: Workload) -> Iterator[Wait]:
    """The stage Resolve reads the answers. The rollout has stalled if none of them fits."""
    found = [
        (each, destinations.obstacle(each, workload.gangs)) for each in workload.progress.successors
    ]
    if found and all(obstacle for _, obstacle in found):
        successor, obstacle = found[0]
        gang, clique = successor.parts[0]
        yield Wait(
            Reason.ROLLOUT_STALLED,
            f"The old pods stay, as the successor of {gang.hostname(clique, successor.slot or 0)} "
            f"{obstacle} If the template is at fault, correct it. To force the update, suspend "
            "and resume the set. That stops it, even if the new pods do not fit.",
        )


def _drain(mover: "_Mover", due: Sequence[Drain]) -> Iterator[Wait]:
    """Asks for all at once, makes the first move that has its nodes, and says why others wait."""
    waits: dict[int, Wait | None] = {}
    for choice in attrgetter("alone"), attrgetter("whole"):
        if ASKING in waits.values():  # One of those may yet move alone.
            break
        for position, drain in enumerate(due):
            if not drain.obstacle and (way := choice(drain)):
                waits[position] = mover.attempt(way)
                if waits[position] is None:
                    return
    for position, drain in enumerate(due):
        if drain.obstacle:
            yield drain.deferred(drain.obstacle)
        elif (wait := waits.get(position)) and _is_denial(wait):
            yield drain.deferred(f"moves once there are nodes for it elsewhere. {wait.message}")


def _is_denial(wait: Wait | None) -> bool:
    return wait not in (None, ASKING)


class _Mover:
    def __init__(self, destinations: Destinations, amended: set[GangKey]) -> None:
        self.destinations, self.amended = destinations, amended
        self.writes: list[Update] = []
        self._asked: dict[tuple[bool, Clique, tuple[int, ...]], Wait | None] = {}

    def attempt(self, way: Move) -> Wait | None:
        """Makes the move if it has its nodes, and otherwise returns why not."""
        # Several causes may call for the same move, or for two that overlap.
        keys = [(way.replica is not None, clique, way.segment) for _, clique in way.parts]
        if known := next((key for key in keys if key in self._asked), None):
            return self._asked[known]
        wait = self._attempt(way)
        self._asked |= dict.fromkeys(keys, wait)
        return wait

    def _attempt(self, way: Move) -> Wait | None:
        nodes = self.destinations.find(way) if destinations.can_find(way) else None
        if isinstance(nodes, Wait):
            return nodes
        if not all(gang.is_steady and gang.key not in self.amended for gang in way.gangs):
            return ASKING
        for gang in carry_out(way, nodes, self.destinations.clock.now):
            assert gang.stored
            self.writes.append(
                Update(gang.owner, GANG.name, gang.stored, {"/spec": gang.spec.to_json()})
            )
            self.amended.add(gang.key)
        return None
