"""Under the admission OnDemand, a gang shows its pods to an autoscaler only in its turn."""

from collections.abc import Iterator, Sequence

from gangop.api import names
from gangop.api.status import Reason
from gangop.planning.admission.results import Admission
from gangop.planning.model.admission_groups import AdmissionGroup
from gangop.planning.model.results import AttachRequest
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.model.waits import Wait
from gangop.planning.model.workload import Gang, Workload
from gangop.planning.scheduling import gates

_QUEUED = Wait(
    Reason.WAITING_FOR_DEVICES,
    "Another gang is having devices attached, and gangs take turns so that none gets half a pool.",
)


def _request(gang: Gang, tier: int) -> AttachRequest:
    """Tier 0 is a gang that is released already, 1 is a minimum, and 2 is surplus."""
    assert gang.stored
    priority = max((pod.occupant.priority for pod in gang.pods), default=0)
    rank = tier, -priority, gang.spec.attempt_started_at, gang.owner.seniority, gang.name
    # Surplus has a turn of its own, or it would go out on the last moment of its minimum's.
    return AttachRequest(rank, gang.owner.uid, gang.stored.uid + ("/surplus" if tier == 2 else ""))


def kept_turns(snapshot: Snapshot, workloads: Sequence[Workload]) -> Iterator[AttachRequest]:
    """A turn lasts from release until the minimum is bound or taken back.

    A frozen gang is never taken back, so it loses its turn, or it would keep that for good.
    """
    for gang in (gang for each in workloads for gang in each.active_gangs):
        if gang.attaches_on_demand and gang.stored and gang.started_waves - gang.assembled_waves:
            yield _request(gang, 0)
    # A set is not planned while its new template is in a dry run, but it keeps its turn.
    planned, turn = {each.record.uid for each in workloads}, snapshot.attaching
    for each in snapshot.sets if turn else ():
        waits = each.record.uid not in planned and not each.record.deleting
        if waits and turn and any(gang.uid == turn for gang in each.gangs.values()):
            yield AttachRequest((), each.record.uid, turn)


def take_turn(
    snapshot: Snapshot, group: AdmissionGroup, admission: Admission, turns: list[AttachRequest]
) -> Wait | None:
    """Asks for the turn of a group that lacks nothing else. Replacement pods need no turn."""
    due, wait = list(filter(gates.is_due, group.batches)), _QUEUED
    for batch in due:
        gang = batch.gang
        if not gang.attaches_on_demand or batch.refill:
            continue
        pods = filter(None, (slot.pod for slot in batch.slots))
        if foreign := {gate for pod in pods for gate in pod.gates} - {names.GATE}:
            message = f"It takes its turn once the scheduling gate {min(foreign)} has been lifted."
            admission.awaiting_turn.add(batch)
            wait = Wait(Reason.WAITING_FOR_SCHEDULING_GATE, message)
        else:
            turns.append(_request(gang, 2 if batch.surplus else 1))
            if snapshot.attaching != turns[-1].gang:
                admission.awaiting_turn.add(batch)
    return wait if due and admission.awaiting_turn.issuperset(due) else None
