"""Reduces DRA objects to records."""

import json
import sys
from datetime import datetime

from gangop.api import names
from gangop.api.names import VIRTUAL_DRIVER
from gangop.api.schema import Json
from gangop.operator.cache.parsing import is_ours, stored_fields, versioned_fields
from gangop.placement import device_needs, slices
from gangop.placement.devices import DeviceClass, DeviceId, Holding
from gangop.placement.selectors import NodeTerm
from gangop.planning.model import records
from gangop.planning.model.records import Allocated, Claim, Stored

_DOMAIN_LABEL = "resource.nvidia.com/computeDomain"
_POD_CLAIM_NAME = "resource.kubernetes.io/pod-claim-name"


@records.record
class Slice(Stored):
    spec: slices.SliceSpec

    @property
    def is_virtual(self) -> bool:
        return self.spec.pool[0] == VIRTUAL_DRIVER and bool(self.spec.devices)


@records.record
class Class(Stored):
    device_class: DeviceClass


@records.record
class Rule(Stored):
    rule: slices.TaintRule | None


def resource_slice(raw: Json, _: object) -> Slice:
    return Slice(**stored_fields(raw), spec=slices.read_slice(raw["spec"]))


def taint_rule(raw: Json, _: object) -> Rule:
    return Rule(**stored_fields(raw), rule=slices.read_rule(raw["spec"]))


def device_class(raw: Json, _: object) -> Class:
    spec, when = raw.get("spec", {}), raw["metadata"].get("creationTimestamp")
    created = datetime.fromisoformat(when).timestamp() if when else 0
    read = DeviceClass(device_needs.cel_selectors(spec), spec.get("extendedResourceName"), created)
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
    held = (each for each in results if not each.get("adminAccess"))
    holdings = tuple(_holding(each) for each in held if each["driver"] != VIRTUAL_DRIVER)
    needs, unmodelled = device_needs.device_needs(raw.get("spec", {}))
    return Claim(
        **versioned_fields(raw),
        devices=tuple(each.device for each in holdings),
        holdings=holdings,
        users=frozenset(user["uid"] for user in users),
        user_names=tuple(user.get("name", "") for user in users),
        results=tuple(map(allocated, results)),
        needs=needs,
        unmodelled=unmodelled,
        reach=tuple(map(NodeTerm.read, terms)),
        node=next((f["values"][0] for term in terms for f in term.get("matchFields", ())), None),
        allocated_at=datetime.fromisoformat(when) if when else None,
        generated_for=raw["metadata"].get("annotations", {}).get(_POD_CLAIM_NAME),
    )


def _holding(result: Json) -> Holding:
    portion = device_needs.amounts(result.get("consumedCapacity"))
    return Holding(_device_id(result), portion if result.get("shareID") else None)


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
