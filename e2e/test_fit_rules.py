"""Holds the fit against the real scheduler on volumes, and on rules about other pods."""

import random
import re

import pytest

from e2e.cluster import until
from gangop.sandbox import nodes
from tests.builders import clique, clique_set, plain_pod, pod_spec
from tests.rule_builders import (
    HOST,
    ZONE,
    apart,
    claim,
    csi_driver,
    csi_node,
    ephemeral,
    near,
    spread,
    storage_capacity,
    storage_class,
    term,
    using,
    volume,
)

DRIVER = "disk.example.com"
SELECTED_NODE = "volume.kubernetes.io/selected-node"


def add_zones(cluster, zones, gpus=None):
    """A node for each letter, which is its zone."""
    names = []
    for index, zone in enumerate(zones):
        node = nodes.node(f"{cluster.namespace}-{index}", zone, gpus[index] if gpus else 1)
        node["metadata"]["labels"][ZONE] = zone
        names.append(cluster.create(node)["metadata"]["name"])
    return names


def add_volume(cluster, name, *rest, **fields):
    cluster.create(volume(name, *rest, **fields) | {"status": {}})
    until(lambda: cluster.status("PersistentVolume", name).get("phase") == "Available")


def add_bound_claim(cluster, name, labels, mode="ReadWriteMany"):
    own = f"{cluster.namespace}-{name}"
    add_volume(cluster, own, "", labels, mode=mode)
    # The annotation is what makes it bound, and the controller can take 15 s to write that.
    meta = {"name": name, "annotations": {"pv.kubernetes.io/bind-completed": "yes"}}
    cluster.create(claim(name, "", mode=mode, volumeName=own) | {"metadata": meta})


def add_pod(cluster, name, app, **spec):
    pod = plain_pod(name, terminationGracePeriodSeconds=0, **spec)
    cluster.create(pod | {"metadata": {"name": name, "labels": {"app": app}}})


def provision(cluster):
    """Plays a CSI provisioner of zonal volumes."""
    for each in cluster.list("PersistentVolumeClaim"):
        meta, spec = each["metadata"], each["spec"]
        node = meta.get("annotations", {}).get(SELECTED_NODE)
        if node and "volumeName" not in spec and not cluster.get("PersistentVolume", meta["uid"]):
            zone = cluster.get("Node", node)["metadata"]["labels"][ZONE]
            made = volume(meta["uid"], spec["storageClassName"], {ZONE: zone})
            made["spec"]["claimRef"] = {key: meta[key] for key in ("namespace", "name", "uid")}
            cluster.create(made | {"status": {}})


def create(cluster, name, size, rules):
    cluster.create(
        clique_set(name, clique("w", size, pod=pod_spec(1, **rules), labels={"app": "x"}))
    )


def remove(cluster, name):
    cluster.delete("PodCliqueSet", name)
    until(lambda: not cluster.list("Pod", f"gangop.io/podcliqueset={name}"))


def takes_exactly(cluster, size, rules, words="", name="s"):
    """A gang of one more binds nothing. Returns the nodes of the gang that starts."""
    create(cluster, f"more-{name}", size + 1, rules)
    cluster.wait_denied(f"more-{name}", words)
    remove(cluster, f"more-{name}")
    if size:
        create(cluster, name, size, rules)
        until(lambda: provision(cluster) or len(cluster.bound(f"{name}-")) == size, "the gang")
    return sorted(pod["spec"]["nodeName"] for pod in cluster.bound(f"{name}-"))


def test_a_volume_bound_to_one_zone(cluster, operator):
    names = add_zones(cluster, "aabbb")
    add_bound_claim(cluster, "data", {ZONE: "a"})
    assert takes_exactly(cluster, 2, using("data"), "3 out of reach of its claims") == names[:2]


def test_a_hard_topology_spread(cluster, operator):
    names = add_zones(cluster, "aaaab")
    assert names[-1] in takes_exactly(cluster, 3, spread(term("x")), "with a maxSkew of 1")


def test_required_pod_affinity(cluster, operator):
    names = add_zones(cluster, "aabbb")
    assert takes_exactly(cluster, 3, near(term("x")), "pod affinity") == names[2:]
    remove(cluster, "s")
    add_pod(cluster, "sought", "y", nodeName=names[0])
    assert takes_exactly(cluster, 2, near(term("y")), "too little capacity", "t") == names[:2]


def test_anti_affinity_wider_than_a_host(cluster, operator):
    names = add_zones(cluster, "aabbcc")
    add_pod(cluster, "shy", "y", nodeName=names[-1], **apart(term("x")))
    found = takes_exactly(cluster, 2, apart(term("x")), "anti-affinity")
    assert [names.index(name) // 2 for name in found] == [0, 1]


def test_a_missing_volume_claim(cluster, operator):
    add_zones(cluster, "aa")
    cliques = clique("a", pod=pod_spec(1)), clique("b", pod=pod_spec(1, **using("data")))
    cluster.create(clique_set("s", *cliques))
    cluster.wait_denied("s", "PersistentVolumeClaim data, which does not exist", "WaitingForClaims")
    add_bound_claim(cluster, "data", None)
    cluster.wait_ready("s", 2)


def test_local_volumes(cluster, operator):
    names = add_zones(cluster, "aaaa", gpus=[4] * 4)
    cluster.create(storage_class(cluster.namespace))
    for name in names[2:]:
        add_volume(cluster, name, cluster.namespace, {HOST: name})
    assert takes_exactly(cluster, 2, ephemeral(cluster.namespace), "volumes") == names[2:]


def random_rules(rng, cluster):
    """Rules under which the number of pods that fit does not depend on where the first ones go."""
    key, own = rng.choice([ZONE, ZONE, HOST]), {"kubernetes.io/metadata.name": cluster.namespace}
    policies = {
        "maxSkew": rng.choice([1, 1, 2]),
        "minDomains": rng.choice([1, 1, 2, 4]),
        "nodeAffinityPolicy": rng.choice(["Honor", "Ignore"]),
        "nodeTaintsPolicy": rng.choice(["Honor", "Ignore"]),
        "matchLabelKeys": rng.choice([[], ["version"]]),
    }
    zones = {"matchExpressions": [{"key": ZONE, "operator": "In", "values": ["a", "b"]}]}
    required = {"requiredDuringSchedulingIgnoredDuringExecution": {"nodeSelectorTerms": [zones]}}
    narrowed = rng.choice([{}, {"affinity": {"nodeAffinity": required}}])
    yield spread(term("x", key, **policies)) | narrowed
    yield near(term(rng.choice("xy"), key))
    yield apart(term(rng.choice("xy"), key, namespaceSelector={"matchLabels": own}))


def random_storage(rng, cluster, names, kind, name):
    """Makes volumes under a new name, and returns the part of a podSpec that uses them."""
    own, zone = f"{cluster.namespace}-{name}", rng.choice("abc")
    if kind == "bound":
        add_bound_claim(
            cluster, name, {ZONE: zone}, rng.choice(["ReadWriteMany", "ReadWriteOncePod"])
        )
        return using(name)
    if kind == "static":
        cluster.create(storage_class(own))
        for index, node in enumerate(rng.choices(names, k=4)):
            add_volume(
                cluster, f"{own}-{index}", own, {HOST: node}, rng.choice(["1Mi", "1Gi", "2Gi"])
            )
    else:
        cluster.create(storage_class(own, DRIVER, rng.sample("abc", 2)))
        for each in "abc":
            largest = "1Mi" if each == zone else "1Gi"
            cluster.create(
                storage_capacity(f"{name}-{each}", own, {ZONE: each}, maximumVolumeSize=largest)
            )
    return ephemeral(own)


def count_plain_pods(cluster, prefix, rules):
    """How many such pods the scheduler binds by itself, one after another."""

    def verdict(name):
        provision(cluster)
        found = (c for c in cluster.status("Pod", name).get("conditions", ()))
        said = next((c for c in found if c["type"] == "PodScheduled"), {})
        # A claim that the scheduler has yet to see is no verdict on the nodes.
        early = re.search("ephemeral volume controller|not found", said.get("message", ""))
        if said.get("reason") == "Unschedulable" and not early:
            print(said["message"])
            return "False"
        return said.get("status") == "True" and "True"

    names = []
    while not names or until(lambda: verdict(names[-1])) == "True":
        names.append(f"{prefix}-{len(names)}")
        add_pod(cluster, names[-1], "x", gpus=1, **rules)
    for name in reversed(names):
        cluster.delete("Pod", name, gracePeriodSeconds=0)
    return len(names) - 1


@pytest.mark.parametrize("seed", range(2))
def test_a_gang_starts_exactly_if_as_many_plain_pods_would(cluster, operator, seed):
    rng, counts = random.Random(seed), []
    names = add_zones(cluster, "aabbc", [rng.randint(1, 2) for _ in range(5)])
    cluster.create(csi_driver(DRIVER))
    for name in names:
        cluster.create(csi_node(name, DRIVER, rng.choice([1, 1, None]), [ZONE]))
    taint = {"key": "team", "effect": "NoSchedule"}
    cluster.patch("Node", rng.choice(names), {"spec": {"taints": [taint]}})
    for app in "xy":
        add_pod(cluster, app, app, nodeName=rng.choice(names))
    for case, kind in enumerate([*random_rules(rng, cluster), "bound", "static", "provisioned"]):
        first = second = kind
        if isinstance(kind, str):  # The plain pods use up their volumes, so there are two sets.
            first, second = (
                random_storage(random.Random(seed), cluster, names, kind, f"{kind}-{n}")
                for n in "12"
            )
        counts.append(count_plain_pods(cluster, f"plain-{case}", first))
        print(second, counts[-1])
        takes_exactly(cluster, counts[-1], second, name=f"s{case}")
        remove(cluster, f"s{case}")
    assert sum(counts) > len(counts)
