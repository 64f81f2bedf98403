"""DRA devices, and what a request takes of one."""

import math
from collections.abc import Mapping
from fractions import Fraction
from typing import NamedTuple

from gangop.api.units import stored_quantity
from gangop.placement.cel.selecting import Property
from gangop.placement.device_needs import Amounts, DeviceNeed
from gangop.placement.selectors import NodeTerm, Taint

DeviceId = tuple[str, str, str]  # driver, pool, name
PoolId = tuple[str, str]
# A vendor's device plugin and its DRA driver can both advertise one GPU.
TWINS = {"nvidia.com/gpu": "gpu.nvidia.com", "amd.com/gpu": "gpu.amd.com"}
CLASS_RESOURCE = "deviceclass.resource.kubernetes.io/"


class Capacity(NamedTuple):
    """One of a device's capacities, with its request policy."""

    name: str
    value: Fraction
    default: Fraction | None = None
    valid_values: tuple[Fraction, ...] = ()
    least: Fraction | None = None
    step: Fraction | None = None
    most: Fraction | None = None

    def granted(self, asked: Fraction | None) -> Fraction | None:
        """What a request takes of it. None if the policy allows no such request."""
        if asked is None:
            return self.value if self.default is None else self.default
        if self.valid_values:
            return next((each for each in self.valid_values if each >= asked), None)
        if self.least is not None:
            asked = max(asked, self.least)
            if self.step:
                asked = self.least + self.step * math.ceil((asked - self.least) / self.step)
        return asked if self.most is None or asked <= self.most else None


class Draw(NamedTuple):
    """What a device takes of one of its pool's shared counters."""

    counter_set: str
    counter: str
    amount: Fraction
    limit: Fraction = Fraction(0)
    source: str = ""
    """The slice that has the counter set."""

    @property
    def key(self) -> tuple[str, str, str]:
        return self.source, self.counter_set, self.counter


class Device(NamedTuple):
    id: DeviceId
    properties: tuple[Property, ...] = ()
    shareable: bool = False
    reach: tuple[NodeTerm, ...] | None = None
    """For one in a pool, the nodes that it can be attached to. None if that is all of them."""
    awaits_gang: bool = False
    has_conditions: bool = False
    binds_to_node: bool = False
    capacities: tuple[Capacity, ...] = ()
    draws: tuple[Draw, ...] = ()
    taints: tuple[Taint, ...] = ()
    """Only those that keep requests off it."""
    pool_fault: str | None = None
    """Why nothing can be allocated from its pool: it is "incomplete" or "invalid"."""

    def value(self, attribute: str) -> object:
        domain, _, bare = attribute.partition("/")
        own = (attribute, bare) if domain == self.id[0] else (attribute,)
        found = (each[1:] for each in self.properties if each[0] in own and each[1] != "capacity")
        return next(found, None)

    def values(self, attribute: str) -> frozenset[object]:
        """For a constraint, to which a single value is a list of one."""
        match self.value(attribute):
            case str(kind), tuple(several):
                return frozenset((kind.removesuffix("s"), each) for each in several)
            case None:
                return frozenset()
            case single:
                return frozenset([single])

    @property
    def memory(self) -> int | None:
        """The device's memory in bytes, if its driver publishes that."""
        own = ("memory", f"{self.id[0]}/memory")
        found = (v for name, kind, v in self.properties if kind == "capacity" and name in own)
        return next((int(stored_quantity(value)) for value in found), None)

    def reaches(self, node: str, labels: Mapping[str, str]) -> bool:
        return self.reach is None or any(term.selects(node, labels) for term in self.reach)

    def is_tainted_for(self, need: DeviceNeed) -> bool:
        return any(not any(each.tolerates(t) for each in need.tolerations) for t in self.taints)

    def portion(self, need: DeviceNeed) -> Amounts | None:
        """What the need takes of each capacity. None if even the unused device has too little."""
        asked = {self._qualified(name): amount for name, amount in need.capacity}
        taken = []
        for each in self.capacities:
            amount = each.granted(asked.pop(self._qualified(each.name), None))
            if amount is None or amount > each.value:
                return None
            taken.append((each.name, amount))
        return None if asked else tuple(taken)

    def _qualified(self, name: str) -> str:
        return name if "/" in name else f"{self.id[0]}/{name}"


class Holding(NamedTuple):
    """A device that a claim has."""

    device: DeviceId
    portion: Amounts | None = None
    """What it has of each capacity. None if it has the device to itself."""


class DeviceClass(NamedTuple):
    selectors: tuple[str, ...] = ()
    extended_resource: str | None = None
    created: float = 0
    """Of several classes for one extended resource, the latest serves it."""
