"""gangop in its own image, as `gangop install` and Helm deploy it."""

import os
import sys

import pytest

from e2e.cluster import until
from e2e.real import suite
from e2e.real.lab import packages
from e2e.real.view import SYSTEM, container_status, moment
from e2e.real.workloads import GANGOP_IMAGE, shell
from gangop.api import names
from gangop.kube import resources
from tests.builders import clique, clique_set, is_live, is_ready, plain_pod, uids

GANGOP = sys.executable, "-m", "gangop"


def operators(cluster):
    query = {"labelSelector": "app.kubernetes.io/name=gangop"}
    found = cluster.request("GET", resources.PODS.path(SYSTEM), query=query)["items"]
    return list(filter(is_live, found))


def lease(cluster):
    return cluster.request("GET", resources.LEASES.path(SYSTEM, "gangop"))["spec"]


def leader(cluster):
    holder = lease(cluster).get("holderIdentity") or ""
    return next((p for p in operators(cluster) if holder.startswith(p["metadata"]["name"])), None)


def inside(cluster, pod, script):
    return cluster.must("exec", "-n", SYSTEM, pod["metadata"]["name"], "--", "sh", "-c", script)


def test_the_operator_logs_in_with_its_pods_token_and_passes_its_probes(cluster):
    pods = operators(cluster)
    assert len({pod["spec"]["nodeName"] for pod in pods}) == 2
    leads = []
    for pod in pods:
        status, name = container_status(pod, "gangop"), pod["metadata"]["name"]
        assert (status["started"], status["ready"], status["restartCount"]) == (True, True, 0)
        facts = "id -u; test -w / || echo read-only; ls -A $HOME/.kube || echo no-kubeconfig"
        assert inside(cluster, pod, facts).split() == ["65534", "read-only", "no-kubeconfig"]
        proxy = resources.PODS.path(SYSTEM, f"{name}:8080", "proxy/metrics")
        lines = cluster.must("get", "--raw", proxy).splitlines()
        leads += (float(line.split()[-1]) for line in lines if line.startswith("gangop_leader"))
    assert sorted(leads) == [0, 1]
    cluster.create(clique_set("s", clique("a", pod=shell())))
    cluster.wait_ready("s", 1)


@pytest.mark.alone
def test_a_leader_that_is_deleted_hands_over_at_once_and_no_pod_changes(cluster):
    cluster.create(clique_set("s", clique("a", 2, pod=shell())))
    before = uids(cluster.wait_ready("s", 2))
    old, held = leader(cluster), lease(cluster)
    (standby,) = uids(operators(cluster)) - uids([old])
    cluster.request("DELETE", resources.PODS.path(SYSTEM, old["metadata"]["name"]))
    assert uids([until(lambda: leader(cluster), "a new leader")]) == {standby}
    waited = moment(lease(cluster)["acquireTime"]) - moment(held["renewTime"])
    assert waited < held["leaseDurationSeconds"], "The Lease ran out, and was not given up"
    cluster.scale("PodCliqueSet", "s", 2)
    assert before < uids(cluster.wait_ready("s", 4))
    until(lambda: sum(map(is_ready, operators(cluster))) == 2, "a new standby")


@pytest.fixture
def helm(cluster, kubeconfig, tmp_path):
    """With gangop uninstalled meanwhile."""
    access = f"--kubeconfig={kubeconfig}"
    env = os.environ | {f"HELM_{n}_HOME": str(tmp_path) for n in ("CACHE", "CONFIG", "DATA")}
    packages.run(*GANGOP, "uninstall", access)

    def run(*arguments):
        return packages.run(packages.helm(), *arguments, access, f"--namespace={SYSTEM}", env=env)

    yield run
    run("uninstall", "gangop", "--ignore-not-found", "--no-hooks")
    suite.install(kubeconfig)


@pytest.mark.alone
def test_helm_installs_it_and_its_hook_lets_go_of_the_holders(cluster, helm, tmp_path):
    packages.run(*GANGOP, "install", "--chart", tmp_path / "chart")
    values = f"--set=image={GANGOP_IMAGE},replicas=1,watchNamespaces={{{cluster.namespace}}}"
    helm("install", "gangop", tmp_path / "chart", "--take-ownership", "--wait", values)
    cluster.create(clique_set("s", clique("a", pod=shell())))
    workload = uids(cluster.wait_ready("s", 1))
    holder = plain_pod("holder", **shell())
    holder["metadata"]["finalizers"] = [names.HOLDER_FINALIZER]
    cluster.create(holder)

    helm("uninstall", "gangop", "--wait")
    assert "finalizers" not in cluster.get("Pod", "holder")["metadata"]
    left = cluster.must("get", "deploy,jobs,sa,clusterroles,rolebindings", "-A", "-o", "name")
    assert "gangop" not in left
    assert uids(filter(is_ready, cluster.pods())) == workload
