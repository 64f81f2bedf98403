"""The reconcile loop: takes a set from the work queue, snapshots it, plans, and executes.

Sets that a ComputeDomain links are planned in one pass. A pass never chooses nodes itself: it
publishes admission requests, and the admission loop requeues the set when a result changes.
"""

import asyncio
import logging
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from datetime import datetime
from functools import partial

from gangop.backoff import Backoff
from gangop.kube.client import ApiError
from gangop.kube.workqueue import WorkQueue
from gangop.operator.cache import triggers
from gangop.operator.cache.cache import Cache
from gangop.operator.queue.admission_loop import AdmissionLoop
from gangop.operator.reconcile.executor import Executor
from gangop.operator.reconcile.incremental import IncrementalState
from gangop.operator.reconcile.offload import Offloader
from gangop.operator.reconcile.quota_turns import QuotaTurns
from gangop.operator.reconcile.refusals import Refusals
from gangop.operator.reconcile.snapshots import Snapshots
from gangop.operator.reconcile.status_debouncer import StatusDebouncer
from gangop.planning.desired.divisibility import NeedsWholeSetError
from gangop.planning.model.actions import Delete, Release
from gangop.planning.model.records import CliqueSet
from gangop.planning.model.results import Plan
from gangop.planning.model.snapshot import Window
from gangop.planning.model.waits import Wait
from gangop.planning.plan import plan

logger = logging.getLogger(__name__)

WORKERS = 32
BACKOFF = Backoff(0.25, 30)
STALLED_AFTER_PASSES = 7  # With that backoff, they take about half a minute.
DRAIN_SECONDS = 5.0
FIRST_PASSES_SECONDS = 10.0  # After a start, admission waits this long for each set's requests.


class Reconciler:
    """The keys of its work queue, and of all that it remembers, are the UIDs of sets."""

    def __init__(
        self,
        cache: Cache,
        executor: Executor,
        refusals: Refusals,
        admission: AdmissionLoop,
        clock: Callable[[], datetime],
    ) -> None:
        self._cache = cache
        self._executor = executor
        self._refusals = refusals
        self._admission = admission
        self._clock = clock
        self._snapshots = Snapshots(cache, admission, refusals)
        self._queue = WorkQueue[str]()
        self._turns = QuotaTurns(cache, refusals, clock, self._mark)
        self._debouncer = StatusDebouncer()
        self._offloader = Offloader()
        self._incremental: dict[str, IncrementalState] = {}
        self._marks: dict[str, set[int | None]] = {}
        """For each set being planned, the replicas that changed meanwhile. None stands for all."""
        self._failures: dict[str, Wait] = {}
        self._failed_passes: dict[str, int] = {}
        self._needs_live_read: set[str] = set()
        # For each set or namespace that a worker holds, the sets to look at when it lets go.
        self._held: dict[str, list[str]] = {}
        self._unplanned: set[str] = set()
        self._all_planned = asyncio.Event()
        self._idle = asyncio.Event()
        self._idle.set()

    async def run(self) -> None:
        await self._cache.synced()
        triggers.connect(self._cache, self._mark, self._mark_part)
        self._admission.tracker.mark = self._mark
        self._admission.tracker.mark_replica = self._mark_part
        self._unplanned = {owner.uid for owner in self._cache.sets}
        for owner in sorted(self._cache.sets, key=lambda owner: owner.seniority):
            self._queue.add(owner.uid)
        for pod in self._cache.pods:
            if pod.placeholder_of:
                self._queue.add(pod.placeholder_of)
        chosen = ", ".join(sorted(self._cache.config.namespaces))
        logger.info("Watching %s", f"the namespaces {chosen}" if chosen else "all namespaces")
        async with asyncio.TaskGroup() as workers:
            for _ in range(WORKERS):
                workers.create_task(self._work())
            # Capacity must go by rank, not to whichever set is planned first after a restart.
            if self._unplanned:
                with suppress(TimeoutError):
                    await asyncio.wait_for(self._all_planned.wait(), FIRST_PASSES_SECONDS)
            workers.create_task(self._admission.run())

    @property
    def depth(self) -> int:
        return len(self._queue)

    async def drain(self) -> None:
        """Lets the passes under way end, so that no gang is left half released."""
        self._executor.is_stopping = True
        with suppress(TimeoutError):
            await asyncio.wait_for(self._idle.wait(), DRAIN_SECONDS)

    def _mark(self, uid: str) -> None:
        """Requeues a set for a pass over all its replicas."""
        self._incremental.pop(uid, None)
        self._marks.get(uid, set()).add(None)
        self._queue.add(uid)

    def _mark_part(self, uid: str, replica: int | None, delay: float = 0.0) -> None:
        """Requeues a set for a pass over one replica, or with None for its status alone."""
        if replica is not None:
            self._marks.get(uid, set()).add(replica)
            if uid in self._incremental and not self._incremental[uid].mark(replica):
                del self._incremental[uid]
        if delay:
            self._queue.add_after(uid, delay)
        else:
            self._queue.add(uid)

    async def _work(self) -> None:
        while True:
            uid = await self._queue.get()
            if self._executor.is_stopping:
                return
            try:
                await self._reconcile(uid)
            except ApiError as error:
                logger.warning("Cannot reconcile the set %s: %s", self._name(uid), error)
                self._back_off(uid)
            except Exception:  # One bad set hurts only itself.
                logger.exception("Cannot reconcile the set %s", self._name(uid))
                self._needs_live_read.add(uid)
                self._back_off(uid)
            finally:
                self._queue.done(uid)
            await asyncio.sleep(0)  # A pass with no writes never yields, and the watches must run.

    def _name(self, uid: str) -> str:
        owner = self._cache.sets_by_uid.get(uid)
        return f"{owner.namespace}/{owner.name}" if owner else uid

    def _back_off(self, uid: str) -> None:
        self._incremental.pop(uid, None)
        failed = self._failed_passes[uid] = self._failed_passes.get(uid, 0) + 1
        self._queue.add_after(uid, BACKOFF.seconds(failed))

    def _is_free(self, uid: str, keys: Sequence[str]) -> bool:
        """Whether no worker holds these keys. If one does, it requeues the set when it is done."""
        for key in keys:
            if key in self._held:
                if uid not in self._held[key]:
                    self._held[key].append(uid)
                return False
        return True

    @contextmanager
    def _holding(self, keys: Sequence[str]) -> Iterator[None]:
        self._held |= {key: [] for key in keys}
        self._idle.clear()
        try:
            yield
        finally:
            for key in keys:
                for uid in self._held.pop(key):
                    self._queue.add(uid)
            if not self._held:
                self._idle.set()

    def _linked_sets(self, uid: str) -> list[CliqueSet]:
        owner = self._cache.sets_by_uid.get(uid)
        return self._cache.linked_sets(owner) if owner else []

    async def _reconcile(self, uid: str) -> None:
        sets = self._linked_sets(uid)
        if not sets or self._cache.sets_by_uid[uid].deleting:
            # No owner reference reaches into another namespace, so gangop collects these itself.
            for pod in self._cache.pods.find("placeholder", uid):
                await self._executor.write(Delete(None, "Pod", pod, grace=0))
        if not sets:
            self._forget(uid)
            return
        uids = [owner.uid for owner in sets]
        if not self._is_free(uid, uids):
            return
        self._queue.cancel_deadline(uid)  # This pass sets its own.
        with self._holding(uids), ExitStack() as turn:
            decided = await self._decide(uid, sets, turn)
            if decided is None:
                self._queue.add(uid)
                return
            quotas = self._turns.quotas(sets[0].namespace)
            outcome = await self._executor.execute(decided, quotas)
        self._needs_live_read |= outcome.unknown | outcome.adopted
        changed = any(self._failures.get(each) != outcome.failures.get(each) for each in uids)
        for each in uids:
            self._failures.pop(each, None)
        self._failures |= outcome.failures
        if outcome.failures:
            self._back_off(uid)
        else:
            self._failed_passes.pop(uid, None)
        incremental = self._incremental.get(uid)
        more = changed or decided.needs_another_pass or (incremental and incremental.has_work)
        if self._failed_passes.get(uid, 0) <= 1 and more:
            self._queue.add(uid)
        due = [incremental.deadline] if incremental else [decided.requeue_at, decided.status_at]
        for deadline in filter(None, due):
            self._queue.add_after(uid, (deadline - self._clock()).total_seconds())

    async def _decide(self, uid: str, sets: list[CliqueSet], turn: ExitStack) -> Plan | None:
        """Plans from the cache, and again after a live read where its lag could do harm."""
        namespace, uids = sets[0].namespace, [owner.uid for owner in sets]

        async def planned() -> Plan | None:
            latest = self._linked_sets(uid)
            return await self._plan(latest) if [owner.uid for owner in latest] == uids else None

        for owner in sets:
            if owner.uid in self._needs_live_read:
                await self._cache.refresh_children(owner)
                self._needs_live_read.discard(owner.uid)
        decided = await planned()
        if decided is None:
            return None
        may_create, reread = True, False
        if decided.creations and self._turns.quotas(namespace):
            may_create = reread = await self._take_quota_turn(uid, sets, turn)
        releasing = any(isinstance(write, Release) for write in decided.writes)
        if releasing and self._cache.claims_unknown_templates(sets):
            # A ComputeDomain that was applied along with the set may not have reached the cache.
            await self._cache.refresh_namespace("ComputeDomain", namespace)
            reread = True
        latest = await planned() if reread else decided
        if latest and not (may_create and decided.creations):
            return replace(latest, creations=())
        return latest

    async def _take_quota_turn(self, uid: str, sets: list[CliqueSet], turn: ExitStack) -> bool:
        """Under a quota, one set creates at a time. If this one may not, it comes round again."""
        namespace = sets[0].namespace
        if (seconds := self._turns.recount_ends_in(namespace)) > 0:
            self._queue.add_after(uid, seconds)
            return False
        if not self._is_free(uid, [namespace]):
            return False
        older = self._turns.first_in_line(sets)
        if older and older.uid not in self._failed_passes:
            self._queue.add(older.uid)
            self._queue.add_after(uid, BACKOFF.first_seconds)
            return False
        turn.enter_context(self._holding([namespace]))
        await self._cache.refresh_namespace("ResourceQuota", namespace)
        return True

    async def _plan(self, sets: list[CliqueSet]) -> Plan:
        """Plans only the changed replicas of a large set if it can, and otherwise everything."""
        others = len(self._queue) + len(self._held)
        now, owner, uids = self._clock(), sets[0], [each.uid for each in sets]
        incremental = self._incremental.get(owner.uid)
        if incremental and len(sets) == 1 and incremental.is_valid(owner.generation, now):
            window = incremental.window(now)
            with suppress(NeedsWholeSetError):
                decided = await self._compute(sets, now, window)
                decided = self._debouncer.debounce(decided, now, (), others)
                decided = incremental.adopt(window, decided)
                self._publish(uids, decided)
                return decided
        for uid in uids:
            self._incremental.pop(uid, None)
        marks = self._marks[owner.uid] = set()
        try:
            decided = await self._compute(sets, now, None)
        finally:
            del self._marks[owner.uid]
        decided = self._debouncer.debounce(decided, now, uids, others)
        pods = sum(each.pods for each in decided.counts_by_replica.values())
        if len(decided.counts_by_replica) > 1 and pods > self._cache.config.incremental_above:
            incremental = IncrementalState(owner.generation, decided, now)
            if all(replica is not None and incremental.mark(replica) for replica in marks):
                self._incremental[owner.uid] = incremental
        for uid in uids:
            self._refusals.keep_only(uid, decided.keys)
        self._publish(uids, decided)
        return decided

    async def _compute(self, sets: list[CliqueSet], now: datetime, window: Window | None) -> Plan:
        stalled = {s.uid for s in sets if self._failed_passes.get(s.uid, 0) >= STALLED_AFTER_PASSES}
        snapshot = self._snapshots.take(sets, now, self._failures, window, stalled)
        return await self._offloader.run(snapshot, partial(plan, snapshot, now))

    def _publish(self, uids: Sequence[str], decided: Plan | None) -> None:
        self._admission.publish(uids, decided)
        self._unplanned.difference_update(uids)
        if not self._unplanned:
            self._all_planned.set()

    def _forget(self, uid: str) -> None:
        self._publish([uid], None)
        self._debouncer.debounce(Plan(), self._clock(), [uid])
        self._incremental.pop(uid, None)
        self._queue.cancel_deadline(uid)
        self._refusals.keep_only(uid, set())
        self._failures.pop(uid, None)
        self._failed_passes.pop(uid, None)
        self._needs_live_read.discard(uid)
