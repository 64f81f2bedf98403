"""Tests on real nodes, where gangop is installed. `python -m e2e.real` and e2e/kind.py run them."""

import fcntl
import os
import secrets
import subprocess
import tempfile
from pathlib import Path

import pytest

from e2e.real.lab.machine import Machine
from e2e.real.view import RealCluster
from e2e.real.workloads import EXPENDABLE
from gangop.sandbox import binaries

_FAILED = pytest.StashKey[bool]()


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    item.stash[_FAILED] = item.stash.get(_FAILED, False) or report.failed
    return report


def pytest_collection_modifyitems(items):
    """Those that lose a node take turns and are the longest, so they start first."""
    items.sort(key=lambda item: "expendable" not in item.fixturenames)


@pytest.fixture(scope="session")
def kubeconfig():
    if not os.environ.get("GANGOP_E2E_NODES"):
        pytest.fail("These tests need real nodes. Run `make e2e-real`.", pytrace=False)
    return Path(os.environ["GANGOP_E2E_KUBECONFIG"])


@pytest.fixture
def cluster(request, loop, client, kubeconfig):
    kubectl = [binaries.fetch() / "kubectl", "--kubeconfig", kubeconfig]
    view = RealCluster(loop, client, kubectl, f"e2e-{secrets.token_hex(3)}")
    yield view
    log = view.operator_log()
    if request.node.stash[_FAILED]:
        lines = (line for line in log.splitlines() if view.namespace in line)
        print(view.describe(), *lines, sep="\n")
    view.close()
    assert "\nTraceback" not in log, log  # One within a line is a workload's last words.
    assert 'gangop-system:gangop" cannot' not in log, f"A permission is missing:\n{log}"


class KindMachine:
    def __init__(self, name):
        self.name = name

    def power_off(self):
        subprocess.run(["docker", "kill", self.name], check=True)

    def power_on(self):
        subprocess.run(["docker", "start", self.name], check=True)


class Expendable:
    def __init__(self, name):
        lab = os.environ["GANGOP_E2E_NODES"]
        self._machine = KindMachine(name) if lab == "kind" else Machine(lab, name)
        self.name, self.is_on = name, True

    def power_off(self):
        """All its processes die unheard. Kubernetes marks it NotReady 20 s later."""
        self._machine.power_off()
        self.is_on = False

    def power_on(self):
        self._machine.power_on()
        self.is_on = True


@pytest.fixture
def expendable(cluster):
    """The fourth node, which this test has to itself. Only pods that are `in_slot` land there."""
    (name,) = (
        node["metadata"]["name"]
        for node in cluster.list("Node")
        if any(taint["key"] == EXPENDABLE for taint in node["spec"].get("taints", ()))
    )
    with Path(tempfile.gettempdir(), "gangop-expendable.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        node = Expendable(name)
        yield node
        if not node.is_on:
            node.power_on()
        cluster.wait_node(name, ready=True)
