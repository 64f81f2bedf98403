"""Rewrites what points at the old operators' pods and objects: selectors, fieldRefs, targets."""

import re
from collections.abc import Sequence

from gangop.api import crds, names
from gangop.api.schema import Json
from gangop.manifests import grove, lws
from gangop.manifests.documents import Path, dig, entries, walk
from gangop.manifests.draft import Draft

PART_OF = "app.kubernetes.io/part-of"
# Labels whose values stay the same.
LABELS = {
    "grove.io/podgang": names.GANG,
    "grove.io/podcliqueset-replica-index": names.SET_REPLICA,
    "grove.io/podgangset-replica-index": names.SET_REPLICA,
    "grove.io/podclique-pod-index": names.POD_INDEX,
    "grove.io/podcliquescalinggroup": names.SCALING_GROUP,
    "grove.io/podcliquescalinggroup-replica-index": names.GROUP_REPLICA,
    f"{lws.PREFIX}name": names.SET,
    f"{lws.PREFIX}group-index": names.SET_REPLICA,
    f"{lws.PREFIX}role": names.CLIQUE,
}
# Labels that tell the same pods apart, by other values.
_ALIKE = {
    "grove.io/pod-template-hash": names.REVISION,
    f"{lws.PREFIX}template-revision-hash": names.REVISION,
    f"{lws.PREFIX}group-key": names.GANG,
}
# Labels and annotations that a pod can read from its environment instead.
_VARIABLES = {
    "grove.io/podclique": "GANGOP_PCLQ_NAME",
    f"{lws.PREFIX}worker-index": "GANGOP_RANK",
    f"{lws.PREFIX}size": "GANGOP_WORLD_SIZE",
    f"{lws.PREFIX}leader-address": "GANGOP_LEADER_ADDRESS",
}
_FIELD_PATH = re.compile(r"metadata\.(?:labels|annotations)\['([^']+)'\]")
_KINDS = {
    **{("grove.io", kind): crds.SET.name for kind in grove.SETS},
    **{("grove.io", kind.name): kind.name for kind in (crds.CLIQUE, crds.SCALING_GROUP)},
    (lws.GROUP, lws.KIND): crds.SET.name,
}


class References:
    def __init__(self, grove_sets: Sequence[Json]) -> None:
        """Those sets give the meaning of labels whose values are generated names."""
        self._sets = grove_sets

    def rewrite(self, draft: Draft, *, is_set: bool) -> None:
        for path, value in walk(draft.body):
            if not (isinstance(value, dict) and path):
                continue
            # A Deployment's selector is for its own pods.
            if path[:2] == ("spec", "selector") and dig(draft.body, "spec", "template"):
                continue
            if path[-1] in ("selector", "matchLabels"):
                self._selector(draft, value, draft.origin(path))
            if str(path[-1]).lower().endswith("targetref"):
                _target(value)
            _expressions(value)
            if is_set:
                _field_reference(value)

    def _selector(self, draft: Draft, labels: Json, path: Path) -> None:
        for key, value in list(labels.items()):
            if not isinstance(value, str):
                continue
            if key == "grove.io/podgang" and self._is_scaled(value):
                draft.warn(
                    (*path, key),
                    "names a scaled gang. Add the group's minAvailable to its last number, as "
                    "gangop counts from the first group replica.",
                )
            if key == "app.kubernetes.io/component" and re.fullmatch("pcsg?-podclique", value):
                draft.warn((*path, key), f"is not set by gangop. Select by {names.CLIQUE}.")
            if new := self._equivalent(key, value):
                del labels[key]
                labels |= new

    def _equivalent(self, key: str, value: str) -> dict[str, str] | None:
        if key in LABELS:
            return {LABELS[key]: value}
        if (key, value) == (names.MANAGED_BY, "grove-operator"):
            return {key: names.MANAGER}
        if key == f"{lws.PREFIX}worker-index" and re.fullmatch("[0-9]{1,9}", value):
            worker = {names.CLIQUE: "worker", names.POD_INDEX: str(int(value) - 1)}
            return worker if int(value) else {names.CLIQUE: "leader"}
        if key in ("grove.io/podclique", "app.kubernetes.io/name"):
            return self._clique(value)
        return None

    def _clique(self, full_name: str) -> dict[str, str] | None:
        """Grove's label has <set>-<i>[-<group>-<j>]-<clique>, where gangop has one for each."""
        for body in self._sets:
            owner, template = body["metadata"]["name"], body["spec"]["template"]
            groups = entries(template, "podCliqueScalingGroups")
            homes = {name: g["name"] for _, g in groups for name in g["cliqueNames"]}
            for name in (clique["name"] for clique in template["cliques"]):
                middle = rf"{homes[name]}-(\d+)-" if name in homes else ""
                if match := re.fullmatch(rf"{owner}-(\d+)-{middle}{name}", full_name):
                    found = {names.SET: owner, names.SET_REPLICA: match[1], names.CLIQUE: name}
                    return found | ({names.GROUP_REPLICA: match[2]} if middle else {})
        return None

    def _is_scaled(self, gang: str) -> bool:
        bases = (rf"{body['metadata']['name']}-\d+" for body in self._sets)
        if any(re.fullmatch(base, gang) for base in bases):
            return False
        return bool(re.search(r"-\d+-.+-\d+$", gang))


def _target(reference: Json) -> None:
    group = str(reference.get("apiVersion")).partition("/")[0]
    if kind := _KINDS.get((group, str(reference.get("kind")))):
        reference |= {"apiVersion": names.API_VERSION, "kind": kind}


def _expressions(holder: Json) -> None:
    for _, expression in entries(holder, "matchExpressions"):
        key, values = str(expression.get("key")), expression.get("values")
        if key in LABELS or (key in _ALIKE and not values):
            expression["key"] = (LABELS | _ALIKE)[key]
        elif key == names.MANAGED_BY and isinstance(values, list):
            expression["values"] = [names.MANAGER if v == "grove-operator" else v for v in values]
        elif key == f"{lws.PREFIX}worker-index" and values == ["0"]:
            expression |= {"key": names.CLIQUE, "values": ["leader"]}
    for part in ("matchLabelKeys", "mismatchLabelKeys"):
        if isinstance(keys := holder.get(part), list):
            holder[part] = [(LABELS | _ALIKE).get(str(key), key) for key in keys]


def _field_reference(holder: Json) -> None:
    read = _FIELD_PATH.fullmatch(str(dig(holder, "valueFrom", "fieldRef", "fieldPath")))
    if read and read[1] in _VARIABLES:
        del holder["valueFrom"]
        holder["value"] = f"$({_VARIABLES[read[1]]})"
    read = _FIELD_PATH.fullmatch(str(holder.get("fieldPath")))
    if read and (label := (LABELS | _ALIKE).get(read[1])):
        holder["fieldPath"] = f"metadata.labels['{label}']"
