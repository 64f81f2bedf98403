"""Keeps an object of another API as a set wants it. Its owners may add to it."""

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
    reference = {"apiVersion": names.API_VERSION, "kind": SET.name, "name": owner.name}
    return {
        "name": name,
        "namespace": owner.namespace,
        "labels": replica_labels(owner, replica),
        "ownerReferences": [
            reference | {"uid": owner.uid, "controller": True, "blockOwnerDeletion": True}
        ],
    }


def body(owner: CliqueSet, replica: int | None, head: Json, name: str, spec: Json) -> Json:
    meta = metadata(owner, replica, name) | {"annotations": {names.SPEC_DIGEST: digest(spec)}}
    return head | {"metadata": meta, "spec": spec}


def keep(snapshot: Snapshot, owner: CliqueSet, kind: str, wanted: Json) -> Write | Wait | None:
    """The write that is due, or what is in the way."""
    name, annotations = wanted["metadata"]["name"], wanted["metadata"]["annotations"]
    stored = snapshot.get_object(kind, name)
    if not isinstance(stored, OwnedObject):
        return Create(owner, kind, wanted)
    if stored.deleting or stored.owner != owner.uid:
        return in_the_way(wanted["kind"], stored)
    if stored.digest == annotations[names.SPEC_DIGEST]:
        return None
    pointer = "/metadata/annotations/" + names.SPEC_DIGEST.replace("/", "~1")
    values = (
        {pointer: annotations[names.SPEC_DIGEST]}
        if stored.digest
        else {"/metadata/annotations": annotations}
    )
    return Update(owner, kind, stored, values | {"/spec": wanted["spec"]})


def keep_all(
    snapshot: Snapshot, workload: Workload, kind: str, wanted: Mapping[str, Json]
) -> Iterator[Write | Wait]:
    """For objects that no pod waits on. Those of the kind that are not wanted are deleted."""
    owner = workload.record
    for each in wanted.values():
        if step := keep(snapshot, owner, kind, each):
            yield step
    if not any(replica.frozen for replica in workload.replicas):
        for name, stored in workload.observed.owned.get(kind, {}).items():
            if name not in wanted and not stored.deleting:
                yield Delete(owner, kind, stored)


def in_the_way(kind: str, holder: Stored) -> Wait:
    state = (
        "is being deleted, and gangop makes it again once it has gone. Check its finalizers"
        if holder.deleting
        else "is not this set's, and gangop never adopts. Delete it, or rename the set"
    )
    details = Details(kind=kind, name=holder.name)
    return Wait(Reason.NAME_CONFLICT, f"The {kind} {holder.name} {state}.", details)


class Unclaimable(NamedTuple):
    """Something that the clique's pods would claim is not there yet."""

    clique: Clique
    wait: Wait
