"""`gangop convert` on a JobSet."""

import pytest

from tests.builders import is_barred, pod_spec
from tests.commands import convert, gangop, text_of
from tests.manifests.workloads import (
    NEW_NAMES,
    exactly,
    job,
    jobset,
    other,
    reads,
    resolved,
    selected,
    started,
    variables,
    warnings,
    with_container,
)
from tests.planning.recovery.helpers import exit_with, progress
from tests.rig import Rig
from tests.rule_builders import claim

OWN = "jobset.sigs.k8s.io/"
EXCLUSIVE = f"alpha.{OWN}exclusive-topology"


def on_exit(action, *codes, operator="In"):
    return {"action": action, "onExitCodes": {"operator": operator, "values": codes}}


def after_exit(source, hostname, code, **options):
    rig = started(*exactly(source))
    exit_with(rig, hostname, code, **options)
    rig.wait(90)
    rig.converge()
    return rig


def test_pods_read_the_indices_and_hosts_that_they_did():
    env = [
        reads("K", "batch.kubernetes.io/job-completion-index", "annotations"),
        reads("J", f"{OWN}job-index"),
        reads("SET", f"{OWN}jobset-name", "annotations"),
        reads("JOB", f"{OWN}replicatedjob-name"),
        reads("COORDINATOR", f"{OWN}coordinator"),
        {"name": "HEAD", "value": "s-head-0-0.net"},
        {"name": "PEER", "value": "$(SET)-$(JOB)-$(J)-0.net"},
    ]
    coordinator = {"replicatedJob": "w", "jobIndex": 1}
    workers = job("w", 2, 2, pod=with_container(env=env))
    source = jobset(job("head"), workers, coordinator=coordinator, network={"subdomain": "net"})
    script = other("ConfigMap", data={"run": "ping s-w-0-${i}.net.team my-s-w-0-0.net"})
    bodies, _ = convert(source, script)
    rig = started(bodies[0])
    seen = variables(rig.pod("s-0-job1-1-w-1"))
    assert [seen[name] for name in ("K", "JOB_COMPLETION_INDEX", "J", "SET")] == [*"111s"]
    assert [resolved(rig, bodies, seen[name]) for name in ("HEAD", "PEER", "COORDINATOR")] == [
        ["s-0-head-0"],
        ["s-0-job1-1-w-0"],
        ["s-0-job1-1-w-0"],
    ]
    assert bodies[1]["data"]["run"] == "ping s-0-job1-0-w-${i}.s-0.team my-s-w-0-0.net"
    assert len(resolved(rig, bodies, "net")) == 5
    assert len(rig.all("PodGang")) == 1


def test_selectors_pick_the_same_pods():
    name = f"{OWN}replicatedjob-name"
    selectors = [
        ({name: "head", f"{OWN}job-index": "0"}, ["s-0-head-0"]),
        ({name: "w", f"{OWN}job-index": "1"}, ["s-0-job1-1-w-0", "s-0-job1-1-w-1"]),
        (
            {name: "w", "batch.kubernetes.io/job-completion-index": "0"},
            ["s-0-job1-0-w-0", "s-0-job1-1-w-0"],
        ),
    ]
    source = jobset(job("head"), job("w", 2, 2))
    body, *services = exactly(
        source, *(other("Service", spec={"selector": s}) for s, _ in selectors)
    )
    rig = started(body)
    assert [selected(rig, s["spec"]["selector"]) for s in services] == [e for _, e in selectors]
    mixed = other("Service", spec={"selector": {f"{OWN}job-index": "0"}})
    assert "job-index=0, which some of the pods no longer have" in warnings(source, mixed)


def test_it_starts_in_order_and_ends_with_its_targets():
    policy = {"operator": "Any", "targetReplicatedJobs": ["launcher"]}
    launcher = job("launcher", after={"w": "Ready"})
    source = jobset(job("w", 1, 2), launcher, successPolicy=policy, ttlSecondsAfterFinished=0)
    rig = Rig(nodes=2)
    rig.put(*exactly(source))
    rig.converge(lambda pod: pod["spec"]["hostname"] != "s-0-job0-1-w-0")
    assert is_barred(rig.pod("s-0-launcher-0"))
    rig.converge()
    exit_with(rig, "s-0-launcher-0", 0)
    rig.converge()
    assert rig.condition("Complete")["status"] == "True"
    rig.wait(2)
    assert not rig.all("PodCliqueSet")


def test_a_job_that_has_to_complete_first_is_never_ready():
    source = jobset(job("a"), job("b", after={"a": "Complete"}))
    template = convert(source)[0][0]["spec"]["template"]
    assert ["readinessGates" in c["spec"]["podSpec"] for c in template["cliques"]] == [True, False]
    assert template["startupTimeout"] == "8760h"
    assert "Both must fit at once" in warnings(source)


def test_a_job_that_fails_before_the_others_start_fails_the_set():
    order = {"startupPolicyOrder": "InOrder"}
    rig = Rig(nodes=2)
    rig.put(*exactly(jobset(job("a"), job("b"), startupPolicy=order)))
    rig.schedule()
    rig.set_pod(rig.pod("s-0-a-0"), ready=False)
    exit_with(rig, "s-0-a-0", 3)
    rig.wait(90)
    assert rig.condition("Failed")["status"] == "True"


BY_POD = {"onJobFailureReasons": ["PodFailurePolicy"]}
POLICY = {
    "maxRestarts": 2,
    "rules": [
        {"action": "FailJobSet", "targetReplicatedJobs": ["head"]},
        {"action": "FailJobSet", "onJobFailureMessagePatterns": ["exit code 4[23] "]},
        {"action": "RestartJobSetAndIgnoreMaxRestarts", **BY_POD},
    ],
}


@pytest.mark.parametrize(
    ("hostname", "code", "expected"),
    [
        ("s-0-head-0", 1, (1, 0, "Failed")),
        ("s-0-w-1", 42, (1, 0, "Failed")),
        ("s-0-w-1", 7, (2, 0, "Running")),
        ("s-0-w-1", 1, (2, 1, "Running")),
        ("s-0-w-1", 2, (2, 1, "Running")),
    ],
)
def test_both_levels_of_failure_rules_decide(hostname, code, expected):
    rules = [on_exit("Count", 2), on_exit("FailJob", 1, operator="NotIn")]
    source = jobset(
        job("head"), job("w", 2, podFailurePolicy={"rules": rules}), failurePolicy=POLICY
    )
    assert progress(after_exit(source, hostname, code)) == expected


def test_a_disruption_can_fail_the_set():
    rule = {"action": "FailJob", "onPodConditions": [{"type": "DisruptionTarget"}]}
    source = jobset(job("w", 2, podFailurePolicy={"rules": [rule]}))
    rig = after_exit(source, "s-0-w-0", 143, conditions=[{"type": "DisruptionTarget"}])
    assert rig.condition("Failed")["status"] == "True"


def test_with_no_restarts_a_pod_is_retried_alone_up_to_its_backoff_limit():
    rig = started(*exactly(jobset(job("w", 2, backoffLimit=2))))
    peer = rig.pod("s-0-w-0")["metadata"]["uid"]
    for _ in range(3):
        assert rig.pod("s-0-w-0")["metadata"]["uid"] == peer
        exit_with(rig, "s-0-w-1", 1)
        rig.wait(90)
        rig.converge()
    assert rig.condition("Failed")["status"] == "True"


def test_a_shared_claim_keeps_its_name():
    pod = with_container(volumeMounts=[{"name": "data", "mountPath": "/data"}])
    policy = {"templates": [claim("data", "fast")], "retentionPolicy": {"whenDeleted": "Retain"}}
    source = jobset(
        job("a"), job("b", pod=pod), volumeClaimPolicies=[policy], metadata={"namespace": "ml"}
    )
    shared, body = exactly(source)
    assert (shared["metadata"]["name"], shared["metadata"]["namespace"]) == ("data-s", "ml")
    assert shared["spec"] == claim("data", "fast")["spec"]
    volume = {"name": "data", "persistentVolumeClaim": {"claimName": "data-s"}}
    cliques = body["spec"]["template"]["cliques"]
    assert [each["spec"]["podSpec"].get("volumes") for each in cliques] == [None, [volume]]


def test_suspension_a_deadline_and_dns_carry_over():
    network = {"publishNotReadyAddresses": False}
    (body,) = exactly(jobset(job("w", activeDeadlineSeconds=90), suspend=True, network=network))
    assert (body["spec"]["suspend"], body["spec"]["completion"]) == (True, {"deadline": "90s"})
    assert body["spec"]["template"]["headlessServiceConfig"] == network


def test_exclusive_placement_is_for_each_job():
    source = jobset(job("a"), job("b", 2, 2), metadata={"annotations": {EXCLUSIVE: "a.io/rack"}})
    (binding, body), _ = convert(source, flags=NEW_NAMES)
    template, level = body["spec"]["template"], {"required": "exclusive"}
    packed = {"topologyName": binding["metadata"]["name"], "pack": level}
    assert template["cliques"][0]["topologyConstraint"] == packed
    assert template["podCliqueScalingGroups"][0]["topologyConstraint"] == packed | {"spread": level}


def restarting(*jobs, **policy):
    return jobset(*(jobs or [job("w")]), failurePolicy={"maxRestarts": 1} | policy)


def reading(key):
    return job("w", 1, 2, pod=with_container(env=[reads("V", key)]))


@pytest.mark.parametrize(
    ("source", "named"),
    [
        (jobset(job("w", completions=4)), "parallelism"),
        (jobset(job("w", parallelism=0), job("v")), "parallelism"),
        (jobset(job("w", 1, 2), successPolicy={"operator": "Any"}), "successPolicy.operator"),
        (jobset(job("w", successPolicy={"rules": []})), "spec.successPolicy"),
        (jobset(job("w", backoffLimitPerIndex=1)), "backoffLimitPerIndex"),
        (jobset(job("a", backoffLimit=1), job("b", backoffLimit=1)), "backoffLimit"),
        (jobset(job("w", backoffLimit=1, podReplacementPolicy="Failed")), "podReplacementPolicy"),
        (restarting(job("w", backoffLimit=None)), "backoffLimit"),
        (restarting(job("w", activeDeadlineSeconds=5)), "activeDeadlineSeconds"),
        (restarting(restartStrategy="InPlaceRestart"), "restartStrategy"),
        (restarting(rules=[{"action": "RestartJob"}]), "rules[0].action"),
        (
            restarting(rules=[{"action": "FailJobSet", "onJobFailureMessagePatterns": ["("]}]),
            "Patterns[0]",
        ),
        (jobset(job("w"), managedBy="kueue.x-k8s.io/multikueue"), "managedBy"),
        (jobset(job("w"), volumeClaimPolicies=[{"templates": [claim("d", "c")]}]), "templates[0]"),
        (jobset(job("a"), reading(f"{OWN}job-global-index")), "fieldPath"),
        (jobset(reading(f"{OWN}restart-attempt")), "fieldPath"),
        (jobset(reading("batch.kubernetes.io/job-name")), "fieldPath"),
        (jobset(job("w", pod=with_container(args=["s-w-0-0"]))), "args[0]"),
        (jobset(job("w", pod=pod_spec(schedulingGroup={"podGroupName": "g"}))), "schedulingGroup"),
        (jobset(job("w"), metadata={"name": None, "generateName": "s-"}), "generateName"),
        (jobset(job("w", zzz=1)), "zzz"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_carry_over_is_named(source, named):
    assert f"{named}: " in warnings(source)


@pytest.mark.parametrize(
    ("source", "words"),
    [
        (jobset(job("w", after={"x": "Ready"})), "dependsOn[0].name: is not a replicated job"),
        (jobset(job("w"), job("w")), "replicatedJobs[1].name: repeats w"),
        (
            jobset(job("w"), coordinator={"replicatedJob": "w", "podIndex": 1}),
            "coordinator: names no",
        ),
        (
            jobset(job("w", pod=pod_spec(restartPolicy="Always"))),
            "restartPolicy: must be OnFailure",
        ),
        (
            jobset(job("w", pod=with_container(env=["A"]))),
            "containers[0].env[0]: must be an object",
        ),
        (jobset(job("w", paralelism=2)), "Did you mean parallelism?"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_input_is_refused_by_its_field(source, words):
    done = gangop("convert", "-f", "-", given=text_of(source))
    assert (done.exit_code, done.stdout) == (1, "")
    assert words in done.stderr


def test_jobs_that_come_to_share_their_retries_are_named():
    assert "which all the Jobs share" in warnings(jobset(job("w", 1, 2, backoffLimit=1)))


def test_a_deadline_that_would_have_started_over_is_named():
    rule = {"action": "FailJobSet", "onJobFailureReasons": ["DeadlineExceeded"]}
    source = restarting(job("w", activeDeadlineSeconds=5), rules=[rule])
    assert "does not start over" in warnings(source)
