"""The whole operator beside the stand-in, with lagging watches, lost replies and crashes."""

import pytest

from tests.autoscaler import BUFFER, REQUEST, TEMPLATE, Autoscaler
from tests.builders import gang
from tests.simulator import clock
from tests.simulator.world import World, simulated


def plural(kind):
    return f"{kind.lower()}s"


@pytest.mark.parametrize(("kind", "seed"), [(REQUEST, 1), (REQUEST, 2), (BUFFER, 3), (BUFFER, 4)])
@simulated
async def test_a_set_that_is_planned_in_parts_gets_its_nodes_and_leaves_no_request(kind, seed):
    world = World(seed, incremental_above=1)
    api = world.api
    api.tables[plural(kind)] = {}
    world.weather.brew(["pods", "podgangs", plural(kind), plural(TEMPLATE)], writes=60)

    def write(request, status):
        api.change(plural(kind), request, {"status": status})

    autoscaler = Autoscaler(lambda each: api.all(plural(each)), write, kinds=[kind])

    def all_run():
        autoscaler.loop(clock.now())
        for node in autoscaler.bought[len(api.all("nodes")) :][:1]:
            api.create("nodes", node)
        return len(world.ready()) == 6 and world.is_converged()

    async with world.running():
        world.apply(gang("s", 2, replicas=3))
        await world.until(all_run, 3600)
        world.weather.calm()
        await world.until(lambda: not api.all(plural(kind)) + api.all(plural(TEMPLATE)), 60)
        await world.until(lambda: all("readyAt" in asked for asked in records(api)), 60)
        assert len(autoscaler.bought) == 6


def records(api):
    return filter(None, (each["status"].get("nodeRequest") for each in api.all("podgangs")))
