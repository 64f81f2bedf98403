"""Which gangs have no pods, as they are suspended, have succeeded or have failed."""

from datetime import datetime

from gangop.api.podgang import Halt
from gangop.api.status import Reason
from gangop.planning.model import handovers
from gangop.planning.model.actions import Wait
from gangop.planning.model.workload import Gang, Replica
from gangop.planning.recovery import completion, failure_policy


def decide(replica: Replica, now: datetime) -> None:
    if replica.frozen:
        return
    done = completion.is_done(replica)
    for gang in replica.gangs:
        before, after = gang.spec.halt, _wanted(gang, done)
        if before == after:
            continue
        gang.amend(halt=after, setback=None)
        if after is None:
            _resume(gang, before, now)


def _wanted(gang: Gang, replica_done: bool) -> Halt | None:
    own, outcome = gang.spec.halt, completion.outcome(gang.owner)
    base = gang.base.stored.spec.halt if gang.base and gang.base.stored else None
    if own == Halt.FAILED and (
        outcome or not (failure_policy.has_budget(gang) or _is_outdated(gang))
    ):
        return own
    if Halt.SUCCEEDED in (own, base) or replica_done or (outcome and outcome.type == "Complete"):
        return Halt.SUCCEEDED
    if gang.is_done:  # Its work is not to be done again, so a base gang merely stands empty.
        return Halt.SUCCEEDED if gang.base else None
    if outcome or base in (Halt.FAILED, Halt.STOPPED):
        return Halt.STOPPED
    return Halt.SUSPENDED if gang.set_spec.suspend else None


def _is_outdated(gang: Gang) -> bool:
    paused = gang.set_spec.update_strategy.paused
    return not paused and any(clique.spec.revision != clique.target for clique in gang.cliques)


def _resume(gang: Gang, before: Halt | None, now: datetime) -> None:
    if _is_outdated(gang):
        gang.amend(restarts=None)
        for clique in gang.cliques:
            handovers.amend(gang, clique, revision=clique.target)
    elif before == Halt.FAILED:
        gang.amend(restarts=(gang.spec.restarts or 0) + 1)
    if gang.milestones.pods_created or any(clique.former for clique in gang.cliques):
        handovers.restart(gang, None, now)
    gang.amend(attempt_started_at=now)


def explain(gang: Gang) -> Wait | None:
    halt, failure = gang.spec.halt, gang.spec.last_failure
    outcome = completion.outcome(gang.owner)
    if halt == Halt.SUSPENDED:
        return Wait(Reason.SUSPENDED, "It has no pods. Unset spec.suspend to start it.")
    if halt == Halt.FAILED:
        remedy = (
            "Create the set again to run it anew."
            if gang.owner.parsed and gang.owner.parsed.spec.completion
            else "Correct the template, or raise spec.template.recovery.maxRestarts."
        )
        spent = f"It has used up its {gang.spec.restarts or 0} restarts."
        return Wait(Reason.RESTARTS_EXHAUSTED, f"{failure and failure.message} {spent} {remedy}")
    if halt == Halt.STOPPED and outcome:
        return Wait(Reason(outcome.reason), "It was stopped, as its set has failed.")
    if halt == Halt.STOPPED:
        message = f"It was stopped, as its base gang {gang.spec.base_gang} has failed."
        return Wait(Reason.RESTARTS_EXHAUSTED, message)
    return None
