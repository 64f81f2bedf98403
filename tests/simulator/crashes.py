"""Fixed scenarios, run with a crash at each write in turn. All must end as the clean run does."""

import asyncio
import random

from tests.builders import (
    clique,
    clique_set,
    compute_domain,
    gang,
    group,
    is_ready,
    pod_spec,
    version_of,
    versioned,
)
from tests.simulator import clock, disturbances, rest, sets
from tests.simulator.api import key, uid
from tests.simulator.history import label
from tests.simulator.stage import Stage
from tests.simulator.world import World


async def _settle(stage, *names):
    await asyncio.sleep(0.5)
    await stage.world.until(
        lambda: all(rest.has_converged(stage.world, stage.stored(name)) for name in names), 300
    )


async def _start(stage, manifest):
    name = manifest["metadata"]["name"]
    stage.manifests[name] = manifest
    stage.apply(name)
    await _settle(stage, name)


async def launch(stage):
    """A base gang, a scaled gang and surplus, which a blocking domain needs all of."""
    pod = versioned(1, claims=["rack"])
    stage.world.apply(compute_domain("rack", 4))
    cliques = clique("a", 2, 1, pod=pod), clique("b", pod=pod)
    await _start(stage, clique_set("s", *cliques, groups=[group("g", ["b"], 2)]))


async def rollout(stage):
    await _start(stage, clique_set("s", clique("a", 2, 1, pod=versioned(1))))
    disturbances.roll(stage, "s")
    await _settle(stage, "s")


async def preemption(stage):
    await _start(stage, gang("s", 3))
    await _start(stage, gang("t", 2, priorityClassName="p10"))
    await asyncio.sleep(10)
    stage.world.delete("podcliquesets", "t")
    await _settle(stage, "s")


async def training(stage):
    """A rank fails, the gang restarts, and then it finishes."""
    ranks = clique("a", 2, pod=pod_spec(gpus=4, restartPolicy="Never"))
    world = stage.world
    world.apply(clique_set("s", ranks, spec={"completion": {}}))
    await world.until(lambda: len(world.ready()) == 2)
    await asyncio.sleep(10)
    stage.finish(world.pods("s-0-a-0")[0], "Failed")
    await world.until(lambda: [label(pod, "attempt") for pod in world.ready()] == ["2", "2"])
    stage.rules.excuse(uid(stage.stored("s")))
    for pod in world.pods():
        stage.finish(pod)
    await _settle(stage, "s")


async def devices(stage):
    await _start(stage, sets.attached(random.Random(1), "s"))


async def shares(stage):
    fractions = clique("a", 2, pod=versioned(1, gpus=0), gpuShare={"fraction": 0.5})
    await _start(stage, clique_set("s", fractions))


async def direct(stage):
    """Two replicas whose pods are created ungated, and which are planned apart."""
    await _start(stage, clique_set("s", clique("a", 3, pod=versioned(1, gpus=2)), replicas=2))


SCENARIOS = {
    each.__name__: each for each in (launch, direct, rollout, preemption, training, devices, shares)
}
_THEMES = {devices: sets.attached, shares: sets.sharing}


async def _outcome(scenario, crash, direct_launch):
    world = World(direct_launch=direct_launch, incremental_above=0)
    world.weather.crashes = {crash}
    stage = Stage(world, _THEMES.get(scenario), random.Random(1))
    for number in range(4):
        stage.add_node(f"n{number}")
    async with world.running():
        await scenario(stage)
        await asyncio.sleep(rest.SETTLE_SECONDS)
    pods = {
        pod["spec"]["hostname"]: (label(pod, "attempt"), version_of(pod), is_ready(pod))
        for pod in world.pods()
    }
    gangs = {
        key(each)[1]: (
            each["status"]["phase"],
            each["spec"]["attempt"],
            each["spec"].get("restarts"),
        )
        for each in world.api.all("podgangs")
    }
    kept = sorted(
        name for name in rest.leftovers(world) if name[0] not in ("pods", "resourceclaims")
    )
    return world.weather.writes, (pods, gangs, kept, stage.rules.history.tally)


def sweep(name, stride=1, direct_launch=True):
    """Returns the number of crashes that it tried."""
    scenario = SCENARIOS[name]
    writes, clean = clock.run(_outcome(scenario, None, direct_launch))
    crashes = [(number, stored) for number in range(1, writes + 1) for stored in (False, True)]
    for crash in crashes[::stride]:
        when = f"{name}, with a crash {'after' if crash[1] else 'before'} write {crash[0]}"
        try:
            _, disturbed = clock.run(_outcome(scenario, crash, direct_launch))
        except AssertionError as error:
            raise AssertionError(f"{when}: {error}") from error
        assert disturbed == clean, f"{when}, ends as\n{disturbed}\nand not as\n{clean}"
    return len(crashes[::stride])
