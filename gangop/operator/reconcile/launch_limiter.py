"""Lets a few sets create their pods at a time.

Side by side, each of many gangs would be whole only when all are, with its GPUs idle until then.
"""

import asyncio
import contextlib
from collections.abc import AsyncIterator

FEW_PODS = 8  # A smaller launch is over so soon that it needs no turn.
LONGEST_TURN_SECONDS = 1.0


class LaunchLimiter:
    def __init__(self, max_writes: int) -> None:
        self._turns = asyncio.Semaphore(max(max_writes // FEW_PODS, 2))

    @contextlib.asynccontextmanager
    async def turn(self, pods: int) -> AsyncIterator[None]:
        """A turn ends after a fixed time even if the set goes on, so a slow one stops no other."""
        if pods < FEW_PODS:
            yield
            return
        await self._turns.acquire()
        with contextlib.ExitStack() as turn:  # The timer may close it early, which releases once.
            turn.callback(self._turns.release)
            timer = asyncio.get_running_loop().call_later(LONGEST_TURN_SECONDS, turn.close)
            turn.callback(timer.cancel)
            yield
