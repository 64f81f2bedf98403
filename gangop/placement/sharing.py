"""Where the pods that share a claim must be, while it has yet to be allocated."""

from collections.abc import Sequence
from typing import NamedTuple

from gangop.placement.capacity import ClusterCapacity
from gangop.placement.device_needs import DeviceNeed
from gangop.placement.nodes import OWN_NAME
from gangop.placement.selectors import NodeTerm


class Bond(NamedTuple):
    label: str | None = None
    """The node label on which they must agree. None if any nodes will do."""
    is_certain: bool = True
    """False if that depends on which devices the scheduler picks."""


def bond(needs: Sequence[DeviceNeed], cluster: ClusterCapacity) -> Bond:
    """It goes by class alone, so that no tenant's selector has to be evaluated."""
    bonds = {
        _of_class(name, cluster)
        for name in {each.device_class for need in needs for each in need.alternatives}
    }
    if bonds == {Bond(OWN_NAME)} or any(_is_local(need, cluster) for need in needs):
        return Bond(OWN_NAME)
    bonds.discard(Bond())
    return Bond(is_certain=False) if len(bonds) > 1 else next(iter(bonds), Bond())


def is_on_a_node(device_class: str, cluster: ClusterCapacity) -> bool:
    """Whether some node has a device of the class to itself."""
    catalog = cluster.catalog
    return any(catalog.on_node(device_class, state) for state in cluster.nodes.values())


def _is_local(need: DeviceNeed, cluster: ClusterCapacity) -> bool:
    return all(_of_class(e.device_class, cluster) == Bond(OWN_NAME) for e in need.alternatives)


def _of_class(name: str, cluster: ClusterCapacity) -> Bond:
    pooled = cluster.catalog.in_pools(name)
    if all(device.binds_to_node for device in pooled):
        return Bond(OWN_NAME)
    if any(device.binds_to_node for device in pooled) or is_on_a_node(name, cluster):
        return Bond(is_certain=False)
    reaches = {device.reach for device in pooled}
    if len(reaches) == 1:
        return Bond()
    label, *others = set(map(_sole_label, reaches))
    return Bond(label) if label and not others else Bond(is_certain=False)


def _sole_label(reach: tuple[NodeTerm, ...] | None) -> str | None:
    """The label, if the nodes within reach are those with one value of it."""
    match reach:
        case [NodeTerm([(str(label), "In", [_])], [])]:
            return label
    return None
