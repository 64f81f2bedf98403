"""Collects the failures of all gangs, and tells the search which nodes to take last."""

from collections.abc import Callable, Iterable, Sequence
from datetime import datetime

from gangop.operator.cache.cache import Cache
from gangop.placement.capacity import ClusterCapacity
from gangop.planning.model.records import NodeRecord, StoredGang
from gangop.planning.scheduling import suspect_nodes
from gangop.planning.scheduling.suspect_nodes import MEMORY, MOST_REMEMBERED, Evidence, Suspect


class SuspectTracker:
    """It judges only when it is asked, so a burst of failures costs one judgement."""

    def __init__(
        self, cache: Cache, cluster: ClusterCapacity, clock: Callable[[], datetime]
    ) -> None:
        self.evidence: Sequence[Evidence] = []
        self.suspects: Sequence[Suspect] = []
        self.on_change: Callable[[], None] = lambda: None
        self._cache, self._cluster, self._clock = cache, cluster, clock
        self._news: list[Evidence] = []
        self._is_stale = False
        cache.gangs.on_change(self._on_gang)
        cache.nodes.on_change(self._on_node)

    @property
    def fades_at(self) -> datetime | None:
        """When the oldest failure is forgotten."""
        return self.evidence[-1].at + MEMORY if self.evidence else None

    def recall(self, stored: Iterable[Evidence]) -> None:
        """What was stored goes first, as its gang may have had another template at the time."""
        self.evidence, self._is_stale = [*stored, *self.evidence], True
        self.refresh()

    def refresh(self) -> frozenset[str]:
        """Brings `evidence`, `suspects` and the search up to date, and returns the nodes."""
        if self._is_stale or ((end := self.fades_at) and end <= self._clock()):
            self.evidence = suspect_nodes.remembered([*self.evidence, *self._news], self._clock())
            nodes = len(self._cluster.nodes)
            self.suspects = suspect_nodes.suspects(self.evidence, self._was_there, nodes)
            self._cluster.suspects = frozenset(each.node for each in self.suspects)
            self._news, self._is_stale = [], False
        return self._cluster.suspects

    def _was_there(self, name: str, moment: datetime) -> bool:
        node = self._cache.nodes.get("", name)
        return node is not None and (node.created is None or node.created <= moment)

    def _on_gang(self, old: StoredGang | None, new: StoredGang | None) -> None:
        if new is None or (old and _failures(old) == _failures(new)):
            return
        if found := list(suspect_nodes.evidence_of(new)):
            self._news += found
            self._changed()
        if len(self._news) > MOST_REMEMBERED:  # No one asks a standby.
            self.refresh()

    def _on_node(self, old: NodeRecord | None, new: NodeRecord | None) -> None:
        if self.evidence and (old and old.uid) != (new and new.uid):
            self._changed()

    def _changed(self) -> None:
        self._is_stale = True
        self.on_change()


def _failures(gang: StoredGang) -> object:
    return gang.uid, gang.spec.last_failure, gang.spec.earlier_failures
