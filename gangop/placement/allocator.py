"""Gives devices to one pod after another, as the scheduler does, at a bounded cost."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import NamedTuple

from gangop.placement import pairs
from gangop.placement.backtracking import Backtracker, Choice, Option, OutOfStepsError, Request
from gangop.placement.catalog import Catalog
from gangop.placement.device_needs import DeviceNeed, Pairing
from gangop.placement.devices import Device
from gangop.placement.needs import MILLI, PodRequests
from gangop.placement.nodes import NodeState
from gangop.placement.stock import Stock

# What backtracking may cost on one node, beyond what each pod needs to find free devices.
MOST_STEPS = 60_000
STEPS_PER_OPTION = 16
TOO_HARD = "on whose devices its requests are too costly to work out: simplify them"

_Selected = Mapping[tuple[str, tuple[str, ...]], tuple[Device, ...]]


class Demand(NamedTuple):
    """What one pod asks of one node."""

    needs: Sequence[DeviceNeed]
    selected: _Selected
    pairing: Pairing | None = None
    steps: int = 0
    fault: str | None = None

    @property
    def scarcity(self) -> int:
        """Lowest for the pod that has the fewest devices to choose from."""
        return min(map(len, self.selected.values()), default=0)


def demand(requests: PodRequests, state: NodeState, catalog: Catalog, spent: int = 0) -> Demand:
    """`spent` is what the selectors of earlier pods have cost, if they share its budget."""
    needs = [
        need
        for need in requests.devices
        if not (need.shared and catalog.is_allocated(need.shared, state))
    ]
    for name, amount in requests.resources:
        # DRA serves an extended resource that no device plugin on the node offers.
        missing = "/" in name and not state.node.allocatable.get(name)
        if missing and (device_class := catalog.class_behind(name)):
            needs.append(DeviceNeed(device_class, (), amount // MILLI, claim=-1))
    selected, outcome = catalog.match_all(needs, state, spent)
    return Demand(needs, selected, requests.pairing, outcome.steps, outcome.fault)


class Allocator:
    def __init__(self, catalog: Catalog) -> None:
        self.stock = Stock(catalog)
        self.gave_up = False
        self._catalog, self._steps = catalog, MOST_STEPS
        self._claims: set[str] = set()
        """The named claims that have been given their devices."""

    def allocate(self, wanted: Demand, state: NodeState) -> list[Option] | None:
        """What the pod takes from the stock. None if it cannot be served, and takes nothing."""
        if wanted.fault:
            return None
        needs = self._outstanding(wanted)
        taken: list[Option] | None
        if (rule := wanted.pairing) and self._is_plain(rule, wanted):
            taken = self._in_pairs(rule, needs, wanted, state)
        else:
            if rule:
                needs = [*rule.spelled_out(), *_without(needs, rule)]
            taken = self._backtrack(needs, wanted, state)
        if taken is not None:
            self._claims.update(need.shared for need in needs if need.shared)
        return taken

    def keep_promises(self, promised: Iterable[PodRequests], state: NodeState) -> None:
        """Serves pods that have their node already. However costly, they leave others' budgets."""
        demands: dict[PodRequests, Demand] = {}
        pods, spent = list(promised), 0
        for requests in pods:
            if requests not in demands:
                demands[requests] = demand(requests, state, self._catalog, spent)
                spent = demands[requests].steps
        for wanted in sorted(map(demands.__getitem__, pods), key=lambda each: each.scarcity):
            self._catalog.checkpoint()
            if self.gave_up or self.allocate(wanted, state) is None:
                self._seize(wanted, state)
        self._steps, self.gave_up = MOST_STEPS, False

    def free(self, need: DeviceNeed | None, wanted: Demand, state: NodeState) -> list[Device]:
        return [
            option.device
            for option in (_options(need, wanted.selected) if need else ())
            if need and _is_usable(option.device, need) and self.stock.has_room(*option, state)
        ]

    def _outstanding(self, wanted: Demand) -> list[DeviceNeed]:
        return [need for need in wanted.needs if need.shared not in self._claims]

    def _seize(self, wanted: Demand, state: NodeState) -> None:
        """A pod that waits for devices to be given back keeps those that it can have already.

        One whose selectors cannot be evaluated is taken to want any device of its classes.
        """
        for need in self._outstanding(wanted)[:64]:
            self._claims.update([need.shared] if need.shared else ())
            if need.admin:
                continue
            selected = wanted.selected
            if wanted.fault:
                selected = {need[:2]: self._catalog.options(need._replace(selectors=()), state)}
            options = [each for each in _options(need, selected) if _is_usable(each.device, need)]
            options.sort(key=lambda o: not self.stock.has_room(o.device, o.portion, state))
            for option in options if need.takes_all else options[: need.number]:
                self.stock.take(*option, state)

    def _is_plain(self, rule: Pairing, wanted: Demand) -> bool:
        devices = (device for need in rule.needs for device in wanted.selected[need[:2]])
        return not any(device.shareable or device.draws for device in devices)

    def _in_pairs(
        self, rule: Pairing, needs: list[DeviceNeed], wanted: Demand, state: NodeState
    ) -> list[Option] | None:
        """gangop's own claims have a form that needs no backtracking, however large they are."""
        gpus, nics = (self.free(need, wanted, state) for need in (rule.gpus, rule.nics))
        if (ids := pairs.take(rule, gpus, nics)) is None:
            return None
        taken = [Option(device) for device in (*gpus, *nics) if device.id in ids]
        for option in taken:
            self.stock.take(*option, state)
        if (more := self._backtrack(_without(needs, rule), wanted, state)) is not None:
            return taken + more
        for option in taken:
            self.stock.put_back(*option, state)
        return None

    def _backtrack(
        self, needs: Sequence[DeviceNeed], wanted: Demand, state: NodeState
    ) -> list[Option] | None:
        if not needs:
            return []
        # The stock is asked about each option a few times even if nothing is ever taken back.
        allowance = STEPS_PER_OPTION * min(len(needs), 4) * max(map(len, wanted.selected.values()))
        search = Backtracker(self.stock, state, self._steps + allowance, self._catalog.checkpoint)
        try:
            found = search.run(list(_requests(needs, wanted, state, self._catalog, search)))
        except (OutOfStepsError, RecursionError):
            found, self.gave_up = False, True
        self._steps = max(0, min(self._steps, search.steps_left))
        return [pick.option for pick in search.picks if not pick.admin] if found else None


def _requests(
    needs: Sequence[DeviceNeed],
    wanted: Demand,
    state: NodeState,
    catalog: Catalog,
    search: Backtracker,
) -> Iterator[Request]:
    for need in needs:
        choices = []
        for each in need.alternatives:
            search.spend(1 + len(wanted.selected[each[:2]]) * (1 + len(each.capacity)))
            is_blocked = each.takes_all and has_faulty_pool(state, catalog)
            choices.append(Choice(each, [] if is_blocked else _options(each, wanted.selected)))
        yield Request(need.shared or need.claim, choices)


def has_faulty_pool(state: NodeState, catalog: Catalog) -> bool:
    """If so, the scheduler cannot tell what all the devices are, of whichever driver."""
    faulty = (device for device in (*state.devices, *catalog.pooled) if device.pool_fault)
    return any(device.reaches(state.node.name, state.node.labels) for device in faulty)


def _options(need: DeviceNeed, selected: _Selected) -> list[Option]:
    options = []
    for device in selected[need[:2]]:
        portion = device.portion(need) if device.shareable or need.capacity else ()
        if portion is not None:
            options.append(Option(device, portion if device.shareable else ()))
    return options


def _is_usable(device: Device, need: DeviceNeed) -> bool:
    return not (device.pool_fault or (device.taints and device.is_tainted_for(need)))


def _without(needs: Sequence[DeviceNeed], rule: Pairing) -> list[DeviceNeed]:
    """The claim with the pairing is the one that has kept the place 0."""
    return [need for need in needs if need.claim or need.shared or need not in rule.needs]
