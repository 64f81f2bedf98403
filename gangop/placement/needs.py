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
from gangop.placement import pod_rules, selectors, volume_needs
from gangop.placement.device_needs import DeviceNeed, Pairing
from gangop.placement.pod_rules import Spread
from gangop.placement.selectors import NodeTerm, PodTerm, Selector, Toleration, equalities
from gangop.placement.volume_needs import Mount, VolumeNeed

HOSTNAME = selectors.HOSTNAME
REQUIRED = pod_rules.REQUIRED
PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
MILLI = 1000
_ANY_ADDRESS = "0.0.0.0"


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
    """The rest of its anti-affinity: by another label than the host, or by namespaces' labels."""
    devices: tuple[DeviceNeed, ...] = ()
    pairing: Pairing | None = None
    """How some of those devices must be aligned with each other."""
    attracts: tuple[PodTerm, ...] = ()
    spreads: tuple[Spread, ...] = ()
    volumes: tuple[Mount, ...] = ()
    storage: tuple[VolumeNeed, ...] = ()
    """What its volumes come to, once their claims have been looked up."""

    @property
    def terms(self) -> tuple[PodTerm, ...]:
        """All that it reads of other pods."""
        spread = (each.term for each in self.spreads)
        return (*self.repels, *self.repels_widely, *self.attracts, *spread)

    @property
    def reaches_beyond_its_node(self) -> bool:
        return bool(self.repels_widely or self.attracts or self.spreads or self.storage)

    @property
    def awaits_volumes(self) -> bool:
        return any(need.unbound for need in self.storage)

    @property
    def is_accelerated(self) -> bool:
        return bool(self.devices) or any("/" in name for name, _ in self.resources)


class Missing(NamedTuple):
    """An object without which a pod can be scheduled nowhere."""

    kind: str
    name: str
    trouble: str
    """What is wrong with it and the remedy, such as "does not exist. Create it"."""
    lacks_nodes: bool = False
    """Whether it is sound, and a new node could reach it."""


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
    features: frozenset[str] = frozenset()
    """What a node must have in `status.declaredFeatures`."""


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


def _resized(container: Json, status: Json) -> dict[str, int]:
    """During a resize a container holds the most of what it had and what it asks for."""
    statuses = (*status.get("containerStatuses", ()), *status.get("initContainerStatuses", ()))
    own: Json = next((each for each in statuses if each["name"] == container["name"]), {})
    if own.get("resources") is None:
        return _requested(container)
    held = Counter(amounts(own["resources"].get("requests")))
    held |= Counter(amounts(own.get("allocatedResources")))
    return held if is_resize_refused(status) else held | Counter(_requested(container))


def is_resize_refused(status: Json) -> bool:
    conditions = status.get("conditions", ())
    return any(
        c["type"] == "PodResizePending" and c.get("reason") == "Infeasible" for c in conditions
    )


def resource_requests(spec: Json, status: Json | None = None) -> Counter[str]:
    """Adds up a pod's requests as the scheduler does, with its init containers and overhead."""

    def running(container: Json) -> dict[str, int]:
        return _resized(container, status) if status else _requested(container)

    sidecars: dict[str, int] = {}
    peaks: list[tuple[str, int]] = []
    for container in spec.get("initContainers") or ():
        if container.get("restartPolicy") == "Always":
            sidecars = _sum(sidecars, running(container))
        else:
            peaks += _sum(sidecars, _requested(container)).items()
    total = _sum(sidecars, *map(running, spec["containers"]))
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


def pod_requests(
    spec: Json, namespace: str, labels: Mapping[str, str] | None = None
) -> PodRequests:
    near, wide, labels = list[PodTerm](), list[PodTerm](), labels or {}
    for term in pod_rules.terms(spec, "podAntiAffinity", namespace, labels):
        (near if term.key == HOSTNAME and not term.namespace_selector else wide).append(term)
    return PodRequests(
        tuple(sorted(resource_requests(spec).items())),
        tuple(_ports(spec)),
        tuple(near),
        tuple(wide),
        attracts=tuple(pod_rules.terms(spec, "podAffinity", namespace, labels)),
        spreads=tuple(pod_rules.spreads(spec, namespace, labels)),
        volumes=tuple(dict.fromkeys(volume_needs.mounts(spec))),
    )


def node_constraints(spec: Json) -> NodeConstraints:
    of_nodes = (spec.get("affinity") or {}).get("nodeAffinity") or {}
    terms = (of_nodes.get(REQUIRED) or {}).get("nodeSelectorTerms")
    preferred = of_nodes.get(PREFERRED) or ()
    return NodeConstraints(
        equalities(spec.get("nodeSelector")),
        tuple(map(NodeTerm.read, terms)) if terms else None,
        tuple((each["weight"], NodeTerm.read(each["preference"])) for each in preferred),
        tuple(map(Toleration.read, spec.get("tolerations") or ())),
        features=frozenset(_features(spec)),
    )


def _features(spec: Json) -> Iterator[str]:
    for container in (*(spec.get("initContainers") or ()), *spec["containers"]):
        for rule in container.get("restartPolicyRules") or ():
            if rule.get("action") == "RestartAllContainers":
                yield "RestartAllContainersOnContainerExits"
    if spec.get("hostNetwork") and spec.get("hostUsers") is False:
        yield "UserNamespacesHostNetworkSupport"


class Shape(NamedTuple):
    """Pods of one shape are interchangeable to the fit."""

    requests: PodRequests
    node_constraints: NodeConstraints = NodeConstraints()
    namespace: str = ""
    labels: tuple[tuple[str, str], ...] = ()
    """Only the labels that rules about pods read, so that more pods share a shape."""
