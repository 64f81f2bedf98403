"""Asks for room for each unit that is ready for it, and carries the answers onto the PodGangs.

A promise of room lives in the queue until it is stored on the PodGang, and there until the pod is
bound. Gates lift, and victims go, only on what is stored.
"""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from gangop.api.crds import GANG
from gangop.api.status import Details, Reason
from gangop.placement.admission import AdmissionRequest, Denial, Grant, PodSet, RequestKey
from gangop.placement.keys import Vacancy
from gangop.planning.admission import on_demand
from gangop.planning.gpu_sharing import fractions
from gangop.planning.model import handovers
from gangop.planning.model.actions import Delete, Plan, Update, Wait
from gangop.planning.model.admission_groups import AdmissionGroup, PendingSlot, PodBatch, is_queued
from gangop.planning.model.records import Pod, Slot
from gangop.planning.model.share_requests import ShareRequest, ShareWait
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.model.workload import Clique, Gang
from gangop.planning.recovery import failure_policy
from gangop.planning.scheduling import gates, preemption
from gangop.planning.scheduling.topology import Topology

# After this many timeouts in a row, something that the fit cannot see is in the way.
TIMEOUTS_BEFORE_LOOSE = 2
SURPLUS_PER_DEMAND = 500
# Up to a backoff of 20 s.
STREAK_THAT_KEEPS_ROOM = 3
STRANGER_WAIT = timedelta(seconds=10)
_FAILURES = (
    Reason.MIN_AVAILABLE_BREACHED,
    Reason.STARTUP_TIMEOUT,
    Reason.MEMBER_LOST,
    Reason.DEVICE_BINDING_FAILED,
    Reason.PREFLIGHT_FAILED,
)


class _Seat(NamedTuple):
    batch: PodBatch
    slot: PendingSlot
    pod: Pod


class Admission:
    def __init__(
        self, snapshot: Snapshot, topologies: Mapping[str, Topology], plan: Plan, now: datetime
    ) -> None:
        self._snapshot, self._topologies, self._plan, self._now = snapshot, topologies, plan, now
        self._keys: dict[AdmissionGroup, RequestKey] = {}
        self._minimums: dict[Gang, list[AdmissionGroup]] = {}

    def run(self, groups: Sequence[AdmissionGroup]) -> None:
        for group in groups:
            for batch in group.batches:
                if not batch.surplus:
                    self._minimums.setdefault(batch.gang, []).append(group)
        # Base gangs first, as the others wait on what becomes of them.
        for group in sorted(
            groups, key=lambda group: (all(b.gang.base for b in group.batches), group.quorum)
        ):
            group.blocker = self._blocker(group)
            assembled = not group.blocker and gates.is_assembled(group)
            shared = [
                self._share(group, members, assembled) for members in fractions.by_request(group)
            ]
            if assembled and (all(shared) or not group.all_or_nothing):
                self._admit(group)
                group.blocker = on_demand.blocker(self._snapshot, group, self._plan)
            for members, has_shares in zip(fractions.by_request(group), shared, strict=True):
                if has_shares and group.denial:  # Its GPU's node has no room, or another lacks it.
                    fractions.give_up(members, self._plan)
            if _keeps_room(group):
                self._plan.refills.update(_refills(group))

    def _share(
        self, group: AdmissionGroup, members: Sequence[fractions.Member], assembled: bool
    ) -> bool:
        """Asks for these fractions' shares. Returns whether their pods have them."""
        ready = all(fractions.is_ready(slot) for _, slot in members)
        for batch, slot in () if ready else members:
            batch.unshared.add(slot)
        if not fractions.may_have_shares(group) or (group.blocker and not _keeps_room(group)):
            fractions.give_up(members, self._plan)
        elif not (ready or group.blocker):
            gang, key = members[0][0].gang, fractions.key_of(members)
            waiting = assembled and fractions.is_waiting(members)
            request = self._request(group, members, key) if waiting else None
            self._plan.interests[gang.owner.uid].requests[key] = request
            if request and (answer := self._snapshot.share_waits.get(key)):
                self._heed(group, gang, answer)
            elif assembled:
                group.share_wait = group.share_wait or fractions.LOOKING
        return ready

    def _request(
        self, group: AdmissionGroup, members: Sequence[fractions.Member], key: str
    ) -> ShareRequest:
        everyone = ((batch, slot) for batch in group.batches for slot in batch.slots)
        together = everyone if group.all_or_nothing else members
        seats = [_Seat(batch, slot, slot.pod) for batch, slot in together if slot.pod]
        request, gang = self._demand(group, seats, ()), members[0][0].gang
        constraints = {
            uid: pod_set.constraints for pod_set in request.pod_sets for uid in pod_set.pods
        }
        wants = tuple(fractions.want(member, constraints) for member in members)
        return ShareRequest(key, wants, request, gang.is_fitted, fractions.patience(gang))

    def _heed(self, group: AdmissionGroup, gang: Gang, answer: ShareWait) -> None:
        if group.share_wait in (None, fractions.LOOKING):
            group.share_wait = Wait(Reason.WAITING_FOR_RESERVATION, answer.message)
        gang.victims |= answer.victims
        stored = set(gang.stored_placement.victims or ()) & answer.victims
        self._plan.writes += self._evictions(
            gang, list(filter(None, map(self._snapshot.pods_by_uid.get, stored)))
        )
        for each in {batch.gang for batch in group.batches} if answer.fits_unaligned else ():
            self._plan.writes += _give_up_alignment(each)

    def _blocker(self, group: AdmissionGroup) -> Wait | None:
        for batch in group.batches:
            gang = batch.gang
            if wait := gang.obstacle or self._topologies[gang.owner.uid].obstacle(gang):
                return wait
            if wait := self._backoff(batch) or self._predecessors(batch):
                return wait
        if group.queued:
            return Wait(
                Reason.WAITING_FOR_SCHEDULING_GATE,
                "Kueue has yet to grant quota. `kubectl get workloads` says why.",
            )
        return self._strangers(group) if group.quorum else None

    def _strangers(self, group: AdmissionGroup) -> Wait | None:
        """Another workload's pod in the quorum could bind to the very node that is promised.

        The wait is bounded, as that pod may itself be waiting for ours.
        """
        templates = sorted({name for batch in group.batches for name in batch.claim_templates})
        for pod in (p for name in templates for p in self._snapshot.claimants.get(name, ())):
            on_its_way = not (pod.slot or pod.node or pod.gates)
            if on_its_way and not self._plan.has_passed(pod.created + STRANGER_WAIT, self._now):
                return Wait(
                    Reason.WAITING_FOR_SCHEDULER,
                    f"The pod {pod.name}, of another workload, is in its ComputeDomain and is "
                    "about to take a node.",
                )
        return None

    def _backoff(self, batch: PodBatch) -> Wait | None:
        setback, failure = batch.gang.spec.setback, batch.gang.spec.last_failure
        for cause in (
            setback if setback and (not batch.refill or setback.pods) else None,
            failure if not (batch.refill or batch.surplus) else None,
        ):
            if cause and not self._plan.has_passed(cause.not_before, self._now):
                moment = f"{cause.not_before:%H:%M:%S} UTC"
                said = setback.scheduler_message if setback and cause is setback else None
                return Wait(
                    Reason(cause.reason),
                    f"{cause.message} It tries again at {moment}.",
                    Details(component_message=said) if said else None,
                )
        return None

    def _predecessors(self, batch: PodBatch) -> Wait | None:
        if not (awaited := list(handovers.awaited(batch, self._now))):
            return None
        self._plan.wake_at(min(moment for _, moment in awaited))
        return Wait(
            Reason.WAITING_FOR_TERMINATION,
            "Its earlier pods have yet to end. gangop waits for their grace period, and then for "
            "spec.template.recovery.terminationWait at most.",
        )

    def _admit(self, group: AdmissionGroup) -> None:
        after = self._bases_pending(group)
        if after is None or not (group.all_or_nothing or gates.is_due(group.batches[0])):
            return
        placed = [
            _Seat(batch, slot, pod)
            for batch in group.batches
            for slot in batch.slots
            if (pod := slot.pod) and batch.gang.is_fitted and slot not in batch.unshared
            if not (batch.gang.backends and is_queued(pod))
        ]
        gangs = list(dict.fromkeys(seat.batch.gang for seat in placed))
        nodes = {node for gang in gangs for node in gang.stored_promises.values()}
        awaited = {gang: self._awaited(gang, nodes) for gang in gangs}
        sound = all(pods is not None for pods in awaited.values())
        sound &= not any(seat.pod.uid in self._snapshot.broken for seat in placed)
        # Room that is kept for a scaled gang could be the very room that its base now lacks.
        stands = sound and not after
        kept = {p.uid for b, _, p in placed if stands and p.uid in b.gang.stored_promises}
        wanting = [seat for seat in placed if seat.pod.uid not in kept]
        if not group.all_or_nothing:
            del wanting[SURPLUS_PER_DEMAND:]
        group.stored = not wanting
        result = self._ask(group, wanting, after) if wanting else None
        if not sound and isinstance(result, Grant) and _is_stored(result, gangs):
            # It is the very grant that broke, and the queue keeps it while it is asked for.
            self._plan.requests.pop()
            del self._keys[group]
            return
        if isinstance(result, Denial):
            group.denial = _denied(self._snapshot, group, result)
            for gang in gangs if result.fits_unaligned else ():
                self._plan.writes += _give_up_alignment(gang)
            if group.all_or_nothing:
                return
        grant = result if isinstance(result, Grant) else None
        _promise(group, placed, kept, grant)
        for gang in gangs if kept else ():
            gang.victims.update(pod.uid for pod in awaited[gang] or ())
            self._plan.writes += self._evictions(gang, awaited[gang] or ())
        if grant:
            wanting[0].batch.gang.victims |= grant.victims
        group.awaited = sum(len(gang.victims) for gang in gangs)
        group.cleared = not group.awaited and (
            not wanting or bool(grant) or not group.all_or_nothing
        )

    def _bases_pending(self, group: AdmissionGroup) -> tuple[RequestKey, ...] | None:
        """The demands of base gangs that must be granted first. None if one has yet to ask."""
        bases = {b.gang.base for b in group.batches if b.gang.base and gates.waits_for_base(b.gang)}
        earlier = {each for base in bases for each in self._minimums.get(base, ())} - {group}
        pending = [each for each in earlier if not each.stored]
        if not all(each in self._keys for each in pending):
            return None
        return tuple(sorted((self._keys[each] for each in pending), key=min))

    def _awaited(self, gang: Gang, nodes: set[str]) -> list[Pod] | None:
        """The victims that are still in the way. None if one is stuck there."""
        stored = gang.stored_placement.victims or ()
        present = [
            p
            for uid in stored
            if (p := self._snapshot.pods_by_uid.get(uid)) and preemption.takes_capacity(p)
        ]
        present = [pod for pod in present if pod.node in nodes or not pod.deleting]
        for pod in present:
            if moment := preemption.stuck_at(pod):
                if moment <= self._now:
                    return None
                self._plan.wake_at(moment)
        return present

    def _evictions(self, gang: Gang, awaited: Sequence[Pod]) -> Iterator[Delete]:
        """A set that gangop acts on gives up its own pods, so that its gangs can say why."""
        for pod in awaited:
            owner = pod.owner_among(self._snapshot.sets_by_uid)
            if not pod.deleting and not (owner and owner.is_managed):
                yield Delete(gang.owner, "Pod", pod, preempted=True)

    def _pod_set(self, batch: PodBatch, clique: Clique, seats: Sequence[_Seat]) -> PodSet:
        topology = self._topologies[batch.gang.owner.uid]
        constraints = topology.constraints(batch.gang, clique)
        if batch.refill and seats[0].pod.occupant.requests.is_accelerated:
            constraints += topology.near_peers(batch.gang, clique, constraints)
        homes = tuple((seat.pod.uid, home) for seat in seats if (home := seat.slot.home))
        return PodSet(
            topology.role(clique), tuple(seat.pod.uid for seat in seats), constraints, homes
        )

    def _ask(
        self, group: AdmissionGroup, wanting: Sequence[_Seat], after: tuple[RequestKey, ...]
    ) -> Grant | Denial | None:
        request = self._demand(group, wanting, after)
        self._keys[group] = request.key
        self._plan.requests.append(request)
        return self._snapshot.results.get(request.key)

    def _demand(
        self, group: AdmissionGroup, wanting: Sequence[_Seat], after: tuple[RequestKey, ...]
    ) -> AdmissionRequest:
        cliques: dict[Clique, list[_Seat]] = {}
        for seat in wanting:
            cliques.setdefault(seat.slot.clique, []).append(seat)
        pod_sets = [
            self._pod_set(seats[0].batch, clique, seats) for clique, seats in cliques.items()
        ]
        pods, first = [seat.pod for seat in wanting], wanting[0].batch.gang
        refill = all(map(_mends, group.batches))
        index = first.cliques[0].spec.group_replica or 0
        return AdmissionRequest(
            key=frozenset(pod.uid for pod in pods),
            pod_sets=tuple(pod_sets),
            owners=tuple(sorted({batch.gang.owner.uid for batch in group.batches})),
            priority=min(pod.occupant.priority for pod in pods),
            seniority=(
                first.owner.seniority,
                first.base is not None,
                index if first.base else 0,
                first.spec.set_replica,
                pods[0].name,
            ),
            replica=first.spec.set_replica,
            since=max(pod.created for pod in pods),
            # Victims are not to fall for a gang that may not be able to use their room.
            preempts=all(pod.preempts and len(pod.gates) == 1 for pod in pods)
            and not _has_often_timed_out(group),
            surplus=not group.all_or_nothing,
            refill=refill,
            after=after,
            avoid=frozenset().union(
                *(failure_policy.avoided(batch.gang) for batch in group.batches)
            ),
        )


def _give_up_alignment(gang: Gang) -> Iterator[Update]:
    """Its gated pods are then made again with the other template."""
    if gang.stored and gang.is_steady and not gang.spec.unaligned:
        gang.amend(unaligned=True)
        yield Update(gang.owner, GANG.name, gang.stored, {"/spec": gang.spec.to_json()})


def _promise(
    group: AdmissionGroup, placed: Sequence[_Seat], kept: set[str], grant: Grant | None
) -> None:
    for batch, _, pod in placed:
        gang = batch.gang
        if pod.uid in kept:
            gang.promises[pod.uid] = gang.stored_promises[pod.uid]
        elif grant and pod.uid in grant.nodes:
            gang.promises[pod.uid] = grant.nodes[pod.uid]
            gang.loose = not grant.modelled or _has_often_timed_out(group)


def _is_stored(grant: Grant, gangs: Sequence[Gang]) -> bool:
    return any(grant.nodes.items() & gang.stored_promises.items() for gang in gangs)


def _has_homes(batch: PodBatch) -> bool:
    return any(slot.home for slot in batch.slots)


def _mends(batch: PodBatch) -> bool:
    """Whether it replaces pods of a minimum that was bound, or pods that were handed over."""
    known = batch.gang.milestones.scheduled is not None and not batch.gang.started
    return _has_homes(batch) or (not batch.surplus and (batch.refill or known))


def _keeps_room(group: AdmissionGroup) -> bool:
    """Room that it cannot use soon is better given to another gang."""
    bases = (batch.gang.base for batch in group.batches if gates.waits_for_base(batch.gang))
    if group.refusal or any(base and base.was_denied for base in bases):
        return False
    if not any(map(_has_homes, group.batches)):
        return not group.blocker
    if group.blocker:
        last = filter(None, (batch.gang.spec.last_failure for batch in group.batches))
        brief = all(failure.streak <= STREAK_THAT_KEEPS_ROOM for failure in last)
        return group.blocker.reason == Reason.WAITING_FOR_TERMINATION or (
            brief and group.blocker.reason in _FAILURES
        )
    return not group.denial or all(batch.refill for batch in group.batches)


def _refills(group: AdmissionGroup) -> Iterator[Vacancy]:
    for batch in group.batches:
        gang = batch.gang
        # Until its spec is stored, it is not known whether a lost pod's gang will restart.
        keeps = (_mends(batch) or not gang.is_steady) and not batch.hold
        for clique, index in batch.slots if keeps else ():
            pod = clique.pods.get(index)
            if pod is None or pod.uid not in gang.stored_promises:
                slot = Slot(
                    gang.spec.set_replica, clique.spec.group_replica, clique.spec.name, index
                )
                yield Vacancy(gang.owner.uid, slot)


def _has_often_timed_out(group: AdmissionGroup) -> bool:
    return any(
        setback.reason == Reason.SCHEDULING_TIMEOUT and setback.count >= TIMEOUTS_BEFORE_LOOSE
        for setback in group.setbacks
    )


def _denied(snapshot: Snapshot, group: AdmissionGroup, denial: Denial) -> Wait:
    details = Details(topology_level=denial.level)
    if group.quorum:
        who = "The ComputeDomain's quorum"
        claimed = (snapshot.domains.get(name) for name in sorted(group.batches[0].claim_templates))
        name = next((domain.name for domain in claimed if domain and domain.num_nodes), None)
        details = Details(kind="ComputeDomain", name=name, topology_level=denial.level)
    else:
        who = "The gang" if group.all_or_nothing else "The surplus"
    message = f"{who} {denial.shortage}."
    if _has_often_timed_out(group):
        message += " It preempts no one until it has been bound, or its template has changed."
    for batch in group.batches:
        if (setback := batch.gang.spec.setback) and (not batch.surplus or setback.pods):
            details = details.model_copy(update={"component_message": setback.scheduler_message})
            return Wait(Reason(setback.reason), f"{setback.message} {message}", details or None)
    return Wait(Reason.INSUFFICIENT_CAPACITY, message, details or None)
