"""Finds the slots that may start no pod, as a claim is missing, another's, or still in use."""

from collections.abc import Iterator
from typing import NamedTuple

from gangop.api import names
from gangop.api.status import Details, Reason
from gangop.planning.children import volume_claims
from gangop.planning.model import handovers
from gangop.planning.model.admission_groups import PendingSlot, Prerequisites
from gangop.planning.model.records import Pod
from gangop.planning.model.results import Clock
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.model.volumes import KIND, OUT_OF_SERVICE, SetVolumes, SlotClaim
from gangop.planning.model.waits import Wait, most_telling
from gangop.planning.model.workload import Gang
from gangop.planning.pods import pod_volumes

# These end by themselves, so capacity is kept for the slot meanwhile.
_BRIEF = Reason.CREATING_PODS, Reason.WAITING_FOR_TERMINATION


class VolumeWaits(NamedTuple):
    snapshot: Snapshot
    volumes: SetVolumes
    clock: Clock

    def added_to(self, found: Prerequisites, gang: Gang) -> Prerequisites:
        waits, stuck = dict[PendingSlot, Wait](), set[PendingSlot]()
        slots = (PendingSlot(clique, k) for clique in gang.cliques for k in clique.spec.indices)
        for slot in () if gang.spec.halt else (s for s in slots if not s.pod or s.pod.gated):
            if slot.pod_index in slot.clique.backlog:
                continue
            claims = pod_volumes.mounts(self.snapshot, gang, *slot)
            if wait := most_telling(w for name in claims for w in self._of(gang, slot, name)):
                waits[slot] = wait
            if (wait and wait.reason not in _BRIEF) or not self.volumes.stranded.isdisjoint(claims):
                stuck.add(slot)
        return found._replace(volume_waits=waits, stuck_slots=stuck) if waits or stuck else found

    def _of(self, gang: Gang, slot: PendingSlot, name: str) -> Iterator[Wait]:
        claim, details = volume_claims.find(self.snapshot, name), Details(kind=KIND, name=name)
        if resource := self.snapshot.forbidden.get(KIND):
            remedy = "Run `gangop install` again, or add that to gangop's ClusterRole."
            message = f"gangop may not list and watch {resource}, which its pods need. {remedy}"
            yield Wait(Reason.FEATURE_UNAVAILABLE, message)
        elif claim is None:
            yield Wait(Reason.CREATING_PODS, "Creating its volume claims.")
        elif not volume_claims.is_of_slot(claim, gang, *slot):
            yield Wait(Reason.NAME_CONFLICT, _clash(gang.owner.name, claim), details)
        elif writers := [p for p in self.volumes.writers.get(name, ()) if not self._is_off(p)]:
            yield from (self._for_writer(gang, claim, pod, details) for pod in writers)
        elif claim.deleting:
            then = "gangop makes an empty one once it has gone. If this lasts, check its finalizers"
            message = f"The {KIND} {name} is being deleted. {then}."
            yield Wait(Reason.WAITING_FOR_CLAIMS, message, details)
        elif claim.owner not in (None, gang.owner.uid):
            whose = "has another owner, such as an earlier set of this name, and goes with it"
            remedy = "To use it instead, remove its ownerReferences."
            yield Wait(Reason.WAITING_FOR_CLAIMS, f"The {KIND} {name} {whose}. {remedy}", details)

    def _is_off(self, pod: Pod) -> bool:
        """The taint is an administrator's word that the node is shut down."""
        node = self.snapshot.node(pod.node) if pod.node else None
        return node is not None and any(taint.key == OUT_OF_SERVICE for taint in node.taints)

    def _for_writer(self, gang: Gang, claim: SlotClaim, pod: Pod, details: Details) -> Wait:
        who = f"Pod {pod.name} can still write the {KIND} {claim.name}"
        end = handovers.given_up_at(gang.owner, pod)
        if end and self.clock.has_passed(end):
            remedy = (
                f"If its node {pod.node} is shut down, say so with `kubectl taint node {pod.node} "
                f"{OUT_OF_SERVICE}=nodeshutdown:NoExecute`."
            )
            message = f"{who}, and is overdue. Its slot stays empty until it has gone. {remedy}"
            return Wait(Reason.WAITING_FOR_CLAIMS, message, details)
        if end or (pod.slot and pod.slot == claim.slot):
            return Wait(Reason.WAITING_FOR_TERMINATION, f"{who}, so its slot waits for it to go.")
        remedy = "Delete that pod, or let it name the claim with readOnly: true."
        return Wait(Reason.WAITING_FOR_CLAIMS, f"{who}, so its slot stays empty. {remedy}", details)


def _clash(set_name: str, claim: SlotClaim) -> str:
    start = f"It needs a {KIND} named {claim.name}, but that one"
    if claim.given_to is None:
        label = f"kubectl label pvc {claim.name} {names.SET}={set_name}"
        return f"{start} is not this set's. To use its data, run `{label}`. Or rename the set."
    whose = "another slot" if claim.given_to == set_name else f"the set {claim.given_to}"
    return f"{start} belongs to {whose}. Give the set, the clique or the template another name."
