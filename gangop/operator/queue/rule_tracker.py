"""Wakes the queue when a pod or a namespace changes in a way that a waiting pod's rules read."""

from collections import Counter

from gangop.operator.cache.cache import Cache
from gangop.operator.cache.volumes import Namespace
from gangop.operator.queue.watcher import Watcher
from gangop.placement.capacity import ClusterCapacity
from gangop.placement.nodes import adjust
from gangop.placement.selectors import PodTerm
from gangop.planning.model.records import Pod

# With more terms than this waiting, it is cheaper to wake the queue than to match an event.
MOST_TERMS_MATCHED = 1000


class RuleTracker:
    def __init__(self, cache: Cache, cluster: ClusterCapacity, watcher: Watcher) -> None:
        self._cluster, self._watcher = cluster, watcher
        self._repelling, self._seeking = Counter[PodTerm](), Counter[PodTerm]()
        """The gated pods' terms of anti-affinity, and those of affinity and spread."""
        cache.pods.on_change(self._on_pod)
        cache.volumes.namespaces.on_change(self._on_namespace)

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        for pod, step in ((old, -1), (new, 1)):
            if pod and pod.gated:
                requests = pod.occupant.requests
                adjust(self._repelling, requests.repels + requests.repels_widely, step)
                adjust(
                    self._seeking, (*requests.attracts, *(s.term for s in requests.spreads)), step
                )
        if new and self._may_help(old, new):
            self._watcher.changed(True)

    def _may_help(self, old: Pod | None, new: Pod) -> bool:
        """A pod that goes frees capacity anyway. This is about one that comes, or changes."""
        relabelled = bool(old and old.occupant.labels != new.occupant.labels)
        if not new.node:
            return relabelled and new.gated
        moved = not (old and old.node) or old.occupant.leaving != new.occupant.leaving
        if (moved or relabelled) and len(self._seeking) + len(self._repelling) > MOST_TERMS_MATCHED:
            return True
        if moved and any(self._selects(term, new) for term in self._seeking):
            return True
        terms = (*self._seeking, *self._repelling) if relabelled else ()
        return any(old and self._selects(t, old) != self._selects(t, new) for t in terms)

    def _selects(self, term: PodTerm, pod: Pod) -> bool:
        namespace_labels = self._cluster.namespaces.get(pod.namespace)
        return term.selects(pod.namespace, pod.occupant.labels, namespace_labels)

    def _on_namespace(self, old: Namespace | None, new: Namespace | None) -> None:
        if record := new or old:
            self._cluster.set_namespace(record.name, new.labels if new else None)
            terms = (*self._seeking, *self._repelling, *self._cluster.wide_terms(record.name))
            if any(term.namespace_selector for term in terms):
                self._watcher.changed(True)
