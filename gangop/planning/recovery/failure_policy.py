"""What a failure costs a gang: a restart from its budget, and a backoff."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime, timedelta

from gangop.api.podgang import Cause, Failure, Halt
from gangop.backoff import Backoff
from gangop.planning.model import handovers
from gangop.planning.model.actions import Wait
from gangop.planning.model.workload import Clique, Gang, Replica

BACKOFF = Backoff(5, 300)
# A gang that has run for this long starts again from the first backoff.
CALM = timedelta(minutes=10)
MOST_AVOIDED = 200


def has_budget(gang: Gang) -> bool:
    most = gang.set_spec.recovery.max_restarts
    return most is None or (gang.spec.restarts or 0) < most


def fail(
    gang: Gang,
    why: Wait,
    now: datetime,
    *,
    part: Mapping[Clique, Iterable[int] | None] | None = None,
    whole_replica: bool = False,
    bad_nodes: Collection[str] = (),
    charged: bool = True,
) -> None:
    """Restarts the gang, or a part of it, or halts it if its budget is spent."""
    before, running = gang.spec.last_failure, gang.milestones.running
    if before and running and now - max(running, before.at) >= CALM:
        before = None
    streak = before.streak + 1 if before else 1
    avoid = dict.fromkeys([*((before.avoid if before else None) or ()), *sorted(bad_nodes)])
    gang.amend(
        setback=None,
        last_failure=Failure(
            reason=why.reason.value,
            message=why.message,
            attempt=gang.spec.attempt,
            at=now,
            streak=streak,
            not_before=now + BACKOFF.after(streak),
            avoid=list(avoid)[-MOST_AVOIDED:] or None,
        ),
    )
    if charged and not has_budget(gang):
        gang.amend(halt=Halt.FAILED)
        return
    if charged:
        gang.amend(restarts=(gang.spec.restarts or 0) + 1)
    if part is None:
        handovers.restart(gang, Cause.RESTART, now, whole_replica, avoid.keys())
    else:
        handovers.renew(gang, part, Cause.RESTART, now, avoid.keys())


def avoided(gang: Gang) -> set[str]:
    """Nodes, and domains as label=value, that its pods should take last."""
    spec = gang.spec
    found = set((spec.setback.avoid if spec.setback else None) or ())
    found.update(spec.vacated or ())
    if not gang.milestones.running or any(clique.handovers for clique in spec.cliques):
        for failure in (spec.last_failure, gang.base.spec.last_failure if gang.base else None):
            found.update((failure.avoid if failure else None) or ())
    return found


def is_on_trial(replica: Replica, wave: Sequence[Clique]) -> bool:
    """A bad revision must neither restart the pods beside it, nor use up their budget."""
    others = (c for gang in replica.gangs for c in gang.cliques if c not in wave)
    return any(map(handovers.rolling, wave)) and any(clique.released for clique in others)
