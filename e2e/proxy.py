"""Stands between the operator and the API server, to count its writes and to inject faults."""

import asyncio
import secrets
import ssl

import aiohttp
import yaml
from aiohttp import web


class Proxy:
    def __init__(self, loop, credentials, directory):
        self._loop, self._credentials = loop, credentials
        self._token_file = directory / "token"
        self.kubeconfig = directory / "proxied-kubeconfig"
        self.writes = []
        """The method, path and answer's status of each write that reached it, but for Leases."""
        self.fault = lambda request: None
        """May return a response to give instead, "lose reply", or what to call once it has one."""
        self.frozen = set()
        """Plurals whose watches deliver nothing for now."""
        self.expired = []
        """The plural of each watch that the server ended with 410."""
        self._watches = {}
        self.rotate_token()
        port = loop.run(self._start())
        config = {
            "clusters": [{"name": "p", "cluster": {"server": f"http://127.0.0.1:{port}"}}],
            "users": [{"name": "p", "user": {"tokenFile": str(self._token_file)}}],
            "contexts": [{"name": "p", "context": {"cluster": "p", "user": "p"}}],
            "current-context": "p",
        }
        self.kubeconfig.write_text(yaml.safe_dump(config))

    def rotate_token(self):
        token = secrets.token_hex()
        self._token_file.write_text(token)
        self._token = token

    def created_pods(self, status=201):
        return [
            w for w in self.writes if w[0] == "POST" and w[1].endswith("/pods") and w[2] == status
        ]

    def drop_connections(self):
        async def drop():
            for connection in self._runner.server.connections:
                if connection.transport:
                    connection.transport.abort()

        self._loop.run(drop())

    def silence_watches(self):
        """Those that are open deliver nothing more and never end, as when a NAT forgets them.

        Returns their plurals.
        """

        async def silence():
            plurals = set(self._watches.values())
            self._watches.clear()
            return plurals

        return self._loop.run(silence())

    def close(self):
        self._loop.run(self._runner.cleanup())
        self._loop.run(self._session.close())

    async def _start(self):
        upstream = (await self._credentials.current()).configuration
        context = ssl.create_default_context(cafile=upstream.ssl_ca_cert)
        if upstream.cert_file:
            context.load_cert_chain(upstream.cert_file, upstream.key_file)
        self._session = aiohttp.ClientSession(
            upstream.host,
            connector=aiohttp.TCPConnector(ssl=context, limit=0),
            timeout=aiohttp.ClientTimeout(),
        )
        app = web.Application(client_max_size=2**22)
        app.router.add_route("*", "/{path:.*}", self._handle)
        self._runner = web.AppRunner(app, shutdown_timeout=0.1, handler_cancellation=True)
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        return self._runner.addresses[0][1]

    async def _handle(self, request):
        if request.headers.get("Authorization") != f"Bearer {self._token}":
            return web.json_response({"message": "Unauthorized"}, status=401)
        fault = self.fault(request)
        if isinstance(fault, web.Response):
            return fault
        headers = {key: request.headers.get(key, "") for key in ("Content-Type", "User-Agent")}
        headers |= (await self._credentials.current()).headers
        async with self._session.request(
            request.method, request.rel_url, headers=headers, data=await request.read()
        ) as answer:
            if request.method != "GET" and "/leases" not in request.path:
                self.writes.append((request.method, request.path, answer.status))
            if callable(fault):
                fault()
            if fault == "lose reply":
                request.transport.abort()
                return web.Response()
            response = web.StreamResponse(status=answer.status)
            response.content_type = answer.content_type
            await response.prepare(request)
            if "watch" in request.query:
                await self._relay_watch(request.path.rpartition("/")[2], answer, response)
            else:
                await response.write(await answer.read())
            return response

    async def _relay_watch(self, plural, answer, response):
        key = object()
        self._watches[key] = plural
        try:
            async for chunk in answer.content.iter_any():
                while plural in self.frozen:
                    await asyncio.sleep(0.02)
                if key in self._watches:
                    self.expired += [plural] * (b'"code":410' in chunk)
                    await response.write(chunk)
            if key not in self._watches:
                await asyncio.Future()  # Until the client hangs up.
        finally:
            self._watches.pop(key, None)
