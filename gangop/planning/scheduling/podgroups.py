"""Describes a gang to other schedulers, and keeps the group objects that they read."""

from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from gangop import backends
from gangop.api import names
from gangop.api.features import TopologyConstraint
from gangop.api.schema import Json
from gangop.backends import kai
from gangop.backends.base import Backend, Group, Member, Packing
from gangop.planning.model.actions import Create
from gangop.planning.model.owned import digest
from gangop.planning.model.records import CliqueSet
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.model.workload import Gang, GangKey, Workload
from gangop.planning.scheduling.topology import levels_of
from gangop.planning.spec import topology_constraints
from gangop.planning.spec.problems import Problem, at


def _settings(owner: CliqueSet) -> dict[str, str]:
    """All labels and annotations of the set and its cliques, from which backends read options."""
    settings = {**owner.annotations, **owner.labels}
    for clique in owner.spec.template.cliques:
        settings |= (clique.annotations or {}) | (clique.labels or {})
    return settings


def backends_of(snapshot: Snapshot, owner: CliqueSet) -> tuple[Backend, ...]:
    assert owner.parsed
    coscheduler = snapshot.config.coscheduling_scheduler_name
    return backends.chosen(owner.parsed.scheduler, _settings(owner), coscheduler)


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
        yield from (Problem(each, "metadata.labels") for each in backend.problems(_settings(owner)))
        for path, constraint in written if backend.places else ():
            if constraint.spread or not backend.packs:
                remedy = "use the default scheduler, or create the set without it."
                where = f"{path}.spread" if backend.packs else path
                yield at(where, f"cannot be expressed to {backend.title}: {remedy}")


class PodGroups(NamedTuple):
    by_gang: Mapping[GangKey, Mapping[int, Group]] = {}
    """The group of each wave."""
    writes: Sequence[Create] = ()
    """For KAI's Topology, which all sets with the same levels share."""


def describe(snapshot: Snapshot, workload: Workload) -> PodGroups:
    owner = workload.record
    if not (owner.parsed and (chosen := backends_of(snapshot, owner))):
        return PodGroups()
    settings = _settings(owner)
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
    by_gang = {}
    for gang in workload.active_gangs:
        if not gang.spec.halt:
            waves = sorted({clique.wave for clique in gang.cliques if clique.spec.wave})
            by_gang[gang.key] = {n: _group(gang, n, levels, topology, settings) for n in waves}
    return PodGroups(by_gang, writes)


def _group(
    gang: Gang, wave: int, levels: Mapping[str, str], topology: str | None, settings: dict[str, str]
) -> Group:
    """Each wave gets a group of its own, as a scheduler may be slow to see a change to one."""
    template = gang.owner.spec.template
    of_groups = {group.name: group.topology_constraint for group in template.groups}

    def packing(constraint: TopologyConstraint | None) -> Packing:
        wanted = (constraint.packing.required, constraint.packing.preferred) if constraint else ()
        return Packing(*(levels.get(level or "") for level in wanted))

    members, initial_members = [], 0
    for clique in gang.cliques:
        spec = clique.spec
        if spec.wave and clique.parsed and clique.wave == wave:
            labels = {names.CLIQUE: spec.name}
            labels |= {names.GROUP_REPLICA: str(spec.group_replica)} if spec.group else {}
            initial_members = spec.wave.total
            minimum = min(spec.wave.pods, spec.minimum)
            own = packing(clique.parsed.template.topology_constraint)
            parent = spec.group and names.join(spec.group, spec.group_replica)
            of_parent = packing(of_groups.get(spec.group or ""))
            members.append(Member(spec.key, minimum, labels, own, parent, of_parent))
    stem = gang.name[:52]
    return Group(
        name=f"{stem}-{digest([gang.name, wave])}" if wave else gang.name,
        unique_name=f"{stem}-{digest([gang.stored and gang.stored.uid, gang.spec.attempt, wave])}",
        members=members,
        initial_members=initial_members,
        priority_class=template.priority_class_name or None,
        packing=packing(template.topology_constraint),
        topology=topology,
        settings=settings,
    )


def objects(gang: Gang, groups: Mapping[int, Group]) -> Iterator[tuple[Backend, str, Json]]:
    """The backend, the name and the spec of each group object."""
    for backend in gang.backends:
        for group in groups.values():
            if spec := backend.group_spec(group):
                yield backend, group.name, spec
