"""Admits pods that exist and are gated: asks for their nodes, and turns a grant into promises."""

from collections.abc import Iterable, Sequence, Set

from gangop.api.crds import GANG
from gangop.api.status import Details, Reason
from gangop.placement.admission import Denial, Grant, RequestKey
from gangop.placement.keys import PodKey
from gangop.planning.admission import requests
from gangop.planning.admission.requests import Candidate
from gangop.planning.admission.results import Admitted
from gangop.planning.model.actions import Delete, Update
from gangop.planning.model.admission_groups import AdmissionGroup, is_queued
from gangop.planning.model.records import Pod
from gangop.planning.model.results import Clock
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.model.waits import Wait
from gangop.planning.model.workload import Gang
from gangop.planning.scheduling import gates, preemption
from gangop.planning.scheduling.topology import Topologies

SURPLUS_PER_REQUEST = 500


class GatedAdmission:
    def __init__(
        self,
        snapshot: Snapshot,
        topologies: Topologies,
        groups: Sequence[AdmissionGroup],
        result: Admitted,
        clock: Clock,
    ) -> None:
        self._snapshot, self._topologies = snapshot, topologies
        self._result, self._clock = result, clock
        self._asked: dict[AdmissionGroup, RequestKey] = {}
        self._minimums: dict[Gang, list[AdmissionGroup]] = {}
        for batch in (batch for group in groups for batch in group.batches if not batch.surplus):
            self._minimums.setdefault(batch.gang, []).append(batch.group)

    def admit(self, group: AdmissionGroup) -> None:
        admission, after = self._result.by_group[group], self._bases_pending(group)
        if after is None or not (group.all_or_nothing or gates.is_due(group.batches[0])):
            return
        candidates = [
            each
            for each in requests.gated_candidates(group.slots)
            if each.batch.gang.is_fitted and each.slot not in admission.unshared
            if not (each.batch.gang.backends and is_queued(each.pod))
        ]
        gangs = list(dict.fromkeys(each.batch.gang for each in candidates))
        nodes = {node for gang in gangs for node in gang.stored_promises.values()}
        victims = {gang: self._victims(gang, nodes) for gang in gangs}
        # Stored promises stand unless a victim is stuck or a node has become unfit. Those of a
        # scaled gang also yield while its base waits, as they could be the very nodes it lacks.
        broken = self._snapshot.broken
        sound = None not in victims.values() and all(m.key not in broken for m in candidates)
        promised = (m.key for m in candidates if m.key in m.batch.gang.stored_promises)
        kept = set(promised if sound and not after else ())
        wanting = [each for each in candidates if each.key not in kept]
        if not group.all_or_nothing:
            del wanting[SURPLUS_PER_REQUEST:]
        admission.stored, answer = not wanting, None
        if wanting:
            request = requests.build(self._topologies, wanting, after)
            answer = self._snapshot.results.get(request.key)
            if not sound and isinstance(answer, Grant) and _is_stored(answer, gangs):
                return  # This is the grant that broke. The queue drops it once nobody asks for it.
            self._asked[group] = request.key
            self._result.requests.append(request)
        if isinstance(answer, Denial):
            admission.denial = _denied(self._snapshot, group, answer)
            self.give_up_alignment(gangs if answer.fits_unaligned else ())
            if group.all_or_nothing:
                return
        grant = answer if isinstance(answer, Grant) else None
        self._promise(candidates, kept, grant)
        for gang in gangs if kept else ():
            self._result.promises[gang.key].victims.update(pod.uid for pod in victims[gang] or ())
            self.evict(gang, victims[gang] or ())
        if grant:
            self._result.promises[wanting[0].batch.gang.key].victims |= grant.victims
        admission.victims = sum(len(self._result.promises[gang.key].victims) for gang in gangs)
        placed = not wanting or bool(grant) or not group.all_or_nothing
        admission.cleared = placed and not admission.victims

    def evict(self, gang: Gang, victims: Iterable[Pod]) -> None:
        """Deletes victims. A set that gangop manages gives up its own, so that it can say why."""
        for pod in victims:
            owner = pod.owner_among(self._snapshot.sets_by_uid)
            if not pod.deleting and not (owner and owner.is_managed):
                self._result.writes.append(Delete(gang.owner, "Pod", pod, preempted=True))

    def give_up_alignment(self, gangs: Iterable[Gang]) -> None:
        """Marks gangs as unaligned, so that their gated pods are made again with laxer claims."""
        for gang in gangs:
            done = gang.spec.unaligned or gang.key in self._result.amended
            if gang.stored and gang.is_steady and not done:
                values = {"/spec": gang.amended(unaligned=True).spec.to_json()}
                self._result.writes.append(Update(gang.owner, GANG.name, gang.stored, values))
                self._result.amended.add(gang.key)

    def _promise(self, pods: Sequence[Candidate], kept: Set[PodKey], grant: Grant | None) -> None:
        for batch, _, pod, key in pods:
            promises = self._result.promises[batch.gang.key]
            if key in kept:
                promises.nodes[pod.uid] = batch.gang.stored_promises[pod.uid]
            elif grant and key in grant.nodes:
                promises.nodes[pod.uid] = grant.nodes[key]
                promises.loose = not grant.modelled or requests.has_often_timed_out(batch.group)

    def _bases_pending(self, group: AdmissionGroup) -> tuple[RequestKey, ...] | None:
        """The requests of base gangs that must be granted first. None if one has yet to ask."""
        bases = {b.gang.base for b in group.batches if b.gang.base and gates.waits_for_base(b.gang)}
        earlier = {each for base in bases for each in self._minimums.get(base, ())} - {group}
        pending = [each for each in earlier if not self._result.by_group[each].stored]
        if not all(each in self._asked for each in pending):
            return None
        return tuple(sorted((self._asked[each] for each in pending), key=min))

    def _victims(self, gang: Gang, nodes: Set[str]) -> list[Pod] | None:
        """Its stored victims that are still in the way. None if one is stuck there."""
        stored = map(self._snapshot.pods_by_uid.get, gang.stored_placement.victims or ())
        present = [pod for pod in stored if pod and preemption.takes_capacity(pod)]
        present = [pod for pod in present if pod.node in nodes or not pod.deleting]
        stuck = any(map(self._clock.has_passed, filter(None, map(preemption.stuck_at, present))))
        return None if stuck else present


def _is_stored(grant: Grant, gangs: Sequence[Gang]) -> bool:
    return any(grant.nodes.items() & gang.stored_promises.items() for gang in gangs)


def _denied(snapshot: Snapshot, group: AdmissionGroup, denial: Denial) -> Wait:
    who = "The gang" if group.all_or_nothing else "The surplus"
    details = Details(topology_level=denial.level)
    if missing := denial.missing:
        details = Details(kind=missing.kind, name=missing.name)
        return Wait(Reason.WAITING_FOR_CLAIMS, f"{who} {denial.shortage}.", details)
    if group.quorum:
        who = "The ComputeDomain's quorum"
        claimed = (snapshot.domains.get(name) for name in sorted(group.batches[0].claim_templates))
        name = next((domain.name for domain in claimed if domain and domain.num_nodes), None)
        details = Details(kind="ComputeDomain", name=name, topology_level=denial.level)
    message = f"{who} {denial.shortage}."
    if requests.has_often_timed_out(group):
        message += " It preempts no one until it has been bound, or its template has changed."
    for batch in group.batches:
        if (setback := batch.gang.spec.setback) and (not batch.surplus or setback.pods):
            details = details.model_copy(update={"component_message": setback.scheduler_message})
            return Wait(Reason(setback.reason), f"{setback.message} {message}", details or None)
    return Wait(Reason.INSUFFICIENT_CAPACITY, message, details or None)
