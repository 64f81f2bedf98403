"""What gangop knows of the other workloads' pods that could take a place which it counts on."""

from typing import NamedTuple

from gangop.placement import fit
from gangop.placement.needs import NodeConstraints
from gangop.placement.nodes import Node
from gangop.placement.selectors import Requirement, Selector, equalities
from gangop.planning.model.records import Pod


class Kin(NamedTuple):
    """Selects a pod, and those that its controller will make after it."""

    namespace: str
    selector: Selector


class Rival(NamedTuple):
    """Pods that are alike, and that the scheduler has found no node for."""

    priority: int
    resources: tuple[tuple[str, int], ...]
    constraints: NodeConstraints
    kin: Kin | None
    """None unless they may want DRA devices."""

    def wants(self, node: Node, priority: int) -> bool:
        """Whether they could use the node, and a hold of that priority would keep them off it."""
        offered = node.allocatable
        small = all(amount <= offered.get(name, amount) for name, amount in self.resources)
        return self.priority <= priority and small and not fit.exclusion(self.constraints, node)


def kin_of(pod: Pod) -> Kin | None:
    """The next job has other values for the same labels, and any other pod has the same ones."""
    if not (pod.claim_templates or pod.claims or pod.occupant.requests.is_accelerated):
        return None
    labels = pod.occupant.labels
    if pod.is_job:
        return Kin(pod.namespace, tuple(Requirement(key, "Exists") for key in sorted(labels)))
    return Kin(pod.namespace, equalities(labels))


def rival_of(pod: Pod) -> Rival | None:
    is_refused = pod.live and not (pod.node or pod.gates or pod.pinned or pod.is_holder)
    if not (is_refused and pod.node_constraints):
        return None
    occupant = pod.occupant
    return Rival(occupant.priority, occupant.requests.resources, pod.node_constraints, kin_of(pod))
