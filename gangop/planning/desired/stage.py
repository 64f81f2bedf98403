"""Decides whether a set is accepted, and builds the planner's view of it."""

import dataclasses
from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from functools import partial
from itertools import count, takewhile

from gangop.api import names
from gangop.api.crds import CLIQUE, GANG
from gangop.api.status import Details, Reason
from gangop.planning.desired import gangs, scale, shapes
from gangop.planning.desired.divisibility import NeedsWholeSetError
from gangop.planning.desired.template_checks import CheckPendingError, update_problems
from gangop.planning.devices import device_objects, shared_claims
from gangop.planning.gpu_sharing import fractions
from gangop.planning.model import members
from gangop.planning.model.actions import Plan, Wait
from gangop.planning.model.members import PodsByClique
from gangop.planning.model.records import StoredGang
from gangop.planning.model.snapshot import SetSnapshot, Snapshot
from gangop.planning.model.workload import Gang, Replica, ScaleTarget, Workload
from gangop.planning.rollout import history
from gangop.planning.rollout.history import History
from gangop.planning.rollout.rollouts import Decision, Rollout
from gangop.planning.scheduling import podgroups
from gangop.planning.spec.problems import Problem

MOST_PROBLEMS_SHOWN = 8


class _RefusedError(Exception):
    """Its arguments are the problems."""


def _require(problems: Iterable[Problem]) -> None:
    if found := list(problems):
        raise _RefusedError(*found)


def build(snapshot: Snapshot, observed: SetSnapshot, plan: Plan, now: datetime) -> Workload | None:
    """None for the moment in which a dry run is under way."""
    pods = members.by_clique(observed.pods)
    recorded: dict[int, list[StoredGang]] = {}
    for stored in sorted(observed.gangs.values(), key=lambda g: (bool(g.spec.base_gang), g.name)):
        recorded.setdefault(stored.spec.set_replica, []).append(stored)
    try:
        return _Builder(snapshot, observed, pods, recorded, now).build(plan)
    except _RefusedError as refusal:
        field = next((each.field for each in refusal.args if each.field), None)
        message = _summary([each.message for each in refusal.args])
        problem = Wait(Reason.INVALID_SPEC, message, Details(field=field) if field else None)
    except CheckPendingError:
        if not observed.write_failure:
            return None
        problem = Wait(Reason.WRITE_FAILED, observed.write_failure)
    replicas = [_frozen(observed, index, recorded[index], pods) for index in sorted(recorded)]
    return Workload(observed, replicas, problem, True)


class _Builder:
    def __init__(
        self,
        snapshot: Snapshot,
        observed: SetSnapshot,
        pods: PodsByClique,
        recorded: Mapping[int, Sequence[StoredGang]],
        now: datetime,
    ) -> None:
        written = observed.record
        _require(written.problems)
        assert written.parsed
        _require(history.problems(observed, written.parsed))
        self._history = History(observed, written.parsed)
        # From here on the set is as it would be with the target revision for its template.
        self._owner, self._observed = written, observed
        if self._history.target is not written.parsed:
            self._owner = dataclasses.replace(written, parsed=self._history.target)
            self._observed = dataclasses.replace(observed, record=self._owner)
        self._snapshot, self._pods, self._recorded, self._now = snapshot, pods, recorded, now
        self._extents = scale.extents(pods)

    def build(self, plan: Plan) -> Workload:
        parsed = self._history.target
        _require(scale.template_size_problems(parsed))
        _require(podgroups.problems(self._snapshot, self._owner))
        _require(device_objects.problems(self._snapshot, self._owner))
        backends = podgroups.backends_of(self._snapshot, self._owner)
        _require(fractions.problems(self._snapshot, self._owner, backends))
        if window := self._observed.window:
            return self._part(window.replicas)
        scale_targets = list(map(self._scale_targets, range(parsed.spec.replicas)))
        _require(
            scale.scale_problems(parsed, [target for each in scale_targets for target in each])
        )
        beyond = takewhile(self._recorded.__contains__, count(len(scale_targets)))
        extra = list(map(self._scale_targets, beyond))
        if not any(scale.scale_problems(parsed, [target for each in extra for target in each])):
            scale_targets += extra
        decision = self._roll(scale_targets)
        scale_targets += map(self._scale_targets, range(len(scale_targets), decision.replicas))
        scale.match_surge(
            scale_targets[: parsed.spec.replicas],
            scale_targets[parsed.spec.replicas :],
            self._recorded,
        )
        workload = self._workload(enumerate(scale_targets[: decision.replicas]), decision)
        _require(shared_claims.problems(workload))
        _require(scale.gang_size_problems(workload.gangs))
        if not self._history.is_stored:
            _require(update_problems(self._snapshot, workload, plan, self._now))
        plan.writes += self._history.writes(self._snapshot, workload)
        return workload

    def _part(self, indices: Sequence[int]) -> Workload:
        """The last pass over the whole set has checked the spec, and stored its revision."""
        scale_targets = [(index, self._scale_targets(index)) for index in indices]
        rescaled = any(
            h.stored and h.stored.spec != h.spec for _, own in scale_targets for h in own
        )
        if rescaled or not self._history.is_stored or any(self._differences(scale_targets)):
            raise NeedsWholeSetError
        decision = Decision(self._history.target.spec.replicas)
        decision.progress.revision, decision.progress.is_at_rest = self._history.name, True
        return self._workload(scale_targets, decision)

    def _scale_targets(self, index: int) -> list[ScaleTarget]:
        recorded = self._recorded.get(index, ())
        return scale.scale_targets(
            self._observed, self._history.target, index, recorded, self._extents
        )

    def _roll(self, scale_targets: Sequence[list[ScaleTarget]]) -> Decision:
        decision = Decision(self._history.target.spec.replicas)
        differs = len(scale_targets) > decision.replicas or any(
            self._differences(enumerate(scale_targets))
        )
        if differs:
            backends = podgroups.backends_of(self._snapshot, self._owner)
            view = partial(gangs.as_recorded, self._owner, pods=self._pods, backends=backends)
            replicas = [
                Replica(index, "", own, list(map(view, self._recorded.get(index, ()))))
                for index, own in enumerate(scale_targets)
            ]
            decision = Rollout(self._snapshot, self._owner, self._history, self._now).decide(
                replicas
            )
        decision.progress.revision = self._history.name
        decision.progress.has_edits_waiting = self._history.has_edits_waiting
        settled = self._history.is_stored and not self._history.has_edits_waiting
        decision.progress.is_at_rest = settled and not differs
        return decision

    def _differences(
        self, scale_targets: Iterable[tuple[int, list[ScaleTarget]]]
    ) -> Iterator[object]:
        """Any that is true means that there may be something to replace, or to shed."""
        targets = {name: each.revision for name, each in self._history.target.cliques.items()}
        for index, own in scale_targets:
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
        self, scale_targets: Iterable[tuple[int, list[ScaleTarget]]], decision: Decision
    ) -> Workload:
        snapshot, observed = self._snapshot, self._observed
        backends = podgroups.backends_of(snapshot, self._owner)
        builder = gangs.GangBuilder(
            snapshot, observed, self._history, self._pods, backends, decision, self._now
        )
        workload, conflicts = Workload(observed, [], progress=decision.progress), list[Wait]()
        for index, own in scale_targets:
            name = names.join(self._owner.name, index)
            size = partial(decision.size, index)
            wanted = dict(shapes.shapes(self._history.target, name, own, size))
            needed = [("Service", name), *((target.kind, target.name) for target in own)]
            needed += ((GANG.name, gang_name) for gang_name in wanted)
            if taken := _taken(snapshot, observed, needed):
                conflicts += taken
                recorded = self._recorded.get(index, ())
                workload.replicas.append(_frozen(observed, index, recorded, self._pods))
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
    observed: SetSnapshot, index: int, stored: Sequence[StoredGang], pods: PodsByClique
) -> Replica:
    owner = observed.record
    scale_targets = (
        scale.scale_targets(observed, owner.parsed, index, stored, {}) if owner.parsed else []
    )
    built = [gangs.as_recorded(owner, gang, pods) for gang in stored]
    return Replica(index, names.join(owner.name, index), scale_targets, built, frozen=True)


def _taken(
    snapshot: Snapshot, observed: SetSnapshot, needed: Iterable[tuple[str, str]]
) -> list[Wait]:
    return [
        Wait(
            Reason.NAME_CONFLICT,
            f"The set needs the {kind} {name}, but one exists that is not its own, and gangop "
            "never adopts: delete it, or give the set another metadata.name.",
            Details(kind=kind, name=name, field="metadata.name"),
        )
        for kind, name in needed
        if (holder := snapshot.get_object(kind, name)) and holder.owner != observed.record.uid
    ]


def _summary(problems: Sequence[str]) -> str:
    hidden = len(problems) - MOST_PROBLEMS_SHOWN
    return " ".join(problems[:MOST_PROBLEMS_SHOWN]) + (f" And {hidden} more." if hidden > 0 else "")
