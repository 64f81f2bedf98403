"""The cluster and the sets of one schedule, and what makes them whole again after the faults."""

import asyncio
import itertools

from tests.builders import compute_domain, is_ready
from tests.simulator import room, sets
from tests.simulator.api import copy, key, uid
from tests.simulator.crowd import Crowd
from tests.simulator.fabric import Fabric
from tests.simulator.history import is_direct, is_loss, is_member, owner_of
from tests.simulator.policies import Ban, Reviewer
from tests.simulator.quota import PodQuota
from tests.simulator.rest import members, wanted
from tests.simulator.rules import Rules
from tests.simulator.service_rules import ServiceRules
from tests.simulator.share_rules import ShareRules
from tests.simulator.world import NAMESPACE


class Stage:
    def __init__(self, world, theme, rng):
        self.world, self.api, self.theme, self.rng = world, world.api, theme, rng
        self.rules = Rules(world)
        ServiceRules(world, self.rules.history)
        self.ban = Ban(world)
        self.ban.on_refusal = self.rules.direct.refused
        Reviewer(world)
        self.shares = ShareRules(world) if theme is sets.sharing else None
        self.fabric = Fabric(world, rng.random() < 0.6) if theme is sets.attached else None
        self.crowd = Crowd(self) if theme in sets.CROWDED else None
        self.has_domains = theme in (sets.in_domain, sets.managed)
        self.manifests = {}
        """The last valid form of each set that should exist."""
        self.resized = set()
        """Sets whose pods may no longer make the number of their domain."""
        self.say = lambda words: None
        world.observe(self._excuse_rebuilding)

    def _excuse_rebuilding(self, plural, old, new):
        """One lost pod can cost its peers a move to another rack, or a domain of another size."""
        if plural == "pods" and is_loss(old, new) and is_member(old) and self.api.actor != "gangop":
            owner = self.rules.history.sets[owner_of(old)]
            if room.is_packed(owner) or key(owner)[1] in self.resized:
                self.rules.excuse(uid(owner))

    async def build(self):
        if self.crowd:
            await self.crowd.build()
            return
        for number in range(self.rng.randint(2, 4)):
            self.add_node(f"n{number}")
        if self.rng.random() < 0.15:
            PodQuota(self.world, self.rng.randint(2, 5))
        if self.rng.random() < 0.25:
            self._crash_in_launch(self.rng.choice([1, 1, 2, 3]))
        self.create("s")
        if self.rng.random() < 0.3:
            self.refuse_pod("s")

    def refuse_pod(self, name):
        """The last of a clique, so that others may be created before it."""
        spec = self.manifests[name]["spec"]
        chosen = self.rng.choice(spec["template"]["cliques"])
        replica = self.rng.randrange(spec["replicas"] or 1)
        group = "g-0-" if chosen["name"] == "b" else ""
        hostname = f"{name}-{replica}-{group}{chosen['name']}-{chosen['spec']['replicas'] - 1}"
        seconds, status = self.rng.choice([0.5, 8, 30, 3600]), self.rng.choice([403, 503])
        self.say(f"A policy answers {status} for {hostname}, for {seconds} s")
        self.ban.impose(hostname, seconds, status)

    def _crash_in_launch(self, count):
        """Just as so many pods have been created ungated."""
        made = itertools.count(1)

        def listen(plural, old, new):
            if plural == "pods" and old is None and is_direct(new) and next(made) == count:
                self.world.link.crashed.set()
                if self.rules.history.is_in_mid_launch():
                    self.world.reached.add("a crash in a direct launch")

        self.api.listeners.append(listen)

    def add_node(self, name, scale=1):
        if self.crowd:
            self.crowd.add_node(name, scale)
            return
        plugin = 0 if self.shares or self.fabric else 4 * scale
        self.world.add_node(name, scale if self.shares else 0, plugin=plugin)
        if self.fabric:
            self.fabric.publish(name, scale)

    def stored(self, name):
        return self.api.get("podcliquesets", NAMESPACE, name)

    def create(self, name):
        manifest = self.manifests[name] = self.theme(self.rng, name)
        if self.crowd:
            self.crowd.adapt(manifest)
        self.say(f"{name} is {manifest['spec']}")
        if self.theme is sets.in_domain:
            self.replace_domain(name)
        self.apply(name)

    def apply(self, name):
        self.world.apply(copy(self.manifests[name]))

    def replace_domain(self, name):
        if self.api.get("computedomains", NAMESPACE, name):
            self.world.delete("computedomains", name)
        self.world.apply(compute_domain(name, sets.size_of(self.manifests[name])))

    def suspend(self, name, on):
        self.rules.excuse(uid(self.stored(name)))
        self.manifests[name]["spec"]["suspend"] = on
        self.apply(name)

    async def heal(self):
        """Takes away every cause of a wait, except that kubelets may still start nothing."""
        controllers = self.world.controllers
        controllers.refusing.clear()
        controllers.silent.clear()
        self.ban.hostnames.clear()
        controllers.wake()
        for node in self.api.all("nodes"):
            self.api.change("nodes", node, {"spec": {"unschedulable": None}})
        for each in self.api.all("resourcequotas"):
            self.api.delete("resourcequotas", each)
        for name, manifest in self.manifests.items():
            manifest["spec"].pop("suspend", None)
            manifest["spec"].get("updateStrategy", {}).pop("paused", None)
            manifest["spec"].get("updateStrategy", {}).pop("partition", None)
            self.apply(name)
        if self.has_domains:
            scaled = (wanted(self.world, self.stored(name)) or {} for name in self.manifests)
            pods = sum(map(sets.size_of, self.manifests.values()))
            for number in range(pods + max(pods, sum(sum(each.values()) for each in scaled))):
                self.add_node(f"spare{number}")
        elif self.crowd:
            self.crowd.make_room()
        else:
            self.add_node("spare", 20)
        for name in sorted(self.resized & self.manifests.keys()):
            await self._refound(name)

    async def _refound(self, name):
        """The documented remedy for a domain that no longer matches its pods."""
        self.suspend(name, True)
        await self.world.until(
            lambda: not members(self.world, self.stored(name)), 120, "Suspension leaves pods"
        )
        if self.theme is sets.in_domain:
            self.replace_domain(name)
        await asyncio.sleep(5)
        self.suspend(name, False)

    def finish_ranks(self):
        """Lets every rank that runs succeed."""
        for pod in self.world.pods() if self.theme is sets.training else ():
            if is_ready(pod):
                self.finish(pod)

    def finish(self, pod, phase="Succeeded"):
        conditions = [
            each for each in pod["status"].get("conditions", ()) if each["type"] != "Ready"
        ]
        self.say(f"{key(pod)[1]} has {phase.lower()}")
        self.api.change("pods", pod, {"status": {"phase": phase, "conditions": conditions}})
