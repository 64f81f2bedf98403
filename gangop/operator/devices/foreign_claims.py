"""Meets gangop's binding condition at once for pods that belong to no gang."""

import logging

from gangop.kube.client import ApiError
from gangop.kube.store import Key
from gangop.kube.workqueue import WorkQueue
from gangop.operator.cache.cache import Cache
from gangop.operator.reconcile.executor import Executor
from gangop.planning.model.records import Claim, Pod

logger = logging.getLogger(__name__)

RETRY_SECONDS = 2.0


class ForeignClaimController:
    def __init__(self, cache: Cache, executor: Executor) -> None:
        self._cache, self._executor = cache, executor
        self._queue = WorkQueue[Key]()

    async def run(self) -> None:
        await self._cache.synced()
        self._cache.claims.on_change(lambda _, claim: self._note(claim))
        self._cache.pods.on_change(self._on_pod)
        for claim in self._cache.claims:
            self._note(claim)
        while True:
            key = await self._queue.get()
            try:
                await self._serve(key)
            except ApiError as error:
                if error.status not in (404, 409):
                    logger.warning("Cannot update the ResourceClaim %s/%s: %s", *key, error)
                self._queue.add_after(key, RETRY_SECONDS)
            finally:
                self._queue.done(key)

    def _note(self, claim: Claim | None) -> None:
        if claim and claim.awaits_gang and self._cache.acts_in(claim.namespace):
            self._queue.add((claim.namespace, claim.name))

    def _on_pod(self, _: Pod | None, pod: Pod | None) -> None:
        if pod and not pod.node:
            for name in pod.claims:
                self._note(self._cache.claims.get(pod.namespace, name))

    async def _serve(self, key: Key) -> None:
        claim = self._cache.claims.get(*key)
        if claim is None or not claim.awaits_gang:
            return
        pods = [self._cache.pods.get(claim.namespace, name) for name in claim.user_names]
        # A pod that the cache has yet to see may belong to a gang, so the claim waits for it.
        if pods and all(pod and not (pod.slot and pod.owner) for pod in pods):
            await self._executor.meet_condition(claim)
