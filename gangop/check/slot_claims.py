"""The volume claims that a set's slots would get, and the clashes of their names in the files."""

from collections.abc import Sequence

from gangop.api import names
from gangop.api.status import Reason
from gangop.check import volumes
from gangop.check.report import Fit, PlannedClaim, Report, SetReport
from gangop.check.world import World
from gangop.manifests.claims import VOLUME
from gangop.manifests.documents import Document, Path, dig, path_of
from gangop.planning.children import volume_claims
from gangop.planning.model.workload import Workload
from gangop.planning.pods import pod_volumes


def planned(workload: Workload) -> dict[str, PlannedClaim]:
    found: dict[str, PlannedClaim] = {}
    for gang in workload.gangs:
        for clique, index in volume_claims.slots(gang):
            path = path_of(gang.owner.parsed_cliques[clique.spec.name].path)
            own = pod_volumes.claims(gang, clique, index)
            for position, (name, template) in enumerate(own.items()):
                field = (*path, "volumeClaimTemplates", position)
                found[name] = PlannedClaim(field, template.spec, index < clique.spec.minimum)
    return found


def yet_to_make(owner: SetReport, world: World) -> dict[str, PlannedClaim]:
    return {
        name: claim._replace(spec=volumes.with_class(world, claim.spec))
        for name, claim in owner.claims.items()
        if (VOLUME, owner.namespace, name) not in world.objects
    }


def judge_names(documents: Sequence[Document], namespace: str, report: Report) -> None:
    """A clash with a claim of the cluster shows in the rehearsal."""
    holders = {
        (each.namespace(namespace), each.name): dig(each.body, "metadata", "labels", names.SET)
        for each in documents
        if each.kind == VOLUME
    }
    for owner in report.sets:
        own, clashes = owner.document.name, dict[Path, tuple[str, str | None]]()
        for name, claim in owner.claims.items():
            if (holder := holders.setdefault((owner.namespace, name), own)) != own:
                clashes.setdefault(claim.path, (name, holder))
        for path, (name, holder) in clashes.items():
            words = f"which the files give to the set {holder}. Rename a set or a template."
            if holder is None:
                words = f"which is in the files. To use it, give it the label {names.SET}: {own}."
            message = f"gives a slot the {VOLUME} {name}, {words}"
            report.about(owner, "error", path, message, Reason.NAME_CONFLICT.value)
            owner.limit(Fit.NEVER)
