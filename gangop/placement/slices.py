"""Reads ResourceSlices and DeviceTaintRules, and works out the devices of a pool from them."""

from collections.abc import Iterable, Mapping, Sequence
from fractions import Fraction
from functools import lru_cache
from typing import NamedTuple

from gangop.api.names import GANG_READY
from gangop.api.schema import Json
from gangop.api.units import stored_quantity
from gangop.placement.cel.selecting import judge
from gangop.placement.device_needs import cel_selectors
from gangop.placement.devices import Capacity, Device, DeviceClass, Draw, PoolId
from gangop.placement.selectors import NODE_NAME, NodeTerm, Taint, equalities

_BARRING = ("NoSchedule", "NoExecute")


class SliceSpec(NamedTuple):
    pool: PoolId
    node: str
    """Empty if several nodes can reach its devices."""
    devices: tuple[Device, ...]
    generation: int = 0
    siblings: int = 1
    """How many slices the pool has in this generation."""
    counters: tuple[tuple[str, str, Fraction], ...] = ()


class TaintRule(NamedTuple):
    taint: Taint
    id: tuple[str | None, str | None, str | None]
    """The driver, pool and name of its devices. None stands for any."""
    device_class: str | None = None
    selectors: tuple[str, ...] = ()

    def covers(self, pool: PoolId) -> bool:
        return self.id[0] in (None, pool[0]) and self.id[1] in (None, pool[1])

    def selects(self, device: Device, classes: Mapping[str, DeviceClass]) -> bool:
        of_class = classes.get(self.device_class) if self.device_class else DeviceClass()
        if of_class is None or self.id[2] not in (None, device.id[2]):
            return False
        selectors = of_class.selectors + self.selectors
        return all(judge(each, device.id[0], device.properties).selects for each in selectors)


def read_rule(spec: Json) -> TaintRule | None:
    """None if it keeps no request off any device."""
    taints, selector = _barring([spec["taint"]]), spec.get("deviceSelector")
    if selector is None or not taints:
        return None
    identity = selector.get("driver"), selector.get("pool"), selector.get("device")
    return TaintRule(taints[0], identity, selector.get("deviceClassName"), cel_selectors(selector))


def read_slice(spec: Json) -> SliceSpec:
    pool = spec["pool"]
    return SliceSpec(
        (spec["driver"], pool["name"]),
        spec.get("nodeName", ""),
        tuple(_device(spec, each) for each in spec.get("devices") or ()),
        pool.get("generation", 0),
        pool.get("resourceSliceCount", 1),
        tuple(_counters(spec.get("sharedCounters"), "name")),
    )


def _device(spec: Json, raw: Json) -> Device:
    capacities = raw.get("capacity", {})
    properties = [
        (name, kind, tuple(value) if isinstance(value, list) else value)
        for name, typed in raw.get("attributes", {}).items()
        for kind, value in typed.items()
        if not isinstance(value, dict)
    ]
    properties += ((name, "capacity", str(each["value"])) for name, each in capacities.items())
    selecting = raw if spec.get("perDeviceNodeSelection") else spec
    return Device(
        (spec["driver"], spec["pool"]["name"], raw["name"]),
        tuple(properties),
        shareable=bool(raw.get("allowMultipleAllocations")),
        reach=None if spec.get("nodeName") else _reach(selecting),
        awaits_gang=GANG_READY in raw.get("bindingConditions", ()),
        has_conditions=bool(raw.get("bindingConditions")),
        binds_to_node=bool(raw.get("bindsToNode") or selecting.get("nodeName")),
        capacities=tuple(_capacity(name, each) for name, each in capacities.items()),
        draws=tuple(Draw(*each) for each in _counters(raw.get("consumesCounters"), "counterSet")),
        taints=_barring(raw.get("taints") or ()),
    )


@lru_cache(maxsize=1024)
def _plain_capacity(name: str, value: str) -> Capacity:
    """Most devices are alike in these, and so share one in memory."""
    return Capacity(name, stored_quantity(value))


def _capacity(name: str, raw: Json) -> Capacity:
    plain = _plain_capacity(name, str(raw["value"]))
    if not (policy := raw.get("requestPolicy")):
        return plain

    def amount(holder: Json, key: str) -> Fraction | None:
        return stored_quantity(str(holder[key])) if key in holder else None

    span = policy.get("validRange") or {}
    return plain._replace(
        default=amount(policy, "default"),
        valid_values=tuple(stored_quantity(str(each)) for each in policy.get("validValues") or ()),
        least=amount(span, "min"),
        step=amount(span, "step"),
        most=amount(span, "max"),
    )


def _counters(sets: Iterable[Json] | None, key: str) -> Iterable[tuple[str, str, Fraction]]:
    for each in sets or ():
        for name, counter in each.get("counters", {}).items():
            yield each[key], name, stored_quantity(str(counter.get("value", 0)))


def _barring(taints: Iterable[Json]) -> tuple[Taint, ...]:
    found = (Taint(each["key"], each.get("value", ""), each["effect"]) for each in taints)
    return tuple(taint for taint in found if taint.effect in _BARRING)


def _reach(holder: Json) -> tuple[NodeTerm, ...] | None:
    if name := holder.get("nodeName"):
        return only_node(name)
    selector = holder.get("nodeSelector")
    return tuple(map(NodeTerm.read, selector["nodeSelectorTerms"])) if selector else None


def only_node(name: str) -> tuple[NodeTerm, ...]:
    return (NodeTerm((), equalities({NODE_NAME: name})),)


def pool_devices(
    slices: Mapping[str, SliceSpec], rules: Sequence[TaintRule], classes: Mapping[str, DeviceClass]
) -> dict[str, tuple[Device, ...]]:
    """By node, the devices of the pool's newest generation, in the scheduler's order."""
    newest = max((each.generation for each in slices.values()), default=0)
    current = {name: each for name, each in sorted(slices.items()) if each.generation == newest}
    ids = [device.id for each in current.values() for device in each.devices]
    fault = "invalid" if len(set(ids)) < len(ids) else None
    if any(each.siblings != len(current) for each in current.values()):
        fault = "incomplete"
    limits = {
        (s, c): (limit, name) for name, each in current.items() for s, c, limit in each.counters
    }
    # Nodes that draw on the same counters compete, as they do for a device that they all reach.
    is_contested = (
        bool(limits) and len({each.node for each in current.values() if each.devices}) > 1
    )
    found: dict[str, list[Device]] = {}
    for name, each in current.items():
        # In Kubernetes 1.34 a counter set's name holds only within its slice.
        known = limits | {(s, c): (limit, name) for s, c, limit in each.counters}
        for device in each.devices:
            ruled = tuple(rule.taint for rule in rules if rule.selects(device, classes))
            if fault or ruled or device.draws:
                draws = tuple(Draw(*d[:3], *known.get(d[:2], (d.limit, ""))) for d in device.draws)
                device = device._replace(
                    taints=device.taints + ruled, draws=draws, pool_fault=fault
                )
            if is_contested and each.node:
                device = device._replace(reach=only_node(each.node))
            found.setdefault("" if is_contested else each.node, []).append(device)
    return {node: tuple({d.id: d for d in each}.values()) for node, each in found.items()}
