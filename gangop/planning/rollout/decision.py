"""What a rollout or a scale-in has decided in one pass."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from gangop.api.podgang import GangClique, PodGangSpec, Surge
from gangop.planning.model.indices import Indices
from gangop.planning.model.ranks import World
from gangop.planning.model.workload import Progress, ScaleTarget
from gangop.planning.rollout.canaries import Partition


@dataclass
class Decision:
    """The sizes and the amended PodGang specs from which the set's gangs are then built."""

    extra_replicas: Sequence[int] = ()
    """The set replicas beyond the scale: surge, and a scale-in that has to wait."""
    extras: dict[tuple[int, str], Sequence[int]] = field(default_factory=dict)
    """The same for the replicas of each group, by set replica and group."""
    surges: dict[tuple[int, str], int] = field(default_factory=dict)
    """How many slots each standalone clique has beyond its scale, by set replica and clique."""
    specs: dict[str, PodGangSpec] = field(default_factory=dict)
    renewed: set[tuple[str, World]] = field(default_factory=set)
    """By gang, the model replicas that are given up in this pass, and so take the new size."""
    progress: Progress = field(default_factory=Progress)
    held: bool = False
    """Whether the rollout is stopped, so new pods other than surge get the stable revision."""
    in_doubt: bool = False
    """Whether some of the new revision has yet to show a ready unit."""
    mixed: set[tuple[int, str]] = field(default_factory=set)
    """The standalone cliques whose lost pods may come back on an old revision."""
    partition: Partition | None = None

    def beyond_scale(self, replica: int, clique: GangClique) -> Surge | None:
        if replica in self.extra_replicas:
            return "SetReplica"
        extras = self.extras.get((replica, clique.group or ""), ())
        return "GroupReplica" if clique.group_replica in extras else None

    def keeps(self, replica: int, clique: GangClique) -> bool:
        return self.partition is not None and self.partition.keeps(replica, clique)

    def size(self, replica: int, target: ScaleTarget) -> int:
        return target.spec.replicas + self.surges.get((replica, target.member), 0)

    def indices(self, replica: int, target: ScaleTarget) -> Indices:
        extras = self.extras.get((replica, target.member))
        return target.indices.plus(extras) if extras else target.indices
