"""Finds the install that the operator belongs to, also from outside the cluster."""

from gangop.api import names
from gangop.api.schema import Json
from gangop.kube import resources
from gangop.kube.client import ApiError, Client

ROLE = "gangop-cluster"
# Where an operator in a shell keeps its Lease, with no install to follow.
FALLBACKS = names.SYSTEM_NAMESPACE, "default"


async def installed_in(client: Client) -> str | None:
    """The namespace that gangop is installed in, or None if there is none or RBAC hides it."""
    try:
        role = await client.get(resources.CLUSTER_ROLES, "", ROLE)
    except ApiError as error:
        if error.status != 403:
            raise
        return None
    labels: dict[str, str] = role["metadata"].get("labels", {}) if role else {}
    return labels.get(names.INSTALLED_IN)


async def find(client: Client) -> str:
    """The namespace of an installed operator's Lease, so that the two do not both lead."""
    if namespace := await installed_in(client):
        return namespace
    usual, last = FALLBACKS
    try:
        return usual if await client.get(resources.NAMESPACES, "", usual) else last
    except ApiError as error:
        if error.status != 403:
            raise
        return usual


async def account_in(client: Client, namespace: str) -> Json | None:
    """An owner reference to the ServiceAccount of an install in that namespace, if there is one."""
    try:
        found = await client.get(resources.SERVICE_ACCOUNTS, namespace, names.MANAGER)
    except ApiError as error:
        if error.status != 403:
            raise
        return None
    head = {"apiVersion": "v1", "kind": "ServiceAccount", "name": names.MANAGER}
    return head | {"uid": found["metadata"]["uid"]} if found else None
