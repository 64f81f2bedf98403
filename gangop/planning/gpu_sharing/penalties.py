"""The backoff of a request whose holders came to nothing."""

from datetime import datetime, timedelta

from gangop.backoff import Backoff
from gangop.planning.gpu_sharing.passes import Penalty, ReservationPlan, ReservationSnapshot

BACKOFF = Backoff(5, 300)
FORGET_AFTER = timedelta(minutes=10)


def add(
    key: str,
    message: str,
    node: str | None,
    plan: ReservationPlan,
    now: datetime,
    gave_back: bool = False,
) -> None:
    before = plan.penalties.get(key)
    nodes = frozenset(filter(None, [node, *(before.nodes if before else ())]))
    if before and before.not_before > now:  # One mishap can take several passes to clear up.
        plan.penalties[key] = before._replace(nodes=nodes)
    else:
        streak = before.streak + 1 if before else 1
        end = now + BACKOFF.after(streak)
        plan.penalties[key] = Penalty(message, streak, end, nodes, gave_back)
    plan.has_passed(plan.penalties[key].not_before, now)


def remembered(snapshot: ReservationSnapshot, now: datetime) -> dict[str, Penalty]:
    waiting = {key for interest in snapshot.interests.values() for key in interest.requests}
    return {
        key: penalty
        for key, penalty in snapshot.penalties.items()
        if key in waiting or penalty.not_before + FORGET_AFTER > now
    }
