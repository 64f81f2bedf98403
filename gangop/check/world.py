"""The objects that a rehearsal starts from, and how much of the cluster they show."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, field, replace

from gangop.api.schema import Json
from gangop.manifests.documents import dig
from gangop.placement.nodes import DRAINS

# The cache's name for the kind, the namespace and the name.
Key = tuple[str, str, str]
# The kinds that describe capacity. Without all of them, a node's devices are not known.
HARDWARE = ("Node", "ResourceSlice", "DeviceClass")
# The kinds that use up capacity.
LOAD = ("Pod", "PodGang", "ResourceClaim")
# The kinds that say where a claim's volume is, or can be.
STORAGE = ("PersistentVolumeClaim", "PersistentVolume", "StorageClass")
# How NVIDIA's driver marks what it makes for a ComputeDomain.
DOMAIN_LABEL = "resource.nvidia.com/computeDomain"
_PASSING_TAINTS = (*DRAINS, "node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")


def key_of(kind: str, body: Json) -> Key:
    return kind, body["metadata"].get("namespace", ""), body["metadata"]["name"]


@dataclass(frozen=True)
class World:
    objects: dict[Key, Json] = field(default_factory=dict)
    seen: frozenset[str] = frozenset()
    """Kinds that were listed in the whole cluster."""
    seen_nearby: frozenset[str] = frozenset()
    """Kinds that were listed at least in the sets' namespaces."""
    unserved: frozenset[str] = frozenset()
    """APIs that the cluster is known to lack."""
    coming: frozenset[Key] = frozenset()
    """The storage that the files define. What it will be bound to is not known."""
    grows: bool = False
    """Whether the cluster serves an API through which a gang can ask for nodes."""

    def has(self, kind: str) -> bool:
        return kind in self.seen or any(key[0] == kind for key in self.objects)

    def keeping(self, wanted: Callable[[str, Json], bool]) -> "World":
        return replace(self, objects={k: b for k, b in self.objects.items() if wanted(k[0], b)})

    def applying(self, bodies: Iterable[tuple[str, Json]]) -> "World":
        objects = dict(self.objects)
        for kind, body in bodies:
            key = key_of(kind, body)
            # Others refer to an object by its UID, which an update keeps.
            old = self.objects.get(key, {}).get("metadata", {})
            meta = {k: v for k, v in body["metadata"].items() if k != "uid"}
            objects[key] = body | {"metadata": meta | ({"uid": old["uid"]} if "uid" in old else {})}
        return replace(self, objects=objects)

    def without_sets(self, uids: set[str]) -> "World":
        """Their children go too, and their pods' claims and their domains' templates.

        The volume claims of their slots stay, as those decide where the pods can be.
        """
        objects, doomed = dict(self.objects), set(uids)
        for key, body in self.objects.items():
            if key[0] == STORAGE[0] and (owners := body["metadata"].get("ownerReferences")):
                others = {"ownerReferences": [each for each in owners if each["uid"] not in uids]}
                objects[key] = body | {"metadata": body["metadata"] | others}
        for _ in ("children", "grandchildren"):
            doomed |= {
                body["metadata"]["uid"]
                for key, body in objects.items()
                if any(o["uid"] in doomed for o in body["metadata"].get("ownerReferences", ()))
                or (key[0] != "Node" and dig(body, "metadata", "labels", DOMAIN_LABEL) in doomed)
            }
        kept = {key: body for key, body in objects.items() if body["metadata"]["uid"] not in doomed}
        return replace(self, objects=kept)

    def emptied(self) -> "World":
        """The best that waiting could bring: no pods, and every node back in service."""
        objects = {}
        for key, body in self.objects.items():
            if key[0] == "Node":
                taints = body.get("spec", {}).get("taints", ())
                lasting = [taint for taint in taints if taint["key"] not in _PASSING_TAINTS]
                body = body | {"spec": {"taints": lasting}}
            if key[0] not in LOAD:
                objects[key] = body
        return replace(self, objects=objects)
