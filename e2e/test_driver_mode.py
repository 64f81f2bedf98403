"""The mode of NVIDIA's driver, with no setting."""

import pytest

from e2e.cluster import until
from e2e.test_explain import User
from gangop.kube import resources
from gangop.kube.client import MERGE_PATCH
from gangop.sandbox import nvidia_install, simulators
from gangop.sandbox.nvidia_install import CONTROLLER, NAMESPACE
from tests.builders import claimer, clique, clique_set, compute_domain, group, pod_spec, uids

DEPLOYMENT = resources.DEPLOYMENTS.path(NAMESPACE, CONTROLLER)
RECORDS = resources.CONFIG_MAPS.path("gangop-system")
_NAMED = {"fieldSelector": "metadata.name=gangop-driver"}


@pytest.fixture
def configure(cluster):
    """Changes the driver's gate. The other tests get their blocking driver back."""

    def change(blocking):
        patch = {"spec": nvidia_install.controller(blocking)["spec"]}
        cluster.request("PATCH", DEPLOYMENT, patch, content_type=MERGE_PATCH)

        def rolled_out():
            found = cluster.request("GET", DEPLOYMENT)
            return found["status"].get("observedGeneration") == found["metadata"]["generation"]

        until(rolled_out)

    yield change
    cluster.loop.run(simulators.install_driver(cluster.client, "blocking"))
    change(True)


def three_pairs():
    member = clique("w", 2, pod=pod_spec(4))
    return clique_set("s", member, groups=[group("g", ["w"], 3)], computeDomain={})


def wait_mode(cluster, *expected):
    def shown():
        domains = cluster.status("PodCliqueSet", "s").get("computeDomains", ())
        return [(each.get("mode"), each.get("modeSource")) for each in domains] == [expected]

    until(shown, str(expected))


def test_a_scaled_in_domain_replaces_a_lost_pod_and_outlasts_a_change_of_driver(
    cluster, configure, operator
):
    def lose_a_pod():
        lost = cluster.pod("s-0-g-1-w-0")
        cluster.delete("Pod", lost["metadata"]["name"])
        until(lambda: len(uids(cluster.bound()) - uids([lost])) == 4)
        cluster.wait_ready("s", 4)

    configure(False)
    cluster.add_rack(6)
    cluster.create(three_pairs())
    cluster.wait_ready("s", 6)
    wait_mode(cluster, "NonBlocking", "Deployment")
    cluster.scale("PodCliqueScalingGroup", "s-0-g", 2)
    cluster.wait_ready("s", 4)
    lose_a_pod()
    configure(True)
    wait_mode(cluster, "NonBlocking", "DaemonPods")
    lose_a_pod()
    assert len(uids(cluster.history)) == 8


def test_the_daemon_pods_are_the_second_source_and_their_answer_is_kept(
    cluster, configure, idle_operator, kubeconfig, tmp_path
):
    def daemons():
        return cluster.request("GET", resources.PODS.path(NAMESPACE))["items"]

    configure(False)
    cluster.add_rack(2)
    cluster.create(compute_domain("rack", 2))
    until(lambda: cluster.get("ResourceClaimTemplate", "rack-channel"))
    cluster.request("DELETE", DEPLOYMENT)
    # Earlier tests leave their daemons, and the answer that they gave.
    cluster.request("DELETE", resources.PODS.path(NAMESPACE), {"gracePeriodSeconds": 0})
    cluster.request("DELETE", RECORDS, query=_NAMED)
    copy = nvidia_install.controller(False)
    cluster.create(copy | {"metadata": {"name": CONTROLLER}})
    idle_operator.start()
    cluster.create(claimer("s", 1))
    cluster.wait_reason("s", "ComputeDomainUnsatisfiable", "computeDomainMode: NonBlocking")
    wait_mode(cluster, "Blocking", "Assumed")
    cluster.scale("PodClique", "s-0-a", 2)
    wait_mode(cluster, "NonBlocking", "DaemonPods")
    until(lambda: cluster.request("GET", RECORDS, query=_NAMED)["items"])
    cluster.delete("PodCliqueSet", "s")
    until(lambda: not cluster.list("Pod") and not cluster.list("PodGang") and not daemons())
    idle_operator.stop()
    idle_operator.start()
    cluster.create(claimer("s", 3, 3, spec={"suspend": True}))
    wait_mode(cluster, "NonBlocking", "Remembered")
    status = User(cluster, kubeconfig, tmp_path).gangop("status", "s", code=None).stdout
    assert "NonBlocking (Remembered)" in " ".join(status.split())
    selected = "--field-selector=metadata.name=gangop-driver", "--namespace=gangop-system"
    assert "gangop-driver" in cluster.kubectl("get", "configmaps", *selected, "--as=anyone").stdout


def test_a_domain_that_its_user_made_may_span_racks(cluster, operator):
    cluster.add_rack(2)
    cluster.add_rack(2, "b")
    cluster.create(compute_domain("rack", 4))
    cluster.create(claimer("s", 4))
    cluster.wait_ready("s", 4)
