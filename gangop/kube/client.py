"""Raw JSON calls to the API server, with retries and a bound on concurrent writes."""

import asyncio
import random
import re
import time
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable, Mapping
from email.utils import parsedate_to_datetime
from functools import lru_cache
from typing import Any, Self
from urllib.parse import urlencode

import aiohttp
import orjson
from yarl import URL

from gangop.backoff import Backoff
from gangop.kube import decoding
from gangop.kube.connection import Connection
from gangop.kube.credentials import Credentials
from gangop.kube.resources import Json, Resource

JSON_PATCH = "application/json-patch+json"
MERGE_PATCH = "application/merge-patch+json"
STRATEGIC_PATCH = "application/strategic-merge-patch+json"

TRIES = 5
BACKOFF = Backoff(0.1, 10)
LONGEST_RETRY_AFTER_SECONDS = 300.0
PAGE_SIZE = 500
WATCH_SECONDS = 75
# Longer than the server's own 60 s, so that a write is not still under way when we give up.
REQUEST_TIMEOUT = aiohttp.ClientTimeout(total=70, sock_connect=10)
_GO_ESCAPES = [(each.encode(), b"\\u%04x" % ord(each)) for each in "<>&\u2028\u2029"]
_PREMATURE = re.compile(r'User ".*" cannot \w+ resource|not yet ready to handle request')
NETWORK_ERRORS = (aiohttp.ClientError, OSError, TimeoutError)


class ApiError(Exception):
    """A failed call. A `status` of 0 means that no answer came, so a write may have happened."""

    def __init__(self, status: int, reason: str, message: str, retry_after: float = 0.0) -> None:
        super().__init__(message)
        self.status = status
        self.reason = reason
        self.message = message
        self.retry_after = retry_after

    @property
    def transient(self) -> bool:
        return self.status in (0, 401, 429) or self.status >= 500

    @property
    def unjudged(self) -> bool:
        """Whether the server never came to judge the request. A broken webhook gives 500."""
        # For half a minute after a start, the check of owner references knows of no CRD.
        unready = self.status == 403 and "cannot find RESTMapping" in self.message
        return unready or self.status in (0, 401, 429, 502, 503)

    @property
    def may_be_premature(self) -> bool:
        """A server that has just started forbids everything until it has read roles and plugins."""
        return self.status == 403 and bool(_PREMATURE.search(self.message))

    @classmethod
    def from_status(cls, status: Json) -> Self:
        return cls(status.get("code", 500), status.get("reason", ""), status.get("message", ""))

    @classmethod
    def unanswered(cls, cause: BaseException) -> Self:
        return cls(0, "", f"no answer from the API server: {cause or type(cause).__name__}")


class Client:
    user_agent = "gangop"
    """The server takes the field manager's name from it."""

    def __init__(self, credentials: Credentials, max_writes: int = 32) -> None:
        self.connection = Connection(credentials)
        self._writes = asyncio.Semaphore(max_writes)
        self.before_write: Callable[[], Awaitable[None]] | None = None
        """May hold a write back. It is the last thing that is awaited before each try."""
        self.on_write: Callable[[str, str, int], None] = lambda method, resource, status: None

    async def __aenter__(self) -> Self:
        self.host = str((await self.connection.login()).configuration.host)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.connection.close()

    async def get(self, resource: Resource, namespace: str, name: str) -> Json | None:
        try:
            return await self.request("GET", resource.path(namespace, name))
        except ApiError as error:
            if error.status == 404:
                return None
            raise

    async def pages(
        self, resource: Resource, namespace: str = "", selectors: Mapping[str, str] | None = None
    ) -> AsyncIterator[Json]:
        """Lists what is there now. It names no resourceVersion, so it is never stale."""
        query = {"limit": str(PAGE_SIZE)} | dict(selectors or {})
        while True:
            page = await self.request("GET", resource.path(namespace), query=query)
            yield page
            if not (token := page["metadata"].get("continue")):
                return
            query["continue"] = token

    async def items(self, resource: Resource, namespace: str = "", labels: str = "") -> list[Json]:
        pages = self.pages(resource, namespace, {"labelSelector": labels})
        return [item async for page in pages for item in page["items"]]

    async def watch(
        self,
        resource: Resource,
        version: str,
        selectors: Mapping[str, str] | None = None,
        namespace: str = "",
    ) -> AsyncGenerator[Json, None]:
        query = {
            "watch": "true",
            "resourceVersion": version,
            "allowWatchBookmarks": "true",
            "timeoutSeconds": str(WATCH_SECONDS),
            **(selectors or {}),
        }
        # The server ends each watch in time, so one that stays open and silent is dead.
        timeout = aiohttp.ClientTimeout(sock_connect=10, sock_read=WATCH_SECONDS * 1.2)
        try:
            path = resource.path(namespace)
            async with await self._open("GET", path, query, timeout) as response:
                unfinished = b""
                async for chunk in response.content.iter_any():
                    *lines, unfinished = (unfinished + chunk).split(b"\n")
                    for line in filter(None, lines):
                        event = decoding.loads(line)
                        if event["type"] == "ERROR":
                            raise ApiError.from_status(event["object"])
                        yield event
        except (*NETWORK_ERRORS, orjson.JSONDecodeError) as error:
            raise ApiError.unanswered(error) from error

    async def create(self, resource: Resource, body: Json, *, dry_run: bool = False) -> Json:
        query = {"fieldValidation": "Strict"} | ({"dryRun": "All"} if dry_run else {})
        path = resource.path(body["metadata"].get("namespace", ""))
        return await self.request("POST", path, body, query)

    async def patch(
        self, path: str, patch: Json | list[Json], patch_type: str, *, strict: bool = False
    ) -> Json:
        query = {"fieldValidation": "Strict"} if strict else None
        return await self.request("PATCH", path, patch, query, patch_type)

    async def apply(self, path: str, body: Json, manager: str) -> Json:
        query = {"fieldManager": manager, "force": "true"}
        return await self.request("PATCH", path, body, query, "application/apply-patch+yaml")

    async def delete(
        self, resource: Resource, namespace: str, name: str, uid: str, **options: Any
    ) -> Json | None:
        """Deletes the object with this UID. Returns it if it lingers, and None if it is gone."""
        body = {"preconditions": {"uid": uid}, "propagationPolicy": "Background", **options}
        try:
            answer = await self.request("DELETE", resource.path(namespace, name), body)
        except ApiError as error:
            if error.status == 404 or (error.status == 409 and "UID" in error.message):
                return None
            raise
        meta = answer.get("metadata", {})
        return answer if meta.get("finalizers") or meta.get("deletionGracePeriodSeconds") else None

    async def request(
        self,
        method: str,
        path: str,
        body: Json | list[Json] | None = None,
        query: Mapping[str, str] | None = None,
        content_type: str = "application/json",
    ) -> Json:
        """Every write that gangop makes has a fixed name or a precondition, so all may repeat."""
        failures = {False: 0, True: 0}
        while True:
            try:
                send = self._once if method == "GET" else self._write
                return await send(method, path, body, query or {}, content_type)
            except ApiError as error:
                # A server that is starting refuses writes just after an outage, when the ordinary
                # tries are used up. So those refusals have a count of their own.
                premature = error.may_be_premature and method != "GET"
                tries = failures[premature] = failures[premature] + 1
                if not (error.transient or premature) or tries == TRIES:
                    raise
                backoff = BACKOFF.seconds(tries) * random.uniform(1, 1.5)
                await asyncio.sleep(max(backoff, error.retry_after))

    async def _write(
        self, method: str, path: str, body: object, query: Mapping[str, str], content_type: str
    ) -> Json:
        async with self._writes:
            if self.before_write:
                await self.connection.login()  # Logging in again can take long.
                await self.before_write()
            try:
                answer = await self._once(method, path, body, query, content_type)
            except ApiError as error:
                self.on_write(method, _plural(path), error.status)
                raise
            self.on_write(method, _plural(path), 200)
            return answer

    async def _once(
        self, method: str, path: str, body: object, query: Mapping[str, str], content_type: str
    ) -> Json:
        try:
            response = await self._open(method, path, query, REQUEST_TIMEOUT, body, content_type)
            async with response:
                answer: Json = decoding.loads(await response.read())
                return answer
        except (*NETWORK_ERRORS, orjson.JSONDecodeError) as error:
            raise ApiError.unanswered(error) from error

    async def _open(
        self,
        method: str,
        path: str,
        query: Mapping[str, str],
        timeout: aiohttp.ClientTimeout,
        body: object = None,
        content_type: str = "application/json",
    ) -> aiohttp.ClientResponse:
        headers = [("Content-Type", content_type), ("User-Agent", self.user_agent)]
        url = _url(self.host + path, tuple(query.items()))
        data = None if body is None else aiohttp.BytesPayload(_encoded(body))
        response = await self.connection.send(method, url, headers, data, timeout)
        if response.ok:
            return response
        async with response:
            error = _error(response.status, await response.read())
        error.retry_after = _retry_after(response.headers.get("Retry-After"))
        raise error


@lru_cache(maxsize=256)
def _url(address: str, query: tuple[tuple[str, str], ...]) -> URL:
    return URL(address + (f"?{urlencode(query)}" if query else ""))


def _plural(path: str) -> str:
    parts = path.split("/")[3 if path.startswith("/api/") else 4 :]
    return "".join(parts[2:3] if parts[:1] == ["namespaces"] and len(parts) > 2 else parts[:1])


def _encoded(body: object) -> bytes:
    """Sorts and escapes as Go does.

    A ControllerRevision's data is immutable, and the server compares it byte by byte with its own
    encoding. With any other encoding, it would refuse every later update.
    """
    text = orjson.dumps(body, option=orjson.OPT_SORT_KEYS)
    for character, escape in _GO_ESCAPES:
        text = text.replace(character, escape)
    return text


def _error(status: int, body: bytes) -> ApiError:
    try:
        parsed = orjson.loads(body)
        return ApiError(status, parsed.get("reason", ""), parsed["message"])
    except (orjson.JSONDecodeError, KeyError, AttributeError):
        return ApiError(status, "", body.decode(errors="replace").strip() or f"HTTP {status}")


def _retry_after(header: str | None) -> float:
    if not header:
        return 0.0
    try:
        if header.isdigit():
            seconds = float(header)
        else:
            seconds = parsedate_to_datetime(header).timestamp() - time.time()
    except ValueError:
        return 0.0
    return min(max(seconds, 0.0), LONGEST_RETRY_AFTER_SECONDS)
