"""A bad set in another namespace, beside which a good one must start at once."""

import asyncio

from gangop.kube.client import ApiError
from tests.builders import clique, clique_set, pod_spec
from tests.simulator.api import parse

NAMESPACE = "neighbour"
WEBHOOK_SECONDS, PATIENCE_SECONDS = 30, 10


async def check_isolation(world, rng):
    flaw = rng.choice(["invalid", "refused", "slow", "slow", "huge"])

    async def webhook(method, path, body):
        if (method, *parse(path)[:2]) != ("POST", "pods", NAMESPACE):
            return
        if body["metadata"]["name"].startswith("bad-") and flaw == "refused":
            raise ApiError(403, "Forbidden", "denied by a policy")
        if body["metadata"]["name"].startswith("bad-") and flaw == "slow":
            await asyncio.sleep(WEBHOOK_SECONDS)
            raise ApiError(500, "InternalError", "failed calling a webhook")

    world.taps.append(webhook)
    fields = {"invalid": {"nodeName": "n0"}, "huge": {"gpus": 999}}.get(flaw, {})
    world.apply(clique_set("bad", clique("a", pod=pod_spec(**fields))), NAMESPACE)
    await asyncio.sleep(1)
    world.apply(clique_set("good", clique("a")), NAMESPACE)
    await world.until(
        lambda: any("nodeName" in pod["spec"] for pod in world.pods("good-")),
        PATIENCE_SECONDS,
        f"Invariant 8: a set that is {flaw} holds another up",
    )
    for name in "bad", "good":
        world.delete("podcliquesets", name, NAMESPACE)
    world.taps.remove(webhook)
    await asyncio.sleep(WEBHOOK_SECONDS)
