"""Chooses whom to evict so that a request fits, and evicts no one otherwise."""

import bisect
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from gangop.placement import fit, search, segments
from gangop.placement.needs import Shape
from gangop.placement.query import Placement, SearchItem
from gangop.placement.trial import Trial

MOST_SECOND_LOOKS = 16  # Each one costs a whole search.
# Makes a trial in which these pods have gone.
Without = Callable[[Iterable[str]], Trial]


class Victim(NamedTuple):
    """Pods, by UID, that go together or not at all."""

    pods: frozenset[str]
    cost: tuple[int, ...] = ()
    """Its priority. Empty for a pod that is leaving anyway."""
    budgets: tuple[tuple[str, int], ...] = ()
    """Once for each pod under it, a PodDisruptionBudget and the disruptions that it allows."""

    @property
    def is_leaving(self) -> bool:
        return not self.cost


class _Merit(NamedTuple):
    broken_budgets: int
    cost: tuple[int, ...]
    price: float
    position: int


class _Option(NamedTuple):
    """The victims that make room on one node, and how many pods it can then take."""

    merit: _Merit
    victims: Sequence[Victim]
    node: str
    gain: int


def placed(items: Sequence[SearchItem], placement: Placement) -> list[tuple[Shape, str]]:
    pairs = zip(items, placement.nodes, strict=False)
    return [(item.shape, node) for item, nodes in pairs for node in nodes]


def choose_victims(
    without: Without, items: Sequence[SearchItem], victims: Sequence[Victim]
) -> tuple[Placement, frozenset[str]] | None:
    """Returns a placement, and the pods that must go for it. `victims` come cheapest first.

    It puts the victims in order, bisects for the fewest of the first that are enough, and then
    spares those that the placement can do without. A suspect node is as good as any here.
    """
    if search.find(everyone_gone := without(_pods(victims)), items) is None:
        return None
    victims, found = (
        _in_order(without, everyone_gone, items, victims),
        dict[int, Placement | None](),
    )

    def fits(count: int) -> bool:
        found[count] = search.find(without(_pods(victims[:count])), items)
        return found[count] is not None

    enough = bisect.bisect_left(range(len(victims) + 1), True, lo=1, key=fits)
    if not (placement := found.get(enough)):
        return None
    needed = _needed(without, placed(items, placement), victims[:enough])
    for victim in needed[::-1][:MOST_SECOND_LOOKS]:  # The others may free enough elsewhere.
        others = [each for each in needed if each is not victim]
        if elsewhere := search.find(without(_pods(others)), items):
            placement, needed = elsewhere, others
    return placement, _pods(needed)


def _in_order(
    without: Without, everyone_gone: Trial, items: Sequence[SearchItem], victims: Sequence[Victim]
) -> list[Victim]:
    """Those that break no budget go first, then the cheapest, and among equals the best nodes'.

    A node is better if it takes fewer victims for each pod that it can then hold, which for a
    single pod is the choice that kube-scheduler makes.
    """
    leaving = [victim for victim in victims if victim.is_leaving]
    trial, position = without(_pods(leaving)), {v: k for k, v in enumerate(victims)}
    item = min(items, key=lambda each: sum(trial.capacities(each.shape).values()) / each.size)
    usable, by_node = everyone_gone.capacities(item.shape), dict[str, list[Victim]]()
    lacking = max(item.size - sum(trial.capacities(item.shape).values()), 1)
    per_node: dict[Victim, float] = {}
    for victim in (victim for victim in victims if not victim.is_leaving):
        nodes = {trial.cluster.homes.get(uid, "") for uid in victim.pods} & usable.keys()
        # A gang that goes frees all its nodes, of which the request may be able to use several.
        per_node[victim] = len(victim.pods) / min(len(nodes) or 1, lacking)
        for node in nodes:
            by_node.setdefault(node, []).append(victim)
    options: list[_Option] = []
    for node, own in sorted(by_node.items()):
        chosen, broken, gain = _on_node(trial, item.shape, node, own)
        if chosen:
            price = sum(map(per_node.__getitem__, chosen)) / min(gain, lacking)
            dearest = max(chosen, key=position.__getitem__)
            merit = _Merit(broken, dearest.cost, price, position[dearest])
            options.append(_Option(merit, chosen, node, gain))
    options.sort(key=lambda option: option.merit)
    if segment := next((each for each in items if each.segment and each.shape == item.shape), None):
        options = _by_segment(trial, segment, options)
    by_merit = (victim for option in options for victim in option.victims)
    ordered = list(dict.fromkeys([*leaving, *by_merit, *victims]))
    breaking = _breaking(ordered)
    return sorted(ordered, key=lambda v: (True, ()) if v in breaking else (False, v.cost))


def _by_segment(trial: Trial, item: SearchItem, options: Sequence[_Option]) -> list[_Option]:
    """Nodes gain nothing until they complete a segment, so they are judged a segment at a time."""
    assert item.segment
    label, capacities = item.segment.label, trial.capacities(item.shape)
    groups = segments.by_domain(trial, label, capacities)
    spare = Counter({v: sum(capacities[n] for n in own) % item.size for v, own in groups.items()})
    begun, complete = dict[str, list[_Option]](), list[tuple[_Merit, list[_Option]]]()
    for option in options:
        value = trial.cluster.nodes[option.node].node.labels.get(label)
        if value is None or item.segment.value not in (None, value):
            continue
        begun.setdefault(value, []).append(option)
        gained, spare[value] = divmod(spare[value] + option.gain, item.size)
        if gained:
            own = begun.pop(value)
            pods = _pods(victim for each in own for victim in each.victims)
            complete.append((option.merit._replace(price=len(pods) / gained), own))
    return [option for _, own in sorted(complete, key=lambda each: each[0]) for option in own]


def _on_node(
    trial: Trial, shape: Shape, node: str, victims: Sequence[Victim]
) -> tuple[list[Victim], int, int]:
    """The victims that make room for one more pod, how many break a budget, and the pods gained."""
    state, catalog = trial.state(node), trial.cluster.catalog

    def capacity(gone: Iterable[Victim]) -> int:
        catalog.checkpoint()
        return fit.capacity(shape, state.without(_pods(gone) & state.occupants.keys()), catalog)

    def size(victim: Victim) -> float:
        """How much of one pod's needs it would free."""
        wanted, freed = dict(shape.requests.resources), 0.0
        for requests in (
            state.occupants[uid].requests for uid in victim.pods & state.occupants.keys()
        ):
            freed += sum(n / wanted[name] for name, n in requests.resources if name in wanted)
            freed += sum(need.number for need in requests.devices)
        return freed / len(victim.pods)

    def after_sparing(order: Sequence[Victim]) -> list[Victim]:
        chosen = list(victims)
        for victim in sorted(order, key=lambda each: each not in breaking):
            if capacity(others := [each for each in chosen if each is not victim]) > before:
                chosen = others
        return chosen

    before, breaking = capacity(()), _breaking(victims[::-1])
    if capacity(victims) <= before:
        return [], 0, 0
    # Among victims of one cost it spares the oldest, unless sparing the smallest takes fewer.
    smallest = sorted(victims, key=lambda victim: (victim.cost, -size(victim)))
    chosen = min(map(after_sparing, (victims[::-1], smallest[::-1])), key=lambda c: len(_pods(c)))
    return chosen, len(breaking.intersection(chosen)), capacity(chosen) - before


def _breaking(victims: Iterable[Victim]) -> set[Victim]:
    """The victims that would break a budget, if all were evicted in this order."""
    used, found = Counter[tuple[str, int]](), set[Victim]()
    for victim in victims:
        used.update(victim.budgets)
        if any(used[budget] > budget[1] for budget in victim.budgets):
            found.add(victim)
    return found


def _needed(
    without: Without, pods: Sequence[tuple[Shape, str]], victims: Sequence[Victim]
) -> list[Victim]:
    """Spares each victim that the placement can do without, the last first."""
    trial, on_node = without(()), dict[str, list[Shape]]()
    homes, catalog = trial.cluster.homes, trial.cluster.catalog
    for shape, node in pods:
        on_node.setdefault(node, []).append(shape)

    def nodes_of(victim: Victim) -> set[str]:
        return {homes.get(uid, "") for uid in victim.pods} & on_node.keys()

    def holds_nearby(victim: Victim, others: Sequence[Victim]) -> bool:
        nodes = nodes_of(victim)
        nearby = without(uid for uid in _pods(others) if homes.get(uid) in nodes)
        return nearby.holds([(shape, node) for node in nodes for shape in on_node[node]])

    def holds(_: object, others: Sequence[Victim]) -> bool:
        return without(_pods(others)).holds(pods)

    def spare(
        start: Sequence[Victim], suffices: Callable[[Victim, Sequence[Victim]], bool]
    ) -> list[Victim]:
        kept = list(start)
        for victim in reversed(start):
            catalog.checkpoint()
            if suffices(victim, others := [each for each in kept if each is not victim]):
                kept = others
        return kept

    # Looking at each victim's own nodes is quick, and enough unless pods repel across nodes.
    kept = spare(list(filter(nodes_of, victims)), holds_nearby)
    return kept if holds(None, kept) else spare(victims, holds)


def _pods(victims: Iterable[Victim]) -> frozenset[str]:
    return frozenset[str]().union(*(victim.pods for victim in victims))
