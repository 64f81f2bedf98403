"""Which ResourceClaims a pod shares with others, by `resourceSharing` at its three levels."""

from collections.abc import Iterator
from typing import NamedTuple

from gangop.api import names
from gangop.api.features import SharedClaim
from gangop.api.podcliqueset import PodCliqueSetSpec, SetTemplate
from gangop.api.podgang import GangClique
from gangop.planning.spec.problems import RECREATE, Problem, at


class ClaimUse(NamedTuple):
    claim: str
    entry: SharedClaim
    replica: int | None
    """The set replica that the claim belongs to. None if all replicas share it."""


def written(template: SetTemplate) -> Iterator[tuple[str, list[SharedClaim]]]:
    root = "spec.template"
    places = [(root, template.resource_sharing)]
    places += ((f"{root}.cliques[{n}]", c.resource_sharing) for n, c in enumerate(template.cliques))
    for position, group in enumerate(template.groups):
        places.append((f"{root}.podCliqueScalingGroups[{position}]", group.resource_sharing))
    return ((f"{path}.resourceSharing", entries) for path, entries in places if entries)


def of_pod(
    set_name: str, template: SetTemplate, replica: int, clique: GangClique, index: int
) -> Iterator[ClaimUse]:
    own = next((each for each in template.cliques if each.name == clique.name), None)
    group = next((each for each in template.groups if each.name == clique.group), None)
    whole = names.join(set_name, replica, clique.group)
    for owner, number, entries in (
        (set_name, replica, template.resource_sharing),
        (whole, clique.group_replica, group.resource_sharing if group else None),
        (
            names.join(whole, clique.group_replica, clique.name),
            index,
            own.resource_sharing if own else None,
        ),
    ):
        for entry in entries or ():
            if _reaches(entry, clique):
                part = "all" if entry.scope == "AllReplicas" else number
                scope = None if owner == set_name and part == "all" else replica
                yield ClaimUse(names.join(owner, part, entry.name), entry, scope)


def _reaches(entry: SharedClaim, clique: GangClique) -> bool:
    if (only := entry.filter) is None:
        return True
    cliques, groups = only.child_clique_names or (), only.child_scaling_group_names or ()
    return clique.name in cliques or clique.group in groups


def problems(spec: PodCliqueSetSpec) -> Iterator[Problem]:
    template, remove = spec.template, f"{RECREATE} without it."
    inline = {each.name for each in template.resource_claim_templates or ()}
    for position, each in enumerate(template.resource_claim_templates or ()):
        claim = each.template_spec.get("spec")
        devices = claim.get("devices") if isinstance(claim, dict) else None
        if not (isinstance(devices, dict) and devices.get("requests")):
            path = f"spec.template.resourceClaimTemplates[{position}].templateSpec"
            yield at(path, f"has no spec.devices.requests: {RECREATE} with at least one.")
    cliques, groups = ({each.name for each in kind} for kind in (template.cliques, template.groups))
    for path, entries in written(template):
        for position, entry in enumerate(entries):
            where, only = f"{path}[{position}]", entry.filter
            if entry.name in (earlier.name for earlier in entries[:position]):
                yield at(f"{where}.name", f"repeats {entry.name}: {RECREATE} with each name once.")
            if entry.namespace and entry.name in inline:
                yield at(f"{where}.namespace", f"is set for an inline template: {remove}")
            if only is None:
                continue
            unknown = set(only.child_clique_names or ()) - cliques
            unknown |= set(only.child_scaling_group_names or ()) - groups
            if unknown:
                yield at(f"{where}.filter", f"has the unknown name {min(unknown)}: {remove}")
            elif not (only.child_clique_names or only.child_scaling_group_names):
                yield at(f"{where}.filter", f"is empty, so no pod would get the claim: {remove}")
