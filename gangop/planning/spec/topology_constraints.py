"""A set's topology constraints, as written: where they stand, and what is wrong with them."""

from collections.abc import Iterator

from gangop.api.features import TopologyConstraint
from gangop.api.podcliqueset import PodCliqueSetSpec, SetTemplate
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
