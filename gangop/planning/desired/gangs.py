"""Carries a gang's recorded decisions forward into the shape that it should now have."""

from collections import Counter
from collections.abc import Sequence, Set
from dataclasses import dataclass, replace
from datetime import datetime

from gangop.api import names
from gangop.api.podgang import GangClique, Halt, PodGangSpec, Surge
from gangop.backends.base import Backend
from gangop.planning.desired.backlog import Allowance
from gangop.planning.desired.drafts import Draft, has_started
from gangop.planning.desired.shapes import Shape
from gangop.planning.desired.waves import Waves
from gangop.planning.devices import device_templates
from gangop.planning.model import handovers, members, pod_slots, ranks
from gangop.planning.model.members import PodsByClique
from gangop.planning.model.records import NO_PLACEMENT, CliqueSet, Pod, StoredGang
from gangop.planning.model.snapshot import SetSnapshot, Snapshot
from gangop.planning.model.workload import Clique, Gang
from gangop.planning.rollout import reshaping
from gangop.planning.rollout.canaries import MinReady
from gangop.planning.rollout.decision import Decision
from gangop.planning.rollout.history import History
from gangop.planning.spec import domain_scopes


def as_recorded(
    owner: CliqueSet,
    stored: StoredGang,
    pods: PodsByClique,
    backends: tuple[Backend, ...] = (),
    reshaped: Set[ranks.World] = frozenset(),
) -> Gang:
    """The gang as its PodGang has it, for a rollout to decide on or for a frozen set."""
    cliques = []
    for spec in stored.spec.cliques:
        found = pods.get((stored.spec.set_replica, spec.group_replica, spec.name), [])
        used, parsed = set(spec.indices), owner.parsed_cliques.get(spec.name)
        eligible = members.eligible(stored.spec, spec, found)
        live = members.one_per_slot((index, pod) for index, pod in eligible if index in used)
        former = [(index, pod) for index, pod in found if live.get(index) is not pod]
        target, is_reshaped = (
            parsed.revision if parsed else spec.revision,
            ranks.world_of(spec) in reshaped,
        )
        clique = Clique(spec, parsed, live, {}, target, former, is_reshaped=is_reshaped)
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
        relaxed, is_queued = bool(gang.unaligned) or not fitted, any(b.gates for b in backends)
        devices = device_templates.effective(template.devices, relaxed, is_queued)
    if (domain, devices) == (clique.domain, clique.devices):
        return clique
    name = device_templates.name_of(owner, devices) if devices else None
    return replace(clique, domain=domain, devices=devices, device_template=name)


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
    min_ready: MinReady
    waves: Waves
    now: datetime

    def build(self, replica: int, name: str, shape: Shape, base: Gang | None) -> Gang:
        owner, stored = self.observed.record, self.observed.gangs.get(name)
        spec = self.decision.specs.get(name) or (stored and stored.spec)
        spec = spec or self._new(replica, shape, base)
        shape = self._held_shape(stored, shape) if stored else shape
        recorded = {(clique.group_replica, clique.name): clique for clique in spec.cliques}
        drafts = []
        for wanted in shape:
            key = wanted.group_replica, wanted.name
            drafts.append(Draft(wanted, recorded.get(key), self.pods.get((replica, *key), [])))
        self._choose_revisions(spec, drafts)
        self._hold_shapes(drafts)
        for draft in drafts:
            self._find_members(name, spec, draft)
        if not self._rank(spec, stored, drafts):
            # The pods have the old ranks in their environment, so a new attempt replaces them.
            attempt = {"attempt": spec.attempt + 1, "attempt_started_at": self.now}
            spec = spec.model_copy(update=attempt)
            drafts = [Draft(draft.wanted, None, draft.pods) for draft in drafts]
            self._rank(spec, stored, drafts)
        self.waves.assign(spec, stored, drafts)
        cliques = [with_claims(owner, spec, self._clique(spec, d), self.backends) for d in drafts]
        first = names.join(owner.name, replica)
        changes = {
            "base_gang": None if name == first else first,
            "cliques": [clique.spec for clique in cliques],
        }
        spec = spec.model_copy(update=changes)
        to_delete = [pod for clique in cliques for pod in self._to_delete(spec, clique)]
        placement = stored.placement_of(spec.attempt) if stored else NO_PLACEMENT
        rest = self.backends, to_delete, base, self.allowance.bases_to_come
        return Gang(owner, name, spec, stored, placement, cliques, *rest)

    def _new(self, replica: int, shape: Shape, base: Gang | None) -> PodGangSpec:
        """A first spec. If its PodGang was deleted under running pods, their attempt goes on."""
        found = (self.pods.get((replica, each.group_replica, each.name), ()) for each in shape)
        attempts = (p.attempt for pods in found for _, p in pods if p.live or p.has_succeeded)
        spec = PodGangSpec(
            pod_clique_set=self.observed.record.name,
            set_replica=replica,
            attempt=max([1, *attempts]),
            attempt_started_at=self.now,
            epoch=base.stored.spec.epoch if base and base.stored else None,
            cliques=[],
        )
        return spec.model_copy(update=self._failure_of(replica, shape[0]))

    def _failure_of(self, replica: int, member: GangClique) -> dict[str, object]:
        """What a group replica takes along when it leaves the base gang, having failed for good."""
        base = self.observed.gangs.get(names.join(self.observed.record.name, replica))
        world = ranks.world_of(member)
        failed = [c for c in (base.spec.cliques if base else ()) if c.failed]
        if not (base and (own := [c for c in failed if ranks.world_of(c) == world])):
            return {}
        cliques = [each.model_copy(update={"failed": None, "restarts": None}) for each in own]
        most = self.history.target.spec.recovery.max_restarts
        record = {"attempt": base.spec.attempt, "last_failure": base.spec.last_failure}
        return record | {"halt": Halt.FAILED, "restarts": most, "cliques": cliques}

    def _held_shape(self, stored: StoredGang, shape: Shape) -> Shape:
        """A model replica keeps its cliques and its world size until a rollout takes it."""
        reshaped = reshaping.worlds(self.history, stored, self.pods)
        held = {world for world in reshaped if (stored.name, world) not in self.decision.renewed}
        if not held:
            return shape
        worlds: dict[ranks.World, list[GangClique]] = {}
        for wanted in shape:
            worlds.setdefault(ranks.world_of(wanted), []).append(wanted)
        for world in held & worlds.keys():
            now = {(each.name, each.min_available): each for each in worlds[world]}
            before = (each for each in stored.spec.cliques if ranks.world_of(each) == world)
            worlds[world] = [now.get((c.name, c.min_available)) or _bare(c) for c in before]
        return [clique for cliques in worlds.values() for clique in cliques]

    def _target(self, draft: Draft) -> str:
        """A clique that has left the template has no other revision than the one it has."""
        name, before = draft.wanted.name, draft.before
        wanted = self.history.target.cliques.get(name)
        return (wanted or self.history.clique(name, before.revision if before else None)).revision

    def _fresh(self, replica: int, draft: Draft, cautious: bool) -> str:
        """The revision for a clique that starts from nothing: the stable one if held or kept."""
        decision, wanted = self.decision, draft.wanted
        stable = self.history.stable_revision(wanted.name)
        held = (decision.held or cautious) and not decision.beyond_scale(replica, wanted)
        return (
            stable if stable and (held or decision.keeps(replica, wanted)) else self._target(draft)
        )

    def _choose_revisions(self, spec: PodGangSpec, drafts: Sequence[Draft]) -> None:
        following = set() if spec.halt else self._following(drafts)
        # With a clique that the stable revision lacks, a group replica would mix old and new ranks.
        grouped = (draft.wanted for draft in drafts if draft.wanted.group)
        grown = {ranks.world_of(c) for c in grouped if not self.history.stable_revision(c.name)}

        def anew(draft: Draft, cautious: bool = False) -> str:
            if ranks.world_of(draft.wanted) in grown:
                return self._target(draft)
            return self._fresh(spec.set_replica, draft, cautious)

        revisions = []
        for draft in drafts:
            before, fresh = draft.before, anew(draft)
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
            if empty and not (self.history.is_one_revision(chosen) or self.decision.partition):
                # A gang is never rebuilt half old and half new.
                revisions = [anew(each, self.decision.in_doubt) for each in drafts]
        for draft, revision in zip(drafts, revisions, strict=True):
            draft.update(revision=revision)

    def _following(self, drafts: Sequence[Draft]) -> set[ranks.World]:
        """Under OnDelete, the worlds whose next pods have the target revision."""
        if self.history.target.spec.update_strategy.type != "OnDelete":
            return set()
        worlds: dict[ranks.World, list[GangClique]] = {}
        for draft in drafts:
            worlds.setdefault(ranks.world_of(draft.wanted), []).extend(filter(None, [draft.before]))
        return {world for world, own in worlds.items() if not self.history.reshapes(own)}

    def _hold_shapes(self, drafts: Sequence[Draft]) -> None:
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

    def _find_members(self, name: str, spec: PodGangSpec, draft: Draft) -> None:
        revisions = {self.history.clique(draft.wanted.name, draft.wanted.revision).revision}
        # While a rollout is held or in doubt, a standalone clique's gated pods may be old or new.
        mixed = self.decision.held or (spec.set_replica, draft.wanted.name) in self.decision.mixed
        if mixed and not draft.wanted.group:
            revisions |= {pod.revision for _, pod in draft.pods}
        eligible = members.eligible(spec, draft.before, draft.pods)
        draft.finished = set((draft.before and draft.before.finished) or ())
        if completion := self.history.target.spec.completion:
            chosen = completion.containers or ()
            draft.finished |= {k for k, p in eligible if p.has_succeeded or p.has_completed(chosen)}
        strict = self._given_up_template(spec, draft)
        draft.members = members.one_per_slot(
            (index, pod)
            for index, pod in eligible
            if index not in draft.finished
            and not (pod.gated and strict in pod.claim_templates)
            and not (pod.gated and pod.occupant.labels.get(names.GANG, name) != name)
            and not members.superseded(pod, revisions, self.snapshot.domains)
        )

    def _given_up_template(self, spec: PodGangSpec, draft: Draft) -> str | None:
        """The claim template that requires alignment, if the gang has given alignment up."""
        devices = self.history.clique(draft.wanted.name, draft.wanted.revision).template.devices
        if spec.unaligned and devices and device_templates.effective(devices, True) != devices:
            return device_templates.name_of(self.observed.record, devices)
        return None

    def _rank(self, spec: PodGangSpec, stored: StoredGang | None, drafts: Sequence[Draft]) -> bool:
        """Ranks are fixed while a pod has them. Returns False if a new attempt is better."""
        fresh = ranks.lay_out([draft.wanted for draft in drafts])
        # Beside a model, the other standalone cliques make no use of their ranks.
        model = self.history.target.model_cliques
        users = (d for d in drafts if d.wanted.group or not model or d.wanted.name in model)
        inhabited = {ranks.world_of(d.wanted) for d in users if d.members or d.finished}
        inhabited &= {ranks.world_of(draft.wanted) for draft in drafts if draft.before}
        for draft, new in zip(drafts, fresh, strict=True):
            kept = draft.before.ranks if draft.before else None
            draft.update(ranks=kept if ranks.world_of(draft.wanted) in inhabited else new)
        layout = [draft.wanted.ranks for draft in drafts]
        if layout == fresh or spec.halt:
            return True
        resized = any(a and b and a.count != b.count for a, b in zip(layout, fresh, strict=True))
        before = {c.key for c in spec.cliques if c.replicas and ranks.world_of(c) in inhabited}
        resized |= bool(before - {draft.wanted.key for draft in drafts})
        resized |= any(d.wanted.replicas and not (d.before or d.wanted.ranks) for d in drafts)
        has_run = stored is not None and stored.milestones_of(spec.attempt).running is not None
        pending = all(pod.phase == "Pending" for draft in drafts for pod in draft.members.values())
        untouched = pending and not (
            has_run or spec.replaces or any(draft.finished for draft in drafts)
        )
        unfinished = any(draft.members for draft in drafts)
        target = self.history.target
        rigid = bool(target.spec.completion and target.restarting) and unfinished
        return has_started(drafts) and not (resized and (untouched or rigid))

    def _clique(self, spec: PodGangSpec, draft: Draft) -> Clique:
        wanted, before, target = draft.wanted, draft.before, self._target(draft)
        slots = before.indices if before else sorted({*draft.members, *draft.finished})
        minimum = wanted.min_available
        surge = self.decision.surges.get((spec.set_replica, wanted.name), 0)
        indices = pod_slots.resize(slots, wanted.replicas, minimum, draft.members, target, surge)
        live = {index: draft.members[index] for index in indices if index in draft.members}
        occupied = {k for k, pod in draft.pods if pod.live and not pod.has_crashed} | draft.finished
        used = {index for index, _ in draft.pods} | draft.finished
        used.update(map(int, (before and before.handovers) or ()))
        backlog = self.allowance.backlog(wanted, indices, used, live)
        replacements = self._replacements(spec, draft, indices, occupied, backlog)
        draft.update(
            slots=indices if indices and indices[-1] >= len(indices) else None,
            replacements=replacements or None,
            finished=sorted(draft.finished.intersection(indices)) or None,
            handovers=before.handovers if before and not spec.halt else None,
            restarts=before.restarts if before else None,
            surge=self._surge(spec, draft),
        )
        if draft.wanted.handovers:
            lasting = self.min_ready.lasting(live)
            draft.update(handovers=handovers.outstanding(draft.wanted, lasting))
        lost = [e for e in members.eligible(spec, before, draft.pods) if e[0] not in occupied]
        parsed = self.history.clique(wanted.name, wanted.revision)
        in_backoff = {} if spec.halt else members.in_backoff(lost, replacements, self.now)
        former = [(index, pod) for index, pod in draft.pods if live.get(index) is not pod]
        kept = self.decision.keeps(spec.set_replica, wanted)
        return Clique(
            draft.wanted, parsed, live, in_backoff, target, former, backlog=backlog, is_kept=kept
        )

    def _surge(self, spec: PodGangSpec, draft: Draft) -> Surge | None:
        """What was there before it was beyond the scale is no surge, but a scale-in that waits."""
        beyond = self.decision.beyond_scale(spec.set_replica, draft.wanted)
        world = (c for c in spec.cliques if ranks.world_of(c) == ranks.world_of(draft.wanted))
        return beyond if beyond and all(each.surge for each in world) else None

    def _replacements(
        self,
        spec: PodGangSpec,
        draft: Draft,
        indices: Sequence[int],
        occupied: Set[int],
        backlog: Set[int],
    ) -> dict[str, int]:
        """How often each slot's pod has been replaced. The count gives the next pod its name."""
        owner, counts = self.observed.record, {}
        prefix = pod_slots.clique_name(owner, spec.set_replica, draft.wanted)
        recorded = (draft.before.replacements if draft.before else None) or {}
        for index in indices:
            number = recorded.get(str(index), 0)
            # A name is given up only for a pod that can never be live again, or is not ours.
            is_due = not (spec.halt or index in occupied or index in backlog)
            while is_due and self.snapshot.get_object(
                "Pod", pod_slots.pod_name(owner, names.join(prefix, index), spec.attempt, number)
            ):
                number += 1
            if number:
                counts[str(index)] = number
        return counts

    def _to_delete(self, spec: PodGangSpec, clique: Clique) -> list[Pod]:
        settings = self.history.target.spec
        if spec.halt == Halt.FAILED and settings.recovery.keep_failed_gang and not settings.suspend:
            return []

        def stays(index: int, pod: Pod) -> bool:
            """A pod that has ended holds nothing, and its logs may be wanted."""
            if not pod.has_ended or pod.attempt != spec.attempt:
                return False
            if not pod.finished:  # A container still runs, so it stays only to time the backoff.
                return index in clique.in_backoff
            if spec.halt:
                return spec.halt != Halt.SUSPENDED
            return index in clique.in_backoff or index in clique.finished

        return [pod for index, pod in clique.former if not pod.deleting and not stays(index, pod)]


def _bare(clique: GangClique) -> GangClique:
    """The clique's place and size, without what has been decided for it."""
    fields = ("name", "group", "group_replica", "replicas", "min_available")
    return GangClique(**{field: getattr(clique, field) for field in fields})
