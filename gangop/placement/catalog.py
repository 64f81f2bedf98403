"""Device classes and allocations, which all nodes share."""

from collections import Counter
from collections.abc import Callable

from gangop.placement.device_needs import DeviceNeed
from gangop.placement.devices import CLASS_RESOURCE, Device, DeviceClass, DeviceId, suits
from gangop.placement.keys import OccupantKey
from gangop.placement.needs import MILLI, PodRequests
from gangop.placement.nodes import NodeState, adjust


class Catalog:
    def __init__(self) -> None:
        self.checkpoint: Callable[[], None] = lambda: None
        """Called in every long loop. It raises once a decision has run out of time."""
        self.classes: dict[str, DeviceClass] = {}
        self.pooled: tuple[Device, ...] = ()
        self.users: dict[DeviceId, dict[str, frozenset[str]]] = {}
        """For each allocated device, its claims and the pods that they are reserved for."""
        self.served = Counter[str]()
        """Pods whose devices are allocated, so that their requests no longer count."""
        self.provisional = frozenset[str]()
        """Pods with a claim that will be allocated again, whose requests still count."""
        self._claims: dict[str, tuple[tuple[DeviceId, ...], frozenset[str]]] = {}
        self._matches: dict[str, dict[DeviceNeed, tuple[Device, ...] | None]] = {}
        self._uncertain: dict[str, set[DeviceNeed]] = {}

    def set_class(self, name: str, device_class: DeviceClass | None) -> None:
        self.classes.pop(name, None)
        if device_class is not None:
            self.classes[name] = device_class
        self._matches.clear()
        self._uncertain.clear()

    def set_claim(
        self, uid: str, devices: tuple[DeviceId, ...], users: frozenset[str]
    ) -> tuple[set[DeviceId], set[str]]:
        """Returns the devices and the pods that the change concerns."""
        old_devices, old_users = self._claims.pop(uid, ((), frozenset[str]()))
        for device in set(old_devices):
            del self.users[device][uid]
            if not self.users[device]:
                del self.users[device]
        adjust(self.served, old_users, -1)
        if devices:
            self._claims[uid] = devices, users
            self.served.update(users)
            for device in devices:
                self.users.setdefault(device, {})[uid] = users
        return {*old_devices, *devices}, {*old_users, *users}

    def forget_matches(self, node: str) -> None:
        self._matches.pop(node, None)
        self._uncertain.pop(node, None)

    def class_behind(self, resource: str) -> str | None:
        """The DeviceClass that can stand in for an extended resource."""
        if resource.startswith(CLASS_RESOURCE):
            return resource.removeprefix(CLASS_RESOURCE)
        return next((k for k, v in self.classes.items() if v.extended_resource == resource), None)

    def options(self, need: DeviceNeed, state: NodeState) -> tuple[Device, ...] | None:
        """The devices that suit, taken or not, the node's own first. None if they are shareable."""
        node = state.node
        own, pooled = self._options(need, node.name, state.devices), self.in_pools(need)
        if own is None or pooled is None:
            return None
        return own + tuple(each for each in pooled if each.reaches(node.name, node.labels))

    def in_pools(self, need: DeviceNeed) -> tuple[Device, ...] | None:
        return self._options(need, "", self.pooled)

    def draws_on_a_pool(self, requests: PodRequests) -> bool:
        if not self.pooled:
            return False
        classes = ((self.class_behind(name), amount) for name, amount in requests.resources)
        named = (DeviceNeed(name, (), amount // MILLI) for name, amount in classes if name)
        return any(map(self.in_pools, (*requests.devices, *named)))

    def is_served(self, key: OccupantKey) -> bool:
        return key in self.served and key not in self.provisional

    def is_taken(self, device: DeviceId, state: NodeState) -> bool:
        """Whether a claim has the device, other than one whose pods a trial has all evicted."""
        claims = self.users.get(device)
        return bool(claims and any(not pods or pods - state.evicted for pods in claims.values()))

    def is_certain(self, need: DeviceNeed) -> bool:
        """Whether the need was counted exactly. It knows only once the nodes have been counted."""
        return not any(need in needs for needs in self._uncertain.values())

    def _options(
        self, need: DeviceNeed, node: str, devices: tuple[Device, ...]
    ) -> tuple[Device, ...] | None:
        known = self._matches.setdefault(node, {})
        if need not in known:
            answers = [(device, suits(need, self.classes, device)) for device in devices]
            suited = [device for device, answer in answers if answer is not False]
            if any(answer is None for _, answer in answers) or not all(d.plain for d in suited):
                self._uncertain.setdefault(node, set()).add(need)
            shared = any(device.shareable for device in suited)
            known[need] = None if shared else tuple(suited)
        return known[need]
