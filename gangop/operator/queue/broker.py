"""Passes requests and answers between the sets, the GPU reservations and the admission queue."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from datetime import datetime
from functools import partial

from gangop.operator.cache.cache import Cache
from gangop.operator.queue import slow_lane
from gangop.operator.queue.tracker import CapacityTracker
from gangop.operator.threads import in_thread
from gangop.placement.admission import AdmissionRequest, Grant
from gangop.placement.queue import OutOfTime, Queue
from gangop.planning.gpu_sharing.passes import Penalty, ReservationPlan, ReservationSnapshot
from gangop.planning.gpu_sharing.plan import plan
from gangop.planning.model.records import Claim, Pod, Reservation
from gangop.planning.model.share_requests import SetShares, ShareWait

_Refusals = Mapping[tuple[str, str, str], str]


class Broker:
    """Nothing that it remembers is stored, as the next pass over each set brings it back."""

    def __init__(
        self,
        cache: Cache,
        tracker: CapacityTracker,
        queue: Queue,
        ask: Callable[[Sequence[str], Sequence[AdmissionRequest]], None],
    ) -> None:
        self.wake: Callable[[], None] = lambda: None
        self.answers: Mapping[str, ShareWait] = {}
        self.asked: dict[str, AdmissionRequest] = {}
        self._cache, self._tracker, self._queue, self._ask = cache, tracker, queue, ask
        self._interests: dict[str, SetShares] = {}
        self._planned_sets: set[str] = set()
        self._penalties: Mapping[str, Penalty] = {}
        cache.reservations.on_change(self._on_reservation)
        cache.pods.on_change(self._on_pod)
        cache.claims.on_change(self._on_claim)

    def publish(self, owners: Sequence[str], interests: Mapping[str, SetShares]) -> None:
        """A set that exists and says nothing keeps what it has said before."""
        for owner in owners:
            record = self._cache.sets_by_uid.get(owner)
            exists = record is not None and not record.deleting
            if exists and owner not in interests:
                continue
            now, before = interests.get(owner, SetShares()), self._interests.pop(owner, SetShares())
            if now.slots or now.requests:
                self._interests[owner] = now
            # Withdrawn at once, so that the capacity passes straight to the set's next request.
            if over := [k for k in before.requests.keys() - now.requests.keys() if k in self.asked]:
                self._ask(over, [])
                self.asked = {key: each for key, each in self.asked.items() if key not in over}
            if now != before or (owner not in self._planned_sets and any(self._cache.reservations)):
                self.wake()
            (self._planned_sets.add if exists else self._planned_sets.discard)(owner)

    def on_capacity(self) -> None:
        if any(interest.requests for interest in self._interests.values()):
            self.wake()

    async def plan(self, refusals: _Refusals, now: datetime) -> ReservationPlan:
        """A pass that runs long is made again in a thread, on a copy of the capacity."""
        snapshot = self._snapshot(refusals)
        with suppress(OutOfTime), slow_lane.quickly(snapshot.cluster.catalog):
            return plan(snapshot, now)
        snapshot = replace(snapshot, cluster=snapshot.cluster.copy(), time_limit=slow_lane.slowly)
        return await in_thread(partial(plan, snapshot, now))

    def _snapshot(self, refusals: _Refusals) -> ReservationSnapshot:
        cache, tracker = self._cache, self._tracker
        waiting = [r for each in self._interests.values() for r in each.requests.values() if r]
        return ReservationSnapshot(
            config=cache.config,
            reservations=list(cache.reservations),
            tenants={uid: cache.pods.find("tenant", uid) for uid in cache.pods.values("tenant")},
            interests=dict(self._interests),
            unplanned_sets={uid for uid in cache.sets_by_uid if uid not in self._planned_sets},
            objects=cache.objects(),
            pods_by_uid=cache.pods_by_uid,
            sets_by_uid=cache.sets_by_uid,
            cluster=tracker.cluster,
            inventory=tracker.devices.inventory,
            shapes={each.key: tracker.shapes(each.pods) for each in waiting},
            vacancies={
                each.key: tracker.vacancies_of(each.admission.key if each.admission.refill else ())
                for each in waiting
            },
            asked=self.asked,
            results={
                r.key: a for r in self.asked.values() if (a := self._queue.results.get(r.key))
            },
            penalties=self._penalties,
            refusals=dict(refusals),
        )

    def adopt(self, planned: ReservationPlan) -> bool:
        """Takes over a plan's requests and answers. Returns whether another pass is needed."""
        asked, self.asked = self.asked, planned.asked
        answers = self.answers
        self.answers = {key: self._with_nodes(key, each) for key, each in planned.answers.items()}
        changed = asked != planned.asked or self._penalties != planned.penalties
        self._penalties = planned.penalties
        self._ask(list(asked), list(planned.asked.values()))
        for key in answers.keys() | self.answers.keys():
            if answers.get(key) != self.answers.get(key):
                self._tracker.mark(key.partition("/")[0])
        return changed

    def _with_nodes(self, key: str, answer: ShareWait) -> ShareWait:
        grant = self._queue.results.get(self.asked[key].key) if key in self.asked else None
        if not (isinstance(grant, Grant) and grant.victims):
            return answer
        pods = ((self._tracker.pod(uid), node) for uid, node in grant.nodes.items())
        nodes = {node for pod, node in pods if pod and pod.is_holder and not pod.node}
        return answer._replace(nodes=tuple(sorted(nodes)))

    def _on_reservation(self, old: Reservation | None, new: Reservation | None) -> None:
        self.wake()
        for uid in {uid for each in (old, new) if each for uid in each.sharers}:
            self._tracker.mark(uid)

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        if any(pod and pod.tenancy for pod in (old, new)):
            self.wake()

    def _on_claim(self, old: Claim | None, new: Claim | None) -> None:
        if claim := new or old:
            key = claim.namespace, claim.name
            users = self._cache.pods.find("claim", key)
            if self._cache.reservations.get(*key) or any(pod.tenancy for pod in users):
                self.wake()
