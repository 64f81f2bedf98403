"""Whether a remedy would delete the volumes of a set's pods. If so, it gets no command."""

from collections.abc import Iterable

from gangop.reports.objects import name_of, uid_of
from gangop.reports.scene import Scene
from gangop.reports.words import listed

_POLICY = "persistentVolumeClaimRetentionPolicy"


def _deleting(scene: Scene, when: str, cliques: Iterable[str]) -> list[str]:
    parts = (scene.part("cliques", name) for name in cliques)
    with_claims = (each for each in parts if each.get("volumeClaimTemplates"))
    return [each["name"] for each in with_claims if (each.get(_POLICY) or {}).get(when) == "Delete"]


def if_deleted(scene: Scene) -> str:
    """A warning to follow the advice to delete the set, or nothing if its volumes would stay."""
    everyone = (each["name"] for each in scene.template["cliques"])
    wait = "until the claims have lost their ownerReferences"
    if cliques := _deleting(scene, "whenDeleted", everyone):
        return (
            f" Deleting the set also deletes the volumes of {listed(cliques)}. To keep them, first "
            f"set {_POLICY}.whenDeleted to Retain, and wait {wait}."
        )
    owned = [
        name_of(claim)
        for claim in scene.all("PersistentVolumeClaim")
        if any(
            o["uid"] == uid_of(scene.owner) for o in claim["metadata"].get("ownerReferences", ())
        )
    ]
    if owned:
        return (
            f" Deleting the set now also deletes {listed(owned)}. To keep that data, wait {wait}."
        )
    return ""


def if_scaled_in(scene: Scene, cliques: Iterable[str]) -> str:
    """A warning to follow the advice to remove pods of these cliques, or nothing."""
    if not (found := _deleting(scene, "whenScaled", cliques)):
        return ""
    return (
        f" That deletes the volumes of the pods of {listed(found)} that go. To keep them, first "
        f"set {_POLICY}.whenScaled to Retain."
    )
