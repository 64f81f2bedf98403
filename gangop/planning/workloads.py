"""Decides whether a set is accepted, and builds the planner's view of it."""

from collections.abc import Iterable, Sequence
from datetime import datetime

from gangop.api import names
from gangop.api.crds import GANG
from gangop.api.status import Reason
from gangop.planning import gangs, groups, members, scale
from gangop.planning.actions import Plan, Wait
from gangop.planning.members import PodsByClique
from gangop.planning.model import Gang, Replica, Workload
from gangop.planning.records import StoredGang
from gangop.planning.snapshot import SetSnapshot, Snapshot
from gangop.planning.unsupported import unsupported_annotations
from gangop.planning.updates import CheckPendingError, update_problems

MOST_PROBLEMS_SHOWN = 8


def build(cluster: Snapshot, snapshot: SetSnapshot, plan: Plan, now: datetime) -> Workload | None:
    """None for the moment in which a dry run is under way."""
    owner, blueprint = snapshot.record, snapshot.record.blueprint
    pods = members.by_clique(snapshot.pods)
    recorded: dict[int, list[StoredGang]] = {}
    for stored in snapshot.gangs.values():
        recorded.setdefault(stored.spec.set_replica, []).append(stored)

    def refused(problems: Sequence[str], reason: Reason = Reason.INVALID_SPEC) -> Workload:
        replicas = [_frozen(snapshot, index, recorded[index], pods) for index in sorted(recorded)]
        return Workload(snapshot, replicas, Wait(reason, _summary(problems)), True)

    found = [*owner.problems, *unsupported_annotations("metadata.annotations", owner.annotations)]
    if found or blueprint is None or (found := list(scale.template_size_problems(blueprint))):
        return refused(found)
    if found := list(groups.problems(cluster, owner)):
        return refused(found)
    extents = scale.extents(pods)
    handles = [
        scale.handles(snapshot, blueprint, index, recorded.get(index, ()), extents)
        for index in range(blueprint.spec.replicas)
    ]
    if found := list(scale.scale_problems(blueprint, [h for each in handles for h in each])):
        return refused(found)

    backends = groups.backends_of(cluster, owner)
    builder = gangs.GangBuilder(cluster, snapshot, blueprint, pods, backends, now)
    workload, conflicts = Workload(snapshot, []), list[str]()
    for index, own_handles in enumerate(handles):
        name = names.join(owner.name, index)
        shapes = dict(gangs.shapes(blueprint, name, own_handles))
        needed = [("Service", name), *((handle.kind, handle.name) for handle in own_handles)]
        needed += ((GANG.name, gang_name) for gang_name in shapes)
        if taken := _taken(cluster, snapshot, needed):
            conflicts += taken
            workload.replicas.append(_frozen(snapshot, index, recorded.get(index, ()), pods))
            continue
        built: list[Gang] = []
        for gang_name, shape in shapes.items():
            built.append(builder.build(index, gang_name, shape, built[0] if built else None))
        workload.replicas.append(Replica(index, name, own_handles, built))
    if found := list(scale.gang_size_problems(workload.gangs)):
        return refused(found)
    try:
        if found := list(update_problems(cluster, workload, plan, now)):
            return refused(found)
    except CheckPendingError:
        failure = snapshot.write_failure
        return refused([failure], Reason.WRITE_FAILED) if failure else None
    if conflicts:
        workload.problem = Wait(Reason.NAME_CONFLICT, _summary(conflicts))
    return workload


def _frozen(
    snapshot: SetSnapshot, index: int, stored: Sequence[StoredGang], pods: PodsByClique
) -> Replica:
    owner = snapshot.record
    in_order = sorted(stored, key=lambda gang: (gang.spec.base_gang is not None, gang.name))
    handles = scale.handles(snapshot, owner.blueprint, index, stored, {}) if owner.blueprint else []
    built = [gangs.as_recorded(owner, gang, pods) for gang in in_order]
    return Replica(index, names.join(owner.name, index), handles, built, frozen=True)


def _taken(
    cluster: Snapshot, snapshot: SetSnapshot, needed: Iterable[tuple[str, str]]
) -> list[str]:
    return [
        f"The set needs the {kind} {name}, but one exists that is not its own, and gangop never "
        "adopts: delete it, or give the set another metadata.name."
        for kind, name in needed
        if (holder := cluster.holder(kind, name)) and holder.owner != snapshot.record.uid
    ]


def _summary(problems: Sequence[str]) -> str:
    hidden = len(problems) - MOST_PROBLEMS_SHOWN
    return " ".join(problems[:MOST_PROBLEMS_SHOWN]) + (f" And {hidden} more." if hidden > 0 else "")
