"""A set's side of its GPU shares.

A pod's claims cannot change. So a fraction is first made without one, which checks it and shows
what it needs, and is made again once all of its gang's shares are recorded.
"""

from collections.abc import Iterator, Mapping, Sequence
from datetime import timedelta

from gangop.api import names
from gangop.api.reservation import GpuShare
from gangop.api.schema import Json
from gangop.api.status import Reason
from gangop.api.units import parse_duration
from gangop.backends.base import Backend
from gangop.placement.keys import PodKey
from gangop.placement.query import DomainConstraint
from gangop.planning.model import owned, pod_slots
from gangop.planning.model.actions import Delete, Plan, Wait
from gangop.planning.model.admission_groups import AdmissionGroup, PendingSlot, PodBatch
from gangop.planning.model.records import CliqueSet
from gangop.planning.model.share_requests import FractionalPod, SetShares
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.model.workload import AssignedShare, Clique, Gang, Workload
from gangop.planning.recovery import failure_policy
from gangop.planning.scheduling import gates
from gangop.planning.spec.problems import Problem, at

Member = tuple[PodBatch, PendingSlot]
_NODE_CONSTRAINTS = ("nodeSelector", "affinity", "tolerations", "priorityClassName")
LOOKING = Wait(Reason.WAITING_FOR_ADMISSION, "gangop is looking for a share of a GPU.")


def share_of(clique: Clique) -> GpuShare | None:
    return clique.parsed.template.gpu_share if clique.parsed else None


def problems(
    snapshot: Snapshot, owner: CliqueSet, backends: Sequence[Backend]
) -> Iterator[Problem]:
    """Those that depend on the cluster."""
    assert owner.parsed
    for clique in owner.parsed.cliques.values():
        if not (share := clique.template.gpu_share):
            continue
        path, templates = f"{clique.path}.gpuShare", snapshot.claim_templates
        if templates is None:
            yield at(
                path, "needs resource.k8s.io/v1, which the cluster lacks: use Kubernetes 1.34."
            )
        elif names.RESERVATION_CRD not in snapshot.installed:
            yield at(path, f"needs the CRD {names.RESERVATION_CRD}: apply gangop's CRDs again.")
        elif any(backend.gates for backend in backends):
            yield at(path, "gives pods a named claim, which Kueue does not admit: drop one.")
        for name in clique.claim_templates:
            needs = templates[name].devices if templates and name in templates else ()
            if any(need.device_class == share.device_class_name for need in needs):
                yield at(path, f"is beside whole GPUs, from the claim template {name}: drop one.")


def _template(clique: Clique) -> Json:
    assert clique.parsed
    spec = clique.parsed.template.spec.pod_spec
    return spec | {
        "priorityClassName": spec.get("priorityClassName") or clique.parsed.priority_class
    }


def _terms(gang: Gang, clique: Clique) -> str:
    """A share goes from a pod to its successor only while these stay the same."""
    share, template = share_of(clique), _template(clique)
    assert share
    amount = share.device_class_name, str(share.part), str(share.bytes)
    # Without gangop's fit, nothing would notice that the pod has outgrown its node.
    sizes = [] if gang.is_fitted else [each.get("resources") for each in template["containers"]]
    return owned.digest([amount, sizes, *map(template.get, _NODE_CONSTRAINTS)])


def _hostname(gang: Gang, clique: Clique, index: int) -> str:
    return names.join(pod_slots.clique_name(gang.owner, gang.spec.set_replica, clique.spec), index)


def by_request(group: AdmissionGroup) -> list[list[Member]]:
    """The unit's fractions, by what gets its shares together."""
    found = [(b, each) for b in group.batches for each in b.slots if share_of(each.clique)]
    return [found] if found and group.all_or_nothing else [[each] for each in found]


def key_of(members: Sequence[Member]) -> str:
    batch, (clique, index) = members[0]
    return f"{batch.gang.owner.uid}/{_hostname(batch.gang, clique, index)}"


def patience(gang: Gang) -> timedelta:
    return parse_duration(gang.set_spec.template.scheduling_timeout)


def claim_slots(workload: Workload, plan: Plan) -> None:
    """Every slot may keep its share, until admission finds that it cannot use it soon."""
    interest = plan.interests[workload.record.uid] = SetShares()
    for gang in (g for each in workload.replicas if not each.frozen for g in each.gangs):
        for clique in gang.cliques:
            if share_of(clique) and not gang.spec.halt:
                terms, indices = _terms(gang, clique), set(clique.spec.indices) - clique.finished
                interest.slots |= {_hostname(gang, clique, index): terms for index in indices}


def give_up(members: Sequence[Member], plan: Plan) -> None:
    for batch, (clique, index) in members:
        plan.interests[batch.gang.owner.uid].slots.pop(_hostname(batch.gang, clique, index), None)


def seat(
    snapshot: Snapshot, sets: Sequence[Workload], groups: Sequence[AdmissionGroup], plan: Plan
) -> None:
    """Notes on the cliques the shares that pods may be made for, and deletes pods that differ."""
    if not any(interest.slots for interest in plan.interests.values()):
        return
    recorded: dict[tuple[str, str], list[AssignedShare]] = {}
    for workload in sets:
        for each in workload.observed.reservations:
            holder = snapshot.pods_by_uid.get(each.spec.gpu.holder) if each.spec.gpu else None
            for share in (each.spec.shares or ()) if holder and holder.live else ():
                if share.set_uid == workload.record.uid and not (each.spec.closed or share.revoked):
                    recorded.setdefault((share.set_uid, share.slot), []).append(
                        AssignedShare(each, share)
                    )
    for members in (members for group in groups for members in by_request(group)):
        seats = [_seat(snapshot, recorded, member, plan) for member in members]
        for (batch, slot), found in zip(members, seats, strict=True):
            chosen, pod = found if all(seats) else None, slot.pod
            if chosen:
                slot.clique.seats[slot.pod_index] = chosen
            has = pod.tenancy.reservation if pod and pod.tenancy else None
            if pod and has != (chosen.reservation.uid if chosen else None):
                plan.writes.append(Delete(batch.gang.owner, "Pod", pod))


def _seat(
    snapshot: Snapshot,
    recorded: dict[tuple[str, str], list[AssignedShare]],
    member: Member,
    plan: Plan,
) -> AssignedShare | None:
    batch, slot = member
    gang, pod = batch.gang, slot.pod
    for found in recorded.get((gang.owner.uid, _hostname(gang, *slot)), ()):
        share, gpu = found.share, found.reservation.spec.gpu
        if (
            gpu
            and share.terms == _terms(gang, slot.clique)
            and share.pod in (None, pod and pod.uid)
        ):
            if share.kept and (
                gpu.node in failure_policy.avoided(gang) or not snapshot.is_schedulable(gpu.node)
            ):
                give_up([member], plan)
            else:
                return found
    return None


def is_ready(slot: PendingSlot) -> bool:
    """Whether the pod needs no share, or is the one that the ledger names."""
    found, pod = slot.clique.seats.get(slot.pod_index), slot.pod
    return not share_of(slot.clique) or bool(found and pod and found.share.pod == pod.uid)


def is_waiting(members: Sequence[Member]) -> bool:
    """Whether they all exist, with no share yet."""
    return all(
        each.pod and not each.pod.tenancy and each.pod_index not in each.clique.seats
        for _, each in members
    )


def may_have_shares(group: AdmissionGroup) -> bool:
    """What goes later must not hold a share that what goes first could need."""
    unheld = not (group.refusal or any(batch.hold for batch in group.batches))
    return unheld and any(map(gates.is_due, group.batches))


def want(
    member: Member, constraints: Mapping[PodKey, tuple[DomainConstraint, ...]]
) -> FractionalPod:
    batch, slot = member
    owner, share, pod = batch.gang.owner, share_of(slot.clique), slot.pod
    assert share
    assert pod
    gang, clique = batch.gang, slot.clique
    hostname = _hostname(gang, *slot)
    return FractionalPod(
        owner.name,
        owner.uid,
        hostname,
        share,
        _terms(gang, clique),
        pod,
        _template(clique),
        constraints[pod.uid],
    )
