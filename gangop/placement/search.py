"""Finds a node for every pod of a request, or for none.

It is a depth-first search with two kinds of step: `_choose` picks the domain of a constraint, and
`_fill` picks the nodes of a search item. How many pods a node can take is for `fit.py` to say.
The first try fills each item in the one best way, and so costs about one look at each node. If
that fails, the preferences are dropped, and last a thorough try goes through every way. Bin
packing is hard, so each gives up after a bounded amount of backtracking.
"""

import itertools
from collections import Counter
from collections.abc import Callable, Generator, Hashable, Iterable, Iterator, Mapping, Sequence
from functools import partial

from gangop.api.topology import BUILT_IN_LEVELS
from gangop.placement import bounds, fit, pools
from gangop.placement.query import (
    DomainConstraint,
    Placement,
    SearchItem,
    Shared,
    with_shared_domains,
)
from gangop.placement.trial import Trial

NVLINK = BUILT_IN_LEVELS["nvlink"]
# How much a search may do after its first dead end, counted in looks at a node.
_BACKTRACKING = 30_000
_BACKTRACKING_PER_NODE = 10
# In place of a domain, for a preference that is given up. No label can have this value.
_UNMET = "?"

# A step makes a choice and yields. When it is resumed, it takes that back and makes the next.
Choices = Generator[bool, None, None]
Step = Callable[[], Choices]


def place(trial: Trial, items: Sequence[SearchItem]) -> Placement | None:
    """A node for each pod of the items, or None. It leaves the trial as it found it."""
    load = bounds.by_shape(items)
    if any(sum(trial.capacities(shape).values()) < count for shape, count in load.items()):
        return None
    items = list(map(with_shared_domains, items))
    plain = list(map(_without_preferences, items))
    found = _Search(trial, items, thorough=False).run()
    if found is None and plain != list(items):  # Preferences must never cost a placement.
        found = _Search(trial, plain, thorough=False).run()
    return found or _Search(trial, plain, thorough=True).run()


def _without_preferences(item: SearchItem) -> SearchItem:
    return item._replace(constraints=tuple(each for each in item.constraints if each.required))


class _Search:
    def __init__(self, trial: Trial, items: Sequence[SearchItem], *, thorough: bool) -> None:
        self._trial, self._items, self._thorough = trial, items, thorough
        self._cluster = trial.cluster
        self._chosen: dict[Hashable, str | None] = {}
        self._families: dict[Hashable, set[object]] = {}
        self._filled: dict[int, tuple[str, ...]] = {}
        self._work = 0
        self._all = sorted(self._cluster.nodes)
        self._constrained: dict[Hashable, list[SearchItem]] = {}
        for item in items:
            for constraint in item.constraints:
                self._constrained.setdefault(constraint.id, []).append(item)
        self._homes = {name for item in items for name in item.homes}
        self._roles = {item.role: item.shape for item in items}

    def run(self) -> Placement | None:
        if bounds.shortfall(self._trial, bounds.by_shape(self._items), self._all):
            return None
        steps, stack, limit = list(self._steps()), list[Choices](), None
        try:
            while len(stack) < len(steps):
                stack.append(steps[len(stack)]())
                while not next(stack[-1], False):
                    stack.pop()
                    allowance = _BACKTRACKING + _BACKTRACKING_PER_NODE * len(self._all)
                    limit = limit or self._work + allowance
                    if not stack or self._work > limit:
                        return None
            nodes = tuple(self._filled[position] for position in range(len(self._items)))
            met = {k: v for k, v in self._chosen.items() if v is not None and v != _UNMET}
            return Placement(nodes, {k: v for k, v in met.items() if not isinstance(k, Shared)})
        finally:
            while stack:
                stack.pop().close()

    def _steps(self) -> Iterator[Step]:
        """The steps in order: the most constrained items first, and then the hardest to fit."""

        def freedom(position: int) -> tuple[int, int]:
            item = self._items[position]
            return -sum(constraint.required for constraint in item.constraints), totals[item.shape]

        totals = {s: sum(self._trial.capacities(s).values()) for s in bounds.by_shape(self._items)}
        order, decided = sorted(range(len(self._items)), key=freedom), set[Hashable]()
        sharing: dict[Hashable, list[int]] = {}
        for position in order:
            for constraint in self._items[position].constraints:
                sharing.setdefault(constraint.id, []).append(position)
        done: set[int] = set()

        def visit(position: int) -> Iterator[Step]:
            if position in done:
                return
            done.add(position)
            constraints = self._items[position].constraints
            fresh = [constraint for constraint in constraints if constraint.id not in decided]
            decided.update(constraint.id for constraint in fresh)
            yield from (partial(self._choose, constraint) for constraint in fresh)
            yield partial(self._fill, position)
            # A domain is filled before the next is chosen, so that the choice sees what is left.
            for constraint in reversed(fresh):
                for peer in sharing[constraint.id]:
                    yield from visit(peer)

        for position in order:
            yield from visit(position)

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
            for value in self._domains(constraint, family):
                self._chosen[constraint.id] = value
                family.add(value)
                yield True
                family.discard(value)
            if not constraint.required:
                self._chosen[constraint.id] = _UNMET
                yield True
        finally:
            self._chosen.pop(constraint.id, None)

    def _domains(self, constraint: DomainConstraint, family: set[object]) -> Iterator[str | None]:
        """The domains that may hold the constraint's pods, best first.

        Those with the pods' own nodes lead. Next is the tightest that also holds the pods that
        will come later, which keeps large domains whole. Failing that, it is the emptiest.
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
        for value, members in groups.items():
            if constraint.value is not None:
                allowed = value == constraint.value
            else:
                allowed = value not in constraint.taken and value not in family
            if not allowed or (value is None and not constraint.lenient):
                continue
            free = sum(capacities.get(name, 0) for name in members)
            if free >= load[scarcest]:
                ample = eventual == load or not bounds.shortfall(self._trial, eventual, members)
                rank = -sum(homes[name] for name in members), not ample, free if ample else -free
                ranked.append(((*rank, value or ""), value, members))
        ranked.sort(key=lambda entry: entry[0])
        for *_, value, members in ranked:
            self._work += len(members)
            if not bounds.shortfall(self._trial, load, members):
                yield value

    def _fill(self, position: int) -> Choices:
        """Puts one item's pods on nodes of its chosen domains, in each way that is to be tried."""
        item = self._items[position]
        capacities = self._trial.capacities(item.shape)
        nodes = self._within(item.constraints)
        available = {name: capacities[name] for name in nodes if name in capacities}
        if sum(available.values()) < item.size:
            return
        ways: Iterable[tuple[str, ...]]
        if self._cluster.catalog.draws_on_a_pool(item.shape.requests):
            candidates = self._from_home(item._replace(size=sum(available.values())), available)
            way = pools.PoolAllocator(self._trial).fill(item.shape, candidates, item.size)
            self._work += len(self._all)
            ways = [way] if len(way) == item.size else []
        elif self._thorough:
            ways = _every_way(available, item.size)
        else:
            ways = [self._from_home(item, available)]
        for way in ways:
            self._work += len(way)
            self._filled[position] = way
            receipt = self._trial.place(item.shape, way)
            try:
                yield True
            finally:
                self._trial.undo(receipt)

    def _from_home(self, item: SearchItem, available: dict[str, int]) -> tuple[str, ...]:
        """Takes the item's own nodes, then free ones, then other items', and last the avoided."""
        requests = item.shape.requests
        if (rule := requests.pairing) and rule.liked:
            strict = requests._replace(pairing=rule._replace(aligned=rule.liked))
            aligned = Counter(self._trial.capacities(item.shape._replace(requests=strict)))
            item = item._replace(homes=(*item.homes, *(aligned - Counter(item.homes)).elements()))
        if not (self._homes or item.homes or item.avoided):
            return self._best_way(item, available)
        way = tuple((Counter(item.homes) & Counter(available)).elements())[: item.size]
        left = Counter(available) - Counter(way)

        def tier(name: str) -> tuple[bool, bool]:
            return name in item.avoided, name in self._homes and name not in item.homes

        for _, names in itertools.groupby(sorted(left, key=tier), key=tier):
            if len(way) < item.size:
                rest = item._replace(size=item.size - len(way))
                way += self._best_way(rest, {name: left[name] for name in names})
        return way

    def _best_way(self, item: SearchItem, available: dict[str, int]) -> tuple[str, ...]:
        """GPU pods are packed, to keep nodes and racks whole. Others spread, off GPU nodes."""
        shape, nodes = item.shape, self._cluster.nodes
        unmet = [t.label for t in item.constraints if self._chosen[t.id] == _UNMET and not t.family]
        label = unmet[0] if unmet else NVLINK
        domains = {name: nodes[name].node.labels.get(label, "") for name in available}
        free = Counter[str]()
        for name, count in available.items():
            free[domains[name]] += count
        packed = shape.requests.is_accelerated or bool(unmet)

        def rank(name: str) -> tuple[int, int, str, int]:
            node, domain = nodes[name].node, domains[name]
            picky = node.taints or shape.node_constraints.preferences
            liking = -fit.appeal(shape.node_constraints, node) if picky else 0
            if not packed:
                return liking, any("/" in key for key in node.allocatable), "", -available[name]
            # The tightest domain that holds them all, or else as few domains as can be.
            fullness = free[domain] if free[domain] >= item.size else (1 << 40) - free[domain]
            return liking, fullness, domain, available[name]

        ranks = {name: rank(name) for name in available}
        order = sorted(available, key=ranks.__getitem__)
        if packed:
            candidates: Iterator[str] = (name for name in order for _ in range(available[name]))
        else:
            tiers = itertools.groupby(order, key=lambda name: ranks[name][:2])
            candidates = (name for _, tier in tiers for name in _in_turns(list(tier), available))
        return tuple(itertools.islice(candidates, item.size))


def _in_turns(nodes: list[str], available: Mapping[str, int]) -> Iterator[str]:
    """Goes round the nodes, one pod at a time, until each is full."""
    for turn in itertools.count(1):
        if not nodes:
            return
        yield from nodes
        nodes = [name for name in nodes if available[name] > turn]


def _every_way(available: Mapping[str, int], size: int) -> Iterator[tuple[str, ...]]:
    """Each way to share `size` pods among the nodes, fullest first."""
    names = sorted(available, key=available.__getitem__)
    limits = [available[name] for name in names]
    beyond = [*itertools.accumulate(reversed(limits), initial=0)][::-1]
    counts: list[int] = []
    left = size
    while True:
        while left:
            counts.append(min(limits[len(counts)], left))
            left -= counts[-1]
        yield tuple(name for name, count in zip(names, counts, strict=False) for _ in range(count))
        while counts and not (counts[-1] and left < beyond[len(counts)]):
            left += counts.pop()
        if not counts:
            return
        counts[-1] -= 1
        left += 1
