"""Which managed ComputeDomain a clique's pods belong to.

The answer is written into the clique's annotations, and so is part of its revision.
"""

import re
from collections.abc import Iterator, Mapping

from gangop.api import names
from gangop.api.podcliqueset import CliqueTemplate, PodCliqueSetSpec
from gangop.api.schema import DNS_LABEL, Json
from gangop.planning.spec import barriers
from gangop.planning.spec.problems import Problem, at

_KEYS = (names.MNNVL_GROUP, "grove.io/mnnvl-group")
_NONE, _DEFAULT, _GROUP_REPLICA = "none", "default", "GroupReplica"
Annotations = Mapping[str, str] | None


def group_in(annotations: Annotations) -> str | None:
    return next((annotations[key] for key in _KEYS if annotations and key in annotations), None)


def resolved(spec: PodCliqueSetSpec, clique: CliqueTemplate, of_set: Annotations) -> CliqueTemplate:
    """Annotates the clique with its domain. A clique overrides its group, and that the set."""
    group = next((each for each in spec.template.groups if clique.name in each.clique_names), None)
    name, extra = group_in(clique.annotations), {}
    if name is None and group:
        name = group_in(group.annotations)
        if group.compute_domain:
            name, extra = group.name, {names.MNNVL_SCOPE: _GROUP_REPLICA}
    if name is None:
        name = group_in(of_set) or (_DEFAULT if spec.template.compute_domain else None)
    if name in (None, _NONE) or not uses_gpus(clique):
        return clique
    annotations = {**(clique.annotations or {}), names.MNNVL_GROUP: name, **extra}
    return clique.model_copy(update={"annotations": annotations})


def scope_of(clique: CliqueTemplate) -> tuple[str, bool] | None:
    """The domain's group name, and whether each group replica has its own."""
    annotations = clique.annotations or {}
    name = annotations.get(names.MNNVL_GROUP, _NONE)
    if name == _NONE or not uses_gpus(clique):
        return None
    return name, annotations.get(names.MNNVL_SCOPE) == _GROUP_REPLICA


def asks_for_gpus(container: Json) -> bool:
    resources = barriers.part(container, "resources")
    bounds = (barriers.part(resources, bound) for bound in ("limits", "requests"))
    return any(str(each.get("nvidia.com/gpu", 0)) != "0" for each in bounds)


def uses_gpus(clique: CliqueTemplate) -> bool:
    containers = barriers.entries(clique.spec.pod_spec, "containers", "initContainers")
    return clique.devices is not None or any(map(asks_for_gpus, containers))


def problems(spec: PodCliqueSetSpec, of_set: Annotations) -> Iterator[Problem]:
    template, root = spec.template, "spec.template"
    places: list[tuple[str, Annotations]] = [("metadata", of_set)]
    places += ((f"{root}.cliques[{n}]", c.annotations) for n, c in enumerate(template.cliques))
    asking = [(root, template.compute_domain, [clique.name for clique in template.cliques])]
    for position, group in enumerate(template.groups):
        places.append((f"{root}.podCliqueScalingGroups[{position}]", group.annotations))
        asking.append((places[-1][0], group.compute_domain, group.clique_names))
    for path, annotations in places:
        name = group_in(annotations)
        if name is not None and not (len(name) <= 63 and re.fullmatch(DNS_LABEL, name)):
            remedy = f"use at most 63 of a-z, 0-9 and inner hyphens, or {_NONE}."
            yield at(f"{path}.annotations[{names.MNNVL_GROUP}]", f"is not a DNS label: {remedy}")
    with_gpus = {clique.name for clique in template.cliques if uses_gpus(clique)}
    for path, domain, cliques in asking:
        if domain and with_gpus.isdisjoint(cliques):
            remedy = "give one nvidia.com/gpu or devices, or remove it."
            yield at(f"{path}.computeDomain", f"has no clique with GPUs: {remedy}")
