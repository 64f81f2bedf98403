"""Whether a large launch is under way. While it is, all that can wait gives way to it."""

import asyncio
from collections.abc import Callable

from gangop.operator.cache import Cache

CROWD_OF_SETS = 16
CALM_SECONDS = 0.5


class Load:
    def __init__(self, cache: Cache, sets: Callable[[], int]) -> None:
        """`sets` counts those that are being planned, or wait to be."""
        self._cache, self._sets = cache, sets
        self._high = asyncio.Event()
        self._renewed, self._unbound = False, 0

    @property
    def is_high(self) -> bool:
        return self._high.is_set()

    def look(self, backlog: bool = False) -> bool:
        """`backlog` says that a large set has replicas waiting for their pass."""
        before, self._unbound = self._unbound, self._cache.pods.count("unbound", None)
        # Pods that no scheduler is binding are no load.
        binding = self._unbound >= self._cache.policy.crowd_of_pods and self._unbound != before
        if backlog or binding or self._sets() >= CROWD_OF_SETS:
            self._renewed = True
            self._high.set()
        return self.is_high

    async def until_passed(self, backlog: Callable[[], bool]) -> None:
        """Waits for the next high load, and then for its end."""
        await self._high.wait()
        while self._renewed:
            self._renewed = False
            await asyncio.sleep(CALM_SECONDS)
            self.look(backlog())
        self._high.clear()
