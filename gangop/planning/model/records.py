"""What the planner knows of each object: a compact, immutable record."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from typing import NamedTuple, TypeVar, dataclass_transform

from gangop.api import names
from gangop.api.podcliqueset import PodCliqueSetSpec, PodCliqueSetStatus
from gangop.api.podgang import Health, Milestones, Placement, PodGangSpec, PodGangStatus
from gangop.api.reservation import GPUReservationSpec, GPUReservationStatus
from gangop.api.scale_targets import ScaleSpec
from gangop.api.schema import Json
from gangop.placement.device_needs import DeviceNeed, Pairing
from gangop.placement.devices import DeviceId, Holding
from gangop.placement.needs import NodeConstraints
from gangop.placement.nodes import Node, Occupant
from gangop.placement.selectors import NodeTerm, Selector
from gangop.planning.spec.controls import Controls
from gangop.planning.spec.parsed_spec import ParsedClique, ParsedSpec
from gangop.planning.spec.problems import Problem

NO_PLACEMENT = Placement()
KAI_SCHEMA = "CustomResourceDefinition of KAI"
"""The name in the cache for the definition of KAI's PodGroup."""

T = TypeVar("T")


@dataclass_transform(kw_only_default=True, frozen_default=True)
def record(cls: type[T]) -> type[T]:
    """Makes a dataclass that only the type checker freezes, as a frozen one is slow to build."""
    return dataclass(slots=True, kw_only=True, unsafe_hash=True)(cls)


class Orphan(NamedTuple):
    """What it takes to give an object a controller, and to keep its other owners."""

    version: str
    references: str
    """Its ownerReferences, as JSON."""


@record
class Stored:
    namespace: str
    name: str
    uid: str
    owner: str | None = None
    """The UID of its controller."""
    deleting: bool = False
    replica: int | None = None
    """The index of the set replica that the object belongs to, if any."""
    set_name: str | None = None
    """The set whose labels it has, whoever controls it."""
    orphan: Orphan | None = None
    """Present if it has those labels, and no controller."""

    def owner_among(self, sets: "Mapping[str, CliqueSet]") -> "CliqueSet | None":
        """Anyone can write any UID into an owner reference, so the namespace must match too."""
        owner = sets.get(self.owner or "")
        return owner if owner and owner.namespace == self.namespace else None


@record
class Versioned(Stored):
    """An object that gangop updates, and only ever from the version that it decided on."""

    version: str
    generation: int = 1


class AcceptedSpec(NamedTuple):
    """The last spec of a set that was accepted."""

    revision: str
    parsed: ParsedSpec
    settings: Mapping[str, str]
    """The labels and annotations that the set had for other schedulers."""


@record
class CliqueSet(Versioned):
    created: datetime
    parsed: ParsedSpec | None
    """None if the spec cannot be read at all."""
    problems: tuple[Problem, ...]
    controls: Controls
    labels: Mapping[str, str]
    annotations: Mapping[str, str]
    status: PodCliqueSetStatus
    first_version: int = 0
    """The resourceVersion that gangop first saw, or 0 if an earlier release saw it first."""

    @property
    def spec(self) -> PodCliqueSetSpec:
        """The spec. Use it only where that is known to be readable, as for an accepted set."""
        assert self.parsed
        return self.parsed.spec

    @property
    def parsed_cliques(self) -> Mapping[str, ParsedClique]:
        return self.parsed.cliques if self.parsed else {}

    @property
    def seniority(self) -> tuple[datetime, int, str, str]:
        """The order of creation. A creationTimestamp alone has only whole seconds."""
        return self.created, self.first_version, self.namespace, self.name

    @property
    def is_managed(self) -> bool:
        """Whether gangop acts on it, and so replaces and deletes its pods."""
        return not self.deleting and (
            self._says("Accepted", "True") or self._says("Fallback", "True")
        )

    @property
    def is_refused(self) -> bool:
        """Whether the written spec is known not to be accepted."""
        return bool(self.problems) or self._says("Accepted", "False")

    def under(self, accepted: AcceptedSpec) -> "CliqueSet":
        """The set as if that spec were the written one."""
        settings = accepted.settings
        return replace(self, parsed=accepted.parsed, problems=(), labels=settings, annotations={})

    def _says(self, kind: str, status: str) -> bool:
        return any((c.type, c.status) == (kind, status) for c in self.status.conditions or ())


@record
class StoredGang(Versioned):
    spec: PodGangSpec
    status: PodGangStatus | None
    created: datetime
    health: Mapping[str, Health]
    """The health in its status, converted from any older stored form."""

    @property
    def placement(self) -> Placement:
        return (self.status and self.status.placement) or NO_PLACEMENT

    def placement_of(self, attempt: int) -> Placement:
        return self.placement if self.status and self.status.attempt == attempt else NO_PLACEMENT

    @property
    def has_run(self) -> bool:
        return self.milestones_of(self.spec.attempt).running is not None

    def milestones_of(self, attempt: int) -> Milestones:
        status = self.status
        return status.milestones if status and status.attempt == attempt else Milestones()


@record
class StoredScaleTarget(Versioned):
    spec: ScaleSpec
    status: Json
    annotations: Mapping[str, str]


@record
class Service(Versioned):
    selector: Mapping[str, str]
    publishes_unready: bool


class Slot(NamedTuple):
    """A pod's place in its set, from its labels. The first three fields identify its clique."""

    replica: int
    group_replica: int | None
    clique: str
    pod_index: int


@record
class Reservation(Versioned):
    created: datetime
    spec: GPUReservationSpec
    status: GPUReservationStatus | None

    @property
    def sharers(self) -> set[str]:
        return {share.set_uid for share in self.spec.shares or ()}


class Tenancy(NamedTuple):
    """The GPUReservation that a holder pod or a fractional pod belongs to."""

    reservation_name: str
    reservation: str
    slot: str
    grace: int


class Spare(NamedTuple):
    gang: str
    digest: str
    """A hash of the spec that gangop wrote."""


class Membership(NamedTuple):
    """What a pod's labels and annotations tell Kueue of its pod group."""

    group: str
    role: str
    total: str
    serving: str | None
    labels_digest: str | None
    """A hash of the queue and the like as gangop wrote them, before any webhook."""


class Exit(NamedTuple):
    """How a container has ended."""

    container: str
    code: int
    at: datetime | None
    words: str
    """Its termination message, or the end of its log."""
    summary: str
    """One line on how it failed. It is empty for the exit code 0."""
    is_current: bool = False
    """Whether it has not been started again since."""
    is_final: bool = False
    """Whether it is one of the pod's own containers, and will not be."""


@record
class Pod(Stored):
    created: datetime
    slot: Slot | None = None
    """None for a pod without gangop's labels."""
    marked_slot: Slot | None = None
    """The slot that its labels and its hostname name, even if no set controls it."""
    attempt: int = 0
    revision: str = ""
    gates: tuple[str, ...] = ()
    node: str | None = None
    phase: str = "Pending"
    ready: bool = False
    claim_templates: tuple[str, ...] = ()
    awaits_claims: bool = False
    """Whether Kubernetes has yet to generate a claim from one of those templates."""
    half_claimed: bool = False
    domain_uids: frozenset[str] = frozenset()
    trouble: str = ""
    """The scheduler's or the kubelet's words on why it is not ready."""
    occupant: Occupant
    node_constraints: NodeConstraints | None = None
    """To save memory, kept only for a spare, a gated pod, or one that the scheduler refuses."""
    node_affinity: str | None = None
    """The own nodeAffinity of a gated pod, as JSON."""
    promised: str | None = None
    """The node that was reserved for a pod that was created without the gate."""
    pinned: str | None = None
    """The one node of a member that is released and unbound. It outlasts a deleted PodGang."""
    nominated: str | None = None
    scheduler: str = names.DEFAULT_SCHEDULER
    priority_class: str | None = None
    is_job: bool = False
    """Whether its restartPolicy lets it end by itself."""
    job_since: datetime | None = None
    """When a job was bound."""
    placeholder_of: str | None = None
    """If it is one of this operator's placeholders, the UID of the set."""
    spare: Spare | None = None
    kueue: Membership | None = None
    preempts: bool = True
    evictable: bool = True
    """False for a pod that would only come straight back to its node."""
    gone_by: datetime | None = None
    """When the grace period of a terminating pod ends."""
    finalizers: tuple[str, ...] = ()
    generation: int | None = None
    restarts: int = 0
    """The sum of its containers' restart counts."""
    exits: tuple[Exit, ...] = ()
    """The latest exit of each container that has had one, the earliest first."""
    unfinished: tuple[str, ...] = ()
    """Once some of its containers have ended for good, the others."""
    is_finishing: bool = False
    """Whether some of its containers have succeeded, and any others are ready."""
    has_crashed: bool = False
    """Whether a container has failed for good, even if another keeps the pod running."""
    is_rejected: bool = False
    """Whether its kubelet has refused to run it."""
    conditions: frozenset[str] = frozenset()
    """The conditions that are true, kept only once something has happened to it."""
    starting: bool = False
    """Whether it is bound, and on its way to being ready for the first time."""
    bound_at: datetime | None = None
    """When it was bound. This is kept only while it is not ready."""
    stamps: tuple[str | None, str | None] = (None, None)
    """When it was bound, and when it became ready, as the server writes those."""
    at_start_barrier: bool = False
    """Whether its start barrier is still closed."""
    disruption: str | None = None
    """Why it was told to stop, in which case its exit codes prove nothing."""
    claims: tuple[str, ...] = ()
    """The names of its ResourceClaims, as far as these have been generated."""
    named_claims: tuple[str, ...] = ()
    """Those that its spec names, but for its share of a GPU."""
    claim_references: tuple["ClaimReference", ...] = ()
    awaits_devices: bool = False
    """Whether its device barrier is still closed."""
    preflight: str | None = None
    """Empty until its preflight has ended, and then how it failed. None if there is no fault."""
    initial_hash: str = ""
    begun: bool = False
    """Whether any container of it has been started."""
    holds_virtual_device: bool = False
    forced: bool = False
    """Whether it was deleted with no grace period, so that it may still run on its node."""
    disruptable: bool = False
    """Whether it is a bound member that says nothing to Karpenter about being moved."""
    tenancy: Tenancy | None = None
    refused_since: datetime | None = None
    """Since when the scheduler has found no node for this holder or spare."""

    @property
    def is_holder(self) -> bool:
        return self.tenancy is not None and self.slot is None

    @property
    def finished(self) -> bool:
        return self.phase in ("Succeeded", "Failed")

    @property
    def live(self) -> bool:
        return not self.deleting and not self.finished

    @property
    def has_ended(self) -> bool:
        """Whether it can do no more work. It may still take capacity."""
        return self.has_crashed or self.finished

    @property
    def has_succeeded(self) -> bool:
        return self.phase == "Succeeded" and not (self.deleting or self.disruption)

    def has_completed(self, containers: Collection[str]) -> bool:
        """Whether it has some of these containers, and all those have exited with 0."""
        codes = {e.code for e in self.exits if e.is_final and e.container in containers}
        is_waiting = any(name in containers for name in self.unfinished)
        return codes == {0} and not (is_waiting or self.deleting or self.disruption)

    def is_stranded(self, domain: "ComputeDomain") -> bool:
        """Whether its claim is for an earlier domain of that name."""
        return bool(self.domain_uids) and domain.uid not in self.domain_uids

    @property
    def gated(self) -> bool:
        return names.GATE in self.gates


@record
class ComputeDomain(Versioned):
    claim_template: str
    num_nodes: int
    joined: frozenset[str] = frozenset()
    ready: frozenset[str] = frozenset()
    owners: frozenset[str] = frozenset()


@record
class ClaimTemplate(Stored):
    domain_uid: str | None = None
    """The ComputeDomain that NVIDIA's driver generated it for."""
    devices: tuple[DeviceNeed, ...] = ()
    unmodelled: bool = False
    pairing: Pairing | None = None
    spec: str = "{}"
    """The template's spec, as JSON."""
    shared_with: frozenset[str] = frozenset()


class ClaimReference(NamedTuple):
    """An entry of a pod's spec.resourceClaims."""

    name: str
    template: str | None
    claim: str | None


class Allocated(NamedTuple):
    """One device of a claim."""

    id: DeviceId
    request: str
    conditions: tuple[str, ...] = ()
    """The binding conditions, which must be true before its pod is bound."""
    failures: tuple[str, ...] = ()
    met: frozenset[str] = frozenset()
    """All the conditions that are true on it."""
    share: str | None = None


@record
class Claim(Versioned):
    devices: tuple[DeviceId, ...]
    """The devices that it holds, in whole or in part."""
    users: frozenset[str]
    user_names: tuple[str, ...] = ()
    results: tuple[Allocated, ...] = ()
    needs: tuple[DeviceNeed, ...] = ()
    node: str | None = None
    allocated_at: datetime | None = None
    generated_for: str | None = None
    """For a claim made from a template, its name in the pod's spec.resourceClaims."""
    holdings: tuple[Holding, ...] = ()
    reach: tuple[NodeTerm, ...] = ()
    """The nodes on which its allocation can be used. Empty if that is all of them."""
    unmodelled: bool = False

    @property
    def awaits_gang(self) -> bool:
        gang = names.GANG_READY
        return any(gang in each.conditions and gang not in each.met for each in self.results)


@record
class TopologyBinding(Stored):
    levels: Mapping[str, str]
    """Node labels by level, broadest first."""
    references: Mapping[str, str]
    """Other schedulers' own topology objects."""


@record
class OwnedObject(Versioned):
    """Another API's object that gangop keeps for a set, such as a PodGroup or an autoscaler."""

    digest: str
    """A hash of the spec that gangop last wrote. The stored spec may have additions by others."""
    selector: Selector | None = None
    """The pod selector, if the object is a PodDisruptionBudget."""
    disruptions_allowed: int = field(default=0, compare=False)
    """A PodDisruptionBudget's. It changes often, which is no reason to plan a set again."""


@record
class PodGroup(OwnedObject):
    labels: Mapping[str, str]
    annotations: Mapping[str, str]
    trouble: str
    """Its scheduler's words on why it is not scheduled."""


@record
class SchedulerQueue(Stored):
    is_open: bool


@record
class Definition(Stored):
    """A CustomResourceDefinition."""

    spec_fields: frozenset[str]


@record
class Revision(Versioned):
    """A ControllerRevision, which holds one version of a set's pod templates."""

    number: int
    cliques: Mapping[str, ParsedClique]
    """Empty if it is not gangop's, or cannot be read."""
    accepted_text: str | None = None
    """The annotation that has the rest of the set's last accepted spec."""
    accepted: AcceptedSpec | None = None
    """That spec, if it is valid."""
    annotations: Mapping[str, str] = field(default_factory=dict)
    """Its other annotations."""

    @property
    def claim_templates(self) -> set[str]:
        return {name for clique in self.cliques.values() for name in clique.claim_templates}


def last_accepted(revisions: Iterable[Revision]) -> AcceptedSpec | None:
    """Only the latest revision can say, as an older one would take the pods back in time."""
    readable = (each for each in revisions if each.cliques)
    latest = max(readable, key=lambda each: (each.number, each.name), default=None)
    return latest.accepted if latest else None


@record
class NodeRecord(Stored):
    node: Node
    is_ready: bool = True
    readiness_changed: datetime | None = None
    created: datetime | None = None
