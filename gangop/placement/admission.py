"""A request for capacity, and the results that the admission queue can give it."""

from collections.abc import Hashable, Iterable, Mapping
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from gangop.placement.keys import PodKey, Vacancy
from gangop.placement.needs import Missing
from gangop.placement.query import DomainConstraint

RequestKey = frozenset[PodKey]
# From this age on, a set's age counts once for each pod, as a large gang has few chances to start.
WEIGHTED_AFTER = timedelta(hours=1)
# It counts only so many times, so that large gangs cannot starve a small one in turn.
MOST_WEIGHT = 8


class PodSet(NamedTuple):
    """Pods of one clique."""

    role: str
    pods: tuple[PodKey, ...]
    constraints: tuple[DomainConstraint, ...] = ()
    homes: tuple[tuple[PodKey, str], ...] = ()
    """The nodes that some of the pods should have if they can."""


class AdmissionRequest(NamedTuple):
    key: RequestKey
    """The keys of all its pods, so a request for other pods is another request."""
    pod_sets: tuple[PodSet, ...]
    owners: tuple[str, ...]
    priority: int
    seniority: tuple[Any, ...]
    """It begins with the seniority of its set, and that with the time of the set's creation."""
    since: datetime
    replica: int = 0
    """The set replica that is planned again when the answer changes."""
    preempts: bool = True
    surplus: bool = False
    """Its pods may be placed one by one, and only after every minimum has had its turn."""
    refill: bool = False
    """Whether it replaces pods of an admitted gang, in which case it may use held nodes."""
    after: tuple[RequestKey, ...] = ()
    """Requests that must be granted first."""
    avoid: frozenset[str] = frozenset()
    """Node names, and domains as `label=value`, to use only if nothing else fits."""
    whole: bool = False
    """Whether it needs all its pods at once, even if it is surplus."""
    spared: tuple[str, ...] = ()
    """Sets, beside its owners, whose pods it must not preempt."""
    has_promises: bool = False
    """Whether its pods have nodes or wait for victims there, so only free nodes are of use."""
    leaving: frozenset[str] = frozenset()
    """The running pods that these would replace, whose nodes are free to it."""

    @property
    def rank(self) -> tuple[Any, ...]:
        return self.surplus, -self.priority, not self.refill, self.seniority


def ranks(requests: Iterable[AdmissionRequest], now: datetime) -> dict[RequestKey, tuple[Any, ...]]:
    """Each request's `rank`, in which the age of its set is weighted by the request's size.

    The first request of a set speaks for its others, so that these keep their order.
    """
    found, ages = {}, dict[Hashable, timedelta]()
    for request in sorted(requests, key=lambda each: each.rank):
        *tier, seniority = request.rank
        age = now - seniority[0][0]
        weight = min(len(request.key), MOST_WEIGHT) if age >= WEIGHTED_AFTER else 1
        found[request.key] = *tier, -ages.setdefault((*tier, seniority[0]), age * weight), seniority
    return found


class Grant(NamedTuple):
    nodes: Mapping[PodKey, str]
    domains: Mapping[Hashable, tuple[Hashable, str]]
    """The family and the domain of each domain constraint."""
    pinnable: bool
    """Whether the scheduler is sure to accept the pods if they are pinned to these nodes."""
    victims: frozenset[str] = frozenset()


class Denial(NamedTuple):
    shortage: str
    fits_unaligned: bool = False
    """Whether it would fit if its preferred alignments were given up."""
    level: str | None = None
    """The required topology level in which no domain has the capacity."""
    missing: Missing | None = None
    holds: tuple[tuple[PodKey, str], ...] = ()
    """The nodes that are kept for its pods, as all that is in their way is going to end."""
    held_until: datetime | None = None
    """When a pod in their way will have run for too long to be waited for."""
    blockers: frozenset[str] = frozenset()
    """If nothing is kept, some of the pods that are in its way."""
    taken_vacancies: frozenset[Vacancy] = frozenset()
    """The places that were kept for it, on nodes that can no longer take any of its pods."""
    lacks_nodes: bool = False
    """Whether more nodes of the right kind would cure it."""
    needs_larger_nodes: bool = False


# The answer to a request that `has_promises`. It says nothing of a later one for the same pods.
NO_MOVE = Denial("has no free nodes to move to")
AdmissionResult = Grant | Denial
