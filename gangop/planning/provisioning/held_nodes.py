"""Works out what a gang still lacks when nodes are held for it until other pods end."""

from collections.abc import Sequence
from datetime import timedelta

from gangop.planning.model.records import Pod
from gangop.planning.model.results import Clock
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.provisioning.demand import Homeless
from gangop.planning.scheduling import preemption

# A new node would not be ready any sooner.
SOON = timedelta(minutes=5)


def are_soon_free(snapshot: Snapshot, pods: Sequence[Homeless], clock: Clock) -> bool:
    """Whether each pod has a node held for it, and only terminating pods are in the way."""
    if not all(each.held for each in pods):
        return False
    ends = [preemption.stuck_at(each) for each in _in_the_way(snapshot, pods)]
    # With none left, the queue is about to grant it those nodes.
    return all(end and end <= clock.now + SOON and not clock.has_passed(end) for end in ends)


def without_room(snapshot: Snapshot, pods: Sequence[Homeless]) -> Sequence[Homeless]:
    """cluster-autoscaler counts a nominated pod as placed, and would add a second node for it.

    Pods that have yet to find a domain are all asked for, as they may all have to go to a new one.
    """
    is_free_to_go = any(c.required and not c.value for each in pods for c in each.constraints)
    if is_free_to_go or not any(each.held for each in pods):
        return pods
    busy = {each.node for each in _in_the_way(snapshot, pods)}
    free = {each.held for each in pods if each.held} - busy
    return [each for each in pods if each.pod.nominated not in free] or pods


def _in_the_way(snapshot: Snapshot, pods: Sequence[Homeless]) -> list[Pod]:
    """The pods on the held nodes whose end the queue could be waiting for."""
    nodes = {each.held for each in pods if each.held}
    there = (each for each in snapshot.pods_by_uid.values() if each.node in nodes)
    return [p for p in there if preemption.takes_capacity(p) and (p.deleting or p.is_job or p.slot)]
