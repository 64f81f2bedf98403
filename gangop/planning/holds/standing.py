"""Holds the nodes of pods that could end at any moment, while a rival waits for their devices.

A pod that is never restarted frees its node in the instant that it crashes, and the scheduler is
quicker than gangop. So its placeholder has to be there already.
"""

from collections.abc import Iterator
from dataclasses import replace

from gangop.placement.needs import PodRequests
from gangop.planning.holds.placeholders import Place
from gangop.planning.model.admission_groups import PendingSlot
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.model.workload import Gang


def places(snapshot: Snapshot, gang: Gang) -> Iterator[tuple[PendingSlot, Place]]:
    """Each holds only devices of which its pod has all, so it takes nothing from anyone else."""
    for clique in gang.cliques if gang.is_fitted else ():
        if (
            not clique.parsed
            or clique.parsed.template.spec.pod_spec.get("restartPolicy") != "Never"
        ):
            continue
        for index, pod in clique.pods.items():
            node = snapshot.node(pod.node) if pod.node and index < clique.spec.minimum else None
            offered, asked = node.allocatable if node else {}, pod.occupant.requests.resources
            if node and (
                whole := tuple(e for e in asked if "/" in e[0] and e[1] == offered.get(e[0]))
            ):
                occupant = pod.occupant._replace(requests=PodRequests(whole))
                yield PendingSlot(clique, index), Place(node.name, replace(pod, occupant=occupant))


def is_wanted(snapshot: Snapshot, place: Place) -> bool:
    node, own = snapshot.node(place.node), place.like.occupant
    devices = dict(own.requests.resources).keys()
    asking = (r for r in snapshot.rivals if any(name in devices for name, _ in r.resources))
    return node is not None and any(rival.wants(node, own.priority) for rival in asking)
