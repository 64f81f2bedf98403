"""Finds the cluster and keeps its token fresh."""

import asyncio
import logging
import os
import time
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit
from urllib.request import getproxies, proxy_bypass

from kubernetes_asyncio import config
from kubernetes_asyncio.client import Configuration
from kubernetes_asyncio.config.kube_config import KubeConfigMerger

logger = logging.getLogger(__name__)

# The kubelet rotates a projected token minutes before it expires.
TOKEN_LIFETIME_SECONDS = 60.0
_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")


class CredentialsError(Exception):
    """No usable kubeconfig or service account was found."""


def in_cluster() -> bool:
    return "KUBERNETES_SERVICE_HOST" in os.environ


class Credentials:
    def __init__(self, kubeconfig: str | None = None, context: str | None = None) -> None:
        self._kubeconfig = kubeconfig or os.environ.get("KUBECONFIG")
        self._context = context
        self.namespace = "default"
        """That of the context or of the service account, once they are loaded."""
        self.impersonation: list[tuple[str, str]] = []
        """The headers for the user that the kubeconfig says to act as."""
        self._current: Configuration | None = None
        self._expires = 0.0
        self._lock = asyncio.Lock()

    @property
    def is_service_account(self) -> bool:
        return not self._kubeconfig and in_cluster()

    async def current(self) -> Configuration:
        if self._current and time.monotonic() < self._expires and not self._lock.locked():
            return self._current
        async with self._lock:
            if self._current is None:
                self._current = await self._load()
            elif time.monotonic() >= self._expires:
                try:
                    self._current = await self._load()
                except CredentialsError as error:
                    # A file can be caught in mid-rotation, and the old token may still work.
                    logger.warning("Keeping the previous credentials: %s", error)
            return self._current

    async def authorization(self) -> str | None:
        token: str | None = (await self.current()).api_key.get("BearerToken")
        return token.strip() if token else None

    def expire(self) -> None:
        self._expires = 0.0

    async def _load(self) -> Configuration:
        self._expires = time.monotonic() + TOKEN_LIFETIME_SECONDS
        loaded = Configuration()
        use_account = self.is_service_account
        paths = self._kubeconfig or "~/.kube/config"
        if not use_account and not any(
            Path(path).expanduser().is_file() for path in paths.split(os.pathsep)
        ):
            raise CredentialsError(
                f"There is no kubeconfig at {paths}. Set KUBECONFIG or pass --kubeconfig."
            )
        try:
            if use_account:
                config.load_incluster_config(loaded, try_refresh_token=False)
                if _OWN_NAMESPACE.is_file():
                    self.namespace = _OWN_NAMESPACE.read_text().strip()
            else:
                await self._load_kubeconfig(paths, loaded)
        except Exception as error:  # The loader lets YAML, type and OS errors through.
            source = "the service account" if use_account else f"the kubeconfig {paths}"
            raise CredentialsError(f"Cannot use {source}: {error}") from error
        # Left to itself, aiohttp reads the environment and ~/.netrc, in a thread, at each request.
        loaded.proxy, loaded.trust_env = loaded.proxy or _proxy_for(str(loaded.host)), False
        return loaded

    async def _load_kubeconfig(self, paths: str, loaded: Configuration) -> None:
        files = list(KubeConfigMerger(paths).config_files.values())
        # kubectl takes the first file's context, and the library would take the last one's.
        named = next(filter(None, (each.get("current-context") for each in files)), None)
        loader = await config.load_kube_config(
            paths, self._context or named, loaded, persist_config=False
        )
        # `kubectl config use-context` must not send another cluster's token here.
        self._context = (loader.current_context or {}).get("name")
        chosen = (loader.current_context or {})["context"]
        self.namespace = chosen.get("namespace") or "default"
        users = (user for each in files for user in each.get("users") or ())
        own = (each.get("user") for each in users if each["name"] == chosen.get("user"))
        self.impersonation = _impersonation(next(filter(None, own), {}))


def _impersonation(user: dict[str, Any]) -> list[tuple[str, str]]:
    """The library drops these fields, and gangop would act with the real user's rights."""
    headers = [("User", user.get("as")), ("Uid", user.get("as-uid"))]
    headers += (("Group", group) for group in user.get("as-groups") or ())
    for key, values in (user.get("as-user-extra") or {}).items():
        headers += ((f"Extra-{quote(key, safe='')}", value) for value in values)
    return [(f"Impersonate-{name}", str(value)) for name, value in headers if value]


def _proxy_for(server: str) -> str | None:
    address = urlsplit(server)
    return None if proxy_bypass(address.hostname or "") else getproxies().get(address.scheme)
