"""Nothing that the operator remembers outlives what it is about."""

import asyncio
import dataclasses
import re
from collections import Counter, deque
from collections.abc import Mapping

from gangop.kube.client import ApiError
from gangop.operator.process.manager import Manager
from gangop.operator.process.observers import Observers
from gangop.telemetry.outbox import SLACK, Outbox
from tests.builders import (
    claimer,
    clique,
    clique_set,
    compute_domain,
    group,
    pod_spec,
    quota,
    versioned,
)
from tests.simulator import clock
from tests.simulator.link import Link, Weather
from tests.simulator.world import World, simulated

# Caches with a limit of their own, which is far above what this test reaches.
CAPPED = re.compile(r"(cluster\._(capacities|changed)|_departed|metrics\._(states|writes))\b")


def sizes(**roots):
    """The entries of every container that gangop's objects lead to, by the path to it."""
    found, seen, todo = Counter(), set(), deque(roots.items())
    while todo:
        path, value = todo.popleft()
        if id(value) in seen:
            continue
        seen.add(id(value))
        if isinstance(value, Mapping | list | set | frozenset | deque | tuple):
            found[path] += len(value)
            inner = value.values() if isinstance(value, Mapping) else value
            todo += ((f"{path}[]", each) for each in inner)
        elif type(value).__module__.startswith("gangop."):
            fields = dataclasses.fields(value) if dataclasses.is_dataclass(value) else ()
            slots = (*getattr(value, "__slots__", ()), *(field.name for field in fields))
            for name in sorted({*getattr(value, "__dict__", ()), *slots}):
                todo.append((f"{path}.{name}", getattr(value, name, None)))
    return found


def refuse(plural, body):
    if plural == "pods" and body["metadata"]["name"].startswith("refused"):
        raise ApiError(403, "Forbidden", "not here")


async def cycle(world, number):
    """Every name is new, and sets are deleted in every kind of state."""
    namespace, nodes = f"team-{number}", [f"n{number}-{each}" for each in range(3)]
    for node in nodes:
        world.add_node(node, 2, plugin=4, rack=f"rack-{number}")

    def serving(version, replicas):
        pod = versioned(f"{number}.{version}", gpus=1)
        members = clique("a", 2, pod=pod, labels={"run": str(number)}), clique("b", 2, 1)
        groups = [group("g", ["b"], 2)]
        return clique_set(f"serving-{number}", *members, groups=groups, replicas=replicas)

    others = [
        clique_set(f"large-{number}", clique("a", 9, pod=pod_spec(gpus=4))),
        clique_set(f"refused-{number}", clique("a", 2)),
        clique_set(f"starting-{number}", clique("a")),
        clique_set(f"shared-{number}", clique("a", 3, gpuShare={"fraction": 0.5})),
        clique_set(f"parked-{number}", clique("a", 9, gpuShare={"fraction": 1})),
        claimer(f"quorum-{number}", 2),
    ]
    for body in compute_domain("rack", 2), quota(100), *others:
        world.apply(body, namespace)
    for version, replicas in (1, 1), (1, 2), (2, 2), (2, 1):
        world.apply(serving(version, replicas), namespace)
        await asyncio.sleep(30)
    assert len(world.ready("serving")) + len(world.ready("shared")) == 6 + 3
    world.api.delete("pods", world.pods("serving")[0], 0)
    for plural in "podcliquesets", "computedomains", "resourcequotas":
        for each in world.api.all(plural):
            world.api.delete(plural, each)
    await world.until(lambda: not world.api.all("pods") + world.api.all("gpureservations"))
    for plural in "resourceslices", "nodes":
        for each in world.api.all(plural):
            world.api.delete(plural, each)


@simulated
async def test_no_container_grows_as_sets_namespaces_and_nodes_come_and_go():
    world = World()
    world.api.admit = refuse
    world.controllers.starts = lambda pod: "starting" not in pod["metadata"]["name"]
    link = Link(world.api, Weather(0))
    manager = Manager(link, world.config, clock.now, 32)
    observers = Observers(link, "gangop-system", "traces", clock.now)
    outbox = Outbox(None, clock.now(), clock.now, manager.cache.gangs, lambda trace: True)
    manager.cache.gangs.on_change(outbox.on_gang)
    manager.cache.sets.on_change(outbox.on_set)
    jobs = *manager.watches, *manager.writers, *observers.jobs(manager)
    tasks, after = [asyncio.create_task(job()) for job in jobs], []
    try:
        for number in range(3):
            await cycle(world, number)
            await asyncio.sleep(2 * SLACK.total_seconds())
            outbox.mark_sent(outbox.batch())
            outbox.record()
            after.append(sizes(manager=manager, metrics=observers.metrics, outbox=outbox))
    finally:
        observers.close()
    assert not [task for task in tasks if task.done()]
    grown = [path for path in after[2] - after[0] if not CAPPED.search(path)]
    assert not grown, "\n".join(grown)
