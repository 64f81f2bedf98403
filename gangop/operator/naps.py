"""An event loop that wakes less often under load, and so handles answers and events in batches."""

import asyncio
import selectors
import time
from collections.abc import Callable

NAP_SECONDS = 0.02


class NappingSelector(selectors.DefaultSelector):
    """It naps only when there is nothing to do, so an operator that is behind loses no time."""

    def __init__(self) -> None:
        super().__init__()
        self.may_nap: Callable[[], bool] = lambda: False

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if timeout == 0 or not self.may_nap():
            return super().select(timeout)
        if ready := super().select(0):
            return ready
        nap = min(timeout or NAP_SECONDS, NAP_SECONDS)
        time.sleep(nap)
        return super().select(timeout and timeout - nap)


class NappingLoop(asyncio.SelectorEventLoop):
    def __init__(self) -> None:
        self.selector = NappingSelector()
        super().__init__(self.selector)


def nap_while(condition: Callable[[], bool]) -> None:
    """On any other loop, this has no effect."""
    if isinstance(loop := asyncio.get_running_loop(), NappingLoop):
        loop.selector.may_nap = condition
