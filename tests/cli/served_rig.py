"""Runs commands on a rig's objects, as a user with some rights."""

import asyncio
from datetime import UTC, datetime, timedelta

import yaml

from gangop.cli.options import Target, plain_errors
from gangop.kube.client import ApiError, Client
from tests import commands
from tests.rig import NAMESPACE, Rig
from tests.simulator import api

EXAMPLES = [
    path
    for path in sorted((commands.ROOT / "examples").rglob("*.yaml"))
    if "apiVersion: gangop.io/v1alpha1\nkind: PodCliqueSet" in path.read_text()
]


def put_example(rig, path):
    """Plays NVIDIA's driver too, which makes a claim template for each ComputeDomain."""
    for body in yaml.safe_load_all(path.read_text()):
        if body["kind"] in ("PodCliqueSet", "ComputeDomain"):
            rig.put(body)
    rig.settle()
    for domain in rig.all("ComputeDomain"):
        name = domain["spec"]["channel"]["resourceClaimTemplate"]["name"]
        labels = {"resource.nvidia.com/computeDomain": domain["metadata"]["uid"]}
        made = {"metadata": {"name": name, "labels": labels}, "spec": {"spec": {}}}
        rig.put(made, "ResourceClaimTemplate")


def rig_of(*, ago=0, compute_domain_mode="Auto", **racks):
    """Its clock starts so many seconds before this machine's, which the commands read."""
    rig = Rig(nodes=0, compute_domain_mode=compute_domain_mode)
    rig.now = datetime.now(UTC).replace(microsecond=0) - timedelta(seconds=ago)
    for name, size in racks.items():
        rig.add_rack(name, size)
    return rig


class Server(Client):
    """It only reads. The rig has one namespace, so `elsewhere` moves some sets to others."""

    def __init__(self, rig, may, elsewhere, unserved):
        super().__init__(None)
        self._rig, self._may, self._elsewhere, self._unserved = rig, may, elsewhere, unserved

    async def request(self, method, path, body=None, query=None, content_type=None):
        assert method == "GET"
        if path.count("/") == (2 if path.startswith("/api/") else 3):
            plurals = {each.resource.plural for each in self._rig.cache.informers.values()}
            return {"resources": [{"name": name} for name in plurals - set(self._unserved)]}
        plural, namespace, name, _ = api.parse(path)
        if not self._may(plural, namespace):
            raise ApiError(403, "Forbidden", f"{plural} is forbidden")
        if name or plural in self._unserved:
            raise ApiError(404, "NotFound", "not found")
        informers = self._rig.cache.informers
        items = [
            self._moved(body)
            for (kind, _), body in self._rig.objects.items()
            if path == informers[kind].resource.path(namespace)
        ]
        there = [each for each in items if namespace in ("", each["metadata"].get("namespace"))]
        return {"metadata": {"resourceVersion": "1"}, "items": there}

    def _moved(self, body):
        meta = (body := api.copy(body))["metadata"]
        owner = meta.get("labels", {}).get("gangop.io/podcliqueset", meta["name"])
        if owner in self._elsewhere:
            meta["namespace"] = self._elsewhere[owner]
        return body


def role(*plurals):
    return lambda plural, namespace: namespace == NAMESPACE and plural in plurals


def all_but(*plurals):
    """Those may be listed only in the user's own namespace."""
    return lambda plural, namespace: plural not in plurals or namespace == NAMESPACE


def serve(monkeypatch, rig, may=None, elsewhere=None, unserved=()):
    """Returns a function that runs a command, checks that it fits, and returns what it printed."""

    def run(target, job):
        server = Server(rig, may or all_but(), elsewhere or {}, unserved)
        with plain_errors():
            return asyncio.run(job(server, target.namespace or NAMESPACE))

    def gangop(*words, code=0):
        monkeypatch.setattr(Target, "run", run)
        done = commands.gangop(*words)
        assert done.exit_code == code, done.output
        if "-o" not in words:
            assert max(map(len, done.stdout.splitlines()), default=0) <= 100, done.stdout
        return done.output

    return gangop


def squeezed(text):
    return [" ".join(line.split()) for line in text.splitlines()]
