"""What happens to a service that runs, and what its user then sees."""

from e2e.cluster import until
from gangop.kube.client import JSON_PATCH
from tests.builders import (
    clique,
    clique_set,
    group,
    hostnames,
    is_live,
    is_ready,
    packed,
    uids,
    version_of,
    versioned,
)

SET, GROUP = "PodCliqueSet", "PodCliqueScalingGroup"
BEHAVIOR = "sandbox.gangop.io/behavior"
# A pod on a dead node never ends. By default, a new attempt would wait 90 s for it.
IMPATIENT = {"recovery": {"terminationWait": "1ms"}}


def engine(version=1, gpus=4):
    """A pod that has to know its rank."""
    spec = versioned(version, gpus=gpus, terminationGracePeriodSeconds=1)
    spec["containers"][0]["args"] = ["--rank=$(GANGOP_RANK)", "--of=$(GANGOP_WORLD_SIZE)"]
    return spec


def in_racks(level, replicas=2, version=1, **fields):
    """Model replicas of two nodes in one rack each, as replicas of a group or of the set."""
    ranks, rack = clique("w", 2, pod=engine(version)), packed(required="nvlink")
    if level == "set":
        return clique_set("s", ranks, replicas=replicas, **rack, **IMPATIENT, **fields)
    groups = [group("g", ["w"], replicas, **rack)]
    return clique_set("s", ranks, groups=groups, **IMPATIENT, **fields)


def prefix(level, index):
    return f"s-{index}-" if level == "set" else f"s-0-g-{index}-"


def scale_target(level):
    return (SET, "s") if level == "set" else (GROUP, "s-0-g")


def add_racks(cluster, names, size=2):
    return [cluster.add_rack(size, name) for name in names]


def apply(cluster, manifest):
    """Unlike a merge patch, this drops what the manifest leaves out."""
    path = cluster.path(SET, manifest["metadata"]["name"])
    patch = [{"op": "replace", "path": "/spec", "value": manifest["spec"]}]
    query = {"fieldValidation": "Strict"}
    cluster.request("PATCH", path, patch, query=query, content_type=JSON_PATCH)


def lose(cluster, hostname):
    pod = cluster.pod(hostname)
    cluster.delete("Pod", pod["metadata"]["name"])
    return pod


def kill_node_of(cluster, hostname):
    """Does the node lifecycle controller's work, and waits until the set has noticed."""
    pod = cluster.pod(hostname)
    node, ready = pod["spec"]["nodeName"], cluster.status(SET, "s")["readyPods"]
    cluster.annotate("Node", node, {BEHAVIOR: "unreachable"})
    silent = {"conditions": [{"type": "Ready", "status": "Unknown"}]}
    cluster.patch("Node", node, {"status": silent}, "status")
    taint = {"key": "node.kubernetes.io/unreachable"}
    taints = [taint | {"effect": effect} for effect in ("NoSchedule", "NoExecute")]
    cluster.patch("Node", node, {"spec": {"taints": taints}})
    unready = {"conditions": [{"type": "Ready", "status": "False"}]}
    cluster.patch("Pod", pod["metadata"]["name"], {"status": unready}, "status")
    cluster.delete("Pod", pod["metadata"]["name"])
    until(lambda: cluster.status(SET, "s")["readyPods"] < ready, "the set to miss the pod")


def ready(cluster, start=""):
    return list(filter(is_ready, cluster.pods(start)))


def wait_serving(cluster, start, count, without=(), version=None, longer=0):
    """Until just so many pods with such a hostname are ready, and none of them is an old one."""

    def found():
        pods = ready(cluster, start)
        current = version is None or all(version_of(pod) == version for pod in pods)
        return len(pods) == count and current and not uids(pods) & uids(without) and pods

    return until(found, f"{count} ready pods in {start}*", longer)


def wait_updated(cluster, count):
    cluster.wait_condition("s", "Updated")
    return cluster.wait_ready("s", count)


def replaced(cluster, before):
    """The hostnames of those of these pods that are no longer live."""
    live = uids(cluster.pods())
    return hostnames(pod for pod in before if pod["metadata"]["uid"] not in live)


def selected(cluster, kind, name):
    """The pods that an autoscaler would count."""
    scale = cluster.request("GET", cluster.path(kind, name, "scale"))
    return hostnames(filter(is_live, cluster.list("Pod", scale["status"]["selector"])))


def never_mixed(start, trait):
    """An observer: the pods that run under such a hostname all agree on the trait."""

    def observe(pods):
        own = (pod for pod in pods if pod["spec"].get("hostname", "").startswith(start))
        traits = {trait(pod) for pod in own if is_live(pod) and is_ready(pod)}
        assert len(traits) <= 1, f"{sorted(traits)} run side by side in {start}*"

    return observe
