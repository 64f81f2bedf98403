"""What the simulators watch, and the loop that each of them runs."""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Hashable, Iterable
from datetime import UTC, datetime
from typing import Any, TypeVar

from gangop.kube import resources
from gangop.kube.client import ApiError, Client
from gangop.kube.informer import Informer
from gangop.kube.resources import Json, Resource
from gangop.kube.store import Store, key_of
from gangop.kube.workqueue import WorkQueue

logger = logging.getLogger(__name__)

K = TypeVar("K", bound=Hashable)
Index = Callable[[Json], Iterable[Hashable]]
WORKERS = 8


def timestamp() -> str:
    return f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"


async def ensure(client: Client, resource: Resource, body: Json) -> None:
    try:
        await client.create(resource, body)
    except ApiError as error:
        if error.reason != "AlreadyExists":
            raise


def _whole(raw: Json, _: Json | None) -> Json:
    raw["metadata"].pop("managedFields", None)
    return raw


class World:
    def __init__(self, client: Client) -> None:
        self.client = client
        self.informers: list[Informer[Json]] = []
        self.nodes = self._watch(
            resources.NODES, label=lambda n: n["metadata"].get("labels", {}).items()
        )
        self.pods = self._watch(resources.PODS, node=lambda pod: [pod["spec"].get("nodeName")])
        self.claims = self._watch(resources.CLAIMS)
        self.slices = self._watch(resources.RESOURCE_SLICES)
        self.templates = self._watch(resources.CLAIM_TEMPLATES)
        self.domains = self._watch(resources.COMPUTE_DOMAINS, uid=lambda d: [d["metadata"]["uid"]])
        self.deployments = self._watch(resources.DEPLOYMENTS)
        self.daemon_sets = self._watch(resources.DAEMON_SETS)
        self._watch(resources.CRDS).on_change(self._api_changed)

    async def delete(self, resource: Resource, raw: Json, **options: Any) -> None:
        await self.client.delete(resource, *key_of(raw), raw["metadata"]["uid"], **options)

    def _watch(self, resource: Resource, **indexes: Index) -> Store[Json]:
        self.informers.append(Informer(self.client, resource, Store(_whole, indexes)))
        return self.informers[-1].store

    def _api_changed(self, *_: object) -> None:
        for informer in self.informers:
            informer.wake()

    async def work(self, queue: WorkQueue[K], sync: Callable[[K], Awaitable[None]]) -> None:
        async def worker() -> None:
            while True:
                key = await queue.get()
                try:
                    await sync(key)
                except ApiError as error:
                    if error.status not in (404, 409):
                        logger.warning("%s: %s", key, error)
                    queue.add_after(key, 0.2)
                finally:
                    queue.done(key)

        for informer in self.informers:
            await informer.synced.wait()
        await asyncio.gather(*(worker() for _ in range(WORKERS)))


def on_either(store: Store[Json], react: Callable[[Json], None]) -> None:
    """Reacts to an object as it was and as it is."""

    def listener(old: Json | None, new: Json | None) -> None:
        for raw in filter(None, (old, new)):
            react(raw)

    store.on_change(listener)
