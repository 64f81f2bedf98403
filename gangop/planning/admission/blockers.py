"""What keeps a group from asking for capacity."""

from datetime import timedelta

from gangop.api.podgang import Cause
from gangop.api.status import Details, Reason
from gangop.planning.model import handovers
from gangop.planning.model.admission_groups import AdmissionGroup, PodBatch
from gangop.planning.model.results import Clock
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.model.waits import Wait
from gangop.planning.model.workload import Gang
from gangop.planning.scheduling import other_waits
from gangop.planning.scheduling.topology import Topologies

FOREIGN_POD_WAIT = timedelta(seconds=10)
NEWS = timedelta(seconds=5)
_DEVICE_KINDS = (
    "ResourceClaim",
    "ResourceClaimTemplate",
    "ResourceSlice",
    "DeviceClass",
    "ComputeDomain",
)
_VOLUME_KINDS = "PersistentVolumeClaim", "PersistentVolume", "StorageClass", "CSINode"


def find(
    snapshot: Snapshot, topologies: Topologies, group: AdmissionGroup, clock: Clock
) -> Wait | None:
    for batch in group.batches:
        gang = batch.gang
        obstacle = batch.prerequisites.obstacle or topologies[gang.owner.uid].obstacle(gang)
        obstacle = (_unreadable(snapshot, batch) if snapshot.forbidden else None) or obstacle
        if gang.in_doubt:
            obstacle = obstacle or gang.in_doubt.get(batch.slots[0].clique)
        if wait := obstacle or _backoff(batch, clock) or _predecessors(batch, clock):
            return wait
    if group.queued:
        return other_waits.for_quota(snapshot, group)
    return _foreign_pod(snapshot, group, clock) if group.quorum else None


def needs_only_nodes(group: AdmissionGroup) -> bool:
    """Whether all that must start together exists, so that it needs only nodes."""
    if group.crowded or any(b.deferral or not b.prerequisites.are_met for b in group.batches):
        return False
    if any(batch.refill and _is_cut_short(batch.gang) for batch in group.batches):
        return False
    return not group.all_or_nothing or (group.has_all_pods and not group.awaits_claims)


def _unreadable(snapshot: Snapshot, batch: PodBatch) -> Wait | None:
    """Pods are not placed blindly, so a missing permission holds back those that depend on it."""
    kinds = [backend.api.name for backend in batch.gang.backends]
    for pod in filter(None, (slot.pod for slot in batch.slots)):
        kinds += _DEVICE_KINDS if pod.claim_templates or pod.claims else ()
        kinds += _VOLUME_KINDS if pod.occupant.requests.volumes else ()
        kinds += ["Namespace"] if pod.occupant.requests.terms else ()
    if name := next(
        (snapshot.forbidden[kind] for kind in kinds if kind in snapshot.forbidden), None
    ):
        remedy = "Run `gangop install` again, or add that to gangop's ClusterRole."
        message = f"gangop may not list and watch {name}, on which its pods depend. {remedy}"
        return Wait(Reason.FEATURE_UNAVAILABLE, message)
    return None


def _is_cut_short(gang: Gang) -> bool:
    """After an interrupted direct launch, no clique may go on while another's pods are missing."""
    return gang.is_launching_directly and any(len(c.pods) < c.needed for c in gang.cliques)


def _backoff(batch: PodBatch, clock: Clock) -> Wait | None:
    """A backoff holds only the pods that it is about, and never replacements for their peers."""
    setback, failure = batch.gang.spec.setback, batch.gang.spec.last_failure
    setback = setback if setback and (not batch.refill or setback.pods) else None
    is_own = (
        failure
        and failure.action == "Restart"
        and any(
            slot.clique.key == failure.clique
            and slot.handover
            and slot.handover.cause == Cause.RESTART
            for slot in batch.slots
        )
    )
    for cause in setback, (failure if is_own or not (batch.refill or batch.surplus) else None):
        if cause and not clock.has_passed(cause.not_before):
            message = f"{cause.message} It tries again at {cause.not_before:%H:%M:%S} UTC."
            said = setback.scheduler_message if setback and cause is setback else None
            details = Details(component_message=said) if said else None
            return Wait(Reason(cause.reason), message, details)
    return None


def _predecessors(batch: PodBatch, clock: Clock) -> Wait | None:
    if not (awaited := list(handovers.awaited(batch, clock.now))):
        return None
    clock.requeue(min(moment for _, moment in awaited))
    # A first failure has no backoff, in which the set would say what has happened.
    failure = batch.gang.spec.last_failure
    is_first = failure and failure.streak <= 1 and failure.action in ("Restart", "Ignore")
    if failure and is_first and not clock.has_passed(failure.at + NEWS):
        return Wait(Reason(failure.reason), f"{failure.message} Its other pods are being stopped.")
    return Wait(
        Reason.WAITING_FOR_TERMINATION,
        "Its earlier pods have yet to end. gangop waits for their grace period, and then for "
        "spec.template.recovery.terminationWait at most.",
    )


def _foreign_pod(snapshot: Snapshot, group: AdmissionGroup, clock: Clock) -> Wait | None:
    """Another workload's pod in the quorum could bind to the very node that would be promised.

    The wait is bounded, as that pod may itself be waiting for ours.
    """
    templates = sorted({name for batch in group.batches for name in batch.claim_templates})
    for pod in (p for name in templates for p in snapshot.claimants.get(name, ())):
        on_its_way = not (pod.slot or pod.node or pod.gates)
        if on_its_way and not clock.has_passed(pod.created + FOREIGN_POD_WAIT):
            who = f"The pod {pod.name}, of another workload,"
            message = f"{who} is in its ComputeDomain and is about to take a node."
            return Wait(Reason.WAITING_FOR_SCHEDULER, message)
    return None
