"""Runs the admission queue beside the reconcile loop. An event only raises a flag for it."""

import asyncio
import contextlib
import time
from collections.abc import Callable, Sequence
from datetime import datetime

from gangop.operator.cache.cache import Cache
from gangop.operator.queue.arrivals import Arrivals
from gangop.operator.queue.attach_queue import AttachQueue
from gangop.operator.queue.broker import Broker
from gangop.operator.queue.bursts import Burst
from gangop.operator.queue.slow_lane import SlowLane
from gangop.operator.queue.tracker import CapacityTracker
from gangop.placement.admission import AdmissionRequest, Grant
from gangop.placement.queue import Queue, SlowDecision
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
        self.queue = Queue(self.tracker.cluster, self.tracker, clock)
        self.turns = AttachQueue()
        self.arrivals = Arrivals(cache, clock)
        self._slow_lane, self._clock = SlowLane(), clock
        self.broker = Broker(cache, self.tracker, self.queue, self._ask)
        self._woken = asyncio.Event()
        self._freed = False
        self._reword_at: float | None = None
        self._burst = Burst(SETTLE_SECONDS, LONGEST_SETTLE_SECONDS)
        self._settled_at: float | None = None
        self._holds_end: datetime | None = None

    def publish(self, owners: Sequence[str], decided: Plan | None) -> None:
        """Replaces all that these sets have asked for. There is no plan once they are gone."""
        if decided is None:
            held = {each for owner in owners for each in self.tracker.ledger.vacancies(owner)}
            self.tracker.rivals.forget(*owners)
            decided = Plan(released_vacancies=held)
        self.tracker.release(decided.released_vacancies)
        self.tracker.keep(decided.new_vacancies, decided.shown_vacancies)
        self.tracker.rivals.with_places |= decided.with_places
        if self.arrivals.note(owners, decided) and self.queue.undecided:
            self._woken.set()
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
        if not self.queue.requests:
            self.tracker.endings.forget_lifetimes()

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
        self.queue.time_limit = self._slow_lane.time_limit
        while True:
            delay = self._idle_seconds()
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._woken.wait(), delay)
            self._woken.clear()
            started = time.monotonic() - self._slow_lane.seconds
            if not await self._round():
                # However many gangs wait in vain, they take a third of the loop's time at most.
                await asyncio.sleep(2 * (time.monotonic() - self._slow_lane.seconds - started))

    def _idle_seconds(self) -> float | None:
        """For how long the queue need not run, unless something changes."""
        timers = self._reword_at, self._settled_at, self._slow_lane.retry_at
        waits = [moment - time.monotonic() for moment in timers if moment is not None]
        arriving = self.arrivals.oldest() if self.queue.undecided else None
        ends = filter(None, (self._holds_end, arriving and arriving[1]))
        return min([*waits, *((end - self._clock()).total_seconds() for end in ends)], default=None)

    async def _round(self, *, yielding: bool = True) -> bool:
        """Runs the queue once, and requeues each set whose result changed. Returns if any did."""
        if owner := self.turns.give():
            self.tracker.mark(owner)
        reword = self._reword_at is not None and self._reword_at <= time.monotonic()
        if self._settled_at is not None and self._settled_at <= time.monotonic():
            self._settled_at, self._freed = None, True
        if (retry_at := self._slow_lane.retry_at) is not None and retry_at <= time.monotonic():
            self._slow_lane.retry_at, self._freed = None, True
        if self._holds_end and self._holds_end <= self._clock():
            self._freed = reword = True
        everyone, self._freed = self._freed or reword, False
        settling = self._settled_at is not None
        if reword:
            self._reword_at = None
        news, pause_at = False, time.monotonic() + SLICE_SECONDS
        arriving, granted = self.arrivals.oldest(), False
        for step in self.queue.round(
            everyone=everyone, reword=reword, settling=settling, arriving=arriving and arriving[0]
        ):
            if isinstance(step, SlowDecision):
                await self._slow_lane.decide(step)
                continue
            request, changed = step
            news |= changed
            granted |= changed and isinstance(self.queue.results.get(request.key), Grant)
            for owner in request.owners if changed else ():
                if owner in self.broker.asked:
                    self.broker.wake()
                else:
                    self.tracker.mark_replica(owner, request.replica, 0.0)
            if yielding and time.monotonic() > pause_at:
                await asyncio.sleep(0)
                pause_at = time.monotonic() + SLICE_SECONDS
                if self._freed:  # New capacity is offered to the head of the queue first.
                    self._reword_at = 0.0 if reword else self._reword_at
                    return await self._round(yielding=False) or news
        holding = self.queue.holding
        ends = (each.held_until for each in holding if each.held_until)
        self._holds_end = min((end for end in ends if end > self._clock()), default=None)
        if (
            granted and holding
        ):  # A replacement, or a gang of higher rank, may have taken held nodes.
            self._freed = True
            self._woken.set()
        return news
