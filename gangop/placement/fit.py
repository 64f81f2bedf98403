"""How many pods of a shape one node can take: the scheduler's filters, as a count."""

from collections.abc import Iterator

from gangop.placement import device_fit
from gangop.placement.catalog import Catalog
from gangop.placement.needs import HOSTNAME, NodeConstraints, Shape
from gangop.placement.nodes import CORDON, Node, NodeState
from gangop.placement.selectors import Taint, matches

CORDONED = "cordoned"
TAINTED = "tainted"
UNSELECTED = "outside its nodeSelector or node affinity"
UNREACHABLE = "out of reach of its claims"
OUTDATED = "without a kubelet feature that it uses"
_UNLIMITED = 1 << 20


def exclusion(constraints: NodeConstraints, node: Node) -> str | None:
    """Why the node is out of the question, however empty it is."""
    if constraints.node_selector and not matches(constraints.node_selector, node.labels):
        return UNSELECTED
    terms = constraints.node_terms
    if terms and not any(term.selects(node.name, node.labels) for term in terms):
        return UNSELECTED
    for terms in constraints.also:
        if not any(term.selects(node.name, node.labels) for term in terms):
            return UNREACHABLE
    if constraints.features and not constraints.features <= node.features:
        return OUTDATED
    if not node.taints:
        return None
    barring = [t for t in _untolerated(constraints, node) if t.effect != "PreferNoSchedule"]
    return CORDONED if CORDON in barring else TAINTED if barring else None


def appeal(constraints: NodeConstraints, node: Node) -> int:
    """Scores preferred node affinity and PreferNoSchedule, as a pinned pod skips the scoring."""
    liked = (w for w, term in constraints.preferences if term.selects(node.name, node.labels))
    return sum(liked) - 1000 * len(list(_untolerated(constraints, node)))


def _untolerated(constraints: NodeConstraints, node: Node) -> Iterator[Taint]:
    tolerations = constraints.tolerations
    return (t for t in node.taints if not any(each.tolerates(t) for each in tolerations))


def capacity(shape: Shape, state: NodeState, catalog: Catalog) -> int:
    if shape.node_constraints.missing or exclusion(shape.node_constraints, state.node):
        return 0
    requests, allocatable, most = shape.requests, state.node.allocatable, _UNLIMITED
    has_devices = bool(requests.devices or state.devices)
    for name, amount in requests.resources:
        offered = allocatable.get(name, 0)
        if offered or not catalog.class_behind(name):
            most = min(most, (offered - state.used.get(name, 0)) // amount)
        else:
            has_devices = True
    if most > 0 and (requests.ports or requests.repels or state.particular):
        most = min(most, _beside_neighbours(shape, state))
    if most > 0 and has_devices and requests.is_accelerated:
        most = device_fit.capacity(requests, state, catalog, most)
    return max(most, 0)


def _beside_neighbours(shape: Shape, state: NodeState) -> int:
    """How many pods the host ports and the anti-affinity on this node allow."""
    own, others = shape.requests, state.occupants.values()
    taken = (theirs for other in others for theirs in other.requests.ports) if own.ports else ()
    if any(port.clashes(theirs) for theirs in taken for port in own.ports):
        return 0
    if is_repelled(shape, state):
        return 0
    repels = own.repels if HOSTNAME in state.node.labels else ()
    alone = own.ports or any(term.selects(shape.namespace, dict(shape.labels)) for term in repels)
    return 1 if alone else _UNLIMITED


def is_repelled(shape: Shape, state: NodeState) -> bool:
    """Whether anti-affinity by host keeps the pod off. A node without that label is no host."""
    labels = dict(shape.labels)
    return HOSTNAME in state.node.labels and any(
        any(term.selects(other.namespace, other.labels) for term in shape.requests.repels)
        or any(term.selects(shape.namespace, labels) for term in other.requests.repels)
        for other in state.occupants.values()
    )
