"""Holds the fit against the real scheduler, on seeded random nodes and pods.

Each case asks for more pods than there is room for. All that gangop releases must bind, and one
more such pod, left to the scheduler alone, must not. Then a gang of one more must bind nothing,
and that many must start as one gang. test_fit_rules.py has volumes and rules about other pods.
"""

import random

import pytest

from e2e.cluster import until
from gangop.sandbox import nodes
from tests.builders import claim_template, clique, clique_set, device_class, gpu_slice, pin

CASES = 8
PODS = 25
HOST = "kubernetes.io/hostname"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
LARGE = "device.capacity['gpu.nvidia.com'].memory.compareTo(quantity('80Gi')) >= 0"


def random_node(rng, name):
    node = nodes.node(name, "rack", gpus=rng.choice([0, 2, 4]))
    node["status"]["allocatable"] |= {
        "cpu": rng.choice(["2", "3500m", "8"]),
        "memory": rng.choice(["2Gi", "6G"]),
        "pods": rng.choice(["3", "5", "6"]),
    }
    node["metadata"]["labels"] |= {"tier": rng.choice("123"), "disk": rng.choice(["ssd", "hdd"])}
    node["spec"] = {"unschedulable": rng.random() < 0.15}
    if rng.random() < 0.4:
        effect = rng.choice(["NoSchedule", "PreferNoSchedule"])
        node["spec"]["taints"] = [{"key": "team", "value": rng.choice("ab"), "effect": effect}]
    return node


def random_container(rng, name):
    amounts = {"cpu": rng.choice(["100m", "0.5", "1"]), "memory": rng.choice(["200Mi", "1G"])}
    amounts = dict(rng.sample(sorted(amounts.items()), rng.randint(0, 2)))
    return {"name": name, "image": "x", "resources": {rng.choice(["requests", "limits"]): amounts}}


def random_pod(rng, runtime_class, *, bound=False):
    def chance(probability=0.25):
        return rng.random() < probability

    main = random_container(rng, "main")
    spec = {"containers": [main], "affinity": {}}
    if chance():
        main["resources"].setdefault("limits", {})["nvidia.com/gpu"] = rng.choice([1, 2])
    elif chance(0.5) and not bound:
        template = rng.choice(["any", "two", "large"])
        spec["resourceClaims"] = [{"name": "g", "resourceClaimTemplateName": f"{template}-channel"}]
    if chance():
        port = {"containerPort": 80, "hostPort": 80, "protocol": rng.choice(["TCP", "UDP"])}
        main["ports"] = [port | rng.choice([{}, {"hostIP": "192.0.2.1"}, {"hostIP": "192.0.2.2"}])]
    spec["initContainers"] = [
        random_container(rng, f"init-{index}")
        | ({"restartPolicy": "Always"} if chance(0.5) else {})
        for index in range(rng.choice([0, 0, 1, 2]))
    ]
    if chance(0.15) and not spec["initContainers"]:
        spec["resources"] = {"requests": {"cpu": "1500m"}}
    if chance():
        spec["runtimeClassName"] = runtime_class
    if chance():
        term = {"topologyKey": HOST, "labelSelector": {"matchLabels": {"app": rng.choice("xy")}}}
        spec["affinity"]["podAntiAffinity"] = {REQUIRED: [term]}
    if chance():
        spec["nodeSelector"] = {"disk": "ssd"}
    if chance():
        terms = [
            {"matchExpressions": [{"key": "tier", "operator": operator, "values": ["2"]}]}
            for operator in rng.sample(["In", "NotIn", "Gt", "Lt"], rng.randint(1, 2))
        ]
        spec["affinity"]["nodeAffinity"] = {REQUIRED: {"nodeSelectorTerms": terms}}
    if chance(0.5):
        spec["tolerations"] = [rng.choice([{"operator": "Exists"}, {"key": "team", "value": "a"}])]
    return {"app": rng.choice("xy")}, spec


def plain(name, labels, spec):
    meta = {"name": name, "labels": labels}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": meta, "spec": spec}


def build_cluster(cluster, rng):
    meta = {"name": cluster.namespace}
    overhead = {"handler": "x", "overhead": {"podFixed": {"cpu": "600m"}}}
    cluster.create(
        {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "metadata": meta, **overhead}
    )
    limits = {"limits": [{"type": "Container", "defaultRequest": {"memory": "150Mi"}}]}
    cluster.create({"apiVersion": "v1", "kind": "LimitRange", "metadata": meta, "spec": limits})
    cluster.create(device_class())
    for template in (
        claim_template("any"),
        claim_template("two", 2),
        claim_template("large", 1, LARGE),
    ):
        cluster.create(template)
    for index in range(4):
        node = random_node(rng, f"{cluster.namespace}-{index}")
        name = cluster.create(node)["metadata"]["name"]
        # Never beside a device plugin, as the scheduler would count those GPUs twice.
        if "nvidia.com/gpu" not in node["status"]["allocatable"]:
            cluster.create(gpu_slice(name, rng.choices(["40Gi", "80Gi"], k=rng.randint(2, 5))))
        labels, spec = random_pod(rng, cluster.namespace, bound=True)
        cluster.create(plain(f"tenant-{index}", labels, spec | {"nodeName": name}))


def is_refused_by_the_scheduler(cluster, labels, spec):
    def verdict():
        conditions = cluster.status("Pod", "probe").get("conditions", ())
        return next((c["status"] for c in conditions if c["type"] == "PodScheduled"), None)

    cluster.create(plain("probe", labels, spec))
    refused = until(verdict) == "False"
    cluster.delete("Pod", "probe", gracePeriodSeconds=0)
    return refused


def clear(cluster, name):
    cluster.delete("PodCliqueSet", name)
    until(lambda: len(cluster.list("Pod")) == 4 and not cluster.list("ResourceClaim"))


@pytest.mark.parametrize("seed", range(5))
def test_the_fit_agrees_with_the_scheduler(cluster, operator, seed):
    rng, placed = random.Random(seed), 0
    build_cluster(cluster, rng)
    for case in range(CASES):
        name, (labels, spec) = f"s{case}", random_pod(rng, cluster.namespace)
        print(name, labels, spec)
        cluster.create(clique_set(name, clique("w", PODS, 1, pod=spec, labels=labels)))

        def agreed(name=name, labels=labels, spec=spec):
            cluster.wait_reason(name, "InsufficientCapacity")
            settled = len(cluster.bound()) + len(cluster.gated()) == PODS
            return settled and is_refused_by_the_scheduler(cluster, labels, spec)

        until(agreed, "the fit and the scheduler to agree")
        assert len(cluster.bound()) + len(cluster.gated()) == PODS
        assert all(pin(pod) for pod in cluster.bound())
        count = len(cluster.bound())
        placed += count
        clear(cluster, name)
        cluster.create(clique_set(f"{name}-more", clique("w", count + 1, pod=spec, labels=labels)))
        cluster.wait_denied(f"{name}-more")
        clear(cluster, f"{name}-more")
        if count:
            cluster.create(clique_set(f"{name}-whole", clique("w", count, pod=spec, labels=labels)))
            until(lambda count=count: len(cluster.bound()) == count, "them all as one gang")
            clear(cluster, f"{name}-whole")
    assert placed
