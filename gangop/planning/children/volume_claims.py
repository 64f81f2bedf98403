"""Creates each slot's PersistentVolumeClaims, and keeps them as their retention policy says."""

from collections.abc import Iterator, Mapping
from typing import cast

from gangop.api import names
from gangop.api.schema import Json
from gangop.api.volumes import VolumeClaimTemplate
from gangop.planning.children.scaled_in import Extent
from gangop.planning.model import owned
from gangop.planning.model.actions import Create, Delete, Update, Write
from gangop.planning.model.admission_groups import Prerequisites
from gangop.planning.model.records import CliqueSet
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.model.volumes import KIND, SlotClaim
from gangop.planning.model.workload import Clique, Gang, GangKey, Workload
from gangop.planning.pods import pod_volumes

_SLOT_LABELS = (
    names.SET_REPLICA,
    names.SCALING_GROUP,
    names.GROUP_REPLICA,
    names.CLIQUE,
    names.POD_INDEX,
)


def slots(gang: Gang) -> Iterator[tuple[Clique, int]]:
    """Those that have claims."""
    for clique in gang.cliques:
        if pod_volumes.templates(gang.owner, clique.spec.name):
            yield from ((clique, k) for k in clique.spec.indices if k not in clique.backlog)


def find(snapshot: Snapshot, name: str) -> SlotClaim | None:
    return cast(SlotClaim | None, snapshot.get_object(KIND, name))


def is_of_slot(claim: SlotClaim, gang: Gang, clique: Clique, index: int) -> bool:
    """One that names only the set was labelled by its user, and is taken for the slot."""
    wanted = _labels(gang, clique, index)
    agrees = all(claim.labels.get(key) in (None, wanted.get(key)) for key in _SLOT_LABELS)
    return agrees and claim.given_to == gang.owner.name


def writes(
    snapshot: Snapshot, workload: Workload, found: Mapping[GangKey, Prerequisites]
) -> Iterator[Write]:
    owner, in_use = workload.record, set[str]()
    for gang in workload.active_gangs:
        is_due = found[gang.key].is_recorded and not gang.spec.halt
        for clique, index in slots(gang):
            for name, template in pod_volumes.claims(gang, clique, index).items():
                if (claim := find(snapshot, name)) is None:
                    if is_due and index not in clique.finished:
                        yield Create(owner, KIND, _body(gang, clique, index, name, template))
                elif is_of_slot(claim, gang, clique, index):
                    in_use.add(name)
                    yield from _marked(owner, claim, clique.spec.name, _labels(gang, clique, index))
    if others := [each for each in workload.observed.volumes.claims if each.name not in in_use]:
        extent = Extent(workload)
        for claim in others:
            yield from _left_over(workload, extent, claim)


def _left_over(workload: Workload, extent: Extent, claim: SlotClaim) -> Iterator[Write]:
    """Deletes a claim only if this very set had its slot under whenScaled: Delete."""
    owner = workload.record
    if claim.slot is None or not _may_change(owner, claim):
        return
    clique, writers = claim.slot.clique, workload.observed.volumes.writers.get(claim.name, ())
    is_doomed = claim.labels.get(names.DELETE_WHEN_SCALED) == owner.uid
    # A clique that was removed has left its policy on its claims.
    if pod_volumes.templates(owner, clique):
        # One edit can both set the policy and scale in.
        is_doomed |= extent.has(claim.slot) or any(pod.owner == owner.uid for pod in writers)
        is_doomed &= pod_volumes.retention(owner, clique).when_scaled == "Delete"
        kept = {names.DELETE_WHEN_SCALED: owner.uid} if is_doomed else {}
        if changes := list(_marked(owner, claim, clique, kept)):
            yield from changes
            return
    # A spec that is not accepted could be the one that asks to retain it.
    if is_doomed and not (workload.problem or writers or extent.keeps(claim)):
        yield Delete(owner, KIND, claim)


def _may_change(owner: CliqueSet, claim: SlotClaim) -> bool:
    return not claim.deleting and claim.owner in (None, owner.uid)


def _marked(
    owner: CliqueSet, claim: SlotClaim, clique: str, ours: Mapping[str, str]
) -> Iterator[Update]:
    labels = {k: v for k, v in claim.labels.items() if k != names.DELETE_WHEN_SCALED} | dict(ours)
    owners = [each for each in claim.owners if each["uid"] != owner.uid] + _owners(owner, clique)
    if _may_change(owner, claim) and (labels, len(owners)) != (claim.labels, len(claim.owners)):
        values = {"/metadata/labels": labels, "/metadata/ownerReferences": owners}
        yield Update(owner, KIND, claim, values)


def _owners(owner: CliqueSet, clique: str) -> list[Json]:
    """Under whenDeleted: Delete the set owns the claim, and the garbage collector does the rest."""
    references: list[Json] = owned.metadata(owner, None, "")["ownerReferences"]
    return references if pod_volumes.retention(owner, clique).when_deleted == "Delete" else []


def _labels(gang: Gang, clique: Clique, index: int) -> dict[str, str]:
    owner, replica, spec = gang.owner, gang.spec.set_replica, clique.spec
    labels = owned.replica_labels(owner, replica)
    labels |= {names.CLIQUE: spec.name, names.POD_INDEX: str(index)}
    if spec.group:
        labels[names.SCALING_GROUP] = names.join(owner.name, replica, spec.group)
        labels[names.GROUP_REPLICA] = str(spec.group_replica)
    if pod_volumes.retention(owner, spec.name).when_scaled == "Delete":
        labels[names.DELETE_WHEN_SCALED] = owner.uid
    return labels


def _body(gang: Gang, clique: Clique, index: int, name: str, template: VolumeClaimTemplate) -> Json:
    meta: Json = template.metadata.to_json()
    meta |= {"name": name, "namespace": gang.owner.namespace}
    meta["labels"] = meta.get("labels", {}) | _labels(gang, clique, index)
    meta["ownerReferences"] = _owners(gang.owner, clique.spec.name)
    return {"apiVersion": "v1", "kind": KIND, "metadata": meta, "spec": template.spec}
