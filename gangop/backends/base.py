"""The interface of a backend, and the description of a gang that it works from."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

from gangop.api.schema import Json


class Api(NamedTuple):
    api_version: str
    kind: str
    plural: str

    @property
    def name(self) -> str:
        """The name of its CustomResourceDefinition."""
        return f"{self.plural}.{self.api_version.partition('/')[0]}"


class Packing(NamedTuple):
    """The node labels of the topology levels within which pods must, or should, stay."""

    required: str | None = None
    preferred: str | None = None


class Member(NamedTuple):
    name: str
    minimum: int
    labels: Mapping[str, str]
    """The labels that select this clique's pods within the group."""
    packing: Packing = Packing()
    parent: str | None = None
    """The group replica that it belongs to."""
    parent_packing: Packing = Packing()


@dataclass(frozen=True)
class Group:
    """Cliques that start together."""

    name: str
    unique_name: str
    """A name that differs for each attempt, for a backend that must not see one twice."""
    members: Sequence[Member]
    initial_members: int
    """The size of the minimum when the group began, which never changes."""
    priority_class: str | None
    packing: Packing
    topology: str | None
    settings: Mapping[str, str]
    """The labels and annotations of the set and its cliques."""

    @property
    def minimum(self) -> int:
        return sum(member.minimum for member in self.members)


class Backend:
    title: ClassVar[str]
    api: ClassVar[Api]
    """The API whose absence means that the backend is not installed."""
    places: ClassVar[bool] = True
    """Whether it chooses the nodes, in which case it has a group object of that API."""
    packs: ClassVar[bool] = False
    """Whether it can express topologyConstraint.pack."""
    gates: ClassVar[tuple[str, ...]] = ()
    """Its scheduling gates, which lift before gangop looks for capacity."""

    def problems(self, settings: Mapping[str, str]) -> Iterator[str]:
        return iter(())

    def group_spec(self, group: Group) -> Json | None:
        return None

    def marks(self, group: Group, member: Member, is_initial: bool) -> tuple[Json, Json]:
        """Labels and annotations for a pod."""
        raise NotImplementedError


def without_nulls(fields: Json) -> Json:
    return {key: value for key, value in fields.items() if value is not None}
