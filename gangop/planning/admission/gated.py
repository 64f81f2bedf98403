"""Admits pods that exist and are gated: asks for their nodes, and turns a grant into promises."""

from collections.abc import Iterable, Sequence, Set

from gangop.api.crds import GANG
from gangop.api.status import Details, Reason
from gangop.placement.admission import NO_MOVE, Denial, Grant, RequestKey
from gangop.placement.keys import PodKey
from gangop.planning.admission import requests, vacancies
from gangop.planning.admission.requests import Candidate
from gangop.planning.admission.results import Admitted
from gangop.planning.model import compute_domains, segments
from gangop.planning.model.actions import Update
from gangop.planning.model.admission_groups import AdmissionGroup, is_queued
from gangop.planning.model.records import Pod
from gangop.planning.model.results import Clock
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.model.waits import Wait
from gangop.planning.model.workload import Clique, Gang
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
        if (is_segment := requests.is_surplus_segment(group)) and not group.has_all_pods:
            return
        candidates = [
            each
            for each in requests.gated_candidates(group.slots)
            if each.batch.gang.is_fitted and each.slot not in admission.unshared
            if not (each.batch.gang.backends and is_queued(each.pod))
        ]
        gangs = list(dict.fromkeys(each.batch.gang for each in candidates))
        waits = any(each.key in self._snapshot.obstructed for each in candidates)
        victims = {gang: self._victims(gang) for gang in gangs} if waits else {}
        # Stored promises stand unless a victim is stuck or a node has become unfit. Those of a
        # scaled gang also yield while its base waits, as they could be the very nodes it lacks.
        broken = self._snapshot.broken
        sound = None not in victims.values() and all(m.key not in broken for m in candidates)
        sound = sound and self._are_in_their_domains(candidates)
        promised = (m.key for m in candidates if m.key in m.batch.gang.stored_promises)
        kept = set(promised if sound and not after else ())
        wanting = [each for each in candidates if each.key not in kept]
        if not (group.all_or_nothing or is_segment):
            del wanting[SURPLUS_PER_REQUEST:]
        answer = None
        if wanting:
            # A gang that has kept its nodes through an edit has not preempted in vain.
            pauses = not vacancies.are_inherited(self._snapshot, group)
            request = requests.build(self._topologies, wanting, self._clock, after, pauses=pauses)
            answer = self._snapshot.results.get(request.key)
            answer = None if answer == NO_MOVE else answer
            if not sound and isinstance(answer, Grant) and _is_stored(answer, gangs):
                return  # This is the grant that broke. The queue drops it once nobody asks for it.
            self._asked[group] = request.key
            self._result.requests.append(request)
        elif waits and (answer := self._free_nodes(candidates)):
            kept, wanting = set(), candidates
        admission.stored = not wanting
        if isinstance(answer, Denial):
            admission.denial = self._denied(group, answer)
            admission.taken_vacancies = answer.taken_vacancies
            held = dict(answer.holds)
            admission.awaited.update((m.slot, held[m.key]) for m in wanting if m.key in held)
            self.give_up_alignment(gangs if answer.fits_unaligned else ())
            if group.all_or_nothing:
                return
        grant = answer if isinstance(answer, Grant) else None
        self._promise(candidates, kept, grant)
        in_the_way = set(grant.victims if grant else ())
        if grant and grant.victims:
            promises = self._result.promises[wanting[0].batch.gang.key]
            promises.victims |= grant.victims
            promises.has_new_victims = True
        if kept and waits:
            for gang in gangs:
                own = {pod.uid for pod in victims[gang] or ()}
                self._result.promises[gang.key].victims |= own
                in_the_way |= own
            homes = ((m.slot, m.batch.gang.home(m.pod)) for m in candidates if m.key in kept)
            admission.awaited.update((slot, node) for slot, node in homes if node)
        admission.victims = len(in_the_way)
        placed = not wanting or bool(grant) or not group.all_or_nothing
        admission.cleared = placed and not (in_the_way or (kept and waits))

    def keep_promises(self, group: AdmissionGroup) -> None:
        """For a group that cannot ask for a moment. Its victims must not have died in vain."""
        snapshot, gangs = self._snapshot, {batch.gang for batch in group.batches}
        candidates = requests.gated_candidates(group.slots)
        promised = {each.key for each in candidates if each.key in each.batch.gang.stored_promises}
        is_sound = promised.isdisjoint(snapshot.broken)
        if promised and is_sound and not any(snapshot.has_failed_write(g.owner) for g in gangs):
            self._promise(candidates, promised, None)
            for gang in gangs:
                victims = (pod.uid for pod in self._victims(gang) or ())
                self._result.promises[gang.key].victims.update(victims)

    def _are_in_their_domains(self, candidates: Sequence[Candidate]) -> bool:
        """A promise can be older than the binding of the peers whose domain it has to share."""
        nodes: dict[tuple[Gang, Clique, int], set[str]] = {}
        for batch, slot, pod, _ in candidates:
            if node := batch.gang.stored_promises.get(pod.uid):
                index = segments.first(*slot)
                nodes.setdefault((batch.gang, slot.clique, index), set()).add(node)
        return all(
            (self._snapshot.node_labels(node) or {}).get(each.label) == each.value
            for (gang, clique, index), promised in nodes.items()
            for each in self._topologies[gang.owner.uid].constraints(gang, clique, index)
            if each.required and each.value
            for node in promised
        )

    def _free_nodes(self, waiting: Sequence[Candidate]) -> Grant | None:
        """While pods wait for their victims, they keep asking for nodes that are free already."""
        uids, owners = {m.pod.uid for m in waiting}, {m.batch.gang.owner.uid for m in waiting}
        afresh = {owner: self._topologies[owner].without(uids) for owner in owners}
        request = requests.build(afresh, waiting, self._clock)
        # A pod whose own node has become free stays, as only there is its place held.
        own = {m.key: m.batch.gang.stored_promises[m.pod.uid] for m in waiting}
        staying = (s._replace(homes=tuple((k, own[k]) for k in s.pods)) for s in request.pod_sets)
        request = request._replace(pod_sets=tuple(staying), has_promises=True)
        self._result.requests.append(request)
        answer = self._snapshot.results.get(request.key)
        return answer if isinstance(answer, Grant) and not answer.victims else None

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
                promises.loose = not grant.pinnable or requests.has_often_timed_out(batch.group)

    def _bases_pending(self, group: AdmissionGroup) -> tuple[RequestKey, ...] | None:
        """The requests of base gangs that must be granted first. None if one has yet to ask."""
        bases = {b.gang.base for b in group.batches if b.gang.base and gates.waits_for_base(b.gang)}
        earlier = {each for base in bases for each in self._minimums.get(base, ())} - {group}
        pending = [each for each in earlier if not self._result.by_group[each].stored]
        if not all(each in self._asked for each in pending):
            return None
        return tuple(sorted((self._asked[each] for each in pending), key=min))

    def _victims(self, gang: Gang) -> list[Pod] | None:
        """Its stored victims that have yet to go. None if one is stuck on a node of its own."""
        stored = map(self._snapshot.pods_by_uid.get, gang.stored_placement.victims or ())
        present = [pod for pod in stored if pod and preemption.takes_capacity(pod)]
        ends = ((pod, preemption.stuck_at(pod)) for pod in present)
        stuck = [pod for pod, end in ends if end and self._clock.has_passed(end)]
        if {pod.node for pod in stuck}.intersection(gang.stored_promises.values()):
            return None
        return [pod for pod in present if pod not in stuck]

    def _denied(self, group: AdmissionGroup, denial: Denial) -> Wait:
        who = "The gang" if group.all_or_nothing else "The surplus"
        reason, larger = Reason.INSUFFICIENT_CAPACITY, denial.needs_larger_nodes or None
        details = Details(topology_level=denial.level, needs_larger_nodes=larger)
        if missing := denial.missing:
            details = Details(kind=missing.kind, name=missing.name)
            return Wait(Reason.WAITING_FOR_CLAIMS, f"{who} {denial.shortage}.", details)
        if group.quorum:
            who, templates = "The ComputeDomain's quorum", sorted(group.batches[0].claim_templates)
            claimed = map(self._snapshot.domains.get, templates)
            name = next((domain.name for domain in claimed if domain and domain.num_nodes), None)
            details = details.model_copy(update={"kind": "ComputeDomain", "name": name})
        message = f"{who} {denial.shortage}.{self._outlook(denial)}"
        if group.quorum:
            owner = group.batches[0].gang.owner
            message += compute_domains.mode(owner, self._snapshot.config).caveat
        if requests.has_often_timed_out(group):
            message += " It preempts no one until it has been bound, or its template has changed."
        elif group.all_or_nothing and (moment := requests.preempts_from(group, self._clock)):
            reason = Reason.PLACEMENT_LOST
            lost = "It has preempted pods, and lost their nodes before it could start."
            message = f"{lost} It preempts no more until {moment:%H:%M:%S} UTC. {message}"
        for batch in group.batches:
            if (setback := batch.gang.spec.setback) and (not batch.surplus or setback.pods):
                said = {"component_message": setback.scheduler_message}
                details, reason = details.model_copy(update=said), Reason(setback.reason)
                return Wait(reason, f"{setback.message} {message}", details or None)
        return Wait(reason, message, details or None)

    def _outlook(self, denial: Denial) -> str:
        """Whether nodes are kept for the gang, and if not, what is in its way."""
        if denial.holds:
            return " Nodes are kept for it, and it gets them once the pods on them have ended."
        pods = [pod for uid in denial.blockers if (pod := self._snapshot.pods_by_uid.get(uid))]
        if not pods:
            return ""
        namespace = self._snapshot.sets[0].record.namespace
        own = min((pod.name for pod in pods if pod.namespace == namespace), default=None)
        whose = f"that use them, such as {own}," if own else "of other namespaces that use them"
        return f" gangop keeps no nodes for it, because pods {whose} are not about to end."


def _is_stored(grant: Grant, gangs: Sequence[Gang]) -> bool:
    return any(grant.nodes.items() & gang.stored_promises.items() for gang in gangs)
