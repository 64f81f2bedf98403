"""Builds the admission request for some pods of a group, for a direct and a gated launch alike."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from gangop.api.status import Reason
from gangop.placement.admission import AdmissionRequest, PodSet, RequestKey
from gangop.placement.keys import PodKey
from gangop.planning.model import segments
from gangop.planning.model.admission_groups import AdmissionGroup, PendingSlot, PodBatch
from gangop.planning.model.records import Pod
from gangop.planning.model.results import Clock
from gangop.planning.model.workload import Clique
from gangop.planning.scheduling.topology import Topologies

# After this many timeouts in a row, something that the fit cannot see is in the way.
TIMEOUTS_BEFORE_LOOSE = 2
# After each preemption in vain, the next waits longer, so that lost holds cost few victims.
PAUSES = timedelta(seconds=30), timedelta(minutes=10), timedelta(hours=1), timedelta(hours=6)


class Candidate(NamedTuple):
    batch: PodBatch
    slot: PendingSlot
    pod: Pod
    """The gated pod. For a direct launch it is the answer to a dry run, as no pod exists yet."""
    key: PodKey


def gated_candidates(slots: Iterable[tuple[PodBatch, PendingSlot]]) -> list[Candidate]:
    return [Candidate(batch, slot, pod, pod.uid) for batch, slot in slots if (pod := slot.pod)]


def build(
    topologies: Topologies,
    candidates: Sequence[Candidate],
    clock: Clock,
    after: tuple[RequestKey, ...] = (),
    *,
    pauses: bool = True,
) -> AdmissionRequest:
    """The candidates are of one group. `after` are the requests that must be granted first."""
    cliques: dict[Clique, list[Candidate]] = {}
    for candidate in candidates:
        cliques.setdefault(candidate.slot.clique, []).append(candidate)
    group, gang = candidates[0].batch.group, candidates[0].batch.gang
    pods = [candidate.pod for candidate in candidates]
    index = (gang.cliques[0].spec.group_replica or 0) if gang.base else 0
    # Older sets go first. Within a set, all base gangs, and then the scaled gangs by their index.
    seniority = gang.owner.seniority, bool(gang.base), index, gang.spec.set_replica, pods[0].name
    # No pod is preempted for a gang that has another gate, or that has often failed to bind.
    preempts = all(pod.preempts and len(pod.gates) == 1 for pod in pods)
    is_paused = pauses and preempts_from(group, clock)
    return AdmissionRequest(
        key=frozenset(candidate.key for candidate in candidates),
        pod_sets=tuple(each for own in cliques.values() for each in _pod_sets(topologies, own)),
        owners=tuple(sorted({batch.gang.owner.uid for batch in group.batches})),
        priority=min(pod.occupant.priority for pod in pods),
        seniority=seniority,
        since=max(pod.created for pod in pods),
        replica=gang.spec.set_replica,
        preempts=preempts and not (has_often_timed_out(group) or is_paused),
        surplus=not group.all_or_nothing or is_default_surge(group),
        refill=all(map(replaces_pods, group.batches)),
        after=after,
        whole=is_surplus_segment(group) or (group.all_or_nothing and is_default_surge(group)),
        avoid=frozenset().union(*(batch.gang.avoided for batch in group.batches)),
    )


def is_surplus_segment(group: AdmissionGroup) -> bool:
    """Its pods go together, as the first alone might take a domain with no room for the rest."""
    return not group.all_or_nothing and segments.of(group.batches[0].slots[0].clique) is not None


def is_default_surge(group: AdmissionGroup) -> bool:
    """Nobody asked for it, so it takes only free nodes, and no pod is preempted for it."""
    batch = group.batches[0]
    is_surge = batch.slots[0].clique.spec.surge is not None
    return is_surge and batch.gang.owner.spec.update_strategy.has_no_budget


def has_homes(batch: PodBatch) -> bool:
    return any(slot.home for slot in batch.slots)


def replaces_pods(batch: PodBatch) -> bool:
    """Whether it replaces pods of a minimum that was bound, or pods that were handed over."""
    gang, clique = batch.gang, batch.slots[0].clique
    known = (
        gang.has_been_scheduled(clique) if gang.started else gang.milestones.scheduled is not None
    )
    return has_homes(batch) or (not batch.surplus and (batch.refill or known))


def has_often_timed_out(group: AdmissionGroup) -> bool:
    setbacks = filter(None, (batch.gang.spec.setback for batch in group.batches))
    timeouts = (each.count for each in setbacks if each.reason == Reason.SCHEDULING_TIMEOUT)
    return any(count >= TIMEOUTS_BEFORE_LOOSE for count in timeouts)


def preempts_from(group: AdmissionGroup, clock: Clock) -> datetime | None:
    """The end of the pause that follows a preemption which did not get the group its nodes."""
    made = filter(None, (batch.gang.preemptions for batch in group.batches))
    end = max((each.at + PAUSES[min(each.count, len(PAUSES)) - 1] for each in made), default=None)
    return None if end is None or clock.has_passed(end) else end


def _pod_sets(topologies: Topologies, candidates: Sequence[Candidate]) -> Iterator[PodSet]:
    batch, clique = candidates[0].batch, candidates[0].slot.clique
    topology = topologies[batch.gang.owner.uid]
    keys = {each.slot.pod_index: each.key for each in candidates}
    # A pod stays on the node that is held for it. A swap would leave one unheld for a moment.
    homes = {m.slot.pod_index: home for m in candidates if (home := m.pod.nominated or m.slot.home)}
    follows = batch.refill and candidates[0].pod.occupant.requests.is_accelerated
    for each in topology.pod_sets(batch.gang, clique, keys, homes):
        near = topology.near_peers(batch.gang, clique, each.constraints) if follows else ()
        yield each._replace(constraints=(*each.constraints, *near))
