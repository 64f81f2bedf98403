"""The neighbours of a schedule that is not alone, and how each such theme begins."""

import asyncio

from tests.builders import claim_template, pod_spec
from tests.simulator import disturbances, policies, sets, workloads
from tests.simulator.filters import GPU
from tests.simulator.workloads import Deployment, Job
from tests.simulator.world import NAMESPACE

# The sets have the priorities 0 and 10.
_PRIORITIES = (-5, 0, 0, 10, 20)


class Crowd:
    def __init__(self, stage):
        self._stage, self._world, self._rng = stage, stage.world, stage.rng
        self._by_dra = stage.rng.random() < 0.3
        self.workloads = []

    async def build(self):
        stage, rng, controllers = self._stage, self._rng, self._world.controllers
        controllers.stop_seconds = rng.choice([(0, 2), (3, 9), (3, 9), (15, 25)])
        controllers.scheduler.heeds_gated = rng.random() > 0.15
        stage.say(
            f"{self._by_dra=}, {controllers.stop_seconds=}, {controllers.scheduler.heeds_gated=}"
        )
        for namespace in (NAMESPACE, workloads.NAMESPACE) if self._by_dra else ():
            for count in 2, 4:
                self._world.apply(claim_template(f"gpus{count}", count), namespace)
        nodes = 4 if stage.theme is sets.overruled else rng.randint(2, 4)
        for number in range(nodes):
            self.add_node(f"n{number}")
        await getattr(self, f"_begin_{stage.theme.__name__}")(nodes)

    async def _begin_preempting(self, nodes):
        rng = self._rng
        guarded = rng.randrange(nodes)
        sizes = [(guarded, rng.choice([0, 1])), (nodes - guarded, None)]
        for count, budget in rng.sample(sizes, 2):
            gpus = rng.choice([4, 4, 2])
            self._deploy(count * 4 // gpus, gpus, rng.choice([-5, 0]), budget)
            await asyncio.sleep(2)
        await asyncio.sleep(rng.choice([0, 12, 12]))
        self._stage.create("s")

    async def _begin_besieged(self, nodes):
        self._stage.create("s")
        await asyncio.sleep(10)
        self._deploy(nodes + 1, 4, self._rng.choice([0, 0, -5]))
        await asyncio.sleep(self._rng.choice([0.5, 10]))
        self._rng.choice([disturbances.roll, disturbances.delete_pod])(self._stage, "s")

    async def _begin_overtaken(self, nodes):
        controllers = self._world.controllers
        controllers.stalled.add(None)
        self.add_any(self._rng.randint(1, nodes - 1))
        self._stage.create("s")
        await asyncio.sleep(self._rng.choice([1, 5]))
        controllers.stalled.clear()
        controllers.wake()

    async def _begin_overruled(self, nodes):
        on_update, delay = self._rng.random() < 0.6, self._rng.choice([0, 0, 0.03])
        install = policies.replace_affinity, self._world, NAMESPACE, on_update
        self.add_any(1)
        await asyncio.sleep(self._rng.choice([0, 5]))
        asyncio.get_running_loop().call_later(delay, *install)
        self._stage.create("s")

    def add_node(self, name, scale=1):
        """Only a set that must stay in one rack sees two, whose nodes take turns."""
        racks = "ab" if self._stage.theme is sets.overruled else "a"
        self._add_node(name, scale, racks[len(self._world.api.all("nodes")) % len(racks)])

    def _add_node(self, name, scale, rack):
        published, plugin = (4 * scale, 0) if self._by_dra else (0, 4 * scale)
        self._world.add_node(name, published, plugin=plugin, rack=rack)

    def add_any(self, replicas=None):
        rng = self._rng
        replicas, gpus = replicas or rng.randint(1, 3), rng.choice([4, 4, 2])
        rank = rng.choice(_PRIORITIES)
        if rng.random() < 0.5:
            self._deploy(replicas, gpus, rank, rng.choice([None, 1]))
        else:
            name, spec = f"job{len(self.workloads)}", self._spec(gpus, rank)
            self._stage.say(f"{name} runs {replicas} pods of {gpus} GPUs at priority {rank}")
            self.workloads.append(Job(self._world, name, replicas, spec, rng.choice([8, 40])))

    def _deploy(self, replicas, gpus, rank, budget=None):
        name, spec = f"web{len(self.workloads)}", self._spec(gpus, rank)
        self._stage.say(f"{name} has {replicas} pods of {gpus} GPUs at priority {rank}, {budget=}")
        self.workloads.append(Deployment(self._world, name, replicas, spec, budget))

    def _spec(self, gpus, rank):
        return self._adapted(pod_spec(gpus, priorityClassName=f"p{rank}"))

    def adapt(self, manifest):
        for each in manifest["spec"]["template"]["cliques"]:
            self._adapted(each["spec"]["podSpec"])

    def _adapted(self, spec):
        """Asks for the same GPUs through DRA, if the nodes offer them in that way."""
        if self._by_dra:
            name = f"gpus{spec['containers'][0]['resources']['limits'][GPU]}"
            spec["containers"][0]["resources"] = {"claims": [{"name": name}]}
            spec["resourceClaims"] = pod_spec(claims=[name])["resourceClaims"]
        return spec

    def make_room(self):
        for rack in "ab" if self._stage.theme is sets.overruled else "a":
            self._add_node(f"spare-{rack}", 25, rack)

    def leave(self):
        api = self._world.api
        for each in self.workloads:
            each.scale(0)
        for plural in "pods", "poddisruptionbudgets":
            for each in filter(workloads.is_plain, api.all(plural)):
                api.delete(plural, each)
        for each in api.all("resourceclaimtemplates"):
            api.delete("resourceclaimtemplates", each)
