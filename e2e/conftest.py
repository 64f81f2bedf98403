"""By default the tests start a sandbox. GANGOP_E2E_KUBECONFIG points them at another cluster."""

import contextlib
import json
import os
import secrets
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from e2e.cluster import Cluster, Loop, until
from e2e.forks import Fork
from e2e.neighbours import Gpus
from e2e.proxy import Proxy
from gangop.cli.sandbox import prepare
from gangop.kube.client import Client
from gangop.kube.credentials import Credentials
from gangop.sandbox import binaries, lifecycle
from gangop.sandbox.processes import spawn, stopping

ROOT = Path(__file__).parent.parent
GANGOP = [sys.executable, "-m", "gangop"]
UPSTREAM = ROOT.parent / "shared" / "upstream"
needs_upstream = pytest.mark.skipif(
    not UPSTREAM.is_dir(), reason="Other projects' schemas and samples are not beside this clone"
)
# Kueue's webhooks would see every test's pods, so its tests run only where they are named.
collect_ignore = ["kueue"] if os.environ.get("GANGOP_E2E_NODES") else ["kueue", "real"]


@pytest.fixture(scope="session", autouse=True)
def no_outside_settings():
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name.startswith(("OTEL_", "GANGOP_", "KUBERNETES_")) and "E2E" not in name:
                patch.delenv(name)
        yield


@pytest.fixture(scope="session")
def kubeconfig(tmp_path_factory):
    directory = tmp_path_factory.mktemp("cluster")
    if given := os.environ.get("GANGOP_E2E_KUBECONFIG"):
        kubectl = [binaries.fetch() / "kubectl", "--kubeconfig", given]
        simulate = [*GANGOP, "sandbox", "simulate", "--kubeconfig", given, "--start-seconds=0"]
        subprocess.run([*kubectl, "apply", "-f", ROOT / "crds"], check=True)
        with stopping(spawn(simulate, directory / "simulators.log"), grace=5):
            served = [*kubectl, "get", "gangop,computedomains"]
            until(lambda: subprocess.run(served, check=False).returncode == 0)
            yield Path(given)
    else:
        options = prepare(racks=0, start_seconds=0)
        with lifecycle.temporary(directory / "sandbox", options) as layout:
            yield layout.kubeconfig


def as_operator(kubeconfig, directory):
    """A kubeconfig with the token of the service account that `gangop install` makes."""
    kubectl = [binaries.fetch() / "kubectl", "--kubeconfig", kubeconfig, "--cache-dir", directory]
    token = ["create", "token", "gangop", "--namespace=gangop-system", "--duration=24h"]
    config = json.loads(
        subprocess.check_output([*kubectl, "config", "view", "--minify", "--flatten", "-ojson"])
    )
    config["users"][0]["user"] = {
        "token": subprocess.check_output([*kubectl, *token], text=True).strip()
    }
    (directory / "operator-kubeconfig").write_text(json.dumps(config))
    return directory / "operator-kubeconfig"


def install(kubeconfig, command=GANGOP):
    """The CRDs and the roles, with no operator running."""
    flags = "--apply", "--image=unused", "--replicas=0", "--kubeconfig", kubeconfig
    subprocess.run([*command, "install", *flags], check=True, stdout=subprocess.DEVNULL)


@pytest.fixture(scope="session")
def operator_kubeconfig(kubeconfig, tmp_path_factory):
    """Every operator of the suite runs under the shipped roles."""
    install(kubeconfig)
    return as_operator(kubeconfig, tmp_path_factory.mktemp("operator"))


@pytest.fixture(scope="session")
def loop():
    return Loop()


@contextlib.contextmanager
def connected(loop, kubeconfig):
    opened = loop.run(Client(Credentials(str(kubeconfig))).__aenter__())
    try:
        yield opened
    finally:
        loop.run(opened.__aexit__())


@pytest.fixture(scope="session")
def client(loop, kubeconfig):
    with connected(loop, kubeconfig) as opened:
        yield opened


@pytest.fixture
def cluster(loop, client, kubeconfig, operator_kubeconfig, tmp_path):
    kubectl = [binaries.fetch() / "kubectl", "--kubeconfig", kubeconfig, "--cache-dir", tmp_path]
    view = Cluster(loop, client, kubectl, f"e2e-{secrets.token_hex(3)}")
    yield view
    print(view.describe())  # pytest shows it if the test failed.
    view.close()


@pytest.fixture(params=["plugin", "dra"])
def gpus(request, cluster):
    return Gpus(cluster, request.param == "dra")


@pytest.fixture
def proxy(loop, operator_kubeconfig, tmp_path):
    with contextlib.closing(Proxy(loop, Credentials(str(operator_kubeconfig)), tmp_path)) as opened:
        yield opened


class Operator:
    """`gangop run`, as a process of its own."""

    def __init__(self, kubeconfig, log, after_kill=lambda: None):
        self.kubeconfig, self.log, self.process = kubeconfig, log, None
        self._after_kill, self._last = after_kill, None
        self.may_be_denied = False
        log.touch()

    def start(self, *flags, command=None, until_logged="Watching ", **environment):
        if self._last and self._last.poll() == -signal.SIGKILL:
            self._after_kill()
        starts = self.log.read_text().count(until_logged)
        environment["KUBECONFIG"] = str(self.kubeconfig)
        launch, words = (spawn, command) if command else (Fork, ())
        self.process = self._last = launch([*words, "run", *flags], self.log, environment)

        def watching():
            assert self.process.poll() is None, self.log.read_text()
            return self.log.read_text().count(until_logged) > starts

        until(watching, "the operator to start")
        return self

    def stop(self, signum=signal.SIGTERM):
        self.process.send_signal(signum)
        status, self.process = self.process.wait(30), None
        assert status == (0 if signum == signal.SIGTERM else -signum)


@pytest.fixture
def idle_operator(request, cluster, operator_kubeconfig, tmp_path):
    """Not yet started. It goes through the proxy if the test uses one."""
    kubeconfig = operator_kubeconfig
    if "proxy" in request.fixturenames:
        kubeconfig = request.getfixturevalue("proxy").kubeconfig
    made = Operator(kubeconfig, tmp_path / "operator.log", after_kill=cluster.drop_lease)
    yield made
    try:
        if made.process:
            made.stop()
    finally:
        print(made.log.read_text())
    assert "Traceback" not in made.log.read_text()
    denied = 'gangop-system:gangop" cannot' in made.log.read_text()
    assert made.may_be_denied or not denied, "A permission is missing"


@pytest.fixture
def operator(idle_operator):
    return idle_operator.start()
