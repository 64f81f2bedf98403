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
from gangop.api.devices import Devices
from gangop.api.podgang import (
    Cause,
    GangClique,
    Handover,
    Milestones,
    Placement,
    PodGangSpec,
    Preemptions,
)
from gangop.api.scale_targets import ScaleSpec
from gangop.api.status import Reason
from gangop.backends.base import Backend
from gangop.planning.model import pod_slots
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
        return revision != self.target and index not in self.finished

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
    """For a scaled gang, the base gang of its set replica, which is scheduled first."""
    bases_to_come: bool = False
    """Whether its set has base gangs that are yet to be built, and that go before all else."""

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

        A node on which pods failed counts only until the gang has run, and during a handover.
        """
        spec = self.spec
        found = {*((spec.setback.avoid if spec.setback else None) or ()), *(spec.vacated or ())}
        if not self.milestones.running or any(clique.handovers for clique in spec.cliques):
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
    def available(self) -> bool:
        """Any of a group's replicas can make up its minAvailable, not only the base gang's."""
        lacking = Counter[str | None]()
        for (group, _), parts in self.worlds.items():
            gang = parts[0][0]
            lacking[group] += gang.spec.base_gang is None
            lacking[group] -= not gang.spec.halt and all(c.minimum_ready for _, c in parts)
        return all(count <= 0 for count in lacking.values())


@dataclass
class Progress:
    """How far a set's rollout has come, counted in pods and group replicas."""

    revision: str | None = None
    remaining: int = 0
    done: int = 0
    extra: int = 0
    """Units beyond the scale: surge, and a scale-in that has to wait."""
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
    progress: Progress = field(default_factory=Progress)
    notices: Sequence[Wait] = ()
    """Problems that are reported, but keep no pod from starting."""
    backlog: Backlog = field(default_factory=Backlog)

    @property
    def record(self) -> CliqueSet:
        return self.observed.record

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
        specs = (gang.spec for gang in self.gangs)
        known = {(s.set_replica, c.group_replica, c.name) for s in specs for c in s.cliques}
        staying = (pod for pod in self.observed.pods if not pod.deleting)
        unknown = (pod for pod in staying if not pod.slot or pod.slot[:3] not in known)
        return [pod for pod in unknown if not pod.slot or pod.slot.replica not in frozen]
