"""Finds the devices that the scheduler would give one pod: the first choice that works."""

from collections import Counter
from collections.abc import Callable, Hashable, Mapping, Sequence
from typing import NamedTuple

from gangop.placement.device_needs import Amounts, Constraint, DeviceNeed
from gangop.placement.devices import Device, DeviceId
from gangop.placement.nodes import NodeState
from gangop.placement.stock import Stock

MOST_PER_CLAIM = 32  # Kubernetes' own limit.
MOST_PER_POD = 256

# For each constraint, the values that are still open to it, or if it is distinct, those used up.
_Values = Mapping[Constraint, frozenset[object]]


class OutOfStepsError(Exception):
    pass


class Option(NamedTuple):
    device: Device
    portion: Amounts = ()
    """What the request takes of a shareable device."""


class Choice(NamedTuple):
    """One alternative of a request, with the devices that suit it."""

    need: DeviceNeed
    options: Sequence[Option]

    @property
    def number(self) -> int:
        return len(self.options) if self.need.takes_all else self.need.number


class Request(NamedTuple):
    claim: Hashable
    choices: Sequence[Choice]


class Pick(NamedTuple):
    option: Option
    claim: Hashable
    admin: bool


class Backtracker:
    def __init__(
        self, stock: Stock, state: NodeState, steps: int, checkpoint: Callable[[], None]
    ) -> None:
        self.steps_left = steps
        self.picks: list[Pick] = []
        self._stock, self._state, self._checkpoint = stock, state, checkpoint
        self._requests: Sequence[Request] = ()
        self._dead_ends: set[Hashable] = set()
        self._watched = Counter[DeviceId]()
        """The devices to which the pod has admin access, which its other requests cannot have."""

    def run(self, requests: Sequence[Request]) -> bool:
        """Takes the devices from the stock, or leaves the stock as it was."""
        self._requests, self.picks, found = requests, [], False
        self._dead_ends.clear()
        self._watched.clear()
        try:
            found = (len(requests) == 1 or self._has_enough()) and self._meet(0, {}, 0)
        finally:
            while self.picks and not found:
                self._unpick()
        return found

    def spend(self, steps: int) -> None:
        self.steps_left -= steps
        if self.steps_left < 0:
            raise OutOfStepsError
        self._checkpoint()

    def _has_enough(self) -> bool:
        """Bipartite matching, which spares trying every order of too few devices."""
        holders: dict[DeviceId, Sequence[DeviceId]] = {}
        for request in self._requests:
            options = [option for choice in request.choices for option in choice.options]
            if request.choices[0].need.admin or any(each.device.shareable for each in options):
                continue
            self.spend(len(options))
            free = [each.device.id for each in options if self._stock.has_room(*each, self._state)]
            for _ in range(min(choice.number for choice in request.choices)):
                if not self._assign(holders, free):
                    return False
        return True

    def _assign(self, holders: dict[DeviceId, Sequence[DeviceId]], free: list[DeviceId]) -> bool:
        """Gives a request one of its devices, and moves other requests if it has to."""
        queue: list[tuple[Sequence[DeviceId], DeviceId | None]] = [(free, None)]
        reached: dict[DeviceId, tuple[Sequence[DeviceId], DeviceId | None]] = {}
        for choices, vacated in queue:
            self.spend(1 + min(len(choices), len(holders)) // 8)
            for device in choices:
                if device in reached:
                    continue
                reached[device] = choices, vacated
                if device in holders:
                    queue.append((holders[device], device))
                    continue
                step: DeviceId | None = device
                while step:
                    holders[step], step = reached[step]
                return True
        return False

    def _meet(self, position: int, values: _Values, in_claim: int) -> bool:
        """Meets the requests from this one on. `in_claim` counts the devices of its claim."""
        if position == len(self._requests):
            return True
        request, key = self._requests[position], None
        if position:
            if request.claim != self._requests[position - 1].claim:
                values, in_claim = {}, 0
            if (key := self._situation(position, values, in_claim)) in self._dead_ends:
                return False
        for choice in request.choices:
            total = in_claim + choice.number
            if not choice.options or total > MOST_PER_CLAIM:
                continue
            if len(self.picks) + choice.number > MOST_PER_POD:
                raise OutOfStepsError
            self.spend(len(choice.options))
            usable = [each for each in choice.options if self._is_open(each, choice.need, request)]
            if choice.need.takes_all and len(usable) < len(choice.options):
                continue
            if self._pick(
                position, choice._replace(options=usable), choice.number, 0, values, total
            ):
                return True
        self._dead_ends.add(key)
        return False

    def _situation(self, position: int, values: _Values, in_claim: int) -> Hashable:
        """All that the later requests depend on, which many orders of picks have in common."""
        later = (choice for request in self._requests[position:] for choice in request.choices)
        live = {each for choice in later for each in choice.need.constraints} if values else ()
        self.spend(1 + (len(self.picks) + len(live) + len(self._requests) * bool(values)) // 4)
        picked = Counter(
            (p.option.device.id, p.option.portion, p.admin, p.claim) for p in self.picks
        )
        open_values = frozenset(item for item in values.items() if item[0] in live)
        return position, in_claim, frozenset(picked.items()), open_values

    def _pick(
        self, position: int, choice: Choice, count: int, start: int, values: _Values, total: int
    ) -> bool:
        """Picks `count` more devices for one request from `start` on, and meets the later ones."""
        if not count:
            return self._meet(position + 1, values, total)
        request, (need, options) = self._requests[position], choice
        may_repeat = not need.takes_all and any(each.device.shareable for each in options)
        for index in range(start, len(options) - (0 if may_repeat else count - 1)):
            option = options[index]
            self.spend(2 + 3 * len(need.constraints))
            narrowed = _narrowed(values, need, option.device) if need.constraints else values
            if narrowed is None or not self._is_open(option, need, request):
                continue
            self.picks.append(Pick(option, request.claim, need.admin))
            if need.admin:
                self._watched[option.device.id] += 1
            else:
                self._stock.take(*option, self._state)
            following = index + (not (may_repeat and option.device.shareable))
            if self._pick(position, choice, count - 1, following, narrowed, total):
                return True
            self._unpick()
        return False

    def _unpick(self) -> None:
        option, _, admin = self.picks.pop()
        if admin:
            self._watched[option.device.id] -= 1
        else:
            self._stock.put_back(*option, self._state)

    def _is_open(self, option: Option, need: DeviceNeed, request: Request) -> bool:
        device = option.device
        self.steps_left -= 3 * (len(option.portion) + len(device.draws))
        if device.pool_fault or (device.taints and device.is_tainted_for(need)):
            return False
        if need.admin:
            self.steps_left -= len(self.picks) // 8
            own = (pick.option.device for pick in self.picks if pick.claim == request.claim)
            return device.shareable or all(each is not device for each in own)
        is_watched = self._watched.get(device.id) and not device.shareable
        return not is_watched and self._stock.has_room(*option, self._state)


def _narrowed(values: _Values, need: DeviceNeed, device: Device) -> _Values | None:
    """The constraints' values with the device added. None if it breaks one."""
    narrowed = dict(values)
    for constraint in need.constraints:
        own, earlier = device.values(constraint.attribute), values.get(constraint)
        if earlier is not None and constraint.distinct:
            own = own | earlier if own and own.isdisjoint(earlier) else frozenset()
        elif earlier is not None:
            own &= earlier
        if not own:
            return None
        narrowed[constraint] = own
    return narrowed
