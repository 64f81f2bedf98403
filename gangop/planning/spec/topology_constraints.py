"""A set's topology constraints, as written: where they stand, and what is wrong with them."""

from collections.abc import Iterator

from gangop.api.features import TopologyConstraint
from gangop.api.podcliqueset import PodCliqueSetSpec, SetTemplate
from gangop.planning.spec.problems import Problem, at


def written(template: SetTemplate) -> Iterator[tuple[str, TopologyConstraint]]:
    places = [("spec.template", template.topology_constraint)]
    places += (
        (f"spec.template.podCliqueScalingGroups[{position}]", group.topology_constraint)
        for position, group in enumerate(template.groups)
    )
    places += (
        (f"spec.template.cliques[{position}]", clique.topology_constraint)
        for position, clique in enumerate(template.cliques)
    )
    return ((f"{path}.topologyConstraint", each) for path, each in places if each)


def topology_name(template: SetTemplate) -> str | None:
    return next(filter(None, (each.topology_name for _, each in written(template))), None)


def problems(spec: PodCliqueSetSpec) -> Iterator[Problem]:
    name = topology_name(spec.template)
    for path, constraint in written(spec.template):
        if constraint.topology_name not in (None, name):
            yield at(
                f"{path}.topologyName", f"differs from {name}: create the set again with one name."
            )
        if constraint.spread and ".cliques[" in path:
            yield at(f"{path}.spread", "needs replicas: create the set again with it on a group.")
        if constraint.pack_domain and constraint.packing.required != constraint.pack_domain:
            yield at(
                f"{path}.packDomain", "contradicts pack.required: create the set again with one."
            )
        if spec.admission != "Fit":
            yield at(path, "needs gangop to choose the nodes: set spec.admission to Fit.")
