"""Kubernetes' own autoscaler on each `/scale` handle, with simulated metrics."""

import pytest

from e2e.cluster import until
from gangop.sandbox.metrics import API_SERVICES, USAGE
from tests.builders import clique, clique_set, group, uids

TARGET = {"type": "AverageValue", "averageValue": "100m"}
METRICS = [{"type": "Resource", "resource": {"name": "cpu", "target": TARGET}}]
CONFIG = {"minReplicas": 1, "maxReplicas": 20, "metrics": METRICS}


@pytest.fixture(autouse=True)
def simulated_metrics(cluster):
    services = cluster.request("GET", API_SERVICES.path())["items"]
    if not any(s["spec"].get("service", {}).get("name") == "simulated-metrics" for s in services):
        pytest.skip("Only a sandbox serves the simulated metrics")


def load(cluster, prefix, cpu):
    """Pods that come later use nothing, so the right scale is `cpu` over the target."""
    for pod in cluster.pods(prefix):
        cluster.annotate("Pod", pod["metadata"]["name"], {USAGE: cpu})


def wait_scale(cluster, name, replicas):
    def settled():
        status = cluster.status("HorizontalPodAutoscaler", name)
        return status.get("currentReplicas") == status.get("desiredReplicas") == replicas

    until(settled, f"{replicas} replicas of {name}")


def test_generated_autoscalers_scale_their_roles_and_leave_an_idle_one_alone(cluster, operator):
    cluster.add_rack(1)
    members = clique("a", 1, 1, spec={"autoScalingConfig": CONFIG}), clique("w", 3)
    cluster.create(clique_set("s", *members, groups=[group("g", ["w"], scaleConfig=CONFIG)]))
    cluster.wait_ready("s", 4)
    load(cluster, "s-0-a", "300m")
    load(cluster, "s-0-g", "200m")
    wait_scale(cluster, "s-0-a", 3)
    wait_scale(cluster, "s-0-g", 2)
    cluster.wait_ready("s", 9)
    assert len(cluster.ever(bool)) == 9, "it overshot"
    others = uids(cluster.pods("s-0-a"))
    cluster.scale("PodCliqueScalingGroup", "s-0-g", 0)
    until(lambda: "ScalingDisabled" in str(cluster.status("HorizontalPodAutoscaler", "s-0-g")))
    cluster.wait_ready("s", 3)
    cluster.scale("PodCliqueScalingGroup", "s-0-g", 1)
    assert others < uids(cluster.wait_ready("s", 6))
    load(cluster, "s-0-a", "0")
    cluster.wait_ready("s", 4)


def test_a_users_own_autoscalers_count_in_the_right_unit(cluster, operator):
    cluster.add_rack(1)
    targets = {"PodCliqueSet": "x", "PodCliqueScalingGroup": "y-0-g", "PodClique": "z-0-a"}
    for kind, name in targets.items():
        cluster.create(
            clique_set(name[0], clique("a", 1, 1), clique("w", 3), groups=[group("g", ["w"])])
        )
        cluster.wait_ready(name[0], 4)
        load(cluster, name[0], "200m")
        target = {"apiVersion": "gangop.io/v1alpha1", "kind": kind, "name": name}
        head = {"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler"}
        cluster.create(
            head | {"metadata": {"name": name}, "spec": CONFIG | {"scaleTargetRef": target}}
        )
    for name, pods in zip(targets.values(), (8, 7, 5), strict=True):
        wait_scale(cluster, name, 2)
        cluster.wait_ready(name[0], pods)
    assert len(cluster.ever(bool)) == 20, "it overshot"
