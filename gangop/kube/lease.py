"""Leader election by a Lease. No clock of another machine is ever read."""

import asyncio
import contextlib
import logging
import os
import secrets
import socket
import time
from datetime import UTC, datetime

from gangop.kube.client import MERGE_PATCH, ApiError, Client
from gangop.kube.resources import LEASES, Json

logger = logging.getLogger(__name__)

RETRY_SECONDS = 1.0


def own_identity() -> str:
    """The host and the process id say where to look. Containers can share both, hence the rest."""
    return f"{socket.gethostname()}_{secrets.token_hex(6)}_{os.getpid()}"


class Lease:
    def __init__(
        self, client: Client, namespace: str, name: str, identity: str, seconds: int = 15
    ) -> None:
        self.namespace, self.name = namespace, name
        self._client, self._identity, self._seconds = client, identity, seconds
        self._stored: Json | None = None
        self._changed_at = self._safe_until = 0.0
        self._renewed = asyncio.Event()

    @property
    def holder(self) -> str:
        return str(self._spec.get("holderIdentity") or "")

    @property
    def is_safe(self) -> bool:
        """Whether a write may begin. The last third of the Lease is kept for writes to end in."""
        return time.monotonic() < self._safe_until

    async def wait_until_safe(self) -> None:
        while not self.is_safe:
            self._renewed.clear()
            await self._renewed.wait()

    async def try_acquire(self) -> bool:
        self._see(await self._client.get(LEASES, self.namespace, self.name))
        if self._free_in() > 0:
            return False
        try:
            await self._claim()
        except ApiError as error:
            if error.status != 409:
                raise
            return False
        return True

    async def acquire(self) -> None:
        while True:
            try:
                if await self.try_acquire():
                    return
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(min(self._free_in(), self._seconds / 3)):
                        await self._next_change()
            except ApiError as error:
                logger.warning("Cannot read or take the Lease: %s", error)
                await asyncio.sleep(RETRY_SECONDS)

    async def keep(self) -> None:
        """Renews the Lease until another process has it. An outage only makes `is_safe` false."""
        while True:
            await asyncio.sleep(self._seconds / 5 if self.is_safe else 0)
            try:
                async with asyncio.timeout(self._seconds / 5):
                    await self._renew()
            except (ApiError, TimeoutError) as error:
                logger.warning("Cannot renew the Lease: %s", str(error) or "no answer in time")
                await asyncio.sleep(0 if self.is_safe else RETRY_SECONDS)
            if self.holder != self._identity:
                self._safe_until = 0.0
                return

    async def release(self) -> None:
        self._safe_until = 0.0
        with contextlib.suppress(ApiError, TimeoutError):
            async with asyncio.timeout(2):
                self._see(await self._client.get(LEASES, self.namespace, self.name))
                if self.holder == self._identity:
                    await self._write({"holderIdentity": ""})

    @property
    def _spec(self) -> Json:
        return self._stored.get("spec", {}) if self._stored else {}

    @property
    def _term(self) -> tuple[object, object]:
        """Changes with each new holder. The count alone starts again if the Lease is deleted."""
        return self._spec.get("leaseTransitions"), self._spec.get("acquireTime")

    def _see(self, stored: Json | None) -> None:
        if stored is None and self.holder not in ("", self._identity):
            # Its holder has yet to notice that it was deleted, so its time still has to run out.
            self._stored = {"spec": self._spec}
            return
        before, self._stored = self._spec, stored
        if self._spec != before:
            self._changed_at = time.monotonic()

    def _free_in(self) -> float:
        if self.holder in ("", self._identity):
            return 0.0
        seconds: int = self._spec.get("leaseDurationSeconds", self._seconds)
        return self._changed_at + seconds - time.monotonic()

    async def _next_change(self) -> None:
        if not (self._stored and "metadata" in self._stored):
            await asyncio.sleep(RETRY_SECONDS)
            return
        only = {"fieldSelector": f"metadata.name={self.name}"}
        listed = await self._client.request("GET", LEASES.path(self.namespace), query=only)
        if [each.get("spec") for each in listed["items"]] == [self._spec]:
            version = listed["metadata"]["resourceVersion"]
            events = self._client.watch(LEASES, version, only, self.namespace)
            async with contextlib.aclosing(events):
                await anext(events, None)

    async def _renew(self) -> None:
        try:
            await self._claim()
        except ApiError as error:
            if error.status not in (404, 409):
                raise
            # Another process may have had it and given it back, and then our memory is stale.
            term = self._term
            self._see(await self._client.get(LEASES, self.namespace, self.name))
            if self._stored is None or (self.holder in ("", self._identity) and self._term == term):
                await self._claim()

    async def _claim(self) -> None:
        sent, now = time.monotonic(), f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%S.%fZ}"
        spec: Json = {"holderIdentity": self._identity, "renewTime": now}
        if self.holder != self._identity:
            transitions = self._spec.get("leaseTransitions", -1) + 1
            spec |= {"acquireTime": now, "leaseTransitions": transitions}
        await self._write(spec | {"leaseDurationSeconds": self._seconds})
        self._safe_until = sent + self._seconds * 2 / 3
        self._renewed.set()

    async def _write(self, spec: Json) -> None:
        if self._stored and "metadata" in self._stored:
            version = {"resourceVersion": self._stored["metadata"]["resourceVersion"]}
            path = LEASES.path(self.namespace, self.name)
            patch = {"metadata": version, "spec": spec}
            self._see(await self._client.patch(path, patch, MERGE_PATCH))
        else:
            body = LEASES.manifest(self.name, self.namespace, spec=spec)
            self._see(await self._client.create(LEASES, body))
