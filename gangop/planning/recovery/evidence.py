"""Records a failure on its gang: who failed first, the nodes to take last, and the backoff."""

from datetime import datetime, timedelta
from typing import Literal

from gangop.api.podgang import Failure, Halt
from gangop.api.status import Reason
from gangop.backoff import Backoff
from gangop.planning.model.workload import Clique, Gang
from gangop.planning.recovery import blame, rules
from gangop.planning.recovery.failure_policy import Action, FailureCause, PodFailure, Response
from gangop.planning.recovery.lost_nodes import NODE_LOST

BACKOFF = Backoff(5, 300)
# A gang that has run for this long starts again from the first backoff.
CALM = timedelta(minutes=10)
# Pods that end this soon after a failure are taken to have died of it.
AFTERMATH = timedelta(seconds=30)
# A PodGang remembers only this many failures and nodes to avoid, so that it stays small.
MOST_FAILURES, MOST_AVOIDED = 5, 200


def is_news(failure: PodFailure, response: Response, now: datetime) -> bool:
    """Whether a failure that restarts nothing is worth a record. It is found in every pass."""
    last, pod = failure.gang.spec.last_failure, failure.pod
    if not pod or (pod.phase == "Succeeded" and not failure.disruption):
        return False
    if last is None:
        return True
    if response.is_excused and (moment := failure.failed_at) and not pod.has_ended:
        return last.excused_until is None or moment > last.excused_until
    avoided = last.avoid or ()
    if len(avoided) < MOST_AVOIDED and not failure.bad_nodes <= set(avoided):
        return True
    if pod.has_ended and all(each.pod != pod.name for each in failure.gang.spec.failures):
        is_successor = last.rank is not None and _place(failure) == (last.clique, last.rank)
        if is_successor or (not failure.failed_at and now > last.at + AFTERMATH):
            return True
    latest = max(last.at, last.failed_at or last.at)
    return failure.failed_at is not None and failure.failed_at > latest + AFTERMATH


def recorded(failure: PodFailure, response: Response, now: datetime) -> Gang:
    gang, ended = response.gang, failure.exit
    before, running = gang.spec.last_failure, gang.milestones.running
    avoided = (before and before.avoid) or ()
    if before and running and now - max(running, before.at) >= CALM:
        avoided = ()
    # Pods that were only replaced do not keep up the backoff of restarts.
    if before and running and now - max(running, before.not_before) >= CALM:
        before = None
    streak, not_before = (before.streak, before.not_before) if before else (0, now)
    # Nothing is gained by waiting after a lost node, nor after a first failure, unless a driver
    # has devices to free.
    of_devices = failure.cause in (FailureCause.DEVICE_FAILED, FailureCause.NO_DEVICE)
    if response.action != Action.REPLACE and failure.disruption != NODE_LOST:
        streak += 1
        not_before = now + BACKOFF.after(streak) if streak > 1 or of_devices else now
    avoid = dict.fromkeys([*avoided, *sorted(_suspects(failure))])
    clique, rank = _place(failure)
    excused = gang.spec.last_failure.excused_until if gang.spec.last_failure else None
    if response.is_excused:
        excused = max(now, failure.failed_at or now, excused or now)
    record = Failure(
        reason=(response.reason or failure.wait.reason).value,
        message=f"{failure.wait.message} {response.remark}".rstrip(),
        attempt=gang.spec.attempt,
        at=now,
        streak=streak,
        not_before=not_before,
        avoid=list(avoid)[-MOST_AVOIDED:] or None,
        pod=failure.pod.name if failure.pod else None,
        clique=clique,
        rank=rank,
        node=failure.node,
        container=ended.container if ended else None,
        exit_code=failure.exit_code,
        last_words=(ended.words if ended else None) or None,
        failed_at=failure.failed_at,
        action=_action(response),
        disruption=failure.disruption,
        node_cleared=failure.is_widespread or _is_the_programs(failure) or None,
        excused_until=excused,
        rules=rules.digest(gang.owner.spec.recovery) if response.reason else None,
    )
    # A pod that was only to be replaced can later turn out to cost a restart.
    same = record.pod, record.failed_at
    earlier = (
        _shortened(f) for f in gang.spec.failures if not f.pod or (f.pod, f.failed_at) != same
    )
    return gang.amended(
        last_failure=record, earlier_failures=[*earlier][: MOST_FAILURES - 1] or None
    )


def deactivated(gang: Gang, message: str, now: datetime) -> Gang:
    """A new Workload would get round Kueue's decision to stop this one, so the gang stays down."""
    record = Failure(
        reason=Reason.EVICTED_BY_KUEUE.value,
        message=message,
        attempt=gang.spec.attempt,
        at=now,
        streak=0,
        not_before=now,
        action="Fail",
    )
    earlier = [*map(_shortened, gang.spec.failures)][: MOST_FAILURES - 1] or None
    return gang.amended(
        halt=Halt.FAILED, setback=None, last_failure=record, earlier_failures=earlier
    )


def _shortened(failure: Failure) -> Failure:
    own = [node for node in failure.avoid or () if node == failure.node]
    return failure.model_copy(update={"avoid": own or None})


def place(clique: Clique, index: int) -> tuple[str, int | None]:
    """The key of a slot's clique, and its rank."""
    ranks = clique.spec.ranks
    return clique.key, ranks.first + index if ranks and index < ranks.count else None


def _place(failure: PodFailure) -> tuple[str | None, int | None]:
    return place(*failure.slot) if failure.slot else (None, None)


def _suspects(failure: PodFailure) -> set[str]:
    """A crash may be the node's doing, so the next pod tries another if one is free."""
    restarts = failure.is_stranded or not (failure.can_rejoin or failure.while_starting)
    is_crash = failure.cause == FailureCause.EXITED or (restarts and failure.exit)
    is_own = is_crash and not (failure.disruption or _is_the_programs(failure))
    return {*failure.bad_nodes, *([failure.node] if failure.node and is_own else ())}


def _is_the_programs(failure: PodFailure) -> bool:
    """Whether its last words blame a peer, or a rule says what its exit code means."""
    rule = failure.match.rule if failure.match else None
    is_named = rule and rule.exit_codes and rule.action != "Restart"
    return bool(is_named or blame.speaks_of_a_peer(failure.exit))


def _action(response: Response) -> Literal["Replace", "Restart", "Ignore", "Fail"]:
    if response.action == Action.RESTART:
        return "Restart" if response.charged else "Ignore"
    return "Replace" if response.action == Action.REPLACE else "Fail"
