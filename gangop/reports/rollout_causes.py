"""Waits that a rollout has caused, and the ways back and forward."""

from collections.abc import Iterable, Iterator

from gangop.api.podgang import Cause, Halt
from gangop.api.status import DENIED, FLEETING, Reason
from gangop.reports import objects, rehearsals, revisions
from gangop.reports.findings import Case, Findings, Rank, Remedy, advice, fix, look
from gangop.reports.scene import Gang, Scene

# No revision is to blame for these.
_UNRELATED = (
    *(*FLEETING, Reason.WAITING_FOR_TERMINATION, Reason.WAITING_FOR_PREEMPTION),
    Reason.EVICTED_BY_KUEUE,
    *(Reason.SUSPENDED, Reason.WAITING_FOR_SPARES, Reason.WRITE_FAILED, Reason.NAME_CONFLICT),
)


def _stable(scene: Scene) -> str | None:
    """The revision to go back to, if the set has run on another than the current one."""
    stable = scene.status.stable_revision
    return None if stable == scene.status.revision or scene.status.finished_at else stable


def began_with_it(case: Case) -> bool:
    """Whether the pods that the gang waits for are the rollout's."""
    gang, rollout = case.gang, case.scene.status.rollout
    if not (gang and _stable(case.scene)):
        return False
    if gang.spec.halt:  # It has no pods to replace, so the rollout counts as done.
        return gang.spec.halt == Halt.FAILED
    if not (rollout and rollout.started_at):
        return False
    unready = [pod for pod in case.pods if objects.is_live(pod) and not objects.is_ready(pod)]
    if any(case.scene.is_down(objects.node_of(pod)) for pod in unready):
        return False
    given = (each for clique in gang.spec.cliques for each in (clique.handovers or {}).values())
    began = rollout.started_at.replace(microsecond=0)  # As the API server dates a pod.
    is_replacing = any(each.cause != Cause.RESTART for each in given)
    return is_replacing or any(objects.created(pod) >= began for pod in unready)


def undo(case: Case) -> Findings:
    """For the wait of any gang."""
    scene, reason = case.scene, case.gang.status.reason if case.gang else None
    if not (stable := _stable(scene)) or reason in (None, *_UNRELATED):
        return
    if reason not in DENIED:
        if began_with_it(case):
            yield _go_back(case, stable, "If the new revision is at fault, go", Rank.FIRST)
        return
    pinned = scene.strategy | {"rollbackTo": stable, "paused": False}
    verdict = rehearsals.cures(case, rehearsals.of_set(case, updateStrategy=pinned))
    if verdict or (verdict is None and began_with_it(case)):
        yield _go_back(case, stable, "Go", Rank.CURE)


def _go_back(case: Case, stable: str, start: str, rank: Rank) -> Remedy:
    text = f"{start} back to {stable}, the last revision that ran"
    known = (each for each in revisions.history(case.scene) if each.name == stable)
    if not all(revisions.has_the_same_cliques(case.scene, each) for each in known):
        return advice(f"{text}, by applying the template that it had.", rank=rank)
    commands = [case.gangop("rollout", "undo", f"--to-revision={stable}")]
    commands += [case.gangop("rollout", "resume")] if case.scene.strategy.get("paused") else []
    return fix(f"{text}.", *commands, rank=rank)


def _has_had_nodes(scene: Scene, gang: Gang) -> bool:
    """Whether it is of a default surge that has been bound once."""
    own = {scene.name if c.surge == "SetReplica" else c.group or c.name for c in gang.spec.cliques}
    return bool(scene.status.rollout and own.intersection(scene.status.rollout.surged or ()))


def is_dispensable(scene: Scene, gang: Gang) -> bool:
    """Whether it is a default surge with no room, which the rollout can do without."""
    has_budget = scene.strategy.keys() & {"maxSurge", "maxUnavailable"}
    is_waiting = gang.spec.is_surge and gang.status.reason in DENIED
    return is_waiting and not (has_budget or _has_had_nodes(scene, gang))


def of_dispensable(case: Case) -> Findings:
    yield "It is an extra copy for the update, and takes only free nodes."
    if case.scene.status.rollout and case.scene.status.rollout.in_place_at:
        yield advice("To wait for nodes and have no outage, set maxSurge: 1 and maxUnavailable: 0.")
    else:
        yield advice("Leave this gang to wait. It gets the nodes that the set's other pods free.")


def without_surge(case: Case) -> Findings:
    """For a gang that lacks capacity, on nodes that are large enough for its pods."""
    scene = case.scene
    by_default = case.gang and _has_had_nodes(scene, case.gang)
    is_asked_for = scene.strategy.get("maxSurge") not in (None, 0, "0%")
    if not (began_with_it(case) and (by_default or is_asked_for)):
        return
    fields = {"maxSurge": 0}
    if scene.strategy.get("maxUnavailable") in (None, 0, "0%"):
        fields["maxUnavailable"] = 1
    changes = rehearsals.of_set(case, updateStrategy=scene.strategy | fields)
    verdict = rehearsals.cures(
        case, changes, lambda after: rehearsals.binds_a_new_pod(scene, after)
    )
    if verdict is not False:
        text = (
            "Roll out with no surge, so that new pods take the nodes of the old ones. "
            "Each replica is then down while it is replaced."
        )
        patch = case.patch("pcs", scene.name, {"updateStrategy": fields})
        yield fix(text if verdict else f"{text} {rehearsals.UNTRIED}", patch)


def stalled(case: Case) -> Findings:
    if stable := _stable(case.scene):
        yield _go_back(case, stable, "Go", Rank.FIRST)
    yield advice("To go forward, remove the cause above, or apply a corrected template.")


def rolling(case: Case) -> Findings:
    yield advice("Nothing is needed while it makes progress.")
    yield look("Follow the rollout.", case.gangop("rollout", "status"))


def pin(case: Case, remedies: Iterable[Remedy]) -> Iterator[str]:
    """A note, unless one of the remedies releases the set already."""
    pinned, release = (
        case.scene.strategy.get("rollbackTo"),
        case.gangop("rollout", "undo", "--clear"),
    )
    is_said = any(release in each.commands for each in remedies)
    if pinned and not (is_said or case.scene.status.finished_at):
        yield f"It is pinned to {pinned}, so edits to its pods wait. `{release}` releases it."


def paused(case: Case) -> Findings:
    scene = case.scene
    if pinned := scene.strategy.get("rollbackTo"):
        yield f"The set has been rolled back to {pinned}, and stays there."
    if any(began_with_it(Case(scene, gang)) for gang in scene.gangs if gang.status.reason):
        yield advice("Resume the rollout once the pods that it has already replaced are ready.")
    elif scene.strategy.get("paused"):
        yield fix("Let the rollout go on.", case.gangop("rollout", "resume"))
    elif pinned:
        yield fix("Roll out the new template.", case.gangop("rollout", "undo", "--clear"))
