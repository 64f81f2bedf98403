"""What a failure costs: `recovery.rules`, disruptions, and pods with several containers."""

import pytest

from tests.builders import clique, clique_set, gang, hostnames, pod_spec, uids, version_of
from tests.planning.recovery.helpers import exit_with, failure, node_of, progress, run, set_ready
from tests.planning.rollout.helpers import SET, grouped, ready, up
from tests.rig import Rig

FATAL = {"exitCodes": [42], "action": "Fail"}
EVICTED = [{"type": "DisruptionTarget", "reason": "EvictionByEvictionAPI"}]
FAILED, CHARGED, FREE = (1, 0, "Failed"), (2, 1, "Running"), (2, 0, "Running")


@pytest.mark.parametrize("policy", ["Never", "OnFailure"])
@pytest.mark.parametrize(
    ("rules", "outcome"),
    [
        ([FATAL], FAILED),
        ([{"exitCodes": [41, 43], "action": "Fail"}], CHARGED),
        ([{"exitCodes": [42], "action": "Ignore"}, FATAL], FREE),
        ([{"exitCodes": [42], "action": "Restart"}, {"action": "Fail"}], CHARGED),
        ([FATAL | {"containers": ["proxy"]}, {"action": "Ignore"}], FREE),
        ([FATAL | {"containers": ["main"], "cliques": ["w"]}], FAILED),
        ([FATAL | {"podConditions": ["GpuLost"]}], CHARGED),
    ],
)
def test_the_first_rule_that_matches_counts(policy, rules, outcome):
    rig = up(run(policy=policy, proxy=True, rules=rules))
    exit_with(rig, "s-0-w-1", 42)
    rig.wait(2)
    rig.converge()
    assert progress(rig) == outcome
    if outcome == FAILED:
        ended = rig.condition("Failed")
        assert (ended["reason"], rig.pods()) == ("FailedByRule", [])
        assert "exit code 42" in ended["message"] and "recovery.rules[0]" in ended["message"]


def test_a_rule_judges_the_rank_that_failed_first_and_not_its_peers():
    rig = up(run(rules=[{"exitCodes": [3], "action": "Ignore"}, {"action": "Fail"}]))
    exit_with(rig, "s-0-w-0", 1)
    rig.settle()
    exit_with(rig, "s-0-w-2", 3)
    rig.wait(2)
    rig.converge()
    assert progress(rig) == FREE


@pytest.mark.parametrize(("rule", "phase"), [(FATAL, "Failed"), ({"action": "Fail"}, "Running")])
def test_while_peers_start_only_a_named_exit_code_counts(rig, rule, phase):
    rig.put(run(rules=[rule]))
    rig.schedule()
    exit_with(rig, "s-0-w-0", 42)
    rig.converge()
    assert progress(rig) == (1, 0, phase)


def test_fail_stops_a_whole_service_until_the_rule_or_the_template_changes():
    rig = up(gang("s", 2, replicas=3, recovery={"rules": [FATAL]}))
    exit_with(rig, "s-1-w-0", 42)
    rig.converge()
    rig.wait(86_400)
    assert (rig.pods(), rig.condition("Failed")["reason"]) == ([], "FailedByRule")
    assert "exit code 42" in rig.status("PodGang", "s-2")["message"]
    rig.put(gang("s", 2, replicas=3))
    rig.converge()
    assert (rig.status(SET, "s")["readyPods"], progress(rig, "s-1")) == (6, FREE)


def test_restart_under_replace_pod_takes_one_pod_and_is_charged():
    rules = [{"exitCodes": [3], "action": "Restart"}]
    rig = up(gang("s", 3, recovery={"rules": rules, "maxRestarts": 1}))
    before = uids(rig.pods())
    exit_with(rig, "s-0-w-0", 3)
    rig.converge()
    assert (len(before - uids(rig.pods())), progress(rig)) == (1, (1, 1, "Running"))
    rig.wait(1)
    exit_with(rig, "s-0-w-1", 3)
    rig.converge()
    assert rig.condition("Failed")["reason"] == "RestartsExhausted"


def test_a_new_rule_does_not_judge_an_old_crash():
    rig = up(gang("s", 2))
    exit_with(rig, "s-0-w-0", 42)
    rig.wait(601)
    rig.put(gang("s", 2, recovery={"rules": [FATAL]}))
    rig.set_pod(rig.pod("s-0-w-0"), ready=False)
    rig.converge()
    assert progress(rig) == (1, 0, "Degraded")


def test_a_fatal_exit_of_a_new_revision_leaves_the_old_one_serving():
    rig = up(grouped("1", recovery={"rules": [FATAL]}))
    rig.put(grouped("2", recovery={"rules": [FATAL]}))
    rig.converge(lambda pod: False)
    new = next(pod for pod in rig.pods() if pod["spec"]["containers"][0]["image"] == "model:2")
    exit_with(rig, new["spec"]["hostname"], 42)
    rig.converge(lambda pod: False)
    assert (ready(rig), rig.condition("Failed")["status"]) == ("111111", "False")


@pytest.mark.parametrize(
    ("wrong", "field"),
    [
        ({"rules": [FATAL | {"cliques": ["worker"]}]}, "recovery.rules[0].cliques"),
        ({"rules": [FATAL, FATAL | {"containers": ["mian"]}]}, "recovery.rules[1].containers"),
        ({"completion": {"containers": ["mian"]}}, "spec.completion.containers"),
    ],
)
def test_a_misspelt_name_is_refused(rig, wrong, field):
    rig.put(run(**wrong))
    rig.settle()
    assert field in rig.condition("Accepted")["message"]


@pytest.mark.parametrize(
    "condition", [*EVICTED, {"type": "TerminationTarget", "reason": "WorkloadEvicted"}]
)
def test_a_disruption_is_not_charged_and_meets_no_rule_on_exit_codes(condition):
    rig = up(run(maxRestarts=0, rules=[{"exitCodes": [143], "action": "Fail"}]))
    exit_with(rig, "s-0-w-0", 1)
    exit_with(rig, "s-0-w-1", 143, conditions=[condition])
    rig.converge()
    assert progress(rig) == FREE
    assert (failure(rig)["rank"], failure(rig)["disruption"]) == (1, condition["reason"])


def test_a_pod_that_went_unseen_is_not_charged():
    rig = up(run(maxRestarts=0))
    node = node_of(rig, "s-0-w-1")
    rig.lose("s-0-w-1")
    rig.converge()
    assert (progress(rig), failure(rig)["node"]) == (FREE, node)


def test_a_rule_on_a_condition_can_make_a_disruption_count():
    rig = up(run(rules=[{"podConditions": ["DisruptionTarget"], "action": "Fail"}]))
    exit_with(rig, "s-0-w-1", 143, conditions=EVICTED)
    rig.converge()
    assert progress(rig) == FAILED


@pytest.mark.parametrize(("is_dead", "restarts"), [(True, 0), (False, 1)])
def test_a_breach_is_not_charged_if_a_dead_node_caused_it(is_dead, restarts):
    rig = up(gang("s", 2, terminationDelay="10s"))
    rig.set_pod(rig.pod("s-0-w-0"), ready=False)
    set_ready(rig, *([node_of(rig, "s-0-w-0")] if is_dead else []))
    rig.wait(10)
    assert progress(rig)[:2] == (2, restarts)


def test_a_rank_that_fails_beside_a_proxy_restarts_the_run():
    rig = up(run(proxy=True))
    exit_with(rig, "s-0-w-1", 1)
    rig.wait(2)
    rig.converge()
    assert (progress(rig), failure(rig)["container"]) == (CHARGED, "main")


def test_under_replace_pod_such_a_pod_is_replaced_with_a_backoff():
    rig = up(run(proxy=True, onMemberLoss="ReplacePod"))

    def one_pod_in_a_slot(_):
        assert len(set(hostnames(rig.pods()))) == len(rig.pods())

    rig.on_pod_event = one_pod_in_a_slot
    seen = uids(rig.pods())
    for _ in range(2):
        exit_with(rig, "s-0-w-1", 1)
        rig.converge()
        seen |= uids(rig.pods())
    assert (len(seen), rig.status("PodGang", "s-0")["reason"]) == (4, "ReplacingFailedPod")
    rig.wait(2)
    rig.converge()
    assert (len(seen | uids(rig.pods())), progress(rig)) == (5, (1, 0, "Running"))


def test_a_rank_that_succeeds_beside_a_proxy_names_it_and_the_remedy_works():
    rig = up(run(2, proxy=True))
    before = uids(rig.pods())
    for rank in range(2):
        exit_with(rig, f"s-0-w-{rank}", 0)
    rig.wait(86_400)
    status = rig.status(SET, "s")
    assert (status["reason"], uids(rig.pods())) == ("WaitingForContainers", before)
    assert "proxy still runs" in status["message"] and "containers to [main]" in status["message"]
    rig.put(run(2, proxy=True, completion={"containers": ["main"]}))
    rig.converge()
    assert (rig.condition("Complete")["status"], rig.pods()) == ("True", [])


def test_a_run_that_is_finishing_is_not_in_breach():
    rig = up(run())
    exit_with(rig, "s-0-w-0", 0)
    # A kubelet reports the container's end a moment before the pod's.
    (pod,) = (each for each in rig.all("Pod") if each["status"]["phase"] == "Succeeded")
    rig.set_pod(pod, ready=False)
    rig.settle()
    assert (progress(rig), rig.status("PodGang", "s-0").get("reason")) == ((1, 0, "Running"), None)


def test_a_sidecar_that_the_kubelet_stops_has_not_failed():
    rig, manifest = Rig(), run(1, rules=[{"action": "Fail"}])
    pod_spec = manifest["spec"]["template"]["cliques"][0]["spec"]["podSpec"]
    pod_spec["initContainers"] = [{"name": "proxy", "image": "proxy", "restartPolicy": "Always"}]
    rig.put(manifest)
    rig.converge()
    name = rig.pod("s-0-w-0")["metadata"]["name"]
    exit_with(rig, "s-0-w-0", 0)
    stopped = [{"name": "proxy", "state": {"terminated": {"exitCode": 143}}}]
    rig.edit(
        "Pod", name, lambda b: b["status"].update(initContainerStatuses=stopped, phase="Running")
    )
    rig.wait(60)
    assert not failure(rig)


def test_a_rule_can_name_a_clique():
    rules = [{"cliques": ["b"], "action": "Fail"}]
    rig = up(clique_set("s", clique("a"), clique("b"), recovery={"rules": rules}))
    for name, failed in ("a", "False"), ("b", "True"):
        exit_with(rig, f"s-0-{name}-0", 1)
        rig.converge()
        assert rig.condition("Failed")["status"] == failed


def test_one_crash_of_a_lone_pod_is_charged_once():
    pod, rules = pod_spec(restartPolicy="Never"), [{"action": "Restart"}]
    rig = up(clique_set("s", clique("l", pod=pod), clique("w", 2), recovery={"rules": rules}))
    exit_with(rig, "s-0-l-0", 3)
    rig.converge()
    assert progress(rig) == (1, 1, "Running")


def test_pods_that_a_rule_restarts_back_off():
    rig = up(gang("s", 3, recovery={"rules": [{"action": "Restart"}]}))
    for expected in 3, 2:
        rig.wait(1)
        exit_with(rig, "s-0-w-0", 1)
        rig.converge()
        assert len(rig.released()) == expected
    rig.wait(10)
    assert len(rig.released()) == 3


@pytest.mark.parametrize("pause", [0, 5])
def test_exits_that_were_excused_in_a_rollout_stay_so(pause):
    rig = up(grouped("1", recovery={"rules": [FATAL]}))
    rig.put(grouped("3", recovery={"rules": [FATAL]}))
    rig.converge(lambda pod: False)
    for name in hostnames(pod for pod in rig.pods() if version_of(pod) == "3"):
        exit_with(rig, name, 42)
        rig.wait(pause)
    rig.converge()
    assert ready(rig) == "3" * 8


def test_a_run_that_a_later_rule_has_failed_stays_failed():
    rules = [{"action": "Restart"}, {"podConditions": ["DisruptionTarget"], "action": "Fail"}]
    rig = up(run(rules=rules))
    exit_with(rig, "s-0-w-1", 143, conditions=EVICTED)
    rig.converge()
    assert progress(rig) == FAILED
