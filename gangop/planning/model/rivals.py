"""What gangop knows of the other workloads' pods that could take a place which it counts on."""

from typing import NamedTuple

from gangop.placement import fit
from gangop.placement.needs import NodeConstraints
from gangop.placement.nodes import Node
from gangop.placement.selectors import Requirement, Selector, equalities
from gangop.planning.model.records import Pod

# A StatefulSet gives each of its pods another value for these.
_PER_POD_LABELS = "statefulset.kubernetes.io/pod-name", "apps.kubernetes.io/pod-index"


class PodSelector(NamedTuple):
    """Selects a pod, and those that its controller will make after it."""

    namespace: str
    labels: Selector


class Rival(NamedTuple):
    """Pods that are alike, and that the scheduler has found no node for."""

    priority: int
    resources: tuple[tuple[str, int], ...]
    constraints: NodeConstraints
    selector: PodSelector | None
    """None unless they are another workload's, and may want DRA devices."""

    def wants(self, node: Node, priority: int) -> bool:
        """Whether they could use the node, and a hold of that priority would keep them off it."""
        offered = node.allocatable
        # A resource that the node does not list may still come from DRA.
        small = all(amount <= offered.get(name, amount) for name, amount in self.resources)
        return self.priority <= priority and small and not fit.exclusion(self.constraints, node)


def selector_of(pod: Pod) -> PodSelector | None:
    """The next job has other values for the same labels, and any other pod has the same ones."""
    wants_devices = pod.claim_templates or pod.claims or pod.occupant.requests.is_accelerated
    if pod.slot or not wants_devices:
        return None
    labels = {k: v for k, v in pod.occupant.labels.items() if k not in _PER_POD_LABELS}
    if pod.is_job:
        return PodSelector(
            pod.namespace, tuple(Requirement(key, "Exists") for key in sorted(labels))
        )
    return PodSelector(pod.namespace, equalities(labels))


def rival_of(pod: Pod) -> Rival | None:
    is_refused = pod.live and not (pod.node or pod.gates or pod.pinned or pod.is_holder)
    if not (is_refused and pod.node_constraints):
        return None
    occupant = pod.occupant
    return Rival(
        occupant.priority, occupant.requests.resources, pod.node_constraints, selector_of(pod)
    )
