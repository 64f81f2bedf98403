"""Keeps the cluster's capacity in step with the cache, and is the queue's `Directory` of pods."""

import logging
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence, Set
from datetime import datetime
from functools import cache, partial

from gangop.api import names
from gangop.operator.cache.cache import Cache
from gangop.operator.queue.device_tracker import DeviceTracker
from gangop.operator.queue.endings import Endings
from gangop.operator.queue.ledger import Ledger
from gangop.operator.queue.rival_tracker import RivalTracker
from gangop.operator.queue.rule_tracker import RuleTracker
from gangop.operator.queue.suspect_tracker import SuspectTracker
from gangop.operator.queue.volume_tracker import VolumeTracker
from gangop.operator.queue.watcher import Watcher
from gangop.placement.admission import AdmissionRequest
from gangop.placement.capacity import ClusterCapacity, repelled_keys
from gangop.placement.keys import OccupantKey, PlannedPod, PodKey, Vacancy
from gangop.placement.needs import Shape
from gangop.placement.nodes import Occupant, adjust
from gangop.placement.preemption import Victim
from gangop.planning.model import records
from gangop.planning.model.compute_domains import is_quorum
from gangop.planning.model.records import (
    NO_PLACEMENT,
    CliqueSet,
    Pod,
    StoredGang,
)
from gangop.planning.scheduling import preemption

logger = logging.getLogger(__name__)

# Promises that are in doubt are checked again this soon after any change of capacity.
RECHECK_SECONDS = 1.0
_BELOW_ALL = -(2**31)


class CapacityTracker:
    """It learns only from changes, so it has to be made before the cache fills."""

    def __init__(self, cache: Cache, clock: Callable[[], datetime]) -> None:
        self.cluster = ClusterCapacity()
        self.ledger = Ledger(self.cluster)
        self.evicted = Counter[str]()
        """The UIDs of the victims that any PodGang is evicting."""
        self._waiters: dict[str, Counter[str]] = {}
        """For each victim, the sets that wait for it to go."""
        self._watching: set[tuple[str, int]] = set()
        self.on_change: Callable[[bool], None] = lambda freed: None
        self.mark: Callable[[str], None] = lambda uid: None
        self.mark_replica: Callable[[str, int, float], None] = lambda uid, *_: self.mark(uid)
        self._cache, self._clock = cache, clock
        self.rivals = RivalTracker(cache, lambda uid, replica: self.mark_replica(uid, replica, 0.0))
        self.endings = Endings(cache, clock)
        cache.sets.on_change(self._on_set)
        cache.pods.on_change(self._on_pod)
        cache.gangs.on_change(self._on_gang)
        cache.nodes.on_change(self._on_node)
        watcher = Watcher(self._sync, self._changed)
        self.devices = DeviceTracker(cache, self.cluster, watcher)
        self.rules = RuleTracker(cache, self.cluster, watcher)
        self.volumes = VolumeTracker(cache, self.cluster, watcher)
        self.suspects = SuspectTracker(cache, self.cluster, clock)

    @property
    def stored_victims(self) -> Iterable[str]:
        return self._waiters.keys()

    def pod(self, key: OccupantKey) -> Pod | None:
        if isinstance(key, str):
            return self._cache.pods_by_uid.get(key)
        return self.ledger.planned.get(key) if isinstance(key, PlannedPod) else None

    def promise(self, key: PodKey, node: str | None) -> None:
        """Records a grant or its withdrawal. A pod with a node has no more need of its vacancy."""
        self.ledger.granted.pop(key, None)
        if node:
            self.ledger.granted[key] = node
        self._sync(key)
        if node and (pod := self.pod(key)) and pod.owner and pod.slot:
            self.release([Vacancy(pod.owner, pod.slot)])

    def plan(self, planned: Mapping[PlannedPod, Pod]) -> None:
        """Records planned pods, which count until the real ones exist or their request leaves."""
        for key, sample in planned.items():
            self.ledger.planned[key] = sample
            self._sync(key)

    def unplan(self, request: AdmissionRequest) -> None:
        for key in request.key:
            if isinstance(key, PlannedPod) and key in self.ledger.planned:
                del self.ledger.planned[key]
                self._sync(key)

    def keep(self, vacancies: Mapping[Vacancy, Pod], shown: Set[Vacancy]) -> None:
        """The scheduler counts a placeholder on top of the pod that is leaving, and so must we."""
        for vacancy, pod in vacancies.items():
            counts = vacancy in shown or self.cluster.homes.get(pod.uid) != pod.node
            known = self.ledger.vacancies(vacancy.owner).get(vacancy)
            is_known, has_moved = known is not None, bool(known and known.node != pod.node)
            if not is_known or has_moved or counts != (vacancy in self.cluster.homes):
                self.ledger.hold(vacancy, pod, self._occupant(pod) if counts else None)
                self._changed(has_moved or (is_known and not counts))

    def release(self, vacancies: Iterable[Vacancy]) -> None:
        if sum(map(self.ledger.release, vacancies)):
            self._changed(True)

    def vacancies_of(self, keys: Iterable[PodKey]) -> frozenset[Vacancy]:
        pods = filter(None, map(self.pod, keys))
        own = (Vacancy(pod.owner or "", pod.slot) for pod in pods if pod.slot)
        return frozenset(
            vacancy for vacancy in own if vacancy in self.ledger.vacancies(vacancy.owner)
        )

    def reserved_for(self, request: AdmissionRequest) -> frozenset[OccupantKey]:
        vacancies = self.vacancies_of(request.leaving or (request.key if request.refill else ()))
        own: frozenset[OccupantKey] = vacancies | request.leaving
        return own | request.key if request.has_promises else own

    def outranked_by(self, request: AdmissionRequest) -> frozenset[Vacancy]:
        preempts = request.preempts and not request.surplus
        return self.ledger.below(request.priority) if preempts else frozenset()

    def nominees_below(self, priority: int) -> list[str]:
        """Others' unbound pods, whose nominations the scheduler ignores for this priority."""
        nominees = self._cache.pods.find("nominee", None)
        foreign = (pod for pod in nominees if not (pod.slot or pod.spare or pod.placeholder_of))
        return [pod.uid for pod in foreign if pod.occupant.priority < priority]

    def _may_follow(self, request: AdmissionRequest) -> Callable[[str], bool]:
        """Tells whether a leaving pod's place can be the request's, or is another replacement's."""
        allowed = self.vacancies_of(request.key) | self.outranked_by(request) | {None}
        return lambda uid: self.ledger.spoken_for.get(uid) in allowed

    def watch(self, owner: str, replica: int) -> None:
        """Has the replica planned again after the next change of capacity."""
        self._watching.add((owner, replica))

    def shapes(self, keys: Sequence[PodKey]) -> list[Shape] | None:
        self.suspects.refresh()  # Every decision begins here.
        pods = [pod for key in keys if (pod := self.pod(key)) and pod.live and pod.node_constraints]
        if len(pods) < len(keys):
            return None
        distinct = {pod.occupant.requests for pod in pods}
        labels = {key for requests in distinct for key in repelled_keys(requests)}
        shapes = []
        for pod in pods:
            assert pod.node_constraints
            occupant = self._occupant(pod)
            constraints = self.devices.constraints(pod, pod.node_constraints)
            constraints = self.volumes.constraints(pod, constraints)
            shapes.append(self.cluster.shape(occupant.requests, constraints, occupant, labels))
        return shapes

    def victims(self, request: AdmissionRequest) -> Sequence[Victim]:
        """A replacement whose place is kept may wait for leaving pods, even if it preempts none."""
        lowest = min(self.cluster.priorities, default=request.priority)
        preempts = request.preempts and not request.surplus and lowest < request.priority
        preempts = preempts and self._has_a_scheduler(request)
        spares = self._own_spares(request)
        if not (preempts or spares or (request.refill and self.vacancies_of(request.key))):
            return []
        now, may_follow = self._clock(), self._may_follow(request)
        uids = (uid for uid in {*self.endings.mortal, *self.evicted} if may_follow(uid))
        pods = filter(None, map(self.pod, uids))
        going = (
            p for p in pods if preemption.is_leaving(p, now) or (p.uid in self.evicted and p.live)
        )
        soonest = sorted(going, key=lambda pod: (pod.gone_by or now, pod.name))
        victims = [Victim(frozenset([pod.uid])) for pod in soonest]
        victims += spares
        if preempts:
            staying = [p for p in self._placed() if not p.deleting and p.uid not in self.evicted]
            gangs_of = partial(self._cache.gangs.find, "owner")
            budgets_in = cache(partial(self._cache.budgets.find, "namespace"))
            victims += preemption.candidates(
                request, staying, self._cache.sets_by_uid, gangs_of, self._quorums, budgets_in
            )
        return victims

    def _own_spares(self, request: AdmissionRequest) -> list[Victim]:
        """A set's pods go before its spares. Victims are stored, so the pods must exist."""
        spares = [pod for owner in request.owners for pod in self._cache.pods.find("spare", owner)]
        asking = self.pod(next(iter(request.key))) if spares else None
        if not (asking and asking.slot):
            return []
        own = sorted(p.uid for p in spares if p.node and p.namespace == asking.namespace and p.live)
        return [Victim(frozenset([uid]), (_BELOW_ALL,)) for uid in own if uid not in self.evicted]

    def _has_a_scheduler(self, request: AdmissionRequest) -> bool:
        """So that a misspelt schedulerName costs no victim, it must have bound some pod."""
        named = {pod.scheduler for pod in filter(None, map(self.pod, request.key))}
        return all(self._cache.pods.count("bound_by", n) for n in named - {names.DEFAULT_SCHEDULER})

    def ending(self, request: AdmissionRequest) -> Mapping[str, datetime]:
        may_follow, found = self._may_follow(request), self.endings.awaited_by(request)
        return {uid: end for uid, end in found.items() if may_follow(uid)}

    def report(self, request: AdmissionRequest, error: Exception) -> None:
        logger.error("Cannot place the pods of %s", request.pod_sets[0].role, exc_info=error)

    def _changed(self, freed: bool) -> None:
        while self._watching:
            self.mark_replica(*self._watching.pop(), RECHECK_SECONDS)
        self.on_change(freed)

    def _placed(self) -> list[Pod]:
        real = (key for key in self.cluster.homes if isinstance(key, str))
        return list(filter(None, map(self.pod, real)))

    def _may_be_replaced(self, pod: Pod) -> bool:
        owner = self._cache.owner_of(pod)
        return owner is not None and owner.is_managed and pod.uid not in self.evicted

    def _quorums(self, pod: Pod) -> Iterator[Hashable]:
        """The ComputeDomains of the pod that only work with all their members."""
        for template in pod.claim_templates:
            key, config = (pod.namespace, template), self._cache.config
            for domain in self._cache.domains.find("template", key):
                claimers = self._cache.claimers(*key)
                if any(is_quorum(domain, owner, config) for owner in claimers):
                    yield domain.uid

    def _occupant(self, pod: Pod) -> Occupant:
        """The pod with the devices and the volumes that it claims."""
        return self.volumes.occupant(pod, self.devices.occupant(pod))

    def _is_owned(self, key: PodKey, pod: Pod) -> bool:
        """A pin that counts goes on doing so when its set is deleted, as the pod can still bind."""
        counts = pod.owner and pod.pinned and self.cluster.homes.get(key) == pod.pinned
        return bool(counts or self._cache.owner_of(pod))

    def _sync(self, key: PodKey) -> None:
        """Counts the pod on the node that the ledger names for it, or on none."""
        pod, node, version = self.pod(key), None, self.cluster.version
        if pod and preemption.takes_capacity(pod):
            node = self.ledger.node_for(key, pod, self._is_owned(key, pod))
        freed = self.cluster.put(key, node, self._occupant(pod) if pod and node else None)
        if self.cluster.version != version:
            self._changed(freed)

    def _on_set(self, old: CliqueSet | None, new: CliqueSet | None) -> None:
        """A set can reach the cache after its pods, whose pins count only from then on."""
        if old and new and (old.uid, old.deleting) == (new.uid, new.deleting):
            return
        for owner in filter(None, (old, new)):
            for pod in self._cache.pods.find("owner", owner.uid):
                self._sync(pod.uid)

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        if old:
            lost = new is None or new.uid != old.uid or new.finished
            if lost and old.node and old.slot and not old.finished and self._may_be_replaced(old):
                vacancy = Vacancy(old.owner or "", old.slot)
                known = self.ledger.vacancies(vacancy.owner).get(vacancy)
                if not known or known.node == old.node:  # A slot that moves has its place already.
                    self.ledger.hold(vacancy, old, self._occupant(old))
        elif new and new.promised:
            # The capacity passes from the planned pod to the real one, so none is freed.
            self.ledger.planned.pop(key := PlannedPod(new.namespace, new.name), None)
            self.cluster.put(key, None, None)
        for uid in {pod.uid for pod in (old, new) if pod}:
            self._sync(uid)
            for waiter in self._waiters.get(uid, ()):
                self.mark(waiter)
        if old and new and new.node and new.deleting and not old.deleting:
            self._changed(False)  # Its node may now be worth holding for a gang that waits.
        if old and new and new.gated and old.node_constraints != new.node_constraints:
            self._changed(True)

    def _on_gang(self, old: StoredGang | None, new: StoredGang | None) -> None:
        before, after = (gang.placement if gang else NO_PLACEMENT for gang in (old, new))
        earlier, later = before.promises or {}, after.promises or {}
        self.ledger.store(earlier, later)
        for uid, _ in earlier.items() ^ later.items():
            self._sync(uid)
        for gang, step in (old, -1), (new, 1):
            victims = (gang.placement.victims if gang else None) or ()
            for uid in victims:
                adjust(
                    self._waiters.setdefault(uid, Counter()), [(gang and gang.owner) or ""], step
                )
                if not self._waiters[uid]:
                    del self._waiters[uid]
            adjust(self.evicted, victims if gang and gang.placement.evicting else (), step)
        for pod in map(self.pod, (after.evicting and after.victims) or ()):
            if pod and pod.owner and (pod.slot or pod.spare):
                self.mark(pod.owner)

    def _on_node(self, old: records.NodeRecord | None, new: records.NodeRecord | None) -> None:
        if record := new or old:
            self.cluster.set_node(record.name, new.node if new else None)
            self._changed(True)
