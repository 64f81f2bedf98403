"""Deletes the pods that a stored PodGang leaves out, and the children that a set no longer has."""

from collections.abc import Iterator, Mapping

from gangop.api.crds import CLIQUE, GANG, SCALING_GROUP
from gangop.planning.model.actions import Delete
from gangop.planning.model.admission_groups import Prerequisites
from gangop.planning.model.workload import GangKey, Workload
from gangop.planning.scheduling import podgroups
from gangop.planning.scheduling.podgroups import PodGroups


def pods(workload: Workload, prerequisites: Mapping[GangKey, Prerequisites]) -> Iterator[Delete]:
    for gang in workload.gangs:
        own = prerequisites[gang.key]
        # With no Service no pod can be created, so a rollout could not replace what it deletes.
        if own.are_met or (own.is_recorded and not any(c.is_handed_over for c in gang.cliques)):
            yield from (Delete(workload.record, "Pod", pod) for pod in gang.to_delete)
    yield from (Delete(workload.record, "Pod", pod) for pod in workload.strays)


def children(workload: Workload, pod_groups: PodGroups) -> Iterator[Delete]:
    owner, observed, replicas = workload.record, workload.observed, workload.replicas
    wanted = {("Service", replica.name) for replica in replicas}
    wanted |= {(each.kind, each.name) for replica in replicas for each in replica.scale_targets}
    for gang in workload.gangs:
        own = podgroups.objects(gang, pod_groups.by_gang.get(gang.key, {}))
        wanted |= {(GANG.name, gang.name), *((backend.api.name, name) for backend, name, _ in own)}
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
