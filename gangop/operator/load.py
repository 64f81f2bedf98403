"""Whether a large launch is under way. While it is, all that can wait gives way to it."""

import asyncio
from collections.abc import Callable

CROWD_OF_SETS = 16
CROWD_OF_PODS = 100
CALM_SECONDS = 0.5


class Load:
    def __init__(self, sets: Callable[[], int], pods: Callable[[], int]) -> None:
        """`sets` are those that are being planned or wait to be, and `pods` wait to be bound."""
        self._sets, self._pods = sets, pods
        self._high = asyncio.Event()
        self._renewed = False

    @property
    def is_high(self) -> bool:
        return self._high.is_set()

    def look(self, backlog: bool = False) -> bool:
        """`backlog` says that a large set has replicas waiting for their pass."""
        if backlog or self._sets() >= CROWD_OF_SETS or self._pods() >= CROWD_OF_PODS:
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
