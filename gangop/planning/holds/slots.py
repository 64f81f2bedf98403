"""Decides how the place of one empty or gated slot is held: by a nomination or a placeholder."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cache, cached_property
from typing import NamedTuple

from gangop.api.status import Reason
from gangop.planning.admission import requests, vacancies
from gangop.planning.admission.results import Admitted
from gangop.planning.devices.stage import DeviceWaits
from gangop.planning.gpu_sharing import fractions
from gangop.planning.holds import placeholders
from gangop.planning.holds.placeholders import Place
from gangop.planning.model import rivals
from gangop.planning.model.admission_groups import PendingSlot, PodBatch
from gangop.planning.model.records import Pod
from gangop.planning.model.rivals import PodSelector, Rival
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.model.workload import Clique, Gang
from gangop.planning.scheduling import gates, preemption

# Of the workloads that only might make another pod, a fence names no more than this.
MOST_GUESSES = 200


class Hold(NamedTuple):
    nomination: str | None = None
    """The node for which the slot's gated pod is to be nominated."""
    place: Place | None = None
    """What the slot's gated placeholder is to hold."""
    fences_at: Place | None = None
    """Where any fences of the slot are to stay. New ones are made only for the rivals `against`."""
    against: Sequence[PodSelector] = ()
    vacancy: Pod | None = None
    """The pod whose capacity the ledger is to keep for the slot."""


class SlotHolds:
    def __init__(self, snapshot: Snapshot, devices: DeviceWaits, admitted: Admitted) -> None:
        self._snapshot, self._devices, self._admitted = snapshot, devices, admitted
        self._leaving: dict[Clique, Mapping[int, Pod]] = {}
        self._rivals: dict[tuple[str, int], list[Rival]] = {}
        self._victims: dict[Gang, set[PodSelector]] = {}
        self._replaces_pods = cache(requests.replaces_pods)  # It goes through every slot.
        self._preempting = {
            key
            for key, promises in admitted.promises.items()
            for victim in filter(None, map(snapshot.pods_by_uid.get, promises.victims))
            if not victim.deleting
        }

    def of(self, batch: PodBatch, slot: PendingSlot, existing: Sequence[Pod]) -> Hold:
        admission, gang, pod = self._admitted.by_group[batch.group], batch.gang, slot.pod
        held = next((Place(p.nominated, p) for p in existing if p.nominated and not p.node), None)
        if pod and (node := admission.awaited.get(slot)):
            return self._for_waiting(gang, slot, Place(node, pod), held)
        if pod and (node := self._admitted.promises[gang.key].nodes.get(pod.uid)):
            if gang.stored_promises.get(pod.uid) != node:
                return Hold(pod.nominated, held, Place(node, pod))
            held = held if held and held.node == node else None
            is_exposed, place = self._is_exposed(batch, pod), Place(node, pod)
            # The pod takes over from a gated placeholder. Fences stay until it is bound.
            return Hold(
                node if held or pod.nominated or is_exposed else None,
                held if pod.nominated != node else None,
                place,
                self._fenced_against(gang, place) if is_exposed else (),
            )
        if (
            not admission.keeps_places
            or vacancies.is_deferred(batch)
            or not self._replaces_pods(batch)
        ):
            return Hold()
        if pod and (node := pod.nominated) and node == slot.home:  # Its peers are made again.
            return Hold(node, None, Place(node, pod), vacancy=replace(pod, node=node))
        fences = (Place(each.node, each) for each in existing if each.node)
        return self._for_successor(batch, slot, held, held or next(fences, None))

    def of_released(self, gang: Gang, place: Place) -> Hold:
        """For a pod that only another controller's gate keeps from its node."""
        return Hold(fences_at=place, against=self._fenced_against(gang, place))

    def _for_waiting(self, gang: Gang, slot: PendingSlot, place: Place, held: Place | None) -> Hold:
        """Holds the node of a gated pod, while others leave it or end."""
        node, pod = place
        if fractions.share_of(slot.clique):  # Its holder is what waits, and for a device.
            return Hold(fences_at=place, against=self._against(gang, place))
        last = self._predecessor(slot)
        only_succeeds = last and last.node == node and gang.key not in self._preempting
        if only_succeeds and not (held or pod.nominated or self._is_worth_showing(place)):
            return Hold(fences_at=place)
        against = self._fenced_against(gang, place)
        return Hold(node, held if pod.nominated != node else None, place, against)

    def _is_worth_showing(self, place: Place) -> bool:
        """Whether to hold the place of a pod that is still there.

        The scheduler counts the hold on top of that pod, which takes as much again from the pods
        that share its node. So on a shared node, the hold comes only once a rival waits.
        """
        offered = node.allocatable if (node := self._snapshot.node(place.node)) else {}
        requests = place.like.occupant.requests.resources
        takes_all_devices = any(
            "/" in name and amount == offered.get(name) for name, amount in requests
        )
        return takes_all_devices or bool(self._wanting(place))

    def _is_delayed(self, batch: PodBatch) -> bool:
        """Whether the batch's pods cannot be created at once."""
        group = batch.group
        waits = self._admitted.by_group[group].blocker or not all(
            g.has_all_pods for g in group.after
        )
        return bool(waits) or self._snapshot.has_failed_write(batch.gang.owner)

    def _wanting(self, place: Place) -> list[Rival]:
        key = place.node, place.like.occupant.priority
        if key not in self._rivals:
            node = self._snapshot.node(place.node)
            self._rivals[key] = [r for r in self._snapshot.rivals if node and r.wants(node, key[1])]
        return self._rivals[key]

    def _fenced_against(self, gang: Gang, place: Place) -> Sequence[PodSelector]:
        needs_fence = placeholders.needs_fence(self._snapshot, place.like, place.node)
        return self._against(gang, place) if needs_fence else ()

    def _against(self, gang: Gang, place: Place) -> Sequence[PodSelector]:
        """Who could take its devices: Pending pods, and the successors of pods that have some.

        A fence stops no one else, as Kubernetes 1.34 does not try a pod again when it has gone.
        """
        if gang not in self._victims:
            pods = map(self._snapshot.pods_by_uid.get, self._admitted.promises[gang.key].victims)
            self._victims[gang] = {each for p in pods if p and (each := rivals.selector_of(p))}
        pending = filter(None, (rival.selector for rival in self._wanting(place)))
        return list(dict.fromkeys((*sorted(self._victims[gang].union(pending)), *self._guesses)))

    @cached_property
    def _guesses(self) -> Sequence[PodSelector]:
        """Jobs go first, as they come more often. They have no values in their selectors."""
        ranked = ((any(e.values for e in s.labels), s) for s in self._snapshot.device_users)
        return [selector for _, selector in sorted(ranked)[:MOST_GUESSES]]

    def _is_exposed(self, batch: PodBatch, pod: Pod) -> bool:
        """Whether a promised pod will not be pinned, or not be bound within a moment."""
        gang, setback = batch.gang, batch.gang.spec.setback
        base = gang.base.stored_placement if gang.base and gates.waits_for_base(gang) else None
        return bool(
            gang.stored_placement.loose
            or (setback and setback.reason == Reason.PLACEMENT_LOST)
            or (base and (base.victims or base.devices_since))
            or len(pod.gates) > 1
            or pod.uid in self._devices.bindings[gang.key].held
        )

    def _for_successor(
        self, batch: PodBatch, slot: PendingSlot, held: Place | None, remembered: Place | None
    ) -> Hold:
        """Holds the place of the slot's last pod, from before that goes."""
        snapshot, gang = self._snapshot, batch.gang
        last = self._predecessor(slot) or snapshot.vacancies.get(vacancies.of(gang, slot))
        if last is None and remembered:  # After a restart of gangop, only a placeholder remembers.
            last = replace(remembered.like, node=remembered.node)
        if moves := slot.has_moved and not self._predecessor(slot):
            last = last or self._any_former(slot) or next(iter(gang.spares), None)
            last = last and replace(last, node=slot.home)
        if last is None or last.node is None or last.uid in snapshot.preempted:
            return Hold()
        # A node on which its pod has crashed is still held, as there may be no other.
        is_given_up = last.node in gang.avoided and not (last.ready or last.node == slot.home)
        if is_given_up or not snapshot.is_schedulable(last.node):
            return Hold()
        if last.tenancy:  # A fraction's place is its share, which its holder keeps.
            return Hold()
        place = Place(last.node, last)
        stands_empty = not self._predecessor(slot) and self._is_delayed(batch)
        if not (held or moves or last.gated or stands_empty or self._is_worth_showing(place)):
            return Hold(fences_at=place, vacancy=last)
        shown = place if placeholders.takes_anything(last) else None
        return Hold(None, shown, place, self._fenced_against(gang, place), last)

    def _any_former(self, slot: PendingSlot) -> Pod | None:
        """A pod to model the slot's placeholder on, if possible its own."""
        nearest = min(slot.clique.former, key=lambda each: each[0] != slot.pod_index, default=None)
        return nearest[1] if nearest else None

    def _predecessor(self, slot: PendingSlot) -> Pod | None:
        """The slot's pod that is being deleted, or has handed over its node or its nomination."""
        if slot.clique not in self._leaving:
            bound = (
                (k, p) for k, p in slot.clique.former if p.node and preemption.takes_capacity(p)
            )
            nominees = (
                (k, replace(p, node=p.nominated))
                for k, p in slot.clique.former
                if p.gated and p.live and p.nominated
            )
            self._leaving[slot.clique] = dict((*bound, *nominees))
        pod = self._leaving[slot.clique].get(slot.pod_index)
        return pod if pod and (pod.node == slot.home if slot.handover else pod.deleting) else None
