"""Stage 8, Hold: shows the scheduler which capacity gangop counts on, and only then frees it.

The ledger binds only gangop. Without a hold, any Pending pod would take a node as soon as a victim
or an outdated pod had left it. So such a pod is deleted only once its node is held.
"""

from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from datetime import datetime
from itertools import islice

from gangop.placement.keys import Vacancy
from gangop.planning.admission import vacancies
from gangop.planning.admission.results import Admitted
from gangop.planning.children.stage import Children
from gangop.planning.devices.stage import DeviceWaits
from gangop.planning.holds import standing
from gangop.planning.holds.placeholders import Place
from gangop.planning.holds.slots import Hold, SlotHolds
from gangop.planning.holds.writer import HoldWriter
from gangop.planning.model.actions import (
    WRITES_PER_PASS,
    Delete,
)
from gangop.planning.model.admission_groups import AdmissionGroup, PendingSlot
from gangop.planning.model.records import Pod
from gangop.planning.model.results import Clock, StageResult
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.model.workload import Gang, GangKey, Workload


@dataclass(frozen=True, kw_only=True)
class Held(StageResult):
    unsettled: Set[AdmissionGroup]
    """The groups whose holds are still being written. Their gates must stay."""
    evicting: Set[GangKey]
    """The gangs whose nodes are held, so that their victims may go once this is stored."""
    moving: Set[Gang]
    """The gangs that go to other nodes, which have yet to be held."""
    new_vacancies: Mapping[Vacancy, Pod]
    shown_vacancies: Set[Vacancy]
    with_places: Set[tuple[str, int]]


def hold(
    snapshot: Snapshot,
    workloads: Sequence[Workload],
    devices: DeviceWaits,
    children: Children,
    groups: Sequence[AdmissionGroup],
    admitted: Admitted,
    now: datetime,
) -> Held:
    clock = Clock(now)
    writer, decide = HoldWriter(snapshot, clock), SlotHolds(snapshot, devices, admitted)
    unsettled, unheld, new_vacancies = set[AdmissionGroup](), set[str](), dict[Vacancy, Pod]()
    shown, with_places, moving = set[Vacancy](), set[tuple[str, int]](), set[Gang]()
    for group, (batch, slot) in ((g, each) for g in groups for each in g.slots):
        gang = batch.gang
        if not gang.is_fitted or admitted.by_group[group].direct is not None:
            continue
        existing = writer.take_placeholders(gang, slot)
        wanted = decide.of(batch, slot, existing)
        placed = writer.keep_placeholders(gang, slot, existing, wanted)
        if wanted.vacancy or wanted.nomination or slot in admitted.by_group[group].awaited:
            with_places.add((gang.owner.uid, gang.spec.set_replica))
        if not (writer.keep_nomination(gang.owner, slot.pod, wanted.nomination) and placed):
            unsettled.add(group)
        if wanted.vacancy:
            new_vacancies[vacancy := vacancies.of(gang, slot)] = wanted.vacancy
            shown.update([vacancy] if wanted.place or wanted.vacancy.gated else ())
            unheld.update(() if placed else [wanted.vacancy.uid])
            if (last := wanted.vacancy).gated and last.nominated == last.node:
                # Its nomination holds the place until the placeholder does.
                writer.keep_nomination(gang.owner, last, last.node)
        if slot.has_moved and not placed:
            moving.add(gang)
    for workload in workloads:
        for gang, slot, place in _behind_other_gates(workload):
            existing = writer.take_placeholders(gang, slot)
            writer.keep_placeholders(gang, slot, existing, decide.of_released(gang, place))
            with_places.add((gang.owner.uid, gang.spec.set_replica))
        for gang in workload.active_gangs:
            for slot, place in standing.places(snapshot, gang):
                # It stays when its rival has gone, as the next would only have it made again.
                existing = writer.take_placeholders(gang, slot)
                if any(not each.node for each in existing) or standing.is_wanted(snapshot, place):
                    writer.keep_placeholders(gang, slot, existing, Hold(place=place))
                else:
                    writer.keep_placeholders(gang, slot, existing, Hold())
                    with_places.add((gang.owner.uid, gang.spec.set_replica))
        writer.drop_the_rest(workload)
    waiting = {batch.gang for group in unsettled for batch in group.batches}
    evicting, evictions = set[GangKey](), list[Delete]()
    for gang in dict.fromkeys(batch.gang for group in groups for batch in group.batches):
        promises = admitted.promises[gang.key]
        if not promises.victims or promises.has_new_victims:
            continue
        found = filter(None, map(snapshot.pods_by_uid.get, sorted(promises.victims)))
        staying = [pod for pod in found if not pod.deleting]
        if gang.stored_placement.evicting:
            evictions += _evictions(snapshot, gang, staying)
        if gang.stored_placement.evicting or (staying and gang not in waiting):
            evicting.add(gang.key)
    given_up = ((gang, pod) for gang, pod in children.given_up if gang not in moving)
    due = ((gang.owner, pod) for gang, pod in given_up if pod.uid not in unheld)
    deletions = (Delete(owner, "Pod", pod, pod.uid in snapshot.preempted) for owner, pod in due)
    return Held(
        unsettled=unsettled,
        evicting=evicting,
        moving=moving,
        new_vacancies=new_vacancies,
        shown_vacancies=shown,
        with_places=with_places,
        writes=[*writer.writes[:WRITES_PER_PASS], *islice(deletions, WRITES_PER_PASS), *evictions],
        keys=writer.keys,
        requeue_at=clock.requeue_at,
    )


def _behind_other_gates(workload: Workload) -> Iterator[tuple[Gang, PendingSlot, Place]]:
    for gang in (each for each in workload.active_gangs if each.open_promises):
        for clique in gang.cliques:
            for index, pod in clique.pods.items():
                if pod.gates and (node := gang.open_promises.get(pod.uid)):
                    yield gang, PendingSlot(clique, index), Place(node, pod)


def _evictions(snapshot: Snapshot, gang: Gang, victims: Sequence[Pod]) -> Iterator[Delete]:
    """A set that gangop manages gives up its own pods, so that it can say why."""
    for pod in victims:
        owner = pod.owner_among(snapshot.sets_by_uid)
        if not (owner and owner.is_managed):
            yield Delete(gang.owner, "Pod", pod, preempted=True)
