"""The other schedulers do not run here: the tests bind pods and lift Kueue's gate for them."""

import pytest
import yaml

from e2e.cluster import RESOURCES, until
from e2e.conftest import UPSTREAM, needs_upstream
from gangop import backends
from gangop.backends.kai import TOPOLOGY
from gangop.kube.resources import Resource
from tests.builders import clique, clique_set, gang, group, packed, pin, pod_spec

CRD = "CustomResourceDefinition"
SCHEDULERS = {
    "kai-scheduler": backends.KAI,
    "volcano": backends.VOLCANO,
    "scheduler-plugins-scheduler": backends.COSCHEDULING,
}


def definition(api, source):
    group_name, version = api.api_version.split("/")
    if source == "upstream":
        return yaml.safe_load((UPSTREAM / f"crds/{group_name}_{api.plural}.yaml").read_text())
    schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    served = {"name": version, "served": True, "storage": True}
    approval = {"api-approved.kubernetes.io": "unapproved, for tests"}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": CRD,
        "metadata": {"name": api.name, "annotations": approval},
        "spec": {
            "group": group_name,
            "scope": "Cluster" if api == TOPOLOGY else "Namespaced",
            "names": {"kind": api.kind, "plural": api.plural},
            "versions": [served | {"schema": {"openAPIV3Schema": schema}}],
        },
    }


@pytest.fixture
def install(cluster):
    installed = []

    def create(api, source="minimal"):
        RESOURCES[api.name] = Resource(*api, namespaced=api != TOPOLOGY)
        installed.append(cluster.create(definition(api, source))["metadata"]["name"])

    yield create
    for name in installed:
        cluster.delete(CRD, name)
        until(lambda gone=name: not cluster.get(CRD, gone))


def bind(cluster, node):
    for pod in cluster.pods():
        if not pod["spec"].get("schedulingGates") and "nodeName" not in pod["spec"]:
            meta, target = {"name": pod["metadata"]["name"]}, {"kind": "Node", "name": node}
            binding = {"apiVersion": "v1", "kind": "Binding", "metadata": meta, "target": target}
            cluster.request("POST", cluster.path("Pod", meta["name"], "binding"), binding)


@pytest.mark.parametrize("source", ["minimal", pytest.param("upstream", marks=needs_upstream)])
@pytest.mark.parametrize("scheduler", SCHEDULERS)
def test_group_objects_are_valid_and_kept(cluster, install, operator, scheduler, source):
    backend, (node,) = SCHEDULERS[scheduler], cluster.add_rack(1)
    pod, kind = pod_spec(schedulerName=scheduler), backend.api.name
    outer, inner = (packed("zone", "nvlink"), packed("host")) if backend.packs else ({}, {})
    members = clique("a", 2, pod=pod, labels={"kai.scheduler/queue": "q"}), clique("b", 3, pod=pod)
    groups = [group("g", ["b"], replicas=2, **inner)]
    cluster.create(clique_set("s", *members, groups=groups, **outer))
    cluster.wait_reason("s", "InvalidSpec", f"lacks the CRD {kind}")
    install(backend.api, source)
    if backend.packs:
        install(TOPOLOGY, source)

    cluster.wait_reason("s-0-g-1", "WaitingForBaseGang", kind="PodGang")
    until(lambda: (len(cluster.pods()), len(cluster.gated())) == (8, 3))
    assert not any(map(pin, cluster.pods()))
    sizes = {each["metadata"]["name"]: each["spec"]["minMember"] for each in cluster.list(kind)}
    assert sizes == {"s-0": 5, "s-0-g-1": 3}
    if backend.packs:
        name = cluster.get(kind, "s-0")["spec"]["topologyConstraint"]["topology"]
        assert len(cluster.get(TOPOLOGY.name, name)["spec"]["levels"]) == 3
    bind(cluster, node)
    until(lambda: not cluster.gated())
    bind(cluster, node)
    cluster.wait_ready("s", 8)

    doomed = cluster.get(kind, "s-0")["metadata"]["uid"]
    cluster.delete(kind, "s-0")
    until(lambda: (again := cluster.get(kind, "s-0")) and again["metadata"]["uid"] != doomed)
    cluster.scale("PodCliqueScalingGroup", "s-0-g", 0)
    until(lambda: [each["spec"]["minMember"] for each in cluster.list(kind)] == [2])


def test_kueue_comes_first_and_the_fit_second(cluster, install, operator):
    gate = {"name": "kueue.x-k8s.io/admission"}
    manifest = gang("s", 2, pod={"schedulingGates": [gate]})
    manifest["metadata"]["labels"] = {backends.QUEUE_LABEL: "team"}
    cluster.create(manifest)
    cluster.wait_reason("s", "InvalidSpec", "lacks the CRD workloads.kueue.x-k8s.io")
    install(backends.KUEUE.api)
    cluster.wait_reason("s", "WaitingForSchedulingGate", "Kueue")
    until(lambda: len(cluster.gated()) == 2)
    for pod in cluster.pods():
        ours = {"schedulingGates": [{"name": "gangop.io/gang"}]}
        cluster.patch("Pod", pod["metadata"]["name"], {"spec": ours})
    cluster.wait_reason("s", "InsufficientCapacity")
    cluster.add_rack(2)
    assert all(map(pin, cluster.wait_ready("s", 2)))
