"""Reads what the reports need, as far as the user may."""

import asyncio
import contextlib
import dataclasses
from collections.abc import AsyncIterator, Collection, Iterable, Mapping
from datetime import UTC, datetime

import click

from gangop.api import names
from gangop.cli.options import Target
from gangop.kube import resources
from gangop.kube.client import ApiError, Client
from gangop.kube.resources import Json, Resource
from gangop.kube.store import key_of
from gangop.operator.process import suspect_record
from gangop.operator.process.lease_namespace import installed_in
from gangop.planning.scheduling.suspect_nodes import Suspect
from gangop.reports.objects import label, name_of
from gangop.reports.rights import Listing, Reach
from gangop.reports.scene import BOUND_PODS, LEASE, Scene
from gangop.reports.words import listed

SETS = Resource(names.API_VERSION, "PodCliqueSet", "podcliquesets")
GANGS = Resource(names.API_VERSION, "PodGang", "podgangs")
RESERVATIONS = Resource(names.API_VERSION, "GPUReservation", "gpureservations")
BINDINGS = Resource(
    names.API_VERSION, "ClusterTopologyBinding", "clustertopologybindings", namespaced=False
)
PRIORITY_CLASSES = Resource(
    "scheduling.k8s.io/v1", "PriorityClass", "priorityclasses", namespaced=False
)
# What `gangop explain` reads around a set, as the cause of a wait may be in any of them.
SURROUNDINGS = (
    *(resources.PODS, resources.NODES, resources.EVENTS, resources.QUOTAS, resources.REVISIONS),
    *(resources.CLAIMS, resources.CLAIM_TEMPLATES, resources.VOLUME_CLAIMS),
    *(resources.DEVICE_CLASSES, resources.COMPUTE_DOMAINS, RESERVATIONS, BINDINGS),
)

# A Lease that runs out makes no event, so a watching command reads again after this long.
LONGEST_QUIET_SECONDS = 10
LEAST_PAUSE_SECONDS = 0.25
POLL_SECONDS = 2
_BOUND = "spec.nodeName!=,status.phase!=Succeeded,status.phase!=Failed"
_NOT_INSTALLED = "The cluster has no PodCliqueSet API. Install gangop there first."
Selectors = Mapping[str, str]


def require_sets(
    wanted: Collection[str], owners: Iterable[Json], namespace: str, target: Target
) -> None:
    there = (each for each in owners if namespace in ("", each["metadata"]["namespace"]))
    if missing := set(wanted) - set(map(name_of, there)):
        where = f"the namespace {namespace}" if namespace else "any namespace"
        raise click.ClickException(
            f"There is no PodCliqueSet {listed(sorted(missing))} in {where}. "
            f"`{target.command('gangop', 'status', '-A')}` lists them all."
        )


class Reader:
    def __init__(self, client: Client, namespace: str, target: Target) -> None:
        """With no namespace, it reads them all."""
        self._client, self.namespace, self.target = client, namespace, target
        self._versions: dict[Resource, tuple[str, Selectors, str]] = {}
        self._home = target.operator_namespace

    async def scenes(self, wanted: Collection[str] = (), *kinds: Resource) -> list[Scene]:
        """The sets, or all, each with its children of these kinds."""
        only = next(iter(wanted)) if len(wanted) == 1 else None
        own = {"labelSelector": f"{names.SET}={only}" if only else names.SET}
        owners = await self._sets(wanted, only)
        lease, *lists = await asyncio.gather(
            self.lease(), *(self.if_allowed(kind, self.namespace, own) for kind in kinds)
        )
        found: dict[tuple[str, str, str], list[Json]] = {}
        for kind, items in zip(kinds, lists, strict=True):
            for each in items or ():
                key = each["metadata"]["namespace"], label(each, names.SET), kind.kind
                found.setdefault(key, []).append(each)
        allowed = [k.kind for k, items in zip(kinds, lists, strict=True) if items is not None]
        home, scenes = self._home or names.SYSTEM_NAMESPACE, []
        for owner in owners:
            objects = {kind: found.get((*key_of(owner), kind), []) for kind in allowed}
            if lease is not None:
                objects["Lease"] = lease
            scenes.append(Scene(owner, datetime.now(UTC), objects, home, self.target.flags))
        return scenes

    async def scene(self, name: str, *kinds: Resource) -> Scene:
        return (await self.scenes([name], *kinds))[0]

    async def around(self, scene: Scene, *kinds: Resource, bound_pods: bool = False) -> Scene:
        """Adds all the objects of these kinds that are in the set's namespace, or in none."""
        only = {resources.EVENTS: {"fieldSelector": "type=Warning"}}
        jobs = {k.kind: self.if_allowed(k, scene.namespace, only.get(k, {})) for k in kinds}
        if bound_pods:
            jobs[BOUND_PODS] = self.if_allowed(resources.PODS, "", {"fieldSelector": _BOUND})
        lists = zip(jobs, await asyncio.gather(*jobs.values()), strict=True)
        more = {kind: items for kind, items in lists if items is not None}
        return dataclasses.replace(scene, objects={**scene.objects, **more})

    async def widely(self, kinds: Mapping[str, Resource]) -> dict[str, Listing]:
        """Each kind in the whole cluster, or failing that in the namespace, or not at all."""
        found = await asyncio.gather(*map(self._widely, kinds.values()))
        return dict(zip(kinds, found, strict=True))

    async def _widely(self, kind: Resource) -> Listing:
        nearby = [self.namespace] if kind.namespaced and self.namespace else []
        for namespace in "", *nearby:
            try:
                items = await self._list(kind, namespace, {})
            except ApiError as error:
                if kind == SETS and error.status == 404:
                    raise click.ClickException(_NOT_INSTALLED) from error
                is_vital = kind in (SETS, GANGS) and (bool(namespace) or not nearby)
                if is_vital or error.status not in (403, 404):
                    raise
                if error.status == 404:
                    return Listing([], Reach.UNSERVED)
            else:
                return Listing(items, Reach.NAMESPACE if namespace else Reach.CLUSTER)
        # RBAC refuses before the server says that it lacks the API.
        return Listing([], Reach.NONE if await self._is_served(kind) else Reach.UNSERVED)

    async def _is_served(self, kind: Resource) -> bool:
        try:
            found = await self._client.request("GET", kind.path().rpartition("/")[0])
        except ApiError as error:
            return error.status != 404
        return any(each["name"] == kind.plural for each in found["resources"])

    async def suspects(self) -> list[Suspect]:
        """The nodes that the operator has recorded as suspect."""
        try:
            stored = await self._of_the_operator(resources.CONFIG_MAPS, suspect_record.RECORD)
        except ApiError as error:
            if error.status != 403:
                raise
            return []
        return suspect_record.suspects_in(stored, datetime.now(UTC))

    async def follow(self, wanted: Collection[str], *kinds: Resource) -> AsyncIterator[list[Scene]]:
        """Reads again whenever a set or a gang has changed."""
        while True:
            yield await self.scenes(wanted, *kinds)
            await self.changed()

    async def changed(self, pause: float = LEAST_PAUSE_SECONDS) -> None:
        """Returns once a set or a gang is not as it was read, and no sooner than the pause."""
        watched = (kind for kind in (SETS, GANGS) if kind in self._versions)
        watches = [asyncio.create_task(self._change(k, *self._versions[k])) for k in watched]
        try:
            await asyncio.sleep(pause)
            await asyncio.wait(
                watches, timeout=LONGEST_QUIET_SECONDS, return_when=asyncio.FIRST_COMPLETED
            )
        finally:
            for watch in watches:
                watch.cancel()
            await asyncio.gather(*watches, return_exceptions=True)

    async def _change(
        self, kind: Resource, version: str, selectors: Selectors, namespace: str
    ) -> None:
        with contextlib.suppress(ApiError):
            async for event in self._client.watch(kind, version, selectors, namespace):
                if event["type"] != "BOOKMARK":
                    return
        await asyncio.sleep(POLL_SECONDS)  # The user may not watch, or the watch broke.

    async def _sets(self, wanted: Collection[str], only: str | None) -> list[Json]:
        try:
            selectors = {"fieldSelector": f"metadata.name={only}"} if only else {}
            owners = await self._list(SETS, self.namespace, selectors)
        except ApiError as error:
            if error.status == 404:
                raise click.ClickException(_NOT_INSTALLED) from error
            raise
        require_sets(wanted, owners, self.namespace, self.target)
        return [each for each in owners if not wanted or name_of(each) in wanted]

    async def lease(self) -> list[Json] | None:
        try:
            lease = await self._of_the_operator(resources.LEASES, LEASE)
        except ApiError as error:
            if error.status != 403:
                raise
            return None
        return [lease] if lease else []

    async def _of_the_operator(self, kind: Resource, name: str) -> Json | None:
        self._home = self._home or await installed_in(self._client) or names.SYSTEM_NAMESPACE
        found = await self._client.get(kind, self._home, name)
        # With no install, an operator in a shell keeps its objects in `default`.
        if found is None and self._home == names.SYSTEM_NAMESPACE:
            found = await self._client.get(kind, "default", name)
        return found

    async def if_allowed(
        self, kind: Resource, namespace: str, selectors: Selectors
    ) -> list[Json] | None:
        try:
            return await self._list(kind, namespace, selectors)
        except ApiError as error:
            if error.status not in (403, 404):
                raise
            return None

    async def _list(self, kind: Resource, namespace: str, selectors: Selectors) -> list[Json]:
        items = []
        async for page in self._client.pages(kind, namespace, selectors):
            # managedFields are half of a pod. A set keeps them, as `-o json` prints it whole.
            for each in page["items"] if kind != SETS else ():
                each["metadata"].pop("managedFields", None)
            items += page["items"]
            self._versions[kind] = page["metadata"]["resourceVersion"], selectors, namespace
        return items
