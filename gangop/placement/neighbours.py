"""The rules about other pods that reach beyond one node, as they stand in a trial."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from gangop.placement.capacity import ClusterCapacity
from gangop.placement.needs import NodeConstraints, Shape
from gangop.placement.nodes import NodeState, adjust, occupant_of
from gangop.placement.pod_rules import Spread
from gangop.placement.probes import EVERYWHERE, Probe, Scope
from gangop.placement.selectors import PodTerm


class Gauge:
    """How many occupants a probe selects in each domain. It follows the trial's changes."""

    def __init__(self, around: "Neighbours", probe: Probe, scope: Scope) -> None:
        self.probe, self.label, self._around = probe, scope.label, around
        self.domains, self.size = around.cluster.layout(scope)
        self._by_node: dict[str, int] = {}
        self._by_domain = Counter[str]()
        self._levels = Counter({0: self.size} if self.size else {})  # Domains by their counts.
        self._total, self._seen = 0, len(around.log)
        for name, count in around.cluster.tally(probe).items():
            self._set(name, count)
        for name in around.states:
            self._recount(name)

    def at(self, node: str) -> int:
        """The count in the node's domain."""
        self._follow()
        domain = self.domains.get(node)
        return 0 if domain is None else self._by_domain[domain]

    @property
    def total(self) -> int:
        self._follow()
        return self._total

    @property
    def least(self) -> int:
        self._follow()
        return min(self._levels, default=0)

    def _follow(self) -> None:
        log = self._around.log
        if self._seen < len(log):
            for name in set(log[self._seen :]):
                self._recount(name)
            self._seen = len(log)

    def _recount(self, name: str) -> None:
        around = self._around
        self._set(name, self.probe.tally(around.states[name], around.cluster.namespaces))

    def _set(self, name: str, count: int) -> None:
        domain, step = self.domains.get(name), count - self._by_node.get(name, 0)
        if domain is not None and step:
            self._by_node[name] = count
            adjust(self._levels, [self._by_domain[domain]], -1)
            self._by_domain[domain] += step
            self._levels[self._by_domain[domain]] += 1
            self._total += step


class Bar(NamedTuple):
    """Keeps a pod out of each domain in which the gauge counts any."""

    gauge: Gauge
    own: bool
    """Whether the gauge counts the pod itself, so that a domain takes only one."""


class Skew(NamedTuple):
    spread: Spread
    gauge: Gauge
    own: bool

    def slack(self, node: str) -> int:
        """How many more pods may be counted in the node's domain. It can be negative."""
        least = self.gauge.least if self.gauge.size >= self.spread.min_domains else 0
        return self.spread.max_skew + least - self.gauge.at(node)


@dataclass
class Rules:
    """All such rules for one shape. More pods can only tighten `bars` and `anchors`."""

    bars: list[Bar] = field(default_factory=list)
    anchors: list[Gauge] = field(default_factory=list)
    """The users of a volume that is yet to be made, who must all be in one domain."""
    draws: list[Gauge] = field(default_factory=list)
    """One for each term of its affinity."""
    draws_itself: bool = False
    skews: list[Skew] = field(default_factory=list)
    terms_seen: int = 0

    def __bool__(self) -> bool:
        return bool(self.bars or self.anchors or self.draws or self.skews)

    def limit(self, node: str, most: int) -> int:
        """Lowers `most` by the rules that no further pod could come to satisfy."""
        for gauge, own in self.bars:
            if gauge.at(node):
                return 0
            most = min(most, 1) if own and node in gauge.domains else most
        if any(gauge.total and not gauge.at(node) for gauge in self.anchors):
            return 0
        labelled = (*self.draws, *(each.gauge for each in self.skews))
        return most if all(node in gauge.domains for gauge in labelled) else 0

    def is_supported(self, node: str) -> bool:
        return all(gauge.at(node) for gauge in self.draws)

    def is_drawn(self, node: str) -> bool:
        """The first of the pods that have affinity to themselves may go anywhere."""
        first = self.draws_itself and not any(gauge.total for gauge in self.draws)
        return first or self.is_supported(node)


class Neighbours:
    def __init__(
        self, cluster: ClusterCapacity, states: Mapping[str, NodeState], log: Sequence[str]
    ) -> None:
        """`states` are the nodes that a trial has changed, and `log` names one for each change."""
        self.cluster, self.states, self.log = cluster, states, log
        self._gauges: dict[tuple[Probe, Scope], Gauge] = {}
        self._rules: dict[Shape, Rules] = {}
        self._terms: dict[PodTerm, None] = {}  # The wide anti-affinity on the changed nodes.
        self._seen = 0

    def gauge(self, probe: Probe, scope: Scope) -> Gauge:
        if (probe, scope) not in self._gauges:
            self.cluster.catalog.checkpoint()
            self._gauges[probe, scope] = Gauge(self, probe, scope)
        return self._gauges[probe, scope]

    def counts(self, probe: Probe, shape: Shape) -> bool:
        return probe.selects(occupant_of(shape), self.cluster.namespaces)

    def rules(self, shape: Shape) -> Rules:
        if self._seen < len(self.log):
            changed = (self.states[name] for name in dict.fromkeys(self.log[self._seen :]))
            for state in (each for each in changed if each.repelling):
                for occupant in state.occupants.values():
                    self._terms.update(dict.fromkeys(occupant.requests.repels_widely))
            self._seen = len(self.log)
        if (rules := self._rules.get(shape)) is None:
            rules = self._rules[shape] = self._read(shape)
        if rules.terms_seen < len(self._terms):
            added = self._repelled(shape, list(self._terms)[rules.terms_seen :])
            rules.bars += [bar for bar in added if bar not in rules.bars]
            rules.terms_seen = len(self._terms)
        return rules

    def _repelled(self, shape: Shape, terms: Sequence[PodTerm]) -> Iterator[Bar]:
        for term in terms:
            if self.counts(Probe((term,)), shape):
                own = term in shape.requests.repels_widely
                yield Bar(self.gauge(Probe(repels=term), Scope(term.key)), own)

    def _read(self, shape: Shape) -> Rules:
        requests, constraints = shape.requests, shape.node_constraints
        rules = Rules(list(self._repelled(shape, self.cluster.wide_terms(shape.namespace))))
        for term in requests.repels_widely:
            gauge = self.gauge(Probe((term,)), Scope(term.key))
            rules.bars.append(Bar(gauge, self.counts(gauge.probe, shape)))
        for need in requests.storage:
            users = Probe(volume=need.id)
            if need.one_pod:
                rules.bars.append(Bar(self.gauge(users, Scope(EVERYWHERE)), True))
            rules.anchors += (self.gauge(users, Scope(label)) for label in need.near)
        if requests.attracts:  # Only a pod that matches all the terms counts for any of them.
            probe = Probe(requests.attracts, real=True)
            rules.draws = [self.gauge(probe, Scope(term.key)) for term in requests.attracts]
            rules.draws_itself = self.counts(probe, shape)
        needed = tuple(each.term.key for each in requests.spreads)
        for spread in requests.spreads:
            honored = NodeConstraints(*constraints[:2] if spread.honors_affinity else ())
            if spread.honors_taints:
                honored = honored._replace(tolerations=constraints.tolerations)
            scope = Scope(spread.term.key, needed, honored, spread.honors_taints)
            gauge = self.gauge(Probe((spread.term,), staying=True), scope)
            rules.skews.append(Skew(spread, gauge, self.counts(gauge.probe, shape)))
        return rules
