"""Makes a clique of a pod template."""

import copy
from collections.abc import Mapping

from gangop.api.schema import Json
from gangop.manifests.converting import schedulers
from gangop.manifests.converting.draft import Draft
from gangop.manifests.documents import Path, entries, walk

MARKS = ("labels", "annotations")


def of_template(draft: Draft, position: int, name: str, size: int, pod: Json, path: Path) -> Json:
    """`position` is the clique's in the set, and `path` the template's in the source."""
    pod = copy.deepcopy(pod)
    meta, spec = pod.get("metadata", {}), pod["spec"]
    draft.drop_hostname(spec, (*path, "spec"))
    schedulers.share_with_set(draft, pod, path)
    for key in ("finalizers", "ownerReferences"):
        if meta.get(key):
            draft.warn((*path, "metadata", key), "is dropped, as a clique cannot have any.")
    if tpu := next((at for at, _ in walk(pod, path) if at[-1] == "google.com/tpu"), None):
        draft.warn(tpu, "gets no TPU_WORKER_* variables from gangop. Set them yourself.")
    here = path_of(position)
    draft.origins |= {
        here: (*path, "metadata"),
        (*here, "name"): ("metadata", "name"),
        (*here, "spec", "podSpec"): (*path, "spec"),
    }
    marks = {key: meta[key] for key in MARKS if meta.get(key)}
    return {"name": name, **marks, "spec": {"replicas": size, "podSpec": spec}}


def path_of(position: int) -> Path:
    return "spec", "template", "cliques", position


def mark(clique: Json, part: str, marks: Mapping[str, str]) -> None:
    clique[part] = clique.get(part, {}) | dict(marks)
    clique["spec"] = clique.pop("spec")  # The long part reads best at the end.


def drop_marks(draft: Draft, meta: Json, path: Path, *prefixes: str) -> None:
    """Takes out the labels and annotations that only the old controller acted on."""
    for part in MARKS:
        for key in [key for key in meta.get(part, {}) if key.startswith(prefixes)]:
            del meta[part][key]
            draft.warn((*path, part, key), "is dropped, as it means nothing to gangop.")
        if meta.get(part) == {}:
            del meta[part]


def define(container: Json, variables: Mapping[str, str]) -> None:
    """These come first, so that the container's own can refer to them, and replace their like."""
    others = (each for _, each in entries(container, "env") if each["name"] not in variables)
    container["env"] = [*({"name": k, "value": v} for k, v in variables.items()), *others]
