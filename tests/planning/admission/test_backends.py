import pytest

from gangop import backends
from gangop.backends.kai import TOPOLOGY
from gangop.planning.model.records import KAI_SCHEMA
from gangop.sandbox.nodes import NVLINK
from tests.builders import (
    clique,
    clique_set,
    compute_domain,
    condition,
    gang,
    group,
    hostnames,
    packed,
    pin,
    pod_spec,
    topology_binding,
    uids,
)

KAI, COSCHEDULING = backends.KAI.api.name, backends.COSCHEDULING.api.name
KUEUE_GATE = {"name": "kueue.x-k8s.io/admission"}
COSCHEDULER = "scheduler-plugins-scheduler"
VOLCANO = backends.VOLCANO.api.name
PLACERS = [("kai-scheduler", KAI), ("volcano", VOLCANO), (COSCHEDULER, COSCHEDULING)]


@pytest.fixture(autouse=True)
def installed(rig):
    rig.serve(TOPOLOGY.name, *(each.api.name for each in backends.ALL if each.places))
    rig.put({"kind": "CustomResourceDefinition", "metadata": {"name": backends.KUEUE.api.name}})


def serving(scheduler, labels=None, of_group=None, **fields):
    pod = pod_spec(schedulerName=scheduler, **fields.pop("pod", {}))
    manifest = clique_set(
        "s",
        clique("front", 2, 1, pod=pod),
        clique("work", 2, pod=pod),
        groups=[group("g", ["work"], replicas=2, **(of_group or {}))],
        **fields,
    )
    manifest["metadata"]["labels"] = labels or {}
    return manifest


def test_kai_gets_subgroups_and_topology_and_does_the_placing(rig):
    rig.put(
        serving("kai-scheduler", {"kai.scheduler/queue": "q"}, packed("host"), **packed("nvlink"))
    )
    rig.settle()
    (topology,) = rig.all(TOPOLOGY.name)
    name, host = topology["metadata"]["name"], "kubernetes.io/hostname"
    assert topology["spec"]["levels"] == [{"nodeLabel": NVLINK}, {"nodeLabel": host}]
    assert rig.objects[KAI, "s-0"]["spec"] == {
        "minMember": 3,
        "queue": "q",
        "topologyConstraint": {"requiredTopologyLevel": NVLINK, "topology": name},
        "subGroups": [
            {
                "name": "g-0",
                "topologyConstraint": {"requiredTopologyLevel": host, "topology": name},
            },
            {"name": "front", "minMember": 1},
            {"name": "g-0-work", "minMember": 2, "parent": "g-0"},
        ],
    }
    assert hostnames(rig.released()) == ["s-0-front-0", "s-0-g-0-work-0", "s-0-g-0-work-1"]
    assert not any("affinity" in pod["spec"] for pod in rig.released())
    rig.schedule()
    scaled = rig.pod("s-0-g-1-work-0")
    assert scaled["metadata"]["annotations"]["pod-group-name"] == "s-0-g-1"
    assert scaled["metadata"]["labels"]["kai.scheduler/subgroup-name"] == "g-1-work"
    assert NVLINK in str(scaled["spec"]["affinity"]), "a later gang may leave the domain"


@pytest.mark.parametrize(
    ("manifest", "words"),
    [
        (serving("kai-scheduler"), "KAI needs a queue"),
        (
            serving("kai-scheduler", {"kai.scheduler/staleness-grace-period": "1d"}),
            "to a duration in h, m or s",
        ),
        (serving("volcano", **packed("zone")), "cannot be expressed to Volcano"),
        (serving(COSCHEDULER, of_group=packed("zone")), "Groups[0].topologyConstraint cannot"),
        (
            serving("kai-scheduler", **packed("zone", key="spread")),
            "topologyConstraint.spread cannot",
        ),
    ],
)
def test_what_a_backend_cannot_express_is_refused(rig, manifest, words):
    rig.put(manifest)
    rig.settle()
    assert words in condition(rig.objects["PodCliqueSet", "s"], "Accepted")["message"]
    assert not rig.pods()


def test_a_doomed_group_is_not_joined_and_is_made_again(rig):
    rig.put(serving(COSCHEDULER))
    rig.run()
    rig.edit(COSCHEDULING, "s-0", lambda body: body["metadata"].update(deletionTimestamp="now"))
    rig.remove("Pod", rig.pod("s-0-g-0-work-0")["metadata"]["name"])
    rig.settle()
    assert "s-0-g-0-work-0" not in hostnames(rig.pods())
    assert "is being deleted" in rig.status("PodGang", "s-0")["message"]
    rig.remove(COSCHEDULING, "s-0")
    rig.run()
    assert (COSCHEDULING, "s-0") in rig.objects and len(rig.released()) == 6


def test_growth_gets_new_groups_and_enlarges_none(rig):
    def sizes():
        return {
            each["metadata"]["name"]: each["spec"]["minMember"] for each in rig.all(COSCHEDULING)
        }

    rig.put(serving(COSCHEDULER))
    rig.run()
    rig.scale("PodCliqueScalingGroup", "s-0-g", 0)
    rig.run()
    assert sizes() == {"s-0": 1}
    rig.scale("PodCliqueScalingGroup", "s-0-g", 2)
    rig.run()
    woken = rig.pod("s-0-g-0-work-0")["metadata"]["labels"]["scheduling.x-k8s.io/pod-group"]
    assert sizes() == {"s-0": 1, woken: 2, "s-0-g-1": 2}


def test_a_gang_may_queue_at_its_scheduler_but_a_short_quorum_times_out(rig):
    rig.put(compute_domain("rack", 6))
    rig.put(serving("volcano", pod={"claims": ["rack"]}))
    rig.settle()
    first = uids(rig.pods())
    rig.advance(1000)
    rig.settle()
    assert uids(rig.pods()) == first
    rig.bind()
    rig.settle()
    rig.advance(300)
    rig.settle()
    assert not first & uids(rig.pods())


def test_kueue_grants_quota_before_gangop_looks_for_room(rig):
    def grant(prefix):
        for pod in rig.pods(prefix):
            rig.edit("Pod", pod["metadata"]["name"], lambda b: b["spec"]["schedulingGates"].pop(0))
        rig.schedule()

    manifest = gang("s", 3, 2, pod={"schedulingGates": [KUEUE_GATE]})
    manifest["metadata"]["labels"] = {"kueue.x-k8s.io/queue-name": "q"}
    rig.put(manifest)
    rig.schedule()
    assert not rig.released() and not rig.operator.awaits_admission()
    assert "Kueue" in rig.status("PodGang", "s-0")["message"]
    meta = rig.pod("s-0-w-0")["metadata"]
    assert meta["annotations"]["kueue.x-k8s.io/pod-group-total-count"] == "2"
    grant("s-0-w-")
    assert all(map(pin, rig.released())) and len(rig.released()) == 2
    assert "kueue.x-k8s.io/pod-group-name" not in rig.pod("s-0-w-2")["metadata"]["labels"]
    for pod in rig.pods():
        rig.set_pod(pod, phase="Failed")
    rig.settle()
    key = "kueue.x-k8s.io/pod-group-name"
    assert rig.pod("s-0-w-0")["metadata"]["labels"][key] != meta["labels"][key]


def test_a_foreign_finalizer_blocks_no_slot_is_named_and_slows_the_churn(rig):
    rig.put(gang("s", 1))
    for _ in range(3):
        rig.advance(2 * (not rig.pods()))
        rig.run()
        pod = rig.pod("s-0-w-0")
        rig.edit("Pod", pod["metadata"]["name"], lambda b: b["metadata"].update(finalizers=["x/y"]))
        rig.set_pod(pod, terminating=True)
        rig.settle()
    assert not rig.pods()
    assert "kept by the finalizer x/y" in rig.status("PodGang", "s-0")["message"]


def test_a_lost_level_is_not_taken_out_of_kais_group(rig):
    rig.put(topology_binding("site", rack=NVLINK))
    rig.put(
        serving("kai-scheduler", {"kai.scheduler/queue": "q"}, **packed("rack", topology="site"))
    )
    rig.settle()
    rig.remove("ClusterTopologyBinding", "site")
    rig.settle()
    assert "topologyConstraint" in rig.objects[KAI, "s-0"]["spec"]
    assert rig.status("PodCliqueSet", "s")["reason"] == "TopologyUnavailable"


def test_a_quorum_does_not_keep_part_of_its_kueue_quota(rig):
    rig.put(compute_domain("rack", 2))
    pod = {"claims": ["rack"], "schedulingGates": [KUEUE_GATE]}
    manifest = gang("s", 1, replicas=2, pod=pod)
    manifest["metadata"]["labels"] = {"kueue.x-k8s.io/queue-name": "q"}
    rig.put(manifest)
    rig.settle()
    granted = rig.pod("s-0-w-0")
    rig.edit("Pod", granted["metadata"]["name"], lambda b: b["spec"]["schedulingGates"].pop(0))
    rig.settle()
    rig.advance(300)
    rig.settle()
    assert not uids([granted]) & uids(rig.pods())


def test_a_replica_that_is_rolled_gets_a_pod_group_of_its_own_and_a_suspended_gang_none(rig):
    def manifest(version, **spec):
        made = serving("kai-scheduler", {"kai.scheduler/queue": "q"}, spec=spec)
        made["spec"]["template"]["cliques"][1]["labels"] = {"version": version}
        return made

    def every_pod_has_its_group():
        for pod in rig.released():
            assert (KAI, pod["metadata"]["annotations"]["pod-group-name"]) in rig.objects

    rig.put(manifest("1"))
    rig.converge()
    front = uids(rig.pods("s-0-front"))
    rig.put(manifest("2"))
    while rig.tick():
        every_pod_has_its_group()
    assert (uids(rig.pods("s-0-front")), rig.condition("Updated")["status"]) == (front, "True")
    assert sorted(each["spec"]["minMember"] for each in rig.all(KAI)) == [1, 2, 2]
    rig.put(manifest("2", suspend=True))
    rig.converge()
    assert not rig.all(KAI)


def test_under_kueue_a_base_gang_rolls_whole_as_a_new_pod_group(rig):
    def pod_groups(version):
        manifest = gang("s", 3, pod={"terminationGracePeriodSeconds": version})
        manifest["metadata"]["labels"] = {"kueue.x-k8s.io/queue-name": "q"}
        rig.put(manifest)
        rig.converge()
        return {pod["metadata"]["labels"]["kueue.x-k8s.io/pod-group-name"] for pod in rig.pods()}

    (before,), (after,) = pod_groups(1), pod_groups(2)
    assert before != after


def annotated(manifest, **fields):
    manifest["metadata"] |= fields
    return manifest


@pytest.mark.parametrize(("scheduler", "kind"), [("volcano", VOLCANO), ("kai-scheduler", KAI)])
def test_a_priority_class_on_the_pods_alone_ranks_their_group(rig, scheduler, kind):
    rig.put(serving(scheduler, {"kai.scheduler/queue": "q"}, pod={"priorityClassName": "high"}))
    rig.settle()
    assert rig.objects[kind, "s-0"]["spec"]["priorityClassName"] == "high"


@pytest.mark.parametrize(("scheduler", "kind"), PLACERS)
def test_a_group_does_not_wait_for_ranks_that_have_finished(rig, scheduler, kind):
    pod = pod_spec(schedulerName=scheduler, restartPolicy="Never")
    manifest = clique_set("s", clique("a", 1, pod=pod), clique("b", 3, pod=pod))
    manifest["spec"]["completion"] = {}
    rig.put(annotated(manifest, labels={"kai.scheduler/queue": "q"}))
    rig.converge()
    for hostname in "s-0-a-0", "s-0-b-0":
        rig.set_pod(done := rig.pod(hostname), phase="Succeeded")
        rig.settle()
        if kind == VOLCANO:  # It counts that pod, and would take the gang to have one to spare.
            assert rig.objects[kind, "s-0"]["spec"]["minMember"] == len(rig.all("Pod"))
        rig.remove("Pod", done["metadata"]["name"])
    rig.settle()
    spec = rig.objects[kind, "s-0"]["spec"]
    parts = spec.get("subGroups") or spec.get("subGroupPolicy") or [{"name": "b", "minMember": 2}]
    assert spec["minMember"] == 2
    assert [(p["name"], p.get("minMember") or p["subGroupSize"]) for p in parts] == [("b", 2)]


@pytest.mark.parametrize(("scheduler", "kind"), PLACERS[1:])
def test_a_group_says_what_its_minimum_requests(rig, scheduler, kind):
    pod = pod_spec(2, schedulerName=scheduler)
    pod["containers"][0]["resources"]["requests"] = {"cpu": "250m", "memory": "1Ki"}
    rig.put(clique_set("s", clique("a", 5, 3, pod=pod)))
    rig.settle()
    wanted = {"cpu": "750m", "memory": "3072", "nvidia.com/gpu": "6"}
    assert rig.objects[kind, "s-0"]["spec"]["minResources"] == wanted


def test_a_schedulers_own_annotations_follow_the_set_and_spare_what_it_wrote_itself(rig):
    def stored():
        found = rig.objects[VOLCANO, "s-0"]["metadata"]["annotations"]
        return {key: value for key, value in found.items() if "gangop.io" not in key}

    sla, own = {"volcano.sh/sla-waiting-time": "7m"}, {"volcano.sh/job-allocated-hypernode": "x"}
    rig.put(annotated(serving("volcano"), annotations=sla | {"notvolcano.sh/a": "b"}))
    rig.converge()
    assert stored() == sla
    assert sla.items() <= rig.pod("s-0-front-0")["metadata"]["annotations"].items()
    rig.edit(VOLCANO, "s-0", lambda body: body["metadata"]["annotations"].update(own))
    pods = uids(rig.pods())
    rig.put(annotated(serving("volcano"), annotations={"volcano.sh/preemptable": "true"}))
    rig.converge()
    assert (stored(), uids(rig.pods())) == (own | {"volcano.sh/preemptable": "true"}, pods)


@pytest.mark.parametrize(("scheduler", "kind"), PLACERS[:2])
def test_a_missing_queue_is_named_and_then_the_schedulers_own_reason(rig, scheduler, kind):
    def message():
        rig.settle()
        return rig.status("PodGang", "s-0")["message"]

    queues = (backends.KAI if kind == KAI else backends.VOLCANO).queues.name
    rig.serve(queues)
    rig.put(
        serving(scheduler, {"kai.scheduler/queue": "q", "scheduling.volcano.sh/queue-name": "q"})
    )
    assert "queue q does not exist" in message()
    rig.put({"metadata": {"name": "q"}, "status": {"state": "Closed"}}, queues)
    assert "queue q is closed" in message()
    rig.put({"metadata": {"name": "q"}, "status": {"state": "Open"}}, queues)
    assert "check that it is running" in message()
    refusal = {"type": "Unschedulable", "status": "True", "message": "over capability"}
    status = {"schedulingConditions" if kind == KAI else "conditions": [refusal]}
    rig.put(rig.objects[kind, "s-0"] | {"status": status}, kind)
    assert "(over capability)" in message()


def test_kai_is_told_not_to_evict_a_short_gang_once_it_has_the_field(rig):
    labels = {"kai.scheduler/queue": "q", "kai.scheduler/preemptibility": "preemptible"}
    rig.put(serving("kai-scheduler", labels))
    rig.settle()
    assert "stalenessGracePeriod" not in rig.objects[KAI, "s-0"]["spec"]
    schema = {"properties": {"spec": {"properties": {"stalenessGracePeriod": {}}}}}
    versions = [{"schema": {"openAPIV3Schema": schema}}]
    rig.put({"metadata": {"name": KAI}, "spec": {"versions": versions}}, KAI_SCHEMA)
    rig.settle()
    spec = rig.objects[KAI, "s-0"]["spec"]
    assert (spec["stalenessGracePeriod"], spec["preemptibility"]) == ("-1s", "preemptible")


def claim_spec(**request):
    return {"spec": {"devices": {"requests": [{"name": "gpu", **request}]}}}


def test_a_shared_claim_is_in_kais_queue(rig):
    template = {"name": "t", "templateSpec": claim_spec(exactly={"deviceClassName": "gpu"})}
    shared = {"resourceSharing": [{"name": "t", "scope": "AllReplicas"}]}
    labels = {"kai.scheduler/queue": "q"}
    rig.put(serving("kai-scheduler", labels, resourceClaimTemplates=[template], **shared))
    rig.settle()
    (claim,) = rig.all("ResourceClaim")
    assert claim["metadata"]["labels"]["kai.scheduler/queue"] == "q"


@pytest.mark.parametrize(
    ("asked", "words"),
    [
        ({"firstAvailable": [{"name": "a", "deviceClassName": "gpu"}]}, "firstAvailable"),
        ({"exactly": {"deviceClassName": "gpu", "allocationMode": "All"}}, "allocationMode All"),
    ],
)
def test_a_claim_that_kueue_would_never_admit_is_refused(rig, asked, words):
    head = {"kind": "ResourceClaimTemplate", "metadata": {"name": "t-channel"}}
    rig.put(head | {"spec": claim_spec(**asked)})
    rig.put(annotated(gang("s", 2, pod={"claims": ["t"]}), labels={backends.QUEUE_LABEL: "q"}))
    rig.settle()
    assert f"whose {words} Kueue does not admit" in rig.condition("Accepted")["message"]
    assert not rig.pods()


def test_one_cliques_annotation_does_not_speak_for_the_group(rig):
    manifest = serving("volcano")
    manifest["spec"]["template"]["cliques"][0]["annotations"] = {"volcano.sh/preemptable": "true"}
    rig.put(manifest)
    rig.settle()
    assert "volcano.sh/preemptable" not in rig.objects[VOLCANO, "s-0"]["metadata"]["annotations"]
