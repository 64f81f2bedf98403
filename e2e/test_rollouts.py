"""Rollouts on the real control plane, with the floor checked at each pod event."""

import signal

from e2e.cluster import until
from tests.builders import (
    clique,
    clique_set,
    gang,
    group,
    homes,
    strategy,
    ten_pods,
    version_of,
    versioned,
)
from tests.floors import Floor, TenPods, serving

SET = "PodCliqueSet"


def versions(pods):
    return set(map(version_of, pods))


def test_ru9_a_rollout_outlives_the_operator(cluster, operator):
    cluster.add_rack(22)
    cluster.create(ten_pods(True, replicas=2))
    before = cluster.wait_ready("s", 20)
    since = cluster.mark()
    cluster.update(ten_pods(True, "222", replicas=2))
    until(lambda: "2" in versions(cluster.pods()))
    operator.stop(signal.SIGKILL)
    operator.start()
    cluster.wait_condition("s", "Updated")
    after = cluster.wait_ready("s", 20)
    assert (versions(after), homes(after)) == ({"2"}, homes(before))
    cluster.replay(TenPods([0, 1]), since)
    assert len(cluster.ever(lambda pod: "nodeName" in pod["spec"])) == 40


def test_a_coherent_rollout_with_surge_and_the_way_back(cluster, operator):
    def manifest(version, **update):
        pod = versioned(version)
        pod["containers"][0]["args"] = [
            "a && b > c",
            "é\u2028\x7f\b😀",
        ]  # The server may encode these anew.
        return clique_set(
            "s",
            clique("p", 2, pod=pod),
            clique("decode", 2, 1, pod=pod),
            groups=[group("prefill", ["p"], 4)],
            spec=strategy(type="Coherent", maxUnavailable=0, maxSurge=1, **update),
        )

    class Coherence(Floor):
        def check(self, pods, _):
            ready = serving(pods, self.needs)
            assert any(ready[0, "prefill", v] and ready[0, "decode", v] for v in "12")

    cluster.add_rack(13)
    cluster.create(manifest("1"))
    cluster.wait_ready("s", 10)
    first, since = cluster.status(SET, "s")["revision"], cluster.mark()
    for update, expected in (({}, "2"), ({"rollbackTo": first}, "1")):
        cluster.update(manifest("2", **update))
        cluster.wait_condition("s", "Updated")
        assert versions(cluster.wait_ready("s", 10)) == {expected}
    cluster.replay(Coherence({"prefill": 4, "decode": 2}, {"prefill": {"p": 2}}), since)
    assert cluster.get("ControllerRevision", first)["revision"] == 3


def test_a_pause_a_stall_and_on_delete(cluster, operator):
    def manifest(version, **update):
        unready = {"sandbox.gangop.io/behavior": "unready"} if version == "bad" else None
        member = clique("a", 3, 1, pod=versioned(version), annotations=unready or {})
        return clique_set("s", member, spec=strategy(progressDeadline="1s", **update))

    cluster.add_rack(3)
    cluster.create(manifest("1"))
    cluster.wait_ready("s", 3)
    since = cluster.mark()
    cluster.update(manifest("bad", paused=True))
    cluster.wait_reason("s", "RolloutPaused")
    assert versions(cluster.ever(bool)) == {"1"}
    cluster.update(manifest("bad", paused=False))
    cluster.wait_reason("s", "RolloutStalled", "not yet ready")
    cluster.wait_event("s", "RolloutStalled")
    cluster.update(manifest("2", type="OnDelete"))
    until(lambda: cluster.status(SET, "s").get("rollout") is None)
    cluster.delete("Pod", cluster.pod("s-0-a-0")["metadata"]["name"])
    assert sorted(map(version_of, cluster.wait_ready("s", 3))) == ["1", "1", "2"]
    cluster.replay(Floor({"a": 2}), since)


def test_the_only_copy_outlasts_a_bad_image_and_is_replaced_in_place_on_a_full_cluster(
    cluster, operator
):
    def manifest(version):
        pod = versioned(version)
        pod["containers"][0]["readinessProbe"] = {"tcpSocket": {"port": 8000}}
        unready = {"sandbox.gangop.io/behavior": "unready"} if version == "bad" else {}
        member = clique("w", 2, pod=pod, annotations=unready)
        spec = strategy(progressDeadline="1s") if version == "bad" else {}
        return clique_set("s", member, groups=[group("g", ["w"])], spec=spec)

    def update(version):
        cluster.update(manifest(version))
        until(lambda: versions(cluster.pods()) & {"1", "bad", "2", "3"} == {version})
        cluster.wait_condition("s", "Updated")
        cluster.wait_ready("s", 2)

    cluster.add_rack(4)
    cluster.create(manifest("1"))
    cluster.wait_ready("s", 2)
    since = cluster.mark()
    cluster.update(manifest("bad"))
    cluster.wait_reason("s", "RolloutStalled", "not yet ready")
    update("2")
    cluster.replay(Floor({"g": 1}, {"g": {"w": 2}}), since)
    cluster.create(gang("other", 2))
    cluster.wait_ready("other", 2)
    update("3")
