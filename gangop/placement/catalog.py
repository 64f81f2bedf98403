"""Device classes and allocations, which all nodes share.

Its containers hold only immutable values, so that a shallow copy of each makes a separate catalog.
"""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from immutables import Map

from gangop.placement.cel import selecting
from gangop.placement.device_needs import Amounts, DeviceNeed
from gangop.placement.devices import CLASS_RESOURCE, Device, DeviceClass, DeviceId, Holding, PoolId
from gangop.placement.keys import OccupantKey
from gangop.placement.needs import MILLI, PodRequests
from gangop.placement.nodes import NodeState, adjust

# What all the selectors of one pod may cost on one node, and how much more for each device.
MOST_STEPS = 4 * selecting.MOST_STEPS
STEPS_PER_DEVICE = 200
MOST_BYTES_CACHED = 64 << 20
_QUOTED_CHARACTERS = 60
_TOO_COSTLY = "on whose devices its selectors are too costly to evaluate: simplify them"

_Filter = tuple[str, tuple[str, ...]]  # A class, and further selectors.


class _Use(NamedTuple):
    claim: str
    pods: frozenset[str]
    portion: Amounts | None


class Match(NamedTuple):
    """The devices that a class and some selectors select."""

    devices: tuple[Device, ...] = ()
    steps: int = 0
    fault: str | None = None
    """Why the scheduler would give up on the node, in words that follow a number of nodes."""
    faults_nearby: tuple[tuple[Device, str], ...] = ()
    """The same for pooled devices, which concern only the nodes that reach them."""


class Catalog:
    def __init__(self) -> None:
        self.checkpoint: Callable[[], None] = lambda: None
        """Called in every long loop. It raises once a decision has run out of time."""
        self.classes: dict[str, DeviceClass] = {}
        self.pooled: tuple[Device, ...] = ()
        self.partitions: dict[PoolId, tuple[Device, ...]] = {}
        """The devices of each pool that draw on its counters."""
        self.served = Counter[str]()
        """Pods whose devices are allocated, so that their requests no longer count."""
        self.provisional = frozenset[str]()
        """Pods with a claim that will be allocated again, whose requests still count."""
        self._uses: dict[DeviceId, tuple[_Use, ...]] = {}
        self._claims: dict[str, tuple[tuple[Holding, ...], frozenset[str]]] = {}
        self._behind: dict[str, str] = {}
        self._matches: dict[str, Map[_Filter, Match]] = {}
        self._filters: set[_Filter] = set()
        self._bytes = 0
        self._too_costly: dict[_Filter, Match] = {}
        """What was too costly on one node is not tried on thousands more."""

    def set_class(self, name: str, device_class: DeviceClass | None) -> None:
        self.classes.pop(name, None)
        if device_class is not None:
            self.classes[name] = device_class
        ranked = sorted(self.classes.items(), key=lambda item: (-item[1].created, item[0]))
        self._behind = {v.extended_resource: k for k, v in ranked[::-1] if v.extended_resource}
        self._forget_all()

    def set_partitions(self, pool: PoolId, devices: Sequence[Device]) -> None:
        self.partitions.pop(pool, None)
        if devices:
            self.partitions[pool] = tuple(devices)

    def set_claim(
        self, uid: str, holdings: tuple[Holding, ...], users: frozenset[str]
    ) -> tuple[set[DeviceId], set[str]]:
        """Returns the devices and the pods that the change concerns."""
        old_holdings, old_users = self._claims.pop(uid, ((), frozenset[str]()))
        for device in {each.device for each in old_holdings}:
            if others := tuple(use for use in self._uses.pop(device) if use.claim != uid):
                self._uses[device] = others
        adjust(self.served, old_users, -1)
        if holdings:
            self._claims[uid] = holdings, users
            self.served.update(users)
            for device, portion in holdings:
                self._uses[device] = (*self._uses.get(device, ()), _Use(uid, users, portion))
        return {each.device for each in (*old_holdings, *holdings)}, {*old_users, *users}

    def forget_matches(self, node: str) -> None:
        self._matches.pop(node, None)

    def class_behind(self, resource: str) -> str | None:
        """The DeviceClass that can stand in for an extended resource."""
        if resource.startswith(CLASS_RESOURCE):
            return resource.removeprefix(CLASS_RESOURCE)
        return self._behind.get(resource)

    def match(self, need: DeviceNeed, state: NodeState) -> Match:
        """The devices within the node's reach that are selected, taken or not, its own first."""
        node = state.node
        own = self._match(need[:2], node.name, state.devices)
        if own.fault or not self.pooled:
            return own
        pooled = self._match(need[:2], "", self.pooled)
        nearby = (f for each, f in pooled.faults_nearby if each.reaches(node.name, node.labels))
        if fault := pooled.fault or next(nearby, None):
            return Match((), own.steps + pooled.steps, fault)
        near = tuple(each for each in pooled.devices if each.reaches(node.name, node.labels))
        return Match(own.devices + near, own.steps + pooled.steps)

    def match_all(
        self, needs: Iterable[DeviceNeed], state: NodeState, spent: int = 0
    ) -> tuple[dict[_Filter, tuple[Device, ...]], Match]:
        """The devices of each class and selectors, and what they all cost or their first fault."""
        found: dict[_Filter, tuple[Device, ...]] = {}
        most = MOST_STEPS + STEPS_PER_DEVICE * (len(state.devices) + len(self.pooled))
        for need in (each for request in needs for each in request.alternatives):
            if need[:2] not in found:
                if need.selectors and spent > most:
                    return found, Match((), spent, _TOO_COSTLY)
                match = self.match(need, state)
                found[need[:2]], spent = match.devices, spent + match.steps
                if match.fault:
                    return found, Match((), spent, match.fault)
        return found, Match((), spent)

    def options(self, need: DeviceNeed, state: NodeState) -> tuple[Device, ...]:
        return self.match(need, state).devices

    def in_pools(self, device_class: str) -> tuple[Device, ...]:
        """The devices of the class that several nodes can reach."""
        return self._match((device_class, ()), "", self.pooled).devices

    def on_node(self, device_class: str, state: NodeState) -> tuple[Device, ...]:
        """The devices of the class that only this node can reach."""
        return self._match((device_class, ()), state.node.name, state.devices).devices

    def draws_on_a_pool(self, requests: PodRequests) -> bool:
        if not self.pooled:
            return False
        classes = ((self.class_behind(name), amount) for name, amount in requests.resources)
        named = (DeviceNeed(name, (), amount // MILLI) for name, amount in classes if name)
        wanted = (need for need in (*requests.devices, *named) if need.shared not in self._claims)
        spent = 0
        for need in (each for request in wanted for each in request.alternatives):
            match = self._match(need[:2], "", self.pooled)
            spent += match.steps
            if match.devices or spent > MOST_STEPS + STEPS_PER_DEVICE * len(self.pooled):
                return bool(match.devices)
        return False

    def is_served(self, key: OccupantKey) -> bool:
        return key in self.served and key not in self.provisional

    def is_allocated(self, claim: str, state: NodeState) -> bool:
        """False too if a trial has evicted all its pods."""
        holdings, pods = self._claims.get(claim, ((), frozenset[str]()))
        return bool(holdings) and not (pods and pods <= state.evicted)

    def portions(self, device: DeviceId, state: NodeState) -> list[Amounts | None]:
        """What claims have of the device, but for those whose pods a trial has all evicted."""
        uses = self._uses.get(device, ())
        return [use.portion for use in uses if not (use.pods and use.pods <= state.evicted)]

    def is_taken(self, device: DeviceId, state: NodeState) -> bool:
        return device in self._uses and bool(self.portions(device, state))

    def is_certain(self, need: DeviceNeed) -> bool:
        """Whether all the functions that its selectors call are known here."""
        for each in need.alternatives:
            of_class = self.classes.get(each.device_class, DeviceClass())
            for selector in of_class.selectors + each.selectors:
                self.checkpoint()
                if not selecting.is_understood(selector):
                    return False
        return True

    def _match(self, wanted: _Filter, node: str, devices: tuple[Device, ...]) -> Match:
        if wanted[0] not in self.classes:
            return Match(fault=f"without the DeviceClass {wanted[0]}: install its driver")
        if not devices:
            return Match()
        known = self._matches.get(node)
        if known and (match := known.get(wanted)):
            return match
        match = self._match((wanted[0], ()), node, devices) if wanted[1] else Match(devices)
        if match.devices:
            match = self._too_costly.get(wanted) or self._select(wanted, match)
        if self._bytes > MOST_BYTES_CACHED:
            self._forget_all()
        self._bytes += 300 + 8 * len(match.devices) + 300 * len(match.faults_nearby)
        if wanted not in self._filters:
            self._filters.add(wanted)
            self._bytes += 4 * sum(map(len, wanted[1]))
        self._matches[node] = self._matches.get(node, Map()).set(wanted, match)
        return match

    def _select(self, wanted: _Filter, among: Match) -> Match:
        """Applies the further selectors, or if there are none, those of the class.

        As the scheduler does, it stops at the first one that says no, or that fails.
        """
        selectors = wanted[1] or self.classes[wanted[0]].selectors
        owner, selected = None if wanted[1] else wanted[0], list[Device]()
        nearby = {device.reach: (device, words) for device, words in among.faults_nearby}
        steps = sum(map(len, selectors)) // 4  # For parsing them.
        most = MOST_STEPS + STEPS_PER_DEVICE * len(among.devices)
        for device in among.devices:
            self.checkpoint()
            for selector in selectors:
                verdict = selecting.judge(
                    selector, device.id[0], device.properties, device.shareable
                )
                steps += verdict.steps
                if verdict.fault == selecting.TOO_COSTLY or steps > most:
                    words = _worded(selector, owner, selecting.TOO_COSTLY)
                    return self._too_costly.setdefault(wanted, Match((), steps, words))
                if verdict.fault and device.reach is None:
                    return Match((), steps, _worded(selector, owner, verdict.fault))
                if verdict.fault and device.reach not in nearby:
                    nearby[device.reach] = device, _worded(selector, owner, verdict.fault)
                if not verdict.selects:
                    break
            else:
                selected.append(device)
        devices = among.devices if len(selected) == len(among.devices) else tuple(selected)
        # What a class costs is for the cluster's administrators to answer for, and not the pod.
        return Match(devices, 0 if owner else steps, None, tuple(nearby.values()))

    def _forget_all(self) -> None:
        self._matches, self._filters, self._too_costly, self._bytes = {}, set(), {}, 0


def _worded(selector: str, device_class: str | None, fault: str) -> str:
    text = " ".join(selector.split())
    text = text if len(text) <= _QUOTED_CHARACTERS else f"{text[:_QUOTED_CHARACTERS]}..."
    whose = f" of the DeviceClass {device_class}" if device_class else ""
    remedy = "simplify it" if fault == selecting.TOO_COSTLY else "correct it"
    return f"on whose devices the selector `{text}`{whose} {fault}: {remedy}"
