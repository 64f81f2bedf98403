"""Rewrites what points at the old operators' pods and objects: selectors, fieldRefs, targets."""

import re
from collections.abc import Sequence

from gangop.api import crds, names
from gangop.api.schema import Json
from gangop.manifests.converting import disaggregated, grove, kept_labels, lws, lws_groups
from gangop.manifests.converting.draft import Draft
from gangop.manifests.documents import Path, dig, entries, walk

PART_OF = "app.kubernetes.io/part-of"
# Labels whose values stay the same.
LABELS = {
    "grove.io/podgang": names.GANG,
    "grove.io/podcliqueset-replica-index": names.SET_REPLICA,
    "grove.io/podgangset-replica-index": names.SET_REPLICA,
    "grove.io/podclique-pod-index": names.POD_INDEX,
    "grove.io/podcliquescalinggroup": names.SCALING_GROUP,
    "grove.io/podcliquescalinggroup-replica-index": names.GROUP_REPLICA,
    f"{lws_groups.PREFIX}name": names.SET,
    f"{lws_groups.PREFIX}group-index": names.SET_REPLICA,
    f"{lws_groups.PREFIX}role": names.CLIQUE,
}
# Labels that tell the same pods apart, by other values.
_ALIKE = {
    "grove.io/pod-template-hash": names.REVISION,
    f"{lws_groups.PREFIX}template-revision-hash": names.REVISION,
    f"{lws_groups.PREFIX}group-key": names.GANG,
}
# Labels and annotations that a pod can read from its environment instead.
_VARIABLES = {
    "grove.io/podclique": "GANGOP_PCLQ_NAME",
    f"{lws_groups.PREFIX}worker-index": "GANGOP_RANK",
    f"{lws_groups.PREFIX}size": "GANGOP_WORLD_SIZE",
    f"{lws_groups.PREFIX}leader-address": "GANGOP_LEADER_ADDRESS",
}
_EXPRESSIONS = {"matchExpressions", "matchLabelKeys", "mismatchLabelKeys"}
_KINDS = {
    **{("grove.io", kind): crds.SET.name for kind in grove.SETS},
    **{("grove.io", kind.name): kind.name for kind in (crds.CLIQUE, crds.SCALING_GROUP)},
    (lws.GROUP, lws.KIND): crds.SET.name,
}


class References:
    def __init__(self, sets: Sequence[Draft]) -> None:
        """Those sets give the meaning of labels whose values are generated names."""
        self._sets = [each.body for each in sets if each.source.group in grove.GROUPS]
        self._others = [each for each in sets if each.source.group not in grove.GROUPS]
        self._pods = [pods for each in sets for pods in each.pod_labels]
        self._equivalents = {k: v for each in sets for k, v in each.equivalents.items()}
        self._targets = {k: v for each in sets for k, v in each.scale_targets.items()}
        # The groups of a DisaggregatedSet have LeaderWorkerSet's labels, but in other cliques.
        has_roles = any(lws_groups.GROUP_INDEX in pods.moved for pods in self._pods)
        self._only_roles = has_roles and not any(each.source.group == lws.GROUP for each in sets)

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
                self._target(value)
            kept_labels.rewrite_expressions(draft, value, draft.origin(path), self._pods)
            if not _EXPRESSIONS.isdisjoint(value) and not self._is_for_roles(value):
                _expressions(value)
            kept_labels.name_lost(draft, value, draft.origin(path), self._others)
            if is_set:
                _field_reference(value)

    def _is_for_roles(self, selector: Json) -> bool:
        return self._only_roles or f"{disaggregated.GROUP}/" in str(selector)

    def _target(self, reference: Json) -> None:
        group = str(reference.get("apiVersion")).partition("/")[0]
        kind, name = str(reference.get("kind")), str(reference.get("name"))
        if new := self._targets.get((kind, name)):
            reference |= {"apiVersion": names.API_VERSION, "kind": new[0], "name": new[1]}
        elif (group, kind) in _KINDS:
            reference |= {"apiVersion": names.API_VERSION, "kind": _KINDS[group, kind]}

    def _selector(self, draft: Draft, labels: Json, path: Path) -> None:
        is_for_roles = self._is_for_roles(labels)
        if is_for_roles or f"{lws_groups.PREFIX}name" not in labels:
            kept_labels.rewrite_selector(draft, labels, path, self._pods)
        for key, value in list(labels.items()):
            if not isinstance(value, str):
                continue
            if is_for_roles and key.startswith(lws_groups.PREFIX):
                if key.endswith("/worker-index") and value != "0":
                    draft.warn((*path, key), f"stays only on leaders. Select by {names.CLIQUE}.")
                continue
            if key == "grove.io/podgang" and self._is_scaled(value):
                draft.warn(
                    (*path, key),
                    "names a scaled gang. Add the group's minAvailable to its last number, as "
                    "gangop counts from the first group replica.",
                )
            if key == "app.kubernetes.io/component" and re.fullmatch("pcsg?-podclique", value):
                draft.warn((*path, key), f"is not set by gangop. Select by {names.CLIQUE}.")
            if new := self._equivalents.get((key, value)) or self._equivalent(key, value):
                del labels[key]
                labels |= new

    def _equivalent(self, key: str, value: str) -> dict[str, str] | None:
        if key in LABELS:
            return {LABELS[key]: value}
        if (key, value) == (names.MANAGED_BY, "grove-operator"):
            return {key: names.MANAGER}
        if key == f"{lws_groups.PREFIX}worker-index" and re.fullmatch("[0-9]{1,9}", value):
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


def _expressions(holder: Json) -> None:
    for _, expression in entries(holder, "matchExpressions"):
        key, values = str(expression.get("key")), expression.get("values")
        if key in LABELS or (key in _ALIKE and not values):
            expression["key"] = (LABELS | _ALIKE)[key]
        elif key == names.MANAGED_BY and isinstance(values, list):
            expression["values"] = [names.MANAGER if v == "grove-operator" else v for v in values]
        elif key == f"{lws_groups.PREFIX}worker-index" and values == ["0"]:
            expression |= {"key": names.CLIQUE, "values": ["leader"]}
    for part in ("matchLabelKeys", "mismatchLabelKeys"):
        if isinstance(keys := holder.get(part), list):
            holder[part] = [(LABELS | _ALIKE).get(str(key), key) for key in keys]


def _field_reference(holder: Json) -> None:
    read = kept_labels.FIELD_PATH.fullmatch(str(dig(holder, "valueFrom", "fieldRef", "fieldPath")))
    if read and read[2] in _VARIABLES:
        del holder["valueFrom"]
        holder["value"] = f"$({_VARIABLES[read[2]]})"
    read = kept_labels.FIELD_PATH.fullmatch(str(holder.get("fieldPath")))
    if read and (label := (LABELS | _ALIKE).get(read[2])):
        holder["fieldPath"] = f"metadata.labels['{label}']"
