"""Enters ResourceSlices, DeviceClasses and allocations into the cluster's capacity."""

from collections.abc import Iterable

from gangop.placement.capacity import ClusterCapacity
from gangop.placement.devices import Device, DeviceClass, DeviceId


class Inventory:
    def __init__(self, cluster: ClusterCapacity) -> None:
        self._cluster, self._catalog = cluster, cluster.catalog
        self._provisional: dict[str, frozenset[str]] = {}
        self._pools: dict[tuple[str, str], set[str]] = {}
        self._slices: dict[str, dict[str, tuple[Device, ...]]] = {}

    def set_slice(self, node: str, name: str, devices: tuple[Device, ...]) -> None:
        """Replaces a ResourceSlice's devices. `node` is empty if several nodes can reach them."""
        slices = self._slices.setdefault(node, {})
        before = {device.id[:2] for device in slices.get(name, ())}
        slices[name] = devices
        if not devices:
            del slices[name]
        for device in devices:
            self._pools.setdefault(device.id[:2], set()).add(node)
        # While a driver republishes a pool, a device can be in two slices.
        merged = tuple({d.id: d for each in slices.values() for d in each}.values())
        for pool in before - {device.id[:2] for each in slices.values() for device in each}:
            self._pools[pool].discard(node)
            if not self._pools[pool]:
                del self._pools[pool]
        if not slices:
            del self._slices[node]
        self._catalog.forget_matches(node)
        if node:
            self._cluster.state(node).devices = merged
            self._cluster.touch(node)
        else:
            self._catalog.pooled = merged
            self._cluster.touch_all()

    def set_class(self, name: str, device_class: DeviceClass | None) -> None:
        self._catalog.set_class(name, device_class)
        self._cluster.touch_all()

    def set_claim(
        self,
        uid: str,
        devices: Iterable[DeviceId],
        users: frozenset[str],
        provisional: bool = False,
    ) -> None:
        """A provisional claim has placeholders, which will be swapped for the real devices."""
        before = self._provisional.pop(uid, frozenset[str]())
        if provisional:
            self._provisional[uid] = users
        if provisional or before:
            self._catalog.provisional = frozenset[str]().union(*self._provisional.values())
        changed, pods = self._catalog.set_claim(uid, () if provisional else tuple(devices), users)
        pods |= before
        if any("" in self._pools.get(device[:2], ()) for device in changed):
            self._cluster.touch_all()
        nodes = {node for device in changed for node in self._pools.get(device[:2], ())}
        for node in nodes | {
            self._cluster.homes[pod] for pod in pods if pod in self._cluster.homes
        }:
            if node in self._cluster.nodes:
                self._cluster.touch(node)

    def device(self, identity: DeviceId) -> Device | None:
        slices = (self._slices.get(node, {}) for node in list(self._pools.get(identity[:2], ())))
        found = (device for each in slices for devices in list(each.values()) for device in devices)
        return next((device for device in found if device.id == identity), None)
