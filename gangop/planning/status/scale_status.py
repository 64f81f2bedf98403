"""The counts and selectors behind the `/scale` subresources of a set, a clique and a group.

An autoscaler multiplies its ratio by the number of selected pods and writes the result as
replicas. So a selector matches exactly one pod for each unit of scale.
"""

from collections.abc import Iterable, Iterator
from datetime import timedelta

from gangop.api import names
from gangop.api.crds import CLIQUE
from gangop.api.scale_targets import PodCliqueScalingGroupStatus, PodCliqueStatus, ScaleStatus
from gangop.planning.model.actions import WriteStatus
from gangop.planning.model.workload import Clique, Replica, ScaleTarget, Workload
from gangop.planning.status import write_delay


def _selector(workload: Workload, labels: dict[str, str | int]) -> str:
    labels = {names.SET: workload.record.name, **labels}
    return ",".join(f"{key}={value}" for key, value in labels.items())


def set_selector(workload: Workload) -> str:
    labels: dict[str, str | int] = {}
    if parsed := workload.record.parsed:
        template = parsed.spec.template
        standalone = [clique.name for clique in template.standalone_cliques]
        autoscaled = {c.name for c in template.cliques if c.spec.auto_scaling_config}
        autoscaled |= {n for g in template.groups if g.scale_config for n in g.clique_names}
        bases = (replica.gangs[0] for replica in workload.replicas if replica.gangs)
        active = [{c.name for c in gang.spec.cliques if c.replicas} for gang in bases]
        leader = max(
            [*standalone, *(name for group in template.groups for name in group.clique_names)],
            # Kubernetes stops two autoscalers that select the same pod.
            key=lambda name: (sum(name in cliques for cliques in active), name not in autoscaled),
        )
        labels |= {names.CLIQUE: leader, names.POD_INDEX: 0}
        if leader not in standalone:
            labels[names.GROUP_REPLICA] = 0
    return _selector(workload, labels)


def writes(workload: Workload, of_gangs: Iterable[WriteStatus]) -> Iterator[WriteStatus]:
    """A scale target's status may wait for as long as that of its replica's gangs."""
    delay: dict[int | None, timedelta] = {}
    for each in of_gangs:
        delay[each.target.replica] = min(each.delay, delay.get(each.target.replica, each.delay))
    for replica in workload.replicas:
        for target in replica.scale_targets:
            stored = target.stored
            if stored is None or (stored.spec != target.spec and not replica.frozen):
                continue
            observe = _clique if target.kind == CLIQUE.name else _group
            status = observe(workload, replica, target).to_json()
            status["observedGeneration"] = stored.generation
            if status != stored.status:
                early = any(gang.stored is None for gang in replica.gangs)
                wait = delay.get(replica.index, write_delay.SOON if early else write_delay.NOW)
                yield WriteStatus(workload.record, target.kind, stored, status, None, wait)


def _clique(workload: Workload, replica: Replica, target: ScaleTarget) -> ScaleStatus:
    own = [c for gang in replica.gangs for c in gang.cliques if c.spec.name == target.member]
    labels: dict[str, str | int] = {names.SET_REPLICA: replica.index, names.CLIQUE: target.member}
    return PodCliqueStatus(
        replicas=sum(len(clique.pods) for clique in own),
        scheduled_replicas=sum(clique.scheduled for clique in own),
        updated_replicas=sum(clique.updated for clique in own),
        ready_replicas=sum(clique.ready for clique in own),
        schedule_gated_replicas=sum(bool(p.gates) for c in own for p in c.pods.values()),
        hpa_pod_selector=_selector(workload, labels),
    )


def _group(workload: Workload, replica: Replica, target: ScaleTarget) -> ScaleStatus:
    parsed = workload.record.parsed
    assert parsed
    by_index: dict[int | None, list[Clique]] = {}
    for clique in (clique for gang in replica.gangs for clique in gang.cliques):
        if clique.spec.group == target.member:
            by_index.setdefault(clique.spec.group_replica, []).append(clique)
    present = [each for each in by_index.values() if any(clique.pods for clique in each)]
    group = next(group for group in parsed.spec.template.groups if group.name == target.member)
    active = {clique.spec.name for each in present for clique in each if clique.spec.replicas}
    leader = max(group.clique_names, key=lambda name: name in active)
    labels = {names.SCALING_GROUP: target.name, names.CLIQUE: leader}
    return PodCliqueScalingGroupStatus(
        replicas=len(present),
        scheduled_replicas=sum(all(c.minimum_scheduled for c in each) for each in present),
        updated_replicas=sum(all(c.updated == len(c.pods) for c in each) for each in present),
        available_replicas=sum(all(c.minimum_ready for c in each) for each in present),
        selector=_selector(workload, {**labels, names.POD_INDEX: 0}),
    )
