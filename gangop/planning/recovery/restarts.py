"""Records a failure on its gang, with the backoff and the restart that it costs."""

from datetime import datetime, timedelta

from gangop.api.podgang import Cause, Failure, Halt
from gangop.backoff import Backoff
from gangop.planning.model import handovers
from gangop.planning.model.workload import Gang
from gangop.planning.recovery.failure_policy import Action, PodFailure, Response, Scope

BACKOFF = Backoff(5, 300)
# A gang that has run for this long starts again from the first backoff.
CALM = timedelta(minutes=10)
# A PodGang remembers only this many nodes to avoid, so that it stays small.
MOST_AVOIDED = 200


def apply(failure: PodFailure, response: Response, now: datetime) -> Gang:
    gang = response.gang
    before, running = gang.spec.last_failure, gang.milestones.running
    if before and running and now - max(running, before.at) >= CALM:
        before = None
    streak = before.streak + 1 if before else 1
    avoid = dict.fromkeys([*((before.avoid if before else None) or ()), *sorted(failure.bad_nodes)])
    recorded = Failure(
        reason=failure.wait.reason.value,
        message=f"{failure.wait.message} {response.remark}".rstrip(),
        attempt=gang.spec.attempt,
        at=now,
        streak=streak,
        not_before=now + BACKOFF.after(streak),
        avoid=list(avoid)[-MOST_AVOIDED:] or None,
    )
    gang = gang.amended(setback=None, last_failure=recorded)
    if response.action == Action.FAIL:
        return gang.amended(halt=Halt.FAILED)
    if response.charged:
        gang = gang.amended(restarts=(gang.spec.restarts or 0) + 1)
    if response.scope in (Scope.GANG, Scope.SET_REPLICA):
        whole_replica = response.scope == Scope.SET_REPLICA
        return handovers.restart(gang, Cause.RESTART, now, whole_replica, avoid.keys())
    taken = dict.fromkeys(failure.cliques, failure.slots if response.scope == Scope.PODS else None)
    return handovers.renew(gang, taken, Cause.RESTART, now, avoid.keys())
