"""Lets a few sets create their pods at a time.

Side by side, each of many gangs would be whole only when all are, with its GPUs idle until then.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator

FEW_PODS = 8
LONGEST_TURN_SECONDS = 1.0


class LaunchLimiter:
    def __init__(self, max_writes: int) -> None:
        self._turns = asyncio.Semaphore(max(max_writes // FEW_PODS, 2))

    @contextlib.asynccontextmanager
    async def turn(self, pods: int) -> AsyncIterator[None]:
        """A set that is slow goes on after its turn has ended, so it cannot stop the rest."""
        if pods < FEW_PODS:
            yield
            return
        await self._turns.acquire()
        ended = False

        def end() -> None:
            nonlocal ended
            if not ended:
                ended = True
                self._turns.release()

        timer = asyncio.get_running_loop().call_later(LONGEST_TURN_SECONDS, end)
        try:
            yield
        finally:
            timer.cancel()
            end()
