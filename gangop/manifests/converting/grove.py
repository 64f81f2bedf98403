"""Grove's kinds. gangop's spec is a superset of Grove's, so only what differs is touched."""

from collections.abc import Sequence

from gangop.api import crds, names
from gangop.api.schema import Json
from gangop.api.topology import BUILT_IN_LEVELS
from gangop.manifests.converting.draft import Draft
from gangop.manifests.documents import Path, dig, entries, walk

GROUPS = ("grove.io", "scheduler.grove.io")
# The second of each is the kind's earlier name.
SETS = ("PodCliqueSet", "PodGangSet")
TOPOLOGIES = ("ClusterTopologyBinding", "ClusterTopology")
_KEYS = {
    "grove.io/mnnvl-group": names.MNNVL_GROUP,
    "scheduling.grove.io/volcano-queue": "scheduling.gangop.io/volcano-queue",
}
_TEMPLATE: Path = ("spec", "template")


def convert_topology(draft: Draft) -> None:
    draft.drop_server_fields()
    draft.body |= {"apiVersion": names.API_VERSION, "kind": crds.TOPOLOGY.name}
    _keys(draft, draft.body.get("metadata"), ("metadata",))


def convert_set(draft: Draft, topologies: Sequence[str]) -> None:
    """`topologies` names those in the same input."""
    draft.drop_server_fields()
    draft.body |= {"apiVersion": names.API_VERSION, "kind": crds.SET.name}
    template = dig(draft.body, "spec", "template")
    holders: list[tuple[Path, Json]] = [(("metadata",), draft.body.get("metadata", {}))]
    for key in ("cliques", "podCliqueScalingGroups"):
        holders += (((*_TEMPLATE, key, index), each) for index, each in entries(template, key))
    for path, holder in holders:
        _keys(draft, holder, path)
    for index, clique in entries(template, "cliques"):
        _clique(draft, clique, (*_TEMPLATE, "cliques", index, "spec"))
    if isinstance(template, dict):
        holders[0] = _TEMPLATE, template
        _topology(draft, holders, topologies)
        _sharing(draft, holders)
        draft.allow_slow_starts()
    draft.warn_of_names("Pods get labels under gangop.io/ in place of those under grove.io/.")


def _keys(draft: Draft, holder: object, path: Path) -> None:
    for part in ("labels", "annotations"):
        found = dig(holder, part)
        for key in list(found) if isinstance(found, dict) else ():
            if key in _KEYS:
                found[_KEYS[key]] = found.pop(key)
            elif f".{key.partition('/')[0]}".endswith(".grove.io"):
                del found[key]
                draft.warn((*path, part, key), "is dropped, as it means nothing to gangop.")


def _clique(draft: Draft, clique: Json, path: Path) -> None:
    if not isinstance(spec := clique.get("spec"), dict):
        return
    if spec.get("replicas") == 0:
        spec["replicas"] = 1
        draft.note((*path, "replicas"), "becomes 1, as Grove reads it. To gangop, 0 means idle.")
    draft.drop_hostname(spec.get("podSpec"), (*path, "podSpec"))
    if dig(spec, "podSpec", "schedulerName") == "lpx-scheduler":
        draft.warn(
            (*path, "podSpec", "schedulerName"),
            "has no backend in gangop, which will choose the nodes itself and pin the pods to "
            "them. To leave that to the scheduler, set spec.admission: Optimistic.",
        )


def _topology(draft: Draft, holders: list[tuple[Path, Json]], topologies: Sequence[str]) -> None:
    """Earlier releases of Grove had one topology for the cluster, and so no topologyName."""
    found = [(path, each.get("topologyConstraint")) for path, each in holders]
    written = [(path, each) for path, each in found if isinstance(each, dict)]
    if not written or any(each.get("topologyName") for _, each in written):
        return
    path, first = written[0]
    levels = {v for _, each in written for _, v in walk(each) if isinstance(v, str)}
    if len(topologies) == 1:
        first["topologyName"] = topologies[0]
        draft.note((*path, "topologyConstraint"), f"gets topologyName: {topologies[0]}.")
    elif unknown := sorted(levels - BUILT_IN_LEVELS.keys()):
        draft.warn(
            (*path, "topologyConstraint"),
            f"names no topology, and gangop has no level {unknown[0]} of its own. Convert the "
            "ClusterTopology in the same run, or add topologyName.",
        )


def _sharing(draft: Draft, holders: list[tuple[Path, Json]]) -> None:
    home = draft.source.namespace("")
    for path, holder in holders:
        for index, entry in entries(holder, "resourceSharing"):
            if entry.get("namespace") not in (None, "", home):
                draft.warn(
                    (*path, "resourceSharing", index, "namespace"),
                    f"needs consent from {entry['namespace']}, unless the set goes there. Annotate "
                    f"the ResourceClaimTemplate {entry.get('name')} with {names.SHARE_WITH}: "
                    f"{home or '<the namespace of the set>'}.",
                )
