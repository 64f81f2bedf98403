"""The admission queue: decides, in order of rank, which waiting requests get which nodes.

A grant counts against the nodes at once, so the next request sees only what is left. A request
that fits may overtake one that does not. So that short jobs cannot starve a large gang, what the
gang needs is held for it once everything in its way is going to end.
"""

from collections.abc import Callable, Generator, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache, partial
from typing import Any, Protocol

from gangop.placement.admission import (
    NO_MOVE,
    AdmissionRequest,
    AdmissionResult,
    Denial,
    Grant,
    RequestKey,
    ranks,
)
from gangop.placement.capacity import ClusterCapacity
from gangop.placement.decision import Decision, Question
from gangop.placement.keys import OccupantKey, PodKey
from gangop.placement.needs import Shape
from gangop.placement.preemption import Victim
from gangop.placement.query import DomainConstraint, SearchItem

Checkpoint = Callable[[], None]


class Directory(Protocol):
    """What the queue has to ask about pods."""

    def shapes(self, uids: Sequence[PodKey]) -> list[Shape] | None:
        """The shape of each pod, or None if one of the pods has gone."""

    def victims(self, request: AdmissionRequest) -> Sequence[Victim]:
        """The pods that the request may wait for or preempt, cheapest first."""

    def ending(self, request: AdmissionRequest) -> Mapping[str, datetime]:
        """The pods that are going to end, each with until when it is worth waiting for."""

    def reserved_for(self, request: AdmissionRequest) -> frozenset[OccupantKey]: ...

    def outranked_by(self, request: AdmissionRequest) -> frozenset[OccupantKey]: ...

    def promise(self, uid: PodKey, node: str | None) -> None: ...

    def unplan(self, request: AdmissionRequest) -> None:
        """Forgets the planned pods of a request that has left the queue."""

    def report(self, request: AdmissionRequest, error: Exception) -> None: ...


class OutOfTime(BaseException):
    """Raised from the catalog's checkpoint. No `except Exception` on the way may swallow it."""


@dataclass
class SlowDecision:
    """A decision that ran out of time. Whoever drives the round may make it, and set `result`."""

    namespace: str
    prepare: Callable[[], Callable[[Checkpoint], AdmissionResult | None]]
    """Copies all that it reads. What it returns takes a checkpoint, and can run in a thread."""
    result: AdmissionResult | None


class Queue:
    def __init__(
        self, cluster: ClusterCapacity, directory: Directory, clock: Callable[[], datetime]
    ) -> None:
        self.cluster, self._clock = cluster, clock
        self.requests: dict[RequestKey, AdmissionRequest] = {}
        self.results: dict[RequestKey, AdmissionResult] = {}
        self.directory = directory
        self._by_owner: dict[str, set[RequestKey]] = {}
        self._grants: dict[RequestKey, Grant] = {}
        self._last: RequestKey | None = None
        """The request at the back of the latest round."""
        self.undecided: set[RequestKey] = set()
        self.time_limit: Callable[[str], Checkpoint] | None = None
        """Given a namespace, returns the checkpoint for one decision of that namespace."""

    @property
    def holding(self) -> list[Denial]:
        return [each for each in self.results.values() if isinstance(each, Denial) and each.holds]

    def publish(self, owners: Iterable[str], requests: Sequence[AdmissionRequest]) -> bool:
        """Replaces these owners' requests. Returns whether one that has left was in others' way."""
        current = {request.key: request for request in requests}
        earlier = {key for owner in owners for key in self._by_owner.get(owner, ())}
        # A request for the same pods is a new one once their grant is stored, or is given up.
        same = {
            k
            for k in earlier & current.keys()
            if current[k].has_promises == self.requests[k].has_promises
        }
        left = False
        for key in earlier - same:
            self.directory.unplan(self.requests[key])
            for owner in self.requests.pop(key).owners:
                self._by_owner[owner].discard(key)
                if not self._by_owner[owner]:
                    del self._by_owner[owner]
            self.undecided.discard(key)
            if isinstance(result := self.results.pop(key, None), Denial):
                left |= bool(result.holds) or key != self._last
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
        self, *, everyone: bool, reword: bool, settling: bool = False, arriving: Any = None
    ) -> Iterator[tuple[AdmissionRequest, bool] | SlowDecision]:
        """Goes through the waiting requests by rank. Yields each, and whether its result changed.

        Without `everyone`, only new and changed requests are tried. Without `reword`, a denial
        keeps its message, which is costly to work out. While freed capacity is `settling`, only
        a refill may overtake, as the capacity for the earlier request may be about to come.
        `arriving` is the seniority of a set that is about to ask, which younger sets wait for.
        """
        turn, waiting = _Round(self, self._grants, settling), self.waiting()
        self._last = waiting[-1] if waiting else None
        for key in waiting:
            request = self.requests.get(key)
            if request is None:
                continue
            if arriving and request.seniority[0] > arriving:
                self.undecided.add(key)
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
                    result = yield from turn.decide(request, before, reword or fresh)
                except Exception as error:  # One bad request must not stop the queue.
                    self.directory.report(request, error)
                    result = self.results[key] = Denial("could not be placed: see gangop's log")
                    yield request, result != before
                    continue
            if self.requests.get(key) != request:  # It changed during a slow decision.
                continue
            if isinstance(result, Grant):
                self._grants[key] = result
                turn.granted(result)
                for uid, node in result.nodes.items():
                    self.directory.promise(uid, node)
            elif not (request.surplus or request.has_promises):
                turn.pass_over(result)
            if result:
                self.results[key] = result
            yield request, result != before

    def settle(self, arriving: Any = None) -> bool:
        """One whole round, for a queue with no time limit. Returns whether any result changed."""
        steps = self.round(everyone=True, reword=True, arriving=arriving)
        return sum(step[1] for step in steps if isinstance(step, tuple)) > 0

    def waiting(self) -> list[RequestKey]:
        """The requests with no grant, by rank, but none before one that it must follow."""
        own = ranks(self.requests.values(), self._clock())

        def place(key: RequestKey) -> tuple[object, int]:
            earlier = (place(each) for each in self.requests[key].after if each in own)
            return max([(own[key], 0), *((rank, 1) for rank, _ in earlier)])

        return sorted(self.requests.keys() - self._grants.keys(), key=place)


class _Round:
    """One trip through the queue, which remembers who was passed over and what is held for them."""

    def __init__(self, queue: Queue, grants: dict[RequestKey, Grant], settling: bool) -> None:
        self._settling, self._paused = settling, False
        self._cluster, self._directory = queue.cluster, queue.directory
        self._time_limit = queue.time_limit
        self._held: list[tuple[Shape, Sequence[str]]] = []
        # Requests with the same signature share one denial, until a grant changes the capacity.
        self._denials: dict[Hashable, Denial | None] = {}
        self._considered: set[Hashable] = set()
        """The signatures that have had their chance of a hold."""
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

    def pass_over(self, denial: Denial | None) -> None:
        self._paused = self._settling
        holds = dict(denial.holds if denial else ())
        shapes = self._directory.shapes(list(holds)) or ()
        self._held += ((shape, [node]) for shape, node in zip(shapes, holds.values(), strict=False))

    def decide(
        self, request: AdmissionRequest, previous: AdmissionResult | None, reword: bool
    ) -> Generator[SlowDecision, None, AdmissionResult | None]:
        """Grants or denies one request. None means that there is no answer yet."""
        if (question := self._question(request)) is None:
            return None
        before = previous if isinstance(previous, Denial) else None
        catalog, namespace = self._cluster.catalog, question.items[0].shape.namespace
        unlimited = catalog.checkpoint
        catalog.checkpoint = self._time_limit(namespace) if self._time_limit else unlimited
        try:
            return self._answer(self._cluster, question, before, reword)
        except OutOfTime:
            slow = SlowDecision(
                namespace, partial(self._detached, question, before, reword), before
            )
        finally:
            catalog.checkpoint = unlimited
        yield slow
        return slow.result

    def _detached(
        self, question: Question, previous: Denial | None, reword: bool
    ) -> Callable[[Checkpoint], AdmissionResult | None]:
        cluster, victims, ending = self._cluster.copy(), question.victims(), question.ending()
        question = question._replace(victims=lambda: victims, ending=lambda: ending)

        def answer(checkpoint: Checkpoint) -> AdmissionResult | None:
            cluster.catalog.checkpoint = checkpoint
            return self._answer(cluster, question, previous, reword)

        return answer

    def _answer(
        self, cluster: ClusterCapacity, question: Question, previous: Denial | None, reword: bool
    ) -> AdmissionResult | None:
        request, decision = question.request, Decision(cluster, question, self._held)
        rules = request.priority, request.preempts, request.refill, request.surplus, request.whole
        signature = question.own, _signature(question.items), rules
        if signature not in self._denials:
            if grant := decision.grant():
                return previous if self._paused and not request.refill else grant
            self._denials[signature] = None
        if request.has_promises:
            return NO_MOVE
        if decision.fits_unaligned():
            return Denial("fits only without its preferred alignment", fits_unaligned=True)
        denial = previous if previous and not reword else self._denials[signature]
        if denial is None:
            denial = self._denials[signature] = decision.denial()
        denial = denial._replace(taken_vacancies=decision.taken_vacancies())
        if request.surplus or signature in self._considered:
            return denial._replace(holds=(), held_until=None)
        denial = decision.with_holds(denial, dict(previous.holds if previous else ()))
        self._considered.add(signature)
        return denial

    def _question(self, request: AdmissionRequest) -> Question | None:
        """Splits the request into a search item for each shape. None if a pod has gone."""
        directory = self._directory
        shapes = directory.shapes([uid for each in request.pod_sets for uid in each.pods])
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
                theirs = tuple(homes[uid] for uid in uids if uid in homes)
                items.append(SearchItem(shape, len(uids), constraints, pod_set.role, theirs))
            pods += alike.values()
        victims, ending = (
            cache(partial(directory.victims, request)),
            partial(directory.ending, request),
        )
        own, outranked = directory.reserved_for(request), directory.outranked_by(request)
        return Question(request, items, pods, own, outranked, victims, ending)

    def _settled(self, constraint: DomainConstraint) -> DomainConstraint:
        """Adds the domains that earlier grants chose, which may not be on a PodGang yet."""
        value = constraint.value or self._domains.get(constraint.id)
        taken = constraint.taken.union(self._families.get(constraint.family, ()))
        return constraint._replace(value=value, taken=taken)


def _signature(items: Sequence[SearchItem]) -> Hashable:
    """Equal for requests that ask the same of the search, whichever gangs they are for."""
    numbers: dict[Hashable, int] = {None: 0}

    def anonymous(constraint: DomainConstraint) -> DomainConstraint:
        own = numbers.setdefault(constraint.id, len(numbers))
        family = numbers.setdefault(constraint.family, len(numbers))
        return constraint._replace(id=own, family=family, final_sizes=())

    return tuple((item.shape, item.size, tuple(map(anonymous, item.constraints))) for item in items)
