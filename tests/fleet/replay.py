"""Runs a scenario on the real operator, and records what the API's objects show."""

import asyncio
import contextlib
import math
from collections import Counter, deque
from unittest import mock

from gangop.placement.admission import Denial
from gangop.placement.decision import Decision
from tests.builders import (
    clique,
    clique_set,
    is_gated,
    is_live,
    is_placeholder,
    is_ready,
    nominated,
    pin,
    pod_spec,
)
from tests.fleet.cluster import Cluster, node_name
from tests.fleet.scenario import NODE_GPUS, Outage, Record, Usage
from tests.simulator import clock
from tests.simulator.api import is_finished, uid
from tests.simulator.filters import GPU, asks
from tests.simulator.world import World

SPARE = "gangop.io/spare"
# If nothing is due and nothing runs for this long, the jobs that are left will never start.
STALL_SECONDS = 86400


def manifest(job, scenario):
    """It says nothing of the job's duration."""
    pod = pod_spec(
        job.pod_gpus, restartPolicy="Never", terminationGracePeriodSeconds=scenario.grace
    )
    recovery = {"nodeLostAfter": f"{scenario.lost_after}s"} if scenario.faults else {}
    recovery |= {"spares": job.spares} if job.spares else {}
    return clique_set(
        job.name,
        clique("w", job.pods, pod=pod),
        spec={"completion": {"cleanupAfter": "1m"}},
        **({"recovery": recovery} if recovery else {}),
    )


def replay(scenario, *, worded=False):
    """Unless it is `worded`, a waiting gang's message has no numbers, which saves most passes."""

    async def run():
        world = World(controllers=lambda api, _: Cluster(api, scenario))
        async with world.running():
            return await _Replay(world, scenario).run()

    unworded = mock.patch.object(Decision, "denial", lambda _: Denial("does not fit"))
    with contextlib.nullcontext() if worded else unworded:
        return clock.run(run())


class _Gang:
    """A job's progress. It works only while all its ranks are ready, and loses none of its work."""

    def __init__(self, job):
        self.job, self.left = job, job.duration
        self.pods, self.ends = {}, None
        self.running = self.bound = 0
        self.is_whole = False
        self.doomed = set()
        """The ranks that were bound when a fault struck. None of them will work again."""


class _Replay:
    def __init__(self, world, scenario):
        self._world, self._scenario, self._cluster = world, scenario, world.controllers
        self._loop, self._record = asyncio.get_running_loop(), Record()
        self._gangs, self._changed, self._woken = {}, set(), asyncio.Event()
        self._kept = {}
        """The node and the GPUs of each pod that is nominated or pinned, and not bound."""
        self._used = Counter()
        world.api.listeners.append(self._on_change)

    async def run(self):
        scenario, record, loop = self._scenario, self._record, self._loop
        pending = deque(scenario.jobs)
        for fault in scenario.faults:
            loop.call_at(fault.start, self._fail, node_name(fault.node))
            if fault.end < scenario.end:
                loop.call_at(fault.end, self._cluster.repair, node_name(fault.node))
        for moment in {job.submitted for job in pending} | {scenario.end} - {math.inf}:
            loop.call_at(moment + 1e-6, self._woken.set)
        while (pending or self._gangs) and loop.time() < scenario.end:
            assert not self._world.faults, self._world.faults[0]
            while self._changed:
                if gang := self._gangs.get(self._changed.pop()):
                    self._follow(gang)
            for job in record.arrivals(scenario, pending, loop.time()):
                self._gangs[job.name] = _Gang(job)
                self._world.apply(manifest(job, scenario))
            record.note(self._usage())
            self._woken.clear()
            if pending or self._gangs:
                await self._next_change(is_last=not pending and scenario.end == math.inf)
        record.note(self._usage())
        return record

    async def _next_change(self, is_last):
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(STALL_SECONDS):
                await self._woken.wait()
                return
        is_idle = not any(gang.is_whole for gang in self._gangs.values())
        assert not (is_last and is_idle), f"Jobs never start.\n{self._world.describe()}"

    def _on_change(self, plural, old, new):
        if plural == "nodes":
            self._woken.set()
        if plural != "pods":
            return
        for pod, sign in (old, -1), (new, 1):
            if pod and "nodeName" in pod["spec"] and not is_finished(pod):
                self._used[pod["spec"]["nodeName"]] += sign * asks(pod, GPU)
        pod = new or old
        self._kept.pop(uid(pod), None)
        is_unbound = new and is_live(new) and "nodeName" not in new["spec"]
        if is_unbound and (node := nominated(new) or (None if is_gated(new) else pin(new))):
            self._kept[uid(new)] = node, asks(new, GPU)
        owners = (each["name"] for each in pod["metadata"].get("ownerReferences", ()))
        if not is_placeholder(pod) and (gang := self._gangs.get(next(owners, None))):
            gang.pods.pop(uid(pod), None)
            if new and "nodeName" in new["spec"] and not is_finished(new):
                gang.pods[uid(new)] = new
            self._changed.add(gang.job.name)
        self._woken.set()

    def _alive(self, gang):
        return [p for p in gang.pods.values() if p["spec"]["nodeName"] not in self._cluster.down]

    def _follow(self, gang):
        job, now, alive = gang.job, self._loop.time(), self._alive(gang)
        ranks = [p for p in alive if is_live(p) and not _is_spare(p) and uid(p) not in gang.doomed]
        gang.is_whole = len(ranks) == job.pods
        runs = gang.is_whole and all(map(is_ready, ranks))
        gang.running = job.size * runs
        gang.bound = sum(asks(pod, GPU) for pod in alive) - job.size * gang.is_whole
        if gang.is_whole:
            self._record.started.setdefault(job.name, now)
        if outage := self._record.open_outage(job.name):
            outage.bound = (outage.bound or now) if gang.is_whole else None
            outage.running = now if runs else None
        if runs and not gang.ends and gang.left < math.inf:
            gang.ends = self._loop.call_later(gang.left, self._finish, gang)
        elif gang.ends and not runs:
            gang.ends.cancel()
            gang.left, gang.ends = gang.ends.when() - now, None

    def _finish(self, gang):
        del self._gangs[gang.job.name]
        for pod in gang.pods.values():
            if is_live(pod) and not _is_spare(pod):
                self._cluster.finish(pod)

    def _fail(self, node):
        for name, gang in self._gangs.items():
            ranks = [pod for pod in gang.pods.values() if not _is_spare(pod) and is_live(pod)]
            if any(pod["spec"]["nodeName"] == node for pod in ranks):
                gang.doomed.update(map(uid, ranks))
                if outage := self._record.open_outage(name):
                    outage.faults += 1
                else:
                    has_spare = any(_is_spare(p) and is_live(p) for p in self._alive(gang))
                    self._record.outages.append(Outage(name, self._loop.time(), has_spare))
        self._cluster.fail(node)

    def _usage(self):
        gangs, down, kept = self._gangs.values(), self._cluster.down, Counter()
        for node, gpus in self._kept.values():
            kept[node] += 0 if node in down else gpus
        return Usage(
            time=self._loop.time(),
            waiting=len(self._record.submitted) - len(self._record.started),
            capacity=(self._scenario.nodes - len(down)) * NODE_GPUS,
            running=sum(gang.running for gang in gangs),
            bound=sum(gang.bound for gang in gangs),
            reserved=sum(min(gpus, NODE_GPUS - self._used[node]) for node, gpus in kept.items()),
        )


def _is_spare(pod):
    return SPARE in pod["metadata"].get("labels", {})
