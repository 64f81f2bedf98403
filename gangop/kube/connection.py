"""Sends each request with the login of the moment: its headers, certificates and proxy."""

import asyncio
import logging
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import aiohttp
from kubernetes_asyncio.client import Configuration
from kubernetes_asyncio.client.rest import RESTClientObject
from yarl import URL

from gangop.kube.credentials import Credentials, CredentialsError, Login

logger = logging.getLogger(__name__)

# No request lasts longer, and no watch.
LONGEST_REQUEST_SECONDS = 330


class Connection:
    def __init__(self, credentials: Credentials) -> None:
        self._credentials = credentials
        self._login: Login | None = None
        self._built_from: object = None
        self._rest: Any = None  # Its own `request` would encode the body in another way.
        self._retired: dict[asyncio.Task[None], Any] = {}

    async def login(self) -> Login:
        login = await self._credentials.current()
        if login is not self._login:
            try:
                self._follow(login.configuration)
            except OSError as error:
                if not self._rest:
                    raise CredentialsError(f"Cannot use the certificates: {error}") from error
                # A certificate and its key are not replaced at the same instant.
                logger.warning("Keeping the previous certificates: %s", error)
            self._login = login
        return login

    async def send(
        self,
        method: str,
        url: URL,
        headers: Iterable[tuple[str, str]],
        data: object,
        timeout: aiohttp.ClientTimeout,
    ) -> aiohttp.ClientResponse:
        login = await self.login()
        response: aiohttp.ClientResponse = await self._rest.pool_manager.request(
            method,
            url,
            headers=[*headers, *login.headers],
            data=data,
            timeout=timeout,
            proxy=login.configuration.proxy,
            server_hostname=login.configuration.tls_server_name,
        )
        if response.status == 401:
            self._credentials.refused(login)
        return response

    def session(self) -> aiohttp.ClientSession:
        """For a library that makes its own requests. They all go through this connection."""
        timeout = aiohttp.ClientTimeout(total=LONGEST_REQUEST_SECONDS, sock_connect=10)

        async def divert(request: aiohttp.ClientRequest, _: object) -> aiohttp.ClientResponse:
            headers, body = request.headers.items(), request.body or None
            response = await self.send(request.method, request.url, headers, body, timeout)
            if response.status == 401:
                # kopf would log in again with no pause, and so run a credential plugin nonstop.
                response.close()
                raise aiohttp.ClientConnectionError("Unauthorized")
            return response

        return aiohttp.ClientSession(middlewares=[divert])

    async def close(self) -> None:
        for task, rest in list(self._retired.items()):
            task.cancel()
            await rest.close()
        await self._rest.close()

    def _follow(self, settings: Configuration) -> None:
        """A session keeps the certificates that it began with, so new ones need a new session."""
        files = settings.ssl_ca_cert, settings.cert_file, settings.key_file
        source = settings.verify_ssl, [file and Path(file).read_bytes() for file in files]
        if source != self._built_from:
            previous, self._rest = self._rest, RESTClientObject(settings, maxsize=0)
            self._built_from = source
            if previous:
                task = asyncio.create_task(_close_when_unused(previous))
                self._retired[task] = previous
                task.add_done_callback(self._retired.pop)


async def _close_when_unused(rest: Any) -> None:
    await asyncio.sleep(LONGEST_REQUEST_SECONDS)
    await rest.close()
