"""What waits for room, and the answers that it can get."""

from collections.abc import Hashable, Mapping
from datetime import datetime
from typing import Any, NamedTuple

from gangop.placement.keys import PodKey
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
    """All its pods. With other pods, it is another request."""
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
    """It mends a gang that is out, so it need not stand back for one that has waited longer."""
    after: tuple[RequestKey, ...] = ()
    """Demands that must be granted first."""
    avoid: frozenset[str] = frozenset()
    """Node names, and domains as `label=value`, to use only if nothing else fits."""
    whole: bool = False
    """Whether it needs all its pods at once, even if it is surplus."""
    spared: tuple[str, ...] = ()
    """Sets, beside its owners, whose pods it must not preempt."""

    @property
    def rank(self) -> tuple[Any, ...]:
        return self.surplus, -self.priority, not self.refill, self.seniority


class Grant(NamedTuple):
    nodes: Mapping[PodKey, str]
    domains: Mapping[Hashable, tuple[Hashable, str]]
    """The family and the domain of each tie."""
    modelled: bool
    victims: frozenset[str] = frozenset()


class Denial(NamedTuple):
    shortage: str
    fits_unaligned: bool = False
    """Whether it would fit if its preferred alignments were given up."""
    level: str | None = None
    """The required topology level in which no domain has the capacity."""


AdmissionResult = Grant | Denial
