"""Enters ResourceSlices, DeviceClasses, taint rules and allocations into the cluster's capacity."""

from collections.abc import Callable, Hashable, Iterable

from gangop.placement import slices
from gangop.placement.capacity import ClusterCapacity
from gangop.placement.devices import Device, DeviceClass, DeviceId, Holding, PoolId
from gangop.placement.slices import SliceSpec, TaintRule


class Inventory:
    def __init__(self, cluster: ClusterCapacity) -> None:
        self._cluster, self._catalog = cluster, cluster.catalog
        self._provisional: dict[str, frozenset[str]] = {}
        self._rules: dict[Hashable, TaintRule] = {}
        self._slices: dict[PoolId, dict[str, SliceSpec]] = {}
        self._nodes: dict[PoolId, frozenset[str]] = {}
        """The nodes on which each pool has devices. An empty name stands for several."""
        self._devices: dict[str, dict[PoolId, tuple[Device, ...]]] = {}

    def set_slice(self, pool: PoolId, name: str, spec: SliceSpec | None) -> None:
        known = self._slices.setdefault(pool, {})
        known.pop(name, None)
        if spec:
            known[name] = spec
        if not known:
            del self._slices[pool]
        self._publish(pool)

    def set_rule(self, key: Hashable, rule: TaintRule | None) -> None:
        changed = [each for each in (self._rules.pop(key, None), rule) if each]
        if rule:
            self._rules[key] = rule
        self._publish_where(lambda pool: any(each.covers(pool) for each in changed))

    def set_class(self, name: str, device_class: DeviceClass | None) -> None:
        self._catalog.set_class(name, device_class)
        rules = [rule for rule in self._rules.values() if rule.device_class == name]
        self._publish_where(lambda pool: any(each.covers(pool) for each in rules))
        self._cluster.touch_all()

    def set_claim(
        self,
        uid: str,
        holdings: Iterable[Holding],
        users: frozenset[str],
        provisional: bool = False,
    ) -> None:
        """A provisional claim has placeholders, which will be swapped for the real devices."""
        before = self._provisional.pop(uid, frozenset[str]())
        if provisional:
            self._provisional[uid] = users
        if provisional or before:
            self._catalog.provisional = frozenset[str]().union(*self._provisional.values())
        changed, pods = self._catalog.set_claim(uid, () if provisional else tuple(holdings), users)
        homes = self._cluster.homes
        nodes = {node for device in changed for node in self._nodes.get(device[:2], ())}
        if "" in nodes:
            self._cluster.touch_all()
        for node in nodes | {homes[pod] for pod in pods | before if pod in homes}:
            if node in self._cluster.nodes:
                self._cluster.touch(node)

    def device(self, identity: DeviceId) -> Device | None:
        specs = list(self._slices.get(identity[:2], {}).values())
        return next((each for spec in specs for each in spec.devices if each.id == identity), None)

    def _publish_where(self, is_concerned: Callable[[PoolId], bool]) -> None:
        for pool in filter(is_concerned, self._slices):
            self._publish(pool)

    def _publish(self, pool: PoolId) -> None:
        rules = [rule for rule in self._rules.values() if rule.covers(pool)]
        by_node = slices.pool_devices(self._slices.get(pool, {}), rules, self._catalog.classes)
        before = self._nodes.pop(pool, frozenset[str]())
        if by_node:
            self._nodes[pool] = frozenset(by_node)
        self._catalog.set_partitions(
            pool, [d for each in by_node.values() for d in each if d.draws]
        )
        for node in before | by_node.keys():
            pools = self._devices.setdefault(node, {})
            if pools.get(pool) == by_node.get(node):
                continue
            pools.pop(pool, None)
            if node in by_node:
                pools[pool] = by_node[node]
            if not pools:
                del self._devices[node]
            self._set_devices(node, pools)

    def _set_devices(self, node: str, pools: dict[PoolId, tuple[Device, ...]]) -> None:
        # The scheduler leaves pools with binding conditions until last.
        order = sorted(pools, key=lambda pool: (any(d.has_conditions for d in pools[pool]), pool))
        devices = tuple(device for pool in order for device in pools[pool])
        self._catalog.forget_matches(node)
        if node:
            self._cluster.state(node).devices = devices
            self._cluster.touch(node)
        else:
            self._catalog.pooled = devices
            self._cluster.touch_all()
