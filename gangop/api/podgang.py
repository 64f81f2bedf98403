"""PodGang: one all-or-nothing unit. Its spec holds decisions, and its status observations."""

from collections.abc import Sequence
from datetime import datetime
from enum import StrEnum
from typing import Annotated, Literal

from pydantic import Field

from gangop.api import names
from gangop.api.podcliqueset import Minimum, Replicas
from gangop.api.schema import Count, Model, checked, rule
from gangop.api.status import ComputeDomainCounts, Details, Quoted

Surge = Literal["SetReplica", "GroupReplica"]


class Phase(StrEnum):
    PENDING = "Pending"
    ADMITTED = "Admitted"
    SCHEDULED = "Scheduled"
    RUNNING = "Running"
    DEGRADED = "Degraded"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"


class Ranks(Model):
    first: Count
    """The rank of slot 0."""
    count: Count
    """How many slots, from 0, have a rank."""


class Wave(Model):
    number: Count
    """0 for the cliques that the attempt began with. Those that wake later have a higher one."""
    pods: Count
    """The clique's minimum when it joined."""
    total: Count
    """The minimum of all the cliques that joined with it."""


class Cause(StrEnum):
    ROLLOUT = "Rollout"
    REPAIR = "Repair"
    RESTART = "Restart"


class Halt(StrEnum):
    SUSPENDED = "Suspended"
    SUCCEEDED = "Succeeded"
    FAILED = "Failed"
    STOPPED = "Stopped"


class Handover(Model):
    cause: Cause
    """Rollout for an outdated pod that served, Repair for one that did not, or else Restart."""
    pod: str | None = None
    """The UID of the pod that was given up. Absent if the whole attempt was."""
    node: str | None = None
    """The node that its successor takes if it can."""
    moved: bool | None = None
    """Whether that node was found for a move, and so is held before the pod is deleted."""


class GangClique(Model):
    name: str
    """The clique's name in the set's template."""
    group: str | None = None
    """The scaling group. Absent for a standalone clique."""
    group_replica: Count | None = None
    """The replica of the scaling group."""
    replicas: Replicas
    """The number of pods. With 0 the clique is idle, and no part of the minimum."""
    min_available: Minimum
    """How many pods the gang needs."""
    slots: list[Count] | None = None
    """The pod indices in use. Absent unless a scale-in has left holes."""
    ranks: Ranks | None = None
    """The ranks that the clique has in this attempt."""
    wave: Wave | None = None
    """The cliques that it starts together with. Absent while it is idle."""
    replacements: dict[str, Count] | None = None
    """For each pod index, how often its pod has had to take a new name."""
    revision: str | None = None
    """The revision that its new pods are built from."""
    handovers: dict[str, Handover] | None = None
    """By pod index, the slots whose pod was given up on purpose, until its successor is ready."""
    finished: list[Count] | None = None
    """The slots whose pod has succeeded, in a set that runs to completion."""
    surge: Surge | None = None
    """What it is a part of, if a rollout has added that beyond the scale."""
    restarts: Count | None = None
    """How many of the gang's restarts took its model replica alone."""
    failed: bool | None = None
    """Whether its group replica has used up its restarts, and leaves for a PodGang of its own."""

    @property
    def key(self) -> str:
        return names.join(self.group, self.group_replica, self.name)

    @property
    def indices(self) -> Sequence[int]:
        return range(self.replicas) if self.slots is None else self.slots

    @property
    def minimum(self) -> int:
        return self.min_available if self.replicas else 0


class Setback(Model):
    reason: str
    """SchedulingTimeout, PlacementLost, Preempted, EvictedByKueue, DeviceBindingFailed or
    ReplacingFailedPod."""
    message: str
    """What happened."""
    count: Count
    """How often in a row."""
    not_before: datetime
    """The end of the backoff."""
    pods: list[str] | None = None
    """The UIDs of the pods that were given up. Absent if the whole attempt was."""
    avoid: list[str] | None = None
    """Nodes, and domains as label=value, that refused its pods."""
    scheduler_message: Quoted | None = None
    """Why the scheduler refused its pods, in the scheduler's own words."""


class Failure(Model):
    reason: str
    """MemberLost, FailedByRule, MinAvailableBreached, StartupTimeout, DeviceBindingFailed,
    PreflightFailed or EvictedByKueue."""
    message: str
    """What happened."""
    attempt: Count
    """The attempt that it happened in."""
    at: datetime
    """When gangop acted on it."""
    streak: Count
    """How many restarts there have been with no calm spell between them."""
    not_before: datetime
    """The end of the backoff."""
    avoid: list[str] | None = None
    """Nodes that its next pods take last."""
    pod: str | None = None
    """The pod that failed first. Absent where no one pod is to blame."""
    clique: str | None = None
    """That pod's clique, as [<group>-<j>-]<clique>."""
    rank: Count | None = None
    """Its GANGOP_RANK."""
    node: str | None = None
    """Its node."""
    container: str | None = None
    """The container that failed."""
    exit_code: int | None = None
    """That container's exit code."""
    last_words: str | None = None
    """Its termination message, or else the end of its log."""
    failed_at: datetime | None = None
    """When it exited, by its node's clock."""
    action: Literal["Replace", "Restart", "Ignore", "Fail"] | None = None
    """What it cost. With Replace, only that pod or container started again. Restart counted
    towards maxRestarts, and Ignore did not. Fail is by a rule, or for lack of restarts."""
    disruption: str | None = None
    """Why the pod was taken away, if it was evicted, preempted or deleted, or lost its node."""
    node_cleared: bool | None = None
    """Whether it is no evidence against the node, as the program or a peer is at fault."""
    excused_until: datetime | None = None
    """Exits until then meet no rule, as they were those of a rollout's new pods."""
    rules: str | None = None
    """For FailedByRule, a hash of the rules. A service starts again when they change."""


_IDENTITY_REMEDY = "is immutable, as it says which pods are the gang's: leave it as it is"


class PodGangSpec(Model):
    model_config = checked(
        *(
            rule(f"self.{name} == oldSelf.{name}", f"{name} {_IDENTITY_REMEDY}", field=name)
            for name in ("podCliqueSet", "setReplica")
        )
    )
    pod_clique_set: str
    """The set that the gang belongs to. Immutable."""
    set_replica: Count
    """The replica of that set. Immutable."""
    base_gang: str | None = None
    """For a scaled gang, the gang that is scheduled first when the set replica starts."""
    attempt: Annotated[Count, Field(ge=1)]
    """The number of this attempt, from 1. Pods of earlier attempts are deleted."""
    attempt_started_at: datetime
    """When this attempt began."""
    replaces: bool | None = None
    """Whether this attempt replaces one that was scheduled, and so waits for no other gang."""
    setback: Setback | None = None
    """Why pods were taken back. Removed once their successors are bound."""
    restarts: Count | None = None
    """How often it has restarted after a failure, on this revision."""
    last_failure: Failure | None = None
    """Its latest failure."""
    earlier_failures: list[Failure] | None = None
    """The four before that, newest first."""
    epoch: Count | None = None
    """Raised on a base gang to restart its whole set replica. A scaled gang restarts to match."""
    unaligned: bool | None = None
    """Whether this attempt has given up a preferred alignment, as it fitted only without."""
    vacated: list[str] | None = None
    """Cordoned nodes that it has been moved off."""
    halt: Halt | None = None
    """Why it has no pods. Stopped means that its set replica or its set has failed."""
    cliques: list[GangClique]
    """The members, in rank order."""

    @property
    def failures(self) -> list[Failure]:
        """The newest comes first."""
        return [*filter(None, [self.last_failure]), *(self.earlier_failures or ())]

    @property
    def is_surge(self) -> bool:
        return bool(self.cliques) and all(clique.surge for clique in self.cliques)


class Milestones(Model):
    pods_created: datetime | None = None
    """When every pod of the minimum existed."""
    base_scheduled: datetime | None = None
    """For a scaled gang, when it no longer waited for its base gang."""
    admitted: datetime | None = None
    """When gangop decided to lift the gates."""
    scheduled: datetime | None = None
    """When the minimum was bound to nodes."""
    compute_domain_ready: datetime | None = None
    """When the gang's ComputeDomains let its pods start."""
    devices_ready: datetime | None = None
    """When its devices and its preflight let its pods start."""
    start_order_met: datetime | None = None
    """When the last start barrier of the minimum was opened."""
    running: datetime | None = None
    """When the minimum was ready."""


class Domain(Model):
    scope: str
    """The set replica, group replica or clique that has the constraint."""
    constraint: Literal["pack", "spread", "segments"]
    """Which constraint."""
    level: str
    """Its level."""
    required: bool
    """False for a preference."""
    values: list[str]
    """The domains that the pods are in, up to 20."""
    met: bool
    """Whether the pods' nodes meet the constraint."""


class Placement(Model):
    nodes: list[str] | None = None
    """The nodes that the gang's pods have, or are promised."""
    domains: list[Domain] | None = None
    """Where each topology constraint landed."""
    promises: dict[str, str] | None = None
    """The node that is kept for each pod that is not bound yet, by the pod's UID."""
    loose: bool | None = None
    """Whether pods are pinned only to their topology domains, and not to their nodes."""
    victims: list[str] | None = None
    """The UIDs of pods that must go before the promises can be kept."""
    evicting: bool | None = None
    """Whether the scheduler has been shown the promises, so that the victims may be evicted."""
    waiting_since: datetime | None = None
    """When the schedulingTimeout began to run."""
    devices_since: datetime | None = None
    """When the deviceReadiness.timeout began to run."""
    assembled_waves: list[Count] | None = None
    """The waves whose minimum has been bound, and is no longer rolled back as a whole."""


class Preemptions(Model):
    count: Count
    """How often the gang has evicted pods."""
    at: datetime
    """When it last did."""


class NodeRequest(Model):
    kind: Literal["ProvisioningRequest", "CapacityBuffer"]
    """The API of the latest try."""
    tries: Annotated[Count, Field(ge=1)]
    """How often in a row the gang has asked for nodes."""
    revision: str
    """A hash of the pod templates and the minimum. Another one starts the count again."""
    started_at: datetime
    """When the latest try began."""
    extended: bool | None = None
    """Whether it goes on after its booking has expired, as new nodes were still starting."""
    ended_at: datetime | None = None
    """When it failed or was withdrawn. Absent while the request stands."""
    failure: Quoted | None = None
    """Why it failed."""
    unanswered: bool | None = None
    """Whether no autoscaler took it up."""
    ready_at: datetime | None = None
    """When the gang then became ready. A run of 15 minutes starts the count again."""


class Alignment(Model):
    attribute: str
    """What GPUs and NICs are matched on."""
    gpus: int
    """The GPUs of bound pods."""
    aligned_gpus: int = Field(alias="alignedGPUs")
    """Those whose NICs all have the same value."""


class Health(Model):
    wave: Count
    """The wave that this is about."""
    proven_pods: Count | None = None
    """The minimum with which the clique was last ready. Absent until all of its wave has been."""
    starting_since: datetime | None = None
    """When the startupTimeout began to run."""
    breached_since: datetime | None = None
    """When the terminationDelay began to run."""
    lagging_since: datetime | None = None
    """Since when a clique that has run has had bound pods that have never been ready."""
    members: dict[str, str] | None = None
    """Under RestartGang, by pod index, each ranked pod's UID and its count of restarts."""


class PodGangStatus(Model):
    observed_generation: int | None = None
    """The generation that this status describes."""
    phase: Phase = Phase.PENDING
    """How far the gang's minimum has come. Degraded means that it was Running before."""
    reason: str | None = None
    """What the gang waits for, surplus pods included. Absent when it waits for nothing."""
    message: str | None = None
    """The numbers behind the reason, and the remedy."""
    details: Details | None = None
    """What the reason is about, for programs to read. The message's wording may change."""
    attempt: int | None = None
    """The attempt that this status describes."""
    trace_id: str | None = None
    """The OpenTelemetry trace of this attempt."""
    milestones: Milestones = Milestones()
    """When this attempt first reached each step."""
    placement: Placement | None = None
    """Where the gang is, or is about to be."""
    preemptions: Preemptions | None = None
    """The preemptions that have yet to get the gang its nodes. Each delays the next."""
    node_request: NodeRequest | None = None
    """The gang's latest request to a node autoscaler."""
    spares: list[str] | None = None
    """The nodes that its spares hold."""
    health: dict[str, Health] | None = None
    """For each clique, by [<group>-<j>-]<clique>, whether it has run, and the clocks on it."""
    alignment: list[Alignment] | None = None
    """How well the devices that were allocated are aligned."""
    minimum_pods: int = 0
    """Pods that the gang needs."""
    pods: int = 0
    """Pods that the gang should have, surplus included."""
    gated_pods: int = 0
    """Live pods that carry gangop's gate."""
    scheduled_pods: int = 0
    """Live pods that are bound to a node."""
    ready_pods: int = 0
    """Live pods that are ready."""
    compute_domains: list[ComputeDomainCounts] | None = None
    """The ComputeDomains that the gang's pods claim."""


class PodGang(Model):
    """Pods that start all together or not at all. Only gangop writes it."""

    spec: PodGangSpec
    """What gangop has decided."""
    status: PodGangStatus | None = None
    """What gangop last saw."""
