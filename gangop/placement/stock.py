"""What is left of the devices, as pods are given some on top of what claims already have."""

from collections import Counter
from collections.abc import Hashable
from fractions import Fraction

from gangop.placement.catalog import Catalog
from gangop.placement.device_needs import Amounts
from gangop.placement.devices import Device, DeviceId, PoolId
from gangop.placement.nodes import NodeState

_NONE = Fraction(0)


class Stock:
    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self.given = Counter[DeviceId]()
        """How often each device has been given out here."""
        self._used: dict[Hashable, Fraction] = {}
        """Of each shareable device's capacities, and of each pool's counters."""
        self._loaded: set[DeviceId | PoolId] = set()
        self._closed: set[DeviceId] = set()

    def is_in_use(self, device: Device, state: NodeState) -> bool:
        return bool(self.given.get(device.id)) or self._catalog.is_taken(device.id, state)

    def has_room(self, device: Device, portion: Amounts, state: NodeState) -> bool:
        """`portion` is what a request takes of a shareable device."""
        if device.shareable:
            self._load_device(device, state)
            if device.id in self._closed or any(
                self._used.get((device.id, name), _NONE) + amount > capacity.value
                for (name, amount), capacity in zip(portion, device.capacities, strict=True)
            ):
                return False
        if self.is_in_use(device, state):
            return device.shareable
        if not device.draws:
            return True
        pool = self._load_pool(device, state)
        return all(self._used.get((pool, d.key), _NONE) + d.amount <= d.limit for d in device.draws)

    def take(self, device: Device, portion: Amounts, state: NodeState) -> None:
        if device.draws and not self.is_in_use(device, state):
            self._draw(device, 1)
        self.given[device.id] += 1
        self._consume(device.id, portion, 1)

    def put_back(self, device: Device, portion: Amounts, state: NodeState) -> None:
        self._consume(device.id, portion, -1)
        self.given[device.id] -= 1
        if device.draws and not self.is_in_use(device, state):
            self._draw(device, -1)

    def _consume(self, device: DeviceId, portion: Amounts, sign: int) -> None:
        for name, amount in portion:
            self._used[device, name] = self._used.get((device, name), _NONE) + sign * amount

    def _draw(self, device: Device, sign: int) -> None:
        for each in device.draws:
            key = device.id[:2], each.key
            self._used[key] = self._used.get(key, _NONE) + sign * each.amount

    def _load_device(self, device: Device, state: NodeState) -> None:
        if device.id not in self._loaded:
            self._loaded.add(device.id)
            for portion in self._catalog.portions(device.id, state):
                if portion is None:
                    self._closed.add(device.id)
                self._consume(device.id, portion or (), 1)

    def _load_pool(self, device: Device, state: NodeState) -> PoolId:
        if (pool := device.id[:2]) not in self._loaded:
            self._loaded.add(pool)
            for each in self._catalog.partitions.get(pool, ()):
                if self._catalog.is_taken(each.id, state):
                    self._draw(each, 1)
        return pool
