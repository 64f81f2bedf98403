"""Keeps a set's Services, handles and PodGangs as they should be, and removes what is left over."""

from collections.abc import Iterator

from gangop.api import names
from gangop.api.crds import CLIQUE, GANG, SCALING_GROUP, SET
from gangop.api.schema import Json
from gangop.planning.actions import Create, Delete, Update, Write
from gangop.planning.model import Gang, Handle, Replica, Workload
from gangop.planning.records import CliqueSet

# Lists the annotations that came from the template, so that one dropped there is dropped here.
_COPIED_ANNOTATIONS = "gangop.io/template-annotations"


def replica_labels(owner: CliqueSet, replica: int) -> dict[str, str]:
    return {names.MANAGED_BY: names.MANAGER, names.SET: owner.name, names.SET_REPLICA: str(replica)}


def metadata(owner: CliqueSet, replica: int, name: str) -> Json:
    reference = {"apiVersion": names.API_VERSION, "kind": SET.name, "name": owner.name}
    return {
        "name": name,
        "namespace": owner.namespace,
        "labels": replica_labels(owner, replica),
        "ownerReferences": [
            reference | {"uid": owner.uid, "controller": True, "blockOwnerDeletion": True}
        ],
    }


def record(workload: Workload) -> Iterator[Write]:
    """Yields the writes that are due, and marks as settled each gang that needs none."""
    owner = workload.record
    for replica in workload.replicas:
        if replica.frozen:
            continue
        due = [write for handle in replica.handles for write in _handle(owner, replica, handle)]
        service = list(_service(workload, replica))
        yield from due + service
        if due:
            continue  # A lost handle takes its scale from the gangs, so they must not run ahead.
        for gang in replica.gangs:
            writes = list(_gang(gang))
            yield from writes
            lingering = gang.stored is not None and gang.stored.deleting
            gang.settled = not (writes or lingering) and replica.name in workload.snapshot.services


def leftovers(workload: Workload) -> Iterator[Delete]:
    if workload.frozen:
        return
    owner, snapshot, replicas = workload.record, workload.snapshot, workload.replicas
    for gang in workload.gangs:
        if gang.settled:
            yield from (Delete(owner, "Pod", pod) for pod in gang.leavers)
    yield from (Delete(owner, "Pod", pod) for pod in workload.strays)
    wanted = {(GANG.name, gang.name) for gang in workload.gangs}
    wanted |= {("Service", replica.name) for replica in replicas}
    wanted |= {(handle.kind, handle.name) for replica in replicas for handle in replica.handles}
    for kind, owned in (
        (GANG.name, snapshot.gangs),
        ("Service", snapshot.services),
        (CLIQUE.name, snapshot.cliques),
        (SCALING_GROUP.name, snapshot.groups),
    ):
        for name, child in owned.items():
            if (kind, name) not in wanted and not child.deleting:
                yield Delete(owner, kind, child)


def _body(kind: str, meta: Json, spec: Json) -> Json:
    api_version = "v1" if kind == "Service" else names.API_VERSION
    return {"apiVersion": api_version, "kind": kind, "metadata": meta, "spec": spec}


def _service(workload: Workload, replica: Replica) -> Iterator[Write]:
    owner, stored = workload.record, workload.snapshot.services.get(replica.name)
    assert owner.blueprint
    publish = owner.blueprint.spec.template.headless_service_config.publish_not_ready_addresses
    selector = replica_labels(owner, replica.index)
    spec = {"selector": selector, "publishNotReadyAddresses": publish}
    if stored is None:
        meta = metadata(owner, replica.index, replica.name)
        yield Create(owner, _body("Service", meta, spec | {"clusterIP": "None"}))
    elif (stored.selector, stored.publishes_unready) != (selector, publish):
        yield Update(owner, "Service", stored, {f"/spec/{key}": spec[key] for key in spec})


def _handle(owner: CliqueSet, replica: Replica, handle: Handle) -> Iterator[Write]:
    stored, annotations = handle.stored, dict(handle.annotations)
    if annotations:
        annotations[_COPIED_ANNOTATIONS] = ",".join(sorted(annotations))
    if stored is None:
        meta = metadata(owner, replica.index, handle.name) | {"annotations": annotations}
        if handle.kind == CLIQUE.name:
            meta["labels"][names.CLIQUE] = handle.member
        yield Create(owner, _body(handle.kind, meta, handle.spec.to_json()))
        return
    copied = {_COPIED_ANNOTATIONS, *stored.annotations.get(_COPIED_ANNOTATIONS, "").split(",")}
    annotations = {k: v for k, v in stored.annotations.items() if k not in copied} | annotations
    if stored.spec != handle.spec or stored.annotations != annotations:
        values = {"/spec": handle.spec.to_json(), "/metadata/annotations": annotations}
        yield Update(owner, handle.kind, stored, values)


def _gang(gang: Gang) -> Iterator[Write]:
    if gang.stored is None:
        meta = metadata(gang.owner, gang.spec.set_replica, gang.name)
        meta["labels"][names.GANG] = gang.name
        yield Create(gang.owner, _body(GANG.name, meta, gang.spec.to_json()))
    elif gang.stored.spec != gang.spec:
        yield Update(gang.owner, GANG.name, gang.stored, {"/spec": gang.spec.to_json()})
