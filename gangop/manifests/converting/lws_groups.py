"""A leader with its workers, as both a LeaderWorkerSet and a role of a DisaggregatedSet have it."""

import copy
import itertools
from collections.abc import Mapping
from typing import NamedTuple

from gangop.api import names
from gangop.api.schema import Json
from gangop.manifests import claims
from gangop.manifests.converting import cliques, hosts, kept_labels
from gangop.manifests.converting.draft import Draft
from gangop.manifests.converting.shapes import ANY, CLAIM, POD, choice, count, fields, list_of
from gangop.manifests.documents import Path, dig, entries

PREFIX = "leaderworkerset.sigs.k8s.io/"
EXCLUSIVE, GROUP_INDEX = f"{PREFIX}exclusive-topology", f"{PREFIX}group-index"
TEMPLATE = "leaderWorkerTemplate"
ROLLING = ("rolloutStrategy", "rollingUpdateConfiguration")
_ORDINAL = "apps.kubernetes.io/pod-index"
_CLAIMS, _RETENTION = "volumeClaimTemplates", "persistentVolumeClaimRetentionPolicy"
_CLAIM_METADATA = ("name", "labels", "annotations")
# The only fields of a claim's spec that LeaderWorkerSet copies to its StatefulSets.
_PASSED_ON = {"accessModes", "storageClassName", "volumeMode", "resources"}

_AMOUNT = {"x-kubernetes-int-or-string": True, "minimum": 0, "pattern": "[0-9]{1,3}%"}
SPEC = fields(
    TEMPLATE,
    replicas=count(1),
    startupPolicy=choice("LeaderCreated", "LeaderReady"),
    groupIdentity=choice("Ordinal", "Hash"),
    networkConfig=fields(subdomainPolicy=choice("Shared", "UniquePerReplica")),
    rolloutStrategy=fields(
        type=choice("RollingUpdate"),
        rollingUpdateConfiguration=fields(
            partition=count(), maxUnavailable=_AMOUNT, maxSurge=_AMOUNT
        ),
    ),
    leaderWorkerTemplate=fields(
        "workerTemplate",
        size=count(1, least=1),
        restartPolicy=choice(
            "RecreateGroupOnPodRestart", "RecreateGroupAfterStart", "None", "Default"
        ),
        leaderTemplate=POD,
        workerTemplate=POD,
        subGroupPolicy=ANY,
        volumeClaimTemplates=list_of(CLAIM),
        persistentVolumeClaimRetentionPolicy=ANY,
    ),
)


class Groups(NamedTuple):
    spec: Json
    """A LeaderWorkerSet's spec."""
    path: Path
    role: str | None = None

    @property
    def template(self) -> Json:
        template: Json = self.spec[TEMPLATE]
        return template

    @property
    def clique_names(self) -> list[str]:
        return [names.join(self.role, part) for part in ("leader", "worker")][: self.size]

    @property
    def size(self) -> int:
        return int(self.template["size"])

    @property
    def restart_whole(self) -> bool:
        return str(self.template["restartPolicy"]).startswith("Recreate")

    @property
    def rolling(self) -> Json:
        return dig(self.spec, *ROLLING) or {}


def scaled(amount: int | str, replicas: int, *, up: bool) -> int:
    return amount if isinstance(amount, int) else (int(amount[:-1]) * replicas + 99 * up) // 100


def drop_own_marks(draft: Draft, meta: Json, path: Path) -> None:
    # RestartGang always waits until every rank has started.
    meta.get("annotations", {}).pop(f"{PREFIX}experimental-recreate-group-after-start", None)
    cliques.drop_marks(draft, meta, path, PREFIX)


def to_cliques(draft: Draft, groups: Groups, first: int, moved: Mapping[str, str]) -> list[Json]:
    """`first` is the leader's position in the set, and `moved` is for the pods' fieldRefs."""
    template, path, made = groups.template, (*groups.path, TEMPLATE), list[Json]()
    leader = "leaderTemplate" if "leaderTemplate" in template else "workerTemplate"
    sources = (leader, 1), ("workerTemplate", groups.size - 1)
    for name, (source, size) in zip(groups.clique_names, sources, strict=False):
        position, at = first + len(made), (*path, source)
        drop_own_marks(draft, template[source].get("metadata", {}), (*at, "metadata"))
        clique = cliques.of_template(draft, position, name, size, template[source], at)
        draft.origins[*cliques.path_of(position), "spec", "replicas"] = (*path, "size")
        # A leader's ordinal in its StatefulSet is its group's, and a worker's is its rank.
        ordinal = {} if made else {_ORDINAL: moved[GROUP_INDEX]}
        rank = {_ORDINAL: "GANGOP_RANK"} if made else {}
        kept_labels.rewrite_field_references(
            draft, clique, (*at, "spec"), {**moved, **ordinal}, rank
        )
        spec = clique.pop("spec")
        made.append(clique | _volumes(draft, groups, spec["podSpec"], position) | {"spec": spec})
    _tell_of_claims(draft, groups, made)
    if groups.spec["groupIdentity"] == "Hash":
        draft.warn((*groups.path, "groupIdentity"), "is dropped: replicas are numbered from 0.")
    if template.get("subGroupPolicy"):
        words = "is dropped. Split the workers into cliques or a scaling group."
        draft.warn((*path, "subGroupPolicy"), words)
    return made


def keep_derived_hosts(
    draft: Draft, groups: Groups, set_replicas: int, group_replicas: int = 1
) -> bool:
    """An image finds worker n by adding -n to the first label of LWS_LEADER_ADDRESS.

    No pod has such a hostname, so each gets a Service by that name. Returns whether they did.
    """
    if not draft.settings.keep_env:
        return False
    leader, *workers = groups.clique_names
    pods = set_replicas * group_replicas * groups.size

    def stem(i: object, j: object) -> str:
        return f"{draft.name}-{i}-{f'{groups.role}-{j}-' if groups.role else ''}{leader}-0"

    longest = f"{stem(set_replicas - 1, group_replicas - 1)}-{groups.size - 1}"
    is_wanted = bool(workers) and not draft.settings.accepts_new_names
    is_kept = is_wanted and 0 < pods <= hosts.MOST_ALIASES and len(longest) <= names.MAX_HOSTNAME
    own = stem("$(GANGOP_PCS_INDEX)", "$(GANGOP_PCSG_INDEX)")
    # It ends with the namespace, as LeaderWorkerSet's does, so the cluster's domain can be added.
    address = own if is_kept else f"{own}.{draft.name}-$(GANGOP_PCS_INDEX)"
    namespace = {"fieldRef": {"fieldPath": "metadata.namespace"}}
    for name in groups.clique_names:
        draft.leader_addresses[name] = [
            {"name": "LWS_NAMESPACE", "valueFrom": namespace},
            {"name": "LWS_LEADER_ADDRESS", "value": f"{address}.$(LWS_NAMESPACE)"},
        ]
    for i, j in itertools.product(range(set_replicas), range(group_replicas)) if is_kept else ():
        home = {names.SET_REPLICA: str(i)} | ({names.GROUP_REPLICA: str(j)} if groups.role else {})
        hosts.alias(draft, stem(i, j), home | {names.CLIQUE: leader})
        for k in range(groups.size - 1):
            worker = {names.CLIQUE: workers[0], names.POD_INDEX: str(k)}
            hosts.alias(draft, f"{stem(i, j)}-{k + 1}", home | worker)
    return is_kept


def _volumes(draft: Draft, groups: Groups, pod_spec: Json, position: int) -> Json:
    """LeaderWorkerSet gives every pod every claim, but one that is not mounted holds nothing."""
    here, path, kept = cliques.path_of(position), (*groups.path, TEMPLATE), list[Json]()
    for index, claim in entries(groups.template, _CLAIMS):
        meta = {k: v for k, v in claim["metadata"].items() if k in _CLAIM_METADATA}
        if meta.get("name") in claims.mounted(pod_spec):
            draft.origins[*here, _CLAIMS, len(kept)] = (*path, _CLAIMS, index)
            kept.append(copy.deepcopy({"metadata": meta, "spec": claim["spec"]}))
    draft.origins[*here, _RETENTION] = (*path, _RETENTION)
    policy = {key: value for key, value in (groups.template.get(_RETENTION) or {}).items() if value}
    return {_CLAIMS: kept} | ({_RETENTION: policy} if policy else {}) if kept else {}


def _tell_of_claims(draft: Draft, groups: Groups, made: list[Json]) -> None:
    kept = {each["metadata"]["name"] for clique in made for each in clique.get(_CLAIMS, ())}
    for index, claim in entries(groups.template, _CLAIMS):
        path, title = (*groups.path, TEMPLATE, _CLAIMS, index), claim["metadata"].get("name")
        if title not in kept:
            draft.note(path, "is left out, as no container mounts it.")
            continue
        old = f"{title}-{draft.name}-<i>"
        change = f"{old} becomes {old}-leader-0, and {old}-<n> becomes {old}-worker-<n-1>"
        tell = draft.note if draft.settings.accepts_new_names else draft.warn
        tell(
            path,
            "is kept, but its claims get new names and so start empty: "
            f"{f'each is called {title}-<hostname>' if groups.role else change}. To carry data "
            f"over, move the volumes as docs/reference/migrating.md shows, before you delete the "
            f"{draft.source.kind}.",
        )
        for key in sorted(claim["spec"].keys() - _PASSED_ON):
            words = "takes effect in gangop, but LeaderWorkerSet ignores it: check it."
            draft.warn((*path, "spec", key), words)
