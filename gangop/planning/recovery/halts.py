"""Decides which gangs are halted, and so have no pods: suspended, succeeded, failed or stopped."""

from datetime import datetime
from functools import partial

from gangop.api.podgang import Halt
from gangop.api.status import Reason
from gangop.planning.model import handovers
from gangop.planning.model.waits import Wait
from gangop.planning.model.workload import Gang, Replica, Workload
from gangop.planning.recovery import completion, failure_policy, restarts
from gangop.planning.recovery.failure_policy import is_failed_by_rule


def decide(workload: Workload, now: datetime) -> Workload:
    return workload.map_replicas(partial(_of_replica, completion.failed_by_rule(workload), now))


def _of_replica(fatal: Gang | None, now: datetime, replica: Replica) -> Replica:
    done = completion.is_done(replica)

    def halted(gang: Gang) -> Gang:
        before, after = gang.spec.halt, _wanted(gang, done, fatal or replica.failure)
        if before == after:
            return gang
        gang = gang.amended(halt=after, setback=None)
        return gang if after else _resumed(gang, before, now)

    return replica.map_gangs(halted)


def _wanted(gang: Gang, replica_done: bool, failure: Gang | None) -> Halt | None:
    own, outcome = gang.spec.halt, completion.outcome(gang.owner)
    base = gang.base.stored.spec.halt if gang.base and gang.base.stored else None
    if own == Halt.FAILED and (outcome or not _may_retry(gang)):
        return own
    if Halt.SUCCEEDED in (own, base) or replica_done or (outcome and outcome.type == "Complete"):
        return Halt.SUCCEEDED
    # A base gang whose own work is done is not halted, as its scaled gangs would succeed with it.
    if gang.is_done:
        return Halt.SUCCEEDED if gang.base else None
    if outcome or (failure and failure.key != gang.key):
        return Halt.STOPPED
    return Halt.SUSPENDED if gang.owner.spec.suspend else None


def _may_retry(gang: Gang) -> bool:
    return failure_policy.may_resume(gang) or _is_outdated(gang)


def _is_outdated(gang: Gang) -> bool:
    paused = gang.owner.spec.update_strategy.paused
    return not paused and any(c.spec.revision != c.target and not c.is_kept for c in gang.cliques)


def _resumed(gang: Gang, before: Halt | None, now: datetime) -> Gang:
    if _is_outdated(gang):
        gang = restarts.forgiven(gang)
        for clique in (each for each in gang.cliques if not each.is_kept):
            gang = handovers.amend_clique(gang, clique, revision=clique.target)
    elif before == Halt.FAILED and not (gang.stored and is_failed_by_rule(gang.stored.spec)):
        gang = gang.amended(restarts=(gang.spec.restarts or 0) + 1)
    if gang.milestones.pods_created or any(clique.former for clique in gang.cliques):
        gang = handovers.restart(gang, None, now)
    return gang.amended(attempt_started_at=now, replaces=None)


def explain(gang: Gang, fatal: Gang | None) -> Wait | None:
    """`fatal` is the gang whose failure has ended the set by a rule."""
    halt, outcome = gang.spec.halt, completion.outcome(gang.owner)
    if halt == Halt.SUSPENDED:
        return Wait(Reason.SUSPENDED, "It has no pods. Unset spec.suspend to start it.")
    if halt == Halt.FAILED:
        return failure_policy.why_failed(gang)
    if halt == Halt.STOPPED and outcome:
        return Wait(Reason(outcome.reason), "It was stopped, as its set has failed.")
    if halt == Halt.STOPPED and fatal:
        return Wait(
            Reason.FAILED_BY_RULE, f"It was stopped. {failure_policy.why_failed(fatal).message}"
        )
    if halt == Halt.STOPPED:
        message = "It was stopped, as its set replica cannot go on without a gang that has failed."
        return Wait(Reason.RESTARTS_EXHAUSTED, message)
    return None
