"""Decides whether a set is accepted, and builds the planner's view of it."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import partial
from itertools import count, takewhile

from gangop.api import names
from gangop.api.crds import CLIQUE, GANG
from gangop.api.status import Details, Reason
from gangop.planning import (
    device_objects,
    fractions,
    gangs,
    groups,
    history,
    members,
    scale,
    shapes,
    shared_claims,
)
from gangop.planning.actions import Plan, Wait
from gangop.planning.divisibility import NeedsWholeSetError
from gangop.planning.history import History
from gangop.planning.members import PodsByClique
from gangop.planning.model import Gang, Handle, Replica, Workload
from gangop.planning.problems import Problem
from gangop.planning.records import StoredGang
from gangop.planning.rollouts import Decision, Rollout
from gangop.planning.snapshot import SetSnapshot, Snapshot
from gangop.planning.updates import CheckPendingError, update_problems

MOST_PROBLEMS_SHOWN = 8


class _RefusedError(Exception):
    """Its arguments are the problems."""


def _require(problems: Iterable[Problem]) -> None:
    if found := list(problems):
        raise _RefusedError(*found)


def build(cluster: Snapshot, snapshot: SetSnapshot, plan: Plan, now: datetime) -> Workload | None:
    """None for the moment in which a dry run is under way."""
    pods = members.by_clique(snapshot.pods)
    recorded: dict[int, list[StoredGang]] = {}
    for stored in sorted(snapshot.gangs.values(), key=lambda g: (bool(g.spec.base_gang), g.name)):
        recorded.setdefault(stored.spec.set_replica, []).append(stored)
    try:
        return _Builder(cluster, snapshot, pods, recorded, now).build(plan)
    except _RefusedError as refusal:
        field = next((each.field for each in refusal.args if each.field), None)
        message = _summary([each.message for each in refusal.args])
        problem = Wait(Reason.INVALID_SPEC, message, Details(field=field) if field else None)
    except CheckPendingError:
        if not snapshot.write_failure:
            return None
        problem = Wait(Reason.WRITE_FAILED, snapshot.write_failure)
    replicas = [_frozen(snapshot, index, recorded[index], pods) for index in sorted(recorded)]
    return Workload(snapshot, replicas, problem, True)


class _Builder:
    def __init__(
        self,
        cluster: Snapshot,
        snapshot: SetSnapshot,
        pods: PodsByClique,
        recorded: Mapping[int, Sequence[StoredGang]],
        now: datetime,
    ) -> None:
        written = snapshot.record
        _require(written.problems)
        assert written.blueprint
        _require(history.problems(snapshot, written.blueprint))
        self._history = History(snapshot, written.blueprint)
        # From here on the set is as it would be with the target revision for its template.
        self._owner, self._snapshot = written, snapshot
        if self._history.target is not written.blueprint:
            self._owner = dataclasses.replace(written, blueprint=self._history.target)
            self._snapshot = dataclasses.replace(snapshot, record=self._owner)
        self._cluster, self._pods, self._recorded, self._now = cluster, pods, recorded, now
        self._extents = scale.extents(pods)

    def build(self, plan: Plan) -> Workload:
        blueprint = self._history.target
        _require(scale.template_size_problems(blueprint))
        _require(groups.problems(self._cluster, self._owner))
        _require(device_objects.problems(self._cluster, self._owner))
        backends = groups.backends_of(self._cluster, self._owner)
        _require(fractions.problems(self._cluster, self._owner, backends))
        if window := self._snapshot.window:
            return self._part(window.replicas)
        handles = list(map(self._handles, range(blueprint.spec.replicas)))
        _require(scale.scale_problems(blueprint, [handle for each in handles for handle in each]))
        beyond = takewhile(self._recorded.__contains__, count(len(handles)))
        extra = list(map(self._handles, beyond))
        if not any(scale.scale_problems(blueprint, [handle for each in extra for handle in each])):
            handles += extra
        decision = self._roll(handles)
        handles += map(self._handles, range(len(handles), decision.replicas))
        scale.match_surge(
            handles[: blueprint.spec.replicas], handles[blueprint.spec.replicas :], self._recorded
        )
        workload = self._workload(enumerate(handles[: decision.replicas]), decision)
        _require(shared_claims.problems(workload))
        _require(scale.gang_size_problems(workload.gangs))
        if not self._history.is_stored:
            _require(update_problems(self._cluster, workload, plan, self._now))
        plan.writes += self._history.writes(self._cluster, workload)
        return workload

    def _part(self, indices: Sequence[int]) -> Workload:
        """The last pass over the whole set has checked the spec, and stored its revision."""
        handles = [(index, self._handles(index)) for index in indices]
        rescaled = any(h.stored and h.stored.spec != h.spec for _, own in handles for h in own)
        if rescaled or not self._history.is_stored or any(self._differences(handles)):
            raise NeedsWholeSetError
        decision = Decision(self._history.target.spec.replicas)
        decision.progress.revision, decision.progress.is_at_rest = self._history.name, True
        return self._workload(handles, decision)

    def _handles(self, index: int) -> list[Handle]:
        recorded = self._recorded.get(index, ())
        return scale.handles(self._snapshot, self._history.target, index, recorded, self._extents)

    def _roll(self, handles: Sequence[list[Handle]]) -> Decision:
        decision = Decision(self._history.target.spec.replicas)
        differs = len(handles) > decision.replicas or any(self._differences(enumerate(handles)))
        if differs:
            backends = groups.backends_of(self._cluster, self._owner)
            view = partial(gangs.as_recorded, self._owner, pods=self._pods, backends=backends)
            replicas = [
                Replica(index, "", own, list(map(view, self._recorded.get(index, ()))))
                for index, own in enumerate(handles)
            ]
            decision = Rollout(self._cluster, self._owner, self._history, self._now).decide(
                replicas
            )
        decision.progress.revision = self._history.name
        decision.progress.has_edits_waiting = self._history.has_edits_waiting
        settled = self._history.is_stored and not self._history.has_edits_waiting
        decision.progress.is_at_rest = settled and not differs
        return decision

    def _differences(self, handles: Iterable[tuple[int, list[Handle]]]) -> Iterator[object]:
        """Any that is true means that there may be something to replace, or to shed."""
        targets = {name: each.revision for name, each in self._history.target.cliques.items()}
        for index, own in handles:
            scales = {each.member: each.spec.replicas for each in own if each.kind != CLIQUE.name}
            for gang in self._recorded.get(index, ()):
                for clique in gang.spec.cliques:
                    yield clique.handovers or clique.revision != targets.get(clique.name)
                    yield clique.group and (clique.group_replica or 0) >= scales.get(
                        clique.group, 0
                    )
        for (_, _, name), pods in self._pods.items():
            yield any(pod.revision != targets.get(name) and pod.live for _, pod in pods)

    def _workload(
        self, handles: Iterable[tuple[int, list[Handle]]], decision: Decision
    ) -> Workload:
        cluster, snapshot = self._cluster, self._snapshot
        backends = groups.backends_of(cluster, self._owner)
        builder = gangs.GangBuilder(
            cluster, snapshot, self._history, self._pods, backends, decision, self._now
        )
        workload, conflicts = Workload(snapshot, [], progress=decision.progress), list[Wait]()
        for index, own in handles:
            name = names.join(self._owner.name, index)
            size = partial(decision.size, index)
            wanted = dict(shapes.shapes(self._history.target, name, own, size))
            needed = [("Service", name), *((handle.kind, handle.name) for handle in own)]
            needed += ((GANG.name, gang_name) for gang_name in wanted)
            if taken := _taken(cluster, snapshot, needed):
                conflicts += taken
                recorded = self._recorded.get(index, ())
                workload.replicas.append(_frozen(snapshot, index, recorded, self._pods))
                continue
            built: list[Gang] = []
            for gang_name, shape in wanted.items():
                built.append(builder.build(index, gang_name, shape, built[0] if built else None))
            workload.replicas.append(Replica(index, name, own, built))
        if conflicts:
            workload.problem = conflicts[0]._replace(
                message=_summary([c.message for c in conflicts])
            )
        return workload


def _frozen(
    snapshot: SetSnapshot, index: int, stored: Sequence[StoredGang], pods: PodsByClique
) -> Replica:
    owner = snapshot.record
    handles = scale.handles(snapshot, owner.blueprint, index, stored, {}) if owner.blueprint else []
    built = [gangs.as_recorded(owner, gang, pods) for gang in stored]
    return Replica(index, names.join(owner.name, index), handles, built, frozen=True)


def _taken(
    cluster: Snapshot, snapshot: SetSnapshot, needed: Iterable[tuple[str, str]]
) -> list[Wait]:
    return [
        Wait(
            Reason.NAME_CONFLICT,
            f"The set needs the {kind} {name}, but one exists that is not its own, and gangop "
            "never adopts: delete it, or give the set another metadata.name.",
            Details(kind=kind, name=name, field="metadata.name"),
        )
        for kind, name in needed
        if (holder := cluster.holder(kind, name)) and holder.owner != snapshot.record.uid
    ]


def _summary(problems: Sequence[str]) -> str:
    hidden = len(problems) - MOST_PROBLEMS_SHOWN
    return " ".join(problems[:MOST_PROBLEMS_SHOWN]) + (f" And {hidden} more." if hidden > 0 else "")
