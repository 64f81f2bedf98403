"""Builds the objects that a set owns in other APIs, and finds the writes that keep them current."""

import hashlib
import json
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from gangop.api import names
from gangop.api.crds import SET
from gangop.api.schema import Json
from gangop.api.status import Details, Reason
from gangop.planning.model.actions import Create, Delete, Update, Write
from gangop.planning.model.records import CliqueSet, OwnedObject, Stored
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.model.waits import Wait
from gangop.planning.model.workload import Clique, Workload


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:10]


def replica_labels(owner: CliqueSet, replica: int | None) -> dict[str, str]:
    labels = {names.MANAGED_BY: names.MANAGER, names.SET: owner.name}
    return labels if replica is None else labels | {names.SET_REPLICA: str(replica)}


def metadata(owner: CliqueSet, replica: int | None, name: str) -> Json:
    reference: Json = {"apiVersion": names.API_VERSION, "kind": SET.name, "name": owner.name}
    reference |= {"uid": owner.uid, "controller": True, "blockOwnerDeletion": True}
    meta: Json = {"name": name, "namespace": owner.namespace}
    return meta | {"labels": replica_labels(owner, replica), "ownerReferences": [reference]}


def body(owner: CliqueSet, replica: int | None, head: Json, name: str, spec: Json) -> Json:
    meta = metadata(owner, replica, name) | {"annotations": {names.SPEC_DIGEST: digest(spec)}}
    return head | {"metadata": meta, "spec": spec}


def keep(snapshot: Snapshot, owner: CliqueSet, kind: str, wanted: Json) -> Write | Wait | None:
    """Returns the write that is due, or a name conflict. Digests ignore what others have added."""
    name, annotations = wanted["metadata"]["name"], wanted["metadata"]["annotations"]
    stored = snapshot.get_object(kind, name)
    if not isinstance(stored, OwnedObject):
        return Create(owner, kind, wanted)
    if stored.deleting or stored.owner != owner.uid:
        return in_the_way(wanted["kind"], stored)
    if stored.digest == annotations[names.SPEC_DIGEST]:
        return None
    pointer = "/metadata/annotations/" + names.SPEC_DIGEST.replace("/", "~1")
    values = {pointer: annotations[names.SPEC_DIGEST]}
    if not stored.digest:  # It may have no annotations at all, for the pointer to lead into.
        values = {"/metadata/annotations": annotations}
    return Update(owner, kind, stored, values | {"/spec": wanted["spec"]})


def keep_all(
    snapshot: Snapshot, workload: Workload, kind: str, wanted: Mapping[str, Json]
) -> Iterator[Write | Wait]:
    """Keeps the wanted objects of one kind, and deletes the others unless a replica is frozen."""
    owner = workload.record
    for each in wanted.values():
        if step := keep(snapshot, owner, kind, each):
            yield step
    if not any(replica.frozen for replica in workload.replicas):
        for name, stored in workload.observed.owned.get(kind, {}).items():
            if name not in wanted and not stored.deleting:
                yield Delete(owner, kind, stored)


def in_the_way(kind: str, holder: Stored) -> Wait:
    """Why an object that the set needs is not its own, and has not been adopted."""
    details = Details(kind=kind, name=holder.name)
    if holder.deleting:
        state = "is being deleted, and gangop makes it again once it has gone. Check its finalizers"
    elif holder.owner and holder.set_name and (kind != "Pod" or holder.replica is not None):
        state = (
            f"belongs to another set, named {holder.set_name}. If that was deleted, Kubernetes "
            "deletes this too, and gangop then makes its own. If not, rename one of the two sets"
        )
    elif kind == "Pod":
        state = (
            "is in a slot of this set, but has another controller. Delete it, or remove its label "
            f"{names.SET}, which takes it out of the set's Services"
        )
    else:
        why = "has another controller" if holder.owner else "does not match this set"
        state = (
            f"has a name that the set needs, and is not adopted, as it {why}. Delete it if "
            "nothing needs it, or give the set another metadata.name"
        )
        details = Details(kind=kind, name=holder.name, field="metadata.name")
    return Wait(Reason.NAME_CONFLICT, f"The {kind} {holder.name} {state}.", details)


class Unclaimable(NamedTuple):
    """Something that the clique's pods would claim is not there yet."""

    clique: Clique
    wait: Wait
