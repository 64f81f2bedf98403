"""Keeps a set's Services, handles and PodGangs as they should be, and removes what is left over."""

from collections.abc import Iterator

from gangop.api import names
from gangop.api.crds import CLIQUE, GANG, SCALING_GROUP
from gangop.api.schema import Json
from gangop.planning.model import owned
from gangop.planning.model.actions import Create, Delete, Update, Wait, Write
from gangop.planning.model.owned import metadata
from gangop.planning.model.records import CliqueSet
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.model.workload import Gang, Replica, ScaleTarget, Workload
from gangop.planning.scheduling import podgroups

# Lists the annotations that came from the template, so that one dropped there is dropped here.
_COPIED_ANNOTATIONS = "gangop.io/template-annotations"


def record(snapshot: Snapshot, workload: Workload) -> Iterator[Write]:
    """Yields the writes that are due, and marks as settled each gang that needs none."""
    owner = workload.record
    for replica in workload.replicas:
        if replica.frozen:
            continue
        due = [
            write
            for target in replica.scale_targets
            for write in _scale_target(owner, replica, target)
        ]
        yield from due
        yield from _service(workload, replica)
        if due:
            continue  # A lost handle takes its scale from the gangs, so they must not run ahead.
        for gang in replica.gangs:
            writes = [*_gang(gang), *_group_objects(snapshot, gang)]
            yield from writes
            if gang.stored and gang.stored.deleting:
                gang.obstacle = owned.in_the_way(GANG.name, gang.stored)
            has_service = replica.name in workload.observed.services
            gang.has_scale_targets = True
            gang.is_recorded = not writes and not gang.obstacle
            gang.settled = has_service and gang.is_recorded


def leftovers(workload: Workload) -> Iterator[Delete]:
    if workload.frozen:
        return
    owner, observed, replicas = workload.record, workload.observed, workload.replicas
    for gang in workload.gangs:
        # With no Service no pod can be created, so a rollout could not replace what it deletes.
        rolling = any(clique.is_handed_over for clique in gang.cliques)
        if gang.settled or (gang.is_recorded and not rolling):
            yield from (Delete(owner, "Pod", pod) for pod in gang.to_delete)
    yield from (Delete(owner, "Pod", pod) for pod in workload.strays)
    wanted = {(GANG.name, gang.name) for gang in workload.gangs}
    wanted |= {("Service", replica.name) for replica in replicas}
    wanted |= {
        (target.kind, target.name) for replica in replicas for target in replica.scale_targets
    }
    wanted |= {
        (b.api.name, name) for gang in workload.gangs for b, name, _ in podgroups.objects(gang)
    }
    frozen = any(replica.frozen for replica in replicas)
    for kind, children in (
        *(() if frozen else observed.group_objects.items()),
        (GANG.name, observed.gangs),
        ("Service", observed.services),
        (CLIQUE.name, observed.cliques),
        (SCALING_GROUP.name, observed.groups),
    ):
        for name, child in children.items():
            if (kind, name) not in wanted and not child.deleting:
                yield Delete(owner, kind, child)


def _body(kind: str, meta: Json, spec: Json) -> Json:
    api_version = "v1" if kind == "Service" else names.API_VERSION
    return {"apiVersion": api_version, "kind": kind, "metadata": meta, "spec": spec}


def _service(workload: Workload, replica: Replica) -> Iterator[Write]:
    owner, stored = workload.record, workload.observed.services.get(replica.name)
    assert owner.parsed
    publish = owner.parsed.spec.template.headless_service_config.publish_not_ready_addresses
    # Every label is tested on every pod of the namespace, each time that the endpoints change.
    selector = {names.SET: owner.name, names.SET_REPLICA: str(replica.index)}
    spec = {"selector": selector, "publishNotReadyAddresses": publish}
    if stored is None:
        meta = metadata(owner, replica.index, replica.name)
        yield Create(owner, "Service", _body("Service", meta, spec | {"clusterIP": "None"}))
    elif (stored.publishes_unready, stored.selector) != (publish, selector):
        yield Update(owner, "Service", stored, {f"/spec/{key}": spec[key] for key in spec})


def _scale_target(owner: CliqueSet, replica: Replica, target: ScaleTarget) -> Iterator[Write]:
    stored, annotations = target.stored, dict(target.annotations)
    if annotations:
        annotations[_COPIED_ANNOTATIONS] = ",".join(sorted(annotations))
    if stored is None:
        meta = metadata(owner, replica.index, target.name) | {"annotations": annotations}
        if target.kind == CLIQUE.name:
            meta["labels"][names.CLIQUE] = target.member
        yield Create(owner, target.kind, _body(target.kind, meta, target.spec.to_json()))
        return
    copied = {_COPIED_ANNOTATIONS, *stored.annotations.get(_COPIED_ANNOTATIONS, "").split(",")}
    annotations = {k: v for k, v in stored.annotations.items() if k not in copied} | annotations
    if stored.spec != target.spec or stored.annotations != annotations:
        values = {"/spec": target.spec.to_json(), "/metadata/annotations": annotations}
        yield Update(owner, target.kind, stored, values)


def _gang(gang: Gang) -> Iterator[Write]:
    if gang.stored is None:
        meta = metadata(gang.owner, gang.spec.set_replica, gang.name)
        meta["labels"][names.GANG] = gang.name
        yield Create(gang.owner, GANG.name, _body(GANG.name, meta, gang.spec.to_json()))
    elif gang.stored.spec != gang.spec:
        yield Update(gang.owner, GANG.name, gang.stored, {"/spec": gang.spec.to_json()})


def _group_objects(snapshot: Snapshot, gang: Gang) -> Iterator[Write]:
    for backend, name, spec in () if gang.obstacle else podgroups.objects(gang):
        head = {"apiVersion": backend.api.api_version, "kind": backend.api.kind}
        wanted = owned.body(gang.owner, gang.spec.set_replica, head, name, spec)
        step = owned.keep(snapshot, gang.owner, backend.api.name, wanted)
        if isinstance(step, Wait):
            gang.obstacle = step  # Pods that joined a doomed group would be left with none.
        elif step:
            yield step
