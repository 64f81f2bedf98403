"""A set adopts what a restore or an orphan deletion has left, and never doubles a slot."""

import asyncio
import random

import pytest

from gangop import backends
from gangop.api import names
from gangop.kube.client import ApiError
from gangop.sandbox import nvidia_objects
from tests.builders import (
    claimer,
    clique,
    clique_set,
    compute_domain,
    group,
    hostnames,
    strategy,
    uids,
    versioned,
)
from tests.rig import Rig
from tests.simulator import api
from tests.simulator.schedule import WATCHES
from tests.simulator.world import NAMESPACE, World, simulated

SET = "PodCliqueSet"


def service(version="1", **fields):
    scaled = {"autoScalingConfig": {"maxReplicas": 5}}
    members = clique("a", 2, spec=scaled, pod=versioned(version)), clique("b", pod=versioned("1"))
    spec = {"disruptionBudget": {}} | fields.pop("spec", {})
    return clique_set("s", *members, groups=[group("g", ["b"], 2)], spec=spec, **fields)


def children(rig):
    """Those that have the set's label, by kind and name."""
    labelled = (e for e in rig.objects.items() if names.SET in e[1]["metadata"].get("labels", ()))
    return dict(labelled)


def own(rig, kind, name, references):
    rig.edit(kind, name, lambda body: body["metadata"].update(ownerReferences=references))


def orphan(rig):
    """As `kubectl delete --cascade=orphan` does."""
    for key, body in children(rig).items():
        own(
            rig, *key, [each for each in body["metadata"]["ownerReferences"] if each["kind"] != SET]
        )
    rig.remove(SET, "s")


def back_up_and_lose(rig):
    saved = []
    for key, body in [*children(rig).items(), ((SET, "s"), rig.objects[SET, "s"])]:
        kept = ("name", "labels", "annotations")
        meta = {field: value for field, value in body["metadata"].items() if field in kept}
        saved.append(
            (key[0], {k: v for k, v in body.items() if k != "status"} | {"metadata": meta})
        )
    rig.delete_set("s")
    rig.restart()
    return saved


def assert_owns_all(rig):
    for key, body in children(rig).items():
        controllers = [e["uid"] for e in body["metadata"]["ownerReferences"] if e.get("controller")]
        assert controllers == [rig.objects[SET, "s"]["metadata"]["uid"]], key


def running(manifest=None):
    rig = Rig(nodes=16)
    rig.put(manifest or service())
    rig.converge()
    return rig


def with_devices():
    rig = Rig(nodes=2)
    member = clique("a", 2, devices={"gpu": {}})
    inline = {"name": "c", "templateSpec": {"spec": {"devices": {"requests": [{"name": "r"}]}}}}
    sharing = {"resourceClaimTemplates": [inline]}
    sharing["resourceSharing"] = [{"name": "c", "scope": "AllReplicas"}]
    kinds = {"ComputeDomain", "ResourceClaim", "ResourceClaimTemplate"}
    spec = {"admission": "Optimistic"}
    return rig, clique_set("s", member, computeDomain={}, spec=spec, **sharing), kinds


def with_volcano():
    rig = Rig(nodes=2)
    rig.serve(kind := backends.VOLCANO.api.name)
    return rig, clique_set("s", clique("a", pod=versioned("1", schedulerName="volcano"))), {kind}


def plain():
    kinds = {"PodGang", "PodClique", "PodCliqueScalingGroup", "Service", "ControllerRevision"}
    return Rig(nodes=8), service(), kinds | {"HorizontalPodAutoscaler", "PodDisruptionBudget"}


@pytest.mark.parametrize("case", [plain, with_volcano, with_devices])
def test_every_kind_is_adopted_as_it_is(case):
    rig, manifest, kinds = case()

    rig.put(manifest)
    rig.converge()
    for domain in rig.all("ComputeDomain"):
        rig.put(nvidia_objects.claim_template(domain))
    rig.converge()
    before = children(rig)
    assert {kind for kind, _ in before} >= {"Pod", *kinds}
    orphan(rig)
    rig.put(manifest)
    rig.converge()
    assert uids(children(rig).values()) == uids(before.values())
    assert_owns_all(rig)
    for key, body in children(rig).items():
        assert len(body["metadata"]["ownerReferences"]) == len(
            before[key]["metadata"]["ownerReferences"]
        )
    assert rig.condition("Ready")["status"] == "True"


@pytest.mark.parametrize("seed", range(12))
def test_a_restore_in_any_order_ends_with_one_pod_in_each_slot(seed):
    rig = running(service(replicas=2))
    wanted, saved = hostnames(rig.pods()), back_up_and_lose(rig)
    random.Random(seed).shuffle(saved)
    for kind, body in saved:
        if (kind, body["metadata"]["name"]) not in rig.objects:
            rig.put(body, kind)
            rig.settle()
            assert len(set(hostnames(rig.pods()))) == len(rig.pods())
    rig.converge()
    assert_owns_all(rig)
    assert (hostnames(rig.pods()), rig.condition("Ready")["status"]) == (wanted, "True")


@pytest.mark.parametrize("late", [(), ("PodGang", "Service"), ("PodClique", "ControllerRevision")])
@pytest.mark.parametrize("bound", [True, False])
def test_pods_that_are_restored_before_their_set_all_stay(late, bound):
    rig = running(service(spec={"suspend": False}))
    for suspend in True, False:  # So the pods are not of the first attempt.
        rig.put(service(spec={"suspend": suspend}))
        rig.converge()
    rig.scale("PodCliqueScalingGroup", "s-0-g", 3)
    rig.scale("PodClique", "s-0-a", 3)
    rig.converge()
    saved = back_up_and_lose(rig)
    for kind, body in saved:
        if kind == "Pod" and not bound:
            del body["spec"]["nodeName"]
        if kind not in late:
            rig.put(body, kind)
    before = uids(rig.pods())
    rig.converge()
    assert (uids(rig.all("Pod")), len(before)) == (before, 6)
    assert rig.condition("Ready")["status"] == "True"


def test_a_restore_keeps_a_pause_and_the_last_accepted_spec():
    rig = running()
    rig.put(service("2", spec=strategy(paused=True) | {"future": 1}))
    rig.converge()
    for kind, body in back_up_and_lose(rig):
        rig.put(body, kind)
    rig.lose("s-0-a-0")
    assert rig.pod("s-0-a-0")["spec"]["containers"][0]["image"] == "model:1"


def test_a_pod_that_loses_its_owner_gets_it_back():
    rig = running()
    before = uids(rig.pods())
    own(rig, "Pod", rig.pod("s-0-a-0")["metadata"]["name"], [])
    rig.converge()
    assert uids(rig.all("Pod")) == before
    assert_owns_all(rig)


def test_a_pod_that_loses_its_owner_and_its_label_is_left_and_replaced():
    rig = running()
    name = rig.pod("s-0-a-0")["metadata"]["name"]
    rig.edit("Pod", name, lambda body: body["metadata"].update(ownerReferences=[], labels={}))
    rig.converge()
    assert not rig.objects["Pod", name]["metadata"]["ownerReferences"]
    assert rig.status(SET, "s")["readyPods"] == 4


@pytest.mark.parametrize(
    ("kind", "words"), [(SET, "belongs to another set"), ("ReplicaSet", "another controller")]
)
def test_a_pod_with_another_controller_is_neither_adopted_nor_doubled(kind, words):
    rig = running(service(replicas=2))
    name = rig.pod("s-0-a-0")["metadata"]["name"]
    theirs = {"apiVersion": "v", "kind": kind, "name": "s", "uid": "other", "controller": True}
    own(rig, "Pod", name, [theirs])
    rig.lose("s-1-a-0")
    assert rig.pod("s-0-a-0")["metadata"]["ownerReferences"] == [theirs]
    assert rig.pod("s-1-a-0")
    assert words in rig.status(SET, "s")["message"]
    rig.remove("Pod", name)
    rig.converge()
    assert rig.condition("Ready")["status"] == "True"


@pytest.mark.parametrize(
    ("kind", "name"),
    [
        ("Service", "s-0"),
        ("HorizontalPodAutoscaler", "s-0-a"),
        ("PodDisruptionBudget", "s-0-a"),
        ("Pod", "s-0-a-0"),
    ],
)
def test_a_copy_that_someone_has_made_their_own_is_left_alone(kind, name):
    rig = running()
    body = api.copy(rig.pod(name) if kind == "Pod" else rig.objects[kind, name])
    kept = {key: body["metadata"].get(key, {}) for key in ("labels", "annotations")}
    body["spec"]["hostname"] = "mine"
    copied = rig.put(body | {"metadata": kept | {"name": f"{name}-mine"}}, kind)
    rig.converge()
    assert rig.objects[kind, f"{name}-mine"] == copied
    assert rig.condition("Ready")["status"] == "True"


def test_a_set_that_is_being_deleted_adopts_nothing_though_the_cache_lags():
    rig = running()
    own(rig, "Service", "s-0", [])
    stored = rig.objects[SET, "s"]
    later = {"deletionTimestamp": rig.now.isoformat(), "resourceVersion": "1000000"}
    rig.objects[SET, "s"] = stored | {"metadata": stored["metadata"] | later}
    rig.step("s")
    assert not rig.objects["Service", "s-0"]["metadata"]["ownerReferences"]


@simulated
async def test_a_set_says_why_it_cannot_adopt_and_heals_elsewhere():
    world = World()
    world.add_node("n0")
    world.apply(clique_set("s", clique("a"), replicas=2))

    def refuse(plural, body):
        if plural == "services" and body["metadata"].get("ownerReferences"):
            raise ApiError(403, "Forbidden", "a policy says no")

    async with world.running():
        await asyncio.sleep(60)
        allow, world.api.mutate = world.api.mutate, refuse
        stored = world.api.get("services", NAMESPACE, "s-0")
        world.api.change("services", stored, {"metadata": {"ownerReferences": None}})
        world.api.delete("pods", world.pods("s-1")[0])
        await asyncio.sleep(120)
        status = world.status("s")
        assert "Cannot adopt the Service s-0: a policy says no" in status["message"]
        assert len(world.ready("s")) == 2
        world.api.mutate = allow
        await asyncio.sleep(60)
        assert "reason" not in world.status("s")


@pytest.mark.parametrize("seed", range(6))
@simulated
async def test_an_orphan_deletion_changes_no_pod_whatever_the_lag_and_the_crashes(seed):
    world, draw = World(seed, incremental_above=200 * (seed % 2)), random.Random(seed)
    world.add_node("n0", plugin=32)
    world.apply(service(replicas=2))
    async with world.running():
        await world.until(world.is_converged)
        # An edit that waits must go on waiting, even if the revisions are seen last.
        manifest = service("2", replicas=2, spec=strategy(paused=True))
        world.apply(manifest)
        await asyncio.sleep(10)
        before = uids(world.pods())
        world.weather.brew(WATCHES, writes=world.weather.writes + 30)
        owner = world.api.get("podcliquesets", NAMESPACE, "s")
        world.api.change("podcliquesets", owner, {"metadata": {"finalizers": ["orphan"]}})
        world.delete("podcliquesets", "s")
        for plural in draw.sample(sorted(world.api.tables), len(world.api.tables)):
            for each in world.api.all(plural):
                world.api.change(plural, each, {"metadata": {"ownerReferences": None}})
            await asyncio.sleep(draw.choice([0, 0.1]))
        owner = world.api.get("podcliquesets", NAMESPACE, "s")
        world.api.change("podcliquesets", owner, {"metadata": {"finalizers": None}})
        await asyncio.sleep(draw.choice([0, 0.1, 5]))
        world.apply(manifest)
        await asyncio.sleep(60)
        world.weather.calm()
        await asyncio.sleep(60)
        assert uids(world.api.all("pods")) == before
        assert world.status("s")["readyPods"] == len(before)
        assert world.status("s")["reason"] == "RolloutPaused"
        await world.assert_quiet()


def test_restored_pods_that_have_joined_a_restored_domain_count_towards_its_quorum():
    rig = Rig(nodes=3)
    rig.put(compute_domain("rack", 2))
    rig.put(claimer("s", 2, spec={"computeDomainMode": "Blocking"}))
    rig.converge()
    statuses = {pod["metadata"]["name"]: pod["status"] for pod in rig.pods()}
    nodes = [{"name": pod["spec"]["nodeName"], "status": "Ready"} for pod in rig.pods()]
    saved = back_up_and_lose(rig)
    rig.remove("ComputeDomain", "rack")
    rig.put(compute_domain("rack", 2) | {"status": {"nodes": nodes}})
    for kind, body in saved:
        rig.put(body, kind)
    for name, status in statuses.items():
        rig.edit("Pod", name, lambda body, status=status: body.update(status=status))
    rig.converge()
    kept, lost = rig.pods()
    rig.lose(lost["spec"]["hostname"])
    rig.converge()
    assert (len(rig.released()), rig.pod(kept["spec"]["hostname"])) == (2, kept)
