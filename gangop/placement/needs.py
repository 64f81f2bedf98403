"""What a pod takes from a node, and what it asks of one.

Both are read from a pod that the API server has stored, so LimitRange defaults, runtime overhead
and whatever a webhook added are already in it.
"""

import math
from collections import Counter
from collections.abc import Hashable, Iterator, Mapping
from functools import lru_cache
from typing import NamedTuple

from gangop.api.schema import Json
from gangop.api.units import stored_quantity
from gangop.placement import selectors
from gangop.placement.device_needs import DeviceNeed, Pairing
from gangop.placement.selectors import NodeTerm, PodTerm, Selector, Toleration, equalities

HOSTNAME = "kubernetes.io/hostname"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
MILLI = 1000
_ANY_ADDRESS = "0.0.0.0"
_ANYWHERE_VOLUMES = frozenset(
    ("name", "configMap", "downwardAPI", "emptyDir", "hostPath", "nfs", "projected", "secret")
)


class Port(NamedTuple):
    protocol: str
    number: int
    address: str = _ANY_ADDRESS

    def clashes(self, other: "Port") -> bool:
        addresses = {self.address, other.address}
        return self[:2] == other[:2] and (len(addresses) == 1 or _ANY_ADDRESS in addresses)


# A node has one ComputeDomain channel, which excludes as a host port does.
CHANNEL = Port("channel", 0)


class PodRequests(NamedTuple):
    resources: tuple[tuple[str, int], ...] = ()
    """The amount of each resource, in thousandths of its unit."""
    ports: tuple[Port, ...] = ()
    repels: tuple[PodTerm, ...] = ()
    """Pods that may not share its node."""
    repels_widely: tuple[PodTerm, ...] = ()
    """Anti-affinity that the fit does not model."""
    devices: tuple[DeviceNeed, ...] = ()
    pairing: Pairing | None = None
    """How some of those devices must be aligned with each other."""

    @property
    def is_accelerated(self) -> bool:
        return bool(self.devices) or any("/" in name for name, _ in self.resources)


class Missing(NamedTuple):
    """An object without which a pod can be scheduled nowhere."""

    kind: str
    name: str
    trouble: str
    """What is wrong with it and the remedy, such as "does not exist. Create it"."""


class NodeConstraints(NamedTuple):
    node_selector: Selector = ()
    node_terms: tuple[NodeTerm, ...] | None = None
    preferences: tuple[tuple[int, NodeTerm], ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    unmodelled: bool = False
    """Whether the scheduler requires something that the fit does not."""
    missing: Missing | None = None
    also: tuple[tuple[NodeTerm, ...], ...] = ()
    """Further node selectors that must all hold, such as those of its claims."""
    together: tuple[tuple[Hashable, str], ...] = ()
    """Ids with node labels. The pods of a search that have one id share one value of its label."""


def amounts(raw: Mapping[str, object] | None) -> dict[str, int]:
    return {name: _thousandths(str(quantity)) for name, quantity in raw.items()} if raw else {}


@lru_cache(maxsize=4096)
def _thousandths(quantity: str) -> int:
    return math.ceil(stored_quantity(quantity) * MILLI)


def _requested(holder: Json) -> dict[str, int]:
    resources = holder.get("resources") or {}
    return amounts(resources.get("limits")) | amounts(resources.get("requests"))


def _sum(*parts: Mapping[str, int]) -> dict[str, int]:
    total: dict[str, int] = {}
    for part in parts:
        for name, amount in part.items():
            total[name] = total.get(name, 0) + amount
    return total


def resource_requests(spec: Json) -> Counter[str]:
    """Adds up a pod's requests as the scheduler does, with its init containers and overhead."""
    sidecars: dict[str, int] = {}
    peaks: list[tuple[str, int]] = []
    for container in spec.get("initContainers") or ():
        if container.get("restartPolicy") == "Always":
            sidecars = _sum(sidecars, _requested(container))
        else:
            peaks += _sum(sidecars, _requested(container)).items()
    total = _sum(sidecars, *map(_requested, spec["containers"]))
    for name, amount in peaks:
        total[name] = max(total.get(name, 0), amount)
    total |= amounts((spec.get("resources") or {}).get("requests"))
    total = _sum(total, amounts(spec.get("overhead")), {"pods": MILLI})
    return Counter({name: amount for name, amount in total.items() if amount > 0})


def _ports(spec: Json) -> Iterator[Port]:
    sidecars = [c for c in spec.get("initContainers") or () if c.get("restartPolicy") == "Always"]
    for container in [*sidecars, *spec["containers"]]:
        for port in container.get("ports") or ():
            if number := port.get("hostPort"):
                yield Port(port.get("protocol", "TCP"), number, port.get("hostIP") or _ANY_ADDRESS)


def pod_requests(spec: Json, namespace: str) -> PodRequests:
    near, wide = list[PodTerm](), list[PodTerm]()
    for term in ((spec.get("affinity") or {}).get("podAntiAffinity") or {}).get(REQUIRED) or ():
        if (selector := term.get("labelSelector")) is None:
            continue
        by_label = term.get("namespaceSelector")
        named = frozenset(term.get("namespaces") or [namespace])
        modelled = term["topologyKey"] == HOSTNAME and not by_label
        namespaces = named if by_label is None else None
        (near if modelled else wide).append(PodTerm(selectors.label_selector(selector), namespaces))
    resources = tuple(sorted(resource_requests(spec).items()))
    return PodRequests(resources, tuple(_ports(spec)), tuple(near), tuple(wide))


def node_constraints(spec: Json) -> NodeConstraints:
    of_nodes = (spec.get("affinity") or {}).get("nodeAffinity") or {}
    terms = (of_nodes.get(REQUIRED) or {}).get("nodeSelectorTerms")
    preferred = of_nodes.get(PREFERRED) or ()
    return NodeConstraints(
        equalities(spec.get("nodeSelector")),
        tuple(map(NodeTerm.read, terms)) if terms else None,
        tuple((each["weight"], NodeTerm.read(each["preference"])) for each in preferred),
        tuple(map(Toleration.read, spec.get("tolerations") or ())),
        _is_unmodelled(spec),
    )


def _is_unmodelled(spec: Json) -> bool:
    spreads = spec.get("topologySpreadConstraints") or ()
    return bool(
        ((spec.get("affinity") or {}).get("podAffinity") or {}).get(REQUIRED)
        or any(each.get("whenUnsatisfiable") != "ScheduleAnyway" for each in spreads)
        or any(volume.keys() - _ANYWHERE_VOLUMES for volume in spec.get("volumes") or ())
    )


class Shape(NamedTuple):
    """Pods of one shape are interchangeable to the fit."""

    requests: PodRequests
    node_constraints: NodeConstraints = NodeConstraints()
    namespace: str = ""
    labels: tuple[tuple[str, str], ...] = ()
    """Only the labels that anti-affinity reads, so that more pods share a shape."""
