"""Suspension, and sets that run to completion."""

import pytest

from tests.builders import (
    clique,
    clique_set,
    environment,
    gang,
    group,
    hostnames,
    pod_spec,
    ten_pods,
    uids,
    versioned,
)
from tests.planning.rollout.helpers import SET, hours, plain, ready, story, up
from tests.rig import Rig

FINITE = pod_spec(4, restartPolicy="Never")


def job(ranks=3, *, replicas=1, suspend=False, recovery=None, **completion):
    spec = {"completion": completion, "suspend": suspend}
    member = clique("w", ranks, pod=FINITE)
    return clique_set(
        "s", member, replicas=replicas, spec=spec, terminationDelay="10s", recovery=recovery or {}
    )


def succeed(rig, *names):
    for name in names:
        rig.set_pod(rig.pod(name), ready=False, phase="Succeeded")
    rig.converge()


def phases(rig):
    return [each["status"]["phase"] for each in rig.all("PodGang")]


def test_suspend_frees_every_pod_and_resume_keeps_the_scale():
    rig = Rig(nodes=14)
    rig.put(ten_pods(False))
    rig.converge()
    rig.scale("PodCliqueScalingGroup", "s-0-x", 3)
    rig.converge()
    rig.put(ten_pods(False, spec={"suspend": True}))
    rig.put(gang("other", 14))
    rig.settle()
    assert rig.condition("Suspended")["status"] == "False"
    rig.converge()
    rig.wait(86_400)
    assert (rig.pods("s-"), len(rig.released("other"))) == ([], 14)
    assert (rig.condition("Suspended")["status"], rig.condition("Ready")["reason"]) == (
        "True",
        "Suspended",
    )
    rig.delete_set("other")
    rig.put(ten_pods(False, "222"))
    rig.converge()
    assert len(rig.released()) == 14
    assert {pod["metadata"]["labels"]["gangop.io/attempt"] for pod in rig.pods()} == {"2"}
    assert rig.condition("Updated")["status"] == "True"
    assert "restarts" not in rig.status("PodCliqueSet", "s")


def test_a_set_that_is_created_suspended_makes_no_pod(rig):
    rig.on_pod_event = lambda pods: pytest.fail("a pod")
    rig.put(job(suspend=True, deadline="1m"))
    rig.wait(86_400)
    assert rig.status("PodCliqueSet", "s")["reason"] == "Suspended"
    rig.on_pod_event = lambda pods: None
    rig.put(job(deadline="1m"))
    rig.converge()
    assert (phases(rig), rig.gang("s-0")["spec"]["attempt"]) == (["Running"], 1)


def test_finished_ranks_still_count_even_once_their_pods_are_gone(rig):
    rig.put(job())
    rig.converge()
    succeed(rig, "s-0-w-0", "s-0-w-2")
    last = uids(rig.pods())
    for pod in rig.all("Pod"):
        if pod["status"]["phase"] == "Succeeded":
            rig.remove("Pod", pod["metadata"]["name"])
    rig.restart()
    rig.wait(86_400)
    assert (uids(rig.all("Pod")), phases(rig)) == (last, ["Running"])
    assert rig.condition("Complete")["status"] == "False"
    succeed(rig, "s-0-w-1")
    assert (rig.condition("Complete")["status"], phases(rig)) == ("True", ["Succeeded"])
    assert uids(rig.all("Pod")) == last, "its logs are kept"


def test_success_is_final(rig):
    rig.put(job(1))
    rig.converge()
    succeed(rig, "s-0-w-0")
    rig.on_pod_event = lambda pods: pytest.fail("a pod") if rig.pods() else None
    rig.remove("Pod", rig.all("Pod")[0]["metadata"]["name"])
    rig.remove("PodGang", "s-0")
    for edited in (job(2, replicas=2), job(suspend=True), job()):
        rig.put(edited)
        rig.converge()
        assert rig.condition("Complete")["status"] == "True"


def test_a_launcher_ends_its_own_replica_and_the_last_one_ends_the_set(rig):
    members = clique("w", 2, pod=pod_spec(4)), clique("launcher", pod=FINITE)
    spec = {"completion": {"cleanupAfter": "1h"}}
    rig.put(clique_set("s", *members, groups=[group("g", ["w"], 2)], replicas=2, spec=spec))
    rig.converge()
    succeed(rig, "s-0-launcher-0")
    assert (rig.pods("s-0"), len(rig.pods("s-1"))) == ([], 5)
    assert (rig.condition("Complete")["status"], rig.condition("Ready")["status"]) == (
        "False",
        "True",
    )
    succeed(rig, "s-1-launcher-0")
    assert hostnames(rig.all("Pod")) == ["s-0-launcher-0", "s-1-launcher-0"]
    assert set(phases(rig)) == {"Succeeded"}
    rig.wait(3599)
    assert rig.status("PodCliqueSet", "s")["reason"] == "Completed"
    rig.wait(1)
    assert not rig.all("PodCliqueSet")


def test_a_scaled_gang_runs_even_if_its_base_has_finished():
    rig, spec = Rig(nodes=1), {"completion": {}}
    rig.put(clique_set("s", clique("w", pod=FINITE), groups=[group("g", ["w"], 2)], spec=spec))
    rig.converge()
    succeed(rig, "s-0-g-0-w-0")
    assert (phases(rig), rig.condition("Complete")["status"]) == (["Succeeded", "Running"], "False")
    succeed(rig, "s-0-g-1-w-0")
    assert rig.condition("Complete")["status"] == "True"


def test_an_exit_code_of_0_on_eviction_is_not_success(rig):
    rig.put(job(1))
    rig.converge()
    rig.set_pod(rig.pod("s-0-w-0"), phase="Succeeded", terminating=True)
    rig.converge()
    assert (rig.condition("Complete")["status"], len(rig.pods())) == ("False", 1)


def test_a_failed_rank_reruns_all_ranks_until_the_budget_fails_the_set(rig):
    rig.put(job(replicas=2, recovery={"maxRestarts": 1}))
    for _ in range(2):
        rig.wait(10)
        rig.converge()
        assert len(rig.released("s-0")) == 3
        succeed(rig, "s-0-w-0")
        rig.set_pod(rig.pod("s-0-w-1"), phase="Failed")
        rig.converge()
    assert (rig.condition("Failed")["reason"], rig.pods()) == ("RestartsExhausted", [])
    rig.put(job(replicas=2, recovery={"maxRestarts": 5}))
    rig.wait(1000)
    assert (phases(rig), rig.pods()) == (["Failed", "Failed"], [])


def test_ranks_that_fail_before_they_are_ever_seen_running_spend_the_budget(rig):
    rig.put(job(recovery={"maxRestarts": 2}))
    for _ in range(12):
        rig.schedule()
        for pod in rig.released():
            rig.set_pod(pod, phase="Failed")
            rig.settle()
            if not rig.released():
                break
        rig.reap()
        rig.wait(20)
    assert rig.condition("Failed")["status"] == "True"


def test_the_deadline_runs_from_release_and_starts_over_after_a_suspension():
    rig = Rig(nodes=0)
    rig.put(job(deadline="1h"))
    rig.wait(86_400)
    rig.add_rack("rack", 3)
    for suspend in (False, True, False):
        rig.put(job(deadline="1h", suspend=suspend))
        rig.converge()
        rig.wait(3599)
        assert rig.condition("Failed")["status"] == "False"
    rig.wait(1)
    assert (rig.condition("Failed")["reason"], rig.pods()) == ("DeadlineExceeded", [])
    assert rig.status("PodGang", "s-0")["reason"] == "DeadlineExceeded"


def test_without_completion_a_pod_that_succeeds_is_replaced(rig):
    rig.put(clique_set("s", clique("w", pod=FINITE)))
    rig.converge()
    succeed(rig, "s-0-w-0")
    assert (len(rig.pods()), rig.condition("Complete")) == (1, {})


def test_suspend_frees_the_pods_of_a_kept_failed_gang():
    recovery = {"maxRestarts": 0, "keepFailedGang": True, "onMemberLoss": "RestartGang"}
    rig = up(plain("1", 4, 4, recovery=recovery))
    rig.lose("s-0-a-0")
    rig.converge()
    rig.edit(SET, "s", lambda body: body["spec"].update(suspend=True))
    rig.converge()
    assert not rig.pods(), rig.condition("Suspended")


def test_a_run_rolls_when_another_replica_has_already_succeeded():
    def run(version):
        member = clique("a", 2, pod=versioned(version, restartPolicy="Never"))
        return clique_set("s", member, replicas=2, spec={"completion": {}})

    rig = up(run("1"))
    for pod in rig.pods("s-0"):
        rig.set_pod(pod, ready=False, phase="Succeeded")
    rig.converge()
    rig.put(run("3"))
    hours(rig, 3)
    assert ready(rig) == "33", story(rig)


@pytest.mark.parametrize("size", [3, 6])
def test_resizing_a_run_keeps_its_ranks_whole(size):
    def run(size):
        member = clique("a", size, pod=versioned("1", restartPolicy="Never"))
        return clique_set("s", member, spec={"completion": {}})

    rig = up(run(4))
    rig.put(run(size))
    hours(rig, 1)
    found = [
        (e.get("GANGOP_RANK"), e.get("GANGOP_WORLD_SIZE")) for e in map(environment, rig.pods())
    ]
    assert found
    assert set(found) == {(str(k), str(len(found))) for k in range(len(found))}
