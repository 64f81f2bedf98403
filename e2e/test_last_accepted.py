"""A mistake in the spec does not stop the healing."""

from e2e.cluster import until
from tests.builders import clique, clique_set, condition, group, is_ready, pod_spec, uids


def service(**mistake):
    pod = pod_spec()
    pod["containers"][0] |= mistake
    members = clique("router"), clique("leader", pod=pod), clique("worker")
    return clique_set("s", *members, groups=[group("g", ["leader", "worker"], 2)])


def test_a_set_with_a_typo_heals_scales_and_suspends(cluster, operator):
    def ready(count):
        until(lambda: list(map(is_ready, cluster.pods())) == [True] * count, f"{count} ready pods")
        return uids(cluster.pods())

    cluster.add_rack(2)
    cluster.create(service())
    before = uids(cluster.wait_ready("s", 5))
    cluster.update(service(imagePullPolcy="Always"))
    cluster.wait_reason("s", "InvalidSpec", "imagePullPolcy")
    lost = cluster.pod("s-0-g-1-leader-0")
    cluster.delete("Pod", lost["metadata"]["name"])
    assert before - ready(5) == uids([lost])
    cluster.scale("PodCliqueScalingGroup", "s-0-g", 3)
    cluster.scale("PodCliqueSet", "s", 2)
    ready(12)
    cluster.patch("PodCliqueSet", "s", {"spec": {"suspend": True}})
    cluster.wait_condition("s", "Suspended")
    cluster.patch("PodCliqueSet", "s", {"spec": {"suspend": False}})
    before = ready(12)
    assert "last accepted spec" in cluster.wait_condition("s", "Fallback")["message"]
    assert condition(cluster.get("PodCliqueSet", "s"), "Accepted")["status"] == "False"
    cluster.patch("PodCliqueSet", "s", {"spec": {"template": service()["spec"]["template"]}})
    assert uids(cluster.wait_ready("s", 12)) == before
