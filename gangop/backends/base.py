"""The interface of a backend, and the description of a gang that it works from."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence, Set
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
    """How many of its pods the scheduler is to wait for. It is 0 once the clique has finished."""
    labels: Mapping[str, str]
    """The labels that select this clique's pods within the group."""
    requests: Mapping[str, int] = {}
    """What one pod requests, in thousandths."""
    packing: Packing = Packing()
    parent: str | None = None
    """The group replica that it belongs to."""
    parent_packing: Packing = Packing()
    succeeded: int = 0
    """How many more pods of its minimum have succeeded, and still exist."""


class KueueGroup(NamedTuple):
    """How the next pods of some cliques join their pod group in Kueue."""

    name: str
    total: int
    is_serving: bool
    """False only for a group that an earlier release began."""
    labels: Mapping[str, str]
    """The queue and the like. Kueue drops a Workload whose pods differ in some of these."""
    labels_digest: str
    roles: Mapping[str, str | None]
    """By member. None leaves the choice to Kueue."""
    places: Set[tuple[str, int]]
    """The empty slots that have a place in the group. The pod of any other queues alone."""
    is_crowded: bool
    """Whether a pod that is leaving still has one of those places."""


@dataclass(frozen=True)
class Group:
    """Cliques that start together."""

    name: str
    members: Sequence[Member]
    priority_class: str | None
    packing: Packing
    topology: str | None
    settings: Mapping[str, str]
    """The labels and annotations of the set and its cliques."""
    own_settings: Mapping[str, str]
    """Those of the set alone."""
    has_staleness: bool
    """Whether KAI's PodGroup has the field stalenessGracePeriod."""
    kueue: KueueGroup | None

    @property
    def unfinished(self) -> list[Member]:
        """No scheduler takes a group of none, so the last member stays until the group goes."""
        found = [member for member in self.members if member.minimum]
        return found or [self.members[0]._replace(minimum=1, succeeded=0)]

    @property
    def minimum(self) -> int:
        return sum(member.minimum for member in self.unfinished)

    @property
    def min_resources(self) -> dict[str, str] | None:
        total = Counter[str]()
        for member in self.unfinished:
            total.update({k: member.minimum * n for k, n in member.requests.items() if k != "pods"})
        return {k: f"{n}m" if n % 1000 else str(n // 1000) for k, n in total.items()} or None


Marks = tuple[dict[str, str], dict[str, str]]
"""Labels and annotations."""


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
    queues: ClassVar[Api | None] = None
    """The cluster-wide kind that a PodGroup's `spec.queue` names."""
    domain: ClassVar[str]
    """The labels and annotations under this domain are its own."""
    label_keys: ClassVar[Set[str]] = frozenset()
    """Those that it reads from labels. It reads the others from annotations."""
    reserved_keys: ClassVar[Set[str]] = frozenset()
    """Those that gangop or the backend writes, and that are never passed on."""

    def owns(self, key: str) -> bool:
        prefix = key.rpartition("/")[0]
        return f".{prefix}".endswith(f".{self.domain}") and key not in self.reserved_keys

    def passed_on(self, settings: Mapping[str, str]) -> Marks:
        own = {key: value for key, value in settings.items() if self.owns(key)}
        labels = {key: own.pop(key) for key in sorted(self.label_keys & own.keys())}
        return labels, own

    def problems(self, settings: Mapping[str, str]) -> Iterator[str]:
        return iter(())

    def queue(self, settings: Mapping[str, str]) -> str | None:
        return None

    def group_spec(self, group: Group) -> Json | None:
        return None

    def marks(self, group: Group, member: Member, index: int) -> Marks:
        """For the pod in that slot."""
        raise NotImplementedError


def without_nulls(fields: Json) -> Json:
    return {key: value for key, value in fields.items() if value is not None}
