"""Plans a large set beside the event loop, so that watches and other sets go on."""

import asyncio
from collections.abc import Callable
from typing import TypeVar

from gangop.operator.threads import in_thread
from gangop.planning.desired import scale
from gangop.planning.model.records import last_accepted
from gangop.planning.model.snapshot import SetSnapshot, Snapshot

T = TypeVar("T")

LARGE_PODS = 2000  # A larger pass is planned in a thread.
PODS_PER_CLIQUE = 4  # Each clique of each gang takes as long to plan as this many pods.
# Threads share one interpreter, so more would only take turns from the event loop, and memory.
MOST_THREADS = 2


class Offloader:
    """Plans a small pass at once, and a large one in a thread when its turn has come."""

    def __init__(self) -> None:
        self._threads = asyncio.Semaphore(MOST_THREADS)

    async def run(self, snapshot: Snapshot, plan: Callable[[], T]) -> T:
        if sum(map(_size, snapshot.sets)) <= LARGE_PODS:
            return plan()
        async with self._threads:
            return await in_thread(plan)


def _size(observed: SetSnapshot) -> int:
    """In pods, the larger of what the set has and what it asks for."""
    recorded = [clique for gang in observed.gangs.values() for clique in gang.spec.cliques]
    pods, cliques = max(len(observed.pods), sum(c.replicas for c in recorded)), len(recorded)
    cliques = max(cliques, len(observed.cliques) + len(observed.groups))
    accepted = last_accepted(observed.revisions.values())
    specs = () if observed.window else (observed.record.parsed, accepted and accepted.parsed)
    for parsed in filter(None, specs):
        template = parsed.spec.template
        copies = max(parsed.spec.replicas, observed.record.controls.replicas or 0)
        grouped = sum(group.replicas * len(group.clique_names) for group in template.groups)
        scaled = sum(each.spec.replicas for each in observed.groups.values())
        cliques = max(cliques, scaled, copies * (len(template.standalone_cliques) + grouped))
        targets = sum(each.spec.replicas for each in observed.cliques.values())
        widest = max(clique.spec.replicas for clique in template.cliques)
        whole = scale.template_size(parsed) * copies // max(parsed.spec.replicas, 1)
        pods = max(pods, whole, targets, scaled * widest)
    return max(pods, cliques * PODS_PER_CLIQUE)
