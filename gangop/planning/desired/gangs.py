"""Carries a gang's recorded decisions forward into the shape that it should now have."""

from collections import Counter
from collections.abc import Sequence, Set
from dataclasses import dataclass, field, replace
from datetime import datetime

from gangop.api import names
from gangop.api.podgang import GangClique, Halt, PodGangSpec, Wave
from gangop.backends.base import Backend
from gangop.planning.desired.backlog import Allowance
from gangop.planning.desired.shapes import Shape
from gangop.planning.devices import device_templates
from gangop.planning.model import handovers, members, pod_slots, ranks
from gangop.planning.model.members import PodsByClique
from gangop.planning.model.records import NO_PLACEMENT, CliqueSet, Pod, StoredGang
from gangop.planning.model.snapshot import SetSnapshot, Snapshot
from gangop.planning.model.workload import Clique, Gang
from gangop.planning.rollout.history import History
from gangop.planning.rollout.rollouts import Decision
from gangop.planning.spec import domain_scopes


def as_recorded(
    owner: CliqueSet, stored: StoredGang, pods: PodsByClique, backends: tuple[Backend, ...] = ()
) -> Gang:
    """The gang as its PodGang has it, for a rollout to decide on or for a frozen set."""
    cliques = []
    for spec in stored.spec.cliques:
        found = pods.get((stored.spec.set_replica, spec.group_replica, spec.name), [])
        used, parsed = set(spec.indices), owner.parsed_cliques.get(spec.name)
        eligible = members.eligible(stored.spec, spec, found)
        live = members.one_per_slot((index, pod) for index, pod in eligible if index in used)
        former = [(index, pod) for index, pod in found if live.get(index) is not pod]
        target = parsed.revision if parsed else None
        clique = Clique(spec, parsed, live, {}, target, former)
        cliques.append(with_claims(owner, stored.spec, clique, backends))
    placement = stored.placement_of(stored.spec.attempt)
    return Gang(owner, stored.name, stored.spec, stored, placement, cliques, backends)


def with_claims(
    owner: CliqueSet, gang: PodGangSpec, clique: Clique, backends: Sequence[Backend]
) -> Clique:
    """Adds the names of what gangop makes for the clique's pods to claim."""
    if not (owner.parsed and clique.parsed):
        return clique
    template, domain, devices = clique.parsed.template, None, None
    if scope := domain_scopes.scope_of(template):
        index = clique.spec.group_replica if scope[1] else None
        domain = names.join(owner.name, gang.set_replica, scope[0], index)
    if template.devices:
        # Only gangop's own fit can tell when a preference has to give way.
        fitted = owner.parsed.spec.admission == "Fit" and not any(b.places for b in backends)
        devices = device_templates.effective(template.devices, bool(gang.unaligned) or not fitted)
    if (domain, devices) == (clique.domain, clique.devices):
        return clique
    name = device_templates.name_of(owner, devices) if devices else None
    return replace(clique, domain=domain, devices=devices, device_template=name)


@dataclass
class _Draft:
    """One clique, on its way from what is recorded to what is wanted."""

    wanted: GangClique
    before: GangClique | None
    pods: list[tuple[int, Pod]]
    members: dict[int, Pod] = field(default_factory=dict)
    finished: set[int] = field(default_factory=set)

    def update(self, **changes: object) -> None:
        self.wanted = self.wanted.model_copy(update=changes)


@dataclass(frozen=True)
class GangBuilder:
    snapshot: Snapshot
    observed: SetSnapshot
    history: History
    pods: PodsByClique
    backends: tuple[Backend, ...]
    decision: Decision
    """What a rollout has made of the recorded specs in this pass."""
    allowance: Allowance
    now: datetime

    def build(self, replica: int, name: str, shape: Shape, base: Gang | None) -> Gang:
        owner, stored = self.observed.record, self.observed.gangs.get(name)
        spec = self.decision.specs.get(name) or (stored and stored.spec)
        spec = spec or self._new(replica, shape, base)
        recorded = {(clique.group_replica, clique.name): clique for clique in spec.cliques}
        drafts = []
        for wanted in shape:
            key = wanted.group_replica, wanted.name
            drafts.append(_Draft(wanted, recorded.get(key), self.pods.get((replica, *key), [])))
        self._choose_revisions(spec, drafts)
        self._hold_shapes(drafts)
        for draft in drafts:
            self._find_members(spec, draft)
        if not self._rank(spec, stored, drafts):
            # The pods have the old ranks in their environment, so a new attempt replaces them.
            attempt = {"attempt": spec.attempt + 1, "attempt_started_at": self.now}
            spec = spec.model_copy(update=attempt)
            drafts = [_Draft(draft.wanted, None, draft.pods) for draft in drafts]
            self._rank(spec, stored, drafts)
        _assign_waves(drafts, stored)
        cliques = [with_claims(owner, spec, self._clique(spec, d), self.backends) for d in drafts]
        changes = {"base_gang": base and base.name, "cliques": [clique.spec for clique in cliques]}
        spec = spec.model_copy(update=changes)
        to_delete = [pod for clique in cliques for pod in self._to_delete(spec, clique)]
        placement = stored.placement_of(spec.attempt) if stored else NO_PLACEMENT
        rest = self.backends, to_delete, base, self.allowance.bases_to_come
        return Gang(owner, name, spec, stored, placement, cliques, *rest)

    def _new(self, replica: int, shape: Shape, base: Gang | None) -> PodGangSpec:
        """A first spec. If its PodGang was deleted under running pods, their attempt goes on."""
        found = (self.pods.get((replica, each.group_replica, each.name), ()) for each in shape)
        attempts = (p.attempt for pods in found for _, p in pods if p.live or p.has_succeeded)
        return PodGangSpec(
            pod_clique_set=self.observed.record.name,
            set_replica=replica,
            attempt=max([1, *attempts]),
            attempt_started_at=self.now,
            epoch=base.stored.spec.epoch if base and base.stored else None,
            cliques=[],
        )

    def _target(self, draft: _Draft) -> str:
        return self.history.target.cliques[draft.wanted.name].revision

    def _fresh(self, replica: int, draft: _Draft) -> str:
        """The revision for a clique that starts from nothing: the stable one if held."""
        stable, wanted = self.history.stable if self.decision.held else None, draft.wanted
        if stable is None or self.decision.is_surge(replica, wanted):
            return self._target(draft)
        return stable.cliques[wanted.name].revision

    def _choose_revisions(self, spec: PodGangSpec, drafts: Sequence[_Draft]) -> None:
        following = set() if spec.halt else self._following(drafts)
        revisions = []
        for draft in drafts:
            before, fresh = draft.before, self._fresh(spec.set_replica, draft)
            if ranks.world_of(draft.wanted) in following or (before and not before.replicas):
                revisions.append(fresh)
            elif before and before.revision:
                revisions.append(before.revision)
            else:
                seen = Counter(pod.revision for _, pod in draft.pods if pod.live)
                revisions.append(max(seen, key=seen.__getitem__, default=fresh))
        if revisions != list(map(self._target, drafts)) and not spec.halt:
            empty = not any(p.live and p.attempt >= spec.attempt for d in drafts for _, p in d.pods)
            pairs = zip(drafts, revisions, strict=True)
            chosen = {(d.wanted.name, revision) for d, revision in pairs if d.wanted.replicas}
            if empty and not self.history.is_one_revision(chosen):
                # A gang is never rebuilt half old and half new.
                revisions = [self._fresh(spec.set_replica, draft) for draft in drafts]
        for draft, revision in zip(drafts, revisions, strict=True):
            draft.update(revision=revision)

    def _following(self, drafts: Sequence[_Draft]) -> set[ranks.World]:
        """Under OnDelete, the worlds whose next pods have the target revision."""
        if self.history.target.spec.update_strategy.type != "OnDelete":
            return set()
        worlds: dict[ranks.World, list[GangClique]] = {}
        for draft in drafts:
            worlds.setdefault(ranks.world_of(draft.wanted), []).extend(filter(None, [draft.before]))
        return {world for world, own in worlds.items() if not self.history.reshapes(own)}

    def _hold_shapes(self, drafts: Sequence[_Draft]) -> None:
        """Ranks on an old revision keep that revision's world size."""
        old = {ranks.world_of(d.wanted) for d in drafts if d.wanted.revision != self._target(d)}
        for draft in drafts if old else ():
            wanted, before = draft.wanted, draft.before
            if ranks.world_of(wanted) not in old:
                continue
            if before is None:
                then = self.history.clique(wanted.name, wanted.revision).template.spec
                sizes = {"replicas": then.replicas, "min_available": then.minimum}
                before = wanted.model_copy(update=sizes)
            reshaped = wanted.replicas and before.replicas and wanted.minimum != before.minimum
            if wanted.group or reshaped:
                draft.update(replicas=before.replicas, min_available=before.min_available)

    def _find_members(self, spec: PodGangSpec, draft: _Draft) -> None:
        revisions = {self.history.clique(draft.wanted.name, draft.wanted.revision).revision}
        # While a rollout is held, a standalone clique may keep gated pods of either revision.
        if self.decision.held and not draft.wanted.group:
            revisions |= {pod.revision for _, pod in draft.pods}
        eligible = members.eligible(spec, draft.before, draft.pods)
        draft.finished = set((draft.before and draft.before.finished) or ())
        if self.history.target.spec.completion:
            draft.finished |= {index for index, pod in eligible if pod.has_succeeded}
        strict = self._given_up_template(spec, draft)
        draft.members = members.one_per_slot(
            (index, pod)
            for index, pod in eligible
            if index not in draft.finished
            and not (pod.gated and strict in pod.claim_templates)
            and not members.superseded(pod, revisions, self.snapshot.domains)
        )

    def _given_up_template(self, spec: PodGangSpec, draft: _Draft) -> str | None:
        """The claim template that requires alignment, if the gang has given alignment up."""
        devices = self.history.clique(draft.wanted.name, draft.wanted.revision).template.devices
        if spec.unaligned and devices and device_templates.effective(devices, True) != devices:
            return device_templates.name_of(self.observed.record, devices)
        return None

    def _rank(self, spec: PodGangSpec, stored: StoredGang | None, drafts: Sequence[_Draft]) -> bool:
        """Ranks are fixed while a pod has them. Returns False if a new attempt is better."""
        fresh = ranks.lay_out([draft.wanted for draft in drafts])
        inhabited = {ranks.world_of(d.wanted) for d in drafts if d.members or d.finished}
        for draft, new in zip(drafts, fresh, strict=True):
            kept = draft.before if ranks.world_of(draft.wanted) in inhabited else None
            draft.update(ranks=kept.ranks if kept else new)
        layout = [draft.wanted.ranks for draft in drafts]
        if layout == fresh or spec.halt:
            return True
        resized = any(a and b and a.count != b.count for a, b in zip(layout, fresh, strict=True))
        has_run = stored is not None and stored.milestones_of(spec.attempt).running is not None
        pending = all(pod.phase == "Pending" for draft in drafts for pod in draft.members.values())
        untouched = pending and not (has_run or any(draft.finished for draft in drafts))
        unfinished = any(draft.members for draft in drafts)
        rigid = self.history.target.spec.restarts_whole and unfinished
        return _has_started(drafts) and not (resized and (untouched or rigid))

    def _clique(self, spec: PodGangSpec, draft: _Draft) -> Clique:
        wanted, before, target = draft.wanted, draft.before, self._target(draft)
        slots = before.indices if before else sorted({*draft.members, *draft.finished})
        minimum = wanted.min_available
        indices = pod_slots.resize(slots, wanted.replicas, minimum, draft.members, target)
        live = {index: draft.members[index] for index in indices if index in draft.members}
        occupied = {index for index, pod in draft.pods if pod.live} | draft.finished
        used = {index for index, _ in draft.pods} | draft.finished
        used.update(map(int, (before and before.handovers) or ()))
        backlog = self.allowance.backlog(wanted, indices, used, live)
        replacements = self._replacements(spec, draft, indices, occupied, backlog)
        draft.update(
            slots=indices if indices and indices[-1] >= len(indices) else None,
            replacements=replacements or None,
            finished=sorted(draft.finished.intersection(indices)) or None,
            handovers=before.handovers if before and not spec.halt else None,
        )
        draft.update(handovers=handovers.outstanding(draft.wanted, live))
        lost = [e for e in members.eligible(spec, before, draft.pods) if e[0] not in occupied]
        parsed = self.history.clique(wanted.name, wanted.revision)
        in_backoff = {} if spec.halt else members.in_backoff(lost, replacements, self.now)
        former = [(index, pod) for index, pod in draft.pods if live.get(index) is not pod]
        return Clique(draft.wanted, parsed, live, in_backoff, target, former, backlog=backlog)

    def _replacements(
        self,
        spec: PodGangSpec,
        draft: _Draft,
        indices: Sequence[int],
        occupied: Set[int],
        backlog: Set[int],
    ) -> dict[str, int]:
        """How often each slot's pod has been replaced. The count gives the next pod its name."""
        owner, counts = self.observed.record, {}
        prefix = pod_slots.clique_name(owner, spec.set_replica, draft.wanted)
        recorded = (draft.before.replacements if draft.before else None) or {}
        for index in indices:
            count = recorded.get(str(index), 0)
            # A name is given up only for a pod that can never be live again, or is not ours.
            is_due = not (spec.halt or index in occupied or index in backlog)
            while is_due and self.snapshot.get_object(
                "Pod", pod_slots.pod_name(owner, names.join(prefix, index), spec.attempt, count)
            ):
                count += 1
            if count:
                counts[str(index)] = count
        return counts

    def _to_delete(self, spec: PodGangSpec, clique: Clique) -> list[Pod]:
        settings = self.history.target.spec
        if spec.halt == Halt.FAILED and settings.recovery.keep_failed_gang and not settings.suspend:
            return []

        def stays(index: int, pod: Pod) -> bool:
            """A pod that has ended holds nothing, and its logs may be wanted."""
            if not pod.finished or pod.attempt != spec.attempt:
                return False
            if spec.halt:
                return spec.halt != Halt.SUSPENDED
            return index in clique.in_backoff or index in clique.finished

        return [pod for index, pod in clique.former if not pod.deleting and not stays(index, pod)]


def _assign_waves(drafts: Sequence[_Draft], stored: StoredGang | None) -> None:
    """A wave is the cliques that start together. Active ones that have none make up a new one."""
    started = _has_started(drafts)
    number = stored.generation if stored and started else 0
    pairs = [(draft, draft.before.wave if draft.before and started else None) for draft in drafts]
    total = sum(draft.wanted.minimum for draft, wave in pairs if wave is None)
    for draft, wave in pairs:
        pods = draft.wanted.minimum
        draft.update(wave=(wave or Wave(number=number, pods=pods, total=total)) if pods else None)


def _has_started(drafts: Sequence[_Draft]) -> bool:
    return any(d.finished or not all(pod.gated for pod in d.members.values()) for d in drafts)
