"""Takes gangop's one finalizer off holder pods, and on an uninstall its nominations too."""

from gangop.api import names
from gangop.kube.client import STRATEGIC_PATCH, ApiError, Client
from gangop.kube.resources import PODS, Json
from gangop.kube.store import key_of


async def drop(client: Client, namespace: str, name: str, uid: str) -> Json:
    """Removes gangop's finalizer alone, and leaves those of other controllers."""
    meta = {"uid": uid, "$deleteFromPrimitiveList/finalizers": [names.HOLDER_FINALIZER]}
    return await client.patch(PODS.path(namespace, name), {"metadata": meta}, STRATEGIC_PATCH)


async def drop_all(client: Client, namespace: str = "") -> int:
    """Lets go of all pods when no operator is left to do it. Returns how many were holders."""
    count = 0
    async for page in client.pages(PODS, namespace):  # Not by label, as people edit those.
        for pod in page["items"]:
            try:
                if names.HOLDER_FINALIZER in pod["metadata"].get("finalizers", ()):
                    await drop(client, *key_of(pod), pod["metadata"]["uid"])
                    count += 1
                # A pod that stays gated for good must not keep its node from others.
                gated = {"name": names.GATE} in pod["spec"].get("schedulingGates", ())
                if gated and pod["status"].get("nominatedNodeName"):
                    cleared = {"status": {"nominatedNodeName": None}}
                    await client.patch(PODS.path(*key_of(pod), "status"), cleared, STRATEGIC_PATCH)
            except ApiError as error:
                if error.status != 404:
                    raise
    return count
