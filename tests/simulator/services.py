"""A service that runs, with a watch on what it serves. `service_faults.py` has what strikes it."""

import asyncio

from tests.builders import clique, clique_set, group, is_live, packed, version_of, versioned
from tests.simulator import sets
from tests.simulator.api import copy, key, uid
from tests.simulator.history import is_loss, is_member, label
from tests.simulator.model_replicas import Census, is_up, model_replica
from tests.simulator.scheduler import new_condition, with_condition
from tests.simulator.world import NAMESPACE

MOST_PODS = 10
# A replica that has to leave its rack is back in this time, and all else is quicker.
MENDING_SECONDS = 120
# Several times what any of these runs needs.
MOST_WRITES = 1500
CRASHING = "crashing"


def _engine(name, replicas):
    pod = versioned(1)
    pod["containers"][0]["args"] = ["--rank=$(GANGOP_RANK)"]
    return clique(name, replicas, pod=pod)


def _draw(rng, size):
    """The model replicas are those of the group g, which can spare one, or else of the set."""
    ranks = [_engine("w", size)]
    if size > 1 and rng.random() < 0.4:
        ranks = [_engine("leader", 1), _engine("w", size - 1)]
    rack = packed(required="nvlink") if rng.random() < 0.45 else {}
    restarts = {"onMemberLoss": "RestartGang"} if rng.random() < 0.4 else {}
    everywhere = rng.random() < 0.7
    fields = {"recovery": restarts} if restarts else {}
    if rng.random() < 0.25:
        return clique_set("s", *ranks, replicas=rng.choice([2, 3]), **rack, **fields)
    replicas, minimum = rng.choice([(2, 1), (2, 1), (3, 1), (3, 2)])
    own = rack | ({} if everywhere else restarts)
    groups = [group("g", [each["name"] for each in ranks], replicas, minimum, **own)]
    if rng.random() < 0.3:
        ranks.append(_engine("decode", size))
        groups.append(group("d", ["decode"], rng.choice([1, 2]), **rack))
    routers = [clique("router", 2, 1, pod=versioned(1, gpus=0))] if rng.random() < 0.45 else []
    fields = fields if everywhere else {}
    return clique_set(
        "s", *routers, *ranks, groups=groups, replicas=rng.choice([1, 1, 2]), **fields
    )


def is_rank(pod):
    return label(pod, "clique") != "router"


class Service:
    """Each rank fills a node, and the nodes come in racks that hold one model replica each."""

    def __init__(self, stage):
        self.stage, self.world, self.api, self.rng = stage, stage.world, stage.api, stage.rng
        self._size, self._racks = self.rng.choice([1, 2, 2]), 0
        while sets.size_of(manifest := _draw(self.rng, self._size)) > MOST_PODS:
            pass
        self.manifest = stage.manifests["s"] = copy(manifest)
        self.template = self.manifest["spec"]["template"]
        self.has_groups = "podCliqueScalingGroups" in self.template
        self.hostnames, self.has_room = [], False
        self.struck = set()
        """The model replicas that the fault has reached. gangop may delete no other's pods."""
        self.allowance = 0
        """How many more of them gangop may choose to take."""
        self.must_serve = False
        self.crashing = set()
        """The pods that do not get ready, by UID."""
        self.world.controllers.starts = self._starts
        self.world.observe(self._check)
        self.world.limit_writes(MOST_WRITES)

    async def start(self, room=0.7):
        """`room` is the odds of a spare rack."""
        self.stage.say(f"s is {self.manifest['spec']}")
        routers = 2 * any(each["name"] == "router" for each in self.template["cliques"])
        pods = sets.size_of(self.manifest)
        for _ in range((pods - routers * self.manifest["spec"]["replicas"]) // self._size):
            self._add_rack()
        if self.rng.random() < room:
            self.make_room()
        self.stage.apply("s")
        await self.world.until(lambda: len(self.up()) == pods, 60, "The service does not start")
        await asyncio.sleep(15)
        self.hostnames, self.must_serve = self._hostnames(), True

    def _add_rack(self):
        rack, self._racks = f"r{self._racks}", self._racks + 1
        for number in range(self._size):
            self.world.add_node(f"{rack}n{number}", 0, plugin=4, rack=rack)

    def make_room(self):
        if not self.has_room:
            self.stage.say("There is a spare rack")
            self._add_rack()
        self.has_room = True

    @property
    def owner(self):
        return self.api.get("podcliquesets", NAMESPACE, "s")

    def up(self):
        return self.world.ready("s-")

    def _hostnames(self):
        return sorted(pod["spec"]["hostname"] for pod in self.up())

    def _censuses(self, pods):
        indices = sorted({model_replica(pod).set_replica for pod in pods})
        return [Census(self.api, self.owner, index, pods) for index in indices]

    def serves(self, pods):
        return any(not census.short() for census in self._censuses(pods))

    def whole(self):
        return {unit for census in self._censuses(self.up()) for unit in census.whole()}

    def can_spare(self, pod):
        """Whether its set replica goes on without its model replica."""
        unit = model_replica(pod)
        peers = (each for each in self.up() if model_replica(each) != unit)
        return not Census(self.api, self.owner, unit.set_replica, peers).short()

    def pick(self, suits=lambda pod: True):
        """Replica 0 comes up more often, as it is in the base gang."""
        pods = sorted(filter(suits, self.up()), key=lambda pod: pod["spec"]["hostname"])
        return self.rng.choices(pods, [1 if model_replica(pod).index else 2 for pod in pods])[0]

    def on_node(self, name):
        return [pod for pod in self.world.pods("s-") if pod["spec"].get("nodeName") == name]

    def strike(self, pods):
        """It must go on serving if the other model replicas are enough for that."""
        self.struck.update(map(model_replica, pods))
        spared = [pod for pod in self.up() if model_replica(pod) not in self.struck]
        self.must_serve = self.serves(spared)
        self.stage.say(f"Struck: {sorted(map(str, self.struck))}, {self.must_serve=}")

    def excuse(self):
        """Invariant 4 then leaves it to this class to say which healthy pods may go."""
        self.stage.rules.excuse(uid(self.owner))

    def release(self, version):
        """Changes the ranks of g, or of each set replica."""
        self.stage.say(f"The version is now {version}")
        for each in self.template["cliques"]:
            if each["name"] in ("leader", "w"):
                each["spec"]["podSpec"]["containers"][0]["image"] = f"model:{version}"
        self.stage.apply("s")

    def _starts(self, pod):
        if is_member(pod) and version_of(pod) == CRASHING and uid(pod) not in self.crashing:
            self.crash(pod)
        return uid(pod) not in self.crashing

    def crash(self, pod):
        self.crashing.add(uid(pod))
        self._report(pod, {"waiting": {"reason": "CrashLoopBackOff"}})

    def recover(self, crashed):
        self.crashing.discard(uid(crashed))
        pod = self.api.get("pods", *key(crashed))
        if pod and uid(pod) == uid(crashed) and is_live(pod):
            self._report(pod, {"running": {}})

    def _report(self, pod, state):
        container = {"name": "main", "ready": False, "restartCount": 1, "state": state}
        self.make_unready(pod, phase="Running", containerStatuses=[container])

    def make_unready(self, pod, **status):
        unready = with_condition(pod, new_condition("Ready", False))
        self.api.change("pods", pod, {"status": unready | status})

    def _check(self, plural, old, new):
        if plural != "pods" or not is_up(old) or is_up(new) or not is_member(old):
            return
        if label(old, "podcliqueset") != "s":
            return
        name, unit = key(old)[1], model_replica(old)
        if is_loss(old, new) and self.api.actor == "gangop" and unit not in self.struck:
            assert self.allowance, (
                f"Invariant 11: {name} is deleted, though the fault spared {unit}"
            )
            self.allowance -= 1
            self.struck.add(unit)
        serves = not self.must_serve or self.serves(self.up())
        assert serves, f"Invariant 11: the service stops when {name} goes"

    async def expect(self, holds, complaint, seconds=MENDING_SECONDS):
        await self.world.until(holds, seconds, f"Invariant 11: {complaint}")

    async def expect_whole(self, seconds=MENDING_SECONDS):
        def is_whole():
            return self._hostnames() == self.hostnames

        await self.expect(is_whole, "the service is not made whole", seconds)

    async def expect_whole_given_room(self):
        """With no spare rack, it first has to last a while as it is."""
        if not self.has_room:
            await asyncio.sleep(150)
            self.make_room()
        await self.expect_whole()

    async def come_to_rest(self):
        await self.world.until(self.world.is_converged, 300, "It does not converge")
        self.struck, self.allowance, self.must_serve = set(), 0, True
        await asyncio.sleep(MENDING_SECONDS)
        await self.expect_whole(1)
        self.stage.rules.holds.check_at_the_end()
        await self.world.assert_quiet(900)
