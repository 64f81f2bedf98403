"""The claims that a clique's volumeClaimTemplates give each slot, and how its pod mounts them."""

from collections.abc import Mapping

from gangop.api import names
from gangop.api.schema import Json
from gangop.api.volumes import RetentionPolicy, VolumeClaimTemplate
from gangop.planning.model.records import CliqueSet
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.model.volumes import KIND, SlotClaim
from gangop.planning.model.workload import Clique, Gang
from gangop.planning.spec import barriers

_RETAIN = RetentionPolicy()


def templates(owner: CliqueSet, clique: str) -> list[VolumeClaimTemplate]:
    """They are no part of a revision, so they come from the set, and not from the gang's clique."""
    parsed = owner.parsed_cliques.get(clique)
    return (parsed.template.volume_claim_templates if parsed else None) or []


def retention(owner: CliqueSet, clique: str) -> RetentionPolicy:
    template = owner.parsed_cliques[clique].template
    return template.persistent_volume_claim_retention_policy or _RETAIN


def has_templates(owner: CliqueSet) -> bool:
    return any(templates(owner, clique) for clique in owner.parsed_cliques)


def claims(gang: Gang, clique: Clique, index: int) -> dict[str, VolumeClaimTemplate]:
    """The slot's claims by name, each with its template."""
    found = templates(gang.owner, clique.spec.name)
    return {names.join(each.metadata.name, gang.hostname(clique, index)): each for each in found}


def mounts(snapshot: Snapshot, gang: Gang, clique: Clique, index: int) -> dict[str, str]:
    """The claims that the slot's pod mounts, each with the name of its volume."""
    if own := claims(gang, clique, index):
        return {name: template.metadata.name for name, template in own.items()}
    # A removed clique has no templates left, but is mended until a rollout has taken it away.
    found = {}
    for volume in _without_source(gang, clique):
        claim = snapshot.get_object(KIND, name := names.join(volume, gang.hostname(clique, index)))
        if isinstance(claim, SlotClaim) and claim.given_to == gang.owner.name:
            found[name] = volume
    return found


def _without_source(gang: Gang, clique: Clique) -> list[str]:
    """The volumes that its containers use, and that a template may have provided."""
    spec = clique.parsed.template.spec.pod_spec if clique.parsed else {}
    containers = barriers.entries(spec, "containers", "initContainers")
    uses = (e for c in containers for e in barriers.entries(c, "volumeMounts", "volumeDevices"))
    used = {str(each.get("name")) for each in uses}
    if clique.spec.name in gang.owner.parsed_cliques:
        used -= {str(each.get("name")) for each in barriers.entries(spec, "volumes")}
    return sorted(used)


def with_claims(spec: Json, mounted: Mapping[str, str]) -> Json:
    """As in a StatefulSet, a claim takes the place of a podSpec's volume of the same name."""
    if not mounted:
        return spec
    ours = [{"name": v, "persistentVolumeClaim": {"claimName": c}} for c, v in mounted.items()]
    theirs = [v for v in barriers.entries(spec, "volumes") if v.get("name") not in mounted.values()]
    return spec | {"volumes": theirs + ours}
