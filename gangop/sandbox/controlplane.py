"""Starts the real etcd, kube-apiserver, kube-scheduler and kube-controller-manager."""

import asyncio
import contextlib
import json
import ssl
import subprocess
import time
from collections.abc import Awaitable, Callable
from pathlib import Path

from gangop.sandbox.pki import LOOPBACK, Authority
from gangop.sandbox.processes import SandboxError, free_ports, spawn, stopping, tail

START_SECONDS = 120
_FAST_CLIENT = "--kube-api-qps=2000", "--kube-api-burst=4000"
_TAINT_RULES = "--runtime-config=resource.k8s.io/v1alpha3=true"
_CONTROLLER_FLAGS = "--secure-port=0", "--leader-elect=false", *_FAST_CLIENT


class ControlPlane(contextlib.ExitStack):
    def __init__(
        self, directory: Path, binaries: Path, gates: str, audit: bool, service: str | None = None
    ) -> None:
        """`service` is for real nodes: the address of the Service `kubernetes`, to listen on."""
        super().__init__()
        self._service = service
        self._gates = f"--feature-gates={gates}"
        self.kubeconfig = directory / "kubeconfig"
        self._directory = directory
        self._binaries, self._audit = binaries, audit
        self._authority = Authority(directory / "pki")
        self._address = service or LOOPBACK
        issued = self._authority.issue("server", address=self._address)
        self._server_certificate, self._server_key = issued
        self._processes: dict[str, subprocess.Popen[bytes]] = {}

    def start_api(self, *flags: str) -> None:
        client_port, peer_port, api_port = free_ports(3)
        api_port = 443 if self._service else api_port
        ca = self._authority.certificate
        certificate, key = self._server_certificate, self._server_key
        etcd, peer = f"https://127.0.0.1:{client_port}", f"https://127.0.0.1:{peer_port}"
        files = f"trusted-ca-file={ca}", f"cert-file={certificate}", f"key-file={key}"
        self._start(
            "etcd",
            f"--data-dir={self._directory / 'etcd'}",
            "--unsafe-no-fsync",
            f"--listen-client-urls={etcd}",
            f"--advertise-client-urls={etcd}",
            f"--listen-peer-urls={peer}",
            f"--initial-advertise-peer-urls={peer}",
            f"--initial-cluster=default={peer}",
            *(f"--{side}{flag}" for side in ("", "peer-") for flag in ("client-cert-auth", *files)),
        )
        self._start(
            "kube-apiserver",
            f"--etcd-servers={etcd}",
            f"--etcd-cafile={ca}",
            f"--etcd-certfile={certificate}",
            f"--etcd-keyfile={key}",
            f"--bind-address={self._address}",
            f"--advertise-address={self._address}",
            f"--secure-port={api_port}",
            f"--tls-cert-file={certificate}",
            f"--tls-private-key-file={key}",
            f"--client-ca-file={ca}",
            f"--proxy-client-cert-file={certificate}",
            f"--proxy-client-key-file={key}",
            self._gates,
            # With this gate on, the scheduler binds nothing until it can list DeviceTaintRules.
            *[_TAINT_RULES] * ("DRADeviceTaints=true" in self._gates),
            *self._audit_flags(),
            "--anonymous-auth=false",
            "--authorization-mode=RBAC",
            "--enable-admission-plugins=OwnerReferencesPermissionEnforcement",
            "--service-account-issuer=https://kubernetes.default.svc",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            "--service-cluster-ip-range=10.96.0.0/16",
            "--endpoint-reconciler-type=none",  # Endpoints may not be on loopback.
            *self._node_flags(),
            *flags,
        )
        server = f"https://{self._address}:{api_port}"
        self._authority.write_admin_kubeconfig(self.kubeconfig, server)

    def _node_flags(self) -> list[str]:
        if not self._service:  # No simulated kubelet would lift a not-ready taint.
            return ["--disable-admission-plugins=TaintNodesByCondition"]
        certificate, key = self._authority.issue("kubelet-client", "system:masters")
        return [
            f"--kubelet-client-certificate={certificate}",
            f"--kubelet-client-key={key}",
            "--kubelet-preferred-address-types=InternalIP",
        ]

    def _audit_flags(self) -> list[str]:
        """Who wrote what, with no bodies, in logs/audit.log."""
        if not self._audit:
            return []
        rule = {"level": "Metadata", "verbs": ["create", "update", "patch", "delete"]}
        policy = {"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [rule]}
        path = self._log("audit-policy").with_suffix(".json")
        path.write_text(json.dumps(policy | {"omitStages": ["RequestReceived"]}))
        log = f"--audit-log-path={self._log('audit')}"
        return [f"--audit-policy-file={path}", log, "--audit-log-maxsize=10000"]

    def start_controllers(self, *flags: str) -> None:
        """Call once the CRDs are in, or the garbage collector ignores them for half a minute."""
        access = f"--kubeconfig={self.kubeconfig}"
        self._start("kube-scheduler", access, self._gates, *_CONTROLLER_FLAGS)
        self._start(
            "kube-controller-manager",
            access,
            *_CONTROLLER_FLAGS,
            # Simulated nodes send no heartbeats.
            "--controllers=*" if self._service else "--controllers=*,-node-lifecycle-controller",
            # Simulated pods need no time to warm up, and their usage does not waver.
            "--horizontal-pod-autoscaler-sync-period=1s",
            "--horizontal-pod-autoscaler-downscale-stabilization=1s",
            "--horizontal-pod-autoscaler-cpu-initialization-period=0s",
            f"--root-ca-file={self._authority.certificate}",
            f"--service-account-private-key-file={self._server_key}",
            f"--flex-volume-plugin-dir={self._directory / 'volume-plugins'}",
            *flags,
        )

    def restart_api(self) -> None:
        """Kills it as a crash would. The next one has the same port and the same etcd."""
        process = self._processes["kube-apiserver"]
        process.kill()
        process.wait()
        assert isinstance(process.args, list)
        self._start("kube-apiserver", *process.args[1:])

    def server_tls(self) -> ssl.SSLContext:
        """For a server that only the API server is to call."""
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        context.load_cert_chain(self._server_certificate, self._server_key)
        context.load_verify_locations(self._authority.certificate)
        context.verify_mode = ssl.CERT_REQUIRED
        return context

    def check(self) -> None:
        for name, process in self._processes.items():
            if process.poll() is not None:
                said = tail(self._log(name))
                raise SandboxError(f"{name} exited with status {process.returncode}:\n{said}")

    async def until(self, what: str, holds: Callable[[], Awaitable[object]]) -> None:
        deadline = time.monotonic() + START_SECONDS
        while not await holds():
            self.check()
            if time.monotonic() > deadline:
                raise SandboxError(f"Gave up waiting for {what}. See {self._directory / 'logs'}.")
            await asyncio.sleep(0.1)

    def _log(self, name: str) -> Path:
        return self._directory / "logs" / f"{name}.log"

    def _start(self, name: str, *flags: str) -> None:
        process = spawn([self._binaries / name, *flags], self._log(name))
        # Their data is thrown away, so there is nothing to wait for.
        self._processes[name] = self.enter_context(stopping(process, grace=0))
