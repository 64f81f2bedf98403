"""How many pods the DRA devices of one node can serve."""

from collections.abc import Iterator, Sequence

from gangop.placement import devices, pairs
from gangop.placement.catalog import Catalog
from gangop.placement.device_needs import DeviceNeed
from gangop.placement.devices import Device, DeviceId
from gangop.placement.needs import MILLI, PodRequests
from gangop.placement.nodes import Node, NodeState


def _device_needs(requests: PodRequests, node: Node, catalog: Catalog) -> Iterator[DeviceNeed]:
    yield from requests.devices
    for name, amount in requests.resources:
        # DRA serves an extended resource that no device plugin on the node offers.
        missing = "/" in name and not node.allocatable.get(name)
        if missing and (device_class := catalog.class_behind(name)):
            yield DeviceNeed(device_class, (), amount // MILLI)


def free(need: DeviceNeed | None, state: NodeState, catalog: Catalog) -> list[Device]:
    options = (catalog.options(need, state) if need else None) or ()
    return [device for device in options if not catalog.is_taken(device.id, state)]


def wanted(requests: PodRequests, state: NodeState, catalog: Catalog) -> list[Sequence[DeviceId]]:
    """For each device that a pod needs, the free devices of the node that would do."""
    entries: list[Sequence[DeviceId]] = []
    for need in _device_needs(requests, state.node, catalog):
        if (options := catalog.options(need, state)) is not None:
            ids = [device.id for device in free(need, state, catalog)]
            entries += [ids] * min(need.number, len(options) + 1)
    return entries


def _unserved(state: NodeState, catalog: Catalog) -> list[PodRequests]:
    """The requests of the node's pods whose devices have not been allocated yet."""
    found = (each.requests for uid, each in state.occupants.items() if not catalog.is_served(uid))
    return [requests for requests in found if requests.is_accelerated]


def promised(state: NodeState, catalog: Catalog) -> list[Sequence[DeviceId]]:
    return [entry for each in _unserved(state, catalog) for entry in wanted(each, state, catalog)]


def _in_pairs(requests: PodRequests, state: NodeState, catalog: Catalog, most: int) -> int:
    """Counts the pods that get aligned devices, given out first fit as the scheduler does."""
    gone: set[DeviceId] = set()

    def remaining(need: DeviceNeed | None) -> list[Device]:
        return [device for device in free(need, state, catalog) if device.id not in gone]

    def allocate(pod: PodRequests) -> bool:
        rule, taken = pod.pairing, None
        if rule and all(catalog.options(need, state) is not None for need in rule.needs):
            if (taken := pairs.take(rule, remaining(rule.gpus), remaining(rule.nics))) is None:
                return False
            gone.update(taken)
        others = tuple(need for need in pod.devices if not (rule and taken and need in rule.needs))
        for options in wanted(pod._replace(devices=others), state, catalog):
            gone.update([device for device in options if device not in gone][:1])
        return True

    earlier = _unserved(state, catalog)
    if not (requests.pairing or any(each.pairing for each in earlier)):
        return most
    for each in earlier:
        allocate(each)
    return next((count for count in range(most) if not allocate(requests)), most)


def capacity(requests: PodRequests, state: NodeState, catalog: Catalog, most: int) -> int:
    """Lowers `most` to what the devices allow. A GPU that is advertised twice counts once."""
    asked = wanted(requests, state, catalog)
    if not asked and not state.devices:
        return most
    owed = promised(state, catalog)
    if asked:
        most = _in_pairs(requests, state, catalog, devices.copies(owed, asked, most))
    for resource, driver in devices.TWINS.items():
        by_plugin = state.node.allocatable.get(resource, 0) // MILLI
        by_driver = [device.id for device in state.devices if device.id[0] == driver]
        each = dict(requests.resources).get(resource, 0) // MILLI + _from(driver, asked)
        if by_plugin and by_driver and each:
            used = state.used.get(resource, 0) // MILLI + _from(driver, owed)
            used += sum(catalog.is_taken(device, state) for device in by_driver)
            most = min(most, (max(by_plugin, len(by_driver)) - used) // each)
    return most


def _from(driver: str, entries: Sequence[Sequence[DeviceId]]) -> int:
    return sum(bool(options) and options[0][0] == driver for options in entries)


def is_overbooked(state: NodeState, catalog: Catalog) -> bool:
    """Whether a device plugin and a DRA driver have given out more GPUs than the node has."""
    for resource, driver in devices.TWINS.items():
        by_plugin = state.node.allocatable.get(resource, 0) // MILLI
        by_driver = [device.id for device in state.devices if device.id[0] == driver]
        used = state.used.get(resource, 0) // MILLI
        used += sum(catalog.is_taken(device, state) for device in by_driver)
        if by_plugin and used > max(by_plugin, len(by_driver)):
            return True
    return False


def mismatch(requests: PodRequests, state: NodeState, catalog: Catalog) -> str | None:
    """Why the node's devices do not serve a pod, if that is more than a lack of them."""
    if (rule := requests.pairing) is None:
        return None
    gpus, nics = (free(need, state, catalog) for need in (rule.gpus, rule.nics))
    return pairs.mismatch(rule, gpus, nics)
