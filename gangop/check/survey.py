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
from gangop.planning.model import records
from gangop.planning.model.snapshot import Config

# A new set's plan does not depend on other sets' objects of these kinds.
_UNNEEDED = (resources.CRDS.kind, resources.AUTOSCALERS.kind, resources.POD_TEMPLATES.kind)
_FOR_NODES = resources.PROVISIONING_REQUESTS, resources.CAPACITY_BUFFERS


async def survey(client: Client, namespaces: Collection[str]) -> World:
    kinds = {kind: each.resource for kind, each in Cache(client, Config()).informers.items()}
    for unread in records.KAI_SCHEMA, *(each.queues.name for each in backends.ALL if each.queues):
        del kinds[unread]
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
        # Of another scheduler's or an autoscaler's API, only its presence matters.
        of_scheduler = kind != resource.kind and resource not in resources.DEVICE_TAINT_RULES
        if of_scheduler or resource in _FOR_NODES:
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
    grows = any(each.kind not in unserved for each in _FOR_NODES)
    return World(
        objects, frozenset(seen), frozenset(seen | nearby), frozenset(unserved), grows=grows
    )
