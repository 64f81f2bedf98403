"""Runs the admission queue beside the reconcile loop. An event only raises a flag for it."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Sequence
from datetime import datetime

from gangop.operator.cache.cache import Cache
from gangop.operator.queue.attach_queue import AttachQueue
from gangop.operator.queue.broker import Broker
from gangop.operator.queue.bursts import Burst
from gangop.operator.queue.tracker import CapacityTracker
from gangop.placement.admission import AdmissionRequest
from gangop.placement.queue import Queue
from gangop.planning.model.results import Plan

SLICE_SECONDS = 0.02  # A round lets the event loop run this often.
# The numbers in a denial are brought up to date this often, and less often if there are many.
REWORD_SECONDS = 1.0
REWORDS_PER_SECOND = 50
# Capacity comes in bursts, as a gang's pods end or a rack joins. It has settled after this pause.
SETTLE_SECONDS = 2.0
LONGEST_SETTLE_SECONDS = 10.0


class AdmissionLoop:
    def __init__(self, cache: Cache, clock: Callable[[], datetime]) -> None:
        self.tracker = CapacityTracker(cache, clock)
        self.tracker.on_change = self._on_change
        self.queue = Queue(self.tracker.cluster, self.tracker)
        self.turns = AttachQueue()
        self.broker = Broker(cache, self.tracker, self.queue, self._ask)
        self._woken = asyncio.Event()
        self._freed = False
        self._reword_at: float | None = None
        self._burst = Burst(SETTLE_SECONDS, LONGEST_SETTLE_SECONDS)
        self._settled_at: float | None = None

    def publish(self, owners: Sequence[str], decided: Plan | None) -> None:
        """Replaces all that these sets have asked for. There is no plan once they are gone."""
        if decided is None:
            held = {each for owner in owners for each, _ in self.tracker.ledger.vacancies(owner)}
            decided = Plan(released_vacancies=held)
        self.tracker.release(decided.released_vacancies)
        if self.turns.publish(owners, decided.turns):
            self._woken.set()
        self.broker.publish(owners, decided.interests)
        self.tracker.plan(decided.planned)
        self._ask(owners, decided.requests)

    def _ask(self, owners: Sequence[str], requests: Sequence[AdmissionRequest]) -> None:
        if self.queue.publish(owners, requests):
            self._on_change(freed=True)  # Nodes may have been held for the one that left.
        elif self.queue.undecided:
            self._woken.set()

    def _on_change(self, freed: bool) -> None:
        """Freed capacity wakes the queue at once. Any change has denials reworded a bit later."""
        if freed:
            self.broker.on_capacity()
        if not self.queue.requests:
            return
        if freed:
            self._burst.note(time.monotonic())
            self._settled_at = self._burst.end
            self._freed = True
        if freed or self._reword_at is None:
            self._woken.set()
        if self._reword_at is None:
            delay = REWORD_SECONDS + len(self.queue.requests) / REWORDS_PER_SECOND
            self._reword_at = time.monotonic() + delay

    async def run(self) -> None:
        while True:
            due = [moment for moment in (self._reword_at, self._settled_at) if moment is not None]
            delay = min(due) - time.monotonic() if due else None
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._woken.wait(), delay)
            self._woken.clear()
            started = time.monotonic()
            if not await self._round():
                # However many gangs wait in vain, they take a third of the time at most.
                await asyncio.sleep(2 * (time.monotonic() - started))

    async def _round(self, *, yielding: bool = True) -> bool:
        """Runs the queue once, and requeues each set whose result changed. Returns if any did."""
        if owner := self.turns.give():
            self.tracker.mark(owner)
        reword = self._reword_at is not None and self._reword_at <= time.monotonic()
        if self._settled_at is not None and self._settled_at <= time.monotonic():
            self._settled_at, self._freed = None, True
        everyone, self._freed = self._freed or reword, False
        settling = self._settled_at is not None
        if reword:
            self._reword_at = None
        news, pause_at = False, time.monotonic() + SLICE_SECONDS
        results = self.queue.round(everyone=everyone, reword=reword, settling=settling)
        for request, changed in results:
            news |= changed
            for owner in request.owners if changed else ():
                if owner in self.broker.asked:
                    self.broker.wake()
                else:
                    self.tracker.mark_replica(owner, request.replica)
            if yielding and time.monotonic() > pause_at:
                await asyncio.sleep(0)
                pause_at = time.monotonic() + SLICE_SECONDS
                if self._freed:  # New capacity is offered to the head of the queue first.
                    self._reword_at = 0.0 if reword else self._reword_at
                    return await self._round(yielding=False) or news
        return news
