"""Gives back the quota that a deleted set has in Kueue for as long as one of its pods is stuck."""

import logging
from collections.abc import Callable
from datetime import datetime

from gangop.api.units import parse_duration
from gangop.kube.client import ApiError
from gangop.kube.workqueue import WorkQueue
from gangop.operator.cache.cache import Cache
from gangop.operator.reconcile.executor import Executor
from gangop.planning.children.kueue_quota import last_marks
from gangop.planning.model.actions import Annotate
from gangop.planning.model.handovers import DEFAULT_TERMINATION_WAIT
from gangop.planning.model.records import Pod
from gangop.planning.scheduling.kueue_groups import has_a_place

logger = logging.getLogger(__name__)

_PATIENCE = parse_duration(DEFAULT_TERMINATION_WAIT)


class AbandonedGroups:
    def __init__(self, cache: Cache, executor: Executor, clock: Callable[[], datetime]) -> None:
        self._cache, self._executor, self._clock = cache, executor, clock
        self._queue = WorkQueue[str]()

    async def run(self) -> None:
        await self._cache.synced()
        self._cache.pods.on_change(self._on_pod)
        for each in self._cache.pods:
            self._on_pod(None, each)
        while True:
            uid = await self._queue.get()
            try:
                if (pod := self._cache.pods_by_uid.get(uid)) and _is_leaving(pod):
                    await self._release(pod)
            except ApiError as error:
                logger.warning("Cannot give back the quota of a deleted pod: %s", error)
                self._queue.add_after(uid, _PATIENCE.total_seconds())
            finally:
                self._queue.done(uid)

    def _on_pod(self, _: Pod | None, pod: Pod | None) -> None:
        if pod and pod.gone_by and _is_leaving(pod):
            wait = pod.gone_by + _PATIENCE - self._clock()
            self._queue.add_after(pod.uid, max(wait.total_seconds(), 0.0))

    async def _release(self, pod: Pod) -> None:
        """A set that still exists sees to its own pods, but it may yet be deleted."""
        assert pod.kueue
        peers = self._cache.pods.find("kueue", (pod.namespace, pod.kueue.group))
        if self._cache.is_abandoned(pod) and not any(each.live for each in peers):
            await self._executor.write(Annotate(None, pod, last_marks(len(peers))))
        else:
            self._queue.add_after(pod.uid, _PATIENCE.total_seconds())


def _is_leaving(pod: Pod) -> bool:
    return bool(pod.deleting and pod.slot and pod.kueue and pod.kueue.serving and has_a_place(pod))
