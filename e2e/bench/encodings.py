"""What the API server would save if gangop asked for its pods in another way."""

import asyncio
import itertools

import orjson
from yarl import URL

from e2e.bench.figures import show
from e2e.bench.stand import standing
from e2e.bench.workloads import gangs
from gangop.kube import resources
from gangop.kube.client import REQUEST_TIMEOUT
from tests.rig import NAMESPACE, Rig

JSON, PROTOBUF = "application/json", "application/vnd.kubernetes.protobuf"
METADATA = f"{JSON};as=PartialObjectMetadata;g=meta.k8s.io;v=v1"
AS_GANGOP = "Strict, JSON"
# The field validation, and the encodings of the reply and of the watch.
WAYS = {
    AS_GANGOP: ("Strict", JSON, JSON),
    "Ignore, JSON": ("Ignore", JSON, JSON),
    "Ignore, metadata in reply": ("Ignore", METADATA, JSON),
    "Ignore, protobuf": ("Ignore", PROTOBUF, PROTOBUF),
}
# Many small batches in turn, so that a change in the machine's speed reaches all ways alike.
ROUNDS, LANES, PODS_IN_LANE = 41, 8, 4


def _pods():
    """As gangop builds them, but for no scheduler."""
    rig = Rig(nodes=1)
    rig.put(gangs("s", 1))
    rig.settle()
    (pod,) = rig.pods()
    marks = {key: pod["metadata"][key] for key in ("labels", "annotations")}
    spec = pod["spec"] | {"schedulerName": "none"}
    named = (marks | {"name": f"p{number}"} for number in itertools.count())
    return (orjson.dumps({"metadata": meta, "spec": spec}) for meta in named)


async def _batch(stand, pods, validation, reply, watch):
    """The API server's seconds of CPU, to create some pods and send them to one watcher."""
    client, path = stand.client, resources.PODS.path(NAMESPACE)

    async def send(method, query, accept, body=None):
        url, headers = URL(f"{client.host}{path}?{query}"), {"Content-Type": JSON, "Accept": accept}
        answer = await client.connection.send(method, url, headers.items(), body, REQUEST_TIMEOUT)
        assert answer.ok, await answer.read()
        return answer

    async def lane():
        for body in itertools.islice(pods, PODS_IN_LANE):
            await (await send("POST", f"fieldValidation={validation}", reply, body)).read()

    async def watcher(events):
        seen = b""
        while seen.count(b"busybox") < LANES * PODS_IN_LANE:  # Either encoding has it once a pod.
            seen += await events.content.readany()
            assert not events.content.at_eof()

    listed = await client.request("GET", resources.PODS.path("default"))
    version = listed["metadata"]["resourceVersion"]
    async with await send("GET", f"watch=true&resourceVersion={version}", watch) as events:
        before = stand.cpu()
        await asyncio.gather(watcher(events), *(lane() for _ in range(LANES)))
        return (stand.cpu() - before)["kube-apiserver"]


async def encodings(_):
    """The API server's CPU to create a pod and send it to a watcher, by the form of the request"""
    pods = await asyncio.to_thread(_pods)  # The rig has an event loop of its own.
    runs = {name: [] for name in WAYS}
    async with standing(0, watched=False) as stand:
        await stand.namespace(NAMESPACE)
        for turn in range(ROUNDS):
            for name, way in list(WAYS.items())[:: -1 if turn % 2 else 1]:
                runs[name].append(await _batch(stand, pods, *way))
    usual = runs.pop(AS_GANGOP)
    show(f"{AS_GANGOP}: ms a pod", [1000 * each / (LANES * PODS_IN_LANE) for each in usual])
    for name, own in runs.items():
        show(f"{name}, to that", [a / b for a, b in zip(own, usual, strict=True)])
