"""What gangop knows of the other workloads' pods that could take a place which it counts on."""

from typing import NamedTuple

from gangop.placement import fit
from gangop.placement.needs import NodeConstraints
from gangop.placement.nodes import Node
from gangop.placement.selectors import Requirement, Selector
from gangop.planning.model.records import Pod

REVISION_LABELS = "pod-template-hash", "controller-revision-hash"
# A workload gives its next revision, or a StatefulSet its next pod, other values for these.
_CHANGING_LABELS = (
    *REVISION_LABELS,
    "statefulset.kubernetes.io/pod-name",
    "apps.kubernetes.io/pod-index",
)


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


def wants_devices(pod: Pod) -> bool:
    return bool(pod.claim_templates or pod.claims or pod.occupant.requests.is_accelerated)


def selector_of(pod: Pod) -> PodSelector | None:
    """The next job has other values for the same labels, and any other pod mostly the same."""
    if pod.slot or not wants_devices(pod):
        return None
    labels = (
        Requirement(key, "Exists")
        if pod.is_job or key in _CHANGING_LABELS
        else Requirement(key, "In", (value,))
        for key, value in sorted(pod.occupant.labels.items())
    )
    return PodSelector(pod.namespace, tuple(labels))


def successors_of(pod: Pod) -> PodSelector | None:
    """The pods that can come at any moment, as this one runs with devices."""
    # A DaemonSet's pod has no other node to go to, and one with no labels has no controller.
    is_service = pod.claims and pod.evictable and pod.occupant.labels and not pod.is_holder
    return selector_of(pod) if pod.node and pod.live and (pod.is_job or is_service) else None


def rival_of(pod: Pod) -> Rival | None:
    is_refused = pod.live and not (pod.node or pod.gates or pod.pinned or pod.is_holder)
    if not (is_refused and pod.node_constraints):
        return None
    occupant = pod.occupant
    return Rival(
        occupant.priority, occupant.requests.resources, pod.node_constraints, selector_of(pod)
    )
