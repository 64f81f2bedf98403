"""Decides whether a set is accepted, and builds its replicas. One that is not is frozen."""

from bisect import bisect_left
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, count, islice, takewhile

from gangop.api import names
from gangop.api.crds import CLIQUE, GANG, SCALING_GROUP
from gangop.api.podgang import Halt
from gangop.api.status import Details, Reason
from gangop.planning.desired import damage, gangs, scale, shapes
from gangop.planning.desired.backlog import Allowance
from gangop.planning.desired.divisibility import NeedsWholeSetError
from gangop.planning.devices import device_objects, shared_claims
from gangop.planning.gpu_sharing import fractions
from gangop.planning.model import members
from gangop.planning.model.actions import WRITES_PER_PASS, CheckPod, Delete, Write
from gangop.planning.model.records import StoredGang
from gangop.planning.model.results import Clock
from gangop.planning.model.snapshot import SetSnapshot, Snapshot
from gangop.planning.model.waits import Wait
from gangop.planning.model.workload import Backlog, Gang, Progress, Replica, ScaleTarget, Workload
from gangop.planning.pods.builder import new_pod
from gangop.planning.rollout import history
from gangop.planning.rollout.history import History
from gangop.planning.rollout.rollouts import Decision, Rollout
from gangop.planning.scheduling import podgroups
from gangop.planning.spec.problems import Problem

MOST_PROBLEMS_SHOWN = 8

# The scale targets of each set replica in view, by its index.
Scales = dict[int, list[ScaleTarget]]


class _NotAcceptedError(Exception):
    """Its argument is the Wait that says why."""


def _require(problems: Iterable[Problem]) -> None:
    if found := list(problems):
        path = next((each.field for each in found if each.field), None)
        details = Details(field=path) if path else None
        raise _NotAcceptedError(Wait(Reason.INVALID_SPEC, _summary(found), details))


@dataclass
class Effects:
    """The writes and dry run keys that building gives rise to, even for a set that is refused."""

    writes: list[Write] = field(default_factory=list)
    keys: set[Hashable] = field(default_factory=set)


def build_workload(
    snapshot: Snapshot, observed: SetSnapshot, clock: Clock, effects: Effects
) -> Workload | None:
    """Returns None while the dry run of a changed template is under way."""
    owner = observed.record
    damaged = {g.name: field for g in observed.gangs.values() if (field := damage.of(owner, g))}
    every, sound = observed.gangs, {k: g for k, g in observed.gangs.items() if k not in damaged}
    observed = replace(observed, gangs=sound)
    try:
        _require(observed.record.problems)
        if damaged:
            staying = (every[name] for name in sorted(damaged) if not every[name].deleting)
            effects.writes += (
                Delete(owner, GANG.name, g) for g in islice(staying, WRITES_PER_PASS)
            )
            raise _NotAcceptedError(_damaged(*min(damaged.items())))
        assert observed.record.parsed
        _require(history.problems(observed, observed.record.parsed))
        revisions = History(observed, observed.record.parsed)
        return _Builder(snapshot, observed, revisions, clock, effects).build()
    except _NotAcceptedError as error:
        pods, recorded = members.by_clique(observed.pods), _by_replica(observed)
        replicas = [_frozen(observed, index, recorded[index], pods) for index in sorted(recorded)]
        return Workload(observed, replicas, error.args[0], frozen=True)


def _damaged(name: str, path: str) -> Wait:
    return Wait(
        Reason.NAME_CONFLICT,
        f"The {GANG.name} {name} has a {path} that gangop did not write. gangop deletes it, and "
        "makes it again from its pods. If this lasts, check its finalizers.",
        Details(kind=GANG.name, name=name),
    )


def _by_replica(observed: SetSnapshot) -> dict[int, list[StoredGang]]:
    """The stored gangs of each set replica, with the base gang first."""
    found: dict[int, list[StoredGang]] = {}
    for gang in sorted(observed.gangs.values(), key=lambda g: (bool(g.spec.base_gang), g.name)):
        found.setdefault(gang.spec.set_replica, []).append(gang)
    return found


def _frozen(
    observed: SetSnapshot, index: int, stored: Sequence[StoredGang], pods: members.PodsByClique
) -> Replica:
    owner = observed.record
    targets = scale.scale_targets(observed, owner.parsed, index, stored, {}) if owner.parsed else []
    built = [gangs.as_recorded(owner, gang, pods) for gang in stored]
    return Replica(index, names.join(owner.name, index), targets, built, frozen=True)


class _Builder:
    """Builds a set as it would be with the target revision for its template."""

    def __init__(
        self, snapshot: Snapshot, written: SetSnapshot, history: History, clock: Clock, out: Effects
    ) -> None:
        observed = written
        if history.target is not written.record.parsed:
            observed = replace(written, record=replace(written.record, parsed=history.target))
        self._snapshot, self._clock, self._effects = snapshot, clock, out
        self._observed, self._owner = observed, observed.record
        self._history, self._parsed = history, history.target
        self._backends = podgroups.backends_of(snapshot, self._owner)
        self._pods = members.by_clique(observed.pods)
        self._extents = scale.extents(self._pods)
        self._recorded = _by_replica(observed)
        template = self._parsed.spec.template
        self._members = [(CLIQUE.name, each.name) for each in template.standalone_cliques]
        self._members += ((SCALING_GROUP.name, each.name) for each in template.groups)
        places = any(backend.places for backend in self._backends)
        is_fitted = self._parsed.spec.admission == "Fit" and not places
        self._allowance = Allowance(snapshot, observed, self._pods, is_fitted)

    def build(self) -> Workload | None:
        snapshot, owner, window = self._snapshot, self._owner, self._observed.window
        _require(scale.template_size_problems(self._parsed))
        _require(podgroups.problems(snapshot, owner))
        _require(device_objects.problems(snapshot, owner))
        _require(fractions.problems(snapshot, owner, self._backends))
        return self._part(window.replicas) if window else self._whole()

    def _whole(self) -> Workload | None:
        wanted = self._parsed.spec.replicas
        scales = self._scales(index for index in self._existing() if index < wanted)
        scales |= self._scales(self._allowance.replicas(scales, self._is_taken))
        scales = dict(sorted(scales.items()))
        core = dict(scales)
        # The last replica has the longest names, whether it is built or not.
        checked = [*scales.values(), *self._scales({wanted - 1} - {-1} - scales.keys()).values()]
        _require(scale.scale_problems(self._parsed, checked, wanted - len(checked)))
        _require(scale.base_gang_problems(self._parsed, checked))
        # Replicas beyond the scale are a surge, or a scale-in that may have to wait.
        extra = self._scales(takewhile(self._recorded.__contains__, count(wanted)))
        if not any(scale.scale_problems(self._parsed, extra.values())):
            scales |= extra
        decision = self._roll(scales)
        beyond, models = self._scales(range(wanted, decision.replicas)), list(core.values())
        for index in beyond.keys() - self._recorded.keys():
            beyond[index] = scale.of_surge(beyond[index], models)
        workload = self._workload(core | beyond, decision, wanted - len(core))
        _require(shared_claims.problems(workload))
        _require(scale.gang_size_problems(workload.gangs))
        if not (self._history.is_stored or self._passes_dry_run(workload)):
            return None
        steps = list(self._history.writes(self._snapshot, workload))
        self._effects.writes += (step for step in steps if not isinstance(step, Wait))
        return replace(workload, notices=[step for step in steps if isinstance(step, Wait)])

    def _part(self, indices: Sequence[int]) -> Workload:
        """The last pass over the whole set has checked the spec, and stored its revision."""
        scales = self._scales(indices)
        rescaled = any(t.stored and t.stored.spec != t.spec for t in chain(*scales.values()))
        if rescaled or not self._history.is_stored or any(self._differences(scales)):
            raise NeedsWholeSetError
        progress = Progress(self._history.name, is_at_rest=True)
        workload = self._workload(scales, Decision(self._parsed.spec.replicas, progress=progress))
        # Only a whole pass can share out the allowance, and an admission makes room in it.
        window, own = self._observed.window, list(workload.gangs)
        is_cut = any(workload.backlog) or any(c.backlog for gang in own for c in gang.cliques)
        is_settled = all(gang.milestones.scheduled for gang in own)
        if is_cut or (window and window.rest.backlog and not is_settled):
            raise NeedsWholeSetError
        return workload

    def _existing(self) -> set[int]:
        observed = self._observed
        children = chain(
            observed.services.values(), observed.cliques.values(), observed.groups.values()
        )
        found = {child.replica for child in children if child.replica is not None}
        return found | self._recorded.keys() | {key[0] for key in self._pods if key[0] >= 0}

    def _is_taken(self, index: int) -> bool:
        name = names.join(self._owner.name, index)
        members = ((kind, names.join(name, member)) for kind, member in self._members)
        return bool(self._taken([("Service", name), (GANG.name, name), *members]))

    def _passes_dry_run(self, workload: Workload) -> bool:
        """Tries one pod of each changed clique, so that no pod is given up for a bad template."""
        snapshot, owner, parsed = self._snapshot, self._owner, self._parsed.cliques
        live = ((p.slot.clique, p.revision) for p in self._observed.pods if p.slot and p.live)
        outdated = {name for name, has in live if name in parsed and has != parsed[name].revision}
        parts = ((gang, c) for gang in workload.gangs for c in gang.cliques if c.spec.replicas)
        samples = {c.spec.name: (gang, c) for gang, c in parts if c.spec.name in outdated}
        templates = list(device_objects.missing_templates(snapshot, owner)) if samples else []
        self._effects.writes += templates
        problems, pending = list[Problem](), bool(templates)
        for name, (gang, clique) in samples.items():
            self._effects.keys.add(key := (owner.uid, name, parsed[name].revision))
            if key in snapshot.dry_runs:
                continue
            refusal = snapshot.refusals.get(key)
            if not refusal or self._clock.has_passed(refusal.retry_at):
                new = replace(clique, parsed=parsed[name])
                new = gangs.with_claims(owner, gang.spec, new, gang.backends)
                self._effects.writes.append(CheckPod(owner, key, new_pod(snapshot, gang, new, 0)))
            if refusal:
                problems.append(Problem(f"{refusal.message} Correct the template, or restore it."))
            pending |= refusal is None
        if pending and (failure := self._observed.write_failure):
            raise _NotAcceptedError(failure)
        _require(() if pending else problems)
        return not pending

    def _scale_targets(self, index: int) -> list[ScaleTarget]:
        recorded = self._recorded.get(index, ())
        return scale.scale_targets(self._observed, self._parsed, index, recorded, self._extents)

    def _scales(self, indices: Iterable[int]) -> Scales:
        return {index: self._scale_targets(index) for index in indices}

    def _roll(self, scales: Scales) -> Decision:
        history, decision = self._history, Decision(self._parsed.spec.replicas)
        differs = max(scales, default=-1) >= decision.replicas or any(self._differences(scales))
        if differs:
            view = partial(gangs.as_recorded, self._owner, pods=self._pods, backends=self._backends)
            stored = {index: list(map(view, self._recorded.get(index, ()))) for index in scales}
            replicas = [Replica(index, "", own, stored[index]) for index, own in scales.items()]
            rollout = Rollout(self._snapshot, self._owner, history, self._clock.now)
            decision = rollout.decide(replicas)
        progress = decision.progress
        progress.revision, progress.has_edits_waiting = history.name, history.has_edits_waiting
        progress.is_at_rest = history.is_stored and not (history.has_edits_waiting or differs)
        return decision

    def _differences(self, scales: Scales) -> Iterator[object]:
        """Yields a true value wherever there may be something to replace or to scale in."""
        revisions = {name: each.revision for name, each in self._parsed.cliques.items()}
        for index, own in scales.items():
            sizes = {each.member: each.spec.replicas for each in own if each.kind != CLIQUE.name}
            for clique in (c for gang in self._recorded.get(index, ()) for c in gang.spec.cliques):
                yield clique.handovers or clique.revision != revisions.get(clique.name)
                yield clique.group and (clique.group_replica or 0) >= sizes.get(clique.group, 0)
        for (_, _, name), pods in self._pods.items():
            yield any(pod.revision != revisions.get(name) and pod.live for _, pod in pods)

    def _workload(self, scales: Scales, decision: Decision, unbuilt: int = 0) -> Workload:
        state = self._snapshot, self._observed, self._history, self._pods, self._backends
        builder = gangs.GangBuilder(*state, decision, self._allowance, self._clock.now)
        indices = self._allowance.group_replicas(scales, decision.size)
        replicas, conflicts = list[Replica](), list[Wait]()
        for index, own in scales.items():
            name = names.join(self._owner.name, index)
            wanted = dict(
                shapes.shapes(self._parsed, name, own, partial(decision.size, index), indices)
            )
            needed = [("Service", name), *((target.kind, target.name) for target in own)]
            if taken := self._taken([*needed, *((GANG.name, each) for each in wanted)]):
                conflicts += taken
                stored = self._recorded.get(index, ())
                replicas.append(_frozen(self._observed, index, stored, self._pods))
                continue
            built: list[Gang] = []
            for gang_name, shape in wanted.items():
                built.append(builder.build(index, gang_name, shape, built[0] if built else None))
            replicas.append(Replica(index, name, own, built))
        problem = conflicts[0]._replace(message=_summary(conflicts)) if conflicts else None
        backlog = self._backlog(replicas, indices, unbuilt)
        return Workload(
            self._observed, replicas, problem, progress=decision.progress, backlog=backlog
        )

    def _backlog(
        self, replicas: Sequence[Replica], indices: Mapping[str, Sequence[int]], unbuilt: int
    ) -> Backlog:
        gangs = pods = 0
        if unbuilt:
            plain = scale.scale_targets(self._observed, self._parsed, -1, (), {})
            gangs, pods = (unbuilt * each for each in scale.unbuilt(self._parsed, plain, None))
        for replica in replicas if indices else ():
            if (
                replica.gangs
                and not replica.frozen
                and replica.gangs[0].spec.halt != Halt.SUCCEEDED
            ):
                groups = (each for each in replica.scale_targets if each.name in indices)
                built = {t.name: bisect_left(indices[t.name], t.spec.replicas) for t in groups}
                more = scale.unbuilt(self._parsed, replica.scale_targets, built)
                gangs, pods = gangs + more[0], pods + more[1]
        return Backlog(unbuilt, gangs, pods)

    def _taken(self, needed: Iterable[tuple[str, str]]) -> list[Wait]:
        """A conflict for each needed kind and name that another owner's object already has."""
        return [
            Wait(
                Reason.NAME_CONFLICT,
                f"The set needs the {kind} {name}, but one exists that is not its own, and gangop "
                "never adopts: delete it, or give the set another metadata.name.",
                Details(kind=kind, name=name, field="metadata.name"),
            )
            for kind, name in needed
            if (other := self._snapshot.get_object(kind, name)) and other.owner != self._owner.uid
        ]


def _summary(problems: Sequence[Problem | Wait]) -> str:
    shown = " ".join(each.message for each in problems[:MOST_PROBLEMS_SHOWN])
    hidden = len(problems) - MOST_PROBLEMS_SHOWN
    return shown + (f" And {hidden} more." if hidden > 0 else "")
