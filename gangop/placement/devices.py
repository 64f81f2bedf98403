"""DRA devices: which of them a request can use, and how many such requests a node can meet."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from gangop.api.names import GANG_READY
from gangop.api.schema import Json
from gangop.api.units import parse_quantity
from gangop.placement import cel
from gangop.placement.device_needs import DeviceNeed
from gangop.placement.selectors import NODE_NAME, NodeTerm, equalities

DeviceId = tuple[str, str, str]  # driver, pool, name
# A vendor's device plugin and its DRA driver can both advertise one GPU.
TWINS = {"nvidia.com/gpu": "gpu.nvidia.com", "amd.com/gpu": "gpu.amd.com"}
CLASS_RESOURCE = "deviceclass.resource.kubernetes.io/"


class Device(NamedTuple):
    id: DeviceId
    properties: tuple[cel.Property, ...] = ()
    plain: bool = True
    """False if it is shared, partitioned or tainted, which the fit does not model."""
    shareable: bool = False
    reach: tuple[NodeTerm, ...] | None = None
    """For one in a pool, the nodes that it can be attached to. None if that is all of them."""
    awaits_gang: bool = False

    def value(self, attribute: str) -> object:
        domain, _, bare = attribute.partition("/")
        own = (attribute, bare) if domain == self.id[0] else (attribute,)
        found = (each[1:] for each in self.properties if each[0] in own and each[1] != "capacity")
        return next(found, None)

    @property
    def memory(self) -> int | None:
        """The device's memory in bytes, if its driver publishes that."""
        own = ("memory", f"{self.id[0]}/memory")
        found = (v for name, kind, v in self.properties if kind == "capacity" and name in own)
        return next((int(parse_quantity(str(value))) for value in found), None)

    def reaches(self, node: str, labels: Mapping[str, str]) -> bool:
        return self.reach is None or any(term.selects(node, labels) for term in self.reach)


class DeviceClass(NamedTuple):
    selectors: tuple[str, ...] = ()
    extended_resource: str | None = None


def read_slice(spec: Json) -> tuple[Device, ...]:
    def device(raw: Json) -> Device:
        properties = [
            (name, kind, value if isinstance(value, str | int) else str(value))
            for name, typed in raw.get("attributes", {}).items()
            for kind, value in typed.items()
        ]
        properties += ((k, "capacity", v["value"]) for k, v in raw.get("capacity", {}).items())
        shareable = bool(raw.get("allowMultipleAllocations"))
        plain = not (shareable or raw.get("consumesCounters") or raw.get("taints"))
        identity = spec["driver"], spec["pool"]["name"], raw["name"]
        awaits_gang = GANG_READY in raw.get("bindingConditions", ())
        selecting = raw if spec.get("perDeviceNodeSelection") else spec
        reach = None if spec.get("nodeName") else _reach(selecting)
        return Device(identity, tuple(properties), plain, shareable, reach, awaits_gang)

    return tuple(map(device, spec.get("devices") or ()))


def _reach(holder: Json) -> tuple[NodeTerm, ...] | None:
    if name := holder.get("nodeName"):
        return (NodeTerm((), equalities({NODE_NAME: name})),)
    selector = holder.get("nodeSelector")
    return tuple(map(NodeTerm.read, selector["nodeSelectorTerms"])) if selector else None


def suits(need: DeviceNeed, classes: Mapping[str, DeviceClass], device: Device) -> bool | None:
    """Whether the device meets the need, or None if a selector cannot be evaluated here."""
    if need.device_class not in classes:
        return False
    certain = True
    for expression in classes[need.device_class].selectors + need.selectors:
        selected = cel.selects(expression, device.id[0], device.properties)
        if selected is False:
            return False
        certain &= selected is True
    return True if certain else None


def copies(
    promised: Iterable[Sequence[DeviceId]], wanted: Sequence[Sequence[DeviceId]], most: int
) -> int:
    """How often `wanted` can be met as well as `promised`. Each entry takes one of its options.

    Requests can overlap, as "any GPU" and "a GPU of 80Gi" do, so this is bipartite matching.
    """
    holders: dict[DeviceId, Sequence[DeviceId]] = {}
    for options in promised:
        assign(holders, options)
    for count in range(most):
        if not all(assign(holders, options) for options in wanted):
            return count
    return most


def assign(holders: dict[DeviceId, Sequence[DeviceId]], options: Sequence[DeviceId]) -> bool:
    """Gives the request one of its options, the first that is free, or moves others to free one."""
    queue: list[tuple[Sequence[DeviceId], DeviceId | None]] = [(options, None)]
    reached: dict[DeviceId, tuple[Sequence[DeviceId], DeviceId | None]] = {}
    for choices, vacated in queue:
        for device in choices:
            if device in reached:
                continue
            reached[device] = choices, vacated
            if device in holders:
                queue.append((holders[device], device))
                continue
            step: DeviceId | None = device
            while step:
                holders[step], step = reached[step]
            return True
    return False
