"""`gangop convert` on a PyTorchJob."""

import pytest

from tests.builders import is_barred, pod_spec
from tests.commands import convert, gangop, text_of
from tests.manifests.workloads import (
    NEW_NAMES,
    exactly,
    other,
    pytorchjob,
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

OWN = "training.kubeflow.org/"


def test_each_pod_has_the_variables_that_torchrun_reads():
    env = [{"name": "RANK", "value": "9"}, reads("K", f"{OWN}replica-index")]
    ports = [{"name": "pytorchjob-port", "containerPort": 99}]
    pod = with_container(name="pytorch", env=env, ports=ports)
    bodies, _ = convert(pytorchjob(pod=pod, nprocPerNode="4"))
    rig = started(bodies[0])
    seen = variables(rig.pod("s-0-worker-1"))
    expected = {"RANK": "2", "PET_NODE_RANK": "2", "WORLD_SIZE": "12", "PET_NNODES": "3", "K": "1"}
    expected |= {"PET_NPROC_PER_NODE": "4", "MASTER_PORT": "99", "PET_MASTER_PORT": "99"}
    assert {name: seen[name] for name in expected} == expected
    for host in seen["MASTER_ADDR"], seen["PET_MASTER_ADDR"], "s-master-0":
        assert resolved(rig, bodies, host) == ["s-0-master-0"]
    assert resolved(rig, bodies, "s-worker-1.team") == ["s-0-worker-1"]
    master = variables(rig.pod("s-0-master-0"))
    assert (master["RANK"], master["PYTHONUNBUFFERED"]) == ("0", "1")


def test_with_no_services_the_hosts_that_are_spelled_out_are_rewritten():
    pod = with_container(name="pytorch", args=["--store=s-worker-1:80"])
    selector = {f"{OWN}job-name": "s", f"{OWN}replica-type": "worker", f"{OWN}replica-index": "0"}
    body, service = exactly(pytorchjob(pod=pod), other("Service", spec={"selector": selector}))
    rig = started(body)
    assert rig.pod("s-0-master-0")["spec"]["containers"][0]["args"] == [
        "--store=s-0-worker-1.s-0:80"
    ]
    assert selected(rig, service["spec"]["selector"]) == ["s-0-worker-0"]


def test_the_master_starts_first_and_ends_the_run():
    rig = Rig(nodes=2)
    rig.put(*exactly(pytorchjob()))
    rig.schedule()
    assert [is_barred(rig.pod(f"s-0-{role}-0")) for role in ("master", "worker")] == [False, True]
    rig.converge()
    exit_with(rig, "s-0-master-0", 0, container="pytorch")
    rig.converge()
    assert rig.condition("Complete")["status"] == "True"


@pytest.mark.parametrize(
    ("policy", "limit", "code", "expected"),
    [
        ("Never", 3, 137, (1, 0, "Failed")),
        ("ExitCode", None, 127, (1, 0, "Failed")),
        ("ExitCode", None, 128, (2, 1, "Running")),
        ("OnFailure", 1, 1, (2, 1, "Running")),
        ("OnFailure", 0, 1, (1, 0, "Failed")),
    ],
)
def test_the_restart_policy_says_what_a_failure_costs(policy, limit, code, expected):
    rig = started(*exactly(pytorchjob(policy=policy, run={"backoffLimit": limit})))
    exit_with(rig, "s-0-worker-1", code, container="pytorch")
    rig.wait(90)
    rig.converge()
    assert progress(rig) == expected


def test_a_worker_that_always_restarts_leaves_the_master_alone():
    source = pytorchjob()
    source["spec"]["pytorchReplicaSpecs"]["Worker"]["restartPolicy"] = "Always"
    rig = started(*exactly(source))
    exit_with(rig, "s-0-worker-1", 0, container="pytorch")
    rig.wait(90)
    assert progress(rig) == (1, 0, "Running")


def test_an_elastic_job_keeps_its_range_and_its_rendezvous():
    metrics = [{"type": "Resource", "resource": {"name": "cpu"}}]
    elastic = {
        "minReplicas": 2,
        "maxReplicas": 4,
        "maxRestarts": 9,
        "rdzvId": "r",
        "metrics": metrics,
    }
    elastic["rdzvConf"] = [{"key": "a", "value": "1"}, {"key": "b", "value": "2"}]
    target = {"apiVersion": "kubeflow.org/v1", "kind": "PyTorchJob", "name": "s"}
    scaler = other("HorizontalPodAutoscaler", spec={"scaleTargetRef": target})
    (body, scaler), _ = convert(
        pytorchjob(3, master=False, elasticPolicy=elastic), scaler, flags=NEW_NAMES
    )
    rig = started(body)
    target = scaler["spec"]["scaleTargetRef"]
    assert (target["kind"], target["name"]) in rig.objects
    seen = variables(rig.pod("s-0-worker-2"))
    expected = {"NNODES": "2:4", "RDZV_BACKEND": "c10d", "MAX_RESTARTS": "9", "RDZV_ID": "r"}
    expected |= {"RDZV_CONF": "a=1,b=2", "NPROC_PER_NODE": "auto"}
    assert {name: seen[f"PET_{name}"] for name in expected} == expected
    host, port = seen["PET_RDZV_ENDPOINT"].split(":")
    assert (resolved(rig, [], host), port, "RANK" in seen) == (["s-0-worker-0"], "23456", False)
    (worker,) = (each["spec"] for each in body["spec"]["template"]["cliques"])
    assert (worker["minAvailable"], worker["autoScalingConfig"]["maxReplicas"]) == (2, 4)
    first = rig.pod("s-0-worker-0")["metadata"]["uid"]
    rig.lose("s-0-worker-1")
    rig.converge()
    assert rig.pod("s-0-worker-0")["metadata"]["uid"] == first


def test_the_run_policy_carries_over():
    scheduling = {
        "queue": "q",
        "priorityClass": "p",
        "scheduleTimeoutSeconds": 9,
        "minAvailable": 3,
    }
    run = {"suspend": True, "activeDeadlineSeconds": 60, "ttlSecondsAfterFinished": 5}
    pod = with_container(name="pytorch") | {"schedulerName": "volcano"}
    (body,) = exactly(pytorchjob(pod=pod, run=run | {"schedulingPolicy": scheduling}))
    spec, template = body["spec"], body["spec"]["template"]
    assert body["metadata"]["annotations"] == {"scheduling.volcano.sh/queue-name": "q"}
    assert (template["priorityClassName"], template["schedulingTimeout"]) == ("p", "9s")
    completion = {"cliques": ["master"], "deadline": "60s", "cleanupAfter": "5s"}
    assert (spec["suspend"], spec["completion"]) == (True, completion)


@pytest.mark.parametrize(
    ("source", "named"),
    [
        (pytorchjob(run={"cleanPodPolicy": None}), "cleanPodPolicy"),
        (pytorchjob(run={"cleanPodPolicy": "All"}), "cleanPodPolicy"),
        (pytorchjob(run={"managedBy": "kueue.x-k8s.io/multikueue"}), "managedBy"),
        (pytorchjob(run={"ttlSecondsAfterFinished": 5}), "ttlSecondsAfterFinished"),
        (pytorchjob(run={"schedulingPolicy": {"queue": "q"}}), "queue"),
        (pytorchjob(run={"schedulingPolicy": {"minAvailable": 1}}), "minAvailable"),
        (pytorchjob(run={"schedulingPolicy": {"minResources": {"cpu": 1}}}), "minResources"),
        (pytorchjob(policy="Always", run={"activeDeadlineSeconds": 5}), "activeDeadlineSeconds"),
        (pytorchjob(elasticPolicy={}), "elasticPolicy"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_what_cannot_carry_over_is_named(source, named):
    assert f"{named}: " in warnings(source, flags=())


def test_a_job_that_the_training_operator_would_refuse_is_refused():
    source = pytorchjob(pod=pod_spec())
    roles = source["spec"]["pytorchReplicaSpecs"]
    roles |= {"Master": roles["Worker"], "Chief": roles["Worker"]}
    done = gangop("convert", "-f", "-", given=text_of(source))
    assert (done.exit_code, done.stdout) == (1, "")
    for words in "Master.replicas: must be 1", "Chief: is not a role", "container named pytorch":
        assert words in done.stderr
