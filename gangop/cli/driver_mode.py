"""Learns the mode of NVIDIA's driver once, as the operator does, and as far as this user may."""

from gangop.kube import resources
from gangop.kube.client import ApiError, Client
from gangop.kube.resources import Json, Resource
from gangop.operator.cache import nvidia_parsing
from gangop.operator.process import lease_namespace
from gangop.planning.model.driver_mode import DriverMode, decide


async def read(client: Client, operator_namespace: str | None) -> DriverMode:
    async def listed(resource: Resource, namespace: str = "", **selectors: str) -> list[Json]:
        try:
            pages = client.pages(resource, namespace, selectors)
            return [item async for page in pages for item in page["items"]]
        except ApiError as error:
            if error.status not in (403, 404):
                raise
            return []

    bindings = await listed(resources.CLUSTER_ROLE_BINDINGS)
    deployments, pods = list[Json](), list[Json]()
    for home in {home for each in bindings for home in nvidia_parsing.homes(each)}:
        deployments += await listed(resources.DEPLOYMENTS, home)
        pods += await listed(resources.PODS, home, labelSelector=nvidia_parsing.DOMAIN_LABEL)
    controllers = filter(nvidia_parsing.is_controller, deployments)
    # Any user may read what the operator has recorded.
    own = operator_namespace or await lease_namespace.find(client)
    only = f"metadata.name={nvidia_parsing.RECORD}"
    stored = await listed(resources.CONFIG_MAPS, own, fieldSelector=only)
    return decide(
        [nvidia_parsing.deployment(each, None).controller for each in controllers],
        list(filter(None, map(nvidia_parsing.daemon, pods))),
        nvidia_parsing.record(stored[0], None).mode if stored else DriverMode(),
    )
