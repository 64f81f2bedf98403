"""Suspends frozen replicas, which takes no spec. They resume once the set has a usable one."""

from collections.abc import Iterator

from gangop.api.crds import GANG
from gangop.api.podgang import Halt
from gangop.planning.model.actions import Delete, Update, Write
from gangop.planning.model.workload import Workload


def writes(workload: Workload) -> Iterator[Write]:
    """The halt is stored before the pods go, so that their loss does not count as a failure."""
    owner, frozen = workload.record, [each for each in workload.replicas if each.frozen]
    if not owner.controls.suspend:
        return
    running = set[int]()
    for gang in (gang for replica in frozen for gang in replica.gangs):
        if gang.stored and not (gang.spec.halt or gang.is_done):
            running.add(gang.spec.set_replica)
            halted = gang.amended(halt=Halt.SUSPENDED, setback=None).spec
            yield Update(owner, GANG.name, gang.stored, {"/spec": halted.to_json()})
    spares = workload.observed.spares if workload.frozen else ()
    yield from (Delete(owner, "Pod", pod) for pod in spares if not pod.deleting)
    indices = {replica.index for replica in frozen}
    for pod in workload.observed.pods:
        if pod.live and pod.replica not in running and (workload.frozen or pod.replica in indices):
            yield Delete(owner, "Pod", pod)
