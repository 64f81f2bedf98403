"""Brings the labels and annotations of queues and gang schedulers to the set's metadata."""

from gangop.api.schema import Json
from gangop.manifests.converting.draft import Draft
from gangop.manifests.documents import Path, dig

KUEUE_QUEUE = "kueue.x-k8s.io/queue-name"
VOLCANO_QUEUE = "scheduling.volcano.sh/queue-name"
_KAI_QUEUE = "kai.scheduler/queue"
_DOMAINS = (".volcano.sh", ".kai.scheduler", ".kueue.x-k8s.io", ".scheduling.x-k8s.io")
# A pod's other marks, such as its share of a GPU, may differ from those of its peers.
_OF_THE_WORKLOAD = (
    *(KUEUE_QUEUE, "kueue.x-k8s.io/priority-class"),
    *(VOLCANO_QUEUE, _KAI_QUEUE),
)
# These join a pod to a group that someone else has made.
_MEMBERSHIP = (
    *("scheduling.k8s.io/group-name", "scheduling.volcano.sh/group-name"),
    *("scheduling.x-k8s.io/pod-group", "pod-group-name", "kai.scheduler/subgroup-name"),
    *("kueue.x-k8s.io/pod-group-name", "kueue.x-k8s.io/pod-group-total-count"),
    "kueue.x-k8s.io/prebuilt-workload-name",
)
_PARTS = ("labels", "annotations")
_OWN_GROUP = "is dropped, as gangop makes a group for each gang."


def leave_groups(draft: Draft, meta: Json, path: Path) -> None:
    for part in _PARTS:
        for key in [key for key in meta.get(part, {}) if key in _MEMBERSHIP]:
            del meta[part][key]
            draft.warn((*path, part, key), f"{_OWN_GROUP} Name its queue on the set.")


def share_with_set(draft: Draft, pod: Json, at: Path) -> None:
    """For a pod template, which keeps its marks."""
    for key in ("schedulingGroup", "workloadRef"):
        if pod["spec"].pop(key, None):
            draft.warn((*at, "spec", key), f"{_OWN_GROUP} Its policies do not carry over.")
    meta, path = pod.get("metadata", {}), (*at, "metadata")
    leave_groups(draft, meta, path)
    for part in _PARTS:
        for key in [key for key in meta.get(part, {}) if key in _OF_THE_WORKLOAD]:
            meta[part][key] = put_on_set(draft, part, key, meta[part][key], (*path, part, key))


def move_to_set(draft: Draft, meta: Json, path: Path, gone: str) -> None:
    """For the metadata of an object between the workload and its pods, which `gone` names."""
    leave_groups(draft, meta, path)
    for part in _PARTS:
        for key, value in meta.get(part, {}).items():
            if "/" in key and f".{key.partition('/')[0]}".endswith(_DOMAINS):
                put_on_set(draft, part, key, value, (*path, part, key))
            else:
                words = f"is dropped, as gangop makes no {gone}. Move it to the pod template."
                draft.warn((*path, part, key), words)


def put_on_set(draft: Draft, part: str, key: str, value: str, path: Path) -> str:
    """Returns the value that holds."""
    first: str = draft.body["metadata"].setdefault(part, {}).setdefault(key, value)
    if first != value:
        draft.warn(path, f"gives way to {first}, as a set has one {key} for all its pods.")
    return first


def suspension(draft: Draft, is_suspended: bool, path: Path) -> Json:
    """Kueue resumes a job only if the job itself names a queue."""
    if is_suspended and dig(draft.source.body, "metadata", "labels", KUEUE_QUEUE):
        draft.note(path, "is left out. Kueue would have lifted it, and now holds the pods instead.")
        return {}
    return {"suspend": True} if is_suspended else {}


def for_kai(draft: Draft, cliques: list[Json]) -> Json:
    """Fields of the set's template. KAI takes a workload's priority from a label with no prefix."""
    if chosen(cliques) != "kai-scheduler":
        return {}
    meta = draft.body["metadata"]
    if not any(meta.get(part, {}).get(_KAI_QUEUE) for part in _PARTS):
        draft.warn(("metadata", "labels"), f"needs {_KAI_QUEUE}, as gangop has no default: add it.")
    name = meta.get("labels", {}).get("priorityClassName")
    return {"priorityClassName": name} if name else {}


def chosen(cliques: list[Json]) -> str | None:
    return next(filter(None, (c["spec"]["podSpec"].get("schedulerName") for c in cliques)), None)
