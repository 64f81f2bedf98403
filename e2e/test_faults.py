"""Faults of the operator's process, of the API server and of the network between them.

GANGOP_E2E_KILLS asks for more kill points, and GANGOP_E2E_SEED for others.
"""

import itertools
import os
import random
import re
import signal
import subprocess
import sys

import pytest
from aiohttp import web

from e2e.cluster import until
from e2e.conftest import as_operator, connected, install
from e2e.test_resilience import assert_one_live_pod_per_slot, workload
from gangop.cli.sandbox import prepare
from gangop.sandbox import binaries, lifecycle
from tests.builders import condition, homes, is_live, is_ready, ten_pods, uids, version_of
from tests.floors import TenPods

KILLS = int(os.environ.get("GANGOP_E2E_KILLS", 3))
SEED = int(os.environ.get("GANGOP_E2E_SEED", 0))
patient = pytest.mark.timeout(300 + 10 * KILLS)


def assert_no_harm(cluster, made, ended=()):
    """So many pods were ever made, only those have ended, and no gang has begun again."""
    assert_one_live_pod_per_slot(cluster)
    assert len(cluster.ever(bool)) == made
    assert uids(cluster.ever(lambda pod: pod["gone"] or not is_live(pod))) == uids(ended)
    assert not [gang for gang in cluster.list("PodGang") if "lastFailure" in gang["spec"]]


class Killer:
    """Kills the operator at one of its writes: before the server has it, or before the answer."""

    def __init__(self, cluster, proxy, operator):
        self._loop, self._operator, self._random = cluster.loop, operator, random.Random(SEED)
        self._countdown, self._stored, self._fired = 0, False, False
        self.left = KILLS
        proxy.fault = self._fault

    def harass(self, begin, is_done):
        """Each operator dies at one of its first 25 writes, until the work is done."""
        self._arm()
        begin()
        while self.left:
            until(lambda: self._fired or is_done())
            if not self._loop.run(self._disarm()):
                return
            assert self._operator.process.wait(60) == -signal.SIGKILL
            self.left -= 1
            # Early enough to count its first writes. The last must be up, to stop in good order.
            self._operator.start(until_logged="Connected" if self.left else "Watching ")
            self._arm()

    def _arm(self):
        self._fired, self._stored = False, self._random.random() < 0.5
        self._countdown = self._random.randint(1, 25) if self.left else 0

    async def _disarm(self):
        """Runs in the proxy's loop, so that no kill can begin after it has answered."""
        self._countdown = 0
        return self._fired

    def _fault(self, request):
        if request.method == "GET" or "/leases" in request.path:
            return None
        self._countdown -= 1
        if self._countdown:
            return None
        self._fired = True
        print(f"Seed {SEED}: killed", "after" if self._stored else "before", request.path)
        if self._stored:
            return self._operator.process.kill
        self._operator.process.kill()
        return web.Response(status=503)


def has_all(cluster, name, count, version=None):
    pods = list(filter(is_ready, cluster.pods(f"{name}-")))
    ready = condition(cluster.get("PodCliqueSet", name), "Ready").get("status") == "True"
    return ready and sum(version in (None, version_of(pod)) for pod in pods) == count


@patient
def test_kills_at_random_points_of_a_launch(cluster, proxy, operator):
    cluster.add_rack(1 + KILLS // 5)
    killer = Killer(cluster, proxy, operator)
    for number in itertools.count(1):
        name = f"s{number}"
        killer.harass(
            lambda name=name: cluster.create(workload(name, replicas=3)),
            lambda name=name: has_all(cluster, name, 21),
        )
        cluster.wait_ready(name, 21)
        if not killer.left:
            break
    assert_no_harm(cluster, 21 * number)


@patient
def test_kills_at_random_points_of_a_rollout(cluster, proxy, operator):
    cluster.add_rack(10)
    cluster.create(ten_pods(True, "000"))
    first = pods = cluster.wait_ready("s", 10)
    killer, since, replaced = Killer(cluster, proxy, operator), cluster.mark(), []
    for version in map(str, itertools.count(1)):
        killer.harass(
            lambda version=version: cluster.update(ten_pods(True, [version] * 3)),
            lambda version=version: has_all(cluster, "s", 10, version),
        )
        cluster.wait_condition("s", "Updated")
        replaced += pods
        pods = cluster.wait_ready("s", 10)
        assert (set(map(version_of, pods)), homes(pods)) == ({version}, homes(first))
        if not killer.left:
            break
    cluster.replay(TenPods(), since)
    assert_no_harm(cluster, len(replaced) + 10, replaced)


def lose_a_pod_and_add_a_set(cluster):
    lost = cluster.pod("s-0-a-1")
    cluster.delete("Pod", lost["metadata"]["name"], gracePeriodSeconds=0)
    cluster.create(workload("t"))
    return lost


def assert_caught_up(cluster, lost):
    until(lambda: cluster.pod("s-0-a-1"), "the lost pod's replacement")
    cluster.wait_ready("t", 7)
    cluster.wait_ready("s", 7)
    assert_no_harm(cluster, 15, [lost])


def test_watches_that_go_silent_are_given_up_and_resumed(cluster, proxy, idle_operator):
    hasty = (
        "import gangop.kube.client, gangop.cli.main;"
        "gangop.kube.client.WATCH_SECONDS = 3; gangop.cli.main.main()"
    )
    idle_operator.start(command=[sys.executable, "-c", hasty])
    cluster.add_rack(1)
    cluster.create(workload())
    cluster.wait_ready("s", 7)
    until(lambda: "pods" in proxy.silence_watches())
    assert_caught_up(cluster, lose_a_pod_and_add_a_set(cluster))
    assert "Cannot watch pods" in idle_operator.log.read_text()


class TestInASandboxOfTheirOwn:
    """These would disturb the other tests' clients."""

    @pytest.fixture(scope="class")
    @classmethod
    def sandbox(cls, tmp_path_factory):
        # Pods are watched straight from etcd. So compaction reaches their watch, and a restart
        # leaves no gap in the test's history. The other kinds' watch caches start again empty.
        options = prepare(racks=0, start_seconds=0, api_flags=["--watch-cache-sizes=pods#0"])
        with lifecycle.temporary(tmp_path_factory.mktemp("own") / "sandbox", options) as layout:
            install(layout.kubeconfig)
            yield layout

    @pytest.fixture
    def kubeconfig(self, sandbox):
        return sandbox.kubeconfig

    @pytest.fixture
    def operator_kubeconfig(self, kubeconfig, tmp_path):
        return as_operator(kubeconfig, tmp_path)

    @pytest.fixture
    def client(self, loop, kubeconfig):
        with connected(loop, kubeconfig) as opened:
            yield opened

    def test_what_compaction_takes_from_a_watch_is_listed(self, sandbox, cluster, proxy, operator):
        cluster.add_rack(1)
        cluster.create(workload())
        cluster.wait_ready("s", 7)
        until(lambda: "pods" in proxy.silence_watches())
        lost = lose_a_pod_and_add_a_set(cluster)
        until(lambda: any(pod["gone"] for pod in cluster.history))
        compact(sandbox, cluster.history[-1]["metadata"]["resourceVersion"])
        proxy.drop_connections()
        assert_caught_up(cluster, lost)
        assert "pods" in proxy.expired

    def test_the_api_server_restarts_in_mid_launch(self, sandbox, cluster, operator):
        cluster.add_rack(2)
        cluster.create(workload("idle"))
        cluster.wait_ready("idle", 7)
        since = cluster.mark()
        cluster.create(workload(replicas=10))
        until(lambda: len(cluster.history) > since)
        operator.may_be_denied = True  # Until the new server has read the roles.
        lifecycle.restart_api(sandbox)
        until(lambda: "Cannot watch pods" in operator.log.read_text(), "the server to die")
        until(lambda: cluster.kubectl("get", "--raw=/readyz").stdout == "ok", "the next server")
        # It may know of no CRD for 30 s, by when the operator's backoff is as long again.
        until(lambda: len(cluster.pods("s")) == 70, "all the pods", longer=60)
        cluster.wait_ready("s", 70)
        assert_no_harm(cluster, 77)


def compact(sandbox, revision):
    pki, log = sandbox.directory / "pki", (sandbox.logs / "etcd.log").read_text()
    (address,) = re.findall(r"serving client requests on (127\.0\.0\.1:\d+)", log)
    access = f"--cacert={pki}/ca.crt", f"--cert={pki}/server.crt", f"--key={pki}/server.key"
    command = binaries.fetch() / "etcdctl", f"--endpoints=https://{address}", *access
    subprocess.run([*command, "compact", revision], check=True)
