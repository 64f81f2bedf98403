"""No autoscaler runs here: tests/autoscaler.py is a stand-in that answers as their source does."""

from datetime import UTC, datetime

import pytest

from e2e.cluster import RESOURCES, until
from gangop.kube import resources
from tests.autoscaler import BUFFER, REQUEST, TEMPLATE, Autoscaler, NodeGroup, may_evict, stages_of
from tests.builders import gang, is_gated, packed
from tests.commands import check, said

CRD = resources.CRDS.kind


def definition(resource):
    group, version = resource.api_version.split("/")
    schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    served = {"name": version, "served": True, "storage": True, "subresources": {"status": {}}}
    spec = {
        "group": group,
        "scope": "Namespaced",
        "names": {"kind": resource.kind, "plural": resource.plural},
        "versions": [served | {"schema": {"openAPIV3Schema": schema}}],
    }
    return resources.CRDS.manifest(resource.qualified_name, spec=spec)


@pytest.fixture
def serve(cluster):
    served = []

    def create(kind):
        served.append(cluster.create(definition(RESOURCES[kind]))["metadata"]["name"])

    yield create
    for name in served:
        cluster.delete(CRD, name)
        until(lambda name=name: not cluster.get(CRD, name))


def stand_in(cluster, kind):
    def write(request, status):
        cluster.patch(kind, request["metadata"]["name"], {"status": status}, "status")

    return Autoscaler(cluster.list, write, NodeGroup(cluster.namespace), kinds=[kind])


def make_whole(cluster, node):
    name = node["metadata"]["name"]
    cluster.patch("Node", name, {"metadata": {"labels": node["metadata"]["labels"]}})
    cluster.patch("Node", name, {"status": node["status"]}, "status")


@pytest.mark.parametrize("kind", [REQUEST, BUFFER])
def test_a_gang_starts_from_zero_nodes_once_all_that_it_asked_for_have_their_gpus(
    cluster, kubeconfig, serve, operator, kind
):
    cluster.create(gang("s", 3, **packed("nvlink")))
    cluster.wait_denied("s", "turn on its ProvisioningRequest")
    serve(kind)
    cluster.wait_denied("s", "No autoscaler has answered yet")
    code, report = check(gang("t", 3), flags=["--kubeconfig", kubeconfig, "-n", cluster.namespace])
    assert (code, "unless an autoscaler adds nodes" in said(report, "warning")) == (0, True)
    until(lambda: cluster.list(kind))
    (autoscaler := stand_in(cluster, kind)).loop(datetime.now(UTC))
    *first, last = autoscaler.bought
    for node in autoscaler.bought:
        cluster.create(stages_of(node)[1])
    for node in first:
        make_whole(cluster, node)
    cluster.wait_denied("s", "the best has 2")
    cluster.wait_denied("s", "It starts once all have come")
    make_whole(cluster, last)
    until(lambda: not all(map(is_gated, cluster.pods())))
    assert not cluster.list(kind) + cluster.list(TEMPLATE)
    pods = cluster.wait_ready("s", 3)
    assert (len(autoscaler.bought), set(map(may_evict, pods))) == (3, {(False, False)})


def test_the_count_of_tries_outlasts_the_operator_and_turning_it_off_withdraws(
    cluster, serve, idle_operator
):
    serve(REQUEST)
    idle_operator.start()
    for name in "failing", "waiting":
        cluster.create(gang(name, 2))
    until(lambda: len(cluster.list(REQUEST)) == 2)
    (request,) = cluster.list(REQUEST, "gangop.io/node-request=failing-0")
    now = f"{datetime.now(UTC):%Y-%m-%dT%H:%M:%SZ}"
    failed = {"type": "Failed", "status": "True", "reason": "Expired", "message": "Out of stock"}
    status = {"conditions": [failed | {"lastTransitionTime": now}]}
    cluster.patch(REQUEST, request["metadata"]["name"], {"status": status}, "status")
    cluster.wait_denied("failing", "has failed (Out of stock). It asks again at")
    cluster.wait_event("failing-0", "NodeRequestFailed")
    stored = cluster.status("PodGang", "failing-0")["nodeRequest"]
    idle_operator.stop()
    idle_operator.start("--node-requests=false")
    until(lambda: not cluster.list(REQUEST) + cluster.list(TEMPLATE))
    assert cluster.status("PodGang", "failing-0")["nodeRequest"] == stored
