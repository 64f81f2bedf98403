"""Rules on volumeClaimTemplates."""

from collections.abc import Iterator

from gangop.api import names
from gangop.api.podcliqueset import SetTemplate
from gangop.api.volumes import VolumeClaimTemplate
from gangop.planning.spec import barriers
from gangop.planning.spec.problems import RECREATE, Problem, at


def problems(template: SetTemplate) -> Iterator[Problem]:
    for position, clique in enumerate(template.cliques):
        field, seen = f"spec.template.cliques[{position}].volumeClaimTemplates", set[str]()
        if clique.gpu_share and clique.volume_claim_templates:
            why = "whose GPU is chosen with no regard to volumes"
            yield at(field, f"is beside gpuShare, {why}: ask for whole GPUs instead.")
        for index, claim in enumerate(clique.volume_claim_templates or ()):
            path = f"{field}[{index}]"
            if (name := claim.metadata.name) in seen:
                yield at(f"{path}.metadata.name", f"repeats {name}: {RECREATE} with unique names.")
            seen.add(name)
            yield from _of_claim(claim, path)


def _of_claim(claim: VolumeClaimTemplate, path: str) -> Iterator[Problem]:
    if claim.metadata.name in (names.BARRIER, names.DEVICE_BARRIER):
        yield at(f"{path}.metadata.name", f"is that of gangop's barrier: {RECREATE} with another.")
    for key in claim.metadata.labels or {}:
        if key.startswith(f"{names.GROUP}/"):
            remedy = f"{RECREATE} with another."
            yield at(f"{path}.metadata.labels", f"has {key}, but that prefix is gangop's: {remedy}")
    if not claim.spec.get("accessModes"):
        remedy = f"{RECREATE} with one, such as ReadWriteOnce."
        yield at(f"{path}.spec.accessModes", f"is required: {remedy}")
    if not barriers.part(barriers.part(claim.spec, "resources"), "requests").get("storage"):
        remedy = f"{RECREATE} with a size, such as 10Gi."
        yield at(f"{path}.spec.resources.requests.storage", f"is required: {remedy}")
