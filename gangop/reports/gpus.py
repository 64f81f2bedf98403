"""Counts the GPUs of each rack, those of device plugins and of DRA drivers alike."""

from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from fractions import Fraction

from gangop.api.schema import Model
from gangop.placement import device_fit
from gangop.placement.allocator import Allocator
from gangop.placement.capacity import ClusterCapacity
from gangop.placement.devices import TWINS, Device
from gangop.placement.keys import OccupantKey
from gangop.placement.needs import MILLI
from gangop.placement.nodes import Node, NodeState
from gangop.placement.slices import only_node
from gangop.placement.stock import Stock
from gangop.reports.words import natural


class Counts(Model):
    """Each GPU is in one of `used`, `held`, `unavailable` and `free`."""

    nodes: int = 0
    gpus: int = 0
    used: int = 0
    """Bound pods or allocated claims have them, or a part of them."""
    held: int = 0
    """They are kept for pods that have yet to be bound."""
    unavailable: int = 0
    """Their node is cordoned or unhealthy, or the devices are tainted."""
    free: int = 0
    free_nodes: int = 0
    """The nodes whose GPUs are all free."""


class Rack(Counts):
    name: str | None
    """Absent for the nodes without the label."""


class FreeGpus(Model):
    rack_label: str | None
    racks: list[Rack]
    """Those with the most free GPUs come first."""
    pooled: Counts | None
    """The GPUs that belong to no node until they are attached."""
    total: Counts


def is_gpu(device: Device) -> bool:
    """A MIG partition is none. It shows in what it leaves of its GPU's counters."""
    driver = device.id[0]
    return driver in TWINS.values() and device.value(f"{driver}/type") in (None, ("string", "gpu"))


def count(
    cluster: ClusterCapacity,
    unbound: Collection[OccupantKey],
    unready: Collection[str],
    rack_label: str | None,
) -> FreeGpus:
    """Of the cluster's occupants, the `unbound` only hold their places."""
    catalog, states = cluster.catalog, cluster.nodes
    bound = {
        name: state.without(key for key in state.occupants if key in unbound)
        for name, state in states.items()
    }
    # One allocator for all the nodes, as several may draw on one pool.
    now, later = Allocator(catalog), Allocator(catalog)
    for name, state in states.items():
        if state.devices or catalog.pooled:
            for giver, each in (now, bound[name]), (later, state):
                giver.keep_promises(device_fit.promised(each, catalog)[0], each)
    homes, local = {only_node(name): name for name in states}, dict[str | None, list[Device]]()
    for device in filter(is_gpu, catalog.pooled):
        local.setdefault(homes.get(device.reach or ()), []).append(device)

    def tally(before: NodeState, after: NodeState, devices: Sequence[Device]) -> Counter[str]:
        found = Counter[str]()
        for resource, driver in TWINS.items():
            own = [each for each in devices if each.id[0] == driver]
            by_plugin = after.node.allocatable.get(resource, 0) // MILLI
            total = max(by_plugin, len(own))  # One that is advertised twice counts once.
            used, taken = (
                min(total, _in_use(own, stock, s) + bool(by_plugin) * _asked(s, resource))
                for stock, s in ((now.stock, before), (later.stock, after))
            )
            broken = [d for d in own if d.taints or d.pool_fault]
            idle = total - max(used, taken)
            closed = min(idle, len(broken) - _in_use(broken, later.stock, after))
            if after.node.name in unready or _is_closed(after.node):
                closed = idle
            found.update(gpus=total, used=used, held=total - used - idle)
            found.update(unavailable=closed, free=idle - closed)
        return found

    racks: dict[str | None, Counter[str]] = {}
    for name, state in states.items():
        devices = [*filter(is_gpu, state.devices), *local.get(name, ())]
        if (own := tally(bound[name], state, devices))["gpus"]:
            own.update(nodes=1, free_nodes=own["free"] == own["gpus"])
            rack = state.node.labels.get(rack_label or "") or None
            racks.setdefault(rack, Counter()).update(own)
    nowhere = NodeState(Node(""))
    pooled = tally(nowhere, nowhere, local.get(None, ()))
    order = sorted(racks, key=lambda name: (-racks[name]["free"], natural(name or "")))
    return FreeGpus(
        rack_label=rack_label,
        racks=[Rack(name=name, **racks[name]) for name in order],
        pooled=Counts(**pooled) if pooled["gpus"] else None,
        total=added([*racks.values(), pooled]),
    )


def added(parts: Iterable[Mapping[str, int]]) -> Counts:
    total = Counter[str]()
    for part in parts:
        total.update(part)
    return Counts(**total)


def _asked(state: NodeState, resource: str) -> int:
    return state.used.get(resource, 0) // MILLI


def _in_use(devices: Iterable[Device], stock: Stock, state: NodeState) -> int:
    """A GPU is in use as soon as a share or a partition of it is."""
    nowhere = NodeState(state.node)  # In which no claim is taken to have been given up.
    return sum(
        stock.is_in_use(each, nowhere)
        or not stock.has_room(each, tuple((c.name, Fraction(0)) for c in each.capacities), nowhere)
        for each in devices
    )


def _is_closed(node: Node) -> bool:
    """Other taints do not count, as GPU nodes often have one that GPU pods tolerate."""
    ailing = (taint.key.startswith("node.kubernetes.io/") for taint in node.taints)
    return node.is_draining or any(ailing)
