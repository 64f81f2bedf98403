"""Runs a long computation beside the event loop, so that watches and the Lease go on."""

import asyncio
import concurrent.futures
import threading
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


async def in_thread(compute: Callable[[], T]) -> T:
    """Unlike with `asyncio.to_thread`, a stop does not have to wait for the result."""
    future = concurrent.futures.Future[T]()

    def work() -> None:
        if future.set_running_or_notify_cancel():
            try:
                future.set_result(compute())
            except Exception as error:
                future.set_exception(error)

    threading.Thread(target=work, daemon=True).start()
    return await asyncio.wrap_future(future)
