"""One seeded run: faults, then calm, then room for all, then rest, then deletion.

One seed in five is instead a service that runs, and suffers a single fault.
"""

import asyncio
import hashlib
import random

import orjson

from tests.simulator import clock, disturbances, neighbour, rest, scaling, sets
from tests.simulator.history import now
from tests.simulator.journal import Journal
from tests.simulator.service_faults import FAULTS
from tests.simulator.services import Service
from tests.simulator.stage import Stage
from tests.simulator.world import World

WATCHES = (
    *("pods", "podgangs", "podcliquesets", "podcliques", "podcliquescalinggroups", "services"),
    *("controllerrevisions", "nodes", "resourceslices", "resourceclaims", "resourcequotas"),
    *("resourceclaimtemplates", "computedomains", "gpureservations", "poddisruptionbudgets"),
)


def run(seed, verbose=False):
    """Raises at the first broken rule. Returns a digest of every change, and what was reached."""
    world = clock.run((_single_fault if fault_of(seed) else _schedule)(seed, verbose))
    changes = orjson.dumps(world.api.logs, option=orjson.OPT_SORT_KEYS)
    return hashlib.sha256(changes).hexdigest()[:12], world.reached


def fault_of(seed):
    """None, unless the seed is a service's."""
    return FAULTS[seed // 5 % len(FAULTS)] if seed % 5 == 4 else None


def theme_of(seed):
    return Service if fault_of(seed) else random.Random(f"schedule {seed}").choice(sets.THEMES)


async def _single_fault(seed, verbose):
    rng, fault = random.Random(f"service {seed}"), fault_of(seed)
    large = rng.random() < 0.3
    config = {"direct_launch": rng.random() < 0.8} | ({"incremental_above": 0} if large else {})
    world = World(seed, **config)
    stage = Stage(world, Service, rng)
    world.weather.lag = {kind: rng.choice([0, 0, 0.05, 0.5]) for kind in WATCHES}
    if verbose:
        stage.say = Journal(world).say
        stage.say(f"{fault.__name__}, {config}, {world.weather.lag}")
    service = Service(stage)
    with scaling.budgets(world, large):
        async with world.running():
            await fault(service)
            await service.come_to_rest()
    world.reached.add("a service that outlasts a fault")
    return world


async def _schedule(seed, verbose):
    rng = random.Random(f"schedule {seed}")
    theme = rng.choice(sets.THEMES)
    large = theme is sets.fleet or rng.random() < 0.5
    config = {"direct_launch": rng.random() < 0.8} | ({"incremental_above": 0} if large else {})
    shrunk = large and rng.random() < 0.6
    world = World(seed, **config)
    stage = Stage(world, theme, rng)
    world.weather.brew(WATCHES, writes=60)
    world.limit_writes(10_000)
    if verbose:
        stage.say = Journal(world).say
        stage.say(f"{theme.__name__}, {config}, {shrunk=}, {vars(world.weather)}")
    if rng.random() < 0.25 and not stage.crowd:
        world.controllers.starts = lambda pod: False
    with scaling.budgets(world, shrunk):
        async with world.running():
            await _storm(stage)
            await _calm(stage)
            await _converge(stage)
            await rest.check_quiet(world, stage.rules.history)
            if stage.shares:
                stage.shares.check_at_rest()
            await _clear(stage)
    return world


async def _storm(stage):
    await stage.build()
    for _ in range(stage.rng.randint(0, 3) if stage.crowd else stage.rng.randint(2, 5)):
        await asyncio.sleep(stage.rng.choice([0.02, 0.1, 0.5, 2, 5, 12]))
        disturbances.disturb(stage)
    await asyncio.sleep(stage.rng.choice([0.1, 3, 10]))


async def _calm(stage):
    """The operator is left in peace, in a cluster that may still be short of room."""
    world, history, since = stage.world, stage.rules.history, now()
    stage.say("The faults stop")
    world.weather.calm()
    await asyncio.sleep(sets.SCHEDULING_TIMEOUT + rest.SETTLE_SECONDS + 1)
    assert not world.faults, world.faults[0]
    late = list(rest.overdue(world, history, since))
    assert not late, f"Invariant 2: {late} are not rolled back\n{world.describe()}"
    await world.until(
        lambda: not any(rest.unexplained(world, history)), 10, "Invariant 7: a wait is silent"
    )
    await stage.rules.holds.check_at_rest()


async def _converge(stage):
    world = stage.world
    stage.say("The cluster heals")
    await stage.heal()
    if stage.rng.random() < 0.08:
        await neighbour.check_isolation(world, stage.rng)
    if not world.controllers.starts(None):
        await asyncio.sleep(5)
        await rest.check_gates_lift(world)
    world.controllers.starts = lambda pod: True
    world.controllers.wake()

    def converged():
        stage.finish_ranks()
        return all(rest.has_converged(world, each) for each in world.api.all("podcliquesets"))

    # Twice, as a holder that is let go or a surge that ends comes after the first sight of it.
    for _ in range(2):
        await world.until(converged, 900, "It does not converge")
        await asyncio.sleep(rest.SETTLE_SECONDS)
    assert converged(), f"It does not stay converged.\n{world.describe()}"
    stage.rules.holds.check_at_the_end()
    stage.rules.preemptions.check_packs()


async def _clear(stage):
    stage.say("The sets are deleted")
    for plural in "podcliquesets", "computedomains":
        for each in stage.api.all(plural):
            if "ownerReferences" not in each["metadata"]:
                stage.api.delete(plural, each)
    if stage.crowd:
        stage.crowd.leave()
    await asyncio.sleep(90)
    left = rest.leftovers(stage.world)
    assert not left, f"Deletion leaves {left}"
