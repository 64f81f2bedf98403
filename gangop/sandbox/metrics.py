"""Plays metrics-server, behind the API server's aggregation layer. Pods say what they use."""

import contextlib
import ssl
from collections.abc import AsyncIterator

from aiohttp import web

from gangop.kube import resources
from gangop.kube.client import Client
from gangop.kube.resources import Json, Resource
from gangop.sandbox.world import timestamp

USAGE = "sandbox.gangop.io/cpu-usage"
API_SERVICES = Resource("apiregistration.k8s.io/v1", "APIService", "apiservices", namespaced=False)
_GROUP, _VERSION = "metrics.k8s.io", "v1beta1"
_API_VERSION = f"{_GROUP}/{_VERSION}"
_SERVICE = {"namespace": "kube-system", "name": "simulated-metrics"}


@contextlib.asynccontextmanager
async def serving(client: Client, tls: ssl.SSLContext) -> AsyncIterator[None]:
    async def discovery(_: web.Request) -> web.Response:
        pods = {"name": "pods", "kind": "PodMetrics", "namespaced": True, "verbs": ["list"]}
        head = {"kind": "APIResourceList", "apiVersion": "v1", "groupVersion": _API_VERSION}
        return web.json_response(head | {"resources": [pods]})

    async def usage(request: web.Request) -> web.Response:
        labels = request.query.get("labelSelector", "")
        pods = await client.items(resources.PODS, request.match_info.get("namespace", ""), labels)
        items = [_measured(pod) for pod in pods if pod["status"]["phase"] == "Running"]
        head = {"kind": "PodMetricsList", "apiVersion": _API_VERSION, "metadata": {}}
        return web.json_response(head | {"items": items})

    app = web.Application()
    app.router.add_get(f"/apis/{_API_VERSION}", discovery)
    app.router.add_get(f"/apis/{_API_VERSION}/pods", usage)
    app.router.add_get(f"/apis/{_API_VERSION}/namespaces/{{namespace}}/pods", usage)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.1)
    await runner.setup()
    try:
        await web.TCPSite(runner, "127.0.0.1", 0, ssl_context=tls).start()
        await _register(client, runner.addresses[0][1])
        yield
    finally:
        await runner.cleanup()


async def _register(client: Client, port: int) -> None:
    # An endpoint may not be on loopback, but an ExternalName may.
    external = {"type": "ExternalName", "externalName": "127.0.0.1"}
    service = resources.SERVICES.manifest(**_SERVICE, spec=external)
    await client.create(resources.SERVICES, service)
    spec = {
        "group": _GROUP,
        "version": _VERSION,
        "groupPriorityMinimum": 100,
        "versionPriority": 100,
        "insecureSkipTLSVerify": True,
        "service": _SERVICE | {"port": port},
    }
    await client.create(API_SERVICES, API_SERVICES.manifest(f"{_VERSION}.{_GROUP}", spec=spec))


def _measured(pod: Json) -> Json:
    """The annotation gives the pod's whole usage, which is put down to its first container."""
    meta = pod["metadata"]
    used = meta.get("annotations", {}).get(USAGE, "0")
    return {
        "metadata": {key: meta[key] for key in ("name", "namespace", "labels") if key in meta},
        "timestamp": timestamp(),
        "window": "1s",
        "containers": [
            {"name": each["name"], "usage": {"cpu": "0" if position else used, "memory": "0"}}
            for position, each in enumerate(pod["spec"]["containers"])
        ],
    }
