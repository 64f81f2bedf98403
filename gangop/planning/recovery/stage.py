"""Stage 3, Recover: decides which gangs give up pods.

Each decision is only a change to a gang's spec. The next pass finds the pods that the stored spec
leaves out, and deletes them.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from datetime import datetime

from gangop.api.podgang import Health
from gangop.api.units import parse_duration
from gangop.planning.devices.stage import DeviceWaits
from gangop.planning.model.actions import Delete
from gangop.planning.model.results import Clock, StageResult
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.model.workload import Gang, GangKey, Replica, Workload
from gangop.planning.recovery import drains, failure_policy, health, restarts
from gangop.planning.recovery.detection import FailureDetector
from gangop.planning.recovery.failure_policy import Action, PodFailure
from gangop.planning.recovery.setbacks import Setbacks
from gangop.planning.scheduling.topology import Topologies


@dataclass(frozen=True, kw_only=True)
class Recovered(StageResult):
    workloads: Sequence[Workload]
    """The sets, with each gang's spec as it is to be stored next."""
    health: Mapping[GangKey, dict[str, Health]]
    """It leaves out frozen gangs, whose health stays as it is stored."""
    on_timeout_clock: Set[GangKey]
    """The gangs for which the schedulingTimeout runs."""


def recover(
    snapshot: Snapshot,
    workloads: Sequence[Workload],
    topologies: Topologies,
    devices: DeviceWaits,
    now: datetime,
) -> Recovered:
    clock = Clock(now)
    setbacks = Setbacks(snapshot, topologies, devices, clock)
    workloads = setbacks.apply(workloads)
    assessed = {g.key: health.assess(g, now) for each in workloads for g in each.active_gangs}
    detector = FailureDetector(snapshot, devices, assessed, clock)

    def after_failures(replica: Replica) -> Replica:
        for detect in detector.lost_members, detector.breaches, detector.late_starts:
            replica = _respond(replica, detect(replica), now)
        return replica

    workloads = [each.map_replicas(after_failures) for each in workloads]
    workloads = [w if w.frozen else drains.make_way(snapshot, w, now) for w in workloads]
    return Recovered(
        workloads=workloads,
        health=assessed,
        on_timeout_clock=setbacks.on_timeout_clock,
        writes=[w for each in workloads if not each.frozen for w in _force_deletions(each, clock)],
        requeue_at=clock.requeue_at,
    )


def _respond(replica: Replica, failures: Iterable[PodFailure], now: datetime) -> Replica:
    """Applies at most one restart to each gang. Other failures are found again once it is stored.

    REPLACE needs no change of the spec, as the later stages fill every empty slot.
    """
    amended: dict[Gang, Gang] = {}
    for failure in failures:
        response = failure_policy.decide(failure, replica)
        gang = response.gang
        if response.action != Action.REPLACE and gang.is_steady and gang not in amended:
            amended[gang] = restarts.apply(failure, response, now)
    return replica.map_gangs(lambda gang: amended.get(gang, gang)) if amended else replica


def _force_deletions(workload: Workload, clock: Clock) -> Iterator[Delete]:
    """Removes pods that are still terminating `forceDeleteAfter` after their grace period."""
    if after := workload.record.spec.recovery.force_delete_after:
        delay = parse_duration(after)
        for pod in workload.observed.pods:
            if pod.gone_by and not pod.forced and clock.has_passed(pod.gone_by + delay):
                yield Delete(workload.record, "Pod", pod, grace=0)
