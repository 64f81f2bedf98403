"""Keeps a set's Services, handles and PodGangs as they should be, and removes what is left over."""

from collections.abc import Iterator

from gangop.api import names
from gangop.api.crds import CLIQUE, GANG, SCALING_GROUP
from gangop.api.schema import Json
from gangop.planning import companions, groups
from gangop.planning.actions import Create, Delete, Update, Wait, Write
from gangop.planning.companions import metadata
from gangop.planning.model import Gang, Handle, Replica, Workload
from gangop.planning.records import CliqueSet
from gangop.planning.snapshot import Snapshot

# Lists the annotations that came from the template, so that one dropped there is dropped here.
_COPIED_ANNOTATIONS = "gangop.io/template-annotations"


def record(cluster: Snapshot, workload: Workload) -> Iterator[Write]:
    """Yields the writes that are due, and marks as settled each gang that needs none."""
    owner = workload.record
    for replica in workload.replicas:
        if replica.frozen:
            continue
        due = [write for handle in replica.handles for write in _handle(owner, replica, handle)]
        yield from due
        yield from _service(workload, replica)
        if due:
            continue  # A lost handle takes its scale from the gangs, so they must not run ahead.
        for gang in replica.gangs:
            writes = [*_gang(gang), *_group_objects(cluster, gang)]
            yield from writes
            if gang.stored and gang.stored.deleting:
                gang.obstacle = companions.in_the_way(GANG.name, gang.stored)
            has_service = replica.name in workload.snapshot.services
            gang.has_handles = True
            gang.is_recorded = not writes and not gang.obstacle
            gang.settled = has_service and gang.is_recorded


def leftovers(workload: Workload) -> Iterator[Delete]:
    if workload.frozen:
        return
    owner, snapshot, replicas = workload.record, workload.snapshot, workload.replicas
    for gang in workload.gangs:
        # With no Service no pod can be created, so a rollout could not replace what it deletes.
        rolling = any(clique.is_handed_over for clique in gang.cliques)
        if gang.settled or (gang.is_recorded and not rolling):
            yield from (Delete(owner, "Pod", pod) for pod in gang.leavers)
    yield from (Delete(owner, "Pod", pod) for pod in workload.strays)
    wanted = {(GANG.name, gang.name) for gang in workload.gangs}
    wanted |= {("Service", replica.name) for replica in replicas}
    wanted |= {(handle.kind, handle.name) for replica in replicas for handle in replica.handles}
    wanted |= {(b.api.name, name) for gang in workload.gangs for b, name, _ in groups.objects(gang)}
    frozen = any(replica.frozen for replica in replicas)
    for kind, owned in (
        *(() if frozen else snapshot.group_objects.items()),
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
    # Every label is tested on every pod of the namespace, each time that the endpoints change.
    selector = {names.SET: owner.name, names.SET_REPLICA: str(replica.index)}
    spec = {"selector": selector, "publishNotReadyAddresses": publish}
    if stored is None:
        meta = metadata(owner, replica.index, replica.name)
        yield Create(owner, "Service", _body("Service", meta, spec | {"clusterIP": "None"}))
    elif (stored.publishes_unready, stored.selector) != (publish, selector):
        yield Update(owner, "Service", stored, {f"/spec/{key}": spec[key] for key in spec})


def _handle(owner: CliqueSet, replica: Replica, handle: Handle) -> Iterator[Write]:
    stored, annotations = handle.stored, dict(handle.annotations)
    if annotations:
        annotations[_COPIED_ANNOTATIONS] = ",".join(sorted(annotations))
    if stored is None:
        meta = metadata(owner, replica.index, handle.name) | {"annotations": annotations}
        if handle.kind == CLIQUE.name:
            meta["labels"][names.CLIQUE] = handle.member
        yield Create(owner, handle.kind, _body(handle.kind, meta, handle.spec.to_json()))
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
        yield Create(gang.owner, GANG.name, _body(GANG.name, meta, gang.spec.to_json()))
    elif gang.stored.spec != gang.spec:
        yield Update(gang.owner, GANG.name, gang.stored, {"/spec": gang.spec.to_json()})


def _group_objects(cluster: Snapshot, gang: Gang) -> Iterator[Write]:
    for backend, name, spec in () if gang.obstacle else groups.objects(gang):
        head = {"apiVersion": backend.api.api_version, "kind": backend.api.kind}
        wanted = companions.body(gang.owner, gang.spec.set_replica, head, name, spec)
        step = companions.keep(cluster, gang.owner, backend.api.name, wanted)
        if isinstance(step, Wait):
            gang.obstacle = step  # Pods that joined a doomed group would be left with none.
        elif step:
            yield step
