"""When gangop's gate is lifted.

Nothing here may look at whether a pod runs or is ready. A ComputeDomain lets no pod start until
the gated ones have nodes too, so such a rule would wait forever.
"""

from collections.abc import Iterable, Iterator, Mapping

from gangop.planning.model.actions import Release
from gangop.planning.model.admission_groups import AdmissionGroup, PodBatch
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.model.workload import Gang
from gangop.planning.scheduling import node_affinity
from gangop.planning.scheduling.topology import Topology


def waits_for_base(gang: Gang) -> bool:
    return gang.base is not None and holds_back(gang.base)


def holds_back(base: Gang) -> bool:
    """The part of it that a rollout has taken does not count, as that may never fit again."""
    short = (clique for clique in base.cliques if not clique.minimum_scheduled)
    return bool(base.spec.halt) or not all(clique.is_handed_over for clique in short)


def is_assembled(group: AdmissionGroup) -> bool:
    """Whether it needs nothing more than room."""
    if group.crowded or any(batch.hold or not batch.gang.settled for batch in group.batches):
        return False
    if any(batch.refill and _is_cut_short(batch.gang) for batch in group.batches):
        return False
    return not group.all_or_nothing or (group.complete and not group.unclaimed)


def _is_cut_short(gang: Gang) -> bool:
    """Each clique is refilled on its own, but none may go while another's pods are missing."""
    return gang.is_launching_directly and any(len(c.pods) < c.needed for c in gang.cliques)


def is_due(batch: PodBatch) -> bool:
    """Whether all that goes before it is scheduled."""
    gang = batch.gang
    if waits_for_base(gang):
        return False
    if not batch.surplus:
        return True
    # Surplus must not take a node that the minimum needs.
    own_minimum = batch.slots[0].clique.minimum_scheduled
    return gang.scheduled or (own_minimum and gang.milestones.scheduled is not None)


def may_release(batch: PodBatch) -> bool:
    return batch.group.cleared and is_due(batch) and not batch.awaits_turn


def releases(
    snapshot: Snapshot, batches: Iterable[PodBatch], topologies: Mapping[str, Topology]
) -> Iterator[Release]:
    for batch in batches:
        gang, group = batch.gang, batch.group
        # The decision is on the PodGang before any pod learns of it.
        stored = gang.milestones.admitted and (group.stored or not group.all_or_nothing)
        if not (stored and may_release(batch)):
            continue
        for slot in batch.slots:
            if (
                (pod := slot.pod)
                and pod.uid not in gang.held
                and slot not in batch.unshared
                and (pod.uid in gang.stored_promises or not gang.is_fitted)
            ):
                constraints = topologies[gang.owner.uid].constraints(gang, slot.clique)
                affinity = node_affinity.node_affinity(snapshot, gang, pod, constraints, slot.home)
                yield Release(gang.owner, pod, affinity)
