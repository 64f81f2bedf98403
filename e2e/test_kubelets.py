"""What only containers can show. On kind, the operator is the installed Deployment.

Elsewhere the same manifests run on simulated kubelets, which checks all but the containers' part.
"""

import os

import pytest

from e2e.cluster import until
from tests.builders import clique, clique_set, is_barred, is_ready, pod_spec

REAL = bool(os.environ.get("GANGOP_E2E_KUBELETS"))


@pytest.fixture(autouse=True)
def nodes_and_operator(request, cluster):
    if not REAL:
        cluster.add_rack(2)
        request.getfixturevalue("operator")


def ready_once(*command):
    spec = pod_spec(terminationGracePeriodSeconds=1)
    probe = {"exec": {"command": list(command)}, "periodSeconds": 1, "timeoutSeconds": 5}
    spec["containers"][0]["readinessProbe"] = probe
    return spec


def test_peers_find_their_leader_by_name_before_any_is_ready(cluster):
    resolves = ready_once("sh", "-c", 'nslookup -type=a "$GANGOP_LEADER_ADDRESS"')
    cluster.create(clique_set("s", clique("leader", pod=resolves), clique("w", 2, pod=resolves)))
    cluster.wait_ready("s", 3)


def test_the_start_barrier_holds_a_container_until_the_clique_before_is_ready(cluster):
    unready = {"sandbox.gangop.io/behavior": "unready"}
    first = clique("first", pod=ready_once("test", "-e", "/tmp/go"), annotations=unready)
    cluster.create(
        clique_set("s", first, clique("then"), cliqueStartupType="CliqueStartupTypeInOrder")
    )

    def waits():
        pod = cluster.pod("s-0-then-0") or {"status": {}}
        return any("running" in c["state"] for c in pod["status"].get("initContainerStatuses", ()))

    until(waits)
    until(lambda: cluster.pod("s-0-first-0")["status"]["phase"] == "Running")
    assert is_barred(cluster.pod("s-0-then-0"))
    assert not is_ready(cluster.pod("s-0-then-0"))
    if REAL:
        name = cluster.pod("s-0-first-0")["metadata"]["name"]
        assert cluster.kubectl("exec", name, "--", "touch", "/tmp/go").returncode == 0
    else:
        cluster.behave("s-0-first-0", None)
    cluster.wait_ready("s", 2)
