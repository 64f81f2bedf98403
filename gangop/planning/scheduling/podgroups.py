"""Describes a gang to other schedulers, and keeps the group objects that they read."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from gangop import backends
from gangop.api import names
from gangop.api.features import TopologyConstraint
from gangop.api.schema import Json
from gangop.backends import kai
from gangop.backends.base import Backend, Group, Member, Packing
from gangop.placement.needs import resource_requests
from gangop.planning.model.actions import Create
from gangop.planning.model.owned import digest
from gangop.planning.model.records import KAI_SCHEMA, CliqueSet, Definition
from gangop.planning.model.results import Clock
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.model.workload import Gang, GangKey, Workload
from gangop.planning.scheduling import kueue_groups, queue_settings
from gangop.planning.scheduling.kueue_groups import WaveGroup
from gangop.planning.scheduling.topology import levels_of
from gangop.planning.spec import topology_constraints
from gangop.planning.spec.problems import Problem, at


def backends_of(snapshot: Snapshot, owner: CliqueSet) -> tuple[Backend, ...]:
    assert owner.parsed
    coscheduler = snapshot.config.coscheduling_scheduler_name
    return backends.chosen(
        owner.parsed.scheduler, queue_settings.in_effect(snapshot, owner), coscheduler
    )


def problems(snapshot: Snapshot, owner: CliqueSet) -> Iterator[Problem]:
    written = list(topology_constraints.written(owner.spec.template))
    for backend in backends_of(snapshot, owner):
        field = "podSpec.schedulerName" if backend.places else f"The label {backends.QUEUE_LABEL}"
        for api in [backend.api, *([kai.TOPOLOGY] if backend.packs and written else ())]:
            if api.name not in snapshot.installed:
                yield Problem(
                    f"{field} asks for {backend.title}, but the cluster lacks the CRD {api.name}: "
                    f"install {backend.title}, or remove that from the set."
                )
        yield from (
            Problem(each, "metadata.labels")
            for each in backend.problems(queue_settings.as_written(owner))
        )
        for path, constraint in written if backend.places else ():
            if constraint.spread or constraint.segments or not backend.packs:
                remedy = "use the default scheduler, or create the set without it."
                part = "segments" if constraint.segments else "spread"
                where = f"{path}.{part}" if backend.packs or constraint.segments else path
                yield at(where, f"cannot be expressed to {backend.title}: {remedy}")


class PodGroups(NamedTuple):
    by_gang: Mapping[GangKey, Mapping[int, Group]] = {}
    """The group of each wave."""
    writes: Sequence[Create] = ()
    """For KAI's Topology, which all sets with the same levels share."""
    of_kueue: Sequence[WaveGroup] = ()


def describe(snapshot: Snapshot, workload: Workload, clock: Clock) -> PodGroups:
    owner = workload.record
    if not (owner.parsed and (chosen := backends_of(snapshot, owner))):
        return PodGroups()
    settings = queue_settings.in_effect(snapshot, owner)
    template, levels = owner.parsed.spec.template, levels_of(snapshot, workload)
    packings = (each.packing for _, each in topology_constraints.written(template))
    named = {level for each in packings for level in (each.required, each.preferred)}
    labels = [label for level, label in levels.items() if level in named]
    binding = snapshot.topologies.get(topology_constraints.topology_name(template) or "")
    topology = binding.references.get("kai-scheduler") if binding else None
    writes = []
    if labels and not topology and backends.KAI in chosen:
        # KAI's levels are immutable, so the object is named after them.
        topology = f"gangop-{digest(labels)}"
        meta = {"name": topology, "labels": {names.MANAGED_BY: names.MANAGER}}
        head = {"apiVersion": kai.TOPOLOGY.api_version, "kind": kai.TOPOLOGY.kind}
        body = head | {"metadata": meta, "spec": kai.topology_spec(labels)}
        if not snapshot.get_object(kai.TOPOLOGY.name, topology):
            writes.append(Create(owner, kai.TOPOLOGY.name, body))
    schema = snapshot.get_object(KAI_SCHEMA, backends.KAI.api.name)
    common = Group(
        name="",
        members=(),
        priority_class=None,
        packing=Packing(),
        topology=topology,
        settings=settings,
        own_settings={**owner.annotations, **owner.labels},
        has_staleness=isinstance(schema, Definition) and kai.STALENESS in schema.spec_fields,
        kueue=None,
    )
    by_gang, of_kueue = {}, list[WaveGroup]()
    for gang in (each for each in workload.active_gangs if not each.spec.halt):
        waves = sorted({clique.wave for clique in gang.cliques if clique.spec.wave})
        by_gang[gang.key] = own = {wave: _group(gang, wave, levels, common) for wave in waves}
        for group in kueue_groups.of_gang(snapshot, gang, clock):
            own[group.wave] = replace(own[group.wave], kueue=group.for_next_pods)
            of_kueue.append(group)
    return PodGroups(by_gang, writes, of_kueue)


def name_of(gang: Gang, wave: int) -> str:
    return f"{gang.name[:52]}-{digest([gang.name, wave])}" if wave else gang.name


def _group(gang: Gang, wave: int, levels: Mapping[str, str], common: Group) -> Group:
    """Each wave gets a group of its own, as a scheduler may be slow to see a change to one."""
    template = gang.owner.spec.template
    of_groups = {group.name: group.topology_constraint for group in template.groups}

    def packing(constraint: TopologyConstraint | None) -> Packing:
        wanted = (constraint.packing.required, constraint.packing.preferred) if constraint else ()
        return Packing(*(levels.get(level or "") for level in wanted))

    members, classes = [], [template.priority_class_name]
    for clique in gang.cliques:
        spec = clique.spec
        if spec.wave and clique.parsed and clique.wave == wave:
            labels = {names.CLIQUE: spec.name}
            labels |= {names.GROUP_REPLICA: str(spec.group_replica)} if spec.group else {}
            # A rank that has finished is not waited for, as its pod may be deleted at any time.
            unfinished = min(spec.wave.pods, spec.minimum) - len(clique.finished)
            minimum = 0 if clique.is_done else max(unfinished, 1)
            pod = clique.parsed.template.spec.pod_spec
            classes.append(pod.get("priorityClassName"))
            own = packing(clique.parsed.template.topology_constraint)
            parent = spec.group and names.join(spec.group, spec.group_replica)
            ended = (p for k, p in clique.former if k in clique.finished and p.has_succeeded)
            succeeded = min(sum(1 for _ in ended), min(spec.wave.pods, spec.minimum) - minimum)
            packings = own, parent, packing(of_groups.get(spec.group or ""))
            members.append(
                Member(spec.key, minimum, labels, resource_requests(pod), *packings, succeeded)
            )
    return replace(
        common,
        name=name_of(gang, wave),
        members=members,
        priority_class=next(filter(None, classes), None),
        packing=packing(template.topology_constraint),
    )


def objects(gang: Gang, groups: Mapping[int, Group]) -> Iterator[tuple[Backend, Group, Json]]:
    """The backend, the group and the spec of each group object."""
    for backend in gang.backends:
        for group in groups.values():
            if spec := backend.group_spec(group):
                yield backend, group, spec
