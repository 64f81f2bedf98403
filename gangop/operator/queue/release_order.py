"""Finds the gated pods that must wait until pods with competing requests have their devices."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from gangop.operator.queue.tracker import CapacityTracker
from gangop.placement import allocator, device_order
from gangop.placement.allocator import Demand
from gangop.placement.keys import PodKey
from gangop.placement.needs import PodRequests
from gangop.placement.nodes import NodeState
from gangop.planning.model.records import Pod

_Members = list[tuple[Pod, PodRequests, NodeState]]
_POOLS = ""  # In place of a node, for pods whose devices several nodes can reach.


def out_of_turn(tracker: CapacityTracker, promises: Mapping[PodKey, str]) -> Iterator[str]:
    """`promises` are one gang's. A wait for another gang's gated pods could last for ever."""
    catalog, bunches = tracker.cluster.catalog, dict[str, _Members]()
    for key, node in promises.items():
        pod, state = tracker.pod(key), tracker.cluster.nodes.get(node)
        if pod and state and _is_unserved(tracker, pod, state):
            requests = state.occupants[pod.uid].requests
            where = _POOLS if catalog.draws_on_a_pool(requests) else node
            bunches.setdefault(where, []).append((pod, requests, state))
    for where, members in bunches.items():
        if any(pod.gated for pod, _, _ in members):
            late = _late(tracker, members, is_pooled=where == _POOLS)
            yield from (pod.uid for pod, requests, _ in members if pod.gated and requests in late)


def _late(tracker: CapacityTracker, members: _Members, *, is_pooled: bool) -> set[PodRequests]:
    catalog, (pod, _, state) = tracker.cluster.catalog, members[0]
    own, states = {each[0].uid for each in members}, {each[1]: each[2] for each in members}
    others = filter(None, map(tracker.pod, state.occupants.keys() - own))
    under_way = {
        state.occupants[each.uid].requests
        for each in others
        # The scheduler has it, and has not refused it.
        if each.pinned and not (each.gates or each.node_constraints)
        if each.scheduler == pod.scheduler and _is_unserved(tracker, each, state)
    }
    if len(states.keys() | under_way) < 2:
        return set()
    demands = {each: allocator.demand(each, at, catalog) for each, at in states.items()}
    counts = Counter(requests for _, requests, _ in members)
    found = None if is_pooled else device_order.find(counts, state.without(own), catalog)
    ahead = [allocator.demand(each, state, catalog) for each in under_way]
    return set(_behind(ahead, found or device_order.choosiest_first(demands), demands))


def _behind(
    ahead: Sequence[Demand], order: Sequence[PodRequests], demands: Mapping[PodRequests, Demand]
) -> Iterator[PodRequests]:
    for position, requests in enumerate(order):
        earlier = (*ahead, *map(demands.__getitem__, order[:position]))
        if any(device_order.compete(each, demands[requests]) for each in earlier):
            yield requests


def _is_unserved(tracker: CapacityTracker, pod: Pod, state: NodeState) -> bool:
    """Allocation is enough, as a pod with binding conditions is bound only with its peers."""
    occupant = state.occupants.get(pod.uid)
    if not (occupant and occupant.requests.is_accelerated and pod.live) or pod.node:
        return False
    has_devices = state.devices or tracker.cluster.catalog.pooled
    return bool(has_devices) and not tracker.cluster.catalog.is_served(pod.uid)
