"""Decides when a set may create pods in a namespace that has a ResourceQuota."""

from collections.abc import Callable, Sequence
from datetime import datetime

from gangop.operator.cache.cache import Cache
from gangop.operator.cache.parsing import Quota
from gangop.operator.queue.bursts import Burst
from gangop.operator.reconcile.refusals import Refusals
from gangop.planning.model.records import CliqueSet, Pod

# Whenever a pod goes, Kubernetes counts the quota again from a cache that lags. Pods that are
# created just then can go uncounted, which would let two gangs into a quota that fits one.
RECOUNT_SECONDS = 0.5
LONGEST_RECOUNT_SECONDS = 3.0


class QuotaTurns:
    def __init__(
        self,
        cache: Cache,
        refusals: Refusals,
        clock: Callable[[], datetime],
        mark: Callable[[str], None],
    ) -> None:
        self._cache = cache
        self._refusals = refusals
        self._clock = clock
        self._mark = mark
        self._recounts: dict[str, Burst] = {}
        cache.pods.on_change(self._on_pod)
        cache.quotas.on_change(self._on_quota)

    def quotas(self, namespace: str) -> list[Quota]:
        return self._cache.quotas.find("namespace", namespace)

    def recount_ends_in(self, namespace: str) -> float:
        """The seconds until the quota's usage can be trusted again after a pod has gone."""
        if namespace not in self._recounts:
            return 0.0
        return self._recounts[namespace].end - self._clock().timestamp()

    def first_in_line(self, linked_sets: Sequence[CliqueSet]) -> CliqueSet | None:
        """An older set that was refused, and to which freed quota is offered first."""
        namespace = linked_sets[0].namespace
        quotas = self.quotas(namespace)
        refused = self._refusals.with_more_quota(namespace, quotas)
        # A scaled gang does not try again before its base, so its turn might never end.
        first = next((s for s in refused if not self._refusals.is_still_short(s, quotas)), None)
        return first if first and first.seniority < linked_sets[0].seniority else None

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        ended = new is None or new.finished
        if old and not old.finished and ended and self.quotas(old.namespace):
            fresh = Burst(RECOUNT_SECONDS, LONGEST_RECOUNT_SECONDS)
            self._recounts.setdefault(old.namespace, fresh).note(self._clock().timestamp())

    def _on_quota(self, old: Quota | None, new: Quota | None) -> None:
        if quota := new or old:
            quotas = self.quotas(quota.namespace)
            if not quotas:
                self._recounts.pop(quota.namespace, None)
            for owner in self._refusals.with_more_quota(quota.namespace, quotas):
                self._mark(owner.uid)
