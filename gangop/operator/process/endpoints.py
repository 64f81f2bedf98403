"""Serves /healthz, /readyz and /metrics."""

import contextlib
from collections.abc import AsyncIterator, Callable

from aiohttp import web

from gangop.operator.process.leadership import Leadership


@contextlib.asynccontextmanager
async def serving(
    address: str, leadership: Leadership, silence: float, metrics: Callable[[], bytes]
) -> AsyncIterator[None]:
    """A watch that has had no word from the server for `silence` seconds counts as dead."""

    def is_synced() -> bool:
        return all(each.synced.is_set() for each in leadership.manager.cache.informers.values())

    async def live(_: web.Request) -> web.Response:
        watches = leadership.manager.cache.informers.values()
        if dead := [each.resource.qualified_name for each in watches if each.silent_for > silence]:
            return web.json_response({"synced": is_synced(), "deadWatches": dead}, status=503)
        return web.json_response({"synced": is_synced()})

    async def ready(_: web.Request) -> web.Response:
        state = {"synced": is_synced(), "leader": leadership.is_leader}
        return web.json_response(state, status=200 if is_synced() else 503)

    async def measured(_: web.Request) -> web.Response:
        return web.Response(body=metrics(), headers={"Content-Type": "text/plain; version=0.0.4"})

    app = web.Application()
    for path, handler in {"/healthz": live, "/readyz": ready, "/metrics": measured}.items():
        app.router.add_get(path, handler)
    runner = web.AppRunner(app, access_log=None, shutdown_timeout=1)
    await runner.setup()
    try:
        host, _, port = address.rpartition(":")
        await web.TCPSite(runner, host.strip("[]") or None, int(port)).start()
        yield
    finally:
        await runner.cleanup()
