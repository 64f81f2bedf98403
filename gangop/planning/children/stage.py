"""Stage 4, Sync children: stores the decisions so far, and keeps every object of a set but pods.

A gang's pods are left alone until its prerequisites are stored. So a crash between any two writes
needs no recovery code: the next pass finds the same work to do.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import chain

from gangop.planning.children import autoscalers, disruption_budgets, leftovers, replica_objects
from gangop.planning.devices import (
    device_objects,
    initial_members,
    managed_domains,
    shared_claims,
    stuck_claims,
)
from gangop.planning.devices.stage import DeviceWaits
from gangop.planning.model.actions import WRITES_PER_PASS, Write
from gangop.planning.model.admission_groups import Prerequisites
from gangop.planning.model.owned import Unclaimable
from gangop.planning.model.results import Clock, StageResult
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.model.waits import Wait
from gangop.planning.model.workload import Clique, GangKey, Workload
from gangop.planning.pods import start_order
from gangop.planning.recovery import completion
from gangop.planning.scheduling import podgroups
from gangop.planning.scheduling.topology import Topologies

# What a step of this stage can find: a write, a notice that holds no pod, or a missing claim.
Step = Write | Wait | Unclaimable


@dataclass(frozen=True, kw_only=True)
class Children(StageResult):
    prerequisites: Mapping[GangKey, Prerequisites]
    unclaimable: Mapping[Clique, Wait]
    notices: Mapping[str, Sequence[Wait]]
    """By the UID of the set, what is amiss but holds no pod."""


def sync_children(
    snapshot: Snapshot,
    workloads: Sequence[Workload],
    topologies: Topologies,
    devices: DeviceWaits,
    now: datetime,
) -> Children:
    clock, writes = Clock(now), list[Write]()
    prerequisites, unclaimable = dict[GangKey, Prerequisites](), dict[Clique, Wait]()
    notices: dict[str, list[Wait]] = {workload.record.uid: [] for workload in workloads}
    for workload in workloads:
        uid, pod_groups = workload.record.uid, podgroups.describe(snapshot, workload)
        due, found = replica_objects.record(snapshot, workload, topologies[uid], pod_groups)
        subjects: list[Iterable[Step]] = [pod_groups.writes, due]
        if not workload.frozen:
            prepared = [gang for gang in workload.gangs if found[gang.key].are_met]
            misfits = {gang: list(initial_members.misfits(gang)) for gang in prepared}
            subjects += [
                leftovers.pods(workload, found),
                leftovers.children(workload, pod_groups),
                autoscalers.writes(snapshot, workload),
                disruption_budgets.writes(snapshot, workload),
                _start_barriers(workload, found, devices),
                chain(*misfits.values()),
                (w for g in prepared if not misfits[g] for w in stuck_claims.deletions(g, clock)),
                device_objects.writes(snapshot, workload),
                managed_domains.writes(snapshot, workload, clock),
                shared_claims.writes(snapshot, workload),
            ]
            # A gang that has pods to make again must not be released with the others alone.
            found = found | {
                g.key: found[g.key]._replace(are_met=False) for g in prepared if misfits[g]
            }
        for subject in *subjects, completion.clean_up(workload.record, clock):
            limit = len(writes) + WRITES_PER_PASS
            for step in subject:
                if isinstance(step, Unclaimable):
                    unclaimable.setdefault(step.clique, step.wait)
                elif isinstance(step, Wait):
                    notices[uid].append(step)
                elif len(writes) < limit:
                    writes.append(step)
        prerequisites |= found
    return Children(
        prerequisites=prerequisites,
        unclaimable=unclaimable,
        notices=notices,
        writes=writes,
        requeue_at=clock.requeue_at,
    )


def _start_barriers(
    workload: Workload, prerequisites: Mapping[GangKey, Prerequisites], devices: DeviceWaits
) -> Iterator[Write]:
    for replica in workload.replicas:
        for gang in replica.gangs:
            if prerequisites[gang.key].are_met and gang.started:
                untested = devices.preflights[gang.key].untested_waves
                yield from start_order.openings(replica, gang, untested)
