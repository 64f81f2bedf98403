"""Builds a set's replicas under one spec. If that is not accepted, they come back frozen."""

from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import chain, islice, starmap

from gangop.api import names
from gangop.api.crds import CLIQUE, GANG, SCALING_GROUP
from gangop.api.podgang import Halt
from gangop.api.status import Details, Reason
from gangop.planning.desired import adoption, damage, gangs, scale, shapes, stand_ins
from gangop.planning.desired.backlog import Allowance
from gangop.planning.desired.divisibility import NeedsWholeSetError
from gangop.planning.desired.survivors import Survivors
from gangop.planning.desired.waves import Waves
from gangop.planning.devices import device_objects, shared_claims
from gangop.planning.gpu_sharing import fractions
from gangop.planning.model import members, owned
from gangop.planning.model.actions import WRITES_PER_PASS, CheckPod, Delete, Write
from gangop.planning.model.indices import Indices
from gangop.planning.model.records import StoredGang
from gangop.planning.model.results import Clock
from gangop.planning.model.snapshot import SetSnapshot, Snapshot
from gangop.planning.model.waits import Wait
from gangop.planning.model.workload import Backlog, Gang, Progress, Replica, ScaleTarget, Workload
from gangop.planning.pods.builder import new_pod
from gangop.planning.rollout import accepted_spec, history, reshaping
from gangop.planning.rollout.canaries import MinReady
from gangop.planning.rollout.decision import Decision
from gangop.planning.rollout.history import History
from gangop.planning.rollout.rollouts import Rollout
from gangop.planning.scheduling import podgroups, queue_settings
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
    regrouped = list(damage.regrouped(observed, owner.parsed)) if damaged and owner.parsed else []
    damaged = {} if regrouped else damaged
    every, sound = observed.gangs, {k: g for k, g in observed.gangs.items() if k not in damaged}
    observed = replace(observed, gangs=sound)
    try:
        _require([*observed.record.problems, *regrouped])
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
        pods, recorded = members.by_clique(observed.pods, observed.record), _by_replica(observed)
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
    targets = []
    if owner.parsed:
        survivors = Survivors(owner.name, owner.parsed, {index: stored}, {})
        targets = scale.scale_targets(observed, owner.parsed, index, stored, {}, survivors)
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
        self._pods = members.by_clique(observed.pods, observed.record)
        self._extents = scale.extents(self._pods)
        self._recorded = _by_replica(observed)
        self._survivors = Survivors(self._owner.name, self._parsed, self._recorded, self._pods)
        template = self._parsed.spec.template
        self._members = [(CLIQUE.name, each.name) for each in template.standalone_cliques]
        self._members += ((SCALING_GROUP.name, each.name) for each in template.groups)
        places = any(backend.places for backend in self._backends)
        is_fitted = self._parsed.spec.admission == "Fit" and not places
        self._allowance = Allowance(snapshot, observed, self._pods, is_fitted)

    def build(self) -> Workload | None:
        snapshot, owner, window = self._snapshot, self._owner, self._observed.window
        _require(scale.template_size_problems(self._parsed))
        if not self._knows_its_queue():
            return None
        _require(podgroups.problems(snapshot, owner))
        _require(device_objects.problems(snapshot, owner))
        _require(fractions.problems(snapshot, owner, self._backends))
        return self._part(window.replicas) if window else self._whole()

    def _knows_its_queue(self) -> bool:
        """Asks for a dry run. If that gives no answer, the set counts as in the default queue."""
        snapshot, owner = self._snapshot, self._owner
        if (key := queue_settings.default_queue_check(snapshot, owner)) is None:
            return True
        self._effects.keys.add(key)
        refusal = snapshot.refusals.get(key)
        if key in snapshot.dry_runs or (refusal and not self._clock.has_passed(refusal.retry_at)):
            return True
        if self._observed.window:
            raise NeedsWholeSetError
        name = next(iter(self._parsed.cliques))
        gang, clique = stand_ins.of_clique(owner, name, (), self._clock.now)
        pod = new_pod(snapshot, gang, gangs.with_claims(owner, gang.spec, clique, ()), 0)
        self._effects.writes.append(CheckPod(owner, key, pod))
        return bool(refusal or self._observed.write_failure)

    def _whole(self) -> Workload | None:
        wanted = self._parsed.spec.replicas
        indices, beyond = self._survivors.of_set(self._with_children())
        core = self._scales(index for index in self._existing() if index in indices)
        core |= self._scales(self._allowance.replicas(indices, core, self._is_taken))
        core = dict(sorted(core.items()))
        # The last replica has the longest names, whether it is built or not.
        checked = [*core.values(), *self._scales({indices.last} - {-1} - core.keys()).values()]
        _require(scale.scale_problems(self._parsed, checked, wanted - len(checked)))
        _require(scale.base_gang_problems(self._parsed, checked))
        # Replicas beyond the scale are a surge, or a scale-in that may have to wait.
        extra = self._scales(index for index in beyond if index in self._recorded)
        extra = {} if any(scale.scale_problems(self._parsed, extra.values())) else extra
        decision = self._roll(core, extra, indices)
        extra, models = self._scales(sorted(decision.extra_replicas)), list(core.values())
        for index in extra.keys() - self._recorded.keys():
            extra[index] = scale.of_surge(extra[index], models)
        workload = self._workload(core | extra, decision, wanted - len(core))
        workload = replace(workload, indices=indices)
        _require(shared_claims.problems(workload))
        _require(scale.gang_size_problems(workload.gangs))
        if not (self._history.is_stored or self._passes_dry_run(workload)):
            return None
        annotations = accepted_spec.annotations(self._owner)
        steps = list(self._history.writes(self._snapshot, workload, annotations))
        steps += accepted_spec.writes(self._observed, self._history, annotations)
        self._effects.writes += (step for step in steps if not isinstance(step, Wait))
        return replace(workload, notices=[step for step in steps if isinstance(step, Wait)])

    def _part(self, indices: Sequence[int]) -> Workload:
        """The last pass over the whole set has checked the spec, and stored its revision."""
        scales = self._scales(indices)
        rescaled = any(t.stored and t.stored.spec != t.spec for t in chain(*scales.values()))
        if rescaled or not self._history.is_stored or any(self._differences(scales)):
            raise NeedsWholeSetError
        progress = Progress(self._history.name, is_at_rest=True)
        workload = self._workload(scales, Decision(progress=progress))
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

    def _with_children(self) -> set[int]:
        """The replicas that have a Service, which is all that an idle one is sure to have."""
        staying = (each for each in self._observed.services.values() if not each.deleting)
        named = ((each.replica, each.name) for each in staying if each.replica is not None)
        return {index for index, name in named if name == names.join(self._owner.name, index)}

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
        idle = stand_ins.of_new_templates(self._observed, self._backends, self._clock.now)
        samples = idle | samples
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
        found = scale.scale_targets(
            self._observed, self._parsed, index, recorded, self._extents, self._survivors
        )
        of_group = partial(self._survivors.of_group, index)
        return adoption.with_missing_parts(self._observed, found, of_group)

    def _scales(self, indices: Iterable[int]) -> Scales:
        return {index: self._scale_targets(index) for index in indices}

    def _roll(self, core: Scales, extra: Scales, indices: Indices) -> Decision:
        history, decision = self._history, Decision()
        if differs := bool(extra) or any(self._differences(core)):
            views = (list(starmap(self._as_recorded, each.items())) for each in (core, extra))
            rollout = Rollout(self._snapshot, self._owner, history, self._clock)
            decision = rollout.decide(next(views), next(views), indices)
        progress = decision.progress
        progress.revision, progress.has_edits_waiting = history.name, history.has_edits_waiting
        progress.is_at_rest = history.is_stored and not (history.has_edits_waiting or differs)
        return decision

    def _as_recorded(self, index: int, targets: list[ScaleTarget]) -> Replica:
        def view(gang: StoredGang) -> Gang:
            reshaped = reshaping.worlds(self._history, gang, self._pods)
            return gangs.as_recorded(self._owner, gang, self._pods, self._backends, reshaped)

        return Replica(index, "", targets, list(map(view, self._recorded.get(index, ()))))

    def _differences(self, scales: Scales) -> Iterator[object]:
        """Yields a true value wherever there may be something to replace or to scale in."""
        revisions = {name: each.revision for name, each in self._parsed.cliques.items()}
        stable = self._history.stable
        yield (
            self._parsed.spec.update_strategy.partition
            and stable
            and stable.name != self._history.name
        )
        for index, own in scales.items():
            yield any(target.extras for target in own)
            for gang in self._recorded.get(index, ()):
                yield reshaping.worlds(self._history, gang, self._pods)
                yield any(
                    c.handovers or c.revision != revisions.get(c.name) for c in gang.spec.cliques
                )
        for (_, _, name), pods in self._pods.items():
            yield any(pod.revision != revisions.get(name) and pod.live for _, pod in pods)

    def _workload(self, scales: Scales, decision: Decision, unbuilt: int = 0) -> Workload:
        state = self._snapshot, self._observed, self._history, self._pods, self._backends
        waves = Waves(self._pods, bool(self._backends or self._parsed.spec.completion))
        helpers = self._allowance, MinReady(self._parsed, self._clock), waves
        builder = gangs.GangBuilder(*state, decision, *helpers, self._clock.now)
        groups = ((index, t) for index, own in scales.items() for t in own if t.kind != CLIQUE.name)
        in_base = {t.name: self._survivors.in_base(k, t, decision.indices(k, t)) for k, t in groups}
        indices = self._allowance.group_replicas(scales, decision.indices, in_base)
        replicas, conflicts = list[Replica](), list[Wait]()
        occupied = adoption.occupied(self._observed)
        for index, own in scales.items():
            name = names.join(self._owner.name, index)
            wanted = dict(
                shapes.shapes(
                    self._parsed, name, own, partial(decision.size, index), indices, in_base
                )
            )
            needed = [("Service", name), *((target.kind, target.name) for target in own)]
            taken = self._taken([*needed, *((GANG.name, each) for each in wanted)])
            if taken := taken or ([occupied[index]] if index in occupied else []):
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
            plain = self._scale_targets(-1)
            gangs, pods = (unbuilt * each for each in scale.unbuilt(self._parsed, plain, None))
        for replica in replicas if indices else ():
            if (
                replica.gangs
                and not replica.frozen
                and replica.gangs[0].spec.halt != Halt.SUCCEEDED
            ):
                groups = (each for each in replica.scale_targets if each.name in indices)
                built = {t.name: sum(k in t.indices for k in indices[t.name]) for t in groups}
                more = scale.unbuilt(self._parsed, replica.scale_targets, built)
                gangs, pods = gangs + more[0], pods + more[1]
        return Backlog(unbuilt, gangs, pods)

    def _taken(self, needed: Iterable[tuple[str, str]]) -> list[Wait]:
        """A conflict for each needed kind and name that another owner's object already has."""
        return [
            owned.in_the_way(kind, other)
            for kind, name in needed
            if (other := self._snapshot.get_object(kind, name)) and other.owner != self._owner.uid
        ]


def _summary(problems: Sequence[Problem | Wait]) -> str:
    shown = " ".join(each.message for each in problems[:MOST_PROBLEMS_SHOWN])
    hidden = len(problems) - MOST_PROBLEMS_SHOWN
    return shown + (f" And {hidden} more." if hidden > 0 else "")
