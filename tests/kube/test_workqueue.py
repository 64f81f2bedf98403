"""The queue of keys to reconcile."""

import asyncio

from gangop.kube.workqueue import WorkQueue


async def test_the_queue_merges_keys_and_gives_each_to_one_worker():
    queue = WorkQueue()
    for key in "aab":
        queue.add(key)
    assert await queue.get() == "a"
    queue.add("a")
    queue.add("c")
    assert [await queue.get(), await queue.get()] == ["b", "c"]
    queue.done("a")
    assert await queue.get() == "a"


async def test_the_earlier_deadline_stands():
    queue = WorkQueue()
    for seconds in (3600, 0, 3600):
        queue.add_after("a", seconds)
    assert await asyncio.wait_for(queue.get(), 60) == "a"
