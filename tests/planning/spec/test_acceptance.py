import copy

import pytest

from gangop.planning.desired import shapes
from tests.builders import clique, clique_set, condition, group, pod_spec, uids

PACK = {"pack": {"required": "rack"}}
SHARING = [{"name": "t", "scope": "PerReplica"}]
MNNVL = {"gangop.io/mnnvl-group": "Not a label"}


def one(**fields):
    return clique_set("s", clique("a", **fields))


def grouped(**fields):
    return clique_set("s", clique("a"), groups=[group("g", ["a"], **fields)])


def templated(**fields):
    return clique_set("s", clique("a"), **fields)


REFUSED = {
    "set spec.admission to Fit": templated(
        topologyConstraint=PACK, spec={"admission": "Optimistic"}
    ),
    "spread needs replicas": one(topologyConstraint={"spread": {"required": "zone"}}),
    "packDomain contradicts": one(topologyConstraint=PACK | {"packDomain": "zone"}),
    "topologyName differs": clique_set(
        "s",
        clique("a", topologyConstraint={"topologyName": "x"}),
        topologyConstraint={"topologyName": "y"},
    ),
    "Fit takes at most 10,000": one(replicas=10_001),
    "cliqueNames has the unknown clique b": templated(groups=[group("g", ["b"])]),
    "already in the group g": templated(groups=[group("g", ["a"]), group("h", ["a"])]),
    "startsAfter makes a cycle, a after b after a": clique_set(
        "s", clique("a", spec={"startsAfter": ["b"]}), clique("b", spec={"startsAfter": ["a"]})
    ),
    "startsAfter has the unknown clique x": one(spec={"startsAfter": ["x"]}),
    "cliques[1].spec.roleName repeats r": clique_set(
        "s", clique("a", spec={"roleName": "r"}), clique("b", spec={"roleName": "r"})
    ),
    "cliques[1].spec.podSpec.schedulerName is other": clique_set(
        "s", clique("a"), clique("b", pod=pod_spec(schedulerName="other"))
    ),
    "two pods one hostname": clique_set(
        "s", clique("g-0-a"), clique("a"), groups=[group("g", ["a"])]
    ),
    "podSpec.nodeName cannot be set": one(pod=pod_spec(nodeName="n")),
    "podSpec.hostname cannot be set": one(pod=pod_spec(hostname="n")),
    "podSpec.containers is required": one(pod={"contianers": []}),
    "podSpec.containers[0] must be an object": one(pod={"containers": ["x"]}),
    "podSpec.containers[0].env: Input should be a valid list": one(
        pod={"containers": [{"env": {"A": "b"}}]}
    ),
    "labels has gangop.io/clique": one(labels={"gangop.io/clique": "x"}),
    "terminationDelay: must be a duration": templated(terminationDelay="4 hours"),
    "spec.template.future is unknown": templated(future=1),
    "maxSurge: must be a whole number": templated(spec={"updateStrategy": {"maxSurge": "two"}}),
    "not a revision of this set: remove it, or use one of s-": templated(
        spec={"updateStrategy": {"rollbackTo": "s-x"}}
    ),
    "the start barrier needs that name": clique_set(
        "s",
        clique("a"),
        clique("b", pod=pod_spec(volumes=[{"name": "gangop-wait"}])),
        cliqueStartupType="CliqueStartupTypeInOrder",
    ),
    "spec.completion needs a clique that can finish": templated(spec={"completion": {}}),
    "so a would never finish": templated(spec={"completion": {"cliques": ["a"]}}),
    "completion.cliques has the unknown clique x": templated(
        spec={"completion": {"cliques": ["x"]}}
    ),
    "RestartGang keeps track of at most 10,000": clique_set(
        "s",
        clique("a", 10_001),
        spec={"admission": "Optimistic"},
        recovery={"onMemberLoss": "RestartGang"},
    ),
    "templateSpec has no spec.devices.requests": templated(
        resourceClaimTemplates=[{"name": "t", "templateSpec": {}}]
    ),
    "resourceSharing[1].name repeats t": one(resourceSharing=SHARING * 2),
    "filter has the unknown name x": templated(
        resourceSharing=[SHARING[0] | {"filter": {"childCliqueNames": ["x"]}}]
    ),
    "to 257 pods, and Kubernetes allows 256": one(
        replicas=257, resourceSharing=[{"name": "t", "scope": "AllReplicas"}]
    ),
    "devices has over 32 devices": one(devices={"gpu": {"count": 17}, "nic": {}}),
    "unknown container x": one(devices={"gpu": {}, "containers": ["x"]}),
    "computeDomain has no clique with GPUs": grouped(computeDomain={}),
    "waitFor needs devices": templated(deviceReadiness={"waitFor": ["NetworkReady"]}),
    "preflight.image is required": templated(preflight={}),
    "preflight takes at most 500": clique_set("s", clique("a", 501), preflight={"image": "x"}),
    "maxReplicas is 2: raise it to at least 3": one(
        replicas=3, spec={"autoScalingConfig": {"maxReplicas": 2}}
    ),
    "use the group's scaleConfig": clique_set(
        "s", clique("a", spec={"autoScalingConfig": {"maxReplicas": 2}}), groups=[group("g", ["a"])]
    ),
    "lacks the CRD podgroups.scheduling.volcano.sh": one(pod=pod_spec(schedulerName="volcano")),
    "lacks the CRD workloads.kueue.x-k8s.io": one(labels={"kueue.x-k8s.io/queue-name": "q"}),
    "cliques[0].annotations[gangop.io/mnnvl-group]": one(annotations=MNNVL),
    "metadata.annotations[gangop.io/mnnvl-group]": one()
    | {"metadata": {"name": "s", "annotations": MNNVL}},
    "scaleConfig.minReplicas is 1, below minAvailable 2": grouped(
        replicas=2, minimum=2, scaleConfig={"minReplicas": 1, "maxReplicas": 2}
    ),
}


def accepted(rig):
    return condition(rig.objects["PodCliqueSet", "s"], "Accepted")


@pytest.mark.parametrize("words", REFUSED)
def test_a_bad_spec_is_named_and_changes_no_pod(rig, words):
    rig.put(one())
    rig.run()
    before = copy.deepcopy(rig.all("Pod"))
    rig.put(REFUSED[words])
    rig.settle()
    assert (accepted(rig)["status"], accepted(rig)["reason"]) == ("False", "InvalidSpec")
    assert words in accepted(rig)["message"]
    assert rig.all("Pod") == before
    assert rig.events[-1][:2] == ("s", "InvalidSpec")


def test_counts_stay_true_while_a_spec_is_refused(rig):
    rig.put(one(replicas=2))
    rig.run()
    rig.put(one(replicas=2, pod={"containers": 3}))
    rig.set_pod(rig.pod("s-0-a-0"), phase="Failed")
    rig.settle()
    assert rig.status("PodCliqueSet", "s")["readyPods"] == 1
    assert rig.status("PodGang", "s-0")["reason"] == "MinAvailableBreached"


def test_a_huge_set_is_refused_before_any_of_it_is_built(rig, monkeypatch):
    monkeypatch.delattr(shapes, "shapes")
    huge = [group("g", ["a"], replicas=100_000)]
    rig.put(clique_set("s", clique("a", 100_000), groups=huge, replicas=100_000))
    rig.settle()
    assert "1,000,000,000,000,000 pods, and the limit is 100,000" in accepted(rig)["message"]


@pytest.mark.parametrize(
    ("name", "replicas", "words"),
    [
        ("g", 100_000, "PodCliqueScalingGroup s-0-g would give the set 200,000 pods"),
        ("g", 1, "is 1, below minAvailable 2"),
        ("g" * 53, 11, "longer than 63 characters"),
    ],
)
def test_a_bad_child_scale_is_refused(rig, name, replicas, words):
    rig.put(clique_set("s", clique("a", 2), groups=[group(name, ["a"], 2, 2)]))
    rig.run()
    before = uids(rig.pods())
    rig.scale("PodCliqueScalingGroup", f"s-0-{name}", replicas)
    rig.settle()
    assert words in accepted(rig)["message"]
    assert uids(rig.pods()) == before


def test_a_taken_name_stops_only_the_replica_that_needs_it(rig):
    foreign = rig.put({"kind": "Service", "metadata": {"name": "s-1"}, "spec": {}})
    rig.put(clique_set("s", clique("a"), replicas=2))
    rig.run()
    assert accepted(rig)["reason"] == "NameConflict"
    assert rig.objects["Service", "s-1"] == foreign
    assert (len(rig.pods("s-0")), len(rig.pods("s-1"))) == (1, 0)
