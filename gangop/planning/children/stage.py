"""Stage 4, Sync children: stores the decisions so far, and deletes whatever they leave out.

A gang's pods are left alone until its prerequisites are stored. So a crash between any two writes
needs no recovery code: the next pass finds the same work to do.
"""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import chain

from gangop.api.crds import CLIQUE, GANG, SCALING_GROUP
from gangop.planning.children import (
    autoscalers,
    disruption_budgets,
    kueue_quota,
    replica_objects,
    volume_claims,
)
from gangop.planning.children.volume_waits import VolumeWaits
from gangop.planning.devices import device_objects, initial_members, managed_domains, shared_claims
from gangop.planning.devices.stage import DeviceWaits
from gangop.planning.model.actions import WRITES_PER_PASS, Delete, Write
from gangop.planning.model.admission_groups import Prerequisites
from gangop.planning.model.owned import Unclaimable
from gangop.planning.model.records import Pod
from gangop.planning.model.results import Clock, StageResult
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.model.waits import Wait
from gangop.planning.model.workload import Clique, Gang, GangKey, Workload
from gangop.planning.pods import pod_volumes, start_order
from gangop.planning.recovery import completion
from gangop.planning.scheduling import podgroups
from gangop.planning.scheduling.podgroups import PodGroups
from gangop.planning.scheduling.topology import Topologies

# What a step of this stage can find: a write, a notice that holds up no pod, or a missing claim.
Step = Write | Wait | Unclaimable
STUCK_CLAIMS_AFTER = timedelta(seconds=10)


@dataclass(frozen=True, kw_only=True)
class Children(StageResult):
    prerequisites: Mapping[GangKey, Prerequisites]
    unclaimable: Mapping[Clique, Wait]
    notices: Mapping[str, Sequence[Wait]]
    """By the UID of the set, the problems that are reported but hold up no pod."""
    given_up: Sequence[tuple[Gang, Pod]]
    """The pods that a stored PodGang leaves out. The stage Hold deletes them."""


def sync_children(
    snapshot: Snapshot,
    workloads: Sequence[Workload],
    topologies: Topologies,
    devices: DeviceWaits,
    now: datetime,
) -> Children:
    clock, writes, given_up = Clock(now), list[Write](), list[tuple[Gang, Pod]]()
    prerequisites, unclaimable = dict[GangKey, Prerequisites](), dict[Clique, Wait]()
    notices: dict[str, list[Wait]] = {workload.record.uid: [] for workload in workloads}
    keys: set[Hashable] = set()
    for workload in workloads:
        uid, pod_groups = workload.record.uid, podgroups.describe(snapshot, workload, clock)
        due, found = replica_objects.sync(snapshot, workload, topologies[uid], pod_groups)
        kinds: list[Iterable[Step]] = [pod_groups.writes, due]
        if not workload.frozen:
            prepared = [gang for gang in workload.gangs if found[gang.key].are_met]
            outdated = {gang: list(initial_members.outdated(gang)) for gang in prepared}
            given_up += _given_up(workload, found)
            kinds += [
                (Delete(workload.record, "Pod", pod) for pod in workload.leftover_pods),
                _leftover_objects(workload, pod_groups),
                autoscalers.writes(snapshot, workload),
                disruption_budgets.writes(snapshot, workload),
                _start_barriers(workload, found, devices),
                chain(*outdated.values()),
                _stuck_pods((gang for gang in prepared if not outdated[gang]), clock),
                device_objects.writes(snapshot, workload),
                managed_domains.writes(snapshot, workload, clock),
                shared_claims.writes(snapshot, workload),
                volume_claims.writes(snapshot, workload, found),
                kueue_quota.writes(snapshot, workload, pod_groups.of_kueue, found, clock, keys),
            ]
            # While some of a gang's gated pods are made again, the rest must stay gated.
            remade = (gang.key for gang in prepared if outdated[gang])
            found = found | {key: found[key]._replace(are_met=False) for key in remade}
            if workload.observed.volumes.claims or pod_volumes.has_templates(workload.record):
                volumes = VolumeWaits(snapshot, workload.observed.volumes, clock)
                found |= {g.key: volumes.added_to(found[g.key], g) for g in workload.active_gangs}
        for steps in *kinds, completion.clean_up(workload.record, clock):
            # Each kind of child has its own limit, so one with many writes cannot starve the rest.
            limit = len(writes) + WRITES_PER_PASS
            for step in steps:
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
        given_up=given_up,
        writes=writes,
        keys=keys,
        requeue_at=clock.requeue_at,
    )


def _stuck_pods(gangs: Iterable[Gang], clock: Clock) -> Iterator[Delete]:
    """Replaces pods that can never be scheduled, as their status never lists all their claims.

    In Kubernetes 1.34 the claim controller can keep dropping one entry as it adds another
    (kubernetes/kubernetes#138407).
    """
    for gang, pod in ((g, p) for g in gangs for p in g.pods if p.half_claimed and not p.node):
        if clock.has_passed(pod.created + STUCK_CLAIMS_AFTER):
            yield Delete(gang.owner, "Pod", pod)


def _start_barriers(
    workload: Workload, prerequisites: Mapping[GangKey, Prerequisites], devices: DeviceWaits
) -> Iterator[Write]:
    for replica in workload.replicas:
        for gang in replica.gangs:
            if prerequisites[gang.key].are_met and gang.started:
                untested = devices.preflights[gang.key].untested_waves
                yield from start_order.open_barriers(replica, gang, untested)


def _given_up(
    workload: Workload, found: Mapping[GangKey, Prerequisites]
) -> Iterator[tuple[Gang, Pod]]:
    for gang in workload.gangs:
        own = found[gang.key]
        # With no Service no pod can be created, so pods that go only to be replaced must wait.
        if own.are_met or (own.is_recorded and not any(c.spec.handovers for c in gang.cliques)):
            yield from ((gang, pod) for pod in gang.to_delete)


def _leftover_objects(workload: Workload, pod_groups: PodGroups) -> Iterator[Delete]:
    owner, observed, replicas = workload.record, workload.observed, workload.replicas
    wanted = {("Service", replica.name) for replica in replicas}
    wanted |= {(each.kind, each.name) for replica in replicas for each in replica.scale_targets}
    for gang in workload.gangs:
        own = podgroups.objects(gang, pod_groups.by_gang.get(gang.key, {}))
        wanted |= {(GANG.name, gang.name), *((backend.api.name, g.name) for backend, g, _ in own)}
    # A frozen replica's PodGroups are not worked out, so any of them could still be in use.
    frozen = any(replica.frozen for replica in replicas)
    for kind, stored in (
        *(() if frozen else observed.group_objects.items()),
        (GANG.name, observed.gangs),
        ("Service", observed.services),
        (CLIQUE.name, observed.cliques),
        (SCALING_GROUP.name, observed.groups),
    ):
        for name, child in stored.items():
            if (kind, name) not in wanted and not child.deleting:
                yield Delete(owner, kind, child)
