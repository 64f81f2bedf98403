"""Old labels that stay on the pods, and selectors and fieldRefs that name those which cannot.

A label stays if it has one value for a whole clique. For an index, gangop has a label of its own.
"""

import re
from collections.abc import Iterator, Mapping, Sequence

from gangop.api.schema import Json
from gangop.manifests.converting.draft import Draft, PodLabels
from gangop.manifests.documents import Path, dig, entries, walk

FIELD_PATH = re.compile(r"metadata\.(labels|annotations)\['([^']+)'\]")
PREFIXES = ("jobset.sigs.k8s.io/", "training.kubeflow.org/", "disaggregatedset.x-k8s.io/")
# Those of the Jobs and StatefulSets that made the pods.
_OF_CHILDREN = (
    *("batch.kubernetes.io/", "job-name", "controller-uid", "controller-revision-hash"),
    *("apps.kubernetes.io/pod-index", "statefulset.kubernetes.io/"),
)
_LOST = "which some of the pods no longer have. Change it by hand."


def on_pods(body: Json) -> Iterator[str]:
    """The keys of the labels and annotations of a set's cliques that have kept old ones."""
    for _, clique in entries(body, "spec", "template", "cliques"):
        marks = (clique.get(part) for part in ("labels", "annotations"))
        keys = [key for each in marks if isinstance(each, dict) for key in each]
        if any(key.startswith(PREFIXES) for key in keys):
            yield from keys


def rewrite_field_references(
    draft: Draft,
    clique: Json,
    path: Path,
    moved: Mapping[str, str],
    computed: Mapping[str, str] | None = None,
) -> None:
    """`path` is the podSpec's in the source. `computed` has variables to read in a key's place."""
    for at, holder in walk(clique["spec"]["podSpec"], path):
        read = FIELD_PATH.fullmatch(str(dig(holder, "valueFrom", "fieldRef", "fieldPath")))
        if read and computed and read[2] in computed:
            del holder["valueFrom"]
            holder["value"] = f"$({computed[read[2]]})"
        if not (read := FIELD_PATH.fullmatch(str(dig(holder, "fieldPath")))):
            continue
        part, key = read.groups()
        if key in moved:
            holder["fieldPath"] = f"metadata.labels['{moved[key]}']"
        elif key.startswith((*PREFIXES, *_OF_CHILDREN)) and key not in clique.get(part, {}):
            if key in clique.get("annotations", {}):
                holder["fieldPath"] = f"metadata.annotations['{key}']"
            else:
                draft.warn((*at, "fieldPath"), f"reads {key}, {_LOST}")


def rewrite_selector(draft: Draft, selector: Json, path: Path, pods: Sequence[PodLabels]) -> None:
    known = {key for each in pods for key in (*each.fixed, *each.moved) if key.startswith(PREFIXES)}
    pairs = [(key, value) for key, value in selector.items() if isinstance(value, str)]
    meant = [
        each
        for each in pods
        if all(each.fixed.get(key, value) == value for key, value in pairs)
        if any(key in each.fixed or key in known.intersection(each.moved) for key, _ in pairs)
    ]
    for key, value in pairs:
        having = [each for each in meant if key in each.fixed or key in each.moved]
        labels = {each.moved.get(key, key) for each in having}
        if len(labels) == 1:
            selector[labels.pop()] = selector.pop(key)
        elif labels or key in known or (meant and key.startswith(_OF_CHILDREN)):
            draft.warn((*path, key), f"selects by {key}={value}, {_LOST}")


def name_lost(draft: Draft, selector: Json, path: Path, sets: Sequence[Draft]) -> None:
    """Warns of what a rewritten selector still asks of the old Jobs and StatefulSets."""
    terms: list[tuple[Path, str, object]] = [
        ((*path, "matchExpressions", index), str(each.get("key")), each.get("values"))
        for index, each in entries(selector, "matchExpressions")
    ]
    if path[-1] in ("selector", "matchLabels"):
        terms += (((*path, key), str(key), [value]) for key, value in selector.items())
    stems = tuple(f"{each.name}-" for each in sets)
    for at, key, values in terms:
        if not (sets and key.startswith(_OF_CHILDREN) and isinstance(values, list)):
            continue
        kept = {pods.fixed.get(key) for each in sets for pods in each.pod_labels}
        for value in map(str, values):
            if value not in kept and (value.isdigit() or value.startswith(stems)):
                draft.warn(at, f"selects by {key}={value}, {_LOST}")


def rewrite_expressions(draft: Draft, holder: Json, path: Path, pods: Sequence[PodLabels]) -> None:
    def renamed(key: object, at: Path) -> object:
        if not isinstance(key, str):
            return key
        prefix = key.partition("/")[0]
        kin = [each for each in pods if any(old.startswith(f"{prefix}/") for old in each.fixed)]
        labels = {key if key in each.fixed else each.moved.get(key) for each in kin}
        if len(labels) > 1 and any(key in each.moved for each in kin):
            draft.warn(at, f"selects by {key}, {_LOST}")
        return (labels.pop() if len(labels) == 1 else None) or key

    for index, expression in entries(holder, "matchExpressions"):
        if str(expression.get("key")).startswith(PREFIXES):
            expression["key"] = renamed(expression["key"], (*path, "matchExpressions", index))
    for part in ("matchLabelKeys", "mismatchLabelKeys"):
        if isinstance(keys := holder.get(part), list):
            holder[part] = [renamed(key, (*path, part)) for key in keys]
