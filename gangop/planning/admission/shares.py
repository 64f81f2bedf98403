"""Asks for a set's GPU shares. `gpu_sharing/` plans the reservations that they are taken from.

A pod's claims cannot change. So a fraction is first made without one, which checks it and shows
what it needs, and is made again once all of its gang's shares are recorded.
"""

from collections.abc import Iterator, Sequence

from gangop.api.status import Reason
from gangop.api.units import parse_duration
from gangop.placement.query import DomainConstraint
from gangop.planning.admission import requests, vacancies
from gangop.planning.admission.gated import GatedAdmission
from gangop.planning.admission.requests import Candidate
from gangop.planning.admission.results import Admitted
from gangop.planning.gpu_sharing import fractions
from gangop.planning.model.actions import Delete
from gangop.planning.model.admission_groups import AdmissionGroup, PendingSlot, PodBatch
from gangop.planning.model.results import Clock
from gangop.planning.model.share_requests import (
    AssignedShare,
    FractionalPod,
    SetShares,
    ShareRequest,
)
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.model.waits import Wait
from gangop.planning.model.workload import Workload
from gangop.planning.scheduling import gates
from gangop.planning.scheduling.topology import Topologies

# Pods that get their shares all together: those of a minimum, or one pod of a surplus.
Fractions = Sequence[tuple[PodBatch, PendingSlot]]
_LOOKING = Wait(Reason.WAITING_FOR_ADMISSION, "gangop is looking for a share of a GPU.")


class ShareAdmission:
    def __init__(
        self,
        snapshot: Snapshot,
        topologies: Topologies,
        gated: GatedAdmission,
        result: Admitted,
        clock: Clock,
    ) -> None:
        self._snapshot, self._topologies = snapshot, topologies
        self._gated, self._result, self._clock = gated, result, clock
        self._recorded: dict[tuple[str, str], list[AssignedShare]] = {}

    def read_shares(self, workloads: Sequence[Workload], groups: Sequence[AdmissionGroup]) -> None:
        """Finds the shares that pods may be made for, and deletes pods that were made otherwise."""
        interests = self._result.interests
        interests.update((w.record.uid, SetShares(dict(_fractional_slots(w)))) for w in workloads)
        if not any(each.slots for each in interests.values()):
            return
        for uid, each in ((w.record.uid, r) for w in workloads for r in w.observed.reservations):
            holder = self._snapshot.pods_by_uid.get(each.spec.gpu.holder) if each.spec.gpu else None
            for share in (each.spec.shares or ()) if holder and holder.live else ():
                if share.set_uid == uid and not (each.spec.closed or share.revoked):
                    recorded = self._recorded.setdefault((uid, share.slot), [])
                    recorded.append(AssignedShare(each, share))
        for together in (each for group in groups for each in _together(group)):
            found = [self._assigned(batch, slot) for batch, slot in together]
            for (batch, slot), assigned in zip(together, found, strict=True):
                chosen, pod = assigned if all(found) else None, slot.pod
                if chosen:
                    self._result.shares[slot] = chosen
                has = pod.tenancy.reservation if pod and pod.tenancy else None
                if pod and has != (chosen.reservation.uid if chosen else None):
                    self._result.writes.append(Delete(batch.gang.owner, "Pod", pod))

    def ask(self, group: AdmissionGroup, needs_only_nodes: bool) -> tuple[Fractions, bool]:
        """Returns the fractions whose pods have their shares, and whether any lack theirs."""
        admission, served = self._result.by_group[group], list[tuple[PodBatch, PendingSlot]]()
        for together in _together(group):
            if ready := all(self._has_share(slot) for _, slot in together):
                served += together
            else:
                admission.unshared.update(slot for _, slot in together)
            # A group that cannot start soon must not hold a share that an earlier one could need.
            held = group.refusal or any(batch.deferral for batch in group.batches)
            stalled = admission.blocker and not vacancies.keeps_capacity(
                self._snapshot, group, admission
            )
            if held or stalled or not any(map(gates.is_due, group.batches)):
                self.give_up(together)
            elif not (ready or admission.blocker):
                self._request(group, together, needs_only_nodes)
        return served, bool(admission.unshared)

    def give_up(self, unusable: Fractions) -> None:
        for batch, slot in unusable:
            self._result.interests[batch.gang.owner.uid].slots.pop(batch.gang.hostname(*slot), None)

    def _assigned(self, batch: PodBatch, slot: PendingSlot) -> AssignedShare | None:
        gang, pod = batch.gang, slot.pod
        for found in self._recorded.get((gang.owner.uid, gang.hostname(*slot)), ()):
            share, gpu = found.share, found.reservation.spec.gpu
            suits = share.terms == fractions.terms(gang, slot.clique)
            if gpu and suits and share.pod in (None, pod and pod.uid):
                # A share that was kept from the slot's last pod must not lead back to a bad node.
                bad = gpu.node in gang.avoided or not self._snapshot.is_schedulable(gpu.node)
                if not (share.kept and bad):
                    return found
                self.give_up([(batch, slot)])
        return None

    def _has_share(self, slot: PendingSlot) -> bool:
        """Whether its pod is the one that the reservation names."""
        found, pod = self._result.shares.get(slot), slot.pod
        return bool(found and pod and found.share.pod == pod.uid)

    def _request(self, group: AdmissionGroup, together: Fractions, needs_only_nodes: bool) -> None:
        admission, gang = self._result.by_group[group], together[0][0].gang
        key, request = f"{gang.owner.uid}/{gang.hostname(*together[0][1])}", None
        unserved = (s.pod and not (s.pod.tenancy or s in self._result.shares) for _, s in together)
        if needs_only_nodes and all(unserved):
            slots = group.slots if group.all_or_nothing else together
            whole = requests.build(self._topologies, requests.gated_candidates(slots), self._clock)
            where = {uid: each.constraints for each in whole.pod_sets for uid in each.pods}
            pods = tuple(_fraction(m, where[m.key]) for m in requests.gated_candidates(together))
            timeout = parse_duration(gang.owner.spec.template.scheduling_timeout)
            request = ShareRequest(key, pods, whole, gang.is_fitted, timeout)
        self._result.interests[gang.owner.uid].requests[key] = request
        if not (request and (answer := self._snapshot.share_waits.get(key))):
            admission.share_wait = admission.share_wait or (_LOOKING if needs_only_nodes else None)
            return
        if admission.share_wait in (None, _LOOKING):
            admission.share_wait = Wait(Reason.WAITING_FOR_RESERVATION, answer.message)
        promises = self._result.promises[gang.key]
        promises.victims |= answer.victims
        promises.has_new_victims |= not answer.victims <= {*(gang.stored_placement.victims or ())}
        admission.awaited.update(zip((slot for _, slot in together), answer.nodes, strict=False))
        self._gated.give_up_alignment(b.gang for b in group.batches if answer.fits_unaligned)


def _fractional_slots(workload: Workload) -> Iterator[tuple[str, str]]:
    """The hostname and terms of each slot that may keep its share, unless admission gives it up."""
    for gang in workload.active_gangs:
        for clique in gang.cliques:
            if fractions.share_of(clique) and not gang.spec.halt:
                terms, indices = fractions.terms(gang, clique), set(clique.spec.indices)
                yield from ((gang.hostname(clique, k), terms) for k in indices - clique.finished)


def _together(group: AdmissionGroup) -> list[Fractions]:
    found = [(batch, slot) for batch, slot in group.slots if fractions.share_of(slot.clique)]
    return [found] if found and group.all_or_nothing else [[each] for each in found]


def _fraction(candidate: Candidate, constraints: tuple[DomainConstraint, ...]) -> FractionalPod:
    gang, slot, pod = candidate.batch.gang, candidate.slot, candidate.pod
    share, hostname = fractions.share_of(slot.clique), gang.hostname(*slot)
    assert share
    terms, spec = fractions.terms(gang, slot.clique), fractions.pod_spec(slot.clique)
    owner = gang.owner
    return FractionalPod(owner.name, owner.uid, hostname, share, terms, pod, spec, constraints)
