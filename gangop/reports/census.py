"""Counts, node by node, the capacity for a gang's waiting pods.

The operator's message has only numbers, as it must not tell one namespace about another. This
count is made with the user's own permissions, so it can have names.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from gangop.api import names
from gangop.api.schema import Json
from gangop.api.topology import BUILT_IN_LEVELS
from gangop.operator.cache import node_parsing
from gangop.placement import fit, needs
from gangop.placement.capacity import repelled_keys
from gangop.placement.catalog import Catalog
from gangop.placement.needs import PodRequests, Shape
from gangop.placement.nodes import Node, NodeState, Occupant
from gangop.placement.selectors import Taint
from gangop.reports import objects
from gangop.reports.findings import Case
from gangop.reports.objects import label, node_of, uid_of
from gangop.reports.scene import Scene
from gangop.reports.words import natural

_IN_GROUP = names.SET_REPLICA, names.SCALING_GROUP, names.GROUP_REPLICA


class NodeFit(NamedTuple):
    """How many pods of one shape a node can take, and what keeps it from taking more."""

    node: Node
    capacity: int
    if_open: int
    """Its capacity if it were uncordoned and untainted."""
    if_empty: int
    """Its capacity if its occupants were stopped as well."""
    untolerated: tuple[Taint, ...]
    occupants: tuple[Json, ...]
    unselected: bool


class Scope(NamedTuple):
    """Pods that must be in one domain of a level. With no level, anywhere."""

    labels: tuple[tuple[str, str], ...] = ()
    level: str = ""
    key: str = ""
    indices: range | None = None
    """The pod indices, if it is one segment of a clique."""


@dataclass(frozen=True)
class Count:
    scope: Scope
    shape: Shape
    pods: Sequence[Json]
    domains: dict[str, list[NodeFit]]
    has_bound_peers: bool
    """If so, `domains` has only the one that those are in."""
    segment_size: int = 0
    """If the pods need not share a domain, but only those of each segment, its size."""
    within: str = ""
    """For segments, the domain that they must all be in."""
    elsewhere: Sequence[tuple[Sequence[NodeFit], int]] = ()
    """With bound peers, each other domain's nodes, and how many pods it lacks for them all."""

    @property
    def segments(self) -> tuple[int, int]:
        """How many segments fit, and how many wait."""
        found = sum(self.capacity(domain) // self.segment_size for domain in self.domains)
        return found, len(self.pods) // self.segment_size

    def capacity(self, domain: str) -> int:
        return sum(each.capacity for each in self.domains[domain])

    @property
    def ranking(self) -> list[str]:
        """First the domains that would be enough once emptied, and of those the most free."""

        def merit(domain: str) -> tuple[bool, int, int]:
            most = sum(each.if_empty for each in self.domains[domain])
            return most >= len(self.pods), self.capacity(domain), most

        return sorted(sorted(self.domains, key=natural), key=merit, reverse=True)

    @property
    def uncounted(self) -> list[str]:
        """The pods' own fields that the operator's fit reads, and that this count does not."""
        requests = list(map(_pod_requests, self.pods))
        fields = {
            "volumes": any(each.volumes for each in requests),
            "podAffinity": any(each.attracts for each in requests),
            "podAntiAffinity": any(each.repels_widely for each in requests),
            "topologySpreadConstraints": any(each.spreads for each in requests),
        }
        return [name for name, present in fields.items() if present]

    @property
    def is_short(self) -> bool:
        if self.segment_size:
            return self.segments[0] < self.segments[1]
        return all(self.capacity(domain) < len(self.pods) for domain in self.domains)


def take(case: Case) -> Count | None:
    """The first count that falls short, or else the first."""
    scene, first = case.scene, None
    states, residents = _states(scene)
    scopes: dict[Scope, list[Json]] = {}
    unplaced = waiting(case)
    for pod in unplaced:
        for scope in _scopes(case, pod):
            scopes.setdefault(scope, []).append(pod)
    if short := next(
        (c for c in _of_segments(case, unplaced, states, residents) if c.is_short), None
    ):
        return short
    for scope, pods in [*scopes.items(), (Scope(), unplaced)]:
        chosen = _domain_of_peers(scene, scope, states)
        for shape, alike in _by_shape(scene, pods, states):
            domains: dict[str, list[NodeFit]] = {}
            for state in states:
                value = state.node.labels.get(scope.key) if scope.key else ""
                if value is not None:
                    each = _node_fit(shape, state, residents.get(state.node.name, []))
                    domains.setdefault(value, []).append(each)
            if chosen is None:
                count = Count(scope, shape, alike, _selected(domains), False)
            else:
                own = {chosen: domains.pop(chosen)}
                peers = (p for p in _peers(scene, scope) if node_of(p))
                size = len(alike) + sum(_takes_as_much(p, shape) for p in peers)
                gaps = [(fits, size - sum(f.capacity for f in fits)) for fits in domains.values()]
                count = Count(scope, shape, alike, own, True, elsewhere=gaps)
            if count.is_short:
                return count
            first = first or count
    return first


def _selected(domains: dict[str, list[NodeFit]]) -> dict[str, list[NodeFit]]:
    """Without the domains that the pods' selector rules out, unless it rules out all."""
    kept = {name: fits for name, fits in domains.items() if not all(f.unselected for f in fits)}
    return kept or domains


def _of_segments(
    case: Case,
    unplaced: Sequence[Json],
    states: Sequence[NodeState],
    residents: Mapping[str, Sequence[Json]],
) -> Iterator[Count]:
    """For each clique, a count for each segment that has a domain, and one for all the others."""
    scene, cliques = case.scene, dict[Scope, dict[int, list[Json]]]()
    for pod in unplaced:
        if scope := _segment(scene, pod):
            assert scope.indices
            segments = cliques.setdefault(scope._replace(indices=None), {})
            segments.setdefault(scope.indices.start, []).append(pod)
    labels = {state.node.name: state.node.labels for state in states}
    bound = (p for p in case.pods if cliques and objects.is_live(p) and node_of(p) in labels)
    settled = {s: labels[node_of(p)].get(s.key) for p in bound if (s := _segment(scene, p))}
    for whole, segments in cliques.items():
        pods = next(iter(segments.values()))
        shape, _ = next(_by_shape(scene, pods, states))
        domains, free = dict[str, list[NodeFit]](), list[list[Json]]()
        for state in (each for each in states if whole.key in each.node.labels):
            each = _node_fit(shape, state, residents.get(state.node.name, []))
            domains.setdefault(state.node.labels[whole.key], []).append(each)
        for own in segments.values():
            if (scope := _segment(scene, own[0])) and (value := settled.get(scope)):
                yield Count(scope, shape, own, {value: domains[value]}, True)
            else:
                free.append(own)
        if size := max(map(len, free), default=0):
            alike = [pod for own in free if len(own) == size for pod in own]
            count = Count(whole, shape, alike, _selected(domains), False, size)
            outer = [*_scopes(case, pods[0])][-1:]
            yield _in_best_domain(scene, count, outer[0], states) if outer else count


def _in_best_domain(scene: Scene, count: Count, outer: Scope, states: Sequence[NodeState]) -> Count:
    """The count within the one domain of the outer scope that has room for the most segments."""
    chosen, parts = _domain_of_peers(scene, outer, states), dict[str, dict[str, list[NodeFit]]]()
    for domain, fits in count.domains.items():
        for each in fits:
            if (value := each.node.labels.get(outer.key)) and chosen in (None, value):
                parts.setdefault(value, {}).setdefault(domain, []).append(each)
    counts = (
        replace(count, domains=own, within=f"{outer.level} domain {v}") for v, own in parts.items()
    )
    return max(counts, key=lambda each: each.segments, default=count)


def _segment(scene: Scene, pod: Json) -> Scope | None:
    constraint = scene.part("cliques", label(pod, names.CLIQUE)).get("topologyConstraint") or {}
    written, index = constraint.get("segments"), label(pod, names.POD_INDEX)
    if not (written and written["pack"] in scene.levels and index.isdecimal()):
        return None
    first = int(index) - int(index) % written["size"]
    own = tuple((key, label(pod, key)) for key in (*_IN_GROUP, names.CLIQUE))
    indices = range(first, first + written["size"])
    return Scope(own, written["pack"], scene.levels[written["pack"]], indices)


def _is_quorum(case: Case) -> bool:
    """Whether the pods of a whole ComputeDomain found no capacity, and not just this gang's."""
    return case.details.kind == "ComputeDomain"


def waiting(case: Case) -> list[Json]:
    """The pods that have to fit at once."""
    gang = case.gang
    if gang is None:
        return []
    live = list(filter(objects.is_live, case.pods))
    unbound = [pod for pod in live if not node_of(pod)]
    quorum = next((each for each in gang.compute_domains if each.blocking), None)
    if quorum and _is_quorum(case):
        own = {_domains(pod) for pod in unbound} - {""}
        peers = (pod for pod in case.scene.pods() if objects.is_live(pod) and not node_of(pod))
        members = [pod for pod in peers if _domains(pod) in own]
        return members[: max(quorum.required_nodes - quorum.scheduled_nodes, 1)]
    minimums = {names.join(c.group, c.group_replica, c.name): c.minimum for c in gang.spec.cliques}
    lacking = Counter(minimums)
    lacking.subtract(objects.clique_of(pod) for pod in live if node_of(pod))
    minimum = []
    for pod in unbound:
        if lacking[objects.clique_of(pod)] > 0:
            lacking[objects.clique_of(pod)] -= 1
            minimum.append(pod)
    return minimum or unbound


def _domains(pod: Json) -> str:
    return objects.annotation(pod, names.COMPUTE_DOMAINS)


def _keeps_to_one_rack(case: Case) -> bool:
    """A ComputeDomain that is larger than every NVLink domain may span them."""
    labels = (label(node, BUILT_IN_LEVELS["nvlink"]) for node in case.scene.all("Node"))
    racks = Counter(filter(None, labels))
    domains = case.gang.compute_domains if case.gang else ()
    size = max((each.required_nodes for each in domains if each.blocking), default=0)
    spans = len(racks) > 1 and size > max(racks.values()) and not case.details.topology_level
    return bool(racks) and not spans


def _scopes(case: Case, pod: Json) -> Iterator[Scope]:
    scene = case.scene
    nvlink = BUILT_IN_LEVELS["nvlink"]
    if _is_quorum(case) and _keeps_to_one_rack(case):
        yield Scope(((names.COMPUTE_DOMAINS, _domains(pod)),), "nvlink", nvlink)
    for part, keys in (
        (scene.template, _IN_GROUP[:1]),
        (scene.part("podCliqueScalingGroups", objects.group_of(pod)), _IN_GROUP),
        (scene.part("cliques", label(pod, names.CLIQUE)), (*_IN_GROUP, names.CLIQUE)),
    ):
        constraint = part.get("topologyConstraint") or {}
        level = (constraint.get("pack") or {}).get("required") or constraint.get("packDomain")
        if level and level in scene.levels:
            yield Scope(tuple((key, label(pod, key)) for key in keys), level, scene.levels[level])


def _takes_as_much(pod: Json, shape: Shape) -> bool:
    """Roughly, as the planner checks what follows from it."""
    return _pod_requests(pod).is_accelerated == shape.requests.is_accelerated


def _peers(scene: Scene, scope: Scope) -> Iterator[Json]:
    def value(pod: Json, key: str) -> str:
        return _domains(pod) if key == names.COMPUTE_DOMAINS else label(pod, key)

    peers = (p for p in scene.pods() if all(value(p, key) == v for key, v in scope.labels))
    return filter(objects.is_live, peers)


def _domain_of_peers(scene: Scene, scope: Scope, states: Sequence[NodeState]) -> str | None:
    homes = set(map(node_of, _peers(scene, scope)))
    values = (state.node.labels.get(scope.key) for state in states if state.node.name in homes)
    return next(filter(None, values), None)


def _pod_requests(pod: Json) -> PodRequests:
    meta, held = pod["metadata"], needs.resource_requests(pod["spec"], pod.get("status"))
    found = needs.pod_requests(pod["spec"], meta["namespace"], meta.get("labels"))
    ports = found.ports + (needs.CHANNEL,) * objects.in_compute_domain(pod)
    return found._replace(resources=tuple(sorted(held.items())), ports=ports)


def _by_shape(
    scene: Scene, pods: Sequence[Json], states: Sequence[NodeState]
) -> Iterator[tuple[Shape, list[Json]]]:
    others = (each.requests for s in states if s.particular for each in s.occupants.values())
    repelling = {rule.key for each in others for term in each.repels for rule in term.selector}
    declared = any(state.node.features for state in states)
    shapes: dict[Shape, list[Json]] = {}
    for pod in pods:
        spec = pod["spec"]
        # gangop pins a pod to one node as it lifts the gate, which would rule out all the others.
        if names.GATE not in objects.gates(pod):
            spec = spec | {"affinity": scene.written_spec(pod).get("affinity")}
        requests = _pod_requests(pod)
        constraints, read = needs.node_constraints(spec), {*repelling, *repelled_keys(requests)}
        if not declared:
            constraints = constraints._replace(features=frozenset())
        labels = tuple(sorted(p for p in pod["metadata"]["labels"].items() if p[0] in read))
        shape = Shape(requests, constraints, scene.namespace, labels)
        shapes.setdefault(shape, []).append(pod)
    # A leader and its workers may each fit, and still want the same GPUs. So they are first counted
    # together, by the requests that they all have.
    with_gpus = [shape for shape in shapes if shape.requests.is_accelerated]
    if len(with_gpus) > 1 and len({shape.node_constraints for shape in with_gpus}) == 1:
        least = Counter(dict(with_gpus[0].requests.resources))
        for shape in with_gpus:
            least &= Counter(dict(shape.requests.resources))
        requests = PodRequests(tuple(sorted(least.items())))
        common = Shape(requests, with_gpus[0].node_constraints, scene.namespace)
        yield common, [pod for shape in with_gpus for pod in shapes[shape]]
    yield from sorted(shapes.items(), key=lambda each: not each[0].requests.is_accelerated)


def _states(scene: Scene) -> tuple[list[NodeState], dict[str, list[Json]]]:
    nodes = (node_parsing.node(raw, None).node for raw in scene.all("Node"))
    states = {node.name: NodeState(node) for node in nodes}
    residents: dict[str, list[Json]] = {}
    for pod in scene.bound_pods:
        meta = pod["metadata"]
        takes_capacity = not (objects.has_ended(pod) or names.PLACEHOLDER in meta.get("labels", ()))
        if takes_capacity and (state := states.get(node_of(pod))):
            occupant = Occupant(_pod_requests(pod), meta["namespace"], meta.get("labels") or {})
            state.add(meta["uid"], occupant)
            residents.setdefault(node_of(pod), []).append(pod)
    return [states[name] for name in sorted(states, key=natural)], residents


def _node_fit(shape: Shape, state: NodeState, residents: Sequence[Json]) -> NodeFit:
    def capacity(of: NodeState) -> int:
        return fit.capacity(shape, of, Catalog())

    node, opened = state.node, state.copy()
    opened.node = node._replace(taints=())
    tolerations = shape.node_constraints.tolerations
    hard = (taint for taint in node.taints if taint.effect != "PreferNoSchedule")
    untolerated = tuple(t for t in hard if not any(each.tolerates(t) for each in tolerations))
    movable = [pod for pod in residents if not _is_daemon(pod)]
    if_open, if_empty = capacity(opened), capacity(opened.without(map(uid_of, movable)))
    # Pods without GPUs are named only if stopping those with GPUs would free less.
    large = [pod for pod in movable if state.occupants[uid_of(pod)].requests.is_accelerated]
    to_stop = large if capacity(opened.without(map(uid_of, large))) == if_empty else movable
    occupants = tuple(to_stop) if if_empty > if_open else ()
    unselected = fit.exclusion(shape.node_constraints, opened.node) == fit.UNSELECTED
    return NodeFit(node, capacity(state), if_open, if_empty, untolerated, occupants, unselected)


def _is_daemon(pod: Json) -> bool:
    owners = pod["metadata"].get("ownerReferences", ())
    return any(each["kind"] in ("DaemonSet", "Node") for each in owners)
