"""A request for capacity, and the results that the admission queue can give it."""

from collections.abc import Hashable, Mapping
from datetime import datetime
from typing import Any, NamedTuple

from gangop.placement.keys import PodKey, Vacancy
from gangop.placement.needs import Missing
from gangop.placement.query import DomainConstraint

RequestKey = frozenset[PodKey]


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
    """Whether its pods wait for victims on promised nodes, so that only free nodes are of use."""

    @property
    def rank(self) -> tuple[Any, ...]:
        return self.surplus, -self.priority, not self.refill, self.seniority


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


# The answer to a request that `has_promises`. It says nothing of a later one for the same pods.
NO_MOVE = Denial("has no free nodes to move to")
AdmissionResult = Grant | Denial
