"""The faults of which a service suffers one. Each starts the service, strikes, and sees it heal."""

import asyncio
import math

from tests.builders import gang, is_ready, pod_spec, version_of
from tests.simulator.api import copy, key
from tests.simulator.history import label
from tests.simulator.model_replicas import model_replica
from tests.simulator.services import CRASHING, is_rank
from tests.simulator.workloads import Deployment
from tests.simulator.world import NAMESPACE

UNREACHABLE = "node.kubernetes.io/unreachable"


def _is_redundant(pod):
    return label(pod, "clique") in ("leader", "w")


def _lose(service, pod):
    way = service.rng.choice(["deleted", "force-deleted", "failed"])
    service.stage.say(f"{key(pod)[1]} is {way}")
    service.strike([pod])
    if any("onMemberLoss" in each for each in service.template.get("podCliqueScalingGroups", ())):
        service.excuse()
    if way == "failed":
        service.stage.finish(pod, "Failed")
    else:
        service.api.delete("pods", pod, 0 if way == "force-deleted" else None)


async def _kill_node(service, name, toleration=0):
    """Its pods turn unready, are evicted once their toleration is over, and then never end."""
    api, controllers = service.api, service.world.controllers
    service.stage.say(f"{name} dies")
    service.strike(service.on_node(name))
    service.excuse()
    controllers.silent.add(name)
    controllers.refusing.add(name)
    taints = [{"key": UNREACHABLE, "effect": effect} for effect in ("NoSchedule", "NoExecute")]
    status = {"conditions": [{"type": "Ready", "status": "Unknown"}]}
    api.change("nodes", api.get("nodes", "", name), {"spec": {"taints": taints}, "status": status})
    for pod in service.on_node(name):
        service.make_unready(pod)
    await asyncio.sleep(toleration)
    for pod in service.on_node(name):
        api.delete("pods", pod)


async def lost_pod(service):
    await service.start()
    _lose(service, service.pick())
    await service.expect_whole()


async def dead_node(service):
    await service.start()
    name = service.pick(is_rank)["spec"]["nodeName"]
    if service.rng.random() < 0.25:
        service.strike(service.on_node(name))
        service.excuse()
        service.world.delete("nodes", name, "")
        await asyncio.sleep(1)
    else:
        await _kill_node(service, name, service.rng.choice([0, 0, 300]))
    await service.expect_whole_given_room()


async def dead_node_then_lost_pod(service):
    await service.start(room=0)
    await _kill_node(service, service.pick(_is_redundant)["spec"]["nodeName"])
    await asyncio.sleep(service.rng.choice([20, 150]))
    whole = service.whole()
    _lose(service, service.pick(lambda pod: _is_redundant(pod) and model_replica(pod) in whole))
    # There are nodes for just one of the two, and either will do.
    await service.expect(lambda: len(service.whole()) >= len(whole), "a lost pod is not replaced")
    await service.expect_whole_given_room()


async def crashing_container(service):
    """It recovers within the terminationDelay, or else never."""
    service.template["terminationDelay"] = "60s"
    await service.start()
    pod = service.pick()
    is_fatal = is_rank(pod) and service.rng.random() < 0.5
    takes_all = is_fatal and not service.can_spare(pod)
    service.strike(_set_replica(service, pod) if takes_all else [pod])
    service.excuse()
    service.stage.say(f"{key(pod)[1]} crashes, {is_fatal=}")
    service.crash(pod)
    await asyncio.sleep(20)
    if not is_fatal:
        service.recover(pod)
    await service.expect_whole()


def _set_replica(service, pod):
    index = model_replica(pod).set_replica
    return [each for each in service.up() if model_replica(each).set_replica == index]


async def cordon(service):
    service.manifest["spec"]["disruptionBudget"] = {"onDrain": "MoveGang"}
    await service.start(room=0.5)
    name = service.pick(is_rank)["spec"]["nodeName"]
    service.stage.say(f"{name} is cordoned")
    service.excuse()
    service.api.change(
        "nodes", service.api.get("nodes", "", name), {"spec": {"unschedulable": True}}
    )
    if not service.has_room:
        # A router needs no GPU, so it alone has somewhere to go.
        service.strike(pod for pod in service.on_node(name) if not is_rank(pod))
        await asyncio.sleep(150)
        await service.expect_whole(1)
    service.strike(service.on_node(name))
    service.make_room()
    await service.expect(lambda: not any(map(is_rank, service.on_node(name))), "nothing moves")
    await service.expect_whole()


async def preemptor(service):
    """A gang or a plain pod that outranks the service, and can use one node only."""
    is_gang = service.rng.random() < 0.7
    # Invariant 10's check reads no nodeSelector, so it would find the gang a place in a spare rack.
    await service.start(room=0 if is_gang else 0.7)
    pod = service.pick(is_rank)
    name = pod["spec"]["nodeName"]
    service.stage.say(f"A preemptor needs {name}")
    service.strike([pod] if service.can_spare(pod) else _set_replica(service, pod))
    service.excuse()
    there = {"nodeSelector": {"kubernetes.io/hostname": name}}
    if is_gang:
        service.world.apply(gang("urgent", 1, pod=there, priorityClassName="p10"))
    else:
        Deployment(service.world, "urgent", 1, pod_spec(4, priorityClassName="p10", **there))

    def runs():
        return any(key(p)[1].startswith("urgent") and is_ready(p) for p in service.api.all("pods"))

    await service.world.until(runs, 60, "The preemptor does not start")
    await service.expect_whole_given_room()


async def _release_a_crash(service):
    await service.start()
    service.allowance = 1
    service.excuse()
    service.release(CRASHING)
    await service.world.until(lambda: service.crashing, 60, "The rollout does not begin")


async def _mend_the_release(service):
    """Forward or back. It begins with the broken unit, so the service has no cause to stop."""
    await asyncio.sleep(service.rng.choice([10, 300]))
    service.must_serve, version = True, service.rng.choice("12")
    service.allowance = math.inf if version == "2" else 0
    service.excuse()
    service.release(version)

    def is_done():
        return all(version_of(p) == version for p in service.world.pods() if _is_redundant(p))

    await service.expect(is_done, "the release is not mended", 600)
    await service.expect_whole()


async def crashing_revision(service):
    await _release_a_crash(service)
    await _mend_the_release(service)


async def crashing_revision_then_lost_pod(service):
    await _release_a_crash(service)
    await asyncio.sleep(service.rng.choice([3, 20, 200]))
    whole = service.whole()
    _lose(service, service.pick(lambda pod: _is_redundant(pod) and model_replica(pod) in whole))
    await service.expect(lambda: service.whole() >= whole, "an old replica is not mended as it was")
    await _mend_the_release(service)


async def typo_then_lost_pod(service):
    await service.start()
    mistaken = copy(service.manifest)
    spec = service.rng.choice(mistaken["spec"]["template"]["cliques"])["spec"]["podSpec"]
    spec["containers"][0]["image"], spec["hostname"] = f"model:{CRASHING}", "typo"
    service.stage.say("The spec gets a typo")
    service.world.apply(mistaken)
    await asyncio.sleep(5)
    if service.rng.random() < 0.3:
        service.world.link.crashed.set()
    _lose(service, service.pick())
    await service.expect_whole()
    service.struck, service.must_serve = set(), True
    service.stage.apply("s")


async def scale_in_after_a_failure(service):
    await service.start(room=0)
    pod = service.pick(_is_redundant)
    unit, everyone = model_replica(pod), service.hostnames
    gone = {each["spec"]["hostname"] for each in service.up() if model_replica(each) == unit}
    await _kill_node(service, pod["spec"]["nodeName"])
    await asyncio.sleep(service.rng.choice([3, 20, 150]))

    def scale(step):
        service.stage.say(f"The scale changes by {step}")
        plural, name = "podcliquesets", "s"
        if service.has_groups:
            plural, name = "podcliquescalinggroups", f"s-{unit.set_replica}-g"
        target = service.api.get(plural, NAMESPACE, name)
        replicas = target["spec"]["replicas"] + step
        service.api.change(plural, target, {"spec": {"replicas": replicas}})

    scale(-1)
    service.hostnames = [each for each in everyone if each not in gone]
    await service.expect_whole()
    await asyncio.sleep(20)
    if service.rng.random() < 0.3:
        service.world.link.crashed.set()
    if service.rng.random() < 0.5:
        _lose(service, service.pick())
        await service.expect_whole()
    service.make_room()
    scale(+1)
    service.hostnames = everyone
    await service.expect_whole()


async def operator_crash(service):
    """At rest, or at some write while it replaces a pod."""
    await service.start()
    weather = service.world.weather
    if service.rng.random() < 0.3:
        service.world.link.crashed.set()
    else:
        weather.crashes = {
            (weather.writes + service.rng.randint(1, 12), service.rng.random() < 0.5)
        }
        _lose(service, service.pick())
    await service.expect_whole()


FAULTS = (
    *(lost_pod, dead_node, dead_node_then_lost_pod, crashing_container, cordon, preemptor),
    *(crashing_revision, crashing_revision_then_lost_pod, typo_then_lost_pod),
    *(scale_in_after_a_failure, operator_crash),
)
