"""Shares of GPUs under lag, lost writes and crashes."""

import asyncio
import random

import pytest
from hypothesis import settings

from gangop.planning.model.share_requests import HolderSettings
from tests.builders import (
    clique,
    clique_set,
    is_live,
    pod_spec,
    uids,
)
from tests.planning.gpu_sharing.helpers import FOREIGN, both_ways, cluster, share, sharing, start
from tests.simulator import clock
from tests.simulator.api import key
from tests.simulator.share_rules import reservation_of


async def race(holders, crash):
    """Returns the numbers of the writes that were for a reservation."""
    async with cluster(1, holders=holders) as world:
        world.weather.crashes, numbers = {crash}, set()

        def note(plural, old, new):
            ours = plural in ("gpureservations", "resourceclaims") or reservation_of(new or old)
            numbers.update([world.weather.writes] if ours and world.api.actor == "gangop" else [])

        world.observe(note)
        await start(world, sharing("a"), sharing("b"))
        stays = uids(world.pods("b-"))
        world.apply(sharing("c"))
        await asyncio.sleep(20)
        assert len(world.holders()) == 2
        world.delete("podcliquesets", "a")
        await asyncio.sleep(20)
        assert len(world.ready()) == 2
        assert stays < uids(world.ready())
        (holder,) = world.holders()
        world.delete("pods", key(holder)[1])
        await asyncio.sleep(90)
        assert len(uids(world.ready()) - stays) == 2
        world.rules.check_at_rest()
        assert world.starts == (2 if crash else 1)
        return sorted(numbers)


THOROUGH = settings().max_examples > 100


@both_ways
def test_the_race_and_the_cascade_survive_a_crash_at_any_write(holders):
    numbers = clock.run(race(holders, None))
    assert len(numbers) >= 10, "too few writes to crash at"
    for number in numbers[:: 1 if THOROUGH else 3]:
        clock.run(race(holders, (number, True)))


def any_set(rng, name):
    members = [share("a", rng.choice([0.1, 0.5, 0.5, 0.7, 1, "20Gi"]), rng.randint(1, 3), 1)]
    members += rng.choice([[], [], [share("b", 0.6)], [clique("c", pod=pod_spec(gpus=1))]])
    return clique_set(name, *members, replicas=rng.choice([1, 1, 2]))


def disturb(world, rng):
    api, namespace, name = world.api, rng.choice(["x", "x", "y"]), rng.choice("stu")
    owner, pods = api.get("podcliquesets", namespace, name), api.all("pods")
    match rng.randrange(9):
        case 0 | 1 | 2 if not owner:
            world.apply(any_set(rng, name), namespace)
        case 0 | 1:
            api.delete("podcliquesets", owner)
        case 2 | 3 if owner:
            spec = any_set(rng, name)["spec"]
            spec["template"]["cliques"][1:] = owner["spec"]["template"]["cliques"][1:]
            world.apply(owner | {"spec": spec}, namespace)
        case 4 | 5 if pods:
            api.delete("pods", rng.choice(pods), rng.choice([None, None, 0]))
        case 6 if live := list(filter(is_live, pods)):
            api.change("pods", rng.choice(live), {"status": {"phase": "Failed"}})
        case 7 if api.all("gpureservations") and rng.random() < 0.3:
            api.delete("gpureservations", rng.choice(api.all("gpureservations")))
        case 8:
            world.link.crashed.set()


async def schedule(seed):
    rng = random.Random(seed)
    holders = rng.choice([HolderSettings(), FOREIGN])
    async with cluster(holders=holders, seed=seed) as world:
        for number in range(rng.randint(1, 3)):
            # Under another scheduler, gangop's whole GPUs are on nodes of their own.
            world.add_node(f"n{number}", plugin=rng.randint(0, not holders.is_foreign))
        world.weather.brew(
            ["pods", "gpureservations", "resourceclaims", "podgangs", "podcliquesets"]
        )
        for _ in range(14):
            await asyncio.sleep(rng.choice([0.01, 0.1, 1, 3, 3, 10]))
            disturb(world, rng)
        world.weather.calm()
        world.add_node("roomy", 60)
        world.add_node("plugin", 0, plugin=20)
        await asyncio.sleep(10)
        await world.until(world.is_converged)
        await asyncio.sleep(90)
        await world.until(world.is_converged)
        await world.assert_quiet()
        world.rules.check_at_rest()
        fractions = [pod for pod in world.pods() if "-c-" not in key(pod)[1]]
        assert bool(fractions) == bool(world.api.all("podcliquesets"))
        assert all(map(reservation_of, fractions))
        for owner in world.api.all("podcliquesets"):
            world.api.delete("podcliquesets", owner)
        await asyncio.sleep(60)
        assert not [p for p in ("pods", "gpureservations", "resourceclaims") if world.api.all(p)]


@pytest.mark.parametrize("seed", range(20))
def test_the_ten_invariants_hold_under_lag_loss_and_crashes(seed):
    clock.run(schedule(seed))
