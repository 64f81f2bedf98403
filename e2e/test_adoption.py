"""A set adopts what an orphan deletion or a restore from a backup has left."""

from e2e.cluster import RESOURCES, until
from gangop.api.names import SET
from tests.builders import clique, clique_set, group, hostnames, pod_spec, uids

KINDS = (
    *("Pod", "ControllerRevision", "HorizontalPodAutoscaler", "PodClique"),
    *("PodCliqueScalingGroup", "PodDisruptionBudget", "PodGang", "Service"),
)


def service(**fields):
    members = (
        clique("a", 2, spec={"autoScalingConfig": {"maxReplicas": 4}}),
        clique("b", pod=pod_spec(gpus=4)),
    )
    groups, spec = [group("g", ["b"], 2)], {"disruptionBudget": {}}
    return clique_set("s", *members, groups=groups, spec=spec, **fields)


def children(cluster, kinds=KINDS):
    return [
        each | {"apiVersion": RESOURCES[kind].api_version, "kind": kind}
        for kind in kinds
        for each in cluster.list(kind, f"{SET}=s")
    ]


def wait_adopted(cluster, kinds=KINDS):
    def controllers(child):
        return [
            r["uid"] for r in child["metadata"].get("ownerReferences", ()) if r.get("controller")
        ]

    owner = cluster.get("PodCliqueSet", "s")["metadata"]["uid"]
    until(lambda: all(controllers(c) == [owner] for c in children(cluster, kinds)), "the adoption")


def test_an_orphan_deletion_and_a_lost_owner_restart_no_pod(cluster, operator):
    kinds = (*KINDS, "ComputeDomain")
    cluster.add_rack(2)
    cluster.create(service(computeDomain={}))
    pods = cluster.wait_ready("s", 4)
    before = children(cluster, kinds)
    assert {each["kind"] for each in before} == set(kinds)
    cluster.delete("PodCliqueSet", "s", propagationPolicy="Orphan")
    until(lambda: not cluster.get("PodCliqueSet", "s"), "the set to go")
    cluster.create(service(computeDomain={}))
    wait_adopted(cluster, kinds)
    cluster.patch("Pod", pods[0]["metadata"]["name"], {"metadata": {"ownerReferences": None}})
    wait_adopted(cluster, kinds)
    cluster.wait_ready("s", 4)
    assert uids(children(cluster, kinds)) == uids(before)
    assert uids(cluster.ever(bool)) == uids(pods)


def test_a_restore_keeps_its_pods_and_a_deletion_does_not(cluster, operator):
    def assert_single(pods):
        live = hostnames(pod for pod in pods if "deletionTimestamp" not in pod["metadata"])
        assert len(live) == len(set(live))

    def restored(body):
        meta = {k: v for k, v in body["metadata"].items() if k in ("name", "labels", "annotations")}
        if body["kind"] == "Pod":
            del body["spec"]["nodeName"]
        return cluster.create({k: v for k, v in body.items() if k != "status"} | {"metadata": meta})

    cluster.add_rack(3)
    cluster.create(service())
    cluster.wait_ready("s", 4)
    cluster.scale("PodCliqueScalingGroup", "s-0-g", 3)
    cluster.wait_ready("s", 5)
    saved = children(cluster)
    cluster.delete("PodCliqueSet", "s")
    until(lambda: not children(cluster), "the children to go")
    # Pods come first, and then the other kinds by name, so PodGangs and Services follow the set.
    early = [restored(each) for each in saved if each["kind"] not in KINDS[-3:]]
    cluster.create(service())
    wait_adopted(cluster)
    pods = uids(cluster.wait_ready("s", 5))
    assert pods == uids(each for each in early if each["kind"] == "Pod")

    cluster.delete("PodCliqueSet", "s")
    cluster.create(service())
    assert pods.isdisjoint(uids(cluster.wait_ready("s", 4)))
    cluster.replay(assert_single, 0)
