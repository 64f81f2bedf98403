"""Runs a kubeconfig's credential plugin as client-go does.

kubernetes-asyncio hides the plugin's prompts, and tells it nothing of the cluster.
"""

import asyncio
import base64
import json
import math
import os
from asyncio.subprocess import DEVNULL, PIPE
from datetime import datetime
from pathlib import Path

from gangop.kube.resources import Json

_EXTENSION = "client.authentication.k8s.io/exec"
_OF_THE_CLUSTER = (
    "server",
    "tls-server-name",
    "insecure-skip-tls-verify",
    "certificate-authority-data",
    "proxy-url",
    "disable-compression",
)


class ExecPlugin:
    def __init__(self, quiet: bool) -> None:
        """A `quiet` one may neither ask nor print."""
        self._quiet = quiet
        self._asked: tuple[Json, Json] | None = None
        self._answer: Json = {}
        self._expires = math.inf

    def forget(self) -> None:
        self._asked = None

    async def user(self, plugin: Json, cluster: Json, now: float) -> tuple[Json, float]:
        """The answer as the fields of a kubeconfig's user, and the time at which it expires."""
        if self._asked != (plugin, cluster) or now >= self._expires:
            status = await self._run(plugin, cluster)
            self._answer, self._asked = _as_user(status), (plugin, cluster)
            expiry = status.get("expirationTimestamp")
            self._expires = datetime.fromisoformat(expiry).timestamp() if expiry else math.inf
        return self._answer, self._expires

    async def _run(self, plugin: Json, cluster: Json) -> Json:
        command, mode = plugin["command"], plugin.get("interactiveMode") or "IfAvailable"
        interactive = mode != "Never" and not self._quiet and os.isatty(0)
        if mode == "Always" and not interactive:
            raise ValueError(f"{command} must ask for input, and standard input is no terminal.")
        spec: Json = {"interactive": interactive}
        if plugin.get("provideClusterInfo"):
            spec["cluster"] = _described(cluster)
        header = {"apiVersion": plugin["apiVersion"], "kind": "ExecCredential"}
        variables = {each["name"]: each["value"] for each in plugin.get("env") or ()}
        variables["KUBERNETES_EXEC_INFO"] = json.dumps(header | {"spec": spec}, default=str)
        try:
            process = await asyncio.create_subprocess_exec(
                command,
                *plugin.get("args") or (),
                env=os.environ | variables,
                stdin=None if interactive else DEVNULL,
                stdout=PIPE,
                stderr=DEVNULL if self._quiet else None,
            )
        except FileNotFoundError as error:
            hint = plugin.get("installHint") or ""
            raise ValueError(f"{command} is not installed. {hint}".strip()) from error
        try:
            output, _ = await process.communicate()
        finally:
            if process.returncode is None:
                process.kill()
                await process.wait()
        if process.returncode:
            raise ValueError(f"{command} exited with status {process.returncode}.")
        try:
            answer = json.loads(output)
            if header.items() <= answer.items():
                return dict(answer["status"])
        except (ValueError, AttributeError, KeyError, TypeError):
            pass  # The output may hold a secret, so the error does not quote it.
        raise ValueError(f"{command} printed no ExecCredential of {header['apiVersion']}.")


def _described(cluster: Json) -> Json:
    described = {key: cluster[key] for key in _OF_THE_CLUSTER if key in cluster}
    if path := cluster.get("certificate-authority"):
        described.setdefault("certificate-authority-data", _encoded(Path(path).read_bytes()))
    for each in cluster.get("extensions", ()):
        if each["name"] == _EXTENSION:
            described["config"] = each["extension"]
    return described


def _as_user(status: Json) -> Json:
    user = {"token": status["token"]} if status.get("token") else {}
    certificate, key = status.get("clientCertificateData"), status.get("clientKeyData")
    if certificate and key:
        user["client-certificate-data"] = _encoded(certificate.encode())
        user["client-key-data"] = _encoded(key.encode())
    elif certificate or key or not user:
        raise ValueError("its plugin gave neither a token, nor a certificate with its key.")
    return user


def _encoded(content: bytes) -> str:
    return base64.b64encode(content).decode()
