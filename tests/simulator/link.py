"""gangop's own client, with all that can go wrong between it and the API server."""

import asyncio
import bisect
import math
import random
import zlib
from collections import Counter

from gangop.kube.client import ApiError, Client
from tests.simulator.api import parse

# A test installs one of these by giving it a table.
_NODE_REQUESTS = ("provisioningrequests", "capacitybuffers")


class Weather:
    """Each draw follows from its subject, so the order of concurrent calls changes none."""

    def __init__(self, seed):
        self.seed, self._draws = seed, Counter()
        self.lag, self.loss, self.gap = {}, 0.0, 0.0
        """The longest delay of each watch, and the odds of a failed write and of a relist."""
        self.longest_lag = 0
        """News that was delayed can still be on its way once the weather is calm."""
        self.crashes = set()
        """Each is the number of a write, and whether that is stored first."""
        self.writes = self.failures = 0
        self.troubled_at = -math.inf
        """When a write last failed, a watch expired or the operator crashed."""

    def note_trouble(self):
        self.troubled_at = asyncio.get_running_loop().time()

    def draw(self, *subject):
        self._draws[subject] += 1
        text = repr((self.seed, subject, self._draws[subject]))
        return zlib.crc32(str(zlib.crc32(text.encode()) ** 2).encode()) / 2**32

    def brew(self, kinds, writes=150):
        rng = random.Random(self.seed)
        self.lag = {kind: rng.choice([0, 0, 0.05, 0.5, 4]) for kind in kinds}
        self.longest_lag = max(self.lag.values())
        self.loss, self.gap = rng.choice([0, 0.03, 0.15]), rng.choice([0, 0.05])
        count = rng.randrange(4)
        self.crashes = {(rng.randrange(writes), rng.random() < 0.5) for _ in range(count)}

    def calm(self):
        self.lag, self.loss, self.gap, self.crashes = {}, 0.0, 0.0, set()


class Link(Client):
    def __init__(self, api, weather, taps=()):
        """Each of the `taps` is awaited with every call, and may delay or refuse it."""
        super().__init__(None)
        self._api, self._weather, self._taps = api, weather, taps
        self.crashed = asyncio.Event()
        self._news = {}
        api.listeners.append(self._announce)

    def close(self):
        self._api.listeners.remove(self._announce)

    def _announce(self, plural, *_):
        if waiting := self._news.get(plural):
            waiting.set()

    async def _crash_point(self, number, stored):
        if (number, stored) in self._weather.crashes:
            self.crashed.set()
        if self.crashed.is_set():
            await asyncio.Future()

    async def _once(self, method, path, body, query, content_type):
        weather, plural = self._weather, parse(path)[0]
        unserved = plural in _NODE_REQUESTS and plural not in self._api.tables
        if unserved or plural in ("podgroups", "topologies", "queues", "workloads", "localqueues"):
            # They are not installed, and asking again would be a tenth of a run's work.
            raise ApiError(404, "NotFound", "no such resource", retry_after=3600)
        for tap in self._taps:
            await tap(method, path, body)
        if method == "GET":
            return self._api.request(method, path, None, query)
        if plural == "events":
            return body
        subject = method, path, body["metadata"]["name"] if method == "POST" else ""
        await asyncio.sleep(0.002 + 0.01 * weather.draw(*subject))
        number = weather.writes = weather.writes + 1
        await self._crash_point(number, False)
        luck = weather.draw(*subject) if weather.loss else 1
        if luck < weather.loss:
            weather.failures += 1
            weather.note_trouble()
        if luck < weather.loss / 2:
            raise ApiError(500 if luck < weather.loss / 4 else 429, "", "try again")
        self._api.actor = "gangop"
        try:
            answer = self._api.request(method, path, body, query, content_type)
        finally:
            self._api.actor = "world"
        await self._crash_point(number, True)
        await asyncio.sleep(0.001)
        if luck < weather.loss:
            raise ApiError.unanswered(ConnectionResetError())
        return answer

    async def watch(self, resource, version, selectors=None, namespace=""):
        plural, weather = resource.plural, self._weather
        log = self._api.logs.setdefault(plural, [])
        position = bisect.bisect_right(log, int(version), key=lambda entry: entry[0])
        news = self._news.setdefault(plural, asyncio.Event())
        while True:
            if position == len(log):
                news.clear()
                await news.wait()
            end, lag = len(log), weather.lag.get(plural)
            await asyncio.sleep(0.002 + (lag * weather.draw(plural) if lag else 0))
            if weather.gap and weather.draw(plural, "gap") < weather.gap:
                weather.note_trouble()
                raise ApiError(410, "Expired", "too old resource version")
            for _, event in log[position:end]:
                yield event
            position = end
