"""Counts the pods that could take a held place, and tells the sets when a new sort comes."""

from collections.abc import Callable
from typing import TypeVar

from immutables import Map

from gangop.operator.cache.cache import Cache
from gangop.planning.model import rivals
from gangop.planning.model.records import Pod
from gangop.planning.model.rivals import PodSelector, Rival

T = TypeVar("T")


class RivalTracker:
    def __init__(self, cache: Cache, mark: Callable[[str, int], None]) -> None:
        self.pending: Map[Rival, int] = Map()
        self.device_users: Map[PodSelector, int] = Map()
        """Other workloads' running pods with devices, of which more can come at any moment."""
        self.with_places: set[tuple[str, int]] = set()
        """The set replicas that count on some place, since the last new rival came."""
        self._mark = mark
        cache.pods.on_change(self._on_pod)

    def forget(self, *owners: str) -> None:
        self.with_places = {each for each in self.with_places if each[0] not in owners}

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        before, rival = (rivals.rival_of(pod) if pod else None for pod in (old, new))
        last, job = (rivals.successors_of(pod) if pod else None for pod in (old, new))
        is_news = (rival and rival not in self.pending) or (job and job not in self.device_users)
        self.pending = _recounted(self.pending, before, rival)
        self.device_users = _recounted(self.device_users, last, job)
        while is_news and self.with_places:
            self._mark(*self.with_places.pop())


def _recounted(counts: Map[T, int], old: T | None, new: T | None) -> Map[T, int]:
    if old is not None and old != new:
        counts = counts.set(old, counts[old] - 1) if counts[old] > 1 else counts.delete(old)
    return counts.set(new, counts.get(new, 0) + 1) if new is not None and old != new else counts
