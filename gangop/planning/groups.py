"""Describes a gang to other schedulers, and keeps the group objects that they read."""

from collections.abc import Iterator, Mapping

from gangop import backends
from gangop.api import names
from gangop.api.features import TopologyConstraint
from gangop.api.schema import Json
from gangop.backends import kai
from gangop.backends.base import Backend, Group, Member, Packing
from gangop.planning import constraints
from gangop.planning.companions import digest
from gangop.planning.model import Gang, Workload
from gangop.planning.problems import Problem, at
from gangop.planning.records import CliqueSet
from gangop.planning.snapshot import Snapshot
from gangop.planning.topology import levels_of


def _settings(owner: CliqueSet) -> dict[str, str]:
    assert owner.blueprint
    settings = {**owner.annotations, **owner.labels}
    for clique in owner.blueprint.spec.template.cliques:
        settings |= (clique.annotations or {}) | (clique.labels or {})
    return settings


def backends_of(cluster: Snapshot, owner: CliqueSet) -> tuple[Backend, ...]:
    assert owner.blueprint
    coscheduler = cluster.policy.coscheduling_scheduler_name
    return backends.chosen(owner.blueprint.scheduler, _settings(owner), coscheduler)


def problems(cluster: Snapshot, owner: CliqueSet) -> Iterator[Problem]:
    assert owner.blueprint
    written = list(constraints.written(owner.blueprint.spec.template))
    for backend in backends_of(cluster, owner):
        field = "podSpec.schedulerName" if backend.places else f"The label {backends.QUEUE_LABEL}"
        for api in [backend.api, *([kai.TOPOLOGY] if backend.packs and written else ())]:
            if api.name not in cluster.installed:
                yield Problem(
                    f"{field} asks for {backend.title}, but the cluster lacks the CRD {api.name}: "
                    f"install {backend.title}, or remove that from the set."
                )
        yield from (Problem(each, "metadata.labels") for each in backend.problems(_settings(owner)))
        for path, constraint in written if backend.places else ():
            if constraint.spread or not backend.packs:
                yield at(
                    f"{path}{'.spread' if backend.packs else ''}",
                    "cannot be expressed to "
                    f"{backend.title}: use the default scheduler, or create the set without it.",
                )


def attach(cluster: Snapshot, workload: Workload) -> Iterator[tuple[str, Json]]:
    """Gives each gang its groups. Yields the kind and body of each shared object that they need."""
    owner = workload.record
    if not (owner.blueprint and (chosen := backends_of(cluster, owner))):
        return
    settings = _settings(owner)
    template, levels = owner.blueprint.spec.template, levels_of(cluster, workload)
    named = {
        level
        for _, each in constraints.written(template)
        for level in (each.packing.required, each.packing.preferred)
    }
    labels = [label for level, label in levels.items() if level in named]
    binding = cluster.topologies.get(constraints.topology_name(template) or "")
    topology = binding.references.get("kai-scheduler") if binding else None
    if labels and not topology and backends.KAI in chosen:
        # KAI's levels are immutable, so the object is named after them.
        topology = f"gangop-{digest(labels)}"
        meta = {"name": topology, "labels": {names.MANAGED_BY: names.MANAGER}}
        head = {"apiVersion": kai.TOPOLOGY.api_version, "kind": kai.TOPOLOGY.kind}
        yield kai.TOPOLOGY.name, head | {"metadata": meta, "spec": kai.topology_spec(labels)}
    for replica in workload.replicas:
        for gang in () if replica.frozen else replica.gangs:
            waves = {clique.wave for clique in gang.cliques if clique.spec.wave}
            gang.groups = {
                wave: _group(gang, wave, levels, topology, settings)
                for wave in sorted(waves)
                if not gang.spec.halt
            }


def member_name(clique: str, group: str | None, group_replica: int | None) -> str:
    return names.join(group, group_replica, clique)


def _group(
    gang: Gang,
    wave: int,
    levels: Mapping[str, str],
    topology: str | None,
    settings: Mapping[str, str],
) -> Group:
    """Cliques that wake get a group of their own, as a scheduler may lag behind a changed one."""
    owner = gang.owner
    assert owner.blueprint
    template = owner.blueprint.spec.template
    of_groups = {group.name: group.topology_constraint for group in template.groups}

    def packing(constraint: TopologyConstraint | None) -> Packing:
        wanted = (constraint.packing.required, constraint.packing.preferred) if constraint else ()
        return Packing(*(levels.get(level or "") for level in wanted))

    members, founders = [], 0
    for clique in gang.cliques:
        spec = clique.spec
        if spec.wave and clique.blueprint and clique.wave == wave:
            labels = {names.CLIQUE: spec.name}
            labels |= {names.GROUP_REPLICA: str(spec.group_replica)} if spec.group else {}
            founders = spec.wave.total
            members.append(
                Member(
                    member_name(spec.name, spec.group, spec.group_replica),
                    min(spec.wave.pods, spec.minimum),
                    labels,
                    packing(clique.blueprint.template.topology_constraint),
                    spec.group and names.join(spec.group, spec.group_replica),
                    packing(of_groups.get(spec.group or "")),
                )
            )
    stem = gang.name[:52]
    return Group(
        name=f"{stem}-{digest([gang.name, wave])}" if wave else gang.name,
        unique_name=f"{stem}-{digest([gang.stored and gang.stored.uid, gang.spec.attempt, wave])}",
        members=members,
        founders=founders,
        priority_class=template.priority_class_name or None,
        packing=packing(template.topology_constraint),
        topology=topology,
        settings=settings,
    )


def objects(gang: Gang) -> Iterator[tuple[Backend, str, Json]]:
    """The backend, the name and the spec of each group object."""
    for backend in gang.backends:
        for group in gang.groups.values():
            if spec := backend.group_spec(group):
                yield backend, group.name, spec
