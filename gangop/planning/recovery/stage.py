"""Stage 3, Recover: decides which gangs give up pods.

Each decision is only a change to a gang's spec. The next pass finds the pods that the stored spec
leaves out, and deletes them.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, replace
from datetime import datetime
from functools import partial

from gangop.api.podgang import Health
from gangop.api.units import parse_duration
from gangop.planning.devices.stage import DeviceWaits
from gangop.planning.model.actions import Delete
from gangop.planning.model.records import Pod
from gangop.planning.model.results import Clock, StageResult
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.model.workload import Gang, GangKey, Replica, Workload
from gangop.planning.recovery import (
    evidence,
    failure_policy,
    health,
    hindsight,
    restarts,
    spare_use,
)
from gangop.planning.recovery.detection import FailureDetector, can_fail
from gangop.planning.recovery.failure_policy import Action, PodFailure
from gangop.planning.recovery.lost_nodes import LostNodes
from gangop.planning.recovery.setbacks import Setbacks
from gangop.planning.scheduling import gates
from gangop.planning.scheduling.topology import Topologies


@dataclass(frozen=True, kw_only=True)
class Recovered(StageResult):
    workloads: Sequence[Workload]
    """The sets, with each gang's spec as it is to be stored next."""
    health: Mapping[GangKey, dict[str, Health]]
    """It leaves out frozen gangs, whose health stays as it is stored."""
    on_timeout_clock: Set[GangKey]
    """The gangs for which the schedulingTimeout runs."""
    lost_nodes: LostNodes


def recover(
    snapshot: Snapshot,
    workloads: Sequence[Workload],
    topologies: Topologies,
    devices: DeviceWaits,
    now: datetime,
) -> Recovered:
    clock = Clock(now)
    setbacks = Setbacks(snapshot, topologies, devices, clock)
    workloads = setbacks.apply(list(map(_with_spares, workloads)))
    active = (replica for each in workloads for replica in each.replicas if not replica.frozen)
    assessed = {gang.key: health.assess(gang, r, now) for r in active for gang in r.gangs}
    lost_nodes = LostNodes(snapshot, clock)
    detector = FailureDetector(snapshot, devices, assessed, lost_nodes, clock)

    def after_failures(replica: Replica) -> Replica:
        replica = replica.map_gangs(partial(hindsight.corrected, snapshot, now))
        for detect in detector.lost_members, detector.breaches, detector.late_starts:
            replica = _respond(replica, detect(replica), now)
        replica = replica.map_gangs(partial(_leave_finished_group, setbacks, replica))
        replica = replica.map_gangs(partial(_with_unreachable_nodes, snapshot))
        replica = replica.map_gangs(lambda g: spare_use.use(snapshot, topologies[g.owner.uid], g))
        return gates.in_order(replica.map_gangs(partial(_forget_uncordoned, snapshot)))

    workloads = [each.map_replicas(after_failures) for each in workloads]
    return Recovered(
        workloads=workloads,
        health=assessed,
        on_timeout_clock=setbacks.on_timeout_clock,
        lost_nodes=lost_nodes,
        writes=[w for each in workloads if not each.frozen for w in _force_deletions(each, clock)],
        requeue_at=clock.requeue_at,
    )


def _with_spares(workload: Workload) -> Workload:
    by_gang: dict[str, list[Pod]] = {}
    for pod in sorted(workload.observed.spares, key=lambda pod: pod.name):
        by_gang.setdefault(pod.spare.gang if pod.spare else "", []).append(pod)

    def with_own(gang: Gang) -> Gang:
        return replace(gang, spares=by_gang[gang.name]) if gang.name in by_gang else gang

    return workload.map_replicas(lambda each: each.map_gangs(with_own)) if by_gang else workload


def _respond(replica: Replica, failures: Iterable[PodFailure], now: datetime) -> Replica:
    """Applies at most one restart to each gang. Other failures are found again once it is stored.

    REPLACE only records the failure, as the later stages fill every empty slot.
    """
    restarted, noted = dict[Gang, Gang](), dict[Gang, Gang]()
    for failure in failures:
        response = failure_policy.decide(failure, replica)
        gang = response.gang
        if not gang.is_steady or gang in restarted or failure.gang.in_doubt:
            continue
        if response.action == Action.WAIT:
            noted[gang] = _in_doubt(noted.get(gang, gang), failure)
        elif response.action != Action.REPLACE:
            restarted[gang] = restarts.apply(failure, response, now)
        elif gang not in noted and evidence.is_news(failure, response, now):
            noted[gang] = evidence.recorded(failure, response, now)
    amended = noted | restarted
    return replica.map_gangs(lambda gang: amended.get(gang, gang)) if amended else replica


def _in_doubt(gang: Gang, failure: PodFailure) -> Gang:
    """The pods that have ended are the evidence, so they stay."""
    remark = "gangop waits a moment, as another rank or its node may have failed first."
    wait = failure.wait._replace(message=f"{failure.wait.message} {remark}")
    ended = {pod.uid for clique in failure.cliques for _, pod in clique.former if pod.has_ended}
    return replace(
        gang,
        in_doubt={**gang.in_doubt, **dict.fromkeys(failure.cliques, wait)},
        to_delete=[pod for pod in gang.to_delete if pod.uid not in ended],
    )


def _leave_finished_group(setbacks: Setbacks, replica: Replica, gang: Gang) -> Gang:
    is_due = gang.backends and can_fail(gang) and not gang.in_doubt
    return (setbacks.leave_finished_group(gang, replica) if is_due else None) or gang


def _with_unreachable_nodes(snapshot: Snapshot, gang: Gang) -> Gang:
    """Either setting says that a quick restart matters more than a process that may still run."""
    if not (gang.owner.spec.recovery.node_lost_after or gang.owner.spec.recovery.spares):
        return gang
    nodes = {pod.node for clique in gang.cliques for _, pod in clique.former if pod.node}
    down = set(filter(snapshot.is_down, nodes))
    return replace(gang, unreachable=down) if down else gang


def _forget_uncordoned(snapshot: Snapshot, gang: Gang) -> Gang:
    still = list(filter(snapshot.is_cordoned, gang.spec.vacated or ())) or None
    return gang if still == gang.spec.vacated else gang.amended(vacated=still)


def _force_deletions(workload: Workload, clock: Clock) -> Iterator[Delete]:
    """Removes pods that are still terminating `forceDeleteAfter` after their grace period."""
    if after := workload.record.spec.recovery.force_delete_after:
        delay = parse_duration(after)
        for pod in workload.observed.pods:
            if workload.observed.volumes.is_written_by(pod):
                continue  # Its object is all that keeps a second writer off the volume.
            if pod.gone_by and not pod.forced and clock.has_passed(pod.gone_by + delay):
                yield Delete(workload.record, "Pod", pod, grace=0)
