"""A set's topology constraints, as written: where they stand, and what is wrong with them."""

from collections.abc import Iterator, Sequence

from gangop.api.features import TopologyConstraint
from gangop.api.podcliqueset import PodCliqueSetSpec, SetTemplate
from gangop.api.topology import BUILT_IN_LEVELS
from gangop.planning.spec.problems import RECREATE, Problem, at


def written(template: SetTemplate) -> Iterator[tuple[str, TopologyConstraint]]:
    """Each constraint with its path: the set's, then the groups', and then the cliques'."""
    root = "spec.template"
    places = [(root, template.topology_constraint)]
    for position, group in enumerate(template.groups):
        places.append((f"{root}.podCliqueScalingGroups[{position}]", group.topology_constraint))
    for position, clique in enumerate(template.cliques):
        places.append((f"{root}.cliques[{position}]", clique.topology_constraint))
    return ((f"{path}.topologyConstraint", each) for path, each in places if each)


def topology_name(template: SetTemplate) -> str | None:
    return next(filter(None, (each.topology_name for _, each in written(template))), None)


def problems(spec: PodCliqueSetSpec) -> Iterator[Problem]:
    name = topology_name(spec.template)
    for path, constraint in written(spec.template):
        if constraint.topology_name not in (None, name):
            yield at(f"{path}.topologyName", f"differs from {name}: {RECREATE} with one name.")
        if constraint.spread and ".cliques[" in path:
            yield at(f"{path}.spread", f"needs replicas: {RECREATE} with it on a group.")
        if constraint.pack_domain and constraint.packing.required != constraint.pack_domain:
            yield at(f"{path}.packDomain", f"contradicts pack.required: {RECREATE} with one.")
        if spec.admission != "Fit":
            yield at(path, "needs gangop to choose the nodes: set spec.admission to Fit.")
        if constraint.segments and ".cliques[" not in path:
            yield at(f"{path}.segments", f"divides a clique: {RECREATE} with it on the clique.")
    for position, clique in enumerate(spec.template.cliques):
        if not (segments := clique.segments):
            continue
        path, minimum = _segments_path(position), clique.spec.minimum
        if minimum % segments.size and (clique.spec.replicas or clique.spec.min_available):
            field = "minAvailable" if clique.spec.min_available else "replicas"
            remedy = f"make {field} a multiple of {segments.size}, or {RECREATE} with another size."
            complaint = f"is {segments.size}, which does not divide the minimum of {minimum} pods"
            yield at(f"{path}.size", f"{complaint}: {remedy}")
        if clique.gpu_share:
            yield at(path, f"is beside gpuShare: ask for whole GPUs, or {RECREATE} with pack.")
        if name is None and segments.pack not in BUILT_IN_LEVELS:
            known = f"without topologyName there are only {', '.join(BUILT_IN_LEVELS)}"
            remedy = f"{RECREATE} with one of those, or with a ClusterTopologyBinding's name."
            yield at(f"{path}.pack", f"is {segments.pack}, but {known}: {remedy}")
    if name is None:
        yield from too_wide(spec.template, list(BUILT_IN_LEVELS))


def too_wide(template: SetTemplate, levels: Sequence[str]) -> Iterator[Problem]:
    """Segments whose level is broader than one that their whole clique is kept in."""
    for position, clique in enumerate(template.cliques):
        if not (segments := clique.segments) or segments.pack not in levels:
            continue
        groups = (g.topology_constraint for g in template.groups if clique.name in g.clique_names)
        around = filter(None, (template.topology_constraint, *groups, clique.topology_constraint))
        kept = (k.required for each in around for k in (each.packing, each.spread) if k)
        narrower = levels[levels.index(segments.pack) + 1 :]
        if level := next((each for each in kept if each in narrower), None):
            complaint = f"is {segments.pack}, which is wider than the {level} domain that the "
            remedy = f"{RECREATE} with a level below {level}, or with no segments."
            path = f"{_segments_path(position)}.pack"
            yield at(path, f"{complaint}whole clique must be in: {remedy}")


def _segments_path(position: int) -> str:
    return f"spec.template.cliques[{position}].topologyConstraint.segments"
