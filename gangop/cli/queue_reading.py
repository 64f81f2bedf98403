"""Reads the cluster for `gangop queue`, and leaves out each figure that a user's rights distort."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from datetime import UTC, datetime

from gangop.api import crds, names
from gangop.check.replay import Replay, cache_keys
from gangop.cli.reading import (
    BINDINGS,
    GANGS,
    PRIORITY_CLASSES,
    RESERVATIONS,
    SETS,
    Reader,
    require_sets,
)
from gangop.kube import resources
from gangop.kube.resources import Json, Resource
from gangop.kube.store import key_of
from gangop.operator.cache.cache import Cache, resource_of
from gangop.placement.needs import PodRequests
from gangop.planning.model.driver_mode import DriverMode
from gangop.planning.model.records import Pod
from gangop.planning.model.snapshot import Config
from gangop.planning.spec import topology_constraints
from gangop.reports import gpus, liveness, queue, racks
from gangop.reports.gang_sizes import GpuRequests
from gangop.reports.objects import uid_of
from gangop.reports.queue import QueueReport, Waiter
from gangop.reports.rights import Listing, Reach, Rights
from gangop.reports.scene import Scene
from gangop.reports.words import listed

_BASICS = resources.NODES, resources.PODS, SETS, GANGS
_CHILDREN = (
    *(resource_of(crds.CLIQUE), resource_of(crds.SCALING_GROUP)),
    *(resources.SERVICES, resources.REVISIONS),
)
_DEVICES = resources.RESOURCE_SLICES, resources.DEVICE_CLASSES
_CLAIMS = resources.CLAIMS, resources.CLAIM_TEMPLATES
_AROUND_CLAIMS = resources.COMPUTE_DOMAINS, RESERVATIONS
_VOLUMES = resources.VOLUME_CLAIMS, resources.VOLUMES, resources.STORAGE_CLASSES
_KINDS = (
    *(*_BASICS, *_CHILDREN, BINDINGS, *_VOLUMES),
    *(*_DEVICES, *_CLAIMS, *_AROUND_CLAIMS, *resources.DEVICE_TAINT_RULES),
)
_NO_CLASSES = "The priority of pods that do not exist yet, as you may not list priorityclasses."


async def read(
    reader: Reader, namespace: str, wanted: Collection[str], rack_label: str | None
) -> QueueReport:
    """Of the gangs in `namespace`, or with none in all that the reader can reach."""
    kinds = cache_keys(_KINDS)
    found, lease = await reader.widely(kinds), await reader.lease()
    require_sets(wanted, found[SETS.kind].items, namespace, reader.target)
    now, rights = datetime.now(UTC), Rights({kinds[k]: each.reach for k, each in found.items()})
    unserved = {kind for kind, each in found.items() if each.reach == Reach.UNSERVED}
    lists = {kind: each.items for kind, each in found.items()}
    replay = Replay(lists, unserved, _config(found, lease or ()), now)
    everyone = list(_waiters(replay.cache, rights, reader.namespace))

    for_order, for_gpus = (rights.lacking(k) for k in (_for_order(everyone), _for_gpus(replay)))
    places = None
    if not for_order:
        places = queue.positions(everyone, replay.waiting(each.owner.uid for each in everyone))
    shown = [
        each
        for each in everyone
        if namespace in ("", each.gang.namespace) and (not wanted or each.owner.name in wanted)
    ]
    owners = {each.owner.uid: each.owner for each in shown}.values()
    built = replay.cache.gangs.count
    lapse = liveness.lapse(Scene({}, now, {"Lease": lease or ()}))
    left_out, classes = list(_left_out(rights, reader.namespace, for_order, for_gpus, shown)), None
    if any(each.members is not None and not each.unbound for each in shown):
        classes = await reader.if_allowed(PRIORITY_CLASSES, "", {})
        left_out += [_NO_CLASSES] if classes is None else []
    return QueueReport(
        items=_describer(replay, rights, places, classes).rows(shown),
        queue_length=None if places is None else len(places),
        unbuilt_gangs=sum(max(o.status.gangs - built("owner", o.uid), 0) for o in owners),
        free_gpus=None if for_gpus else _free_gpus(replay, rack_label),
        left_out=left_out,
        warning=lapse and f"The operator is not running, so nothing is admitted. {lapse}",
    )


def _config(found: Mapping[str, Listing], leases: Sequence[Json]) -> Config:
    """The operator's settings, as far as they show in what it has written."""
    pods = (each["metadata"] for each in found["Pod"].items)
    homes = [each["metadata"]["namespace"] for each in leases]
    homes += (meta["namespace"] for meta in pods if names.PLACEHOLDER in meta.get("labels", ()))
    non_blocking = {
        (each["metadata"]["namespace"], counts["name"])
        for each in found[SETS.kind].items
        for counts in (each.get("status") or {}).get("computeDomains") or ()
        if counts.get("mode") == "NonBlocking" and counts.get("modeSource") != "Spec"
    }
    domains = found[resources.COMPUTE_DOMAINS.kind].items
    driver = DriverMode(
        exceptions=frozenset(uid_of(d) for d in domains if key_of(d) in non_blocking)
    )
    return Config(own_namespace=next(iter(homes), names.SYSTEM_NAMESPACE), driver=driver)


def _waiters(cache: Cache, rights: Rights, own_namespace: str) -> Iterator[Waiter]:
    nearby = own_namespace if rights.reaches[resources.PODS] == Reach.NAMESPACE else None
    for owner in (cache.as_run(each) for each in cache.sets if not each.deleting):
        is_seen = rights.sees(resources.PODS) or owner.namespace == nearby
        pods = cache.children(cache.pods, owner) if is_seen else None
        yield from queue.waiters(owner, cache.children(cache.gangs, owner), pods)


def _for_order(waiting: Sequence[Waiter]) -> Iterator[Resource]:
    """The kinds that the planner reads to make these gangs' requests."""
    yield from (*_BASICS, *_CHILDREN)
    pods = [pod for each in waiting for pod in each.members or ()]
    templates = [each.owner.parsed.spec.template for each in waiting if each.owner.parsed]
    if any(map(topology_constraints.topology_name, templates)):
        yield BINDINGS
    shares = any(clique.gpu_share for each in templates for clique in each.cliques)
    if shares or any(pod.claim_references for pod in pods):
        yield from (*_DEVICES, *_CLAIMS, *_AROUND_CLAIMS)
    if any(pod.occupant.requests.volumes for pod in pods):
        yield from _VOLUMES


def _for_gpus(replay: Replay) -> Iterator[Resource]:
    yield from (*_BASICS, resources.RESOURCE_SLICES)
    if any(gpus.is_gpu(device) for each in replay.cache.slices for device in each.spec.devices):
        yield from (*_DEVICES, *_CLAIMS, *resources.DEVICE_TAINT_RULES)


def _describer(
    replay: Replay, rights: Rights, places: Mapping[str, int] | None, classes: Sequence[Json] | None
) -> queue.Describer:
    cache, tracker = replay.cache, replay.tracker

    def requests(pod: Pod) -> tuple[PodRequests, bool]:
        is_whole = all(
            cache.claim_templates.get(pod.namespace, each.template or "")
            or cache.claims.get(pod.namespace, each.claim or "")
            for each in pod.claim_references
        )
        return tracker.devices.occupant(pod).requests, is_whole

    sees_devices = not rights.lacking((resources.NODES, *_DEVICES))
    sizes = GpuRequests(tracker.cluster, cache.claim_templates.get, sees_devices=sees_devices)
    return queue.Describer(sizes, requests, places, classes)


def _free_gpus(replay: Replay, rack_label: str | None) -> gpus.FreeGpus:
    cache = replay.cache
    topologies = (each.levels for each in sorted(cache.topologies, key=lambda each: each.name))
    key = rack_label or racks.rack_label(topologies, [each.node.labels for each in cache.nodes])
    unready = {each.name for each in cache.nodes if not each.is_ready}
    return gpus.count(*replay.with_holds(), unready, key)


def _left_out(
    rights: Rights,
    namespace: str,
    for_order: Sequence[str],
    for_gpus: Sequence[str],
    shown: Sequence[Waiter],
) -> Iterator[str]:
    def because(kinds: Sequence[str]) -> str:
        return f"as you may not list {listed(kinds, len(kinds))} across the cluster."

    if lacking := rights.lacking((SETS, GANGS)):
        yield f"Gangs outside the namespace {namespace}, {because(lacking)}"
    if for_order:
        yield f"Places in the queue, {because(for_order)}"
    if for_gpus:
        yield f"Free GPUs, {because(for_gpus)}"
    if any(each.members is None for each in shown):
        yield "The priority and the kept nodes of each gang whose pods you may not list."
