"""The annotations that give a simulated node its DRA devices, and what they have in common."""

import time
from collections.abc import Hashable
from typing import TypeVar

from gangop.kube import resources
from gangop.kube.client import MERGE_PATCH
from gangop.kube.resources import Json
from gangop.kube.store import key_of
from gangop.kube.workqueue import WorkQueue
from gangop.sandbox.world import World, timestamp

K = TypeVar("K", bound=Hashable)
# Devices as a claim's allocation lists them, each with the types of the conditions that it meets.
Met = list[tuple[Json, list[str]]]

PREFIX = "sandbox.gangop.io/"
GPU_DRIVER, NIC_DRIVER = "gpu.nvidia.com", "dra.net"
GANG_READY = "gangop.io/gang-ready"


def knob(holder: Json | None, name: str) -> str:
    """The value of one of the sandbox's annotations, or nothing."""
    return str(holder["metadata"].get("annotations", {}).get(PREFIX + name, "")) if holder else ""


def items(node: Json, name: str) -> list[str]:
    return [each.strip() for each in knob(node, name).split(",") if each.strip()]


def number(node: Json | None, name: str, default: float = 0.0) -> float:
    try:
        return max(0.0, min(float(knob(node, name)), 1e6))
    except ValueError:
        return default


def device_class(name: str, expression: str) -> Json:
    spec = {"selectors": [{"cel": {"expression": expression}}]}
    return resources.DEVICE_CLASSES.manifest(name, spec=spec)


async def publish(world: World, name: str, spec: Json, devices: list[Json]) -> None:
    """Keeps the one slice of a pool of that name. With no devices there is none."""
    stored = world.slices.get("", name)
    if stored and not devices:
        await world.delete(resources.RESOURCE_SLICES, stored)
        world.slices.deleted("", name, stored["metadata"]["uid"])
    elif devices and (stored is None or stored["spec"]["devices"] != devices):
        generation = stored["spec"]["pool"]["generation"] + 1 if stored else 1
        pool = {"name": name, "generation": generation, "resourceSliceCount": 1}
        spec = spec | {"pool": pool, "devices": devices}
        body = resources.RESOURCE_SLICES.manifest(name, spec=spec)
        if stored:
            path = resources.RESOURCE_SLICES.path(name=name)
            world.slices.observed(await world.client.patch(path, body, MERGE_PATCH))
        else:
            world.slices.observed(await world.client.create(resources.RESOURCE_SLICES, body))


def _allocation(claim: Json) -> Json:
    return claim.get("status", {}).get("allocation") or {}


def results(claim: Json) -> list[Json]:
    return _allocation(claim).get("devices", {}).get("results") or []


def node_of(world: World, claim: Json) -> Json | None:
    terms = _allocation(claim).get("nodeSelector", {}).get("nodeSelectorTerms", ())
    fields = (field for term in terms for field in term.get("matchFields", ()))
    return next((world.nodes.get("", field["values"][0]) for field in fields), None)


async def report(world: World, claim: Json, manager: str, met: Met) -> None:
    """Sets conditions on devices, under the driver's own field manager."""
    have = {
        (each["pool"], each["device"], condition["type"])
        for each in claim["status"].get("devices") or ()
        for condition in each.get("conditions") or ()
    }
    if all((each["pool"], each["device"], kind) in have for each, kinds in met for kind in kinds):
        return
    true = {"status": "True", "reason": "Simulated", "message": ""}
    true["lastTransitionTime"] = timestamp()
    devices = [
        {key: each[key] for key in ("driver", "pool", "device")}
        | {"conditions": [true | {"type": kind} for kind in kinds]}
        for each, kinds in met
    ]
    body = resources.CLAIMS.manifest(claim["metadata"]["name"], status={"devices": devices})
    body["metadata"]["resourceVersion"] = claim["metadata"]["resourceVersion"]
    path = resources.CLAIMS.path(*key_of(claim), "status")
    world.claims.observed(await world.client.apply(path, body, manager))


class Delays:
    def __init__(self) -> None:
        self._since: dict[Hashable, float] = {}

    def has_passed(self, what: Hashable, seconds: float, queue: WorkQueue[K], key: K) -> bool:
        """Counted from the first time that it is asked about."""
        left = self._since.setdefault(what, time.monotonic()) + seconds - time.monotonic()
        if left > 0:
            queue.add_after(key, left)
        return left <= 0

    def forget(self, what: Hashable) -> None:
        self._since.pop(what, None)
