"""Finds the cluster as kubectl does, and keeps the login fresh."""

import asyncio
import base64
import logging
import math
import os
import tempfile
import time
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from kubernetes_asyncio import config
from kubernetes_asyncio.client import Configuration

from gangop.kube import kubeconfig
from gangop.kube.exec_plugin import ExecPlugin
from gangop.kube.oidc import Oidc
from gangop.kube.proxies import proxy_for
from gangop.kube.resources import Json

logger = logging.getLogger(__name__)

# The kubelet rotates a projected token minutes before it expires.
REREAD_SECONDS = 60.0
_OWN_NAMESPACE = Path("/var/run/secrets/kubernetes.io/serviceaccount/namespace")
_STATIC = "token", "tokenFile", "username", "client-certificate", "client-certificate-data"


class CredentialsError(Exception):
    """No usable kubeconfig or service account was found."""


def in_cluster() -> bool:
    return "KUBERNETES_SERVICE_HOST" in os.environ


@dataclass(frozen=True, repr=False)
class Login:
    configuration: Configuration
    headers: list[tuple[str, str]]
    """Who we are, and whom we act as."""


class Credentials:
    def __init__(
        self, kubeconfig: str | None = None, context: str | None = None, *, quiet: bool = False
    ) -> None:
        """With `quiet`, a credential plugin may neither ask nor print."""
        listed = [each for each in os.environ.get("KUBECONFIG", "").split(os.pathsep) if each]
        named = [kubeconfig] if kubeconfig else listed
        self._paths = [Path(os.path.expanduser(each)) for each in named or ["~/.kube/config"]]
        self._context = context
        self.is_service_account = in_cluster() and not (named or context or self._has_file())
        self.namespace = "default"
        """That of the context or of the service account, once they are loaded."""
        self._plugin, self._oidc = ExecPlugin(quiet), Oidc()
        self._current: Login | None = None
        self._loading: asyncio.Task[Login] | None = None
        self._reread_at, self._expires = 0.0, math.inf

    async def current(self) -> Login:
        if not self._loading:
            fresh = time.monotonic() < self._reread_at and time.time() < self._expires
            if self._current and fresh:
                return self._current
            self._loading = asyncio.create_task(self._renew())
        # A caller that gives up must not end a plugin in which the user is typing.
        return await asyncio.shield(self._loading)

    def refused(self, login: Login) -> None:
        """Of many requests that got a 401 together, only the first has the plugin run again."""
        if login is self._current and not self._loading:
            self._reread_at = 0.0
            self._plugin.forget()

    def _has_file(self) -> bool:
        return any(map(os.path.isfile, self._paths))

    async def _renew(self) -> Login:
        self._expires = math.inf
        try:
            self._current = await self._load()
        except CredentialsError as error:
            if not self._current:
                raise
            # A file can be caught in mid-rotation, and the old token may still work.
            logger.warning("Keeping the previous credentials: %s", error)
        finally:
            self._loading, self._reread_at = None, time.monotonic() + REREAD_SECONDS
        return self._current

    async def _load(self) -> Login:
        paths = os.pathsep.join(map(str, self._paths))
        if not (self.is_service_account or self._has_file()):
            raise CredentialsError(
                f"There is no kubeconfig at {paths}. Set KUBECONFIG or pass --kubeconfig."
            )
        loaded, headers = Configuration(), []
        try:
            if self.is_service_account:
                config.load_incluster_config(loaded, try_refresh_token=False)
                if _OWN_NAMESPACE.is_file():
                    self.namespace = _OWN_NAMESPACE.read_text().strip()
            else:
                headers = await self._load_kubeconfig(loaded)
            loaded.proxy = loaded.proxy or proxy_for(str(loaded.host))
            if loaded.proxy and not loaded.proxy.startswith(("http://", "https://")):
                raise ValueError("its proxy must be http or https.")
        except Exception as error:  # The loader lets YAML, type and OS errors through.
            source = "the service account" if self.is_service_account else f"the kubeconfig {paths}"
            raise CredentialsError(f"Cannot use {source}: {error}") from error
        # Left to itself, aiohttp reads the environment and ~/.netrc, in a thread, at each request.
        loaded.trust_env = False
        # From 3.13, Python refuses authorities that Go accepts, such as those of older EKS.
        loaded.disable_strict_ssl_verification = True
        if token := loaded.api_key.get("BearerToken"):
            headers.append(("Authorization", token.strip()))
        return Login(loaded, headers)

    async def _load_kubeconfig(self, loaded: Configuration) -> list[tuple[str, str]]:
        chosen = kubeconfig.read(self._paths, self._context)
        # Neither `kubectl config use-context` nor a new file may send another cluster's token here.
        server = chosen.cluster["server"].rstrip("/")
        if self._current and server != self._current.configuration.host:
            raise ValueError(f"the context {chosen.name} has moved to {server}.")
        impersonation = kubeconfig.impersonation(chosen.user)
        user, expires = await self._user(chosen)
        alone = {
            "clusters": [{"name": "it", "cluster": self._with_files(chosen.cluster)}],
            "users": [{"name": "it", "user": self._with_files(user)}],
            "contexts": [{"name": "it", "context": {"cluster": "it", "user": "it"}}],
        }
        await config.load_kube_config_from_dict(alone, "it", loaded)
        self._context, self.namespace, self._expires = chosen.name, chosen.namespace, expires
        return impersonation

    async def _user(self, chosen: kubeconfig.Context) -> tuple[Json, float]:
        """Turns every way to log in into a token or a certificate, in kubectl's order."""
        user, expires = dict(chosen.user), math.inf
        plugin, issued = user.pop("exec", None), dict[str, str]()
        if "tokenFile" in user and os.path.isfile(user["tokenFile"]):
            user.pop("token", None)
        if user.get("auth-provider", {}).get("name") == "oidc":
            del user["auth-provider"]
            if not user.keys() & {"token", "tokenFile"}:
                issued, expires = await self._oidc.user(chosen, time.time())
        elif plugin and not user.keys() & _STATIC:
            issued, expires = await self._plugin.user(plugin, chosen.cluster, time.time())
        return user | issued, expires

    def _with_files(self, entry: Json) -> Json:
        """The library would leave a file and a descriptor behind for each new certificate."""
        entry = dict(entry)
        for key in "certificate-authority", "client-certificate", "client-key":
            if data := entry.pop(f"{key}-data", None):
                path = Path(self._folder.name, key)
                path.write_bytes(base64.b64decode(data))
                entry[key] = str(path)
        return entry

    @cached_property
    def _folder(self) -> tempfile.TemporaryDirectory[str]:
        """Only its owner may enter it, and it goes when these credentials do."""
        return tempfile.TemporaryDirectory(prefix="gangop-")
