"""Keeps a set's Services, scale targets, PodGangs and PodGroups as they should be."""

from collections.abc import Iterator, Mapping

from gangop.api import names
from gangop.api.crds import CLIQUE, GANG
from gangop.api.schema import Json
from gangop.backends.base import Group
from gangop.planning.model import owned
from gangop.planning.model.actions import WRITES_PER_PASS, Create, Update, Write
from gangop.planning.model.admission_groups import Prerequisites
from gangop.planning.model.owned import metadata
from gangop.planning.model.records import CliqueSet, PodGroup
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.model.waits import Wait
from gangop.planning.model.workload import Gang, GangKey, Replica, ScaleTarget, Workload
from gangop.planning.scheduling import podgroups
from gangop.planning.scheduling.podgroups import PodGroups
from gangop.planning.scheduling.topology import Topology

# Lists the annotations that came from the template, so that one dropped there is dropped here.
_COPIED_ANNOTATIONS = "gangop.io/template-annotations"


def sync(
    snapshot: Snapshot, workload: Workload, topology: Topology, pod_groups: PodGroups
) -> tuple[list[Write], dict[GangKey, Prerequisites]]:
    """The writes that are due, and which of each gang's prerequisites are stored already."""
    owner, writes = workload.record, list[Write]()
    found = {gang.key: Prerequisites() for gang in workload.gangs}
    for replica in workload.replicas:
        if replica.frozen or len(writes) >= WRITES_PER_PASS:
            continue
        due = [w for target in replica.scale_targets for w in _scale_target(owner, replica, target)]
        writes += [*due, *_service(workload, replica)]
        if due:
            found |= {gang.key: Prerequisites(awaits_a_child=True) for gang in replica.gangs}
        # A lost scale target is rebuilt from the PodGangs, so it is stored before they change.
        for gang in () if due else replica.gangs:
            if len(writes) >= WRITES_PER_PASS:
                break
            groups = pod_groups.by_gang.get(gang.key, {})
            steps = [*_gang(gang), *_group_objects(snapshot, gang, topology, groups)]
            writes += (step for step in steps if not isinstance(step, Wait))
            obstacle = next((step for step in steps if isinstance(step, Wait)), None)
            are_met = not steps and replica.name in workload.observed.services
            found[gang.key] = Prerequisites(
                has_scale_targets=True,
                is_recorded=not steps,
                are_met=are_met,
                awaits_a_child=not (steps or are_met),
                obstacle=obstacle,
                pod_groups=groups,
            )
    return writes, found


def _body(kind: str, meta: Json, spec: Json) -> Json:
    api_version = "v1" if kind == "Service" else names.API_VERSION
    return {"apiVersion": api_version, "kind": kind, "metadata": meta, "spec": spec}


def _service(workload: Workload, replica: Replica) -> Iterator[Write]:
    owner, stored = workload.record, workload.observed.services.get(replica.name)
    publish = owner.spec.template.headless_service_config.publish_not_ready_addresses
    # The selector is short, as Kubernetes tests it on every pod whenever the endpoints change.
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


def _gang(gang: Gang) -> Iterator[Write | Wait]:
    if gang.stored is None:
        meta = metadata(gang.owner, gang.spec.set_replica, gang.name)
        meta["labels"][names.GANG] = gang.name
        yield Create(gang.owner, GANG.name, _body(GANG.name, meta, gang.spec.to_json()))
    elif gang.stored.spec != gang.spec:
        failure, known = gang.spec.last_failure, gang.stored.spec.failures
        is_new = failure and all((f.at, f.message) != (failure.at, failure.message) for f in known)
        event = (failure.reason, failure.message) if failure and is_new else None
        yield Update(gang.owner, GANG.name, gang.stored, {"/spec": gang.spec.to_json()}, event)
    if gang.stored and gang.stored.deleting:
        yield owned.in_the_way(GANG.name, gang.stored)


def _group_objects(
    snapshot: Snapshot, gang: Gang, topology: Topology, groups: Mapping[int, Group]
) -> Iterator[Write | Wait]:
    """The writes for other schedulers' PodGroups, or a wait if one's name belongs to another."""
    if any(backend.packs for backend in gang.backends) and (wait := topology.obstacle(gang)):
        yield wait  # Its PodGroup must not lose a required level, so that is left as it is.
        return
    for backend, group, spec in podgroups.objects(gang, groups):
        head = {"apiVersion": backend.api.api_version, "kind": backend.api.kind}
        wanted = owned.body(gang.owner, gang.spec.set_replica, head, group.name, spec)
        labels, _ = backend.passed_on(group.settings)
        _, annotations = backend.passed_on(group.own_settings)
        if labels or annotations:
            annotations[_COPIED_ANNOTATIONS] = ",".join(sorted(labels | annotations))
        meta = wanted["metadata"]
        meta["labels"] |= labels
        meta["annotations"] |= annotations
        step = owned.keep(snapshot, gang.owner, backend.api.name, wanted)
        stored = snapshot.get_object(backend.api.name, group.name)
        if isinstance(stored, PodGroup) and not isinstance(step, Wait):
            copied = stored.annotations.get(_COPIED_ANNOTATIONS, "").split(",")
            values = {"/spec": spec} if step else {}
            for key, had in ("labels", stored.labels), ("annotations", stored.annotations):
                kept = {k: v for k, v in had.items() if k not in (_COPIED_ANNOTATIONS, *copied)}
                values |= {f"/metadata/{key}": new} if (new := kept | meta[key]) != had else {}
            step = Update(gang.owner, backend.api.name, stored, values) if values else None
        if step:
            yield step
