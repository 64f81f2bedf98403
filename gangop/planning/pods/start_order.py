"""Opens each pod's start barrier once the cliques that it starts after are ready."""

from collections import Counter
from collections.abc import Iterator, Set

from gangop.api import names
from gangop.planning.model.actions import OpenBarrier
from gangop.planning.model.workload import Clique, Gang, Replica


def predecessors(gang: Gang, name: str) -> list[str]:
    """The gang's cliques that `name` starts after. An idle or absent one passes on to its own."""
    template = gang.owner.spec.template
    unexplored = list(template.starts_after(name))
    present = {c.name for c in gang.spec.cliques if c.replicas} if unexplored else set()
    seen = set(unexplored)
    while unexplored:
        if (each := unexplored.pop()) not in present:
            further = set(template.starts_after(each)) - seen
            seen |= further
            unexplored += further
    return sorted(seen & present)


def awaited(replica: Replica, gang: Gang) -> dict[Clique, str]:
    """For each clique that has a pod at the barrier, a clique that it waits for."""
    barred = [c for c in gang.cliques if any(pod.at_start_barrier for pod in c.pods.values())]
    if not barred:
        return {}
    unready = [clique.spec for clique in gang.cliques if not clique.minimum_ready]
    missing = Counter(spec.name for spec in unready)
    if missing and gang.base is None and (gang.milestones.running or gang.spec.replaces):
        # Once the gang has run, any replica of a group will do, as its own may never fit again.
        scaled = (clique for other in replica.gangs[1:] for clique in other.cliques)
        missing -= Counter(c.spec.name for c in scaled if c.spec.replicas and c.minimum_ready)
    peers = {(spec.group, spec.group_replica, spec.name) for spec in unready}
    before = {name: predecessors(gang, name) for name in {clique.spec.name for clique in barred}}
    return {
        clique: name
        for clique in barred
        for name in before[clique.spec.name]
        if missing[name] or (clique.spec.group, clique.spec.group_replica, name) in peers
    }


def open_barriers(replica: Replica, gang: Gang, untested_waves: Set[int]) -> Iterator[OpenBarrier]:
    """Opens the barriers of cliques that wait neither for another clique nor for a preflight."""
    waiting = awaited(replica, gang)
    for clique in gang.cliques:
        if clique not in waiting and clique.wave not in untested_waves:
            for pod in clique.pods.values():
                if pod.at_start_barrier and not pod.gated:
                    yield OpenBarrier(gang.owner, pod, names.RELEASED)
