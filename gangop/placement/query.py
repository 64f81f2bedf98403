"""A question to the search, and its answer."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import NamedTuple

from gangop.placement.needs import Shape


class DomainConstraint(NamedTuple):
    """Keeps all the pods that carry it within one value of a node label."""

    id: Hashable
    level: str
    label: str
    required: bool = True
    value: str | None = None
    """The domain, if earlier pods have settled it."""
    family: Hashable = None
    """Constraints of one family take different domains, which is how replicas are spread."""
    taken: frozenset[str] = frozenset()
    """Domains that others of the family already have."""
    lenient: bool = False
    """Whether the nodes that lack the label count as one more domain."""
    final_sizes: tuple[tuple[str, int], ...] = ()
    """How many pods of each role will carry it in the end, later ones included."""


class SearchItem(NamedTuple):
    shape: Shape
    size: int
    constraints: tuple[DomainConstraint, ...] = ()
    """The domains that the pods must stay in, with the broadest level first."""
    role: str = ""
    homes: tuple[str, ...] = ()
    """Nodes to take first, once for each pod."""
    avoided: frozenset[str] = frozenset()
    """Nodes to take last."""


@dataclass(frozen=True)
class Placement:
    nodes: tuple[tuple[str, ...], ...]
    """For each search item, the node of each of its pods."""
    domains: Mapping[Hashable, str]
    """The domain chosen for each constraint. A preference that was not met is left out."""
