"""What each replica of a large set last said, so that a pass needs only those that have changed.

It is all made again by one pass over the whole set.
"""

from collections import OrderedDict
from collections.abc import Collection, Iterable
from dataclasses import replace
from datetime import datetime

from gangop.placement.admission import AdmissionRequest
from gangop.planning.model.results import Plan, ReplicaCounts
from gangop.planning.model.snapshot import Window
from gangop.planning.status import replica_counts, write_delay

PODS_IN_VIEW = 200
_BLOCK = 32


class IncrementalState:
    def __init__(self, generation: int, whole: Plan, now: datetime) -> None:
        self.generation, self.whole_at = generation, whole.requeue_at
        self._selector, self._status_at = whole.selector, whole.status_at
        self._counts: dict[int, ReplicaCounts] = {}
        self._blocks: dict[int, ReplicaCounts] = {}
        self._requests: dict[int, list[AdmissionRequest]] = {}
        self._deadlines: dict[int, datetime] = {}
        self._dirty = OrderedDict[int, None]()
        self._deferred: set[int] = set()
        self._remember(whole.counts_by_replica.keys() - {None}, whole)
        # A pass over the whole set leaves out what is beyond its budget.
        self._unseen = OrderedDict.fromkeys(sorted(self._counts) if whole.is_busy else ())
        if (
            whole.requeue_at
            and not self._unseen
            and whole.requeue_at - now <= write_delay.AT_LEISURE
        ):
            self._unseen = OrderedDict.fromkeys(sorted(self._counts))
        if self._unseen:
            self.whole_at = None  # Each will name its own deadline.

    @property
    def has_work(self) -> bool:
        return bool(self._dirty or self._unseen)

    @property
    def deadline(self) -> datetime | None:
        return min(
            filter(None, [self.whole_at, self._status_at, *self._deadlines.values()]), default=None
        )

    def is_valid(self, generation: int, now: datetime) -> bool:
        return generation == self.generation and not (self.whole_at and self.whole_at <= now)

    def mark(self, replica: int) -> bool:
        """False for one that it does not know."""
        if replica in self._counts:
            self._dirty[replica] = None
        return replica in self._counts

    def window(self, now: datetime) -> Window:
        for index in [k for k, moment in self._deadlines.items() if moment <= now]:
            del self._deadlines[index]
            self.mark(index)
        chosen, size = set[int](), 0
        for waiting in self._dirty, self._unseen:
            while waiting and size < PODS_IN_VIEW:
                index = waiting.popitem(last=False)[0]
                self._unseen.pop(index, None)
                size += 0 if index in chosen else self._counts[index].pods + 2
                chosen.add(index)
        touched = {index // _BLOCK for index in chosen}
        rest = [each for block, each in self._blocks.items() if block not in touched]
        rest += (
            self._counts[k] for block in touched for k in self._members(block) if k not in chosen
        )
        return Window(
            sorted(chosen),
            replica_counts.total(rest),
            self._selector,
            bases_only=bool(self._unseen),
        )

    def adopt(self, window: Window, decided: Plan) -> Plan:
        """Adds the demands of the other replicas to the plan."""
        self._remember(window.replicas, decided)
        self._status_at = decided.status_at
        for index in window.replicas:
            self._deadlines.pop(index, None)
            if decided.requeue_at:
                self._deadlines[index] = decided.requeue_at
        if decided.needs_another_pass:
            for index in reversed(window.replicas):  # What is begun is finished first.
                self._dirty[index] = None
                self._dirty.move_to_end(index, last=False)
        if decided.has_deferred:
            self._deferred.update(window.replicas)
        if not self._unseen:
            self._dirty |= dict.fromkeys(sorted(self._deferred))
            self._deferred.clear()
        return replace(decided, requests=[each for own in self._requests.values() for each in own])

    def _members(self, block: int) -> Iterable[int]:
        return filter(self._counts.__contains__, range(block * _BLOCK, (block + 1) * _BLOCK))

    def _remember(self, indices: Collection[int | None], decided: Plan) -> None:
        replicas = [index for index in indices if index is not None]
        for index in replicas:
            self._counts[index] = decided.counts_by_replica[index]
            self._requests.pop(index, None)
        for request in decided.requests:
            self._requests.setdefault(request.replica, []).append(request)
        for block in {index // _BLOCK for index in replicas}:
            self._blocks[block] = replica_counts.total(
                self._counts[k] for k in self._members(block)
            )
