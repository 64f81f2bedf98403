"""What an API server answers around a restart is no refusal."""

import pytest

from gangop.kube.client import ApiError
from tests.builders import clique, clique_set, uids
from tests.rig import both_paths
from tests.simulator.world import World, simulated

NO_ROLES = 'pods is forbidden: User "gangop" cannot create resource "pods" in API group ""'
NO_PLUGINS = 'pods "x" is forbidden: not yet ready to handle request'


@both_paths
@pytest.mark.parametrize(
    "answers",
    [
        [(403, NO_ROLES)] * 2,
        [(403, NO_PLUGINS)] * 2,
        [(0, "no answer")] * 4 + [(403, NO_ROLES)] * 2,
        [(502, "bad gateway")] * 5,
        [(503, "the server is shutting down")] * 5,
    ],
    ids=["roles", "plugins", "roles-at-the-last-try", "502", "503"],
)
@simulated
async def test_a_server_that_is_not_ready_has_not_refused_a_gang(answers, direct_launch):
    world, answers, made = World(direct_launch=direct_launch), list(answers), []
    world.add_node("n")

    def admit(plural, body):
        if plural == "pods" and answers and body["spec"]["hostname"] == "s-0-a-2":
            status, message = answers.pop(0)
            raise ApiError(status, "", message)

    world.api.admit = admit
    world.observe(lambda plural, old, new: plural == "pods" and not old and made.append(new))
    async with world.running():
        world.apply(clique_set("s", clique("a", 3)))
        await world.until(world.is_converged, 60)
    assert not answers
    assert uids(made) == uids(world.pods())
