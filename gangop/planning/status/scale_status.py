"""The counts and selectors behind the `/scale` subresources of a set, a clique and a group.

An autoscaler multiplies its ratio by the number of selected pods and writes the result as
replicas. So a selector matches exactly one pod for each unit of scale.
"""

from collections.abc import Iterable, Iterator, Sequence
from datetime import timedelta

from gangop.api import names
from gangop.api.crds import CLIQUE
from gangop.api.scale_targets import PodCliqueScalingGroupStatus, PodCliqueStatus, ScaleStatus
from gangop.planning.model.actions import WriteStatus
from gangop.planning.model.workload import Clique, Gang, Parts, Replica, ScaleTarget, Workload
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
        active = list(filter(None, map(_active_cliques, workload.replicas)))
        leader = max(
            [*standalone, *(name for group in template.groups for name in group.clique_names)],
            # Kubernetes stops two autoscalers that select the same pod.
            key=lambda name: (sum(name in cliques for cliques in active), name not in autoscaled),
        )
        copies = [cliques[leader] for cliques in active if leader in cliques]
        every = (clique for each in copies for _, clique in each)
        labels |= {names.CLIQUE: leader, names.POD_INDEX: _first_slot(every)}
        if leader not in standalone:
            return f"{_selector(workload, labels)},{_one_group_replica(copies)}"
    return _selector(workload, labels)


def _active_cliques(replica: Replica) -> dict[str, list[tuple[Gang, Clique]]]:
    found: dict[str, list[tuple[Gang, Clique]]] = {}
    for gang, clique in ((g, c) for g in replica.gangs for c in g.cliques if c.spec.replicas):
        found.setdefault(clique.spec.name, []).append((gang, clique))
    return found


def _first_slot(cliques: Iterable[Clique]) -> int:
    """The lowest pod index that all these have, as a scale-in may have taken slot 0."""
    with_gaps = [set(each.spec.slots) for each in cliques if each.spec.slots is not None]
    return min(set.intersection(*with_gaps), default=0) if with_gaps else 0


def _one_group_replica(copies: Sequence[Parts]) -> str:
    """Selects one replica of a group in each set replica, whatever gaps each has."""
    indices = [{clique.spec.group_replica or 0 for _, clique in each} for each in copies]
    if common := set.intersection(*indices or [{0}]):
        return f"{names.GROUP_REPLICA}={min(common)}"
    # A scaled gang has just one group replica, so its name is enough.
    chosen = [min(each, key=lambda part: not part[0].spec.base_gang) for each in copies]
    gangs = ",".join(gang.name for gang, _ in chosen)
    numbers = ",".join(sorted({str(clique.spec.group_replica) for _, clique in chosen}))
    return f"{names.GANG} in ({gangs}),{names.GROUP_REPLICA} in ({numbers})"


def writes(workload: Workload, of_gangs: Iterable[WriteStatus]) -> Iterator[WriteStatus]:
    """A scale target's status may wait for as long as that of its replica's gangs."""
    delay: dict[int | None, timedelta] = {}
    for each in of_gangs:
        delay[each.target.replica] = min(each.delay, delay.get(each.target.replica, each.delay))
    for replica in workload.replicas:
        early = any(gang.stored is None for gang in replica.gangs)
        for target in replica.scale_targets:
            stored = target.stored
            if stored is None or (stored.spec != target.spec and not replica.frozen):
                continue
            # In a large set, a first status that waited from now would be due before any pod.
            if early and not (stored.status or workload.observed.write_failure):
                continue
            observe = _clique if target.kind == CLIQUE.name else _group
            status = observe(workload, replica, target).to_json()
            status["observedGeneration"] = stored.generation
            last = stored.status.get("acceptedReplicas") if replica.frozen else target.spec.replicas
            status |= {} if last is None else {"acceptedReplicas": last}
            if status != stored.status:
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
    slot = _first_slot(c for each in present for c in each if c.spec.name == leader)
    return PodCliqueScalingGroupStatus(
        replicas=len(present),
        scheduled_replicas=sum(all(c.minimum_scheduled for c in each) for each in present),
        updated_replicas=sum(all(c.updated == len(c.pods) for c in each) for each in present),
        replica_indices=target.indices.with_gaps,
        available_replicas=sum(all(c.minimum_ready for c in each) for each in present),
        selector=_selector(workload, {**labels, names.POD_INDEX: slot}),
    )
