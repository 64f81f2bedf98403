"""How many pods the DRA devices of one node can serve."""

from collections.abc import Sequence

from gangop.placement import allocator, pairs
from gangop.placement.allocator import Allocator, Demand
from gangop.placement.backtracking import MOST_PER_CLAIM
from gangop.placement.catalog import Catalog
from gangop.placement.device_needs import DeviceNeed
from gangop.placement.devices import TWINS, Device
from gangop.placement.keys import TrialPod
from gangop.placement.needs import MILLI, PodRequests
from gangop.placement.nodes import NodeState
from gangop.placement.stock import Stock


def promised(state: NodeState, catalog: Catalog) -> tuple[list[PodRequests], list[PodRequests]]:
    """The node's pods that have yet to be allocated their devices: real ones, and a search's."""
    real, tried = list[PodRequests](), list[PodRequests]()
    for key, each in state.occupants.items():
        if each.requests.is_accelerated and not catalog.is_served(key):
            (tried if isinstance(key, TrialPod) else real).append(each.requests)
    return real, tried


def capacity(requests: PodRequests, state: NodeState, catalog: Catalog, most: int) -> int:
    """Lowers `most` to what the devices allow. A GPU that is advertised twice counts once."""
    if not (requests.devices or state.devices or catalog.pooled):
        return 0 if allocator.demand(requests, state, catalog).needs else most
    wanted = allocator.demand(requests, state, catalog)
    if wanted.fault:
        return 0
    twins = _Twins(requests, state, catalog)
    if not (wanted.needs or twins.are_asked_for):
        return most
    real, tried = promised(state, catalog)
    count = _count(wanted, (real, tried), (), twins, most)
    if count < most and wanted.needs and any(each != requests for each in tried):
        # They may fit in another order, in which they are then released.
        others = [allocator.demand(each, state, catalog) for each in tried]
        while count < most and _count(wanted, (real,), others, twins, count + 1) > count:
            count += 1
    return count


def _count(
    wanted: Demand,
    before: Sequence[Sequence[PodRequests]],
    after: Sequence[Demand],
    twins: "_Twins",
    most: int,
) -> int:
    """How many pods fit between those before and those after them. 0 if the latter do not fit."""
    state, giver = twins.state, Allocator(twins.catalog)
    for pods in filter(None, before):
        giver.keep_promises(pods, state)
    count = 0
    while count < most:
        taken = giver.allocate(wanted, state)
        if taken is None or (limit := twins.limit(giver.stock, most)) <= count:
            break
        if not after and all(each.device.shareable and not each.portion for each in taken):
            return limit  # The pod uses nothing up, so any number more will fit.
        count += 1
    if any(giver.allocate(each, state) is None for each in after):
        return 0
    return count if not after or twins.limit(giver.stock, most) >= count else 0


class _Twins:
    """The GPUs that both a device plugin and a DRA driver of the node advertise."""

    def __init__(self, requests: PodRequests, state: NodeState, catalog: Catalog) -> None:
        self.state, self.catalog = state, catalog
        self._kinds: list[tuple[int, int, list[Device]]] = []
        """What the plugin's pods leave, what the pod asks of the plugin, and the devices."""
        for resource, driver in TWINS.items():
            by_plugin = state.node.allocatable.get(resource, 0) // MILLI
            if by_plugin and (devices := [d for d in state.devices if d.id[0] == driver]):
                left = max(by_plugin, len(devices)) - state.used.get(resource, 0) // MILLI
                each = dict(requests.resources).get(resource, 0) // MILLI
                self._kinds.append((left, each, devices))
        classes = (each for need in requests.devices for each in need.alternatives)
        self._drivers = {
            device.id[0]
            for need in (classes if self._kinds else ())
            for device in catalog.options(need, state)
            if not need.admin
        }
        self._has_resources = bool(self._kinds) and any(
            catalog.class_behind(name) for name, _ in requests.resources
        )

    @property
    def are_asked_for(self) -> bool:
        return any(each for _, each, _ in self._kinds)

    def spare(self, stock: Stock) -> list[int]:
        return [
            left - sum(stock.is_in_use(device, self.state) for device in devices)
            for left, _, devices in self._kinds
        ]

    def limit(self, stock: Stock, most: int) -> int:
        """How many of the pods the plugin can serve beside the devices that are in use."""
        for spare, (_, each, devices) in zip(self.spare(stock), self._kinds, strict=True):
            if each:
                most = min(most, spare // each)
            elif spare < 0 and (self._has_resources or devices[0].id[0] in self._drivers):
                return 0
        return most


def is_overbooked(state: NodeState, catalog: Catalog) -> bool:
    """Whether a device plugin and a DRA driver have given out more GPUs than the node has."""
    return any(spare < 0 for spare in _Twins(PodRequests(), state, catalog).spare(Stock(catalog)))


def mismatch(requests: PodRequests, state: NodeState, catalog: Catalog) -> str | None:
    """Why the node's devices do not serve a pod, if that is more than a lack of them."""
    wanted, giver = allocator.demand(requests, state, catalog), Allocator(catalog)
    if wanted.fault or Allocator(catalog).allocate(wanted, state) is not None:
        return wanted.fault
    for need in wanted.needs:
        if words := _unusable(need, wanted, state, catalog):
            return words
    if rule := requests.pairing:
        gpus, nics = (giver.free(need, wanted, state) for need in (rule.gpus, rule.nics))
        return pairs.mismatch(rule, gpus, nics)
    loose = [_unconstrained(need) for need in wanted.needs]
    giver.allocate(wanted, state)
    if giver.gave_up:
        return allocator.TOO_HARD
    if loose == wanted.needs or giver.allocate(wanted._replace(needs=loose), state) is None:
        return None
    constraints = (
        c for need in wanted.needs for each in need.alternatives for c in each.constraints
    )
    attributes = " and ".join(sorted({each.attribute for each in constraints})[:3])
    return f"with too few devices that meet the constraints on {attributes}"


def _unconstrained(need: DeviceNeed) -> DeviceNeed:
    return need._replace(constraints=(), fallbacks=tuple(map(_unconstrained, need.fallbacks)))


def _unusable(need: DeviceNeed, wanted: Demand, state: NodeState, catalog: Catalog) -> str | None:
    """What keeps a request from devices that it selects, whoever has them."""
    if need.fallbacks:
        causes = [
            _unusable(each._replace(fallbacks=()), wanted, state, catalog)
            for each in need.alternatives
        ]
        return next(filter(None, causes), None)
    devices = wanted.selected[need[:2]]
    number = len(devices) if need.takes_all else need.number
    if number > MOST_PER_CLAIM:
        return f"where a claim would have more than the {MOST_PER_CLAIM} devices that one can"
    if need.takes_all and allocator.has_faulty_pool(state, catalog):
        return "with a device pool that is incomplete or invalid"
    sound = [device for device in devices if not device.pool_fault]
    if len(sound) < number <= len(devices):
        return f"whose device pool is {next(filter(None, (d.pool_fault for d in devices)))}"
    tolerated = [device for device in sound if not device.is_tainted_for(need)]
    if len(tolerated) < number <= len(sound):
        return "whose devices have a taint that it does not tolerate"
    if tolerated and all(device.portion(need) is None for device in tolerated):
        return "whose devices cannot give the capacity that it requests"
    return None
