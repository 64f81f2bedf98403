"""Which of a pod's volumes a rehearsal can judge, and the claims that the cluster would make."""

from collections.abc import Iterator, Mapping

from gangop.api.schema import Json
from gangop.check.world import STORAGE, Key, World
from gangop.manifests.documents import dig

_CLAIM, _VOLUME, _CLASS = STORAGE
_DEFAULT = "storageclass.kubernetes.io/is-default-class"


def is_known(world: World, namespace: str, volume: Json, made: Mapping[Key, Json]) -> bool:
    """`made` has the specs of the claims that the rehearsal has created for slots."""
    name, spec = dig(volume, "persistentVolumeClaim", "claimName"), _template(volume)
    if (_CLAIM, namespace, name) not in world.coming:
        spec = made.get((_CLAIM, namespace, name), spec)
    if name is None and spec is None:
        return True
    if _CLAIM not in world.seen_nearby or not world.seen >= {_VOLUME, _CLASS}:
        return False
    if spec is None:
        claim = world.objects.get((_CLAIM, namespace, name))
        if claim is None or claim["spec"].get("volumeName"):
            return claim is not None or (_CLAIM, namespace, name) not in world.coming
    if any(kind != _CLAIM for kind, _, _ in world.coming):
        return False
    if spec is None:
        return True
    # With immediate binding, where the volume will be is known only once the claim exists.
    class_name = _class_of(world, spec)
    found = world.objects.get((_CLASS, "", class_name))
    return found.get("volumeBindingMode") == "WaitForFirstConsumer" if found else bool(class_name)


def ephemeral_claims(world: World, pod: Json) -> Iterator[Json]:
    meta = pod["metadata"]
    for volume in pod["spec"].get("volumes") or ():
        if (spec := _template(volume)) is not None:
            made = {
                "namespace": meta["namespace"],
                "name": f"{meta['name']}-{volume['name']}",
                "ownerReferences": [{"uid": meta["uid"], "controller": True}],
            }
            yield {"kind": _CLAIM, "metadata": made, "spec": with_class(world, spec)}


def with_class(world: World, spec: Json) -> Json:
    """A claim's spec as the API server would store it."""
    return spec | {"storageClassName": _class_of(world, spec)}


def _template(volume: Json) -> Json | None:
    spec: Json | None = dig(volume, "ephemeral", "volumeClaimTemplate", "spec")
    return spec


def _class_of(world: World, spec: Json) -> str:
    """A claim that names no class gets the newest default one."""
    if (name := spec.get("storageClassName")) is not None:
        return str(name)
    classes = (body["metadata"] for key, body in world.objects.items() if key[0] == _CLASS)
    defaults = (meta for meta in classes if dig(meta, "annotations", _DEFAULT) == "true")
    return max(((m.get("creationTimestamp", ""), m["name"]) for m in defaults), default=("", ""))[1]
