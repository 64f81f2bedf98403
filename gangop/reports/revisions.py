"""A set's revisions, and where its rollout stands."""

from typing import Literal, NamedTuple

from gangop.api.schema import Json, Model
from gangop.api.status import Reason
from gangop.reports.objects import name_of
from gangop.reports.scene import Scene

RESTARTED_AT = "kubectl.kubernetes.io/restartedAt"
_NO_PROGRESS = Reason.INVALID_SPEC, Reason.ROLLOUT_STALLED, Reason.ROLLOUT_PAUSED, "OnDelete"


class Revision(Model):
    revision: int
    name: str
    created: str
    roles: list[str]
    """Any of current, stable and pinned."""
    images: list[str]
    changes: list[str]
    """What differs from the revision before it."""


def history(scene: Scene) -> list[Revision]:
    """Oldest first."""
    roles = {
        "current": scene.status.revision,
        "stable": scene.status.stable_revision,
        "pinned": scene.strategy.get("rollbackTo"),
    }
    found, before = [], None
    for each in sorted(scene.children("ControllerRevision"), key=lambda raw: raw["revision"]):
        data = each.get("data") or {}
        pods = (clique["spec"]["podSpec"] for clique in data.get("cliques", ()))
        images = (c.get("image", "") for pod in pods for c in pod.get("containers", ()))
        revision = Revision(
            revision=each["revision"],
            name=name_of(each),
            created=each["metadata"]["creationTimestamp"],
            roles=[role for role, name in roles.items() if name == name_of(each)],
            images=list(dict.fromkeys(images)),
            changes=[] if before is None else _changes(before, data, ""),
        )
        found.append(revision)
        before = data
    return found


def _changes(old: object, new: object, path: str) -> list[str]:
    if old == new:
        return []
    before, after = _fields(old), _fields(new)
    if before is None or after is None:
        return [path]
    skipped = "cliques", "spec", "podSpec", "containers"
    changes = []
    for key in before | after:
        inner = path if key in skipped else f"{path}.{key}".lstrip(".")
        changes += _changes(before.get(key), after.get(key), inner)
    return changes


def _fields(value: object) -> Json | None:
    if isinstance(value, list) and all(isinstance(v, dict) and "name" in v for v in value):
        return {each["name"]: each for each in value}
    return value if isinstance(value, dict) else {} if value is None else None


def previous(scene: Scene) -> Revision | None:
    """The last that ran, where that is not the current one. Otherwise the one before."""
    others = [each for each in history(scene) if "current" not in each.roles]
    return next((e for e in others if "stable" in e.roles), others[-1] if others else None)


def has_the_same_cliques(scene: Scene, revision: Revision) -> bool:
    """Only such a revision can stand in for the template."""
    stored = (
        each for each in scene.children("ControllerRevision") if name_of(each) == revision.name
    )
    theirs = {c["name"] for each in stored for c in (each.get("data") or {}).get("cliques", ())}
    return theirs == {clique["name"] for clique in scene.template["cliques"]}


def restart_patch(scene: Scene) -> list[Json]:
    """It fails if the spec has changed since it was read."""
    meta, keys = scene.owner["metadata"], ("uid", "generation")
    patch = [{"op": "test", "path": f"/metadata/{key}", "value": meta[key]} for key in keys]
    for position, clique in enumerate(scene.template["cliques"]):
        value = (clique.get("annotations") or {}) | {RESTARTED_AT: scene.now.isoformat()}
        path = f"/spec/template/cliques/{position}/annotations"
        patch.append({"op": "add", "path": path, "value": value})
    return patch


class Progress(NamedTuple):
    state: Literal["Done", "Progressing", "Blocked"]
    message: str


def progress(scene: Scene) -> Progress:
    updated, ready = scene.condition("Updated"), scene.condition("Ready")
    if not (scene.is_current and updated and ready):
        return Progress("Progressing", "Waiting for the operator to see the spec.")
    if (failed := scene.condition("Failed")) and scene.holds("Failed"):
        return Progress("Blocked", f"{failed.reason}: {failed.message}")
    if scene.holds("Complete") or (scene.holds("Updated") and scene.holds("Ready")):
        return Progress("Done", f"Rolled out. {updated.message}")
    behind = ready if scene.holds("Updated") else updated
    blocked = behind.reason in _NO_PROGRESS or scene.spec.get("suspend")
    return Progress("Blocked" if blocked else "Progressing", f"{behind.reason}: {behind.message}")
