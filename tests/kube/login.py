"""A server on loopback that says who called it, and kubeconfigs for it."""

import contextlib
import json
import ssl

import yaml
from aiohttp import web
from aiohttp.test_utils import TestServer

from gangop.kube.client import Client
from gangop.kube.credentials import Credentials


@contextlib.asynccontextmanager
async def serving(handle, authority=None):
    app, tls = web.Application(), None
    app.router.add_route("*", "/{path:.*}", handle)
    if authority:
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(*authority.issue("server"))
        tls.load_verify_locations(authority.certificate)
        tls.verify_mode = ssl.CERT_OPTIONAL
    server = TestServer(app, host="127.0.0.1")
    await server.start_server(ssl=tls)
    try:
        yield str(server.make_url("")).rstrip("/")
    finally:
        await server.close()


async def who(request):
    certificate = request.transport.get_extra_info("peercert")
    token = request.headers.get("Authorization", "").removeprefix("Bearer ")
    said = {
        "token": token,
        "certificate": certificate and certificate["subject"][0][0][1],
        "as": request.headers.get("Impersonate-User"),
    }
    return web.json_response(said, status=401 if token == "revoked" else 200)


def write(path, cluster, user, name="c", **more):
    config = {
        "clusters": [{"name": name, "cluster": cluster}],
        "users": [{"name": name, "user": user}],
        "contexts": [{"name": name, "context": {"cluster": name, "user": name}}],
        "current-context": name,
    }
    path.parent.mkdir(exist_ok=True)
    path.write_text(yaml.safe_dump(config | more))
    return str(path)


async def ask(path=None, **options):
    async with Client(Credentials(path, **options)) as client:
        return await client.request("GET", "/")


def plugin(folder, *statuses, **fields):
    """It gives the statuses in turn, and then the last one. `runs` has what it was told."""
    version = "client.authentication.k8s.io/v1"
    answers = [{"apiVersion": version, "kind": "ExecCredential", "status": s} for s in statuses]
    (folder / "answers").write_text("".join(json.dumps(each) + "\n" for each in answers))
    script = folder / "plugin"
    script.write_text(
        f"#!/bin/sh\ncd {folder}\necho Open the browser >&2\n"
        'printf "%s\\n" "$(printenv KUBERNETES_EXEC_INFO)" >> runs\n'
        'head -n "$(wc -l < runs)" answers | tail -n 1\n'
    )
    script.chmod(0o700)
    return {"exec": {"apiVersion": version, "command": "./plugin"} | fields}


def runs(folder):
    return [json.loads(line)["spec"] for line in (folder / "runs").read_text().splitlines()]
