"""The stores of the objects that say where a pod's volumes can be, and of namespaces' labels."""

import math
from collections.abc import Callable, Mapping
from typing import Any

from gangop.api import names
from gangop.api.schema import Json
from gangop.api.units import stored_quantity
from gangop.kube import resources
from gangop.kube.store import Store
from gangop.operator.cache.parsing import stored_fields, versioned_fields
from gangop.placement.selectors import NodeTerm, Requirement, Selector, label_selector
from gangop.placement.storage import ANYWHERE, Space, Terms, Volume, all_of
from gangop.placement.volume_needs import DISKS, Traits
from gangop.planning.model.records import Slot, Stored, record
from gangop.planning.model.volumes import SlotClaim

_CLASS = "volume.beta.kubernetes.io/storage-class"
_BIND_COMPLETED = "pv.kubernetes.io/bind-completed"
_SELECTED_NODE = "volume.kubernetes.io/selected-node"
_NO_PROVISIONER = "kubernetes.io/no-provisioner"
_IN_TREE = {
    "kubernetes.io/aws-ebs": "awsElasticBlockStore",
    "kubernetes.io/azure-disk": "azureDisk",
    "kubernetes.io/cinder": "cinder",
    "kubernetes.io/gce-pd": "gcePersistentDisk",
    "kubernetes.io/portworx-volume": "portworxVolume",
    "kubernetes.io/vsphere-volume": "vsphereVolume",
}
# Each label by which a volume can name its zones or its region, with the label that replaced it.
_ZONE_LABELS = {
    f"{group}/{level}": f"topology.kubernetes.io/{level}"
    for group in ("failure-domain.beta.kubernetes.io", "topology.kubernetes.io")
    for level in ("zone", "region")
}


@record
class VolumeClaim(SlotClaim):
    traits: Traits
    selector: Selector
    volume: str
    bound: bool
    lost: bool
    selected_node: str | None


@record
class PersistentVolume(Stored):
    volume: Volume
    zones: tuple[Terms, ...]
    """What its zone and region labels ask of a node."""
    available: bool
    claim: tuple[str, str] | None
    claim_uid: str
    driver: str
    handle: str


@record
class StorageClass(Stored):
    provisioner: str
    """It is empty if the class makes no volumes."""
    waits: bool
    allowed: Terms


@record
class StorageCapacity(Stored):
    storage_class: str
    space: Space | None


@record
class CSIDriver(Stored):
    publishes_capacity: bool


@record
class CSINode(Stored):
    limits: Mapping[str, int]
    topology_keys: tuple[tuple[str, tuple[str, ...]], ...]
    """For each driver, the labels by which it says where a volume is."""


@record
class Namespace(Stored):
    labels: Mapping[str, str]


class VolumeStores:
    def __init__(self, watch: Callable[..., Store[Any]]) -> None:
        self.claims: Store[VolumeClaim] = watch(
            resources.VOLUME_CLAIMS,
            _claim,
            volume=lambda each: (each.volume,) if each.volume else (),
            unbound=lambda each: () if each.bound else (each.traits.storage_class,),
            of=_by_set,
        )
        self.volumes: Store[PersistentVolume] = watch(
            resources.VOLUMES,
            _volume,
            claim=lambda each: (each.claim,) if each.claim else (),
            available=lambda each: (each.volume.traits.storage_class,) if each.available else (),
        )
        self.classes: Store[StorageClass] = watch(resources.STORAGE_CLASSES, _storage_class)
        self.capacities: Store[StorageCapacity] = watch(
            resources.STORAGE_CAPACITIES, _capacity, of=lambda each: (each.storage_class,)
        )
        self.drivers: Store[CSIDriver] = watch(resources.CSI_DRIVERS, _driver)
        self.nodes: Store[CSINode] = watch(
            resources.CSI_NODES, _node, topology=lambda each: each.topology_keys
        )
        self.namespaces: Store[Namespace] = watch(resources.NAMESPACES, _namespace)


def _by_set(claim: VolumeClaim) -> list[tuple[str, str, int | None]]:
    """Under the set's name, once with its replica and once with None."""
    name = claim.given_to
    return [(claim.namespace, name, each) for each in {None, claim.replica}] if name else []


def _slot(labels: Mapping[str, str]) -> Slot | None:
    try:
        group_replica = int(labels[names.GROUP_REPLICA]) if names.GROUP_REPLICA in labels else None
        replica, index = int(labels[names.SET_REPLICA]), int(labels[names.POD_INDEX])
        return Slot(replica, group_replica, labels[names.CLIQUE], index)
    except (KeyError, ValueError):
        return None


def _bytes(quantity: object) -> int:
    return math.ceil(stored_quantity(str(quantity or 0)))


def _traits(raw: Json, size: object) -> Traits:
    spec, annotations = raw["spec"], raw["metadata"].get("annotations") or {}
    return Traits(
        annotations.get(_CLASS, spec.get("storageClassName")) or "",
        _bytes(size),
        frozenset(spec.get("accessModes") or ()),
        spec.get("volumeMode") or "Filesystem",
        spec.get("volumeAttributesClassName") or "",
    )


def _claim(raw: Json, _: object) -> VolumeClaim:
    spec, annotations = raw["spec"], raw["metadata"].get("annotations") or {}
    marks = raw["metadata"] if names.SET in (raw["metadata"].get("labels") or ()) else {}
    return VolumeClaim(
        **versioned_fields(raw),
        labels=marks.get("labels", {}),
        owners=marks.get("ownerReferences") or (),
        slot=_slot(marks["labels"]) if marks else None,
        is_shared=not {"ReadWriteMany", "ReadOnlyMany"}.isdisjoint(spec.get("accessModes") or ()),
        traits=_traits(raw, ((spec.get("resources") or {}).get("requests") or {}).get("storage")),
        selector=label_selector(spec.get("selector") or {}),
        volume=spec.get("volumeName", ""),
        bound=bool(spec.get("volumeName")) and _BIND_COMPLETED in annotations,
        lost=raw.get("status", {}).get("phase") == "Lost",
        selected_node=annotations.get(_SELECTED_NODE),
    )


def _volume(raw: Json, _: object) -> PersistentVolume:
    meta, spec = raw["metadata"], raw["spec"]
    labels, claim = meta.get("labels") or {}, spec.get("claimRef")
    required = (spec.get("nodeAffinity") or {}).get("required") or {}
    terms = _by_labels(tuple(map(NodeTerm.read, required.get("nodeSelectorTerms") or ())))
    traits = _traits(raw, (spec.get("capacity") or {}).get("storage"))
    driver, handle = (spec.get("csi", {}).get(key, "") for key in ("driver", "volumeHandle"))
    for kind in DISKS.keys() & spec.keys():
        driver, handle = DISKS[kind][1], spec[kind].get(DISKS[kind][0], "")
    phase = raw.get("status", {}).get("phase")
    return PersistentVolume(
        **stored_fields(raw),
        volume=Volume(meta["name"], traits, terms, tuple(sorted(labels.items()))),
        zones=tuple(_zones(key, labels[key]) for key in _ZONE_LABELS if labels.get(key)),
        available=phase == "Available" and not claim and "deletionTimestamp" not in meta,
        claim=(claim.get("namespace", ""), claim.get("name", "")) if claim else None,
        claim_uid=claim.get("uid", "") if claim else "",
        driver=driver,
        handle=handle,
    )


def _by_labels(terms: Terms) -> Terms:
    """The scheduler matches a volume's terms against labels alone, and ignores their fields."""
    if any(term.fields and not term.labels for term in terms):
        return ANYWHERE
    return tuple(term._replace(fields=()) for term in terms)


def _zones(key: str, value: str) -> Terms:
    """A node is in one of the zones, by the label or its successor, or has no such label at all."""
    zones = tuple(value.split("__"))
    options = (
        (Requirement(key, "In", zones),),
        (Requirement(key, "DoesNotExist"), Requirement(_ZONE_LABELS[key], "In", zones)),
        tuple(Requirement(each, "DoesNotExist") for each in _ZONE_LABELS),
    )
    return tuple(NodeTerm(each, ()) for each in options)


def _storage_class(raw: Json, _: object) -> StorageClass:
    provisioner = raw["provisioner"]
    if provisioner in _IN_TREE:
        provisioner = DISKS[_IN_TREE[provisioner]][1]
    allowed = (
        term.get("matchLabelExpressions") or () for term in raw.get("allowedTopologies") or ()
    )
    return StorageClass(
        **stored_fields(raw),
        provisioner="" if provisioner == _NO_PROVISIONER else provisioner,
        waits=raw.get("volumeBindingMode") == "WaitForFirstConsumer",
        allowed=tuple(
            NodeTerm(tuple(Requirement(e["key"], "In", tuple(e["values"])) for e in each), ())
            for each in allowed
        ),
    )


def _capacity(raw: Json, _: object) -> StorageCapacity:
    """The scheduler holds each claim against the limit. A gang's claims must fit together too."""
    fields, space = stored_fields(raw), None
    limit, total = raw.get("maximumVolumeSize", raw.get("capacity")), _bytes(raw.get("capacity"))
    if (topology := raw.get("nodeTopology")) is not None and (largest := _bytes(limit)):
        terms = all_of(label_selector(topology))
        space = Space(fields["uid"], terms, largest, max(total, largest) if total else None)
    return StorageCapacity(**fields, storage_class=raw["storageClassName"], space=space)


def _driver(raw: Json, _: object) -> CSIDriver:
    publishes = bool(raw["spec"].get("storageCapacity"))
    return CSIDriver(**stored_fields(raw), publishes_capacity=publishes)


def _node(raw: Json, _: object) -> CSINode:
    drivers = raw["spec"].get("drivers") or ()
    counts = ((each["name"], (each.get("allocatable") or {}).get("count")) for each in drivers)
    return CSINode(
        **stored_fields(raw),
        limits={name: count for name, count in counts if count is not None},
        topology_keys=tuple((d["name"], tuple(d.get("topologyKeys") or ())) for d in drivers),
    )


def _namespace(raw: Json, _: object) -> Namespace:
    return Namespace(**stored_fields(raw), labels=raw["metadata"].get("labels") or {})
