"""Asks the planner whether a change would give a gang its nodes, before the change is advised."""

from collections.abc import Callable, Sequence

from gangop.api.schema import Json
from gangop.api.status import DENIED, Reason
from gangop.reports import census, objects
from gangop.reports.findings import Case
from gangop.reports.objects import name_of, uid_of
from gangop.reports.scene import Changes, Scene

UNTRIED = "That should be enough, but it could not be checked from here."


def cures(
    case: Case, changes: Changes, also: Callable[[Scene], bool] = lambda after: True
) -> bool | None:
    """None if the planner cannot tell, as when another scheduler places the pods."""
    scene, gang = case.scene, case.gang
    if gang is None or scene.rehearse is None:
        return None
    lacking = len({*map(uid_of, census.waiting(case))} & {*map(uid_of, case.pods)})

    def is_placed(after: Scene) -> bool:
        status = next((each.status for each in after.gangs if each.name == gang.name), None)
        if status is None:
            return True
        enough = min(status.pods, gang.status.scheduled_pods + lacking)
        return status.scheduled_pods >= enough and (status.pods > 0 or bool(gang.spec.halt))

    if lacking and any(map(is_placed, scene.rehearse({}))):
        return None  # What keeps it waiting is something that a rehearsal does not see.
    after = None
    for after in scene.rehearse(changes):
        if is_placed(after) and also(after):
            return True
        if any(map(_is_released, after.pods(gang))):
            return None
    if after is None:
        return None
    reasons = [each.status.reason for each in after.gangs if each.name == gang.name]
    is_refused = after.status.reason == Reason.ROLLOUT_STALLED or any(r in DENIED for r in reasons)
    return False if is_refused else None


def _is_released(pod: Json) -> bool:
    """A rehearsal binds the pods that gangop places, so this one is left to a scheduler."""
    return objects.is_live(pod) and not (objects.node_of(pod) or objects.gates(pod))


def of_set(case: Case, **fields: object) -> Changes:
    return {("PodCliqueSet", case.scene.namespace, case.scene.name): fields}


def without(pods: Sequence[Json]) -> Changes:
    return {("Pod", pod["metadata"]["namespace"], name_of(pod)): None for pod in pods}


def binds_a_new_pod(before: Scene, after: Scene) -> bool:
    bound = {uid_of(pod) for pod in before.pods() if objects.node_of(pod)}
    return any(objects.node_of(pod) and uid_of(pod) not in bound for pod in after.pods())
