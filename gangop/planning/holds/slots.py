"""Decides how the place of one empty or gated slot is held: by a nomination or a placeholder."""

from collections.abc import Mapping
from dataclasses import replace
from typing import NamedTuple

from gangop.api.status import Reason
from gangop.planning.admission import requests, vacancies
from gangop.planning.admission.results import Admitted
from gangop.planning.devices.stage import DeviceWaits
from gangop.planning.gpu_sharing import fractions
from gangop.planning.holds import placeholders
from gangop.planning.holds.placeholders import Place
from gangop.planning.model.admission_groups import PendingSlot, PodBatch
from gangop.planning.model.records import Pod
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.model.workload import Clique
from gangop.planning.scheduling import gates, preemption


class Hold(NamedTuple):
    nomination: str | None = None
    """The node for which the slot's gated pod is to be nominated."""
    place: Place | None = None
    """What the slot's placeholder is to hold."""
    vacancy: Pod | None = None
    """The pod whose capacity the ledger is to keep for the slot."""


class SlotHolds:
    def __init__(self, snapshot: Snapshot, devices: DeviceWaits, admitted: Admitted) -> None:
        self._snapshot, self._devices, self._admitted = snapshot, devices, admitted
        self._leaving: dict[Clique, Mapping[int, Pod]] = {}

    def of(self, batch: PodBatch, slot: PendingSlot, placeholder: Pod | None) -> Hold:
        admission, gang, pod = self._admitted.by_group[batch.group], batch.gang, slot.pod
        had = placeholders.place_of(placeholder) if placeholder else None
        if pod and (node := admission.awaited.get(slot)):
            if fractions.share_of(slot.clique):  # Its holder is what waits, and for a device.
                return Hold(place=Place(node, pod, closes=True))
            if placeholders.needs_closing(self._snapshot, pod, node):
                return Hold(node, Place(node, pod, closes=True))
            return Hold(node, had if pod.nominated != node else None)
        if pod and (node := self._admitted.promises[gang.key].nodes.get(pod.uid)):
            if gang.stored_promises.get(pod.uid) != node:
                return Hold(pod.nominated, had)
            had = had if had and had.node == node else None
            wanted = had or pod.nominated or self._is_exposed(batch, pod)
            # The pod takes over from a gated placeholder. A closing one stays until it is bound.
            stays = had and (had.closes or pod.nominated != node)
            return Hold(node if wanted else None, had if stays else None)
        if not admission.keeps_places or batch.deferral or not requests.replaces_pods(batch):
            return Hold()
        return self._for_successor(batch, slot, had)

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

    def _for_successor(self, batch: PodBatch, slot: PendingSlot, had: Place | None) -> Hold:
        """Holds the place of the slot's last pod, from before that goes."""
        snapshot, gang = self._snapshot, batch.gang
        last = self._predecessor(slot) or snapshot.vacancies.get(vacancies.of(gang, slot))
        if last is None and had:  # After a restart of gangop, only the placeholder remembers.
            last = replace(had.like, node=had.node)
        if last is None or last.node is None or last.uid in snapshot.preempted:
            return Hold()
        if last.node in gang.avoided or not snapshot.is_schedulable(last.node):
            return Hold()
        closes = bool(had and had.closes) or placeholders.needs_closing(snapshot, last, last.node)
        place = Place(last.node, last, closes)
        # A fraction's place is its share, which its holder keeps.
        if last.tenancy or not placeholders.takes_anything(place):
            return Hold()
        return Hold(place=place, vacancy=last)

    def _predecessor(self, slot: PendingSlot) -> Pod | None:
        """The slot's pod that is being deleted, or that has handed over its node."""
        if slot.clique not in self._leaving:
            bound = (
                (k, p) for k, p in slot.clique.former if p.node and preemption.takes_capacity(p)
            )
            self._leaving[slot.clique] = dict(bound)
        pod = self._leaving[slot.clique].get(slot.pod_index)
        return pod if pod and (pod.node == slot.home if slot.handover else pod.deleting) else None
