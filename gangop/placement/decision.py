"""Answers one admission request: with free nodes, with nodes and their victims, or with why not."""

import heapq
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence, Set
from datetime import datetime
from typing import NamedTuple

from gangop.placement import explain, fit, preemption, search
from gangop.placement.admission import AdmissionRequest, Denial, Grant
from gangop.placement.capacity import ClusterCapacity
from gangop.placement.keys import OccupantKey, PodKey, Vacancy
from gangop.placement.needs import Shape
from gangop.placement.nodes import NodeState
from gangop.placement.preemption import Victim
from gangop.placement.query import Placement, SearchItem
from gangop.placement.trial import Trial

# Capacity that is kept for requests earlier in the queue: a shape, and a node for each pod.
Holds = Sequence[tuple[Shape, Sequence[str]]]
_Found = tuple[Placement, frozenset[str]] | None
MOST_BLOCKERS = 20


class Question(NamedTuple):
    request: AdmissionRequest
    items: Sequence[SearchItem]
    pods: Sequence[Sequence[PodKey]]
    """The pods behind each item."""
    own: frozenset[OccupantKey]
    """What is on the nodes for this request's sake, and so is free to it alone."""
    outranked: frozenset[OccupantKey]
    """Places that are kept at a lower priority. It takes those before it preempts any pod."""
    # These two go through many pods, so they are called only when free capacity is not enough.
    victims: Callable[[], Sequence[Victim]]
    ending: Callable[[], Mapping[str, datetime]]


class Decision:
    def __init__(self, cluster: ClusterCapacity, question: Question, held: Holds) -> None:
        self._cluster, self._question, self._request = cluster, question, question.request
        self._held = () if question.request.refill else held

    def grant(self) -> Grant | None:
        items = self._question.items
        if (found := self._find(items)) is None:
            return None
        placement, victims = found
        homes = dict(pair for pod_set in self._request.pod_sets for pair in pod_set.homes)
        families = {each.id: each.family for item in items for each in item.constraints}
        domains = {key: (families[key], value) for key, value in placement.domains.items()}
        shapes = [item.shape for item in items]
        pinnable = all(self._cluster.is_modelled(s) and self._cluster.can_pin(s) for s in shapes)
        return Grant(dict(self._dealt(placement, homes)), domains, pinnable, victims)

    def fits_unaligned(self) -> bool:
        relaxed = list(map(_unaligned, self._question.items))
        return relaxed != self._question.items and self._find(relaxed) is not None

    def denial(self) -> Denial:
        denial = explain.shortage(self._trial(), self._question.items)
        return denial if denial.missing else denial._replace(blockers=self._blockers())

    def with_holds(self, denial: Denial, before: Mapping[PodKey, str]) -> Denial:
        """Keeps nodes for the request if it would fit once the pods that are going to end have.

        One that would not fit even then keeps nothing, as those nodes would only stand idle.
        """
        question, denial = self._question, denial._replace(holds=(), held_until=None)
        if denial.missing or not (self._is_modelled and (ending := question.ending())):
            return denial
        # It stays in the domains where it was held before, or takes those with most free nodes.
        items, now = [], self._trial()
        for item, pods in zip(question.items, question.pods, strict=True):
            homes = [before[key] for key in pods if key in before]
            items.append(
                item._replace(homes=tuple(homes or Counter(now.capacities(item.shape)).elements()))
            )
        if (placement := search.place(later := self._trial(ending), items)) is None:
            return denial
        items = [
            _nearest_to_free(now, later, item, placement.domains, nodes)
            for item, nodes in zip(items, placement.nodes, strict=True)
        ]
        placement = search.place(later, items) or placement
        holds = tuple(self._dealt(placement, before))
        nodes = {node for _, node in holds}
        ends = (end for uid, end in ending.items() if self._cluster.homes.get(uid) in nodes)
        return denial._replace(holds=holds, held_until=min(ends, default=None))

    def taken_vacancies(self) -> frozenset[Vacancy]:
        """A higher priority may take part of a kept place, and the rest must not stand idle."""
        question, cluster = self._question, self._cluster
        own = {k: cluster.homes.get(k, "") for k in question.own if isinstance(k, Vacancy)}
        if not own:
            return frozenset()
        trial = Trial(cluster, question.own.union(question.ending()))
        usable = {node for item in question.items for node in trial.capacities(item.shape)}
        return frozenset(k for k, node in own.items() if node and node not in usable)

    @property
    def _is_modelled(self) -> bool:
        return all(self._cluster.is_modelled(item.shape) for item in self._question.items)

    def _trial(self, gone: Iterable[OccupantKey] = (), barred: Set[str] = frozenset()) -> Trial:
        trial = Trial(self._cluster, self._question.own.union(gone), barred)
        for shape, nodes in self._held:
            trial.place(shape, [node for node in nodes if node in self._cluster.nodes])
        return trial

    def _dealt(
        self, placement: Placement, homes: Mapping[PodKey, str]
    ) -> Iterator[tuple[PodKey, str]]:
        for keys, chosen in zip(self._question.pods, placement.nodes, strict=False):
            yield from _paired(keys, chosen, homes)

    def _find(self, items: Sequence[SearchItem]) -> _Found:
        """A placement and its victims. Avoided nodes are used before any pod is preempted."""
        request, cluster = self._request, self._cluster
        avoided = frozenset(node for entry in request.avoid for node in self._named_by(entry))
        items = [item._replace(avoided=avoided) for item in items]
        place = _place_some if request.surplus and not request.whole else search.place
        for barred in [avoided, frozenset[str]()] if avoided else [avoided]:
            if placement := place(self._trial(barred=barred), items):
                return self._confirmed(items, placement, frozenset())
        relaxed = list(map(_unaligned, items))
        if relaxed != items and search.place(self._trial(), relaxed):
            return None  # A mere preference is no reason to preempt.
        outranked = self._question.outranked
        if outranked and (placement := search.place(self._trial(outranked), items)):
            return self._confirmed(items, placement, frozenset(), outranked)

        def without(gone: Iterable[str]) -> Trial:
            return self._trial(outranked.union(gone))

        # A victim's device goes back to its pool only when the driver sees fit.
        pooled = any(cluster.catalog.draws_on_a_pool(item.shape.requests) for item in items)
        if pooled or request.has_promises:
            return None
        victims = self._question.victims()
        if not self._is_modelled:  # The scheduler might refuse the very nodes that were cleared.
            victims = [victim for victim in victims if victim.is_leaving]
        found = preemption.choose_victims(without, items, victims) if victims else None
        return found and self._confirmed(items, *found, outranked)

    def _confirmed(
        self,
        items: Sequence[SearchItem],
        placement: Placement,
        victims: frozenset[str],
        outranked: Set[OccupantKey] = frozenset(),
    ) -> _Found:
        """Checks it as its promises will be checked, or it could be granted and dropped for ever.

        The two can differ where pods compete for devices, or an affinity rests on a held pod.
        """
        if self._held or sum(bool(item.shape.requests.devices) for item in items) > 1:
            trial = Trial(self._cluster, self._question.own.union(victims, outranked))
            if not trial.holds(preemption.placed(items, placement)):
                return None
        return placement, victims

    def _named_by(self, entry: str) -> Sequence[str]:
        label, is_domain, value = entry.partition("=")
        return self._cluster.domains(label).get(value, ()) if is_domain else [entry]

    def _blockers(self) -> frozenset[str]:
        """Pods on nodes that would take the scarcest of its pods, if it would fit with none."""
        trial, catalog = self._trial(), self._cluster.catalog
        item = min(
            self._question.items, key=lambda i: sum(trial.capacities(i.shape).values()) / i.size
        )
        shape, now, total, found = item.shape, trial.capacities(item.shape), 0, list[list[str]]()
        for name in self._cluster.nodes:
            catalog.checkpoint()
            state = trial.state(name)
            total += (most := fit.capacity(shape, state.without(state.occupants), catalog))
            if most > now.get(name, 0):
                found.append([key for key in _in_the_way(shape, state) if isinstance(key, str)])
        fewest = (uid for pods in sorted(found, key=len) for uid in pods)
        return frozenset(list(fewest)[:MOST_BLOCKERS] if total >= item.size else ())


def _in_the_way(shape: Shape, state: NodeState) -> list[OccupantKey]:
    """A pod with no GPU is seldom what keeps out a pod with one."""
    least = shape.requests.is_accelerated
    return [key for key, each in state.occupants.items() if each.requests.is_accelerated >= least]


def _nearest_to_free(
    now: Trial, later: Trial, item: SearchItem, domains: Mapping[Hashable, str], held: Sequence[str]
) -> SearchItem:
    """The item in these domains, at home on free nodes, and then on those with the fewest pods.

    A hold that stayed on a busy node would let each node that comes free go to a younger gang.
    """
    constraints = tuple(c._replace(value=domains.get(c.id, c.value)) for c in item.constraints)
    within = (now.cluster.domains(c.label).get(c.value, ()) for c in constraints if c.value)
    free, room, kept = now.capacities(item.shape), later.capacities(item.shape), set(held)
    places: list[tuple[int, bool, str]] = []
    for name in set(room).intersection(*within):
        now.cluster.catalog.checkpoint()
        pods = len(_in_the_way(item.shape, now.state(name)))
        for place in range(min(room[name], item.size)):
            places.append((0 if place < free.get(name, 0) else pods, name not in kept, name))
    best = Counter(name for *_, name in heapq.nsmallest(item.size, places))
    # Another item may get some of the best, and this one then stays where it is.
    homes = (*best.elements(), *(name for name in held if name not in best))
    return item._replace(constraints=constraints, homes=homes)


def _unaligned(item: SearchItem) -> SearchItem:
    requests = item.shape.requests
    if not (requests.pairing and requests.pairing.soft):
        return item
    relaxed = requests._replace(pairing=requests.pairing._replace(aligned=None))
    return item._replace(shape=item.shape._replace(requests=relaxed))


def _paired(
    uids: Sequence[PodKey], nodes: Sequence[str], homes: Mapping[PodKey, str]
) -> Iterator[tuple[PodKey, str]]:
    """Deals the chosen nodes out to the pods. A pod whose home is among them gets that one."""
    left, others = Counter(nodes), []
    for uid in uids:
        if left[home := homes.get(uid, "")]:
            left[home] -= 1
            yield uid, home
        else:
            others.append(uid)
    yield from zip(others, left.elements() if homes else nodes, strict=False)


def _place_some(trial: Trial, items: Sequence[SearchItem]) -> Placement | None:
    """Places part of the first item that has a place. The rest come again as a new request."""
    for position, item in enumerate(items):
        size = min(item.size, sum(trial.capacities(item.shape).values()))
        while size:
            if placement := search.place(trial, [item._replace(size=size)]):
                return Placement(((),) * position + placement.nodes, placement.domains)
            size //= 2
    return None
