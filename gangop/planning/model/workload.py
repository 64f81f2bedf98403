"""The planner's working view of a set: what it should be, beside the pods that it has."""

from collections import Counter
from collections.abc import Iterator, Mapping, Set
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import NamedTuple

from gangop.api.devices import Devices
from gangop.api.handles import HandleSpec
from gangop.api.podcliqueset import PodCliqueSetSpec
from gangop.api.podgang import (
    Cause,
    GangClique,
    Handover,
    Health,
    Milestones,
    Placement,
    PodGangSpec,
)
from gangop.api.reservation import Share
from gangop.api.status import Reason
from gangop.backends.base import Backend, Group
from gangop.planning.model.actions import Wait
from gangop.planning.model.records import (
    NO_PLACEMENT,
    CliqueSet,
    Pod,
    PodDevices,
    Reservation,
    StoredGang,
    StoredScaleTarget,
)
from gangop.planning.model.snapshot import SetSnapshot
from gangop.planning.spec.parsed_spec import ParsedClique


class AssignedShare(NamedTuple):
    reservation: Reservation
    share: Share


@dataclass(eq=False)
class Clique:
    """One clique of one gang."""

    spec: GangClique
    parsed: ParsedClique | None
    pods: dict[int, Pod]
    """The live member of each slot that has one."""
    cooling: dict[int, tuple[Pod, datetime]] = field(default_factory=dict)
    """Slots whose last pod failed quickly, and when each may have another."""
    target: str | None = None
    """The revision that it should come to have."""
    former: list[tuple[int, Pod]] = field(default_factory=list)
    """Pods of its slots that still exist, but are no members."""
    domain: str | None = None
    """Its managed ComputeDomain, whose claim template has the same name."""
    devices: Devices | None = None
    device_template: str | None = None
    obstacle: Wait | None = None
    """Something that its pods would claim is not there yet."""
    seats: dict[int, AssignedShare] = field(default_factory=dict)
    """The shares of GPUs that its unreleased slots have."""

    @property
    def key(self) -> str:
        return self.spec.key

    @cached_property
    def finished(self) -> Set[int]:
        return frozenset(self.spec.finished or ())

    @cached_property
    def needed(self) -> int:
        """Live pods. A rank that has finished still counts towards the minimum."""
        return max(self.spec.minimum - len(self.finished), 0)

    @property
    def started(self) -> bool:
        return bool(self.released or self.finished)

    @property
    def is_done(self) -> bool:
        """Surplus that was never released is not waited for."""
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


@dataclass(eq=False)
class Gang:
    owner: CliqueSet
    name: str
    spec: PodGangSpec
    stored: StoredGang | None
    cliques: list[Clique]
    to_delete: list[Pod] = field(default_factory=list)
    """Pods to delete once the spec that leaves them out is stored."""
    base: "Gang | None" = None
    has_scale_targets: bool = False
    """Whether its replica's handles are stored, so that its spec is stored or about to be."""
    is_recorded: bool = False
    """Whether its spec and its handles are stored."""
    settled: bool = False
    """Whether the spec, the Service and the handles are stored, so that pods may follow."""
    obstacle: Wait | None = None
    """Why it cannot become settled."""
    backends: tuple[Backend, ...] = ()
    groups: dict[int, Group] = field(default_factory=dict)
    """What those are told of each wave."""
    # The placement as it is to be stored next.
    promises: dict[str, str] = field(init=False)
    loose: bool = field(init=False)
    victims: set[str] = field(default_factory=set)
    is_waiting: bool = False
    """Whether the schedulingTimeout runs."""
    health: dict[str, Health] | None = None
    """As it is to be stored next, by the key of each clique. None if it stays as it is."""

    pod_devices: list[PodDevices] = field(default_factory=list)
    devices_wait: Wait | None = None
    devices_since: datetime | None = None
    held: set[str] = field(default_factory=set)
    """Pods that keep their gate until the devices of their peers are ready."""
    start_wait: Wait | None = None
    """What its bound pods wait for, before their start order."""
    untested_waves: set[int] = field(default_factory=set)
    suspects: set[str] = field(default_factory=set)
    """The nodes that start_wait is about."""

    @property
    def attaches_on_demand(self) -> bool:
        parsed = self.owner.parsed
        return parsed is not None and parsed.spec.admission == "OnDemand"

    @cached_property
    def started_waves(self) -> set[int]:
        return {clique.wave for clique in self.cliques if clique.started}

    def health_of(self, clique: Clique) -> Health | None:
        return self.health.get(clique.key) if self.health else None

    def __post_init__(self) -> None:
        stored = self.stored_promises
        out = (pod.uid for pod in self.pods if not pod.gated and not pod.node) if stored else ()
        self.promises = {uid: stored[uid] for uid in out if uid in stored}
        self.loose = bool(self.stored_placement.loose)

    @property
    def set_spec(self) -> PodCliqueSetSpec:
        """Only for a set that is accepted."""
        assert self.owner.parsed
        return self.owner.parsed.spec

    @property
    def minimum(self) -> int:
        return sum(clique.minimum for clique in self.spec.cliques)

    @property
    def is_steady(self) -> bool:
        """Whether its spec is the stored one. If not, a policy has its turn in the next pass."""
        return self.stored is not None and self.stored.spec == self.spec

    def amend(self, **changes: object) -> None:
        self.spec = self.spec.model_copy(update=changes)

    @cached_property
    def stored_placement(self) -> Placement:
        status = self.stored.status if self.stored else None
        current = status.placement if status and status.attempt == self.spec.attempt else None
        return current or NO_PLACEMENT

    @cached_property
    def stored_promises(self) -> Mapping[str, str]:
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

    @property
    def was_denied(self) -> bool:
        status = self.stored.status if self.stored else None
        return status is not None and status.reason == Reason.INSUFFICIENT_CAPACITY

    def home(self, pod: Pod) -> str | None:
        return pod.node or self.stored_promises.get(pod.uid)

    @cached_property
    def is_fitted(self) -> bool:
        """Whether gangop chooses its nodes."""
        parsed = self.owner.parsed
        fits = parsed is not None and parsed.spec.admission == "Fit"
        return fits and not any(backend.places for backend in self.backends)

    @cached_property
    def assembled_waves(self) -> set[int]:
        short = {clique.wave for clique in self.cliques if not clique.minimum_scheduled}
        return self.started_waves - (short - set(self.stored_placement.assembled_waves or ()))

    @property
    def pods(self) -> Iterator[Pod]:
        return (pod for clique in self.cliques for pod in clique.pods.values())

    @property
    def milestones(self) -> Milestones:
        """Those that are stored for the current attempt."""
        return self.stored.milestones_of(self.spec.attempt) if self.stored else Milestones()

    @cached_property
    def started(self) -> bool:
        return any(clique.started for clique in self.cliques)

    @cached_property
    def scheduled(self) -> bool:
        return not self.spec.halt and all(clique.minimum_scheduled for clique in self.cliques)

    @cached_property
    def ready(self) -> bool:
        return not self.spec.halt and all(clique.minimum_ready for clique in self.cliques)

    @property
    def is_done(self) -> bool:
        return all(clique.is_done for clique in self.cliques)

    @cached_property
    def claim_templates(self) -> list[str]:
        return sorted({name for clique in self.cliques for name in clique.claim_templates})


@dataclass(eq=False)
class ScaleTarget:
    kind: str
    name: str
    member: str
    """The name of its clique or group in the template."""
    spec: HandleSpec
    stored: StoredScaleTarget | None
    annotations: dict[str, str]


@dataclass(eq=False)
class Replica:
    index: int
    name: str
    scale_targets: list[ScaleTarget]
    gangs: list[Gang]
    """The base gang comes first. An idle replica has none."""
    frozen: bool = False
    """A frozen replica is reported on as it was last recorded, and never changed."""

    @cached_property
    def worlds(self) -> dict[tuple[str | None, int | None], list[tuple[Gang, Clique]]]:
        """The cliques that share ranks: those of each group replica, and the standalone ones."""
        found: dict[tuple[str | None, int | None], list[tuple[Gang, Clique]]] = {}
        for gang in self.gangs:
            for clique in gang.cliques:
                world = clique.spec.group, clique.spec.group_replica
                found.setdefault(world, []).append((gang, clique))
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
    """How a set's rollout stands."""

    revision: str | None = None
    remaining: int = 0
    done: int = 0
    extra: int = 0
    """Units beyond the scale: surge, and a scale-in that has to wait."""
    has_edits_waiting: bool = False
    impasse: str | None = None
    """Why it can never go on as it is set up."""
    is_at_rest: bool = False
    """Whether no rollout had to be thought about."""


@dataclass(eq=False)
class Workload:
    observed: SetSnapshot
    replicas: list[Replica]
    problem: Wait | None = None
    """Why the set is not accepted."""
    frozen: bool = False
    progress: Progress = field(default_factory=Progress)
    notices: list[Wait] = field(default_factory=list)
    """What is amiss, but holds no pod."""

    @property
    def record(self) -> CliqueSet:
        return self.observed.record

    @property
    def gangs(self) -> Iterator[Gang]:
        return (gang for replica in self.replicas for gang in replica.gangs)

    @cached_property
    def strays(self) -> list[Pod]:
        """Pods of replicas that the set no longer has, and pods with no identity left."""
        frozen = {replica.index for replica in self.replicas if replica.frozen}
        cliques = {
            (gang.spec.set_replica, clique.group_replica, clique.name)
            for gang in self.gangs
            for clique in gang.spec.cliques
        }
        return [
            pod
            for pod in (() if self.frozen else self.observed.pods)
            if not pod.deleting
            if not pod.slot or (pod.slot.replica not in frozen and pod.slot[:3] not in cliques)
        ]
