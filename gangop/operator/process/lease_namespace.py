"""Finds the namespace of the operator's Lease, from outside the cluster."""

from gangop.api import names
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
