"""Says which volume, or which rule about other pods, keeps a request from fitting."""

from collections.abc import Callable, Sequence
from typing import Any

from gangop.placement import bounds, fit, search, storage
from gangop.placement.needs import PodRequests, Shape
from gangop.placement.query import SearchItem
from gangop.placement.trial import Trial

_REPELLED = "ruled out by pod anti-affinity"
_NO_VOLUMES = "short of volumes for its claims"
# For the causes that just any new node would not cure.
REMEDIES = {
    fit.UNREACHABLE: "Add or free nodes within reach of its claims, or ask for less",
    _NO_VOLUMES: "Add volumes, free the nodes that have some, or ask for less",
    _REPELLED: "Add or free nodes away from those pods, relax the rule, or ask for less",
}
_Words = Callable[[Trial, Shape, int], str]


def impossible(trial: Trial, items: Sequence[SearchItem]) -> str | None:
    """What no change of the nodes would cure."""
    load, around = bounds.by_shape(items), trial.neighbours
    for shape, count in load.items():
        rules = around.rules(shape)
        for need in (each for each in shape.requests.storage if each.one_pod):
            users = sum(n for other, n in load.items() if need in other.requests.storage)
            taken = any(b.gauge.total for b in rules.bars if b.gauge.probe.volume == need.id)
            what = f"needs the ReadWriteOncePod claim {need.id.partition('/')[2]}"
            if users > 1:
                return f"{what} for {users} pods, and only one can have it. Give each its own"
            if taken:
                return f"{what}, which another pod has. Stop that pod, or use another claim"
        if rules.draws and not any(gauge.total for gauge in rules.draws):
            trial.cluster.catalog.checkpoint()
            if not any(around.counts(rules.draws[0].probe, other) for other in load):
                return (
                    f"needs {_pods(count)} near others by pod affinity, and no such pod is on a "
                    f"node with the label {_keys(shape, 'attracts')}. Start one, or correct "
                    "the affinity"
                )
    return None


def on_node(trial: Trial, shape: Shape, name: str) -> str | None:
    """Why the node takes fewer pods than its resources allow, if it does."""
    state, rules = trial.state(name), trial.neighbours.rules(shape)
    needs, most = shape.requests.storage, fit.capacity(shape, state, trial.cluster.catalog)
    if not most:
        return _REPELLED if fit.is_repelled(shape, state) else None
    if storage.supplied(needs, state.node, trial.cluster.offers, most) < most:
        return _NO_VOLUMES
    if storage.attachable(needs, state, most) < most:
        return "unable to attach more volumes"
    for gauge in (*rules.draws, *(skew.gauge for skew in rules.skews)):
        if gauge.label not in state.node.labels:
            return f"without the label {gauge.label}"
    if any(gauge.total and not gauge.at(name) for gauge in rules.anchors):
        return fit.UNREACHABLE
    if (left := rules.limit(name, most)) < most:
        return "limited by pod anti-affinity" if left else _REPELLED
    return None


def at_fault(trial: Trial, items: Sequence[SearchItem]) -> str | None:
    """The first kind of rule without which the pods would fit."""
    load, dropped = bounds.by_shape(items), dict[str, Any]()
    for field, words in _KINDS.items():
        ruled = [shape for shape in load if getattr(shape.requests, field)]
        if not ruled:
            continue
        dropped[field] = ()
        relaxed = [_with(item, item.shape.requests._replace(**dropped)) for item in items]
        if search.place(trial, relaxed):
            return words(trial, ruled[0], sum(load[shape] for shape in ruled))
    return None


def _with(item: SearchItem, requests: PodRequests) -> SearchItem:
    return item._replace(shape=item.shape._replace(requests=requests))


def _pods(count: int) -> str:
    return "1 pod" if count == 1 else f"{count} pods"


def _keys(shape: Shape, field: str) -> str:
    return " and ".join(dict.fromkeys(term.key for term in getattr(shape.requests, field)))


def _spread(trial: Trial, shape: Shape, count: int) -> str:
    open_nodes, parts = trial.capacities(shape), []
    for spread, gauge, _ in trial.neighbours.rules(shape).skews:
        roomy = len({gauge.domains.get(name) for name in open_nodes})
        few = f", and minDomains is {spread.min_domains}" if gauge.size < spread.min_domains else ""
        parts.append(
            f"{gauge.label} with a maxSkew of {spread.max_skew} "
            f"({roomy} of {gauge.size} domains have capacity{few})"
        )
    return (
        f"needs {_pods(count)} spread over {' and '.join(parts)}; the free nodes are too uneven. "
        "Add or free nodes in the emptiest domains, or relax topologySpreadConstraints"
    )


def _apart(trial: Trial, shape: Shape, count: int) -> str:
    label, nodes = shape.requests.repels_widely[0].key, trial.cluster.nodes
    roomy = len({nodes[name].node.labels.get(label) for name in trial.capacities(shape)})
    return (
        f"needs {_pods(count)} kept apart by pod anti-affinity on {_keys(shape, 'repels_widely')}; "
        f"too few domains have capacity ({roomy}). Add nodes in another, or relax the anti-affinity"
    )


def _near(trial: Trial, shape: Shape, count: int) -> str:
    return (
        f"needs {_pods(count)} in the same {_keys(shape, 'attracts')} as the pods that their "
        "affinity selects; there is too little capacity there, or each would wait for another. "
        "Add or free nodes there, or relax the pod affinity"
    )


def _volumes(trial: Trial, shape: Shape, count: int) -> str:
    classes = sorted({n.unbound.traits.storage_class for n in shape.requests.storage if n.unbound})
    named = f" of the StorageClass {' and '.join(classes)}" if classes else ""
    return (
        f"needs volumes{named} for {_pods(count)}; too few are free, or can be made or attached, "
        "where nodes have capacity. Add storage, or ask for less"
    )


_KINDS: dict[str, _Words] = {
    "spreads": _spread,
    "repels_widely": _apart,
    "attracts": _near,
    "storage": _volumes,
}
