"""The claims that volumeClaimTemplates give to slots."""

from dataclasses import replace

import pytest

from gangop.operator.cache import volume_triggers
from gangop.planning.desired.stage import resolve
from gangop.planning.pods import pod_volumes
from tests.builders import clique, clique_set, group, homes, plain_pod, uids, versioned
from tests.rig import Rig
from tests.rule_builders import HOST, claim, storage_class, using, volume

CLAIM = "PersistentVolumeClaim"
OUT_OF_SERVICE = "node.kubernetes.io/out-of-service"
DELETE = {"whenScaled": "Delete"}


def stateful(name="w", replicas=2, minimum=None, *, policy=None, version=1, title="data", of="any"):
    pod = versioned(version)
    pod["containers"][0]["volumeMounts"] = [{"name": title, "mountPath": "/data"}]
    templates = [{"metadata": {"name": title}, "spec": claim("", of)["spec"]}]
    fields = {"persistentVolumeClaimRetentionPolicy": policy} if policy else {}
    return clique(name, replicas, minimum, pod=pod, volumeClaimTemplates=templates, **fields)


@pytest.fixture
def rig():
    rig = Rig(nodes=12)
    rig.put(storage_class("any", "disk.example.com"))
    return rig


def apply(rig, *cliques, name="s", **fields):
    rig.put(clique_set(name, *cliques, **fields))
    rig.converge()


def claims(rig):
    return {each["metadata"]["name"]: each["metadata"]["uid"] for each in rig.all(CLAIM)}


def why(rig, name="s"):
    rig.settle()
    status = rig.status("PodCliqueSet", name)
    return f"{status.get('reason')}: {status.get('message')}"


def taint(rig, node, *keys):
    taints = [{"key": key, "effect": "NoSchedule"} for key in keys]
    rig.edit("Node", node, lambda body: body["spec"].update(taints=taints))


def forget_set(rig, *kept):
    """The garbage collector's part, which leaves the claims alone."""
    rig.remove("PodCliqueSet", "s")
    for key, body in list(rig.objects.items()):
        if body["metadata"].get("ownerReferences") and key[0] not in (CLAIM, *kept):
            rig.remove(*key)


def bind(rig, places):
    """Gives each hostname's claim a volume on that node, or with None on the network."""
    for hostname, node in places.items():
        made = volume(hostname, "any", node and {HOST: node}) | {"status": {"phase": "Bound"}}
        rig.put(made)

        def change(body, name=hostname):
            body["spec"]["volumeName"] = name
            body["metadata"]["annotations"] = {"pv.kubernetes.io/bind-completed": "yes"}

        rig.edit(CLAIM, f"data-{hostname}", change)


def marked(rig, change):
    """Whether the change brings the set another pass."""
    marks = []
    volume_triggers.connect(rig.cache, marks.append, lambda uid, *_: marks.append(uid))
    change()
    return rig.objects["PodCliqueSet", "s"]["metadata"]["uid"] in marks


def test_each_slot_mounts_a_claim_of_its_own(rig):
    member = stateful()
    member["spec"]["podSpec"]["volumes"] = [{"name": n, "emptyDir": {}} for n in ("data", "tmp")]
    member["volumeClaimTemplates"][0]["metadata"] |= {"labels": {"tier": "fast"}}
    apply(rig, member, stateful("x", 1), groups=[group("g", ["x"], 2)])
    assert sorted(claims(rig)) == [f"data-{each}" for each in sorted(homes(rig.released()))]
    assert len(claims(rig)) == 4
    assert rig.pod("s-0-w-1")["spec"]["volumes"] == [
        {"name": "tmp", "emptyDir": {}},
        {"name": "data", "persistentVolumeClaim": {"claimName": "data-s-0-w-1"}},
    ]
    meta = rig.objects[CLAIM, "data-s-0-w-1"]["metadata"]
    assert (meta["labels"]["tier"], meta["ownerReferences"]) == ("fast", [])
    assert not rig.step("s")


def test_claims_outlive_pods_and_the_set(rig):
    apply(rig, stateful(), replicas=2)
    before = claims(rig)
    rig.lose("s-0-w-1")
    apply(rig, stateful(version=2), replicas=2)
    apply(rig, stateful(version=2), replicas=2, spec={"suspend": True})
    apply(rig, stateful(version=2), replicas=1)
    forget_set(rig)
    apply(rig, stateful(), replicas=2)
    assert (claims(rig), len(rig.released())) == (before, 4)


def test_the_policy_is_no_part_of_a_revision_and_an_old_revision_keeps_its_claim(rig):
    apply(rig, stateful())
    pods = uids(rig.pods())
    apply(rig, stateful(policy=DELETE))
    assert uids(rig.pods()) == pods
    apply(rig, stateful(version=2), spec={"updateStrategy": {"paused": True}})
    rig.lose("s-0-w-1")
    assert rig.pod("s-0-w-1")["spec"]["volumes"] == [
        {"name": "data", "persistentVolumeClaim": {"claimName": "data-s-0-w-1"}}
    ]


def test_when_deleted_reaches_claims_with_no_slot_and_keeps_other_owners(rig):
    other = {"uid": "backup"}
    apply(rig, stateful(), replicas=2)
    rig.edit(CLAIM, "data-s-0-w-0", lambda body: body["metadata"].update(ownerReferences=[other]))
    apply(rig, stateful(policy={"whenDeleted": "Delete"}))
    assert [len(each["metadata"]["ownerReferences"]) for each in rig.all(CLAIM)] == [2, 1, 1, 1]
    apply(rig, stateful())
    assert [each["metadata"]["ownerReferences"] for each in rig.all(CLAIM)] == [[other], [], [], []]


@pytest.mark.parametrize(
    ("kind", "name", "gone"),
    [
        ("PodClique", "s-0-w", ["s-0-w-1"]),
        ("PodCliqueScalingGroup", "s-0-g", ["s-0-g-1-x-0"]),
        ("PodCliqueSet", "s", ["s-1-g-0-x-0", "s-1-g-1-x-0", "s-1-w-0", "s-1-w-1"]),
    ],
)
def test_when_scaled_deletes_a_claim_after_its_pod(rig, kind, name, gone):
    members = stateful("w", 2, 1, policy=DELETE), stateful("x", 1, policy=DELETE)
    apply(rig, *members, groups=[group("g", ["x"], 2)], replicas=2)
    before = claims(rig)
    rig.scale(kind, name, 1)
    rig.settle()
    assert claims(rig) == before
    assert marked(rig, rig.reap)
    assert sorted(before.keys() - claims(rig).keys()) == [f"data-{each}" for each in gone]


def test_an_index_below_replicas_or_in_use_keeps_its_claim(rig):
    apply(rig, stateful("w", 4, 1, policy=DELETE))
    for hostname in ("s-0-w-1", "s-0-w-2"):
        rig.set_pod(rig.pod(hostname), ready=False)
    rig.scale("PodClique", "s-0-w", 2)
    rig.converge()
    assert sorted(homes(rig.pods())) == ["s-0-w-0", "s-0-w-3"]
    apply(rig, stateful("w", 4, 1, policy=DELETE), spec={"suspend": True})
    assert sorted(claims(rig)) == ["data-s-0-w-0", "data-s-0-w-1", "data-s-0-w-3"]


@pytest.mark.parametrize("of_group", [True, False])
def test_a_gap_among_replicas_keeps_its_claim(rig, of_group):
    fields = {"groups": [group("g", ["w"], 3)]} if of_group else {"replicas": 3}
    hostname = ("s-0-g-{}-w-0" if of_group else "s-{}-w-0").format
    apply(rig, stateful("w", 1, policy=DELETE), **fields)
    for index in (0, 1):
        rig.set_pod(rig.pod(hostname(index)), ready=False)
    rig.scale(*(("PodCliqueScalingGroup", "s-0-g") if of_group else ("PodCliqueSet", "s")), 1)
    rig.converge()
    assert list(homes(rig.pods())) == [hostname(2)]
    assert sorted(claims(rig)) == [f"data-{hostname(index)}" for index in (0, 2)]


def test_one_edit_can_set_the_policy_and_scale_in(rig):
    apply(rig, stateful("w", 1), replicas=2)
    apply(rig, stateful("w", 1, policy=DELETE))
    assert list(claims(rig)) == ["data-s-0-w-0"]


def test_one_edit_can_withdraw_the_policy_and_scale_in(rig):
    apply(rig, stateful("w", 1, policy=DELETE), replicas=2)
    apply(rig, stateful("w", 1))
    apply(rig, stateful("w", 1, policy=DELETE))
    assert len(claims(rig)) == 2


def test_a_set_made_anew_deletes_no_claim_that_it_never_used(rig):
    apply(rig, stateful(policy=DELETE), stateful("x", 1, policy=DELETE), replicas=2)
    before = claims(rig)
    forget_set(rig)
    apply(rig, stateful(policy=DELETE))
    assert claims(rig) == before


@pytest.mark.parametrize(("policy", "left"), [(None, 2), (DELETE, 0)])
def test_a_removed_clique_counts_as_scaled_in(rig, policy, left):
    apply(rig, clique("a"), stateful(policy=policy))
    apply(rig, clique("a"))
    assert (len(rig.pods()), len(claims(rig))) == (1, left)


def test_a_removed_clique_is_mended_with_its_claim(rig):
    apply(rig, clique("a"), stateful())
    before = rig.operator.snapshots.take([rig.cache.sets.get("team", "s")], rig.now)
    (gang,) = resolve(before, rig.now).workloads[0].gangs
    rig.put(clique_set("s", clique("a")))
    gang = replace(gang, owner=rig.cache.sets.get("team", "s"))
    assert pod_volumes.mounts(before, gang, gang.cliques[1], 1) == {"data-s-0-w-1": "data"}


def test_another_sets_claim_is_never_taken(rig):
    apply(rig, stateful(policy=DELETE), name="x-s")
    forgotten = [each["metadata"] for each in rig.all(CLAIM)]
    apply(rig, stateful(title="data-x", policy={"whenDeleted": "Delete"}))
    assert why(rig).startswith("NameConflict")
    assert "data-x-s-0-w-0, but that one belongs to the set x-s" in why(rig)
    assert (rig.pods("s-"), [each["metadata"] for each in rig.all(CLAIM)]) == ([], forgotten)


def test_a_users_claim_is_taken_once_it_has_the_label(rig):
    rig.put(claim("data-s-0-w-1", "any"))
    apply(rig, stateful())
    assert "kubectl label pvc data-s-0-w-1 gangop.io/podcliqueset=s" in why(rig)
    assert rig.pods() == []

    def label(body):
        body["metadata"]["labels"] = {"gangop.io/podcliqueset": "s"}

    assert marked(rig, lambda: rig.edit(CLAIM, "data-s-0-w-1", label))
    rig.converge()
    assert len(rig.released()) == 2


def test_a_claim_that_goes_with_an_earlier_set_is_not_used(rig):
    apply(rig, stateful("w", 1, policy={"whenDeleted": "Delete"}))
    forget_set(rig)
    apply(rig, stateful("w", 1))
    assert ("has another owner" in why(rig), rig.pods()) == (True, [])
    assert marked(rig, lambda: rig.remove(CLAIM, "data-s-0-w-0"))
    rig.converge()
    assert len(rig.released()) == 1


@pytest.mark.parametrize("on_loss", ["ReplacePod", "RestartGang"])
@pytest.mark.parametrize("admission", ["Fit", "Optimistic"])
def test_a_slot_waits_for_its_old_pod_or_the_taint(rig, on_loss, admission):
    recovery = {"terminationWait": "5s", "forceDeleteAfter": "5s", "onMemberLoss": on_loss}
    apply(rig, stateful(), recovery=recovery, spec={"admission": admission})
    bind(rig, dict.fromkeys(homes(rig.pods())))
    old = rig.pod("s-0-w-1")
    node = old["spec"]["nodeName"]
    rig.set_pod(old, terminating=True)
    rig.wait(20)
    for pod in rig.all("Pod"):
        if "deletionTimestamp" in pod["metadata"] and pod["spec"]["nodeName"] != node:
            rig.remove("Pod", pod["metadata"]["name"])
    assert why(rig).startswith("WaitingForTermination")
    assert f"Pod {old['metadata']['name']} can still write" in why(rig)
    rig.wait(600)
    assert f"kubectl taint node {node} {OUT_OF_SERVICE}" in why(rig)
    assert (rig.pods("s-0-w-1"), rig.placeholders()) == ([], [])
    assert uids([old]) <= uids(rig.all("Pod"))
    assert marked(rig, lambda: taint(rig, node, OUT_OF_SERVICE))
    rig.schedule()
    assert len(rig.released()) == 2


def test_a_set_made_anew_waits_for_the_pods_of_the_last(rig):
    apply(rig, stateful("w", 1))
    (old,) = rig.pods()
    forget_set(rig, "Pod")
    rig.put(clique_set("s", stateful("w", 1)))
    assert old["metadata"]["name"] in why(rig)
    assert rig.pods() == [old]
    assert marked(rig, lambda: rig.remove("Pod", old["metadata"]["name"]))
    rig.settle()
    assert len(rig.released()) == 1


@pytest.mark.parametrize("read_only", [True, False])
def test_only_a_writer_of_another_workload_keeps_a_gate(rig, read_only):
    nodes = [each["metadata"]["name"] for each in rig.all("Node")]
    rig.cordon(*nodes)
    apply(rig, stateful())
    other = plain_pod("backup", nodeName=nodes[0], **using("data-s-0-w-1"))
    other["spec"]["volumes"][0]["persistentVolumeClaim"]["readOnly"] = read_only
    rig.put(other)
    rig.cordon(*nodes, cordoned=False)
    assert ("Pod backup can still write" in why(rig)) != read_only
    assert len(rig.released("s-")) == 2 * read_only


def test_a_writer_keeps_only_one_surplus_gate(rig):
    rig.put(clique_set("s", stateful("w", 3, 1), spec={"admission": "Optimistic"}))
    rig.settle()
    rig.put(plain_pod("backup", nodeName="rack-node-0", **using("data-s-0-w-1")))
    rig.schedule()
    assert sorted(homes(rig.released("s-"))) == ["s-0-w-0", "s-0-w-2"]


@pytest.mark.parametrize("minimum", [1, 3])
@pytest.mark.parametrize(
    ("state", "has_gone"), [("unreachable", True), ("unreachable", False), ("unschedulable", True)]
)
def test_a_slot_on_a_dead_node_holds_up_no_other(rig, minimum, state, has_gone):
    apply(rig, stateful("w", 4, minimum))
    bind(rig, homes(rig.pods()))
    old, before = rig.pod("s-0-w-0"), homes(rig.pods())
    taint(rig, old["spec"]["nodeName"], f"node.kubernetes.io/{state}")
    rig.set_pod(old, terminating=True)
    rig.wait(120)
    if has_gone:
        rig.reap()
    rig.lose("s-0-w-1")
    rig.run()
    assert homes(rig.released()) == {k: v for k, v in before.items() if k != "s-0-w-0"}
    assert ("1 cordoned" if state == "unschedulable" else "data-s-0-w-0") in why(rig)


def test_surplus_whose_node_is_full_holds_up_no_other(rig):
    apply(rig, stateful("w", 3, 1))
    bind(rig, before := homes(rig.pods()))
    apply(rig, stateful("w", 1, 1))
    rig.put(plain_pod("other", gpus=4, nodeName=before["s-0-w-1"]))
    rig.put(clique_set("s", stateful("w", 3, 1)))
    rig.schedule()
    assert sorted(homes(rig.released("s-"))) == ["s-0-w-0", "s-0-w-2"]


def test_pods_follow_local_volumes_and_a_dead_node_is_named(rig):
    apply(rig, stateful("w", 3))
    bind(rig, homes(rig.pods()))
    before = homes(rig.pods())
    apply(rig, stateful("w", 3, version=2))
    forget_set(rig)
    apply(rig, stateful("w", 3))
    assert homes(rig.pods()) == before
    taint(rig, before["s-0-w-1"], OUT_OF_SERVICE)
    rig.lose("s-0-w-1")
    assert f"volume s-0-w-1 on the node {before['s-0-w-1']}, and that node is down" in why(rig)
    rig.remove("Node", before["s-0-w-1"])
    assert "where the cluster has no node" in why(rig)
    rig.remove(CLAIM, "data-s-0-w-1")
    rig.converge()
    assert len(rig.released()) == 3


def test_a_drain_moves_no_pod_away_from_its_local_volume(rig):
    apply(rig, stateful(), spec={"disruptionBudget": {"onDrain": "MoveGang"}})
    bind(rig, homes(before := rig.pods()))
    rig.cordon(before[1]["spec"]["nodeName"])
    rig.converge()
    assert (uids(rig.pods()), why(rig).partition(":")[0]) == (uids(before), "DrainDeferred")


def test_a_claim_for_one_pod_is_seen_to_be_taken(rig):
    member = stateful("w", 1)
    member["volumeClaimTemplates"][0]["spec"]["accessModes"] = ["ReadWriteOncePod"]
    apply(rig, member)
    apply(rig, clique("r", pod=versioned(1, **using("data-s-0-w-0"))), name="t")
    assert rig.released("t-") == []


def test_a_cliques_pods_keep_one_shape(rig):
    rig.put(clique_set("s", stateful("w", 13)))
    assert "needs 13 nodes" in why(rig)


def test_a_share_of_a_gpu_is_refused(rig):
    apply(rig, stateful() | {"gpuShare": {"fraction": 0.5}})
    assert "volumeClaimTemplates is beside gpuShare" in why(rig)


@pytest.mark.parametrize(
    ("field", "change"),
    [
        ("[1].metadata.name", lambda templates: templates.append(templates[0])),
        ("[0].metadata.name", lambda t: t[0]["metadata"].update(name="gangop-wait")),
        ("[0].metadata.labels", lambda t: t[0]["metadata"].update(labels={"gangop.io/x": "y"})),
        ("[0].spec.accessModes", lambda t: t[0]["spec"].pop("accessModes")),
        ("[0].spec.resources.requests.storage", lambda t: t[0]["spec"].update(resources=[])),
    ],
)
def test_a_bad_template_is_named(rig, field, change):
    member = stateful()
    change(member["volumeClaimTemplates"])
    apply(rig, member)
    assert why(rig).startswith(f"InvalidSpec: spec.template.cliques[0].volumeClaimTemplates{field}")
    assert claims(rig) == {}
