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
    is_segment: bool = False
    levels: tuple[str, ...] = ()
    """The node labels, broadest first, by which neighbouring ranks are put side by side."""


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

    @property
    def segment(self) -> DomainConstraint | None:
        return next((each for each in self.constraints if each.is_segment), None)

    @property
    def levels(self) -> tuple[str, ...]:
        return next((each.levels for each in self.constraints if each.levels), ())


class Shared(NamedTuple):
    """The id of a constraint that comes from `NodeConstraints.together`."""

    id: Hashable
    label: str


def with_shared_domains(item: SearchItem) -> SearchItem:
    """Adds a constraint for each thing that the item's pods must be near along with others."""
    together = item.shape.node_constraints.together
    added = (DomainConstraint(Shared(*each), each[1], each[1]) for each in dict.fromkeys(together))
    return item._replace(constraints=(*item.constraints, *added)) if together else item


@dataclass(frozen=True)
class Placement:
    nodes: tuple[tuple[str, ...], ...]
    """For each search item, the node of each of its pods."""
    domains: Mapping[Hashable, str]
    """The domain chosen for each constraint. A preference that was not met is left out."""
