"""With no budget, a service that has no copy to spare starts an extra one first."""

import pytest

from tests.builders import (
    clique,
    clique_set,
    group,
    packed,
    plain_pod,
    serving,
    strategy,
    uids,
    version_of,
    versioned,
)
from tests.planning.devices.test_managed_domains import published
from tests.planning.provisioning.helpers import Cloud
from tests.planning.rollout.helpers import SET, good, hours, ready, up
from tests.rig import Rig
from tests.rule_builders import claim, storage_class


def engine(version, probe=True, **fields):
    pod = versioned(version, **fields)
    if probe:
        pod["containers"][0]["readinessProbe"] = {"tcpSocket": {"port": 8000}}
    return pod


def in_a_group(version, update=None, copies=1, **pod):
    groups = [group("g", ["w"], copies, copies, **packed("nvlink"))]
    member = clique("w", 2, pod=engine(version, **pod))
    return clique_set("s", member, groups=groups, spec=strategy(**(update or {})))


def standalone(version, **pod):
    members = (clique(name, pod=engine(version, **pod)) for name in ("leader", "worker"))
    return clique_set("s", *members, recovery={"onMemberLoss": "RestartGang"})


def one_pod(version, **pod):
    return clique_set("s", clique("a", pod=engine(version, **pod)))


def all_needed(version, **pod):
    return in_a_group(version, copies=2, **pod)


def two(version):
    members = (clique(name, 2, pod=engine(version)) for name in "pd")
    return clique_set("s", *members, groups=[group(f"g{name}", [name]) for name in "pd"])


def announced(rig):
    return [message for _, reason, message in rig.events if reason == "ReplacingInPlace"]


SURGE = {"maxSurge": 1, "maxUnavailable": 0}
PODS = {in_a_group: 2, standalone: 2, one_pod: 1, all_needed: 4}
shapes = pytest.mark.parametrize("shape", PODS)


def roll(rig, manifest):
    """The fewest ready pods and the most pods that there were on the way."""
    counts = []
    rig.on_pod_event = lambda _: counts.append((len(ready(rig, "s-")), len(rig.pods("s-"))))
    rig.put(manifest)
    for _ in range(4):
        rig.converge()
        rig.wait(45)
    rig.converge()
    assert rig.condition("Updated")["status"] == "True"
    return min(each for each, _ in counts), max(each for _, each in counts)


@shapes
def test_it_serves_throughout_and_leaves_nothing_behind(shape):
    rig = up(shape("1"))
    before = set(rig.objects) - {("Pod", pod["metadata"]["name"]) for pod in rig.pods()}
    assert roll(rig, shape("3"))[0] == PODS[shape]
    assert ready(rig) == "3" * PODS[shape]
    assert {kind for kind, _ in rig.objects.keys() - before} == {"Pod", "ControllerRevision"}


@shapes
def test_a_bad_image_takes_nothing_down_and_can_be_corrected(shape):
    rig = up(shape("1"))
    old = uids(rig.pods())
    rig.put(shape("2"))
    hours(rig, 7)
    assert old < uids(rig.pods())
    assert rig.condition("Updated")["reason"] == "RolloutStalled"
    assert (rig.condition("Ready")["status"], announced(rig)) == ("True", [])
    assert roll(rig, shape("3"))[0] == PODS[shape]


@shapes
def test_a_bad_copy_that_loses_its_nodes_does_not_cost_the_old_one(shape):
    rig = up(shape("1"), nodes=PODS[shape] + min(PODS[shape], 2))
    old = uids(rig.pods())
    rig.put(shape("2"))
    rig.converge(good)
    extra = (pod["spec"]["hostname"] for pod in rig.pods() if pod["metadata"]["uid"] not in old)
    rig.lose(*extra, with_node=True)
    hours(rig, 1)
    assert old <= uids(rig.pods())


@shapes
@pytest.mark.parametrize("limit", ["nodes", "quota"])
def test_with_no_capacity_it_is_replaced_in_place(shape, limit):
    rig = up(shape("1"), nodes=PODS[shape] if limit == "nodes" else 60)
    if limit == "quota":
        rig.limit_pods(PODS[shape])
    roll(rig, shape("3"))
    assert (ready(rig), len(rig.pods())) == ("3" * PODS[shape], PODS[shape])
    assert "That is an outage" in announced(rig)[0]


def test_two_models_take_turns_on_the_nodes_that_are_free():
    rig, fewest = up(two("1"), nodes=6), []
    rig.on_pod_event = lambda _: fewest.append(min(len(ready(rig, f"s-0-g{n}")) for n in "pd"))
    rig.put(two("3"))
    rig.settle()
    while rig.tick():
        rig.wait(15)  # Each pod is slow to start and to end.
    assert (ready(rig), min(fewest)) == ("3333", 2)


def test_it_is_replaced_in_place_if_the_name_of_the_extra_copy_is_taken():
    rig = up(standalone("1"))
    rig.put({"kind": "Service", "metadata": {"name": "s-1"}, "spec": {}})
    roll(rig, standalone("3"))
    assert ready(rig) == "33"


@shapes
def test_no_pod_is_preempted_for_it(shape):
    rig = up(shape("1", priority=10), nodes=PODS[shape] + 2)
    taken = {pod["spec"]["nodeName"] for pod in rig.pods()}
    free = {node["metadata"]["name"] for node in rig.all("Node")} - taken
    low = uids(rig.put(plain_pod(f"low-{node}", gpus=4, nodeName=node)) for node in free)
    roll(rig, shape("3", priority=10))
    assert low < uids(rig.pods())


@shapes
def test_no_node_is_bought_for_it(shape):
    cloud = Cloud(nodes=PODS[shape])
    cloud.put(shape("1"))
    cloud.converge()
    asked = []
    cloud.after_write = lambda: asked.extend(cloud.leftovers())
    roll(cloud, shape("3"))
    assert not asked


@shapes
def test_a_revision_that_fits_nowhere_takes_nothing_down(shape):
    rig = up(shape("1"))
    rig.put(shape("3", nodeSelector={"pool": "typo"}))
    hours(rig, 1)
    assert (ready(rig), rig.status(SET, "s")["reason"]) == ("1" * PODS[shape], "RolloutStalled")


@pytest.mark.parametrize(
    "fields", [{"probe": False}, {"update": {"maxSurge": 0}}, {"update": {"maxUnavailable": 1}}]
)
def test_there_is_none_without_a_probe_or_with_a_budget(fields):
    assert roll(up(in_a_group("1", **fields)), in_a_group("3", **fields)) == (0, 2)


def test_there_is_none_for_a_pod_that_may_be_a_rank():
    def ranks(version):
        return clique_set("s", *(clique(name, pod=engine(version)) for name in "ab"))

    assert roll(up(ranks("1")), ranks("3"))[1] == 2


@pytest.mark.parametrize(("mode", "most"), [("ReadWriteOnce", 2), ("ReadWriteMany", 4)])
def test_there_is_one_only_if_both_copies_can_mount_the_volumes(mode, most):
    rig, weights = Rig(), claim("weights", "any")
    weights["spec"]["accessModes"] = [mode]
    rig.put(storage_class("any", "disk.example.com"))
    rig.put(weights)
    volumes = [{"name": "v", "persistentVolumeClaim": {"claimName": "weights"}}]

    def manifest(version):
        body = in_a_group(version, volumes=volumes)
        for each in body["spec"]["template"]["cliques"]:
            each["spec"]["podSpec"]["containers"][0]["resources"]["limits"]["nvidia.com/gpu"] = 1
        return body

    rig.put(manifest("1"))
    rig.converge()
    assert roll(rig, manifest("3"))[1] == most


@shapes
def test_an_update_that_adds_a_volume_for_one_node_goes_in_place(shape):
    rig = up(shape("1", gpus=1))
    rig.put(storage_class("any", "disk.example.com"))
    rig.put(claim("weights", "any"))
    volumes = [{"name": "v", "persistentVolumeClaim": {"claimName": "weights"}}]
    assert roll(rig, shape("3", gpus=1, volumes=volumes))[1] == PODS[shape]


def test_it_waits_for_the_nodes_of_the_last_extra_copy():
    rig = up(in_a_group("1"), nodes=4)
    rig.put(in_a_group("2"))
    rig.converge(good)
    for version in "12":
        rig.put(in_a_group(version))
        rig.wait(25)  # The pods of the first extra copy have yet to end.
    hours(rig, 1)
    assert ready(rig) == "11"


@pytest.mark.parametrize("restarts", [False, True])
def test_it_waits_for_another_copy_that_is_slow_to_bind(restarts):
    rig = up(two("1"), nodes=6)
    rig.put(two("2"))
    rig.settle()
    rig.advance(20)
    if restarts:
        rig.restart()
    rig.settle()
    hours(rig, 1)
    assert ready(rig) == "1111"


def test_one_that_has_lost_its_nodes_preempts_no_pod_and_buys_no_node():
    cloud = Cloud(nodes=6)
    for version in "12":
        cloud.put(in_a_group(version, priority=10))
        cloud.converge(good)
    taken = {pod["spec"]["nodeName"] for pod in cloud.pods()}
    free = {node["metadata"]["name"] for node in cloud.all("Node")} - taken
    low = uids(cloud.put(plain_pod(f"low-{node}", gpus=4, nodeName=node)) for node in free)
    cloud.lose("s-0-g-1-w-0", "s-0-g-1-w-1", with_node=True)
    cloud.wait(60)
    assert low < uids(cloud.pods()) and not cloud.leftovers()


def test_a_webhook_that_refuses_it_does_not_cost_the_old_copy():
    rig = up(in_a_group("1"))
    rig.admit = lambda pod: "-g-1-" in pod["metadata"]["name"] and "a webhook denied the request"
    rig.put(in_a_group("3"))
    rig.wait(120)
    assert ready(rig) == "11"


@pytest.mark.parametrize("update", [None, SURGE, SURGE | {"type": "Coherent"}])
def test_it_goes_on_loading_while_the_old_copy_is_unready(update):
    rig = up(in_a_group("1", update))
    rig.put(in_a_group("3", update))
    rig.schedule()
    extra = uids(rig.pods("s-0-g-1"))
    rig.set_pod(rig.pod("s-0-g-0-w-0"), ready=False)
    rig.settle()
    assert extra and extra < uids(rig.pods())


@shapes
@pytest.mark.parametrize("with_node", [False, True])
def test_an_old_copy_that_loses_a_pod_comes_back_as_it_was(shape, with_node):
    rig = up(shape("1"), nodes=PODS[shape] + min(PODS[shape], 2))
    first = rig.pods()[0]["spec"]["hostname"]
    rig.put(shape("2"))
    rig.converge(good)
    rig.lose(first, with_node=with_node)
    hours(rig, 1)
    assert ready(rig) == "1" * PODS[shape]


@shapes
def test_an_old_copy_that_turns_unready_on_a_full_cluster_is_still_replaced(shape):
    rig = up(shape("1"), nodes=PODS[shape])
    first = rig.pods()[0]
    rig.put(shape("3"))
    rig.wait(5)
    rig.set_pod(first, ready=False)
    hours(rig, 1, lambda pod: version_of(pod) == "3")
    assert ready(rig) == "3" * PODS[shape]


def test_it_takes_the_nodes_of_spares_that_are_slow_to_end():
    def manifest(version):
        body = in_a_group(version)
        body["spec"]["template"]["recovery"] = {"spares": 2}
        return body

    rig = up(manifest("1"), nodes=4)
    rig.put(manifest("2"))
    rig.wait(20)
    hours(rig, 1)
    assert (ready(rig, "s-0-g"), announced(rig)) == ("11", [])


def test_a_name_that_another_of_its_objects_lacks_is_no_lack_of_room():
    def manifest(version):
        body = in_a_group(version)
        body["spec"]["disruptionBudget"] = {}
        return body

    rig = Rig()
    for each in up(manifest("1")).all("PodDisruptionBudget"):
        rig.put({"kind": "PodDisruptionBudget", "metadata": {"name": each["metadata"]["name"]}})
    for version in "12":
        rig.put(manifest(version))
        rig.wait(20)
        rig.converge(good)
    assert rig.status(SET, "s")["reason"] == "NameConflict"
    assert (ready(rig), announced(rig)) == ("11", [])


@pytest.mark.parametrize(("sharer", "most"), [(0, 5), (1, 3)], ids=["router", "model"])
def test_only_a_shared_claim_of_the_model_itself_rules_it_out(sharer, most):
    def manifest(version):
        members = [clique("r", pod=engine("1", gpus=0)), clique("w", 2, pod=engine(version))]
        members[sharer]["resourceSharing"] = [{"name": "p", "scope": "AllReplicas"}]
        devices = {"requests": [{"name": "r", "exactly": {"deviceClassName": "x"}}]}
        templates = [{"name": "p", "templateSpec": {"spec": {"devices": devices}}}]
        groups = [group("g", ["w"])]
        return clique_set("s", *members, groups=groups, resourceClaimTemplates=templates)

    rig = Rig()
    rig.put({"kind": "DeviceClass", "metadata": {"name": "x"}})
    rig.put(published("x", "x.io", [{"name": "x0"}, {"name": "x1"}], allNodes=True))
    rig.put(manifest("1"))
    rig.converge()
    assert roll(rig, manifest("3"))[1] == most


def test_it_comes_after_the_last_slot_of_a_clique_with_a_gap():
    def manifest(version, replicas):
        return clique_set("s", clique("a", replicas, 1, pod=engine(version)))

    rig = up(manifest("1", 2))
    rig.set_pod(rig.pod("s-0-a-0"), ready=False)
    rig.put(manifest("1", 1))
    rig.converge()
    assert serving(rig) == ["s-0-a-1"]
    assert roll(rig, manifest("3", 1)) == (1, 2)
