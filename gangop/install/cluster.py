"""Applies the manifests, and removes them."""

import asyncio
import itertools
import time
from collections.abc import AsyncIterator, Sequence
from datetime import UTC, datetime, timedelta

from gangop import backends
from gangop.api import crds, names
from gangop.api.schema import Json
from gangop.backends import kai
from gangop.kube import resources
from gangop.kube.client import ApiError, Client
from gangop.kube.resources import Resource
from gangop.kube.store import key_of
from gangop.operator.process import lease_namespace
from gangop.operator.reconcile import finalizers

# A Lease is written by another machine's clock.
SKEW_SECONDS = 15
STOP_SECONDS = 45
ROLE_BINDINGS = Resource(resources.RBAC, "RoleBinding", "rolebindings")
# In the order in which they are removed.
_INSTALLED = (
    resources.DEPLOYMENTS,
    resources.DISRUPTION_BUDGETS,
    ROLE_BINDINGS,
    resources.CLUSTER_ROLE_BINDINGS,
    Resource(resources.RBAC, "Role", "roles"),
    resources.CLUSTER_ROLES,
    resources.SERVICE_ACCOUNTS,
)
_OWNED = (
    resources.PODS,
    resources.SERVICES,
    resources.REVISIONS,
    resources.AUTOSCALERS,
    resources.DISRUPTION_BUDGETS,
    resources.CLAIMS,
    resources.CLAIM_TEMPLATES,
    resources.COMPUTE_DOMAINS,
    *(Resource(*backend.api) for backend in backends.ALL if backend.places),
)
_BY_KIND = {each.kind: each for each in (*_INSTALLED, resources.CRDS, resources.NAMESPACES)}


class InstallError(Exception):
    pass


async def listed(client: Client, kind: Resource, labels: str, namespace: str = "") -> list[Json]:
    try:
        return await client.items(kind, namespace, labels)
    except ApiError as error:
        if error.status != 404:
            raise
        return []


async def _remove(client: Client, resource: Resource, found: Json) -> str:
    await client.delete(resource, *key_of(found), found["metadata"]["uid"])
    return f"{resource.kind}/{found['metadata']['name']} deleted"


async def _check_earlier_install(client: Client, namespace: str) -> None:
    role = await client.get(resources.CLUSTER_ROLES, "", lease_namespace.ROLE)
    labels = role["metadata"].get("labels", {}) if role else {}
    if labels.get(names.MANAGED_BY) == "Helm":
        remedy = "Use `helm upgrade` or `helm uninstall`."
        raise InstallError(f"Helm has installed gangop here. {remedy}")
    if (other := labels.get(names.INSTALLED_IN, namespace)) != namespace:
        raise InstallError(f"gangop is installed in the namespace {other}. Pass -n {other}.")


async def _check_no_other_leader(client: Client, namespace: str) -> None:
    """A `gangop run` with its Lease in another namespace would lead beside the installed one."""
    for other in (each for each in lease_namespace.FALLBACKS if each != namespace):
        spec = (await client.get(resources.LEASES, other, "gangop") or {}).get("spec", {})
        holder, renewed = spec.get("holderIdentity"), spec.get("renewTime")
        if not (holder and renewed):
            continue
        seconds = spec.get("leaseDurationSeconds", 0) + SKEW_SECONDS
        if datetime.now(UTC) - datetime.fromisoformat(renewed) <= timedelta(seconds=seconds):
            raise InstallError(
                f"The operator {holder} holds the Lease {other}/gangop, and would lead beside one "
                f"in {namespace}. Stop that `gangop run`, and try again. If it was killed, its "
                f"Lease runs out within {seconds}s."
            )


async def apply(client: Client, namespace: str, objects: Sequence[Json]) -> AsyncIterator[str]:
    """Yields a line for each object. What an earlier install had beyond these is removed."""
    await _check_earlier_install(client, namespace)
    await _check_no_other_leader(client, namespace)
    for other in sorted({key_of(body)[0] for body in objects} - {"", namespace}):
        if not await client.get(resources.NAMESPACES, "", other):
            raise InstallError(
                f"The watched namespace {other} does not exist. Create it, or give "
                "--watch-namespace for each of the others."
            )
    for body in objects:
        await client.apply(_BY_KIND[body["kind"]].path(*key_of(body)), body, "gangop-install")
        yield f"{body['kind']}/{body['metadata']['name']} applied"
    wanted = {(body["kind"], *key_of(body)) for body in objects}
    for resource in _INSTALLED:
        for found in await listed(client, resource, f"{names.INSTALLED_IN}={namespace}"):
            if (resource.kind, *key_of(found)) not in wanted:
                yield await _remove(client, resource, found)


async def uninstall(client: Client, namespace: str, workloads: bool) -> AsyncIterator[str]:
    await _check_earlier_install(client, namespace)
    for resource in _INSTALLED:
        for found in await listed(client, resource, f"{names.INSTALLED_IN}={namespace}"):
            yield await _remove(client, resource, found)
        if resource is resources.DEPLOYMENTS:
            await _wait_for_its_pods(client, namespace)
    kept = "gangop-traces", "gangop-driver", "gangop-nodes"
    records = ((resources.CONFIG_MAPS, name) for name in kept)
    for resource, name in (resources.LEASES, "gangop"), *records:
        if left := await client.get(resource, namespace, name):
            yield await _remove(client, resource, left)
    async for line in withdraw_node_requests(client):
        yield line
    if count := await finalizers.drop_all(client):
        yield f"Took the finalizer off {count} holders"
    if workloads:
        async for line in _remove_workloads(client):
            yield line


async def withdraw_node_requests(client: Client, namespace: str = "") -> AsyncIterator[str]:
    """With no operator to withdraw it, a CapacityBuffer would keep its nodes for ever."""
    for resource in resources.NODE_REQUESTS:
        for found in await listed(client, resource, names.NODE_REQUEST, namespace):
            yield await _remove(client, resource, found)


async def _wait_for_its_pods(client: Client, namespace: str) -> None:
    """A running operator would put finalizers back. One that is stuck on a dead node is not
    waited for, as its permissions are removed next.
    """
    end, selector = time.monotonic() + STOP_SECONDS, "app.kubernetes.io/name=gangop"
    while await listed(client, resources.PODS, selector, namespace) and time.monotonic() < end:
        await asyncio.sleep(0.2)


async def _remove_workloads(client: Client) -> AsyncIterator[str]:
    for kind in crds.KINDS:
        if found := await client.get(resources.CRDS, "", f"{kind.plural}.{names.GROUP}"):
            yield await _remove(client, resources.CRDS, found)
    # The garbage collector may never resolve an owner whose kind has gone.
    for resource, label in itertools.product(_OWNED, (names.SET, names.HOLDER)):
        for found in await listed(client, resource, label):
            owners = found["metadata"].get("ownerReferences", ())
            if any(owner["apiVersion"] == names.API_VERSION for owner in owners):
                yield await _remove(client, resource, found)
    topologies = Resource(*kai.TOPOLOGY, namespaced=False)
    for resource in resources.RESOURCE_SLICES, resources.DEVICE_CLASSES, topologies:
        for found in await listed(client, resource, f"{names.MANAGED_BY}={names.MANAGER}"):
            yield await _remove(client, resource, found)
