"""Finds volumes that no node in service can reach, such as a local one on a dead node."""

from collections.abc import Iterator, Sequence

from gangop.operator.cache.volumes import PersistentVolume
from gangop.placement.capacity import ClusterCapacity
from gangop.placement.nodes import DRAINS, Node
from gangop.placement.selectors import HOSTNAME, Toleration
from gangop.placement.storage import Terms
from gangop.planning.model.volumes import OUT_OF_SERVICE

_DOWN = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable", OUT_OF_SERVICE)


def trouble(
    cluster: ClusterCapacity, volume: PersistentVolume, tolerations: Sequence[Toleration]
) -> str | None:
    """Words that follow "the claim, which"."""
    if (down := _barred(cluster, volume, tolerations, _DOWN)) is None:
        return None
    where, remedy = "where the cluster has no node", "Add a node there"
    if len(down) == 1:
        where, remedy = f"on the node {min(down)}, and that node is down", "Bring it back"
    elif down:
        where, remedy = f"where all {len(down)} nodes are down", "Bring one back"
    last_resort = "or give up the data by deleting the claim"
    return f"has its volume {volume.name} {where}. {remedy}, {last_resort}"


def is_local(volume: PersistentVolume) -> bool:
    """Whether it names its nodes, so that no new one would reach it."""
    terms = volume.volume.terms
    return all(term.fields or any(each.key == HOSTNAME for each in term.labels) for term in terms)


def is_stranded(
    cluster: ClusterCapacity, volume: PersistentVolume, tolerations: Sequence[Toleration]
) -> bool:
    return _barred(cluster, volume, tolerations, (*_DOWN, *DRAINS)) is not None


def _barred(
    cluster: ClusterCapacity,
    volume: PersistentVolume,
    tolerations: Sequence[Toleration],
    keys: Sequence[str],
) -> set[str] | None:
    """The nodes that reach the volume, if every one has a taint with such a key."""
    if not volume.volume.terms:
        return None
    barred: set[str] = set()
    for node in _in_reach(cluster, volume.volume.terms):
        taints = (taint for taint in node.taints if taint.key in keys)
        if all(any(each.tolerates(taint) for each in tolerations) for taint in taints):
            return None
        barred.add(node.name)
    return barred


def _in_reach(cluster: ClusterCapacity, terms: Terms) -> Iterator[Node]:
    for term in terms:
        listed = next((each for each in term.labels if each.operator == "In"), None)
        by_value = cluster.domains(listed.key) if listed else {}
        near = (n for v in listed.values for n in by_value.get(v, ())) if listed else cluster.nodes
        nodes = (cluster.nodes[name].node for name in near)
        yield from (node for node in nodes if term.selects(node.name, node.labels))
