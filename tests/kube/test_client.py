"""The client and the informer, against a scripted server on loopback."""

import asyncio
import json
from types import SimpleNamespace

import pytest
import yaml
from aiohttp import web
from aiohttp.test_utils import TestServer

from gangop.kube import client as client_module
from gangop.kube.client import ApiError, Client
from gangop.kube.credentials import Credentials
from gangop.kube.informer import Informer
from gangop.kube.resources import PODS
from gangop.kube.store import Store


@pytest.fixture
async def api(tmp_path):
    state = SimpleNamespace(token=tmp_path / "token", handle=None)

    async def dispatch(request):
        return await state.handle(request)

    app = web.Application()
    app.router.add_route("*", "/{path:.*}", dispatch)
    async with TestServer(app, host="127.0.0.1") as server:
        state.token.write_text("first\n")
        config = {
            "clusters": [{"name": "c", "cluster": {"server": str(server.make_url(""))}}],
            "users": [{"name": "c", "user": {"tokenFile": str(state.token)}}],
            "contexts": [{"name": "c", "context": {"cluster": "c", "user": "c"}}],
            "current-context": "c",
        }
        (tmp_path / "config").write_text(yaml.safe_dump(config))
        async with Client(Credentials(str(tmp_path / "config")), max_writes=3) as state.client:
            yield state


@pytest.fixture
def pauses(monkeypatch):
    seen = []

    async def sleep(seconds):
        seen.append(seconds)

    monkeypatch.setattr(client_module, "asyncio", SimpleNamespace(sleep=sleep))
    return seen


def script(api, *answers):
    remaining = list(answers)

    async def handle(request):
        status, headers = remaining.pop(0)
        return web.json_response({"message": f"said {status}"}, status=status, headers=headers)

    api.handle = handle
    return remaining


async def test_retries_back_off_and_honour_retry_after(api, pauses):
    script(api, (500, {}), (429, {"Retry-After": "7"}), (503, {}), (200, {}))
    await api.client.request("POST", "/x", {})
    assert pauses[0] < pauses[2] < pauses[1] == 7


async def test_a_refusal_is_not_retried(api):
    unused = script(api, (403, {}), (200, {}))
    with pytest.raises(ApiError, match="said 403"):
        await api.client.request("POST", "/x", {})
    assert len(unused) == 1


async def test_a_rotated_token_is_read_again(api):
    async def handle(request):
        valid = request.headers["Authorization"] == "Bearer second"
        return web.json_response({"ok": valid}, status=200 if valid else 401)

    api.handle = handle
    api.token.write_text("second\n")
    assert await api.client.request("GET", "/x") == {"ok": True}


async def test_writes_are_bounded_and_reads_pass_them(api):
    waiting, full, release = [], asyncio.Event(), asyncio.Event()

    async def handle(request):
        if request.method == "POST":
            waiting.append(request)
            if len(waiting) == 3:
                full.set()
            await release.wait()
        return web.json_response({"waiting": len(waiting)})

    api.handle = handle
    writes = asyncio.gather(*(api.client.request("POST", "/x", {}) for _ in range(10)))
    await full.wait()
    assert await api.client.request("GET", "/x") == {"waiting": 3}
    release.set()
    assert len(await writes) == 10


async def test_the_informer_pages_resumes_and_notices_deletions_in_a_gap(api):
    def pod(name, version):
        return {"metadata": {"name": name, "uid": name, "resourceVersion": version}}

    answers = [
        {"metadata": {"resourceVersion": "2", "continue": "more"}, "items": [pod("a", "1")]},
        {"metadata": {"resourceVersion": "2"}, "items": [pod("b", "2")]},
        {"type": "BOOKMARK", "object": {"metadata": {"resourceVersion": "5"}}},
        {"type": "ERROR", "object": {"code": 410, "message": "too old"}},
        {"metadata": {"resourceVersion": "9"}, "items": [pod("b", "2")]},
    ]
    asked, changes, finished = [], [], asyncio.Event()

    async def handle(request):
        asked.append(request.query.get("resourceVersion") or request.query.get("continue"))
        if not answers:
            finished.set()
        return web.Response(text=json.dumps(answers.pop(0)) + "\n" if answers else "")

    api.handle = handle
    store = Store(lambda body, _: body["metadata"]["name"])
    store.on_change(lambda old, new: changes.append((old, new)))
    task = asyncio.create_task(Informer(api.client, PODS, store).run())
    await finished.wait()
    task.cancel()
    assert asked == [None, "more", "2", "5", None, "9"]
    assert changes == [(None, "a"), (None, "b"), ("a", None)]
