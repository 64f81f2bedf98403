"""Keeps a store equal to the cluster: list, watch from that version, and list again on a gap."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable, Hashable
from typing import Generic, TypeVar

from gangop.backoff import Backoff
from gangop.kube.client import ApiError, Client
from gangop.kube.resources import Resource
from gangop.kube.store import Store, key_of

logger = logging.getLogger(__name__)

T = TypeVar("T")

BACKOFF = Backoff(0.1, 10)
# An optional API that is not installed is asked for less often.
BACKOFF_WHILE_ABSENT = Backoff(0.1, 300)


class _Restored(Exception):
    """The cluster holds an earlier state than the store does."""


class Informer(Generic[T]):
    def __init__(
        self,
        client: Client,
        resource: Resource,
        store: Store[T],
        *,
        remedy: str | None = None,
        only: str | None = None,
        within: str = "",
    ) -> None:
        """An API that is not installed counts as empty, unless there is a `remedy` to log.

        With `only`, it watches just the object of that name, and with `within` one namespace.
        """
        self._within = within
        self._selectors = {"fieldSelector": f"metadata.name={only}"} if only else {}
        self.on_served_change: Callable[[], None] = lambda: None
        self.on_restore: Callable[[], object] = lambda: None
        """Called when the cluster has gone back in time, before the store follows it."""
        self.resource = resource
        self.store = store
        self.synced = asyncio.Event()
        self.served = False
        self.optional = False
        """Whether the operator can work while it may not read this kind."""
        self.forbidden = False
        """Whether an optional kind is being refused. The store then keeps what it last saw."""
        self.if_forbidden = "the sets that need them wait"
        self._client = client
        self._remedy = remedy
        self._woken = asyncio.Event()
        self._heard_at: float | None = time.monotonic()

    @property
    def silent_for(self) -> float:
        """Seconds since the server last showed that the watch works. 0 if absent or forbidden."""
        return 0.0 if self._heard_at is None else time.monotonic() - self._heard_at

    def wake(self) -> None:
        """Says that the API may just have been installed."""
        self._woken.set()

    async def run(self) -> None:
        version: str | None = None
        failures, in_doubt = 0, False
        while True:
            started, retry_after = time.monotonic(), 0.0
            backoff, resumed = BACKOFF, version is not None
            try:
                if self.forbidden:
                    version = await self._regain()
                if version and in_doubt:
                    await self._check_for_restore()
                version, in_doubt = version or await self._relist(), True
                resumed_from = version
                events = self._client.watch(self.resource, version, self._selectors, self._within)
                async for event in events:
                    self.store.watched(event["type"], event["object"])
                    version = event["object"]["metadata"]["resourceVersion"]
                    # A loaded server closes watches often. One that delivers has not failed.
                    self._heard_at, failures = time.monotonic(), 0
                self._heard_at, in_doubt = time.monotonic(), version == resumed_from
            except _Restored:
                name = self.resource.qualified_name
                logger.warning("%s have gone back in time, as after a restore of etcd", name)
                version, failures = None, 0
                self.store.rewind()
                self.on_restore()
            except ApiError as error:
                retry_after = error.retry_after
                if error.status in (404, 410) or "Too large resource version" in error.message:
                    version = None
                if error.status == 404:
                    self._absent()
                    backoff = BACKOFF if self._remedy else BACKOFF_WHILE_ABSENT
                elif error.status == 403 and self.optional:
                    self._refused(error)
                elif error.status == 410 and resumed:  # The server is back, so list now.
                    failures = 0
                elif error.status != 410:
                    logger.warning("Cannot watch %s: %s", self.resource.qualified_name, error)
            if time.monotonic() - started > BACKOFF.longest_seconds:
                failures = 0
            await asyncio.sleep(retry_after)
            failures += 1
            if await self._is_woken_within(backoff.seconds(failures)):
                failures = 0

    async def refresh(
        self,
        namespace: str = "",
        index: str | None = None,
        value: Hashable = None,
        selector: str = "",
    ) -> None:
        """Reads live what the store has under an index value, and what matches the selector."""
        missing = self.store.versions(index, value)
        selectors = {"labelSelector": selector}
        try:
            async for page in self._client.pages(self.resource, namespace, selectors):
                for raw in page["items"]:
                    missing.pop(key_of(raw), None)
                    self.store.observed(raw)
        except ApiError as error:
            if error.status == 403 and self.optional:
                self._refused(error)
                return
            if error.status != 404:
                raise
        for key in missing:  # It may only have lost the label.
            await self.refresh_one(*key)

    async def refresh_one(self, namespace: str, name: str) -> None:
        known = self.store.version(namespace, name)
        if raw := await self._client.get(self.resource, namespace, name):
            self.store.observed(raw)
        else:
            self.store.sweep({(namespace, name): known})

    async def _check_for_restore(self) -> None:
        """A watch from a version that is yet to come is not refused. It is only silent."""
        went_back, query = self.store.detector(), self._selectors | {"limit": "1"}
        path = self.resource.path(self._within)
        if went_back(await self._client.request("GET", path, query=query)):
            raise _Restored

    async def _relist(self) -> str:
        went_back = self.store.detector()
        missing, uids, version = self.store.versions(), set[str](), ""
        async for page in self._client.pages(self.resource, self._within, self._selectors):
            if went_back(page):
                raise _Restored
            version, self._heard_at = page["metadata"]["resourceVersion"], time.monotonic()
            for raw in page["items"]:
                missing.pop(key_of(raw), None)
                uids.add(raw["metadata"]["uid"])
                self.store.listed(raw)
        self.store.sweep(missing)
        self.store.restart(int(version), uids)
        self._set_served(True)
        self.synced.set()
        return version

    async def _regain(self) -> str:
        """Tries both verbs, as a role may grant `list` alone."""
        version = await self._relist()
        brief = self._selectors | {"timeoutSeconds": "1"}
        async for _ in self._client.watch(self.resource, version, brief, self._within):
            pass  # The next watch starts from the same version.
        logger.info("May read %s again", self.resource.qualified_name)
        self._set_forbidden(False)
        return version

    def _refused(self, error: ApiError) -> None:
        if not self.forbidden:
            logger.warning(
                "Cannot read %s, so %s: %s. Grant get, list and watch "
                "in the operator's %s, as `gangop install` does.",
                self.resource.qualified_name,
                self.if_forbidden,
                error,
                "Role" if self._within else "ClusterRole",
            )
        self._heard_at = None
        self._set_forbidden(True)
        self.synced.set()

    def _set_forbidden(self, forbidden: bool) -> None:
        if forbidden != self.forbidden:
            self.forbidden = forbidden
            self.on_served_change()

    def _set_served(self, served: bool) -> None:
        if served != self.served:
            self.served = served
            self.on_served_change()

    def _absent(self) -> None:
        self._heard_at = None
        self._set_served(False)
        self._set_forbidden(False)
        self.store.sweep(self.store.versions())
        if self._remedy:
            logger.warning("The cluster has no %s. %s", self.resource.qualified_name, self._remedy)
        else:
            self.synced.set()

    async def _is_woken_within(self, seconds: float) -> bool:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(seconds):
                await self._woken.wait()
            self._woken.clear()
            return True
        return False
