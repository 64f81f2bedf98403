"""How much of the cluster a user could list, and so which figures would be wrong."""

from collections.abc import Iterable, Mapping, Sequence
from enum import Enum, auto
from typing import NamedTuple

from gangop.api.schema import Json
from gangop.kube.resources import Resource


class Reach(Enum):
    CLUSTER = auto()
    NAMESPACE = auto()
    NONE = auto()
    UNSERVED = auto()
    """The cluster lacks the API, so there is nothing to miss."""


class Listing(NamedTuple):
    items: Sequence[Json]
    reach: Reach


class Rights(NamedTuple):
    reaches: Mapping[Resource, Reach]

    def sees(self, kind: Resource) -> bool:
        """Whether the user sees all of that kind in the cluster."""
        return self.reaches[kind] in (Reach.CLUSTER, Reach.UNSERVED)

    def lacking(self, kinds: Iterable[Resource]) -> list[str]:
        """Those of the kinds that the user does not see in full, as a role names them."""
        return list(dict.fromkeys(kind.plural for kind in kinds if not self.sees(kind)))
