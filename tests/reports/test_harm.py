"""No printed command loses data unannounced, or stops more work than it must."""

import pytest

from tests.builders import clique, clique_set, gang, group, job, packed, plain_pod, pod_spec
from tests.planning.children.test_volume_claims import stateful
from tests.reports.breakages import fail, kill_node, nodes, start
from tests.reports.shell import opened
from tests.reports.test_remedies import remedies
from tests.reports.test_reports import chain_of, commands
from tests.reports.waits import FATAL, SURGE, service
from tests.rig import Rig
from tests.rule_builders import storage_class


def cures(shell):
    return [c for r in remedies(shell.explain("-o", "json")) if r["changes"] for c in r["commands"]]


def test_a_run_is_not_created_again_while_that_would_delete_its_volumes():
    def run(policy):
        member = stateful("w", 1, policy={"whenDeleted": policy})
        member["spec"]["podSpec"]["restartPolicy"] = "Never"
        return clique_set("s", member, spec={"completion": {}}, recovery=FATAL)

    with opened() as shell:
        shell.apply(storage_class("any", "disk.example.com"))
        start(shell, 1, run("Delete"))
        fail(shell, "s-0-w-0", 42)
        shell.wait(10)
        assert not cures(shell)
        for each in remedies(shell.explain("-o", "json")):
            assert "whenDeleted to Retain" in each["text"]
        # No time passes, so the claim still has its owner.
        shell.apply(run("Retain"))
        shell.patch.setattr("gangop.cli.explain.CATCH_UP_SECONDS", 0)
        assert not cures(shell)
        shell.wait(10)
        (claim,) = shell.api.all("persistentvolumeclaims")
        (again,) = cures(shell)
        shell.run(again)
        shell.until(shell.is_up)
        (kept,) = shell.api.all("persistentvolumeclaims")
        assert kept["metadata"]["uid"] == claim["metadata"]["uid"]


@pytest.mark.parametrize("scaled", ["pcs", "pcsg", "pclq"])
@pytest.mark.parametrize("policy", ["Delete", "Retain"])
def test_no_scale_in_is_printed_that_would_delete_volumes(scaled, policy):
    member = stateful("w", 3 if scaled == "pclq" else 1, 1, policy={"whenScaled": policy})
    member["spec"]["podSpec"]["containers"][0]["resources"] = {"limits": {"nvidia.com/gpu": 4}}
    fields = {"pcs": {"replicas": 3}, "pcsg": {"groups": [group("g", ["w"], 3)]}, "pclq": {}}
    with opened() as shell:
        nodes(shell, 2)
        shell.apply(storage_class("any", "disk.example.com"))
        shell.apply(clique_set("s", member, **fields[scaled]))
        shell.wait(10)
        said = shell.explain()
    assert (f"kubectl scale {scaled}/" in said) == (policy == "Retain")
    assert ("whenScaled to Retain" in said) == (policy == "Delete")


def crowded(*workloads, needed=1, priority=0, **spec):
    """Each workload is a kind, a name, a number of pods and a priority. A pod fills a node."""
    pods = [(kind, name, rank) for kind, name, size, rank in workloads for _ in range(size)]
    rig = Rig(nodes=len(pods))
    for index, (kind, name, rank) in enumerate(pods):
        node = f"rack-node-{index}"
        pod = plain_pod(f"{name}-{index}", gpus=4, nodeName=node, priority=rank, **spec)
        owner = {"kind": kind, "name": name, "uid": name, "controller": True}
        if kind == "Deployment":
            owner |= {"kind": "ReplicaSet", "name": f"{name}-h{index % 2}"}
            pod["metadata"]["labels"] = {"pod-template-hash": f"h{index % 2}"}
        pod["metadata"] |= {"namespace": "other", "ownerReferences": [owner] if kind else []}
        rig.put(pod)
    rig.put(gang("s", needed, priority=priority, pod={"preemptionPolicy": "Never"}))
    rig.settle()
    return chain_of(rig)


@pytest.mark.parametrize(
    ("first", "second", "needed", "stopped"),
    [
        ((6, 100000), (1, 0), 1, "b"),
        ((1, 5), (3, 0), 1, "b"),
        ((3, 0), (2, 0), 1, "b"),
        ((1, 0), (2, 0), 2, "b"),
        ((1, 0), (2, 0), 3, "ab"),
        ((1, 11), (1, 0), 2, ""),
    ],
)
def test_the_lowest_priority_and_the_fewest_pods_are_stopped(first, second, needed, stopped):
    workloads = ("Deployment", "a", *first), ("Deployment", "b", *second)
    chain = crowded(*workloads, needed=needed, priority=10)
    assert commands(chain) == [
        f"kubectl scale deployment {name} --replicas=0 -n other" for name in stopped
    ]


def test_a_remedy_says_what_it_stops():
    chain = crowded(("Deployment", "web", 6, 0))
    assert "ReplicaSet" not in str(chain)
    assert chain.remedies[0].text.startswith(
        "Stop the Deployment other/web, if that work can wait. This stops all 6 of its pods."
    )
    assert (
        crowded((None, "x", 1, 0))
        .remedies[0]
        .text.startswith(
            "Delete the pod other/x-0, if that work can wait. Nothing will create it again."
        )
    )


def test_a_stateful_set_with_volumes_is_not_scaled_in():
    volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": "data-db-0"}}]
    assert commands(crowded(("StatefulSet", "db", 1, 0)))
    assert not commands(crowded(("StatefulSet", "db", 1, 0), volumes=volumes))


def test_other_work_is_stopped_only_after_the_remedies_within_the_set():
    with opened() as shell:
        start(shell, 2, service(1, 1, **SURGE))
        shell.apply(gang("t", 1))
        shell.wait(10)
        shell.apply(service(2, 1, **SURGE))
        shell.wait(10)
        assert [line.split()[1] for line in cures(shell)] == ["patch", "rollout", "suspend"]


@pytest.mark.parametrize("on_loss", ["RestartGang", "ReplacePod"])
def test_a_replica_that_has_lost_a_node_is_offered_another_rack(on_loss):
    groups = [group("g", ["w"], 1, onMemberLoss=on_loss, **packed("nvlink"))]
    with opened() as shell:
        start(shell, 2, clique_set("s", clique("w", 2, pod=pod_spec(4)), groups=groups))
        nodes(shell, 2, "a")
        shell.apply(job("t", 2))
        shell.wait(10)
        kill_node(shell, "s-0-g-0-w-0", evicted=True)
        shell.wait(120)
        if on_loss == "RestartGang":
            assert (
                "Kept for it: a0 and a1, still used by the PodCliqueSet team/t" in shell.explain()
            )
        assert cures(shell) == ["gangop suspend t -n team"]
        shell.run("gangop suspend t -n team")
        shell.until(shell.is_up, 200)
