"""`make bench-largest`: the operator's start among 15,000 and 150,000 pods, with no API server.

One set of 1,000 pods comes up in the simulator. Copies of its objects and nodes, each copy in its
own namespace, are then listed to a new operator, in a process of its own.
"""

import asyncio
import multiprocessing
import re
import resource
import time
from collections import defaultdict
from datetime import UTC, datetime

import orjson

from gangop.kube.client import Client
from gangop.operator.process import main
from gangop.operator.process.manager import Manager
from gangop.planning.model import trace_context
from gangop.planning.model.snapshot import Config
from gangop.planning.status import write_delay
from tests.builders import clique, clique_set
from tests.simulator import clock
from tests.simulator.world import NAMESPACE, World

NODES, REPLICAS, PODS = 33, 50, 20
KINDS = "nodes podcliquesets controllerrevisions services podcliques podgangs pods"


async def converged():
    world = World(direct_launch=True)
    for number in range(NODES):
        world.add_node(f"{NAMESPACE}-{number}", 0)
    async with world.running():
        world.apply(clique_set("s", clique("w", PODS), replicas=REPLICAS))
        await world.until(world.is_converged)
        await asyncio.sleep(60)
    return {plural: orjson.dumps(world.api.all(plural)) for plural in KINDS.split()}, clock.now()


class Copies(Client):
    def __init__(self, objects, count):
        super().__init__(None)
        self._objects, self._count = objects, count
        self.events = defaultdict(asyncio.Queue)
        self.writes = asyncio.Queue()

    def copy(self, plural, number):
        text = self._objects.get(plural, b"[]").replace(NAMESPACE.encode(), b"n%d" % number)
        items = orjson.loads(re.sub(b'"uid":"', b'"uid":"%d-' % number, text))
        for gang in items if plural == "podgangs" else ():
            gang["status"]["traceId"] = trace_context.trace_id(gang["metadata"]["uid"], 1)
        return items

    async def pages(self, resource, namespace="", selectors=None):
        for number in range(self._count):
            items = self.copy(resource.plural, number)
            yield {"metadata": {"resourceVersion": "1"}, "items": items}

    async def watch(self, resource, *_):
        while True:
            yield await self.events[resource.plural].get()

    async def _once(self, method, path, *_):
        if method == "GET":
            return self.copy("podcliquesets", int(path.split("/")[5][1:]))[0]
        self.writes.put_nowait(path)
        return await asyncio.Future()


async def idle():
    spent = -1
    while time.process_time() - spent > 0.01:
        spent = time.process_time()
        await asyncio.sleep(0.5)


async def start(objects, now, count):
    client = Copies(objects, count)
    offset = now - datetime.now(UTC)
    manager = Manager(client, Config(direct_launch=True), lambda: datetime.now(UTC) + offset, 32)
    found, started = {}, time.process_time()
    tasks = [asyncio.create_task(job()) for job in manager.watches]
    await manager.cache.synced()
    found["seconds of CPU to fill the cache"] = -started + (started := time.process_time())
    tasks += [asyncio.create_task(job()) for job in manager.writers]
    await idle()
    found["seconds of CPU to plan every set"] = time.process_time() - started
    await asyncio.sleep(write_delay.AT_LEISURE.total_seconds() + 1)
    assert client.writes.empty(), client.writes.get_nowait()
    found["MB resident, at most"] = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    lost, started = [client.copy("pods", number)[0] for number in range(15)], time.process_time()
    for pod in lost:
        client.events["pods"].put_nowait({"type": "DELETED", "object": pod})
    await idle()
    assert client.writes.qsize() >= len(lost)
    found["ms of CPU from a lost pod to the first write"] = (
        (time.process_time() - started) * 1000 / len(lost)
    )
    return found


def measure(*arguments):
    main.tune_collector()
    return asyncio.run(start(*arguments))


if __name__ == "__main__":
    sample = clock.run(converged())
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        small, large = (pool.apply(measure, (*sample, count)) for count in (15, 150))
    print(f"{'':<48}{'15,000':>9}{'150,000':>9}{'ratio':>7}")
    for title, a in small.items():
        print(f"{title:<48}{a:9.1f}{large[title]:9.1f}" + (f"{large[title] / a:7.1f}" if a else ""))
