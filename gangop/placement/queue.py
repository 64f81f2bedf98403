"""The admission queue: decides, in order of rank, which waiting requests get which nodes.

A grant counts against the nodes at once, so the next request sees only what is left. A request
that fits may overtake one that does not. So that small gangs cannot starve a large one, the nodes
that the large one would get once its overtakers end are held for it (`_hold_nodes`). That hold
lasts one round and binds only this queue: the scheduler does not see it.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence, Set
from typing import Protocol

from gangop.placement import explain, preemption, search
from gangop.placement.admission import AdmissionRequest, AdmissionResult, Denial, Grant, RequestKey
from gangop.placement.capacity import ClusterCapacity
from gangop.placement.keys import PodKey, Vacancy
from gangop.placement.needs import Shape
from gangop.placement.preemption import Victim
from gangop.placement.query import DomainConstraint, Placement, SearchItem
from gangop.placement.trial import Trial

# The search items of a request, and the pods behind each item.
_Query = tuple[list[SearchItem], list[list[PodKey]]]
_Found = tuple[Placement, frozenset[str]] | None


class Directory(Protocol):
    """What the queue has to ask about pods."""

    def shapes(self, uids: Sequence[PodKey]) -> list[Shape] | None:
        """The shape of each pod, or None if one of the pods has gone."""

    def victims(self, request: AdmissionRequest) -> Sequence[Victim]: ...

    def overtakers(self, request: AdmissionRequest) -> frozenset[str]:
        """The pods that were admitted while this request waited, and those that are leaving."""

    def vacancies_of(self, request: AdmissionRequest) -> frozenset[Vacancy]:
        """The capacity that is held for this request's pods, and so is free to it alone."""

    def promise(self, uid: PodKey, node: str | None) -> None: ...

    def unplan(self, request: AdmissionRequest) -> None:
        """Forgets the planned pods of a request that has left the queue."""

    def report(self, request: AdmissionRequest, error: Exception) -> None: ...


class Queue:
    def __init__(self, cluster: ClusterCapacity, directory: Directory) -> None:
        self.cluster = cluster
        self.requests: dict[RequestKey, AdmissionRequest] = {}
        self.results: dict[RequestKey, AdmissionResult] = {}
        self.directory = directory
        self._by_owner: dict[str, set[RequestKey]] = {}
        self._grants: dict[RequestKey, Grant] = {}
        self.undecided: set[RequestKey] = set()

    def publish(self, owners: Iterable[str], requests: Sequence[AdmissionRequest]) -> bool:
        """Replaces all the requests of these owners. Returns whether a denied one has left."""
        current = {request.key: request for request in requests}
        earlier = {key for owner in owners for key in self._by_owner.get(owner, ())}
        left = False
        for key in earlier - current.keys():
            self.directory.unplan(self.requests[key])
            for owner in self.requests.pop(key).owners:
                self._by_owner[owner].discard(key)
                if not self._by_owner[owner]:
                    del self._by_owner[owner]
            self.undecided.discard(key)
            left |= isinstance(self.results.pop(key, None), Denial)
            if grant := self._grants.pop(key, None):
                for uid in grant.nodes:
                    self.directory.promise(uid, None)
        for key, request in current.items():
            if self.requests.get(key) != request and key not in self._grants:
                self.undecided.add(key)
            self.requests[key] = request
            for owner in request.owners:
                self._by_owner.setdefault(owner, set()).add(key)
        return left

    def results_of(self, owners: Iterable[str]) -> dict[RequestKey, AdmissionResult]:
        keys = (key for owner in owners for key in self._by_owner.get(owner, ()))
        return {key: self.results[key] for key in keys if key in self.results}

    def round(
        self, *, everyone: bool, reword: bool, settling: bool = False
    ) -> Iterator[tuple[AdmissionRequest, bool]]:
        """Goes through the waiting requests by rank. Yields each, and whether its result changed.

        Without `everyone`, only new and changed requests are tried. Without `reword`, a denial
        keeps its message, which is costly to work out. While freed capacity is `settling`, only
        a refill may overtake, as the capacity for the earlier request may be about to come.
        """
        turn = _Round(self, self._grants, settling)
        for key in sorted(self.requests.keys() - self._grants.keys(), key=self._rank):
            request = self.requests.get(key)
            if request is None:
                continue
            if not all(earlier in self._grants for earlier in request.after):
                self.undecided.discard(key)
                yield request, self.results.pop(key, None) is not None
                continue
            before, fresh = self.results.get(key), key in self.undecided
            self.undecided.discard(key)
            result = before
            if everyone or fresh or before is None:
                try:
                    result = turn.decide(request, before, reword or fresh)
                except Exception as error:  # One bad request must not stop the queue.
                    self.directory.report(request, error)
                    result = self.results[key] = Denial("could not be placed: see gangop's log")
                    yield request, result != before
                    continue
            if isinstance(result, Grant):
                self._grants[key] = result
                turn.granted(result)
                for uid, node in result.nodes.items():
                    self.directory.promise(uid, node)
            elif not request.surplus:
                turn.pass_over(request)
            if result:
                self.results[key] = result
            yield request, result != before

    def _rank(self, key: RequestKey) -> tuple[object, ...]:
        """A request's place in the queue, which is never before one that it must follow."""
        request = self.requests[key]
        earlier = (self._rank(each) for each in request.after if each in self.requests)
        return max([(request.rank, 0), *((rank[0], 1) for rank in earlier)])


class _Round:
    """One trip through the queue, which remembers who was passed over and what is held for them."""

    def __init__(self, queue: Queue, grants: dict[RequestKey, Grant], settling: bool) -> None:
        self._settling, self._paused = settling, False
        self._cluster, self._directory = queue.cluster, queue.directory
        self._passed_over: list[AdmissionRequest] = []
        self._held: set[str] = set()
        self._considered: set[Hashable] = set()
        # Requests with the same signature share one denial, until a grant changes the capacity.
        self._denials: dict[Hashable, Denial | None] = {}
        self._domains: dict[Hashable, str] = {}
        self._families: dict[Hashable, set[str]] = {}
        for grant in grants.values():
            self.granted(grant)

    def granted(self, grant: Grant) -> None:
        self._denials.clear()
        for constraint, (family, value) in grant.domains.items():
            self._domains[constraint] = value
            if family:
                self._families.setdefault(family, set()).add(value)

    def pass_over(self, request: AdmissionRequest) -> None:
        self._passed_over.append(request)
        self._paused = self._settling

    def decide(
        self, request: AdmissionRequest, previous: AdmissionResult | None, reword: bool
    ) -> AdmissionResult | None:
        """Grants or denies one request. None means that there is no answer yet."""
        if (query := self._query(request)) is None:
            return None
        items = query[0]
        own = self._directory.vacancies_of(request)
        rules = request.priority, request.preempts, request.refill, request.surplus, request.whole
        signature = own, _signature(items), rules
        if signature not in self._denials:
            if grant := self._grant(request, query):
                return previous if self._paused and not request.refill else grant
            self._denials[signature] = None
        barred = set() if request.refill else self._held
        relaxed = list(map(_unaligned, items))
        if relaxed != items and self._find(request, relaxed, barred):
            return Denial("fits only without its preferred alignment", fits_unaligned=True)
        if previous and not reword:
            return previous
        if (denial := self._denials[signature]) is None:
            denial = explain.shortage(Trial(self._cluster, own, barred), items)
            self._denials[signature] = denial
        return denial

    def _grant(self, request: AdmissionRequest, query: _Query) -> Grant | None:
        items, pods = query
        # Working out the held nodes is costly, so it waits until a request would fit without them.
        found = self._find(request, items, frozenset())
        if found and not request.refill and (held := self._hold_nodes()):
            found = self._find(request, items, held)
        if found is None:
            return None
        placement, victims = found
        homes = dict(pair for pod_set in request.pod_sets for pair in pod_set.homes)
        nodes: dict[PodKey, str] = {}
        for uids, chosen in zip(pods, placement.nodes, strict=False):
            nodes.update(_paired(uids, chosen, homes))
        families = {each.id: each.family for item in items for each in item.constraints}
        domains = {key: (families[key], value) for key, value in placement.domains.items()}
        shapes = [item.shape for item in items]
        modelled = all(self._cluster.is_modelled(s) and self._cluster.can_pin(s) for s in shapes)
        return Grant(nodes, domains, modelled, victims)

    def _find(self, request: AdmissionRequest, items: list[SearchItem], barred: Set[str]) -> _Found:
        """A placement and its victims. Avoided nodes are used before any pod is preempted."""
        own = self._directory.vacancies_of(request)
        avoided = frozenset(node for entry in request.avoid for node in self._named_by(entry))
        items = [item._replace(avoided=avoided) for item in items]
        for off_limits in [barred | avoided, barred] if avoided else [barred]:
            trial = Trial(self._cluster, own, off_limits)
            divisible = request.surplus and not request.whole
            if placement := (_place_some if divisible else search.place)(trial, items):
                return placement, frozenset()
        relaxed = list(map(_unaligned, items))
        if relaxed != items and search.place(Trial(self._cluster, own, barred), relaxed):
            return None  # A mere preference is no reason to preempt.
        lowest = min(self._cluster.priorities, default=request.priority)
        # A victim's device goes back to its pool only when the driver sees fit.
        pooled = any(self._cluster.catalog.draws_on_a_pool(item.shape.requests) for item in items)
        if request.surplus or pooled or not request.preempts or lowest >= request.priority:
            return None
        candidates = self._directory.victims(request)
        return preemption.choose_victims(self._cluster, items, candidates, barred)

    def _named_by(self, entry: str) -> Sequence[str]:
        label, is_domain, value = entry.partition("=")
        return self._cluster.domains(label).get(value, ()) if is_domain else [entry]

    def _hold_nodes(self) -> set[str]:
        """Holds nodes for each passed-over request that would fit if its overtakers were gone.

        One that would not fit even then holds nothing, as those nodes would only stand idle.
        """
        while self._passed_over:
            request = self._passed_over.pop(0)
            query = self._query(request)
            if query is None or (signature := _signature(query[0])) in self._considered:
                continue
            self._considered.add(signature)
            if overtakers := self._directory.overtakers(request):
                placement = search.place(Trial(self._cluster, overtakers, self._held), query[0])
                if placement:
                    self._held.update(node for nodes in placement.nodes for node in nodes)
        return self._held

    def _query(self, request: AdmissionRequest) -> _Query | None:
        """Splits the request into a search item for each shape. None if a pod has gone."""
        shapes = self._directory.shapes([uid for each in request.pod_sets for uid in each.pods])
        if shapes is None:
            return None
        remaining, items, pods = iter(shapes), list[SearchItem](), list[list[PodKey]]()
        for pod_set in request.pod_sets:
            alike: dict[Shape, list[PodKey]] = {}
            for uid in pod_set.pods:
                alike.setdefault(next(remaining), []).append(uid)
            constraints = tuple(map(self._settled, pod_set.constraints))
            homes = dict(pod_set.homes)
            for shape, uids in alike.items():
                own = tuple(homes[uid] for uid in uids if uid in homes)
                items.append(SearchItem(shape, len(uids), constraints, pod_set.role, own))
            pods += alike.values()
        return items, pods

    def _settled(self, constraint: DomainConstraint) -> DomainConstraint:
        """Adds the domains that earlier grants chose, which may not be on a PodGang yet."""
        value = constraint.value or self._domains.get(constraint.id)
        taken = constraint.taken.union(self._families.get(constraint.family, ()))
        return constraint._replace(value=value, taken=taken)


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


def _signature(items: Sequence[SearchItem]) -> Hashable:
    """Equal for requests that ask the same of the search, whichever gangs they are for."""
    numbers: dict[Hashable, int] = {None: 0}

    def anonymous(constraint: DomainConstraint) -> DomainConstraint:
        own = numbers.setdefault(constraint.id, len(numbers))
        family = numbers.setdefault(constraint.family, len(numbers))
        return constraint._replace(id=own, family=family, final_sizes=())

    return tuple((item.shape, item.size, tuple(map(anonymous, item.constraints))) for item in items)


def _place_some(trial: Trial, items: Sequence[SearchItem]) -> Placement | None:
    """Places part of a surplus request's first item. The rest come again as a new request."""
    size = min(items[0].size, sum(trial.capacities(items[0].shape).values()))
    while size:
        if placement := search.place(trial, [items[0]._replace(size=size)]):
            return placement
        size //= 2
    return None
