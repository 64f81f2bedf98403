"""`gangop convert`."""

import json

import pytest
import yaml

from gangop.sandbox.nodes import rack
from tests.builders import clique, clique_set, environment, group, pod_spec, topology_binding
from tests.commands import ROOT, check, convert, gangop, text_of
from tests.manifests.workloads import (
    BARE,
    LWS,
    NEW_NAMES,
    grove,
    lws,
    other,
    selected,
    started,
    with_container,
)
from tests.rig import Rig
from tests.rule_builders import claim, storage_class


def test_the_leaderworkerset_example_keeps_its_meaning():
    done = gangop("convert", "-f", ROOT / "examples/migrating/leaderworkerset.yaml")
    body, service, *_ = yaml.safe_load_all(done.stdout)
    rig = started(body)
    assert selected(rig, service["spec"]["selector"]) == ["engine-0-leader-0", "engine-1-leader-0"]
    last = rig.pod("engine-1-worker-1")
    variables = environment(last)
    assert (variables["GANGOP_RANK"], variables["GANGOP_WORLD_SIZE"]) == ("2", "3")
    assert variables["GANGOP_LEADER_ADDRESS"].startswith("engine-1-leader-0.engine-1.")
    script = last["spec"]["containers"][0]["command"][2]
    assert "$GANGOP_RANK of ${GANGOP_WORLD_SIZE} at $(GANGOP_LEADER_ADDRESS)" in script
    assert last["spec"]["initContainers"][0]["name"] == "gangop-wait"
    assert body["spec"]["template"]["recovery"] == {"onMemberLoss": "RestartGang"}


def test_groves_selectors_pick_the_same_pods():
    selectors = [
        ({"grove.io/podclique": "s-0-g-1-b"}, ["s-0-g-1-b-0"]),
        ({"app.kubernetes.io/name": "s-0-a", "grove.io/podclique-pod-index": "1"}, ["s-0-a-1"]),
        ({"grove.io/podcliquescalinggroup": "s-0-g"}, ["s-0-g-0-b-0", "s-0-g-1-b-0"]),
        (
            {
                "app.kubernetes.io/managed-by": "grove-operator",
                "app.kubernetes.io/part-of": "s",
                "grove.io/podgang": "s-0",
            },
            ["s-0-a-0", "s-0-a-1", "s-0-g-0-b-0"],
        ),
    ]
    source = grove(clique_set("s", clique("a", 2), clique("b"), groups=[group("g", ["b"], 2)]))
    services = [other("Service", spec={"selector": each}) for each, _ in selectors]
    (body, *services), told = convert(source, *services, flags=NEW_NAMES)
    rig = started(body)
    assert [selected(rig, s["spec"]["selector"]) for s in services] == [e for _, e in selectors]
    assert "warning" not in told


def test_groves_annotations_defaults_and_server_fields():
    marks = {"grove.io/mnnvl-group": "m", "scheduling.grove.io/volcano-queue": "q"}
    source = grove(clique_set("s", clique("a", 0, topologyConstraint={"packDomain": "rack"})))
    source["metadata"] |= {"annotations": marks | {"grove.io/reconcile-trigger": "1"}, "uid": "u"}
    source["metadata"]["finalizers"] = ["grove.io/podcliqueset.grove.io"]
    topology = grove(topology_binding("site", rack="r"), kind="ClusterTopology")
    child = grove(other("PodClique"))
    (body, binding), told = convert(
        source | {"status": {"replicas": 1}}, topology, child, flags=BARE
    )
    assert binding == topology_binding("site", rack="r")
    marks = {"gangop.io/mnnvl-group": "m", "scheduling.gangop.io/volcano-queue": "q"}
    constraint = {"packDomain": "rack", "topologyName": "site"}
    expected = clique_set("s", clique("a", topologyConstraint=constraint))
    assert body == expected | {"metadata": {"name": "s", "annotations": marks}}
    assert "[grove.io/reconcile-trigger]: is dropped" in told
    assert "PodClique o is left out" in told


def test_variables_and_field_references():
    def reads(label):
        return {
            "name": "V",
            "valueFrom": {"fieldRef": {"fieldPath": f"metadata.labels['{label}']"}},
        }

    def container(bodies):
        return bodies[0]["spec"]["template"]["cliques"][0]["spec"]["podSpec"]["containers"][0]

    env = [reads("grove.io/podclique"), reads("grove.io/podgang")]
    pod = with_container(args=["$(GROVE_PCS_INDEX) $MY_GROVE_PCS_INDEX $GROVE_NEW"], env=env)
    source = grove(clique_set("s", clique("a", pod=pod)))
    bodies, told = convert(source, flags=BARE)
    assert container(bodies)["args"] == ["$(GANGOP_PCS_INDEX) $MY_GROVE_PCS_INDEX $GROVE_NEW"]
    own = [{"name": "V", "value": "$(GANGOP_PCLQ_NAME)"}, reads("gangop.io/podgang")]
    assert (container(bodies)["env"], "uses GROVE_NEW" in told) == (own, True)

    script = other("ConfigMap", data={"run.sh": "echo $GROVE_PCS_NAME\n"})
    bodies, _ = convert(source, script, flags=BARE)
    alias = {"name": "GROVE_PCS_NAME", "value": "$(GANGOP_PCS_NAME)"}
    assert (container(bodies)["env"], bodies[1]) == ([alias, *own], script)
    bodies, told = convert(lws(), flags=NEW_NAMES)
    assert {"name": "LWS_WORKER_INDEX", "value": "$(GANGOP_RANK)"} in container(bodies)["env"]
    assert "warning" not in told


def test_other_objects_pass_and_targets_follow():
    def scaler(version, kind):
        target = {"apiVersion": version, "kind": kind, "name": "s"}
        return other("HorizontalPodAutoscaler", spec={"scaleTargetRef": target})

    role = other("Role", rules=[{"apiGroups": ["grove.io"]}])
    ours = clique_set("t", clique("a"))
    bodies, told = convert(
        lws(), scaler("leaderworkerset.x-k8s.io/v1", "LeaderWorkerSet"), role, ours, flags=BARE
    )
    assert bodies[1:] == [scaler("gangop.io/v1alpha1", "PodCliqueSet"), role, ours]
    assert "rules[0].apiGroups[0]: still refers to grove.io" in told
    assert convert(*bodies)[0] == bodies
    as_json = gangop("convert", "-f", "-", "-o", "json", given=text_of(*bodies)).stdout
    assert json.loads(as_json)["items"] == bodies


ROLLING = {"rollingUpdateConfiguration": {"partition": 1, "maxSurge": 2}}
MOUNTING = with_container(volumeMounts=[{"name": "data", "mountPath": "/data"}])
CLAIM = claim("data", "fast")
SELECTING = claim("data", "fast", selector={"matchLabels": {"a": "b"}})


def test_a_partition_is_kept():
    (body,), told = convert(lws({"rolloutStrategy": ROLLING}), flags=BARE)
    assert body["spec"]["updateStrategy"] == {"partition": 1, "maxSurge": 2}
    assert "warning" not in told


def test_volume_claims_are_kept_where_they_are_mounted():
    policy = {"persistentVolumeClaimRetentionPolicy": {"whenScaled": "Delete"}}
    templates = [claim("idle", "fast"), CLAIM | {"status": {"phase": "Pending"}}]
    leader = {"spec": pod_spec()}
    source = lws(pod=MOUNTING, leaderTemplate=leader, volumeClaimTemplates=templates, **policy)
    (body,), told = convert(source, flags=BARE)
    kept = [{"metadata": {"name": "data"}, "spec": CLAIM["spec"]}]
    assert body["spec"]["template"]["cliques"] == [
        clique("leader"),
        clique("worker", 2, pod=MOUNTING, volumeClaimTemplates=kept, **policy),
    ]
    assert "data-s-<i>-<n> becomes data-s-<i>-worker-<n-1>" in told
    assert "volumeClaimTemplates[0]: is left out" in told
    assert "warning" not in told


@pytest.mark.parametrize("start", ["LeaderCreated", "LeaderReady"])
def test_a_group_of_one_grows_by_a_clique_alone(start):
    def converted(size):
        marks = {f"{LWS}exclusive-topology": "a.io/Rack"}
        group = {"size": size, "volumeClaimTemplates": [CLAIM]}
        return convert(lws({"startupPolicy": start}, marks, MOUNTING, **group), flags=NEW_NAMES)[0]

    rig = Rig(nodes=0)
    for node in rack("r", 2):
        rig.put(node | {"metadata": node["metadata"] | {"labels": {"a.io/Rack": "r"}}})
    for body in storage_class("fast", "disk.example.com"), *converted(1), *converted(2):
        rig.put(body)
        rig.converge()
    assert [environment(pod)["GANGOP_WORLD_SIZE"] for pod in rig.released()] == ["2", "2"]
    grown = converted(2)
    assert grown[-1]["spec"]["template"]["cliques"].pop()["name"] == "worker"
    assert grown == converted(1)


def test_a_group_whose_pods_read_their_rank_rolls_whole():
    source = lws(restartPolicy="None", pod=with_container(args=["$(LWS_WORKER_INDEX)"]))
    bodies, told = convert(source, flags=BARE)
    assert "warning" not in told
    assert "one by one" not in json.dumps(check(*bodies))


@pytest.mark.parametrize(
    ("source", "named", "kept"),
    [
        (lws(subGroupPolicy={"subGroupSize": 1}), "subGroupPolicy", '"replicas": 2'),
        (lws(restartPolicy="None"), "restartPolicy", '"template": {"cliques"'),
        (lws(pod=MOUNTING, volumeClaimTemplates=[SELECTING]), "spec.selector", '"selector"'),
        (lws(annotations={f"{LWS}exclusive-topology": "a.io/Rack"}), "exclusive", '"a.io/Rack"'),
        (lws({"zzz": 1}, size=1), "zzz", "leader"),
    ],
)
def test_what_cannot_carry_over_is_named(source, named, kept):
    bodies, told = convert(source, flags=BARE)
    assert any(named in line for line in told.splitlines() if ": warning: " in line)
    assert kept in json.dumps(bodies)
    assert check(*bodies)[0] == 0
    strict = gangop("convert", "--strict", *BARE, "-f", "-", given=text_of(source))
    assert (strict.exit_code, strict.stdout) == (1, "")


def test_an_invalid_result_is_blamed_on_the_source_field():
    text = text_of(lws(pod=with_container(commandd=[])))
    done = gangop("convert", "-f", "-", given=text)
    line = text[: text.index("commandd")].count("\n") + 1
    assert (done.exit_code, done.stdout) == (1, "")
    assert f":{line}: error: spec.leaderWorkerTemplate.workerTemplate.spec.cont" in done.stderr
