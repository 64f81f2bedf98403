"""Reduces DRA objects to records."""

import json
import sys
from datetime import datetime

from gangop.api import names
from gangop.api.names import VIRTUAL_DRIVER
from gangop.api.schema import Json
from gangop.operator.cache.parsing import is_ours, stored_fields, versioned_fields
from gangop.placement import device_needs, devices
from gangop.placement.devices import Device, DeviceClass, DeviceId
from gangop.planning.model import records
from gangop.planning.model.records import Allocated, Claim, Stored

_DOMAIN_LABEL = "resource.nvidia.com/computeDomain"
_POD_CLAIM_NAME = "resource.kubernetes.io/pod-claim-name"


@records.record
class Slice(Stored):
    node: str
    devices: tuple[Device, ...]

    @property
    def is_virtual(self) -> bool:
        return any(device.id[0] == VIRTUAL_DRIVER for device in self.devices[:1])


@records.record
class Class(Stored):
    device_class: DeviceClass


def resource_slice(raw: Json, _: object) -> Slice:
    node = raw["spec"].get("nodeName", "")
    return Slice(**stored_fields(raw), node=node, devices=devices.read_slice(raw["spec"]))


def device_class(raw: Json, _: object) -> Class:
    spec = raw.get("spec", {})
    read = DeviceClass(device_needs.cel_selectors(spec), spec.get("extendedResourceName"))
    return Class(**stored_fields(raw), device_class=read)


def claim(raw: Json, _: object) -> Claim:
    status = raw.get("status", {})
    allocation, users = status.get("allocation", {}), status.get("reservedFor", ())
    results = allocation.get("devices", {}).get("results", ())
    reports = {(_device_id(d), d.get("shareID")): d for d in status.get("devices") or ()}

    def allocated(result: Json) -> Allocated:
        device, share = _device_id(result), result.get("shareID")
        awaited = tuple(result.get("bindingConditions", ()))
        failures = tuple(result.get("bindingFailureConditions", ()))
        conditions = reports.get((device, share), {}).get("conditions") or ()
        met = frozenset(each["type"] for each in conditions if each["status"] == "True")
        return Allocated(device, result.get("request", ""), awaited, failures, met, share)

    terms = allocation.get("nodeSelector", {}).get("nodeSelectorTerms", ())
    when = allocation.get("allocationTimestamp")
    exclusive = (each for each in results if not each.get("adminAccess"))
    return Claim(
        **versioned_fields(raw),
        devices=tuple(_device_id(each) for each in exclusive if each["driver"] != VIRTUAL_DRIVER),
        users=frozenset(user["uid"] for user in users),
        user_names=tuple(user.get("name", "") for user in users),
        results=tuple(map(allocated, results)),
        needs=device_needs.device_needs(raw.get("spec", {}))[0],
        node=next((f["values"][0] for term in terms for f in term.get("matchFields", ())), None),
        allocated_at=datetime.fromisoformat(when) if when else None,
        generated_for=raw["metadata"].get("annotations", {}).get(_POD_CLAIM_NAME),
    )


def _device_id(raw: Json) -> DeviceId:
    return sys.intern(raw["driver"]), raw["pool"], raw["device"]


def claim_template(raw: Json, _: object) -> records.ClaimTemplate:
    domain_uid = raw["metadata"].get("labels", {}).get(_DOMAIN_LABEL)
    fields, annotations = stored_fields(raw), raw["metadata"].get("annotations", {})
    devices, unmodelled = device_needs.device_needs(raw["spec"].get("spec", {}))
    pairing = None
    if is_ours(raw) and names.DEVICES in annotations:
        pairing = device_needs.Pairing.read(json.loads(annotations[names.DEVICES]))
        devices, unmodelled = pairing.needs, False
        pairing = pairing if pairing.aligned or pairing.shared or pairing.liked else None
    return records.ClaimTemplate(
        **fields,
        domain_uid=domain_uid,
        devices=devices,
        unmodelled=unmodelled,
        pairing=pairing,
        spec=json.dumps(raw["spec"]),
        shared_with=frozenset(map(str.strip, annotations.get(names.SHARE_WITH, "").split(","))),
    )
