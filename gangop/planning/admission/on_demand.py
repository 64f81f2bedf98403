"""Under the admission OnDemand, a gang shows its pods to an autoscaler only in its turn."""

from collections.abc import Iterator

from gangop.api import names
from gangop.api.status import Reason
from gangop.planning.model.actions import AttachRequest, Plan, Wait
from gangop.planning.model.admission_groups import AdmissionGroup
from gangop.planning.model.snapshot import SetSnapshot, Snapshot
from gangop.planning.model.workload import Gang
from gangop.planning.scheduling import gates

_QUEUED = Wait(
    Reason.WAITING_FOR_DEVICES,
    "Another gang is having devices attached, and gangs take turns so that none gets half a pool.",
)


def _request(gang: Gang, tier: int) -> AttachRequest:
    """The tiers are: out already, a minimum, surplus."""
    assert gang.stored
    priority = max((pod.occupant.priority for pod in gang.pods), default=0)
    rank = tier, -priority, gang.spec.attempt_started_at, gang.owner.seniority, gang.name
    # Surplus has a turn of its own, or it would go out on the last moment of its minimum's.
    return AttachRequest(rank, gang.owner.uid, gang.stored.uid + ("/surplus" if tier == 2 else ""))


def keep_turn(gang: Gang, plan: Plan) -> None:
    """It lasts from release until the minimum is bound or taken back."""
    if gang.attaches_on_demand and gang.stored and gang.started_waves - gang.assembled_waves:
        plan.turns.append(_request(gang, 0))


def unplanned(snapshot: Snapshot, observed: SetSnapshot) -> Iterator[AttachRequest]:
    """A set keeps its turn through the moment of a dry run."""
    if snapshot.attaching in [gang.uid for gang in observed.gangs.values()]:
        yield AttachRequest((), observed.record.uid, snapshot.attaching or "")


def blocker(snapshot: Snapshot, group: AdmissionGroup, plan: Plan) -> Wait | None:
    """For a unit that lacks nothing else. Only replacements need no turn."""
    due, wait = list(filter(gates.is_due, group.batches)), _QUEUED
    for batch in due:
        gang = batch.gang
        if not gang.attaches_on_demand or batch.refill:
            continue
        pods = filter(None, (slot.pod for slot in batch.slots))
        if foreign := {gate for pod in pods for gate in pod.gates} - {names.GATE}:
            message = f"It takes its turn once the scheduling gate {min(foreign)} has been lifted."
            batch.awaits_turn, wait = True, Wait(Reason.WAITING_FOR_SCHEDULING_GATE, message)
        else:
            plan.turns.append(_request(gang, 2 if batch.surplus else 1))
            batch.awaits_turn = snapshot.attaching != plan.turns[-1].gang
    return wait if due and all(batch.awaits_turn for batch in due) else None
