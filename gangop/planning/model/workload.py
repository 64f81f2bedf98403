"""A set as it should be, beside the pods that it has. No stage changes these once built.

A Workload has Replicas, a Replica has Gangs, and a Gang has Cliques. A clique has numbered slots,
each for one live pod, its member. A pod is released once gangop has lifted its scheduling gate.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import cached_property
from typing import NamedTuple, TypeVar, dataclass_transform

from gangop.api import names
from gangop.api.crds import SCALING_GROUP
from gangop.api.devices import Devices
from gangop.api.podgang import (
    Cause,
    GangClique,
    Halt,
    Handover,
    Milestones,
    Placement,
    PodGangSpec,
    Preemptions,
)
from gangop.api.scale_targets import ScaleSpec
from gangop.api.status import Reason
from gangop.backends.base import Backend
from gangop.placement.keys import PlannedPod
from gangop.planning.model import pod_slots
from gangop.planning.model.indices import Indices
from gangop.planning.model.ranks import World, world_of
from gangop.planning.model.records import CliqueSet, Pod, StoredGang, StoredScaleTarget
from gangop.planning.model.snapshot import SetSnapshot
from gangop.planning.model.waits import Wait
from gangop.planning.spec.parsed_spec import ParsedClique

T = TypeVar("T")
GangKey = tuple[str, str]
"""The set's UID and the gang's name. It stays the same when a stage amends the gang."""
Parts = Sequence[tuple["Gang", "Clique"]]
"""Some cliques, each with the gang that it is in."""


@dataclass_transform(frozen_default=True, eq_default=False)
def value(cls: type[T]) -> type[T]:
    """Makes a dataclass that is compared by identity, and that only the type checker freezes."""
    return dataclass(eq=False)(cls)


@value
class Clique:
    """One clique of one gang."""

    spec: GangClique
    parsed: ParsedClique | None
    pods: Mapping[int, Pod]
    """The live member of each slot that has one."""
    in_backoff: Mapping[int, tuple[Pod, datetime]] = field(default_factory=dict)
    """The slots in backoff after a quick failure, each with that pod and the end of the wait."""
    target: str | None = None
    """The revision that a rollout brings its pods to."""
    former: Sequence[tuple[int, Pod]] = ()
    """Pods that exist but are not members, as they ended or were given up, with their slots."""
    domain: str | None = None
    """Its managed ComputeDomain, whose claim template has the same name."""
    devices: Devices | None = None
    device_template: str | None = None
    backlog: Set[int] = frozenset()
    """Empty surplus slots that get no pod until more of the others are admitted."""
    is_reshaped: bool = False
    """Whether its pods are outdated by a new world size. Only a rollout's view of it says so."""
    is_kept: bool = False
    """Whether the partition keeps it on its revision."""

    @property
    def key(self) -> str:
        return self.spec.key

    @cached_property
    def finished(self) -> Set[int]:
        return frozenset(self.spec.finished or ())

    @cached_property
    def needed(self) -> int:
        """How many live pods the minimum needs. A rank that has finished counts towards it."""
        return max(self.spec.minimum - len(self.finished), 0)

    @property
    def started(self) -> bool:
        return bool(self.released or self.finished)

    @property
    def is_done(self) -> bool:
        """Whether its minimum has finished and no pod runs. Gated surplus is not waited for."""
        return not self.needed and not self.released

    def handover(self, index: int) -> Handover | None:
        return self.spec.handovers.get(str(index)) if self.spec.handovers else None

    @cached_property
    def is_handed_over(self) -> bool:
        """Whether a rollout has taken any of its slots."""
        return any(each.cause == Cause.ROLLOUT for each in (self.spec.handovers or {}).values())

    def is_outdated(self, index: int) -> bool:
        pod = self.pods.get(index)
        revision = pod.revision if pod else self.spec.revision or self.target
        return (self.is_reshaped or revision != self.target) and index not in self.finished

    @cached_property
    def scheduled(self) -> int:
        return sum(pod.node is not None for pod in self.pods.values())

    @cached_property
    def ready(self) -> int:
        return sum(pod.ready for pod in self.pods.values())

    @cached_property
    def released(self) -> int:
        return sum(not pod.gated for pod in self.pods.values())

    @cached_property
    def updated(self) -> int:
        return sum(pod.revision == self.target for pod in self.pods.values())

    @property
    def wave(self) -> int:
        return self.spec.wave.number if self.spec.wave else 0

    @property
    def claim_templates(self) -> tuple[str, ...]:
        if not self.spec.replicas:
            return ()
        written = self.parsed.claim_templates if self.parsed else ()
        return (*written, self.domain) if self.domain else written

    @property
    def minimum_scheduled(self) -> bool:
        return self.scheduled >= self.needed

    @property
    def minimum_ready(self) -> bool:
        return self.ready >= self.needed


@value
class Gang:
    owner: CliqueSet
    name: str
    spec: PodGangSpec
    """The spec that its PodGang should have, which may not be stored yet."""
    stored: StoredGang | None
    stored_placement: Placement
    """The stored placement of the current attempt. One of an earlier attempt is ignored."""
    cliques: Sequence[Clique]
    backends: tuple[Backend, ...]
    to_delete: Sequence[Pod] = ()
    """Pods to delete once the spec that leaves them out is stored."""
    base: "Gang | None" = None
    """The first gang of its set replica, unless it is that one. That is the base gang, or else the
    gang that stands in for it, once a scale-in has taken all that the base gang had."""
    bases_to_come: bool = False
    """Whether its set has base gangs that are yet to be built, and that go before all else."""
    follows_base: bool = False
    """Whether its gates wait for the base gang. It is known once the stage Recover has run."""
    in_doubt: Mapping[Clique, Wait] = field(default_factory=dict)
    """The cliques that are left as they are until it is known which rank failed first."""
    spares: Sequence[Pod] = ()
    """Its spare pods, which the stage Recover adds."""
    unreachable: Set[str] = frozenset()
    """The nodes that are down, and whose pods its next ones do not wait for."""

    @cached_property
    def key(self) -> GangKey:
        return self.owner.uid, self.name

    def hostname(self, clique: Clique, index: int) -> str:
        prefix = pod_slots.clique_name(self.owner, self.spec.set_replica, clique.spec)
        return names.join(prefix, index)

    def pod_name(self, clique: Clique, index: int) -> str:
        hostname = self.hostname(clique, index)
        replacement = (clique.spec.replacements or {}).get(str(index), 0)
        return pod_slots.pod_name(self.owner, hostname, self.spec.attempt, replacement)

    def wave_of(self, clique: Clique) -> list[Clique]:
        return [each for each in self.cliques if each.spec.wave and each.wave == clique.wave]

    def cannot_rejoin(self, clique: Clique) -> bool:
        """Whether the clique is under RestartGang."""
        return self.owner.parsed is not None and clique.spec.name in self.owner.parsed.restarting

    @property
    def attaches_on_demand(self) -> bool:
        parsed = self.owner.parsed
        return parsed is not None and parsed.spec.admission == "OnDemand"

    @cached_property
    def started_waves(self) -> set[int]:
        return {clique.wave for clique in self.cliques if clique.started}

    @cached_property
    def open_promises(self) -> Mapping[str, str]:
        """The nodes of its pods that are released, and that the scheduler has yet to bind."""
        stored = self.stored_promises
        out = (pod.uid for pod in self.pods if not pod.gated and not pod.node) if stored else ()
        return {uid: stored[uid] for uid in out if uid in stored}

    @property
    def avoided(self) -> set[str]:
        """Nodes, and domains as label=value, that its pods should take last.

        A node on which pods failed counts only until the gang has run, and while it is mended.
        """
        spec = self.spec
        found = {*((spec.setback.avoid if spec.setback else None) or ()), *(spec.vacated or ())}
        is_mended = any(c.handovers or c.replacements for c in spec.cliques)
        if is_mended or not self.milestones.running:
            for failure in (spec.last_failure, self.base.spec.last_failure if self.base else None):
                found.update((failure.avoid if failure else None) or ())
        return found

    @property
    def minimum(self) -> int:
        return sum(clique.minimum for clique in self.spec.cliques)

    @property
    def is_steady(self) -> bool:
        """Whether its spec is the stored one. A further decision waits until it is."""
        return self.stored is not None and self.stored.spec == self.spec

    def amended(self, **changes: object) -> "Gang":
        return replace(self, spec=self.spec.model_copy(update=changes))

    @cached_property
    def stored_promises(self) -> Mapping[str, str]:
        """The node that is reserved for each pod, by UID, from the PodGang or the pod's own pin."""
        pins = {pod.uid: pod.pinned for pod in self.pods if pod.pinned and self.is_fitted}
        return (self.stored_placement.promises or {}) | pins

    @property
    def is_replacement(self) -> bool:
        """Whether any pod that it gets now replaces one of a minimum that was scheduled."""
        return bool(self.spec.replaces or self.milestones.scheduled)

    def has_been_scheduled(self, clique: Clique) -> bool:
        """Whether the clique's minimum has had nodes, in this wave or before a restart."""
        if clique.spec.handovers or (self.is_replacement and not (clique.wave and self.started)):
            return True
        known = self.stored.health.get(clique.key) if self.stored else None
        return clique.wave in self.assembled_waves or bool(known and known.wave == clique.wave)

    @property
    def was_rebuilt(self) -> bool:
        """Whether its PodGang was made again, and so cannot say if its minimum was ever bound."""
        return bool(self.stored and any(pod.created < self.stored.created for pod in self.pods))

    @property
    def is_launching_directly(self) -> bool:
        """Whether it has pods that were created ungated, and its minimum has yet to be bound."""
        ungated = not self.assembled_waves and any(pod.promised for pod in self.pods)
        return ungated and not self.was_rebuilt

    def home(self, pod: Pod) -> str | None:
        """The node that the pod is bound to, or else the one that is promised to it."""
        return pod.node or self.stored_promises.get(pod.uid)

    @cached_property
    def is_fitted(self) -> bool:
        """Whether gangop chooses its nodes."""
        parsed = self.owner.parsed
        fits = parsed is not None and parsed.spec.admission == "Fit"
        return fits and not any(backend.places for backend in self.backends)

    @cached_property
    def assembled_waves(self) -> set[int]:
        """The started waves whose minimum is bound, or is recorded as having been bound."""
        short = {clique.wave for clique in self.cliques if not clique.minimum_scheduled}
        return self.started_waves - (short - set(self.stored_placement.assembled_waves or ()))

    @property
    def pods(self) -> Iterator[Pod]:
        return (pod for clique in self.cliques for pod in clique.pods.values())

    @property
    def milestones(self) -> Milestones:
        """The milestones that are stored for the current attempt."""
        return self.stored.milestones_of(self.spec.attempt) if self.stored else Milestones()

    @property
    def preemptions(self) -> Preemptions | None:
        """The preemptions that have yet to get it its nodes, in this attempt or an earlier one."""
        status = self.stored.status if self.stored else None
        return status.preemptions if status else None

    @cached_property
    def started(self) -> bool:
        return any(clique.started for clique in self.cliques)

    @cached_property
    def scheduled(self) -> bool:
        return not self.spec.halt and all(clique.minimum_scheduled for clique in self.cliques)

    @cached_property
    def ready(self) -> bool:
        up = not self.spec.halt and all(clique.minimum_ready for clique in self.cliques)
        return up and not self.is_misplaced

    @property
    def is_misplaced(self) -> bool:
        """Whether this pass gives up bound pods. They stay in `pods` until the spec is stored."""
        setback = self.spec.setback
        if not (setback and setback.reason == Reason.PLACEMENT_LOST) or self.is_steady:
            return False
        return any(pod.node and (not setback.pods or pod.uid in setback.pods) for pod in self.pods)

    @property
    def is_done(self) -> bool:
        return all(clique.is_done for clique in self.cliques)

    @cached_property
    def claim_templates(self) -> list[str]:
        return sorted({name for clique in self.cliques for name in clique.claim_templates})


@value
class ScaleTarget:
    """The PodClique or PodCliqueScalingGroup through which a user or an autoscaler scales."""

    kind: str
    name: str
    member: str
    """The name of its clique or group in the template."""
    spec: ScaleSpec
    stored: StoredScaleTarget | None
    annotations: dict[str, str]
    indices: Indices = field(default_factory=lambda: Indices(0))
    """The replicas of a group that are within its scale."""
    extras: Sequence[int] = ()
    """Those that exist beyond it, with the most useful first."""


@value
class Replica:
    index: int
    name: str
    scale_targets: Sequence[ScaleTarget]
    gangs: Sequence[Gang]
    """The base gang comes first. An idle replica has none."""
    frozen: bool = False
    """A frozen replica is reported on as it was last recorded, and never changed."""

    def map_gangs(self, step: Callable[[Gang], Gang]) -> "Replica":
        """The replica after `step` on each gang. Scaled gangs get the new base gang."""
        gangs = list(map(step, self.gangs))
        if gangs == self.gangs:
            return self
        linked = (g if g.base in (None, gangs[0]) else replace(g, base=gangs[0]) for g in gangs)
        return replace(self, gangs=list(linked))

    @cached_property
    def worlds(self) -> dict[World, list[tuple[Gang, Clique]]]:
        """The cliques that share ranks: those of each group replica, and the standalone ones."""
        found: dict[World, list[tuple[Gang, Clique]]] = {}
        for gang in self.gangs:
            for clique in gang.cliques:
                found.setdefault(world_of(clique.spec), []).append((gang, clique))
        return found

    @cached_property
    def minimums(self) -> Mapping[str | None, int]:
        """How many model replicas it needs of each group, and under None of standalone cliques."""
        asked = {group: scale.min_available for group, scale in self._scales.items()}
        present = Counter(group for group, _ in self.worlds)
        return {group: min(asked.get(group, 1), count) for group, count in present.items()}

    def shortfall(self, is_up: Callable[[Clique], bool]) -> Counter[str | None]:
        """How many more replicas each group needs to have up. Any will do, whatever its gang."""
        up = Counter(
            group
            for (group, _), parts in self.worlds.items()
            if not parts[0][0].spec.halt and all(is_up(clique) for _, clique in parts)
        )
        return Counter(self.minimums) - up

    @cached_property
    def available(self) -> bool:
        return not self.shortfall(lambda clique: clique.minimum_ready)

    @cached_property
    def lead(self) -> Gang:
        """The gang that records a restart of the whole set replica, which the others follow."""
        return next((g for g in self.gangs if g.spec.halt != Halt.FAILED), self.gangs[0])

    @cached_property
    def has_started(self) -> bool:
        """Whether any gang has been scheduled since the set replica last started as a whole."""
        current = (gang for gang in self.gangs if gang.spec.epoch == self.lead.spec.epoch)
        return any(g.is_replacement and g.spec.halt in (None, Halt.FAILED) for g in current)

    def can_lose(self, group: str | None) -> bool:
        """Whether the group would have minAvailable replicas left if one more failed for good."""
        scale = self._scales.get(group)
        return bool(scale and scale.replicas - self._failed_replicas[group] > scale.min_available)

    @cached_property
    def failure(self) -> Gang | None:
        """The failed gang without which the set replica cannot go on, going by what is stored."""
        for gang in self._failed:
            group = gang.spec.cliques[0].group
            if not gang.spec.base_gang:
                return gang
            scale = self._scales.get(group)
            if scale and scale.replicas - self._failed_replicas[group] < scale.min_available:
                return gang
        return None

    @cached_property
    def _scales(self) -> Mapping[str | None, ScaleSpec]:
        return {t.member: t.spec for t in self.scale_targets if t.kind == SCALING_GROUP.name}

    @cached_property
    def _failed(self) -> list[Gang]:
        return [g for g in self.gangs if g.stored and g.stored.spec.halt == Halt.FAILED]

    @cached_property
    def _failed_replicas(self) -> Counter[str | None]:
        worlds = {world_of(clique) for gang in self._failed for clique in gang.spec.cliques}
        return Counter(group for group, _ in worlds)


@dataclass(eq=False)
class Successor:
    """The pods that would replace a ready unit, which goes only if they fit."""

    parts: Parts
    slot: int | None
    """The slot of the one pod that it stands for. None if it is the minimum of its cliques."""
    leaving: frozenset[str]
    revision: str
    is_confirmed: bool = False

    @cached_property
    def keys(self) -> Mapping[tuple[Clique, int], PlannedPod]:
        """What the admission queue knows each of its pods as."""
        return {
            (c, k): PlannedPod(gang.owner.namespace, f"{gang.hostname(c, k)}.{self.revision}")
            for gang, c in self.parts
            for k in (c.spec.indices if self.slot is None else [self.slot])
        }


@dataclass
class Progress:
    """How far a set's rollout has come, counted in pods and group replicas."""

    revision: str | None = None
    remaining: int = 0
    done: int = 0
    extra: int = 0
    """Units beyond the scale: surge, and a scale-in that has to wait."""
    kept: int = 0
    """Outdated units that the partition keeps."""
    repaired: bool = False
    """Whether the units that were broken when the rollout began have the new revision."""
    surged: Sequence[str] = ()
    """The cliques and groups, or the set, whose default surge has had nodes."""
    in_place_at: datetime | None = None
    successors: Sequence[Successor] = ()
    """Those for which the stage Move has to ask for nodes."""
    has_edits_waiting: bool = False
    impasse: str | None = None
    """Why the rollout can never go on with the set's current settings."""
    is_at_rest: bool = False
    """Whether the revision is stored and there is nothing to replace or to scale in."""


class Backlog(NamedTuple):
    """The part of a set that is only counted until more of the rest is admitted."""

    replicas: int = 0
    gangs: int = 0
    pods: int = 0
    """The pods of those gangs."""


@value
class Workload:
    observed: SetSnapshot
    replicas: Sequence[Replica]
    problem: Wait | None = None
    """Why the set is not accepted."""
    frozen: bool = False
    """Whether it has no spec that it can run under."""
    fallback: str | None = None
    """What it runs under, if all of it goes on despite the problem."""
    progress: Progress = field(default_factory=Progress)
    notices: Sequence[Wait] = ()
    """Problems that are reported, but keep no pod from starting."""
    backlog: Backlog = field(default_factory=Backlog)
    indices: Indices | None = None
    """The set replicas that are within the scale. A pass over only some does not know them."""

    @property
    def record(self) -> CliqueSet:
        return self.observed.record

    @property
    def obstacle(self) -> Wait | None:
        """The problem, if it keeps any replica from going on."""
        return None if self.fallback else self.problem

    @property
    def gangs(self) -> Iterator[Gang]:
        return (gang for replica in self.replicas for gang in replica.gangs)

    @property
    def active_gangs(self) -> Iterator[Gang]:
        """The gangs that gangop may change, as their replica is not frozen."""
        return (gang for replica in self.replicas if not replica.frozen for gang in replica.gangs)

    def map_replicas(self, step: Callable[[Replica], Replica]) -> "Workload":
        """The set after `step` on each replica that is not frozen."""
        replicas = [each if each.frozen else step(each) for each in self.replicas]
        return self if replicas == self.replicas else replace(self, replicas=replicas)

    @cached_property
    def leftover_pods(self) -> list[Pod]:
        """Pods of replicas that the set no longer has, and pods with no identity left."""
        if self.frozen:
            return []
        frozen = {replica.index for replica in self.replicas if replica.frozen}
        # A clique that a gang drops keeps its pods until that is stored.
        specs = [gang.spec for gang in self.gangs]
        specs += (g.stored.spec for g in self.gangs if g.stored and not g.is_steady)
        known = {(s.set_replica, c.group_replica, c.name) for s in specs for c in s.cliques}
        staying = (pod for pod in self.observed.pods if not pod.deleting)
        unknown = (pod for pod in staying if not pod.slot or pod.slot[:3] not in known)
        return [pod for pod in unknown if not pod.slot or pod.slot.replica not in frozen]
