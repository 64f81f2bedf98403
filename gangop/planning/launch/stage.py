"""Stage 9, Launch: creates pods, pinned or gated, and lifts the gates of admitted pods."""

from collections.abc import Iterator, Sequence, Set
from dataclasses import dataclass
from datetime import datetime

from gangop.api.crds import GANG
from gangop.api.status import Reason
from gangop.planning.admission.results import Admitted
from gangop.planning.devices.stage import DeviceWaits
from gangop.planning.holds.stage import Held
from gangop.planning.launch import creation
from gangop.planning.model import handovers
from gangop.planning.model.actions import CreatePods, Release, Update, Write
from gangop.planning.model.admission_groups import AdmissionGroup, PodBatch
from gangop.planning.model.records import Pod
from gangop.planning.model.results import Clock, StageResult
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.model.workload import Gang, GangKey
from gangop.planning.moves.stage import Moved
from gangop.planning.scheduling import node_affinity
from gangop.planning.scheduling.topology import Topologies, Topology


@dataclass(frozen=True, kw_only=True)
class Launched(StageResult):
    creations: Sequence[CreatePods]
    has_deferred: bool
    """Whether pods were left until the base gangs of other replicas have theirs."""
    amended: Set[GangKey]
    """The gangs whose spec one of its writes changes."""


def launch(
    snapshot: Snapshot,
    topologies: Topologies,
    devices: DeviceWaits,
    groups: Sequence[AdmissionGroup],
    admitted: Admitted,
    moved: Moved,
    held: Held,
    now: datetime,
) -> Launched:
    clock, by_group = Clock(now), admitted.by_group
    # `direct` is None on the gated path, empty until the queue answers, and then has the nodes.
    direct = [group for group in groups if by_group[group].direct is not None]
    gated = [g for g in groups if by_group[g].direct is None and not (g.has_all_pods or g.hopeless)]
    # A group that was refused tries again only after its backoff.
    refusals = ((group, snapshot.refusals.get(group.key)) for group in gated)
    due = [g for g, refusal in refusals if not refusal or clock.has_passed(refusal.retry_at)]
    chosen, has_deferred = creation.next_tier(snapshot, due, bool(direct), now)
    granted = [g for g in direct if by_group[g].direct and g.batches[0].prerequisites.are_met]
    writes: list[Write] = list(creation.undo(groups, set(due)))
    batches = [batch for group in groups for batch in group.batches]
    stuck = {batch.gang: batch for batch in batches if _is_stuck(snapshot, batch, admitted)}
    for gang, batch in stuck.items():
        assert gang.stored
        values = {"/spec": _taken_back(batch, now).spec.to_json()}
        writes.append(Update(gang.owner, GANG.name, gang.stored, values))
    staying = {*moved.amended, *moved.undecided, *(gang.key for gang in stuck)}
    for batch in (
        b for b in batches if b.gang.key not in staying and b.group not in held.unsettled
    ):
        topology, binding = topologies[batch.gang.owner.uid], devices.bindings[batch.gang.key]
        writes += _releases(snapshot, topology, batch, binding.held, admitted)
    return Launched(
        creations=[c for gs in (granted, chosen) for c in creation.create(snapshot, gs, admitted)],
        has_deferred=has_deferred,
        amended={gang.key for gang in stuck},
        writes=writes,
        keys={group.key for group in (*granted, *gated)},
        requeue_at=clock.requeue_at,
    )


def _releases(
    snapshot: Snapshot, topology: Topology, batch: PodBatch, held: Set[str], admitted: Admitted
) -> Iterator[Release]:
    gang, admission = batch.gang, admitted.by_group[batch.group]
    # A gate lifts only once the admission and the nodes are stored, so that a crash loses neither.
    stored = gang.milestones.admitted and (admission.stored or not batch.group.all_or_nothing)
    # A volume claim can get another writer while a pod is gated.
    waiting = batch.prerequisites.volume_waits
    may_start = stored and not (batch.group.all_or_nothing and batch.group.volume_wait)
    slots = batch.slots if may_start and admitted.may_release(batch) else ()
    for slot in (each for each in slots if each not in waiting):
        pod = slot.pod
        if pod and pod.uid not in held and slot not in admission.unshared and _is_placed(gang, pod):
            constraints = topology.constraints(gang, *slot)
            affinity = node_affinity.at_release(snapshot, gang, pod, constraints, slot.home)
            selector = node_affinity.domain_selector(snapshot, gang, pod, constraints)
            yield Release(gang.owner, pod, affinity, selector)


def _is_placed(gang: Gang, pod: Pod) -> bool:
    """Whether its promise is stored, or it needs none, as another scheduler places it."""
    return pod.uid in gang.stored_promises or not gang.is_fitted


def _is_stuck(snapshot: Snapshot, batch: PodBatch, admitted: Admitted) -> bool:
    """Whether a launch was cut short, or has lost nodes, and cannot be completed."""
    gang, own, setback = batch.gang, batch.prerequisites, batch.gang.spec.setback
    lost_nodes = setback is not None and setback.reason == Reason.PLACEMENT_LOST
    if not (batch.refill and gang.is_steady and (lost_nodes or gang.is_launching_directly)):
        return False
    if batch.slots[0].clique.wave in gang.assembled_waves or gang.was_rebuilt:
        return False
    # An edit has put a part of the gang in a wave of its own, which would be released alone.
    split = gang.is_launching_directly and len({clique.wave for clique in gang.cliques}) > 1
    missing = any(not (slot.pod or slot.handover) for slot in batch.slots)
    refused = batch.group.refusal or admitted.by_group[batch.group].denial
    # The missing pods cannot be created while the Service has gone and is refused.
    no_service = own.is_recorded and not own.are_met and snapshot.has_failed_write(gang.owner)
    return bool(refused or (missing and (split or no_service))) and gang.key not in admitted.amended


def _taken_back(batch: PodBatch, now: datetime) -> Gang:
    """Begins a new attempt, or gives up only the batch's wave if another has been bound."""
    gang, wave, setback = batch.gang, batch.slots[0].clique.wave, batch.gang.spec.setback
    if not (gang.assembled_waves and setback):
        return handovers.take_back(gang, now)
    pods = [pod for clique in gang.cliques if clique.wave == wave for pod in clique.pods.values()]
    given_up = [pod.uid for pod in (*pods, *gang.to_delete)]
    return gang.amended(setback=setback.model_copy(update={"pods": given_up}))
