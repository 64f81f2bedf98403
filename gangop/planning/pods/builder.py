"""Builds a pod from its clique's template: names, labels, environment and the gate."""

from functools import partial

from gangop.api import names
from gangop.api.schema import Json
from gangop.backends.base import Group
from gangop.planning.devices import initial_members, preflight
from gangop.planning.model import pod_slots, ranks, trace_context
from gangop.planning.model.actions import NewPod
from gangop.planning.model.owned import metadata
from gangop.planning.model.share_requests import AssignedShare
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.model.workload import Clique, Gang
from gangop.planning.pods import pod_devices, pod_volumes, start_order
from gangop.planning.spec import barriers

Environment = dict[str, str | int | None]
"""Variables for a pod's containers. One that is None is left unset, even if the template has it."""
# gangop reads these back as its own word. A template has them if it was copied from a pod.
_MARKS = {
    names.PROMISED,
    names.FOUNDING,
    names.RELEASED,
    names.DEVICES_READY,
    names.COMPUTE_DOMAINS,
}
# The kubelet then puts the end of a failed container's log in the pod's status.
_LAST_WORDS: Json = {"terminationMessagePolicy": "FallbackToLogsOnError"}


def new_pod(
    snapshot: Snapshot,
    gang: Gang,
    clique: Clique,
    index: int,
    group: Group | None = None,
    share: AssignedShare | None = None,
) -> NewPod:
    """`group` is what another scheduler is told of its wave. A dry run needs neither of these."""
    assert clique.parsed
    build = partial(_body, snapshot, gang, clique, index, group, share)
    return NewPod(gang.pod_name(clique, index), clique.parsed.path, build)


def _body(
    snapshot: Snapshot,
    gang: Gang,
    clique: Clique,
    index: int,
    group: Group | None,
    share: AssignedShare | None,
) -> Json:
    parsed, owner, replica = clique.parsed, gang.owner, gang.spec.set_replica
    assert parsed
    template, hostname = parsed.template, gang.hostname(clique, index)
    meta = metadata(owner, replica, gang.pod_name(clique, index))
    meta["labels"] = (template.labels or {}) | meta["labels"] | _labels(gang, clique, index)
    meta["labels"][names.REVISION] = parsed.revision
    meta["annotations"] = {k: v for k, v in (template.annotations or {}).items() if k not in _MARKS}
    if group:
        member = next(each for each in group.members if each.name == clique.key)
        for backend in gang.backends:
            # The clique's own annotations go before the set's.
            labels, annotations = backend.marks(group, member, index)
            meta["labels"] |= labels
            of_set = backend.passed_on(group.own_settings)[1]
            meta["annotations"] = of_set | meta["annotations"] | annotations
    identity = (meta["labels"].get(label, "") for label in names.IDENTITY_LABELS)
    meta["annotations"][names.IDENTITY] = "/".join(identity)
    domains = (snapshot.domains.get(claimed) for claimed in clique.claim_templates)
    if uids := [domain.uid for domain in domains if domain]:
        meta["annotations"][names.COMPUTE_DOMAINS] = ",".join(uids)

    spec: Json = template.spec.pod_spec | {"hostname": hostname}
    spec["subdomain"] = names.join(owner.name, replica)
    others = [gate for gate in spec.get("schedulingGates") or () if gate["name"] != names.GATE]
    spec["schedulingGates"] = [*others, {"name": names.GATE}]
    if priority := spec.get("priorityClassName") or parsed.priority_class:
        spec["priorityClassName"] = priority
    spec = pod_devices.with_claims(spec, meta, gang, clique, index)
    spec = pod_volumes.with_claims(spec, pod_volumes.mounts(snapshot, gang, clique, index))
    environment = _environment(snapshot, gang, clique, index)
    if template.gpu_share:
        spec = pod_devices.with_share(spec, meta, template.gpu_share, share, snapshot.config)
        environment |= pod_devices.share_environment(share)
    for key in ("initContainers", "containers"):
        if spec.get(key):
            spec[key] = [_with_environment(container, environment) for container in spec[key]]
    is_initial = initial_members.is_initial_member(gang, clique, index)
    if is_initial and (mark := initial_members.mark(gang, clique.wave)):
        meta["annotations"][names.FOUNDING] = mark
    check = gang.owner.spec.template.preflight if is_initial else None
    image = snapshot.config.barrier_image
    # The order in the pod is devices, preflight, its own init containers, and the start order.
    if check:
        service, peers = environment["GANGOP_HEADLESS_SERVICE"], preflight.peers(gang, clique.wave)
        environment["GANGOP_PEERS"] = ",".join(f"{peer}.{service}" for peer in peers)
        environment["GANGOP_PEER_INDEX"] = peers.index(hostname)
        spec = pod_devices.with_preflight(spec, _with_environment(check, environment))
    if check or (is_initial and gang.owner.spec.device_readiness.wait_for):
        annotation = names.DEVICES_READY
        spec = barriers.with_barrier(spec, image, names.DEVICE_BARRIER, annotation, first=True)
        meta["annotations"][annotation] = "false"
    if check or start_order.predecessors(gang, clique.spec.name):
        spec = barriers.with_barrier(spec, image, names.BARRIER, names.RELEASED)
        meta["annotations"][names.RELEASED] = "false"
    return {"apiVersion": "v1", "kind": "Pod", "metadata": meta, "spec": spec}


def _labels(gang: Gang, clique: Clique, index: int) -> dict[str, str]:
    labels = {names.GANG: gang.name, names.CLIQUE: clique.spec.name}
    labels |= {names.POD_INDEX: str(index), names.ATTEMPT: str(gang.spec.attempt)}
    if group := clique.spec.group:
        labels[names.SCALING_GROUP] = names.join(gang.owner.name, gang.spec.set_replica, group)
        labels[names.GROUP_REPLICA] = str(clique.spec.group_replica)
    return labels


def _environment(snapshot: Snapshot, gang: Gang, clique: Clique, index: int) -> Environment:
    owner, replica, spec, config = gang.owner, gang.spec.set_replica, clique.spec, snapshot.config
    service = f"{names.join(owner.name, replica)}.{owner.namespace}.svc.{config.cluster_domain}"
    peers = [peer for peer in gang.spec.cliques if ranks.world_of(peer) == ranks.world_of(spec)]
    environment: Environment = {
        "GANGOP_PCS_NAME": owner.name,
        "GANGOP_PCS_INDEX": replica,
        "GANGOP_PCLQ_NAME": pod_slots.clique_name(owner, replica, spec),
        "GANGOP_PCLQ_POD_INDEX": index,
        "GANGOP_HEADLESS_SERVICE": service,
    }
    if spec.group:
        position = [peer.name for peer in peers].index(spec.name)
        environment |= {
            "GANGOP_PCSG_NAME": names.join(owner.name, replica, spec.group),
            "GANGOP_PCSG_INDEX": spec.group_replica,
            "GANGOP_PCSG_TEMPLATE_NUM_PODS": sum(peer.replicas for peer in peers),
            "GANGOP_PCSG_POD_INDEX": sum(p.replicas for p in peers[:position]) + index,
        }
    ranked = spec.ranks if spec.ranks and index < spec.ranks.count else None
    leader = next((peer for peer in peers if peer.ranks and peer.ranks.first == 0), spec)
    trace = trace_context.trace_id(gang.stored.uid if gang.stored else "", gang.spec.attempt)
    return environment | {
        "GANGOP_RANK": ranked.first + index if ranked else None,
        "GANGOP_WORLD_SIZE": sum(peer.ranks.count for peer in peers if peer.ranks),
        "GANGOP_LEADER_ADDRESS": f"{pod_slots.clique_name(owner, replica, leader)}-0.{service}",
        "TRACEPARENT": trace_context.traceparent(trace, config.samples(trace)),
    }


def _with_environment(container: Json, environment: Environment) -> Json:
    # Ours come first, so that the user's own can refer to them as $(NAME).
    ours = [{"name": k, "value": str(v)} for k, v in environment.items() if v is not None]
    theirs = [entry for entry in container.get("env") or () if entry["name"] not in environment]
    return _LAST_WORDS | container | {"env": ours + theirs}
