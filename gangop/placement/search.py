"""Finds a node for every pod of a request, or for none.

It is a depth-first search with two kinds of step: `_choose` picks the domain of a constraint, and
`_fill` picks the nodes of a search item. How many pods a node can take is for `fit.py` to say.
The first try fills each item in the one best way, and so costs about one look at each node. If
that fails, the preferences are dropped, and last a thorough try goes through every way. Bin
packing is hard, so each gives up after a bounded amount of backtracking. Where pods have
rules that reach beyond their nodes, a last step asks `Trial.holds` about the whole placement.
"""

import itertools
from collections import Counter
from collections.abc import Callable, Generator, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from gangop.placement import allocator, bounds, pools, rank_order, segments, ways
from gangop.placement.balancing import Balancer
from gangop.placement.merging import Merger
from gangop.placement.query import DomainConstraint, Placement, SearchItem, Shared
from gangop.placement.ties import Ties
from gangop.placement.trial import Trial

# How much a search may do in all, counted in looks at a node.
MOST_WORK = 50_000_000
# How much a search may do after its first dead end.
_BACKTRACKING = 30_000
_BACKTRACKING_PER_NODE = 10
_LOOKS_TO_CONFIRM_A_POD = 10
# In place of a domain, for a preference that is given up. No label can have this value.
_UNMET = "?"

# A step makes a choice and yields. When it is resumed, it takes that back and makes the next.
Choices = Generator[bool, None, None]
Step = Callable[[], Choices]


class _Deal(NamedTuple):
    """The domains that are proposed for the segments of one clique."""

    first: Hashable
    """The segment whose step comes first, and so deals again whenever it is reached."""
    domains: Mapping[Hashable, str]
    members: Mapping[str, list[str]]


def place(trial: Trial, items: Sequence[SearchItem]) -> Placement | None:
    """As `find`, with suspect nodes last. They never cost a placement, nor a pod its own node."""
    found, suspects = find(trial, items), trial.cluster.suspects
    # A gang that needs nodes on which it has failed itself has a worse choice to make.
    if not (found and suspects and items) or (items[0].avoided and not trial.barred):
        return found
    suspects = suspects.difference(*(item.homes for item in items))

    def used(placement: Placement) -> int:
        return sum(name in suspects for own in placement.nodes for name in own)

    if not used(found):
        return found
    if elsewhere := find(trial.barring(suspects), items):
        return elsewhere
    fewer = find(trial, [item._replace(avoided=suspects) for item in items])
    return min(found, fewer, key=used) if fewer else found


def find(trial: Trial, items: Sequence[SearchItem]) -> Placement | None:
    """A node for each pod of the items, or None. It leaves the trial as it found it."""
    load = bounds.by_shape(items)
    if any(sum(trial.capacities(shape).values()) < count for shape, count in load.items()):
        return None
    ties = Ties(trial, load)
    merger = Merger(items)
    merged = list(map(ties.constrained, merger.items))
    plain = list(map(_without_preferences, merged))
    found = _Search(trial, merged, ties, thorough=False).run()
    if found is None and plain != merged:  # Preferences must never cost a placement.
        found = _Search(trial, plain, ties, thorough=False).run()
    found = found or _Search(trial, plain, ties, thorough=True).run()
    return found and rank_order.side_by_side(trial.cluster.nodes, items, merger.split(found))


def _without_preferences(item: SearchItem) -> SearchItem:
    return item._replace(constraints=tuple(each for each in item.constraints if each.required))


class _Search:
    def __init__(
        self, trial: Trial, items: Sequence[SearchItem], ties: Ties, *, thorough: bool
    ) -> None:
        self._trial, self._items, self._thorough = trial, items, thorough
        self._cluster, self._ties = trial.cluster, ties
        self._checkpoint = trial.cluster.catalog.checkpoint
        self._chosen: dict[Hashable, str | None] = {}
        self._families: dict[Hashable, set[object]] = {}
        self._filled: dict[int, tuple[str, ...]] = {}
        self._unfilled = Counter(item.shape for item in items if ties)
        self._work, self._limit = 0, MOST_WORK
        self._all = sorted(self._cluster.nodes)
        self._constrained: dict[Hashable, list[SearchItem]] = {}
        for item in items:
            for constraint in item.constraints:
                self._constrained.setdefault(constraint.id, []).append(item)
        self._homes = {name for item in items for name in item.homes}
        self._roles = {item.role: item.shape for item in items}
        self._segments = {each.constraint.id: each for each in segments.of(items)}
        self._series: dict[Hashable, list[segments.Segment]] = {}
        for segment in self._segments.values():
            self._series.setdefault(segment.series, []).append(segment)
        self._deals: dict[Hashable, _Deal] = {}

    def run(self) -> Placement | None:
        if bounds.shortfall(self._trial, bounds.by_shape(self._items), self._all):
            return None
        if segments.shortfall(self._trial, self._segments.values(), self._all):
            return None
        steps, stack = list(self._steps()), list[Choices]()
        if self._ties:
            steps.append(partial(self._confirm, self._trial.fork()))
        allowance = _BACKTRACKING + _BACKTRACKING_PER_NODE * len(self._all)
        try:
            while len(stack) < len(steps):
                stack.append(steps[len(stack)]())
                while not next(stack[-1], False):
                    stack.pop()
                    self._limit = min(self._limit, self._work + allowance)
                    self._work += 1
                    if not stack or self._work > self._limit:
                        return None
                self._checkpoint()
                if self._work > MOST_WORK:
                    return None
            nodes = tuple(self._filled[position] for position in range(len(self._items)))
            met = {k: v for k, v in self._chosen.items() if v is not None and v != _UNMET}
            return Placement(nodes, {k: v for k, v in met.items() if not isinstance(k, Shared)})
        finally:
            while stack:
                stack.pop().close()

    def _confirm(self, untouched: Trial) -> Choices:
        filled = self._filled.items()
        placed = [(self._items[position].shape, name) for position, way in filled for name in way]
        self._work += _LOOKS_TO_CONFIRM_A_POD * len(placed)
        if untouched.holds(placed):
            yield True

    def _steps(self) -> Iterator[Step]:
        """The steps in order: the most constrained items first, and then the hardest to fit."""

        def freedom(position: int) -> tuple[int, ...]:
            item = self._items[position]
            required = sum(constraint.required for constraint in item.constraints)
            first = depths.get(item.shape, 0), -block(item) if self._segments else 0
            return *first, -required, totals[item.shape], self._choice(item)

        def block(item: SearchItem) -> int:
            """How many pods must share a domain with it. Small segments fill what is left."""
            own = (c.id for c in item.constraints if c.required and c.id not in with_segments)
            return (
                sizes[item.segment.id] if item.segment else max((sizes[k] for k in own), default=0)
            )

        sizes = {key: sum(item.size for item in own) for key, own in self._constrained.items()}
        with_segments = {c.id for item in self._items if item.segment for c in item.constraints}
        depths = self._ties.depths()
        totals = {s: sum(self._trial.capacities(s).values()) for s in bounds.by_shape(self._items)}
        order, decided = sorted(range(len(self._items)), key=freedom), set[Hashable]()
        sharing: dict[Hashable, list[int]] = {}
        for position in order:
            for constraint in self._items[position].constraints:
                sharing.setdefault(constraint.id, []).append(position)
        done, stack = set[int](), [iter(order)]
        while stack:
            if (current := next(stack[-1], None)) is None:
                stack.pop()
            elif current not in done:
                done.add(current)
                fresh = [
                    each for each in self._items[current].constraints if each.id not in decided
                ]
                decided.update(constraint.id for constraint in fresh)
                yield from (partial(self._choose, constraint) for constraint in fresh)
                yield partial(self._fill, current)
                # A domain is filled before the next is chosen, so the choice sees what is left.
                stack += (iter(sharing[constraint.id]) for constraint in fresh)

    def _choice(self, item: SearchItem) -> int:
        """How many of a pool's devices suit it. The choosier of two items must be served first."""
        catalog, requests = self._cluster.catalog, item.shape.requests
        if len(self._items) < 2 or not catalog.draws_on_a_pool(requests):
            return 0
        name = min(self._trial.capacities(item.shape), default=None)
        return allocator.demand(requests, self._trial.state(name), catalog).scarcity if name else 0

    def _within(self, constraints: Sequence[DomainConstraint]) -> Sequence[str]:
        """The nodes in all the domains that are chosen so far."""
        chosen = ((each.label, self._chosen.get(each.id, _UNMET)) for each in constraints)
        settled = [(label, value) for label, value in chosen if value != _UNMET]
        groups = [self._cluster.domains(label).get(value, []) for label, value in settled]
        nodes: Sequence[str] = min(groups, key=len, default=self._all)
        self._work += len(nodes)
        if len(settled) < 2:
            return nodes
        labels = ((name, self._cluster.nodes[name].node.labels) for name in nodes)
        return [name for name, own in labels if all(own.get(k) == v for k, v in settled)]

    def _choose(self, constraint: DomainConstraint) -> Choices:
        """Tries each domain in turn. A mere preference is given up once none is left."""
        family = self._families.setdefault(constraint.family, set()) if constraint.family else set()
        try:
            choose = self._for_segment if constraint.is_segment else self._domains
            for value in choose(constraint, family):
                self._chosen[constraint.id] = value
                family.add(value)
                yield True
                family.discard(value)
            if not constraint.required:
                self._chosen[constraint.id] = _UNMET
                yield True
        finally:
            self._chosen.pop(constraint.id, None)

    def _for_segment(
        self, constraint: DomainConstraint, family: set[object]
    ) -> Iterator[str | None]:
        """The domain that it was dealt. The others cost a look at every node, so come later."""
        segment, items = self._segments[constraint.id], self._constrained[constraint.id]
        deal = self._deals.get(segment.series)
        if deal is None or deal.first == constraint.id:
            own, series = items[0].constraints, self._series[segment.series]
            nodes = self._within(own[: own.index(constraint)])
            if segments.shortfall(self._trial, series, nodes):
                return
            groups = segments.by_domain(self._trial, constraint.label, nodes)
            dealt = segments.deal(self._trial, series, groups, tight=self._thorough)
            deal = self._deals[segment.series] = _Deal(constraint.id, dealt, groups)
        value = deal.domains.get(constraint.id)
        members = deal.members.get(value) if value is not None else None
        if members and not bounds.shortfall(self._trial, bounds.by_shape(items), members):
            yield value
        yield from (other for other in self._domains(constraint, family) if other != value)

    def _domains(self, constraint: DomainConstraint, family: set[object]) -> Iterator[str | None]:
        """The domains that may hold the constraint's pods, best first.

        Those with the pods' own nodes lead, and then those that a topology spread has least in.
        Next is the tightest that also holds the pods that will come later, which keeps large
        domains whole. Failing that, it is the emptiest.
        """
        self._chosen.pop(constraint.id, None)
        items = self._constrained[constraint.id]
        shared = set.intersection(*({each.id for each in item.constraints} for item in items))
        nodes = self._within([each for each in items[0].constraints if each.id in shared])
        groups: Mapping[str | None, list[str]] = self._cluster.domains(constraint.label)
        if nodes is not self._all:
            narrowed: dict[str | None, list[str]] = {}
            for name in nodes:
                labels = self._cluster.nodes[name].node.labels
                narrowed.setdefault(labels.get(constraint.label), []).append(name)
            groups = narrowed
        load = bounds.by_shape(items)
        known = (each for each in constraint.final_sizes if each[0] in self._roles)
        eventual = load | bounds.by_shape(SearchItem(self._roles[role], n) for role, n in known)
        scarcest = min(load, key=lambda shape: sum(self._trial.capacities(shape).values()))
        capacities, ranked = self._trial.capacities(scarcest), []
        homes = Counter(name for item in items for name in item.homes)
        watched = dict.fromkeys(g for shape in load for g in self._ties.watched.get(shape, ()))
        for value, members in groups.items():
            self._checkpoint()
            if constraint.value is not None:
                allowed = value == constraint.value
            else:
                allowed = value not in constraint.taken and value not in family
            if not allowed or (value is None and not constraint.lenient):
                continue
            free = sum(capacities.get(name, 0) for name in members)
            if free >= load[scarcest]:
                ample = eventual == load or not bounds.shortfall(self._trial, eventual, members)
                levels = [min(map(gauge.at, members)) for gauge in watched if not gauge.probe.real]
                at_home = sum(homes[name] for name in members) if homes else 0
                rank = -at_home, levels, not ample, free if ample else -free
                ranked.append(((*rank, value or ""), value, members))
        ranked.sort(key=lambda entry: entry[0])
        inner = () if constraint.is_segment else segments.of(items)
        for *_, value, members in ranked:
            self._work += len(members)
            self._checkpoint()
            short = bounds.shortfall(self._trial, load, members)
            if not (short or segments.shortfall(self._trial, inner, members)):
                yield value

    def _fill(self, position: int) -> Choices:
        """Puts one item's pods on nodes of its chosen domains, in each way that is to be tried."""
        item = self._items[position]
        capacities = self._trial.capacities(item.shape)
        nodes = self._within(item.constraints)
        available = {name: capacities[name] for name in nodes if name in capacities}
        if item.shape.requests.attracts and not self._awaits_support(item):
            rules = self._trial.neighbours.rules(item.shape)
            available = {name: count for name, count in available.items() if rules.is_drawn(name)}
        if sum(available.values()) < item.size:
            return
        for way in self._ways(item, available):
            self._work += len(way)
            if len(way) < item.size:
                return
            self._filled[position] = way
            receipt = self._trial.place(item.shape, way)
            self._unfilled[item.shape] -= 1
            try:
                yield True
            finally:
                self._unfilled[item.shape] += 1
                self._trial.undo(receipt)

    def _awaits_support(self, item: SearchItem) -> bool:
        """Whether pods that could satisfy the item's affinity are yet to be placed."""
        return any(self._unfilled[each] for each in self._ties.supporters.get(item.shape, ()))

    def _ways(self, item: SearchItem, available: dict[str, int]) -> Iterable[tuple[str, ...]]:
        pooled = self._cluster.catalog.draws_on_a_pool(item.shape.requests)
        if self._thorough and not pooled:
            return ways.every_way(available, item.size)
        # A pool may refuse any node, so it is offered them all.
        size = sum(min(count, item.size) for count in available.values()) if pooled else item.size
        unmet = [t.label for t in item.constraints if self._chosen[t.id] == _UNMET and not t.family]
        wanted = item._replace(size=size)
        ranking = ways.Ranking(self._trial, wanted, unmet, self._homes)
        watched = self._ties.watched.get(item.shape, ()) if self._ties else ()
        if watched or item.shape.requests.reaches_beyond_its_node:
            balancer = Balancer(self._trial, wanted, available, watched)
            way = balancer.way(ranking)
            self._work += balancer.work
        elif pooled:
            way = tuple(ranking.candidates({n: min(c, item.size) for n, c in available.items()}))
        else:
            way = tuple(itertools.islice(ranking.candidates(available), size))
        if pooled:
            self._work += len(self._all)
            way = pools.PoolAllocator(self._trial).fill(item.shape, way, item.size)
        return [way]
