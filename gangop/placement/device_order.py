"""The order in which pods must reach the scheduler, so that each gets its devices.

The scheduler gives a pod the first devices that suit it, and does not look at the next pod. So
"any GPU" can take the only large one, unless the pod that needs that one has gone first.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, combinations, islice, permutations, product

from gangop.placement import allocator, device_fit
from gangop.placement.allocator import Allocator, Demand
from gangop.placement.catalog import Catalog
from gangop.placement.device_needs import DeviceNeed
from gangop.placement.needs import PodRequests
from gangop.placement.nodes import NodeState

MOST_ORDERS = 120


def find(
    pods: Counter[PodRequests], state: NodeState, catalog: Catalog
) -> Sequence[PodRequests] | None:
    """An order in which the node serves all these pods, which it does not count yet."""
    demands = {each: allocator.demand(each, state, catalog) for each in pods}
    first = choosiest_first(demands)
    if not any(compete(*pair) for pair in combinations(demands.values(), 2)):
        return first

    def serves(order: Sequence[PodRequests]) -> bool:
        giver = Allocator(catalog)
        for others in device_fit.promised(state, catalog):
            giver.keep_promises(others, state)
        catalog.checkpoint()
        queue = (demands[each] for each in order for _ in range(pods[each]))
        return all(giver.allocate(wanted, state) is not None for wanted in queue)

    orders = chain([first], _with_one_moved(first), permutations(first))
    return next(filter(serves, islice(orders, MOST_ORDERS)), None)


def choosiest_first(demands: Mapping[PodRequests, Demand]) -> list[PodRequests]:
    return sorted(demands, key=lambda each: (demands[each].scarcity, repr(each)))


def _with_one_moved(order: Sequence[PodRequests]) -> Iterator[Sequence[PodRequests]]:
    for one in order:
        others = [each for each in order if each != one]
        yield from ([one, *others], [*others, one])


def compete(one: Demand, other: Demand) -> bool:
    """Whether it can matter which of two pods goes first."""
    if one.fault or other.fault or (one.needs, one.pairing) == (other.needs, other.pairing):
        return False
    for (need, own), (rival, theirs) in product(_choices(one), _choices(other)):
        are_plain = _is_plain(need, one) and _is_plain(rival, other)
        are_alike = are_plain and (own, need.tolerations) == (theirs, rival.tolerations)
        if not (are_alike or own.isdisjoint(theirs)):
            return True
    return False


def _choices(wanted: Demand) -> list[tuple[DeviceNeed, set[tuple[str, ...]]]]:
    """What each request can take from. A partition takes from its whole pool's counters."""
    needs = {each for need in wanted.needs for each in need.alternatives if not each.admin}
    return [(n, {d.id[:2] if d.draws else d.id for d in wanted.selected[n[:2]]}) for n in needs]


def _is_plain(need: DeviceNeed, wanted: Demand) -> bool:
    """Whether all that counts is how many of its devices are left."""
    is_choosy = need.constraints or need.capacity or need.takes_all or wanted.pairing
    has_fallbacks = any(each.fallbacks for each in wanted.needs)
    are_divided = any(device.shareable or device.draws for device in wanted.selected[need[:2]])
    return not (is_choosy or has_fallbacks or are_divided)
