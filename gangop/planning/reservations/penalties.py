"""The backoff of a request whose holders came to nothing."""

from datetime import datetime

from gangop.planning import failures
from gangop.planning.reservations.steps import Outlook, Penalty, View


def add(
    key: str,
    message: str,
    node: str | None,
    outlook: Outlook,
    now: datetime,
    gave_back: bool = False,
) -> None:
    before = outlook.penalties.get(key)
    nodes = frozenset(filter(None, [node, *(before.nodes if before else ())]))
    if before and before.not_before > now:  # One mishap can take several passes to clear up.
        outlook.penalties[key] = before._replace(nodes=nodes)
    else:
        streak = before.streak + 1 if before else 1
        end = now + failures.BACKOFF.after(streak)
        outlook.penalties[key] = Penalty(message, streak, end, nodes, gave_back)
    outlook.has_passed(outlook.penalties[key].not_before, now)


def remembered(view: View, now: datetime) -> dict[str, Penalty]:
    waiting = {key for interest in view.interests.values() for key in interest.requests}
    return {
        key: penalty
        for key, penalty in view.penalties.items()
        if key in waiting or penalty.not_before + failures.CALM > now
    }
