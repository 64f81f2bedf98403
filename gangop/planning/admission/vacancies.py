"""Keeps the capacity of a lost pod reserved, but only while its replacement can use it soon."""

from collections.abc import Iterator, Set

from gangop.api.status import DENIED, Reason
from gangop.placement.keys import Vacancy
from gangop.planning.admission.requests import has_homes, replaces_pods
from gangop.planning.admission.results import Admission
from gangop.planning.model.admission_groups import AdmissionGroup, PendingSlot, PodBatch
from gangop.planning.model.records import Slot
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.model.workload import Gang, GangKey
from gangop.planning.scheduling import gates

# Three failures in a row mean a backoff of 20 s. Beyond that, another gang gets the nodes.
LONGEST_STREAK = 3
_FAILURES = (
    Reason.MIN_AVAILABLE_BREACHED,
    Reason.STARTUP_TIMEOUT,
    Reason.MEMBER_LOST,
    Reason.DEVICE_BINDING_FAILED,
    Reason.PREFLIGHT_FAILED,
)
_DENIALS = *DENIED, Reason.POD_CREATION_FAILED


def keeps_capacity(snapshot: Snapshot, group: AdmissionGroup, admission: Admission) -> bool:
    earlier = () if group.has_all_pods else group.after
    if any(each.refusal for each in (group, *earlier)) or any(map(_waits_in_vain, group.batches)):
        return False
    # An API server or a webhook that gives no answer for its pods can be down for hours.
    is_creating = not (admission.blocker or group.has_all_pods)
    if is_creating and snapshot.is_stalled(group.batches[0].gang.owner):
        return False
    if any(batch.gang.in_doubt for batch in group.batches):
        return True
    if not any(map(has_homes, group.batches)):
        return not admission.blocker
    if blocker := admission.blocker:
        last = filter(None, (batch.gang.spec.last_failure for batch in group.batches))
        brief = blocker.reason in _FAILURES and all(each.streak <= LONGEST_STREAK for each in last)
        return brief or blocker.reason == Reason.WAITING_FOR_TERMINATION
    return not admission.denial or all(batch.refill for batch in group.batches)


def _waits_in_vain(batch: PodBatch) -> bool:
    """Whether its base gang or its own minimum goes first, and cannot be placed."""
    gang = batch.gang
    first = None if gates.is_due(batch) else gang.base if gates.waits_for_base(gang) else gang
    status = first.stored.status if first and first.stored else None
    if first and status and status.attempt != first.spec.attempt:
        return False
    if status and status.reason == Reason.WAITING_FOR_CLAIMS:
        # A named claim is missing. One that Kubernetes generates comes in a moment.
        return bool(status.details and status.details.name)
    return status is not None and status.reason in _DENIALS


def is_deferred(batch: PodBatch) -> bool:
    """Whether it cannot use its nodes soon. A move waits only for its domain to be made again."""
    return bool(batch.deferral) and not any(slot.has_moved for slot in batch.slots[:1])


def kept(group: AdmissionGroup, amended: Set[GangKey]) -> Iterator[Vacancy]:
    """The vacancies of the group's slots that have no promised node of their own yet."""
    for batch in group.batches:
        gang = batch.gang
        # Until its spec is stored, it is not known whether a lost pod's gang will restart.
        undecided = not gang.is_steady or gang.key in amended
        if is_deferred(batch) or not (undecided or replaces_pods(batch)):
            continue
        for slot in batch.slots:
            if slot.pod is None or slot.pod.uid not in gang.stored_promises:
                yield of(gang, slot)


def are_inherited(snapshot: Snapshot, group: AdmissionGroup) -> bool:
    """Whether places are kept for the group that were held for gated pods before an edit."""
    slots = group.slots if snapshot.vacancies else ()
    pairs = ((snapshot.vacancies.get(of(batch.gang, slot)), slot.pod) for batch, slot in slots)
    return any(old and new and old.gated and old.revision != new.revision for old, new in pairs)


def of(gang: Gang, slot: PendingSlot) -> Vacancy:
    spec = slot.clique.spec
    place = Slot(gang.spec.set_replica, spec.group_replica, spec.name, slot.pod_index)
    return Vacancy(gang.owner.uid, place)
