"""Whether a ComputeDomain that its user made is meant for more than one NVLink domain.

The driver allows that, and connects the members of each. A domain that one rack can hold is not
split only because the racks are busy, as its pods would lose NVLink with no warning.
"""

from collections import Counter

from gangop.api.topology import BUILT_IN_LEVELS
from gangop.planning.model import compute_domains
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.model.workload import Workload

_LABEL = BUILT_IN_LEVELS["nvlink"]


def exceeds_a_rack(snapshot: Snapshot, workload: Workload, template: str) -> bool:
    domain, pods = snapshot.domains[template], compute_domains.claimants(snapshot, template)
    if not compute_domains.blocks(workload.record, snapshot.config, domain):
        # There numNodes is no limit, and a domain that has outgrown it says nothing of its size.
        cliques = (c for g in workload.gangs for c in g.cliques if template in c.claim_templates)
        others = sum(pod.owner != workload.record.uid and not pod.deleting for pod in pods)
        if others + sum(clique.spec.replicas for clique in cliques) > domain.num_nodes:
            return True
    running = (snapshot.node_labels(pod.node) for pod in pods if pod.node and pod.begun)
    if len({labels[_LABEL] for labels in running if labels and _LABEL in labels}) > 1:
        return True
    sizes = Counter[str]()
    for record in snapshot.objects["Node"].values():
        if rack := record.node.labels.get(_LABEL):
            sizes[rack] += 1
            if sizes[rack] >= domain.num_nodes:
                return False
    return len(sizes) > 1
