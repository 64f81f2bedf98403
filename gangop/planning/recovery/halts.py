"""Decides which gangs are halted, and so have no pods: suspended, succeeded, failed or stopped."""

from datetime import datetime

from gangop.api.podgang import Halt
from gangop.api.status import Reason
from gangop.planning.model import handovers
from gangop.planning.model.waits import Wait
from gangop.planning.model.workload import Gang, Replica
from gangop.planning.recovery import completion, failure_policy


def decide(replica: Replica, now: datetime) -> Replica:
    done = completion.is_done(replica)

    def halted(gang: Gang) -> Gang:
        before, after = gang.spec.halt, _wanted(gang, done)
        if before == after:
            return gang
        gang = gang.amended(halt=after, setback=None)
        return gang if after else _resumed(gang, before, now)

    return replica.map_gangs(halted)


def _wanted(gang: Gang, replica_done: bool) -> Halt | None:
    own, outcome = gang.spec.halt, completion.outcome(gang.owner)
    base = gang.base.stored.spec.halt if gang.base and gang.base.stored else None
    if own == Halt.FAILED and (outcome or not _may_retry(gang)):
        return own
    if Halt.SUCCEEDED in (own, base) or replica_done or (outcome and outcome.type == "Complete"):
        return Halt.SUCCEEDED
    # A base gang whose own work is done is not halted, as its scaled gangs would succeed with it.
    if gang.is_done:
        return Halt.SUCCEEDED if gang.base else None
    if outcome or base in (Halt.FAILED, Halt.STOPPED):
        return Halt.STOPPED
    return Halt.SUSPENDED if gang.owner.spec.suspend else None


def _may_retry(gang: Gang) -> bool:
    return failure_policy.may_resume(gang) or _is_outdated(gang)


def _is_outdated(gang: Gang) -> bool:
    paused = gang.owner.spec.update_strategy.paused
    return not paused and any(clique.spec.revision != clique.target for clique in gang.cliques)


def _resumed(gang: Gang, before: Halt | None, now: datetime) -> Gang:
    if _is_outdated(gang):
        gang = gang.amended(restarts=None)
        for clique in gang.cliques:
            gang = handovers.amend_clique(gang, clique, revision=clique.target)
    elif before == Halt.FAILED:
        gang = gang.amended(restarts=(gang.spec.restarts or 0) + 1)
    if gang.milestones.pods_created or any(clique.former for clique in gang.cliques):
        gang = handovers.restart(gang, None, now)
    return gang.amended(attempt_started_at=now)


def explain(gang: Gang) -> Wait | None:
    halt, outcome = gang.spec.halt, completion.outcome(gang.owner)
    if halt == Halt.SUSPENDED:
        return Wait(Reason.SUSPENDED, "It has no pods. Unset spec.suspend to start it.")
    if halt == Halt.FAILED:
        return failure_policy.why_failed(gang)
    if halt == Halt.STOPPED and outcome:
        return Wait(Reason(outcome.reason), "It was stopped, as its set has failed.")
    if halt == Halt.STOPPED:
        message = f"It was stopped, as its base gang {gang.spec.base_gang} has failed."
        return Wait(Reason.RESTARTS_EXHAUSTED, message)
    return None
