"""LeaderWorkerSet. Each of its groups becomes a set replica, with a leader and a worker clique."""

import copy
from typing import Any

from gangop.api import crds, names
from gangop.api.schema import Json
from gangop.api.topology import BUILT_IN_LEVELS
from gangop.manifests.documents import Path, dig, entries, walk
from gangop.manifests.draft import Draft
from gangop.manifests.structure import flaws

GROUP = "leaderworkerset.x-k8s.io"
KIND = "LeaderWorkerSet"
PREFIX = "leaderworkerset.sigs.k8s.io/"
_GROUP_TEMPLATE: Path = ("spec", "leaderWorkerTemplate")
_ROLLING: Path = ("spec", "rolloutStrategy", "rollingUpdateConfiguration")


def _object(*required: str, **properties: Json) -> Json:
    return {"type": "object", "may-grow": True, "required": required, "properties": properties}


def _choice(*values: str) -> Json:
    return {"type": "string", "enum": values, "default": values[0]}


_ANY = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
_TEXTS = {"type": "object", "additionalProperties": {"type": "string"}}
_METADATA = _object(labels=_TEXTS, annotations=_TEXTS) | {"additionalProperties": {"any": True}}
_POD = _object("spec", metadata=_METADATA, spec=_ANY)
_AMOUNT = {"x-kubernetes-int-or-string": True}
_ROLLING_UPDATE = _object(partition={"type": "integer"}, maxUnavailable=_AMOUNT, maxSurge=_AMOUNT)
_RESTARTS = _choice("RecreateGroupOnPodRestart", "RecreateGroupAfterStart", "None", "Default")
_HEAD: Json = {"apiVersion": {}, "kind": {}, "metadata": _METADATA}
_CLAIM = _object("metadata", "spec", **_HEAD, spec=_ANY, status={})
_SPEC = _object(
    "leaderWorkerTemplate",
    replicas={"type": "integer", "minimum": 0, "default": 1},
    startupPolicy=_choice("LeaderCreated", "LeaderReady"),
    groupIdentity=_choice("Ordinal", "Hash"),
    networkConfig=_object(subdomainPolicy=_choice("Shared", "UniquePerReplica")),
    rolloutStrategy=_object(
        type=_choice("RollingUpdate"), rollingUpdateConfiguration=_ROLLING_UPDATE
    ),
    leaderWorkerTemplate=_object(
        "workerTemplate",
        size={"type": "integer", "minimum": 1, "default": 1},
        restartPolicy=_RESTARTS,
        leaderTemplate=_POD,
        workerTemplate=_POD,
        subGroupPolicy=_ANY,
        volumeClaimTemplates={"type": "array", "items": _CLAIM},
        persistentVolumeClaimRetentionPolicy=_ANY,
    ),
)
_SCHEMA = _object("metadata", "spec", **_HEAD, spec=_SPEC)


def convert(draft: Draft) -> bool:
    """Returns whether it had a shape that can be converted."""
    draft.drop_server_fields()
    found = flaws(draft.body, _SCHEMA)
    for flaw in found:
        if flaw.certain:
            draft.fail(flaw.path, flaw.message)
        else:
            draft.warn(flaw.path, "is dropped, as convert does not know it.")
    if any(flaw.certain for flaw in found):
        return False
    meta, old = draft.body["metadata"], draft.body["spec"]
    group = old["leaderWorkerTemplate"]
    template = _topology(draft, meta)
    _drop_own_keys(draft, meta, ("metadata",))
    if old["startupPolicy"] == "LeaderReady" and group["size"] > 1:
        template["cliqueStartupType"] = "CliqueStartupTypeInOrder"
    if group["restartPolicy"].startswith("Recreate"):
        template["recovery"] = {"onMemberLoss": "RestartGang"}
    leader = "leaderTemplate" if "leaderTemplate" in group else "workerTemplate"
    roles = [("leader", leader, 1), ("worker", "workerTemplate", group["size"] - 1)]
    cliques = [_clique(draft, group, index, *role) for index, role in enumerate(roles) if role[2]]
    template["cliques"] = cliques
    spec = {"replicas": old["replicas"], **_strategy(draft, old), "template": template}
    _losses(draft, old)
    head = {"apiVersion": names.API_VERSION, "kind": crds.SET.name}
    draft.body = head | {"metadata": meta, "spec": spec}
    return True


def _clique(draft: Draft, group: Json, index: int, name: str, source: str, size: int) -> Json:
    pod, path = copy.deepcopy(group[source]), (*_GROUP_TEMPLATE, source)
    meta, spec = pod.get("metadata", {}), pod["spec"]
    _drop_own_keys(draft, meta, (*path, "metadata"))
    draft.drop_hostname(spec, (*path, "spec"))
    for _, claim in entries(group, "volumeClaimTemplates"):
        title = claim["metadata"].get("name")
        marks = {k: v for k, v in claim["metadata"].items() if k in ("labels", "annotations")}
        made = ({"metadata": marks} if marks else {}) | {"spec": copy.deepcopy(claim["spec"])}
        if any(p[-1:] == ("name",) and "volumeMounts" in p and v == title for p, v in walk(spec)):
            others = [each for _, each in entries(spec, "volumes") if each.get("name") != title]
            spec["volumes"] = [*others, {"name": title, "ephemeral": {"volumeClaimTemplate": made}}]
    here: Path = ("spec", "template", "cliques", index)
    draft.origins |= {
        here: (*path, "metadata"),
        (*here, "name"): ("metadata", "name"),
        (*here, "spec", "replicas"): (*_GROUP_TEMPLATE, "size"),
        (*here, "spec", "podSpec"): (*path, "spec"),
    }
    marks = {key: meta[key] for key in ("labels", "annotations") if meta.get(key)}
    return {"name": name, **marks, "spec": {"replicas": size, "podSpec": spec}}


def _strategy(draft: Draft, old: Json) -> Json:
    rolling: dict[str, Any] = dig(old, *map(str, _ROLLING[1:])) or {}
    draft.origins["spec", "updateStrategy"] = _ROLLING
    if rolling.get("partition"):
        draft.warn(
            (*_ROLLING, "partition"),
            "is dropped, so a change reaches every replica. updateStrategy.paused holds a rollout.",
        )
    budget = {key: rolling[key] for key in ("maxUnavailable", "maxSurge") if key in rolling}
    return {"updateStrategy": budget} if budget else {}


def _topology(draft: Draft, meta: Json) -> Json:
    key = f"{PREFIX}exclusive-topology"
    if not (label := meta.get("annotations", {}).pop(key, None)):
        return {}
    level = next((name for name, each in BUILT_IN_LEVELS.items() if each == label), None)
    named = {}
    if level is None:
        # It is cluster-wide, so it is named after the label, and any set may share it.
        title = "".join(c if c.isalnum() or c == "." else "-" for c in label.lower())
        level, named = "exclusive", {"topologyName": title}
        head = {"apiVersion": names.API_VERSION, "kind": crds.TOPOLOGY.name}
        levels = [{"domain": level, "key": label}]
        draft.extra_objects.append(head | {"metadata": {"name": title}, "spec": {"levels": levels}})
    draft.warn(
        ("metadata", "annotations", key),
        "becomes pack and spread. Each replica gets a domain apart from the set's others, but "
        "other workloads may use it too.",
    )
    return {"topologyConstraint": named | {k: {"required": level} for k in ("pack", "spread")}}


def _drop_own_keys(draft: Draft, meta: Json, path: Path) -> None:
    for part in ("labels", "annotations"):
        for key in [key for key in meta.get(part, {}) if key.startswith(PREFIX)]:
            del meta[part][key]
            # RestartGang always waits until every rank has started.
            if not key.endswith("recreate-group-after-start"):
                draft.warn((*path, part, key), "is dropped, as it means nothing to gangop.")
        if meta.get(part) == {}:
            del meta[part]


def _losses(draft: Draft, old: Json) -> None:
    group, name = old["leaderWorkerTemplate"], draft.source.name
    shared = dig(old, "networkConfig", "subdomainPolicy") != "UniquePerReplica"
    draft.note(
        ("metadata", "name"),
        f"The hosts become {name}-<i>-leader-0 and {name}-<i>-worker-<k>, with k from 0, under the "
        f"Service {name}-<i>.{f' No Service {name} is made.' if shared else ''} Change whatever "
        "spells out the old names.",
    )
    if not group["restartPolicy"].startswith("Recreate") and group["size"] > 1:
        words = "carries over, but a rollout then replaces single pods, and not whole groups."
        draft.warn((*_GROUP_TEMPLATE, "restartPolicy"), words)
    if old["groupIdentity"] == "Hash":
        draft.warn(("spec", "groupIdentity"), "is dropped: replicas are numbered from 0.")
    for key, words in {
        "subGroupPolicy": "is dropped. Split the workers into cliques or a scaling group.",
        "volumeClaimTemplates": "become ephemeral volumes, whose data is deleted with each pod.",
        "persistentVolumeClaimRetentionPolicy": "is dropped: no claim outlives its pod.",
    }.items():
        if group.get(key):
            draft.warn((*_GROUP_TEMPLATE, key), words)
    for path, _ in walk(group, _GROUP_TEMPLATE):
        if path[-1] == "google.com/tpu":
            draft.warn(path, "gets no TPU_WORKER_* variables from gangop. Set them yourself.")
            break
