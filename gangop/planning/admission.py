"""Asks for room for each unit that is ready for it, and carries the answers onto the PodGangs.

A promise of room lives in the queue until it is stored on the PodGang, and there until the pod is
bound. Gates lift, and victims go, only on what is stored.
"""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from typing import NamedTuple

from gangop.api.crds import GANG
from gangop.api.status import Details, Reason
from gangop.placement.demands import Demand, Denial, Grant, Key, Party
from gangop.planning import failures, fractions, gates, handovers, on_demand, victims
from gangop.planning.actions import Delete, Plan, Update, Wait
from gangop.planning.batches import Batch, Opening, Unit, is_queued
from gangop.planning.model import Clique, Gang
from gangop.planning.records import Pod, Slot
from gangop.planning.reservations.records import Answer, Request
from gangop.planning.snapshot import Snapshot
from gangop.planning.topology import Topology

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
    batch: Batch
    opening: Opening
    pod: Pod


class Admission:
    def __init__(
        self, cluster: Snapshot, topologies: Mapping[str, Topology], plan: Plan, now: datetime
    ) -> None:
        self._cluster, self._topologies, self._plan, self._now = cluster, topologies, plan, now
        self._keys: dict[Unit, Key] = {}
        self._minimums: dict[Gang, list[Unit]] = {}

    def run(self, units: Sequence[Unit]) -> None:
        for unit in units:
            for batch in unit.batches:
                if not batch.surplus:
                    self._minimums.setdefault(batch.gang, []).append(unit)
        # Base gangs first, as the others wait on what becomes of them.
        for unit in sorted(
            units, key=lambda unit: (all(b.gang.base for b in unit.batches), unit.quorum)
        ):
            unit.blocker = self._blocker(unit)
            assembled = not unit.blocker and gates.is_assembled(unit)
            shared = [self._share(unit, members, assembled) for members in fractions.groups(unit)]
            if assembled and (all(shared) or not unit.all_or_nothing):
                self._admit(unit)
                unit.blocker = on_demand.blocker(self._cluster, unit, self._plan)
            for members, has_shares in zip(fractions.groups(unit), shared, strict=True):
                if has_shares and unit.denial:  # Its GPU's node has no room, or another lacks it.
                    fractions.give_up(members, self._plan)
            if _keeps_room(unit):
                self._plan.refills.update(_refills(unit))

    def _share(self, unit: Unit, members: Sequence[fractions.Member], assembled: bool) -> bool:
        """Asks for these fractions' shares. Returns whether their pods have them."""
        ready = all(fractions.is_ready(opening) for _, opening in members)
        for batch, opening in () if ready else members:
            batch.unshared.add(opening)
        if not fractions.may_have_shares(unit) or (unit.blocker and not _keeps_room(unit)):
            fractions.give_up(members, self._plan)
        elif not (ready or unit.blocker):
            gang, key = members[0][0].gang, fractions.key_of(members)
            waiting = assembled and fractions.is_waiting(members)
            request = self._request(unit, members, key) if waiting else None
            self._plan.interests[gang.owner.uid].requests[key] = request
            if request and (answer := self._cluster.answers.get(key)):
                self._heed(unit, gang, answer)
            elif assembled:
                unit.share_wait = unit.share_wait or fractions.LOOKING
        return ready

    def _request(self, unit: Unit, members: Sequence[fractions.Member], key: str) -> Request:
        everyone = ((batch, opening) for batch in unit.batches for opening in batch.openings)
        together = everyone if unit.all_or_nothing else members
        seats = [_Seat(batch, opening, opening.pod) for batch, opening in together if opening.pod]
        demand, gang = self._demand(unit, seats, ()), members[0][0].gang
        ties = {uid: party.ties for party in demand.parties for uid in party.pods}
        wants = tuple(fractions.want(member, ties) for member in members)
        return Request(key, wants, demand, gang.is_fitted, fractions.patience(gang))

    def _heed(self, unit: Unit, gang: Gang, answer: Answer) -> None:
        if unit.share_wait in (None, fractions.LOOKING):
            unit.share_wait = Wait(Reason.WAITING_FOR_RESERVATION, answer.message)
        gang.victims |= answer.victims
        stored = set(gang.stored_placement.victims or ()) & answer.victims
        self._plan.writes += self._evictions(
            gang, list(filter(None, map(self._cluster.pod, stored)))
        )
        for each in {batch.gang for batch in unit.batches} if answer.fits_unaligned else ():
            self._plan.writes += _give_up_alignment(each)

    def _blocker(self, unit: Unit) -> Wait | None:
        for batch in unit.batches:
            gang = batch.gang
            if wait := gang.obstacle or self._topologies[gang.owner.uid].obstacle(gang):
                return wait
            if wait := self._backoff(batch) or self._predecessors(batch):
                return wait
        if unit.queued:
            return Wait(
                Reason.WAITING_FOR_SCHEDULING_GATE,
                "Kueue has yet to grant quota. `kubectl get workloads` says why.",
            )
        return self._strangers(unit) if unit.quorum else None

    def _strangers(self, unit: Unit) -> Wait | None:
        """Another workload's pod in the quorum could bind to the very node that is promised.

        The wait is bounded, as that pod may itself be waiting for ours.
        """
        templates = sorted({name for batch in unit.batches for name in batch.claim_templates})
        for pod in (p for name in templates for p in self._cluster.claimants.get(name, ())):
            on_its_way = not (pod.slot or pod.node or pod.gates)
            if on_its_way and not self._plan.has_passed(pod.created + STRANGER_WAIT, self._now):
                return Wait(
                    Reason.WAITING_FOR_SCHEDULER,
                    f"The pod {pod.name}, of another workload, is in its ComputeDomain and is "
                    "about to take a node.",
                )
        return None

    def _backoff(self, batch: Batch) -> Wait | None:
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

    def _predecessors(self, batch: Batch) -> Wait | None:
        if not (awaited := list(handovers.awaited(batch, self._now))):
            return None
        self._plan.wake_at(min(moment for _, moment in awaited))
        return Wait(
            Reason.WAITING_FOR_TERMINATION,
            "Its earlier pods have yet to end. gangop waits for their grace period, and then for "
            "spec.template.recovery.terminationWait at most.",
        )

    def _admit(self, unit: Unit) -> None:
        after = self._bases_pending(unit)
        if after is None or not (unit.all_or_nothing or gates.is_due(unit.batches[0])):
            return
        placed = [
            _Seat(batch, opening, pod)
            for batch in unit.batches
            for opening in batch.openings
            if (pod := opening.pod) and batch.gang.is_fitted and opening not in batch.unshared
            if not (batch.gang.backends and is_queued(pod))
        ]
        gangs = list(dict.fromkeys(seat.batch.gang for seat in placed))
        nodes = {node for gang in gangs for node in gang.stored_promises.values()}
        awaited = {gang: self._awaited(gang, nodes) for gang in gangs}
        sound = all(pods is not None for pods in awaited.values())
        sound &= not any(seat.pod.uid in self._cluster.broken for seat in placed)
        # Room that is kept for a scaled gang could be the very room that its base now lacks.
        stands = sound and not after
        kept = {p.uid for b, _, p in placed if stands and p.uid in b.gang.stored_promises}
        wanting = [seat for seat in placed if seat.pod.uid not in kept]
        if not unit.all_or_nothing:
            del wanting[SURPLUS_PER_DEMAND:]
        unit.stored = not wanting
        verdict = self._ask(unit, wanting, after) if wanting else None
        if not sound and isinstance(verdict, Grant) and _is_stored(verdict, gangs):
            # It is the very grant that broke, and the queue keeps it while it is asked for.
            self._plan.demands.pop()
            del self._keys[unit]
            return
        if isinstance(verdict, Denial):
            unit.denial = _denied(self._cluster, unit, verdict)
            for gang in gangs if verdict.fits_unaligned else ():
                self._plan.writes += _give_up_alignment(gang)
            if unit.all_or_nothing:
                return
        grant = verdict if isinstance(verdict, Grant) else None
        _promise(unit, placed, kept, grant)
        for gang in gangs if kept else ():
            gang.victims.update(pod.uid for pod in awaited[gang] or ())
            self._plan.writes += self._evictions(gang, awaited[gang] or ())
        if grant:
            wanting[0].batch.gang.victims |= grant.victims
        unit.awaited = sum(len(gang.victims) for gang in gangs)
        unit.cleared = not unit.awaited and (not wanting or bool(grant) or not unit.all_or_nothing)

    def _bases_pending(self, unit: Unit) -> tuple[Key, ...] | None:
        """The demands of base gangs that must be granted first. None if one has yet to ask."""
        bases = {b.gang.base for b in unit.batches if b.gang.base and gates.waits_for_base(b.gang)}
        earlier = {each for base in bases for each in self._minimums.get(base, ())} - {unit}
        pending = [each for each in earlier if not each.stored]
        if not all(each in self._keys for each in pending):
            return None
        return tuple(sorted((self._keys[each] for each in pending), key=min))

    def _awaited(self, gang: Gang, nodes: set[str]) -> list[Pod] | None:
        """The victims that are still in the way. None if one is stuck there."""
        stored = gang.stored_placement.victims or ()
        present = [p for uid in stored if (p := self._cluster.pod(uid)) and victims.takes_room(p)]
        present = [pod for pod in present if pod.node in nodes or not pod.deleting]
        for pod in present:
            if moment := victims.stuck_at(pod):
                if moment <= self._now:
                    return None
                self._plan.wake_at(moment)
        return present

    def _evictions(self, gang: Gang, awaited: Sequence[Pod]) -> Iterator[Delete]:
        """A set that gangop acts on gives up its own pods, so that its gangs can say why."""
        for pod in awaited:
            if not pod.deleting and not self._cluster.is_tended(pod):
                yield Delete(gang.owner, "Pod", pod, preempted=True)

    def _party(self, batch: Batch, clique: Clique, seats: Sequence[_Seat]) -> Party:
        topology = self._topologies[batch.gang.owner.uid]
        ties = topology.ties(batch.gang, clique)
        if batch.refill and seats[0].pod.occupant.footprint.is_accelerated:
            ties += topology.near_peers(batch.gang, clique, ties)
        homes = tuple((seat.pod.uid, home) for seat in seats if (home := seat.opening.home))
        return Party(topology.role(clique), tuple(seat.pod.uid for seat in seats), ties, homes)

    def _ask(
        self, unit: Unit, wanting: Sequence[_Seat], after: tuple[Key, ...]
    ) -> Grant | Denial | None:
        demand = self._demand(unit, wanting, after)
        self._keys[unit] = demand.key
        self._plan.demands.append(demand)
        return self._cluster.verdicts.get(demand.key)

    def _demand(self, unit: Unit, wanting: Sequence[_Seat], after: tuple[Key, ...]) -> Demand:
        cliques: dict[Clique, list[_Seat]] = {}
        for seat in wanting:
            cliques.setdefault(seat.opening.clique, []).append(seat)
        parties = [self._party(seats[0].batch, clique, seats) for clique, seats in cliques.items()]
        pods, first = [seat.pod for seat in wanting], wanting[0].batch.gang
        refill = all(map(_mends, unit.batches))
        index = first.cliques[0].spec.group_replica or 0
        return Demand(
            key=frozenset(pod.uid for pod in pods),
            parties=tuple(parties),
            owners=tuple(sorted({batch.gang.owner.uid for batch in unit.batches})),
            priority=min(pod.occupant.priority for pod in pods),
            seniority=(
                first.owner.seniority,
                first.base is not None,
                index if first.base else 0,
                first.spec.set_replica,
                pods[0].name,
            ),
            since=max(pod.created for pod in pods),
            # Victims are not to fall for a gang that may not be able to use their room.
            preempts=all(pod.preempts and len(pod.gates) == 1 for pod in pods)
            and not _has_often_timed_out(unit),
            surplus=not unit.all_or_nothing,
            refill=refill,
            after=after,
            avoid=frozenset().union(*(failures.avoided(batch.gang) for batch in unit.batches)),
        )


def _give_up_alignment(gang: Gang) -> Iterator[Update]:
    """Its gated pods are then made again with the other template."""
    if gang.stored and gang.is_steady and not gang.spec.unaligned:
        gang.amend(unaligned=True)
        yield Update(gang.owner, GANG.name, gang.stored, {"/spec": gang.spec.to_json()})


def _promise(unit: Unit, placed: Sequence[_Seat], kept: set[str], grant: Grant | None) -> None:
    for batch, _, pod in placed:
        gang = batch.gang
        if pod.uid in kept:
            gang.promises[pod.uid] = gang.stored_promises[pod.uid]
        elif grant and pod.uid in grant.nodes:
            gang.promises[pod.uid] = grant.nodes[pod.uid]
            gang.loose = not grant.modelled or _has_often_timed_out(unit)


def _is_stored(grant: Grant, gangs: Sequence[Gang]) -> bool:
    return any(grant.nodes.items() & gang.stored_promises.items() for gang in gangs)


def _has_homes(batch: Batch) -> bool:
    return any(opening.home for opening in batch.openings)


def _mends(batch: Batch) -> bool:
    """Whether it replaces pods of a minimum that was bound, or pods that were handed over."""
    known = batch.gang.milestones.scheduled is not None and not batch.gang.started
    return _has_homes(batch) or (not batch.surplus and (batch.refill or known))


def _keeps_room(unit: Unit) -> bool:
    """Room that it cannot use soon is better given to another gang."""
    bases = (batch.gang.base for batch in unit.batches if gates.waits_for_base(batch.gang))
    if unit.refusal or any(base and base.was_denied for base in bases):
        return False
    if not any(map(_has_homes, unit.batches)):
        return not unit.blocker
    if unit.blocker:
        last = filter(None, (batch.gang.spec.last_failure for batch in unit.batches))
        brief = all(failure.streak <= STREAK_THAT_KEEPS_ROOM for failure in last)
        return unit.blocker.reason == Reason.WAITING_FOR_TERMINATION or (
            brief and unit.blocker.reason in _FAILURES
        )
    return not unit.denial or all(batch.refill for batch in unit.batches)


def _refills(unit: Unit) -> Iterator[tuple[str, Slot]]:
    for batch in unit.batches:
        gang = batch.gang
        # Until its spec is stored, it is not known whether a lost pod's gang will restart.
        keeps = (_mends(batch) or not gang.is_steady) and not batch.hold
        for clique, index in batch.openings if keeps else ():
            pod = clique.pods.get(index)
            if pod is None or pod.uid not in gang.stored_promises:
                slot = Slot(
                    gang.spec.set_replica, clique.spec.group_replica, clique.spec.name, index
                )
                yield gang.owner.uid, slot


def _has_often_timed_out(unit: Unit) -> bool:
    return any(
        setback.reason == Reason.SCHEDULING_TIMEOUT and setback.count >= TIMEOUTS_BEFORE_LOOSE
        for setback in unit.setbacks
    )


def _denied(cluster: Snapshot, unit: Unit, denial: Denial) -> Wait:
    details = Details(topology_level=denial.level)
    if unit.quorum:
        who = "The ComputeDomain's quorum"
        claimed = (cluster.domains.get(name) for name in sorted(unit.batches[0].claim_templates))
        name = next((domain.name for domain in claimed if domain and domain.num_nodes), None)
        details = Details(kind="ComputeDomain", name=name, topology_level=denial.level)
    else:
        who = "The gang" if unit.all_or_nothing else "The surplus"
    message = f"{who} {denial.shortage}."
    if _has_often_timed_out(unit):
        message += " It preempts no one until it has been bound, or its template has changed."
    for batch in unit.batches:
        if (setback := batch.gang.spec.setback) and (not batch.surplus or setback.pods):
            details = details.model_copy(update={"component_message": setback.scheduler_message})
            return Wait(Reason(setback.reason), f"{setback.message} {message}", details or None)
    return Wait(Reason.INSUFFICIENT_CAPACITY, message, details or None)
