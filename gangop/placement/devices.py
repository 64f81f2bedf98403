"""DRA devices: which of them a request can use, and how many such requests a node can meet."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from gangop.api.schema import Json
from gangop.placement import cel
from gangop.placement.needs import DeviceNeed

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
        return Device(identity, tuple(properties), plain, shareable)

    return tuple(map(device, spec.get("devices") or ()))


def suits(need: DeviceNeed, classes: Mapping[str, DeviceClass], device: Device) -> bool | None:
    """None if it may."""
    if need.device_class not in classes:
        return False
    certain = True
    for expression in classes[need.device_class].selectors + need.selectors:
        verdict = cel.selects(expression, device.id[0], device.properties)
        if verdict is False:
            return False
        certain &= verdict is True
    return True if certain else None


def copies(
    promised: Iterable[Sequence[DeviceId]], wanted: Sequence[Sequence[DeviceId]], most: int
) -> int:
    """How often `wanted` can be met as well as `promised`. Each entry takes one of its options.

    Requests can overlap, as "any GPU" and "a GPU of 80Gi" do, so this is bipartite matching.
    """
    holders: dict[DeviceId, Sequence[DeviceId]] = {}

    def assign(options: Sequence[DeviceId], tried: set[DeviceId]) -> bool:
        for device in sorted(options, key=lambda each: each in holders):
            if device not in tried:
                tried.add(device)
                if device not in holders or assign(holders[device], tried):
                    holders[device] = options
                    return True
        return False

    for options in promised:
        assign(options, set())
    for count in range(most):
        if not all(assign(options, set()) for options in wanted):
            return count
    return most
