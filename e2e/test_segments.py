"""Runs that are larger than a rack."""

from e2e.cluster import until
from gangop.sandbox.nodes import node
from tests.builders import environment, segmented


def test_twelve_pods_bind_nothing_until_a_third_segment_fits(cluster, operator):
    def racks():
        pods = sorted(cluster.bound(), key=lambda pod: int(environment(pod)["GANGOP_RANK"]))
        return "".join(pod["spec"]["nodeName"].split("-")[-3] for pod in pods)

    for name, size in ("a", 7), ("b", 5), ("c", 3), ("d", 3):
        cluster.add_rack(size, name)
    cluster.create(segmented("s", 12))
    cluster.wait_denied("s", "needs 3 segments of 4 pods")
    assert "has capacity for 2" in cluster.status("PodGang", "s-0")["message"]
    rack = f"{cluster.namespace}-d"
    cluster.create(node(f"{rack}-node-3", rack))
    pods = cluster.wait_ready("s", 12)
    assert racks() == "aaaabbbbdddd"
    assert {environment(pod)["GANGOP_WORLD_SIZE"] for pod in pods} == {"12"}

    lost = cluster.pod("s-0-w-5")
    cluster.cordon([lost["spec"]["nodeName"]])
    cluster.delete("Pod", lost["metadata"]["name"], gracePeriodSeconds=0)
    until(lambda: len(cluster.bound()) == 12)
    assert racks() == "aaaabbbbdddd"
    (domain,) = cluster.status("PodGang", "s-0")["placement"]["domains"]
    assert (domain["constraint"], domain["met"]) == ("segments", True)
