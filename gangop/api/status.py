"""What the statuses of several kinds have in common."""

from datetime import datetime
from enum import StrEnum
from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from gangop.api.schema import Model


class Reason(StrEnum):
    """Why something waits. Where gangs differ, their set repeats the reason listed first."""

    INVALID_SPEC = "InvalidSpec"
    NAME_CONFLICT = "NameConflict"
    WRITE_FAILED = "WriteFailed"
    DEADLINE_EXCEEDED = "DeadlineExceeded"
    FAILED_BY_RULE = "FailedByRule"
    RESTARTS_EXHAUSTED = "RestartsExhausted"
    SUSPENDED = "Suspended"
    DRAIN_DEFERRED = "DrainDeferred"
    ROLLOUT_STALLED = "RolloutStalled"
    POD_CREATION_FAILED = "PodCreationFailed"
    FEATURE_UNAVAILABLE = "FeatureUnavailable"
    COMPUTE_DOMAIN_RESIZED = "ComputeDomainResized"
    COMPUTE_DOMAIN_UNSATISFIABLE = "ComputeDomainUnsatisfiable"
    TOPOLOGY_UNAVAILABLE = "TopologyUnavailable"
    STARTUP_TIMEOUT = "StartupTimeout"
    DEVICE_BINDING_FAILED = "DeviceBindingFailed"
    PREFLIGHT_FAILED = "PreflightFailed"
    MEMBER_LOST = "MemberLost"
    SCHEDULING_TIMEOUT = "SchedulingTimeout"
    PLACEMENT_LOST = "PlacementLost"
    PREEMPTED = "Preempted"
    EVICTED_BY_KUEUE = "EvictedByKueue"
    INSUFFICIENT_CAPACITY = "InsufficientCapacity"
    WAITING_FOR_RESERVATION = "WaitingForReservation"
    WAITING_FOR_PREEMPTION = "WaitingForPreemption"
    WAITING_FOR_CLAIM_TEMPLATE = "WaitingForClaimTemplate"
    WAITING_FOR_CLAIMS = "WaitingForClaims"
    REPLACING_FAILED_POD = "ReplacingFailedPod"
    MIN_AVAILABLE_BREACHED = "MinAvailableBreached"
    ROLLING_UPDATE = "RollingUpdate"
    WAITING_FOR_TERMINATION = "WaitingForTermination"
    WAITING_FOR_DEVICES = "WaitingForDevices"
    WAITING_FOR_SCHEDULING_GATE = "WaitingForSchedulingGate"
    WAITING_FOR_SCHEDULER = "WaitingForScheduler"
    WAITING_FOR_ADMISSION = "WaitingForAdmission"
    CREATING_PODS = "CreatingPods"
    WAITING_FOR_COMPUTE_DOMAIN = "WaitingForComputeDomain"
    WAITING_FOR_PREFLIGHT = "WaitingForPreflight"
    WAITING_FOR_STARTUP_ORDER = "WaitingForStartupOrder"
    WAITING_FOR_READINESS = "WaitingForReadiness"
    WAITING_FOR_CONTAINERS = "WaitingForContainers"
    WAITING_FOR_BASE_GANG = "WaitingForBaseGang"
    COMPUTE_DOMAIN_FULL = "ComputeDomainFull"
    ROLLOUT_PAUSED = "RolloutPaused"
    SCALE_IN_DEFERRED = "ScaleInDeferred"
    WAITING_FOR_SPARES = "WaitingForSpares"
    COMPLETED = "Completed"


# Over in a moment, so no Event is made of them.
FLEETING = (Reason.CREATING_PODS, Reason.WAITING_FOR_ADMISSION)
# A gang that finds no capacity after a setback gives the setback as its reason.
DENIED = (
    Reason.INSUFFICIENT_CAPACITY,
    Reason.PREEMPTED,
    Reason.PLACEMENT_LOST,
    Reason.SCHEDULING_TIMEOUT,
)
# The reasons of two Events, which leave the gang's own reason as it is.
NODES_REQUESTED, NODE_REQUEST_FAILED = "NodesRequested", "NodeRequestFailed"
# The reason of an Event on a set, as its rollout is about to stop a model that has no other copy.
REPLACING_IN_PLACE = "ReplacingInPlace"


_LONGEST = 2048
# Text that others wrote. It is cut and not refused, so that no input can stop a status write.
Quoted = Annotated[str, Field(max_length=_LONGEST), BeforeValidator(lambda text: text[:_LONGEST])]


class Details(Model):
    pod_gang: str | None = None
    """On a set, the PodGang whose reason it repeats."""
    kind: str | None = None
    """The kind of the object that is waited for, or is in the way."""
    name: str | None = None
    """That object's name. It is never one of another namespace."""
    field: Quoted | None = None
    """The path of the PodCliqueSet's field that is at fault. Of several, the first."""
    topology_level: str | None = None
    """The required level that is unknown, or in which no domain has the capacity."""
    node_label: str | None = None
    """The label of that level, if the gang's nodes have lost it."""
    num_nodes: int | None = None
    """A numNodes that the ComputeDomain's pods could fill."""
    down_node: str | None = None
    """A node that is NotReady, and has a pod that is waited for."""
    needs_larger_nodes: bool | None = None
    """Whether a pod asks for more than any node that it may run on has."""
    component_message: Quoted | None = None
    """What the API server or the scheduler said, in its own words."""

    def __bool__(self) -> bool:
        return bool(self.to_json())


class Condition(Model):
    type: str
    """What the condition is about."""
    status: Literal["True", "False", "Unknown"]
    """Whether it holds."""
    reason: str
    """Why, in one word."""
    message: str
    """The numbers behind the reason, and the remedy."""
    observed_generation: int | None = None
    """The generation that the condition describes."""
    last_transition_time: datetime
    """When the status last changed."""


ModeSource = Literal["Spec", "Flag", "Deployment", "DaemonPods", "Remembered", "Assumed"]


class ComputeDomainCounts(Model):
    name: str
    """The ComputeDomain."""
    blocking: bool
    """Whether gangop treats requiredNodes as a quorum that blocks start-up."""
    mode: Literal["Blocking", "NonBlocking"] | None = None
    """Whether NVIDIA's driver is taken to hold this domain's pods until numNodes have joined."""
    mode_source: ModeSource | None = None
    """Where the mode comes from: the set's spec, the operator's flag, the driver's Deployment or
    daemon pods, or what those last showed. Assumed means that it is not known."""
    required_nodes: int
    """The domain's numNodes."""
    scheduled_nodes: int
    """Distinct nodes with a live pod that claims the domain, of any workload."""
    joined_nodes: int
    """Nodes that the driver lists in the domain."""
    ready_nodes: int
    """Joined nodes whose IMEX daemon is ready."""
