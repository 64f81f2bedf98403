"""Keeps the volumes in the cluster's capacity in step with the cache."""

from gangop.operator.cache.cache import Cache
from gangop.operator.queue.watcher import Watcher
from gangop.placement.capacity import ClusterCapacity
from gangop.placement.needs import NodeConstraints
from gangop.placement.nodes import Occupant
from gangop.planning.model.records import Pod


class VolumeTracker:
    def __init__(self, cache: Cache, cluster: ClusterCapacity, watcher: Watcher) -> None:
        self._cache, self._cluster, self._watcher = cache, cluster, watcher

    def occupant(self, pod: Pod, occupant: Occupant) -> Occupant:
        return occupant

    def constraints(self, pod: Pod, own: NodeConstraints) -> NodeConstraints:
        return own
