"""An event loop whose time jumps to the next timer."""

import asyncio
import contextlib
import selectors
from datetime import UTC, datetime, timedelta
from unittest import mock

EPOCH = datetime(2026, 1, 1, tzinfo=UTC)
MOST_TURNS_IN_NO_TIME = 50_000


class _Jump(selectors.SelectSelector):
    seconds, turns = 0.0, 0

    def select(self, timeout=None):
        assert timeout is not None, "Everything waits, and nothing will wake it"
        self.seconds += timeout
        self.turns = 0 if timeout else self.turns + 1
        # asyncio fires a timer that is a rounding error away, and a real clock would then pass it.
        self.seconds += 1e-9 * (self.turns > 1000)
        assert self.turns < MOST_TURNS_IN_NO_TIME, "Something spins"
        return []


def now():
    return EPOCH + timedelta(seconds=asyncio.get_running_loop().time())


def stamp(later=0):
    return f"{now() + timedelta(seconds=later):%Y-%m-%dT%H:%M:%SZ}"


@contextlib.contextmanager
def runner():
    jump = _Jump()
    with contextlib.ExitStack() as stack:
        for name, reading in ("monotonic", lambda: jump.seconds), ("process_time", lambda: 0.0):
            stack.enter_context(mock.patch(f"time.{name}", reading))
        stack.enter_context(mock.patch("random.uniform", min))
        with asyncio.Runner(loop_factory=lambda: asyncio.SelectorEventLoop(jump)) as opened:
            yield opened


def run(coroutine):
    with runner() as opened:
        return opened.run(coroutine)
