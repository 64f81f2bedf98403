"""Reads what the operator would see of a cluster, as far as this user may."""

import asyncio
from collections.abc import Collection

from gangop import backends
from gangop.api import crds
from gangop.check.world import World, key_of
from gangop.kube import resources
from gangop.kube.client import ApiError, Client
from gangop.kube.resources import Resource
from gangop.operator.cache.cache import Cache
from gangop.planning.model.snapshot import Config

# A new set's plan does not depend on other sets' objects of these kinds.
_UNNEEDED = (resources.CRDS.kind, resources.AUTOSCALERS.kind)


async def survey(client: Client, namespaces: Collection[str]) -> World:
    kinds = {kind: each.resource for kind, each in Cache(client, Config()).informers.items()}
    kinds[backends.KUEUE.api.name] = Resource(*backends.KUEUE.api)
    objects, seen, nearby, unserved = {}, set[str](), set[str](), set[str]()

    async def read(kind: str, resource: Resource, namespace: str = "") -> bool:
        try:
            found = await client.items(resource, namespace)
        except ApiError as error:
            if error.status not in (403, 404):
                raise
            unserved.update([kind] if error.status == 404 else [])
            return error.status == 404
        for body in found:
            body["metadata"].pop("managedFields", None)
            objects[key_of(kind, body)] = body
        return True

    async def look(kind: str, resource: Resource) -> None:
        # Of another scheduler's API, only its presence matters.
        if kind != resource.kind and resource not in resources.DEVICE_TAINT_RULES:
            try:
                listed = await client.request("GET", f"/apis/{resource.api_version}")
                served = any(each["name"] == resource.plural for each in listed["resources"])
            except ApiError as error:
                served = error.status != 404
            unserved.update([] if served else [kind])
        elif await read(kind, resource):
            seen.add(kind)
        elif resource.namespaced and all([await read(kind, resource, n) for n in namespaces]):
            nearby.add(kind)

    await asyncio.gather(*(look(*each) for each in kinds.items() if each[0] not in _UNNEEDED))
    if crds.SET.name in unserved:  # Installing gangop will bring them all.
        unserved.discard(crds.RESERVATION.name)
    return World(objects, frozenset(seen), frozenset(seen | nearby), frozenset(unserved))
