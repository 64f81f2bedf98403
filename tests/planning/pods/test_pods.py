import re

from tests.builders import clique, clique_set, environment, group, hostnames, pod_spec, uids
from tests.rig import Rig, both_paths


@both_paths
def test_a_grouped_pod_has_the_contracts_names_labels_and_environment(direct_launch):
    rig = Rig(cluster_domain="corp.test", direct_launch=direct_launch)
    own = [{"name": "GANGOP_RANK", "value": "9"}, {"name": "PEER", "value": "$(GANGOP_RANK)"}]
    spec = pod_spec(initContainers=[{"name": "setup", "image": "busybox"}])
    spec["containers"][0]["env"] = own
    rig.put(
        clique_set(
            "s",
            clique("work", 3, 2, pod=spec, labels={"app": "x"}, annotations={"note": "a: {b}"}),
            clique("lead"),
            groups=[group("g", ["lead", "work"], replicas=2)],
            priorityClassName="high",
        )
    )
    rig.settle()
    pod = rig.pod("s-0-g-1-work-1")
    assert re.fullmatch("s-0-g-1-work-1-[a-z0-9]{5}", pod["metadata"]["name"])
    assert (pod["spec"]["subdomain"], pod["spec"]["priorityClassName"]) == ("s-0", "high")
    assert pod["metadata"]["annotations"]["note"] == "a: {b}"
    labels = dict(pod["metadata"]["labels"])
    assert labels.pop("gangop.io/revision").startswith("v1-")
    assert labels == {
        "app": "x",
        "app.kubernetes.io/managed-by": "gangop",
        "gangop.io/podcliqueset": "s",
        "gangop.io/podcliqueset-replica-index": "0",
        "gangop.io/podgang": "s-0-g-1",
        "gangop.io/clique": "work",
        "gangop.io/podclique-pod-index": "1",
        "gangop.io/podcliquescalinggroup": "s-0-g",
        "gangop.io/podcliquescalinggroup-replica-index": "1",
        "gangop.io/attempt": "1",
    }
    found = environment(pod)
    trace = rig.status("PodGang", "s-0-g-1")["traceId"]
    assert re.fullmatch(f"00-{trace}-[0-9a-f]{{16}}-01", found.pop("TRACEPARENT"))
    assert found == {
        "GANGOP_PCS_NAME": "s",
        "GANGOP_PCS_INDEX": "0",
        "GANGOP_PCLQ_NAME": "s-0-g-1-work",
        "GANGOP_PCLQ_POD_INDEX": "1",
        "GANGOP_HEADLESS_SERVICE": "s-0.team.svc.corp.test",
        "GANGOP_PCSG_NAME": "s-0-g",
        "GANGOP_PCSG_INDEX": "1",
        "GANGOP_PCSG_TEMPLATE_NUM_PODS": "4",
        "GANGOP_PCSG_POD_INDEX": "2",
        "GANGOP_RANK": "2",
        "GANGOP_WORLD_SIZE": "3",
        "GANGOP_LEADER_ADDRESS": "s-0-g-1-lead-0.s-0.team.svc.corp.test",
        "PEER": "$(GANGOP_RANK)",
    }
    assert pod["spec"]["containers"][0]["env"][-1] == own[1]
    assert pod["spec"]["initContainers"][0]["env"] == pod["spec"]["containers"][0]["env"][:-1]
    assert "GANGOP_RANK" not in environment(rig.pod("s-0-g-1-work-2"))


def ranks(rig):
    return {
        pod["spec"]["hostname"]: (env.get("GANGOP_RANK"), env["GANGOP_WORLD_SIZE"])
        for pod in rig.pods()
        if (env := environment(pod))
    }


@both_paths
def test_ranks_are_fixed_for_an_attempt(rig):
    rig.put(clique_set("s", clique("a", 1), clique("idle", 0), clique("b", 2)))
    rig.run()
    before = ranks(rig)
    assert before == {"s-0-a-0": ("0", "3"), "s-0-b-0": ("1", "3"), "s-0-b-1": ("2", "3")}
    rig.put(clique_set("s", clique("b", 3), clique("idle", 1), clique("a", 0)))
    rig.run()
    rig.set_pod(rig.pod("s-0-b-1"), phase="Failed")
    rig.scale("PodClique", "s-0-a", 1)
    rig.run()
    assert ranks(rig) == before | {"s-0-b-2": (None, "3"), "s-0-idle-0": (None, "3")}


@both_paths
def test_a_failed_pod_is_no_member_and_is_replaced_in_its_slot(rig):
    rig.put(clique_set("s", clique("a", 2)))
    rig.run()
    failed, peer = rig.pod("s-0-a-0"), rig.pod("s-0-a-1")
    rig.set_pod(failed, phase="Failed")
    rig.settle()
    assert hostnames(rig.all("Pod")) == hostnames(rig.pods()) == ["s-0-a-0", "s-0-a-1"]
    assert uids(rig.pods()) & uids([failed, peer]) == uids([peer])


@both_paths
def test_a_slot_whose_pods_die_young_backs_off(rig):
    rig.put(clique_set("s", clique("a")))
    waits = []
    for _ in range(9):
        rig.schedule()
        rig.set_pod(rig.pod("s-0-a-0"), phase="Failed")
        rig.settle()
        deadline = None if rig.pods() else rig.deadline("s")
        waits.append((deadline - rig.now).seconds if deadline else 0)
        if deadline:
            assert rig.status("PodGang", "s-0")["reason"] == "ReplacingFailedPod"
            rig.now = deadline
    assert waits == [0, 2, 4, 8, 16, 32, 64, 120, 120]


@both_paths
def test_a_pod_stuck_terminating_is_replaced_under_another_name(rig):
    rig.put(clique_set("s", clique("a", 2)))
    rig.run()
    rig.set_pod(rig.pod("s-0-a-0"), terminating=True)
    rig.settle()
    assert hostnames(rig.all("Pod")) == ["s-0-a-0", "s-0-a-0", "s-0-a-1"]
    assert len(rig.released()) == 2


@both_paths
def test_a_stale_view_asks_for_the_same_names(direct_launch):
    rig = Rig(direct_launch=direct_launch)
    rig.put(clique_set("s", clique("a", 3)))
    while not rig.pods():
        assert rig.step("s") | rig.admit_round()
    first = [pod["metadata"]["name"] for pod in rig.pods()]
    for name in first:  # To the operator, this is as if it had yet to hear of them.
        rig.remove("Pod", name)
    rig.advance(100)
    rig.restart()
    rig.settle()
    assert len(first) == 3
    assert [pod["metadata"]["name"] for pod in rig.pods()] == first


@both_paths
def test_of_two_live_pods_in_a_slot_the_ready_one_stays(rig):
    rig.put(clique_set("s", clique("a")))
    rig.run()
    original = rig.pod("s-0-a-0")
    meta = {key: original["metadata"][key] for key in ("labels", "ownerReferences")}
    rig.put({"kind": "Pod", "metadata": meta | {"name": "zz"}, "spec": original["spec"]})
    rig.settle()
    assert uids(rig.pods()) == uids([original])


@both_paths
def test_a_set_that_is_being_deleted_gets_nothing_new(rig):
    rig.put(clique_set("s", clique("a", 2)))
    rig.run()
    rig.edit("PodCliqueSet", "s", lambda body: body["metadata"].update(deletionTimestamp="now"))
    rig.remove("Pod", rig.pod("s-0-a-0")["metadata"]["name"])
    rig.remove("Service", "s-0")
    assert not rig.step("s")


def test_names_and_trace_ids_never_change_between_releases():
    rig = Rig(nodes=0)
    rig.uids["PodGang", "s-0"] = "uid-5"
    rig.put(clique_set("s", clique("a")))
    rig.settle()
    pod = rig.pod("s-0-a-0")
    assert pod["metadata"]["annotations"]["gangop.io/identity"].startswith("0//a/0/1/v1-")
    assert pod["metadata"]["name"] == "s-0-a-0-gdmvp"
    assert (
        environment(pod)["TRACEPARENT"] == "00-efe6939f0ae85870686f36945f987f6c-c8f16153ac824359-01"
    )
    assert pod["metadata"]["labels"]["gangop.io/revision"] == "v1-4dff11562a"
    assert rig.status("PodCliqueSet", "s")["revision"] == "s-710c94c16a"


@both_paths
def test_resizing_a_gang_that_has_not_started_gives_it_new_ranks(rig):
    rig.put(clique_set("s", clique("a", 4)))
    rig.settle()
    rig.put(clique_set("s", clique("a", 2)))
    rig.settle()
    assert ranks(rig) == {"s-0-a-0": ("0", "2"), "s-0-a-1": ("1", "2")}


@both_paths
def test_a_pod_that_loses_its_labels_is_neither_doubled_nor_leaked(rig):
    rig.put(clique_set("s", clique("a")))
    rig.run()
    pod = rig.pod("s-0-a-0")
    rig.edit("Pod", pod["metadata"]["name"], lambda body: body["metadata"].update(labels={}))
    rig.settle()
    assert uids(rig.pods()) == uids([pod])
    rig.scale("PodCliqueSet", "s", 0)
    rig.settle()
    assert not rig.pods()
