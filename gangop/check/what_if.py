"""Plans a set that exists as if some objects had changed, to see whether a remedy would work."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from datetime import datetime

from gangop.api import crds, names
from gangop.api.schema import Json
from gangop.api.status import DENIED
from gangop.check.simulation import Simulation
from gangop.check.world import LOAD, Key, World
from gangop.manifests.documents import dig
from gangop.planning.model.snapshot import Config

# Planning more than this would keep a user waiting.
MOST_PODS = 2000
# First at once, then past the wait before a move, and then past the longest backoff.
_STEPS_IN_SECONDS = 0, 35, 300


def outcomes(
    world: World, config: Config, now: datetime, key: Key, changes: Mapping[Key, Json | None]
) -> Iterator[Mapping[Key, Json]]:
    """All objects, each time that the planner has come to rest. Nothing, if it cannot be run.

    A change is the fields to set in an object's spec, or None to delete the object.
    """
    sets = {each: body for each, body in world.objects.items() if each[0] == crds.SET.name}
    # Capacity that is freed goes to whichever set is first in the queue.
    keys = [k for k, body in sets.items() if k == key or dig(body, "status", "reason") in DENIED]
    pods = sum(dig(sets[each], "status", "pods") or 0 for each in keys)
    if key not in sets or pods > MOST_PODS or not world.seen >= {"Node", crds.SET.name, *LOAD}:
        return
    world = _changed(world, changes)
    simulation = Simulation(world, config, _priorities(world), now)
    for seconds in _STEPS_IN_SECONDS:
        simulation.wait(seconds)
        simulation.run([each for each in keys if each in world.objects])
        yield simulation.objects


def _changed(world: World, changes: Mapping[Key, Json | None]) -> World:
    objects, gone = dict(world.objects), set[str]()
    for key, fields in changes.items():
        if (body := objects.get(key)) and fields is None:
            gone.add(body["metadata"]["uid"])
        elif body and fields:
            meta = body["metadata"] | {"generation": body["metadata"].get("generation", 0) + 1}
            objects[key] = body | {"metadata": meta, "spec": body.get("spec", {}) | fields}
    # A rehearsal has no kubelets to end the pods that are terminating.
    pods = (body["metadata"] for key, body in objects.items() if key[0] == "Pod")
    gone |= {meta["uid"] for meta in pods if "deletionTimestamp" in meta}
    for key, body in objects.items():
        if key[0] == "ComputeDomain":  # Its pods are owners too, and it outlasts any one of them.
            owners = [o for o in body["metadata"].get("ownerReferences", ()) if o["kind"] != "Pod"]
            objects[key] = body | {"metadata": body["metadata"] | {"ownerReferences": owners}}
    return replace(world, objects=objects).without_sets(gone)


def _priorities(world: World) -> dict[tuple[str, ...], Json]:
    """What the API server would make of each clique's priorityClassName."""
    found: dict[tuple[str, ...], Json] = {}
    for (kind, namespace, _), body in world.objects.items():
        labels = body["metadata"].get("labels") or {}
        if kind == "Pod" and names.SET in labels and names.CLIQUE in labels:
            own = {k: v for k, v in body["spec"].items() if k in ("priority", "preemptionPolicy")}
            found[namespace, labels[names.SET], labels[names.CLIQUE]] = own
    return found
