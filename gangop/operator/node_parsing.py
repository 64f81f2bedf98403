"""Reduces nodes, topologies and DRA objects to records."""

import sys
from dataclasses import dataclass

from gangop.api.schema import Json
from gangop.operator.parsing import stored_fields
from gangop.placement import devices, needs
from gangop.placement.devices import Device, DeviceClass, DeviceId
from gangop.placement.nodes import CORDON, Node
from gangop.placement.selectors import Taint
from gangop.planning.records import Stored, TopologyBinding


@dataclass(frozen=True, slots=True, kw_only=True)
class NodeRecord(Stored):
    node: Node


@dataclass(frozen=True, slots=True, kw_only=True)
class Slice(Stored):
    node: str
    devices: tuple[Device, ...]


@dataclass(frozen=True, slots=True, kw_only=True)
class Class(Stored):
    device_class: DeviceClass


@dataclass(frozen=True, slots=True, kw_only=True)
class Claim(Stored):
    devices: tuple[DeviceId, ...]
    users: frozenset[str]


def node(raw: Json, _: object) -> NodeRecord:
    meta, spec = raw["metadata"], raw.get("spec", {})
    taints = [Taint(t["key"], t.get("value", ""), t["effect"]) for t in spec.get("taints", ())]
    if spec.get("unschedulable") and CORDON not in taints:
        taints.append(CORDON)
    labels = {sys.intern(k): sys.intern(v) for k, v in meta.get("labels", {}).items()}
    allocatable = needs.amounts(raw.get("status", {}).get("allocatable"))
    return NodeRecord(
        **stored_fields(raw),
        node=Node(sys.intern(meta["name"]), labels, allocatable, tuple(taints)),
    )


def resource_slice(raw: Json, _: object) -> Slice:
    spec = raw["spec"]
    return Slice(
        **stored_fields(raw), node=spec.get("nodeName", ""), devices=devices.read_slice(spec)
    )


def device_class(raw: Json, _: object) -> Class:
    spec = raw.get("spec", {})
    read = DeviceClass(needs.cel_selectors(spec), spec.get("extendedResourceName"))
    return Class(**stored_fields(raw), device_class=read)


def claim(raw: Json, _: object) -> Claim:
    status = raw.get("status", {})
    results = status.get("allocation", {}).get("devices", {}).get("results", ())
    return Claim(
        **stored_fields(raw),
        devices=tuple(
            (each["driver"], each["pool"], each["device"])
            for each in results
            if not each.get("adminAccess")
        ),
        users=frozenset(user["uid"] for user in status.get("reservedFor", ())),
    )


def topology_binding(raw: Json, _: object) -> TopologyBinding:
    bindings = raw["spec"].get("schedulerTopologyBindings", ())
    return TopologyBinding(
        **stored_fields(raw),
        levels={level["domain"]: level["key"] for level in raw["spec"]["levels"]},
        references={each["schedulerName"]: each["topologyReference"] for each in bindings},
    )
