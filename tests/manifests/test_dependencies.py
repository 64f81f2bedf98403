"""What a converted workload relies on beyond its spec: names, variables, queues and others."""

import pytest

from tests.builders import clique, clique_set, pod_spec, uids
from tests.commands import convert
from tests.manifests.workloads import (
    LWS,
    NEW_NAMES,
    disaggregated,
    exactly,
    grove,
    job,
    jobset,
    lws,
    other,
    pytorchjob,
    reads,
    resolved,
    role,
    started,
    variables,
    warnings,
    with_container,
)
from tests.planning.recovery.helpers import progress
from tests.rig import Rig

KUEUE = {"kueue.x-k8s.io/queue-name": "q", "kueue.x-k8s.io/priority-class": "high"}
VOLCANO = {"scheduling.volcano.sh/queue-name": "research", "volcano.sh/sla-waiting-time": "7m"}


def test_the_hosts_that_an_image_derives_from_its_leaders_exist():
    source = lws(
        {"replicas": 1, "rolloutStrategy": {"rollingUpdateConfiguration": {"maxSurge": 1}}}
    )
    bodies, _ = convert(source)
    rig = started(bodies[0])
    rig.scale("PodCliqueSet", "s", 2)
    rig.converge()
    seen = variables(rig.pod("s-1-leader-0"))
    first, rest = seen["LWS_LEADER_ADDRESS"].split(".", 1)
    hosts = [first, *(f"{first}-{n}" for n in range(1, int(seen["LWS_GROUP_SIZE"])))]
    found = [resolved(rig, bodies, f"{host}.{rest}.svc.cluster.local") for host in hosts]
    assert found == [["s-1-leader-0"], ["s-1-worker-0"], ["s-1-worker-1"]]
    assert len(resolved(rig, bodies, "s")) == 6


@pytest.mark.parametrize(
    "source",
    [lws({"replicas": 400}), lws() | {"metadata": {"name": "s" * 52}}],
    ids=["many", "long"],
)
def test_derived_hosts_that_cannot_be_kept_are_named(source):
    assert "derives from LWS_LEADER_ADDRESS do not exist" in warnings(source, flags=())


def test_a_service_of_the_input_is_not_replaced():
    own = other("Service", metadata={"name": "s"}, spec={"ports": [{"port": 80}]})
    bodies, _ = convert(lws(size=1), own)
    assert bodies[1:] == [own]


def test_a_leader_worker_sets_hosts_are_rewritten_in_scripts():
    scripts = {
        "s-0.s.team s-$i-2.s": "s-0-leader-0.s-0.team s-$i-worker-1.s-$i",
        "$(LWS_LEADER_ADDRESS).svc.cluster.local:80": "$(GANGOP_LEADER_ADDRESS):80",
        "${LWS_LEADER_ADDRESS%%.*}-1": "${LWS_LEADER_ADDRESS%%.*}-1",
    }
    pod = with_container(args=list(scripts), env=[reads("V", "apps.kubernetes.io/pod-index")])
    rig = started(*exactly(lws(pod=pod)))
    worker = rig.pod("s-0-worker-1")
    assert worker["spec"]["containers"][0]["args"] == list(scripts.values())
    assert [variables(each)["V"] for each in (rig.pod("s-0-leader-0"), worker)] == ["0", "2"]
    assert "has s-0-$n.s, which" in warnings(lws(pod=with_container(args=["s-0-$n.s"])))


@pytest.mark.parametrize(
    "source",
    [
        grove(clique_set("s", clique("a"))),
        lws(),
        disaggregated(role("p"), role("d")),
        jobset(job("w")),
        pytorchjob(),
    ],
    ids=lambda source: source["kind"],
)
def test_new_names_are_a_warning_until_they_are_accepted(source):
    assert "use --accept-new-names" in warnings(source, flags=())
    (body,) = exactly(source)
    assert body["kind"] == "PodCliqueSet"
    assert exactly(body) == [body]


@pytest.mark.parametrize(
    "workload",
    [
        other("Deployment", apiVersion="apps/v1", spec={"template": {"spec": pod_spec()}}),
        other("MPIJob", apiVersion="kubeflow.org/v2beta1", spec={"a": {"spec": pod_spec()}}),
        other("TrainJob", apiVersion="trainer.kubeflow.org/v1alpha1", spec={"runtimeRef": {}}),
    ],
    ids=lambda workload: workload["kind"],
)
def test_a_workload_that_passes_through_is_a_warning(workload):
    assert f"{workload['kind']} passes through unconverted" in warnings(lws(), workload)
    assert convert(workload)[0] == [workload]


def _in_the_job_template():
    made = job("w")
    made["template"]["metadata"] = {"labels": KUEUE, "annotations": VOLCANO}
    return jobset(made)


@pytest.mark.parametrize(
    "source",
    [
        lws(
            annotations=VOLCANO, workerTemplate={"metadata": {"labels": KUEUE}, "spec": pod_spec()}
        ),
        disaggregated(role("p", metadata={"labels": KUEUE, "annotations": VOLCANO}), role("d")),
        _in_the_job_template(),
        pytorchjob() | {"metadata": {"name": "s", "labels": KUEUE, "annotations": VOLCANO}},
    ],
    ids=lambda source: source["kind"],
)
def test_the_marks_of_queues_and_schedulers_end_up_on_the_set(source):
    (body,) = exactly(source)
    assert body["metadata"] == {"name": "s", "labels": KUEUE, "annotations": VOLCANO}


def test_a_set_is_not_left_suspended_for_kueue_to_resume():
    (body,) = exactly(jobset(job("w"), suspend=True, metadata={"labels": KUEUE}))
    assert "suspend" not in body["spec"]


def test_kai_gets_its_priority_and_needs_its_queue():
    pod, meta = pod_spec(schedulerName="kai-scheduler"), {"labels": {"priorityClassName": "build"}}
    (body,), told = convert(jobset(job("w", pod=pod), metadata=meta), flags=NEW_NAMES)
    assert "warning: metadata.labels: needs kai.scheduler/queue" in told
    assert body["spec"]["template"]["priorityClassName"] == "build"


def test_a_set_has_one_queue_and_its_own_groups():
    marks = {"labels": {"kueue.x-k8s.io/queue-name": "r", "scheduling.x-k8s.io/pod-group": "g"}}
    source = jobset(job("w", marks=marks), metadata={"labels": KUEUE})
    told = warnings(source)
    assert "queue-name]: gives way to q" in told and "pod-group]: is dropped" in told
    labels = convert(source)[0][0]["spec"]["template"]["cliques"][0]["labels"]
    assert (labels["kueue.x-k8s.io/queue-name"], "g" in labels.values()) == ("q", False)


@pytest.mark.parametrize(("scheduler", "kept"), [("volcano", []), ("kai-scheduler", ["pack"])])
def test_no_constraint_is_made_that_the_scheduler_cannot_take(scheduler, kept):
    marks = {f"{LWS}exclusive-topology": "topology.kubernetes.io/zone"}
    source = lws(annotations=marks, pod=pod_spec(schedulerName=scheduler))
    source["metadata"]["labels"] = {"kai.scheduler/queue": "q"}
    (body,), _ = convert(source, flags=NEW_NAMES)
    assert list(body["spec"]["template"].get("topologyConstraint", ())) == kept
    assert "exclusive-topology]: " in warnings(source)


def test_a_set_stays_suspended_if_kueue_would_not_have_resumed_it():
    (body,) = exactly(jobset(job("w", marks={"labels": KUEUE}), suspend=True))
    assert body["spec"]["suspend"]


_FETCHING = with_container(name="pytorch") | {"initContainers": [{"name": "get", "image": "get"}]}
_RUNS = [jobset(job("worker", 2, pod=_FETCHING)), pytorchjob(2, "Never", pod=_FETCHING)]


@pytest.mark.parametrize("source", _RUNS, ids=lambda source: source["kind"])
def test_a_run_waits_for_a_slow_init_container(source):
    rig = Rig(nodes=3)
    rig.put(*exactly(source))
    rig.schedule()
    rig.wait(3 * 3600)
    assert progress(rig) == (1, 0, "Scheduled")


@pytest.mark.parametrize("source", _RUNS, ids=lambda source: source["kind"])
def test_an_init_container_that_fails_ends_the_run(source):
    rig = Rig(nodes=3)
    rig.put(*exactly(source))
    rig.schedule()
    ended = {"terminated": {"exitCode": 3, "finishedAt": rig.now.isoformat()}}
    status = {"phase": "Failed", "initContainerStatuses": [{"name": "get", "state": ended}]}
    name = rig.pod("s-0-worker-0")["metadata"]["name"]
    rig.edit("Pod", name, lambda body: body["status"].update(status))
    rig.wait(90)
    assert progress(rig) == (1, 0, "Failed")


@pytest.mark.parametrize(
    ("source", "text"),
    [
        (jobset(job("w", 2, 2)), "${SET}-w-0-0.${SET}"),
        (jobset(job("w", 2, 2)), "s-w-0-{0..1}.s"),
        (jobset(job("w", 2, 2)), "s-w-${j:-0}-0.s"),
        (lws(), "printf s-%d.s 1"),
        (lws(), "s-0-{1..2}.s"),
        (lws(), "${SET}-${GROUP}-1.${SET}"),
        (pytorchjob(), "/checkpoints/s-master-0"),
        (pytorchjob(), "s-master-0/last.pt"),
        (pytorchjob(), "[ $HOSTNAME = s-master-0 ]"),
        (pytorchjob(), "s-worker-{0..1}"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_text_that_may_be_an_old_host_stays_and_is_named(source, text):
    script = other("ConfigMap", data={"run": text})
    assert "data.run: has " in warnings(source, script)
    assert convert(source, script, flags=NEW_NAMES)[0][1] == script


@pytest.mark.parametrize(
    "text",
    [
        "${LWS_LEADER_ADDRESS}.svc.corp.example",
        '"$LWS_LEADER_ADDRESS".svc.cluster.local',
        "a=$LWS_LEADER_ADDRESS; ping ${a%%.*}-1.${a#*.}",
        "IFS=. read first rest <<< $LWS_LEADER_ADDRESS",
    ],
)
def test_a_script_that_builds_on_the_leaders_address_keeps_the_old_one(text):
    (body, *_), _ = convert(lws(pod=with_container(args=[text])))
    pod = body["spec"]["template"]["cliques"][0]["spec"]["podSpec"]
    assert pod["containers"][0]["args"] == [text]


def _among(key, *values):
    return {"matchExpressions": [{"key": key, "operator": "In", "values": values}]}


@pytest.mark.parametrize(
    ("source", "selector"),
    [
        (jobset(job("w", 1, 2)), {"job-name": "s-w-0"}),
        (jobset(job("w", 1, 2)), _among("batch.kubernetes.io/job-name", "s-w-0")),
        (jobset(job("w", 2)), _among("batch.kubernetes.io/job-completion-index", "0")),
        (lws(), {"statefulset.kubernetes.io/pod-name": "s-0"}),
        (lws(), {f"{LWS}name": "s", "apps.kubernetes.io/pod-index": "0"}),
    ],
)
def test_a_selector_for_the_old_jobs_or_stateful_sets_is_named(source, selector):
    assert "no longer have" in warnings(source, other("Service", spec={"selector": selector}))


def test_a_selector_for_a_label_that_stays_or_for_other_pods_is_left_alone():
    selectors = _among("job-name", "s-w-0"), {"job-name": "backup"}
    services = [other("Service", spec={"selector": each}) for each in selectors]
    assert len(exactly(jobset(job("w")), *services)) == 3


SLOW = with_container(readinessProbe={"tcpSocket": {"port": 8000}})


@pytest.mark.parametrize(
    "source",
    [lws(pod=SLOW), grove(clique_set("s", clique("a", 2, pod=SLOW)))],
    ids=["lws", "grove"],
)
def test_a_service_may_take_as_long_to_load_as_it_could_before(source):
    rig = Rig()
    for body in exactly(source):
        rig.put(body)
    rig.schedule()
    pods = uids(rig.pods())
    rig.wait(24 * 3600)
    assert pods and uids(rig.pods()) == pods
