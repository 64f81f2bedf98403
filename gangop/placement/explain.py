"""Says in numbers why a request does not fit. It names nothing of any other namespace."""

from collections import Counter
from collections.abc import Hashable, Iterator, Sequence

from gangop.placement import bounds, device_fit, explain_rules, fit, pools, search, segments
from gangop.placement.admission import Denial
from gangop.placement.bounds import Shortfall
from gangop.placement.keys import TrialPod
from gangop.placement.needs import CHANNEL, HOSTNAME, MILLI, Shape
from gangop.placement.nodes import OWN_NAME, Node, NodeState
from gangop.placement.query import DomainConstraint, SearchItem, Shared, with_shared_domains
from gangop.placement.trial import Trial

MOST_CONSTRAINTS_LOOKED_AT = 20
_REMEDY = "Add or free nodes, or ask for less"
_TOO_SMALL = "Add larger nodes, or ask for less"


def shortage(trial: Trial, items: Sequence[SearchItem]) -> Denial:
    """A denial that gives the numbers of the first shortage that it finds, and a remedy."""
    denial = _first_shortage(trial, items)
    return denial._replace(needs_larger_nodes=denial.shortage.endswith(_TOO_SMALL))


def _first_shortage(trial: Trial, items: Sequence[SearchItem]) -> Denial:
    absent = filter(None, (item.shape.node_constraints.missing for item in items))
    if missing := min(absent, key=lambda each: each.lacks_nodes, default=None):
        what = f"needs the {missing.kind} {missing.name}, which {missing.trouble}"
        return Denial(what, missing=missing, lacks_nodes=missing.lacks_nodes)
    for need in (need for item in items for need in item.shape.requests.devices):
        if need.device_class not in trial.cluster.catalog.classes:
            remedy = "Install its driver, or correct the name"
            name = need.device_class
            return Denial(f"needs the DeviceClass {name}, which does not exist. {remedy}")
    if words := explain_rules.impossible(trial, items):
        return Denial(words)
    required: dict[Hashable, tuple[DomainConstraint, list[SearchItem]]] = {}
    for item in map(with_shared_domains, items):
        for constraint in item.constraints:
            if constraint.required:
                required.setdefault(constraint.id, (constraint, []))[1].append(item)
    for constraint, constrained in list(required.values())[:MOST_CONSTRAINTS_LOOKED_AT]:
        if words := _of_constraint(trial, constraint, bounds.by_shape(constrained)):
            level = None if isinstance(constraint.id, Shared) else constraint.level
            return Denial(words, level=level, lacks_nodes=True)
    everywhere = list(trial.cluster.nodes)
    around = [each for each in required.values() if not each[0].is_segment]
    for outer, inside in (None, list(items)), *around[:MOST_CONSTRAINTS_LOOKED_AT]:
        if denial := _of_segments(trial, outer, segments.of(inside)):
            return denial
    if short := bounds.shortfall(trial, bounds.by_shape(items), everywhere):
        selector = () if isinstance(short.of, str) else short.of.node_constraints.node_selector
        words = _describe(trial, short, everywhere, "", "the cluster has")
        # No new node has the name of one that is full.
        return Denial(words, lacks_nodes=all(each.key != HOSTNAME for each in selector))
    for shape, needed in bounds.by_shape(items).items():
        if trial.cluster.catalog.draws_on_a_pool(shape.requests):
            counts = trial.capacities(shape).items()
            nodes = [name for name, count in counts for _ in range(min(count, needed))]
            if (found := len(pools.PoolAllocator(trial).fill(shape, nodes, needed))) < needed:
                return Denial(
                    f"needs {needed} pods{_asks(shape)}; the nodes and the pools that they share "
                    f"have enough for {found}. Add devices to a pool, or ask for less"
                )
    if words := explain_rules.at_fault(trial, items):
        return Denial(words, lacks_nodes=True)
    levels = sorted({constraint.level for constraint, _ in required.values()})
    rule = f", under their constraints on {' and '.join(levels)}" if levels else ""
    pods = sum(item.size for item in items)
    wanted = f"needs capacity for {pods} pods at once{rule}"
    if len(items) * len(everywhere) > search.MOST_WORK:
        return Denial(f"{wanted}; its {len(items)} parts are too many to search. Use fewer cliques")
    return Denial(f"{wanted}; each part fits, but not all together. {_REMEDY}", lacks_nodes=True)


def _of_constraint(trial: Trial, constraint: DomainConstraint, load: Counter[Shape]) -> str | None:
    domains = dict(trial.cluster.domains(constraint.label))
    if constraint.lenient and domains.keys() <= {None}:
        return None
    if not constraint.lenient:
        domains.pop(None, None)
    if constraint.value is not None:
        candidates = [domains.get(constraint.value, [])]
        peers = "the rest of its segment is" if constraint.is_segment else "its peers are"
        where = f" in the {constraint.level} domain {constraint.value}, where {peers}"
        whose = "it has"
    else:
        candidates = [nodes for value, nodes in domains.items() if value not in constraint.taken]
        where, whose = f" in one {constraint.level} domain", "the best has"
        where = " on one node" if constraint.label == OWN_NAME else where
        where += " for each segment" if constraint.is_segment else ""
        where += " that no other replica has" if constraint.family else ""
        where += ", as its pods share a claim" if isinstance(constraint.id, Shared) else ""
    if not domains and not candidates:
        label = constraint.label
        return f"needs capacity{where}; no node has the label {label}. Label the nodes, or add some"
    if not candidates:
        return (
            f"needs capacity{where}; all {len(domains)} are taken. Add nodes in another "
            f"{constraint.level} domain, lower replicas, or use spread.preferred"
        )
    shorts = []
    for nodes in candidates:
        if (short := bounds.shortfall(trial, load, nodes)) is None:
            return None
        shorts.append((short, nodes))

    def merit(short: Shortfall, nodes: Sequence[str]) -> tuple[float, bool, int]:
        """A domain that the pods' selector rules out says nothing of why they do not fit."""
        rules = [shape.node_constraints for shape in load]
        causes = (fit.exclusion(each, trial.state(n).node) for n in nodes for each in rules)
        return short.found / short.needed, any(c != fit.UNSELECTED for c in causes), len(nodes)

    short, nodes = max(shorts, key=lambda each: merit(*each))
    return _describe(trial, short, nodes, where, whose)


def _of_segments(
    trial: Trial, outer: DomainConstraint | None, own: Sequence[segments.Segment]
) -> Denial | None:
    """Why the segments fit in no domain of the constraint around them, or with None, nowhere."""
    if not own:
        return None
    candidates, whose = [list(trial.cluster.nodes)], "the cluster"
    if outer and outer.value is not None:
        candidates = [trial.cluster.domains(outer.label).get(outer.value, [])]
        whose = f"the {outer.level} domain {outer.value}, where its peers are,"
    elif outer:
        domains = trial.cluster.domains(outer.label).items()
        candidates = [n for v, n in domains if v not in outer.taken and (v or outer.lenient)]
        whose = f"the best {outer.level} domain"
    shorts = [segments.shortfall(trial, own, nodes) for nodes in candidates]
    if not shorts or not all(shorts):
        return None
    segment, needed, found, free = max(filter(None, shorts), key=lambda each: each.found)
    assert segment.shape
    counts, level = sorted(filter(None, free.values()), reverse=True), segment.constraint.level
    listed = ", ".join([*map(str, counts[:8]), *["..."] * (len(counts) > 8)]) or "0"
    what = f"{needed} segment{'s' * (needed > 1)} of {segment.size} pod{'s' * (segment.size > 1)}"
    return Denial(
        f"needs {what}{_asks(segment.shape)}, each in one {level} domain; {whose} has capacity "
        f"for {found} (pods that fit in each domain: {listed}). {_REMEDY}",
        level=level,
        lacks_nodes=True,
    )


def _describe(trial: Trial, short: Shortfall, nodes: Sequence[str], where: str, whose: str) -> str:
    if isinstance(short.of, str):
        needed, found = _amount(short.of, short.needed), _amount(short.of, short.found)
        return f"needs {needed} {short.of} in all{where}; {whose} {found} free. {_REMEDY}"
    shape, catalog = short.of, trial.cluster.catalog
    states = [trial.state(name) for name in nodes]
    when_empty: dict[str, int] = {}
    for state in states:
        catalog.checkpoint()
        when_empty[state.node.name] = fit.capacity(shape, state.without(state.occupants), catalog)
    causes = Counter(_causes(trial, shape, when_empty))
    detail = ", ".join(f"{count} {cause}" for cause, count in sorted(causes.most_common(6)))
    plural = "" if short.needed == 1 else "s"
    if max(when_empty.values(), default=0) <= 1:
        what, unit = f"{short.needed} node{plural}", ""
    else:
        what, unit = f"capacity for {short.needed} pod{plural}", "nodes: "
        whose += " capacity for"
    tail = f" ({unit}{detail})" if detail else ""
    remedy = next(filter(None, map(explain_rules.REMEDIES.get, sorted(causes))), _REMEDY)
    if not any(when_empty.values()) and _are_too_small(trial, shape):
        remedy = _TOO_SMALL
    return f"needs {what}{_asks(shape)}{where}; {whose} {short.found}{tail}. {remedy}"


def _are_too_small(trial: Trial, shape: Shape) -> bool:
    """Whether no node that the pods select has what one of them requests."""
    nodes = (state.node for state in trial.cluster.nodes.values())
    own = [n for n in nodes if fit.exclusion(shape.node_constraints, n) != fit.UNSELECTED]
    asked = shape.requests.resources
    lacks = [[has for k, v in asked if (has := n.allocatable.get(k, 0)) < v] for n in own]
    # If all have none of it, the resource's name or its driver is at fault, and not their size.
    return all(lacks) and any(map(any, lacks))


def _causes(trial: Trial, shape: Shape, when_empty: dict[str, int]) -> Iterator[str]:
    """For each node that takes fewer pods than it might, the words that say why."""
    capacities = trial.capacities(shape)
    for name, most in when_empty.items():
        trial.cluster.catalog.checkpoint()
        state = trial.state(name)
        if not most:
            cause = fit.exclusion(shape.node_constraints, state.node)
            cause = cause or _mismatch(trial, shape, state.without(state.occupants))
            yield cause or _lack(shape, state.node)
        elif capacities.get(name, 0) < most and (
            words := explain_rules.on_node(trial, shape, name)
        ):
            yield words
        elif not capacities.get(name) and (words := _mismatch(trial, shape, state)):
            yield f"{words} among those that are free"
        elif capacities.get(name, 0) < most:
            foreign = [u for u, o in state.occupants.items() if o.namespace != shape.namespace]
            alone = fit.capacity(shape, state.without(foreign), trial.cluster.catalog)
            held = (key for key in state.occupants if isinstance(key, TrialPod))
            if fit.capacity(shape, state.without(held), trial.cluster.catalog) == most:
                yield "kept for a gang that has waited longer"
            else:
                yield "used by another namespace" if alone == most else "used in this namespace"


def _mismatch(trial: Trial, shape: Shape, state: NodeState) -> str | None:
    return device_fit.mismatch(shape.requests, state, trial.cluster.catalog)


def _lack(shape: Shape, node: Node) -> str:
    for name, amount in sorted(shape.requests.resources, key=lambda item: "/" not in item[0]):
        if (offered := node.allocatable.get(name, 0)) < amount:
            return f"with only {_amount(name, offered)} {name}" if offered else f"without {name}"
    return "without enough such devices"


def _asks(shape: Shape) -> str:
    requests = shape.requests
    amounts = [(name, amount) for name, amount in requests.resources if name != "pods"]
    amounts.sort(key=lambda item: "/" not in item[0])
    parts = [f"{_amount(name, amount)} {name}" for name, amount in amounts]
    if CHANNEL not in requests.ports or len(requests.devices) > 1:
        numbers = Counter[str]()
        for need in requests.devices:
            numbers[need.device_class] += need.number
        parts += (f"{number} {name}" for name, number in numbers.items())
    parts += (f"host port {port.number}" for port in requests.ports if port != CHANNEL)
    if not parts and CHANNEL in requests.ports:
        parts.append("a ComputeDomain channel")
    return f" with {', '.join(parts)}" if parts else ""


def _amount(resource: str, thousandths: int) -> str:
    value = thousandths / MILLI
    if resource.startswith(("memory", "ephemeral-storage", "hugepages-")) and value >= 2**20:
        unit, size = ("Gi", 2**30) if value >= 2**30 else ("Mi", 2**20)
        return f"{round(value / size, 2):.10g}{unit}"
    return f"{value:.10g}"
