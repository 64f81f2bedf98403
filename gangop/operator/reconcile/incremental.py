"""Remembers each replica's counts and requests, so that a pass plans only those that changed.

It is kept only for large sets, and one pass over the whole set makes it again.
"""

from collections import OrderedDict
from collections.abc import Collection, Iterable
from dataclasses import replace
from datetime import datetime

from gangop.placement.admission import AdmissionRequest
from gangop.planning.model.results import Plan, ReplicaCounts
from gangop.planning.model.snapshot import Window
from gangop.planning.status import replica_counts, write_delay

PODS_IN_VIEW = 200  # A pass takes replicas until it has about this many pods.
_BLOCK = 32  # Counts are summed in blocks of replicas, so that a total need not visit each.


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
        due_soon = whole.requeue_at and whole.requeue_at - now <= write_delay.AT_LEISURE
        revisit = sorted(self._counts) if whole.is_busy or due_soon else ()
        # Replicas that wait before a backlog need a whole pass, so nothing would be saved.
        self._is_usable = not (revisit and replica_counts.BACKLOG in self._counts)
        self._unseen = OrderedDict.fromkeys(revisit if self._is_usable else ())
        if self._unseen:
            self.whole_at = None  # Each replica names its own deadline when it is planned.

    @property
    def has_work(self) -> bool:
        return bool(self._dirty or self._unseen)

    @property
    def deadline(self) -> datetime | None:
        moments = self.whole_at, self._status_at, *self._deadlines.values()
        return min(filter(None, moments), default=None)

    def is_valid(self, generation: int, now: datetime) -> bool:
        is_due = self.whole_at and self.whole_at <= now
        return self._is_usable and generation == self.generation and not is_due

    def mark(self, replica: int) -> bool:
        """Notes that a replica has changed. Returns False for an unknown one."""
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
        neighbours = (index for block in touched for index in self._members(block))
        rest += (self._counts[index] for index in neighbours if index not in chosen)
        total = replica_counts.total(rest)
        return Window(sorted(chosen), total, self._selector, bases_only=bool(self._unseen))

    def adopt(self, window: Window, decided: Plan) -> Plan:
        """Remembers a pass over a window, and adds the other replicas' requests to its plan."""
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
            counts = (self._counts[index] for index in self._members(block))
            self._blocks[block] = replica_counts.total(counts)
