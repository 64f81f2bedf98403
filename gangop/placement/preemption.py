"""Chooses whom to evict so that a request fits, and evicts no one otherwise."""

import bisect
from collections.abc import Iterable, Sequence, Set

from gangop.placement import search
from gangop.placement.capacity import ClusterCapacity
from gangop.placement.query import Placement, SearchItem
from gangop.placement.trial import Trial

# Pods, by UID, that go together or not at all.
Victim = frozenset[str]
MOST_SECOND_LOOKS = 16  # Each one costs a whole search.


def choose_victims(
    cluster: ClusterCapacity,
    items: Sequence[SearchItem],
    victims: Sequence[Victim],
    barred: Set[str],
) -> tuple[Placement, frozenset[str]] | None:
    """Returns a placement, and the pods that must go for it. `victims` come cheapest first.

    It bisects for the fewest of the cheapest victims that are enough, and then spares those
    that the placement can do without.
    """
    found: dict[int, Placement | None] = {}

    def fits(count: int) -> bool:
        found[count] = search.place(Trial(cluster, _pods(victims[:count]), barred), items)
        return found[count] is not None

    def can_stay(victim: Victim, evicted: frozenset[str], placement: Placement) -> bool:
        """Whether the placement still fits on the victim's nodes once the others have gone."""
        nodes = {cluster.homes.get(uid) for uid in victim}
        trial = Trial(cluster, (uid for uid in evicted if cluster.homes.get(uid) in nodes))
        for item, chosen in zip(items, placement.nodes, strict=True):
            for node in filter(nodes.__contains__, chosen):
                if not trial.capacity(item.shape, node):
                    return False
                trial.place(item.shape, [node])
        return True

    if not victims or not fits(len(victims)):
        return None
    enough = bisect.bisect_left(range(len(victims)), True, lo=1, key=fits)
    placement = found[enough]
    assert placement
    used = {node for nodes in placement.nodes for node in nodes}
    in_the_way = [v for v in victims[:enough] if any(cluster.homes.get(uid) in used for uid in v)]
    for victim in reversed(list(in_the_way)):  # Spare each that can be spared, dearest first.
        others = [each for each in in_the_way if each is not victim]
        if can_stay(victim, _pods(others), placement):
            in_the_way = others
    for victim in in_the_way[::-1][:MOST_SECOND_LOOKS]:  # The others may free enough elsewhere.
        others = [each for each in in_the_way if each is not victim]
        if elsewhere := search.place(Trial(cluster, _pods(others), barred), items):
            placement, in_the_way = elsewhere, others
    return placement, _pods(in_the_way)


def _pods(victims: Iterable[Victim]) -> frozenset[str]:
    return frozenset[str]().union(*victims)
