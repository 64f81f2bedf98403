"""Reduces nodes, topologies and DRA objects to records."""

import sys
from datetime import datetime

from gangop.api.names import VIRTUAL_DRIVER
from gangop.api.schema import Json
from gangop.operator.cache.parsing import stored_fields, versioned_fields
from gangop.placement import devices, needs
from gangop.placement.devices import Device, DeviceClass, DeviceId
from gangop.placement.nodes import CORDON, OWN_NAME, Node
from gangop.placement.selectors import Taint
from gangop.planning.model.records import (
    Allocated,
    Claim,
    NodeRecord,
    Stored,
    TopologyBinding,
    record,
)

_POD_CLAIM_NAME = "resource.kubernetes.io/pod-claim-name"


@record
class Slice(Stored):
    node: str
    devices: tuple[Device, ...]

    @property
    def is_virtual(self) -> bool:
        return any(device.id[0] == VIRTUAL_DRIVER for device in self.devices[:1])


@record
class Class(Stored):
    device_class: DeviceClass


def node(raw: Json, _: object) -> NodeRecord:
    meta, spec = raw["metadata"], raw.get("spec", {})
    taints = [Taint(t["key"], t.get("value", ""), t["effect"]) for t in spec.get("taints", ())]
    if spec.get("unschedulable") and CORDON not in taints:
        taints.append(CORDON)
    labels = {sys.intern(k): sys.intern(v) for k, v in meta.get("labels", {}).items()}
    labels[OWN_NAME] = sys.intern(meta["name"])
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
    allocation, users = status.get("allocation", {}), status.get("reservedFor", ())
    results = allocation.get("devices", {}).get("results", ())
    met = {
        (*_device_id(each), each.get("shareID")): frozenset(
            c["type"] for c in each.get("conditions") or () if c["status"] == "True"
        )
        for each in status.get("devices") or ()
    }
    terms = allocation.get("nodeSelector", {}).get("nodeSelectorTerms", ())
    exclusive = (each for each in results if not each.get("adminAccess"))
    return Claim(
        **versioned_fields(raw),
        devices=tuple(_device_id(each) for each in exclusive if each["driver"] != VIRTUAL_DRIVER),
        users=frozenset(user["uid"] for user in users),
        user_names=tuple(user.get("name", "") for user in users),
        results=tuple(
            Allocated(
                _device_id(each),
                each.get("request", ""),
                tuple(each.get("bindingConditions", ())),
                tuple(each.get("bindingFailureConditions", ())),
                met.get((*_device_id(each), each.get("shareID")), frozenset()),
                each.get("shareID"),
            )
            for each in results
        ),
        needs=needs.device_needs(raw.get("spec", {}))[0],
        node=next((f["values"][0] for term in terms for f in term.get("matchFields", ())), None),
        allocated_at=datetime.fromisoformat(when)
        if (when := allocation.get("allocationTimestamp"))
        else None,
        generated_for=raw["metadata"].get("annotations", {}).get(_POD_CLAIM_NAME),
    )


def _device_id(raw: Json) -> DeviceId:
    return sys.intern(raw["driver"]), raw["pool"], raw["device"]


def topology_binding(raw: Json, _: object) -> TopologyBinding:
    bindings = raw["spec"].get("schedulerTopologyBindings", ())
    return TopologyBinding(
        **stored_fields(raw),
        levels={level["domain"]: level["key"] for level in raw["spec"]["levels"]},
        references={each["schedulerName"]: each["topologyReference"] for each in bindings},
    )
