"""The planner's output. Each action rests only on what is already stored, so any may run first."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from gangop.api.crds import GANG, SET
from gangop.api.schema import Json
from gangop.api.status import Details, Reason
from gangop.placement.admission import AdmissionRequest
from gangop.placement.keys import PlannedPod, Vacancy
from gangop.planning.model.records import Claim, CliqueSet, Pod, Stored, Versioned
from gangop.planning.model.share_requests import SetShares

# Of each sort. What is left over is planned again in the next pass.
WRITES_PER_PASS = 500


class Wait(NamedTuple):
    reason: Reason
    message: str
    details: Details | None = None
    """What `explain` and `check` go by, as they never read the message."""


@dataclass(frozen=True)
class Create:
    owner: CliqueSet | None
    kind: str
    body: Json


@dataclass(frozen=True)
class Update:
    owner: CliqueSet | None
    kind: str
    target: Versioned
    values: Json
    """New values by JSON pointer."""


@dataclass(frozen=True)
class Delete:
    owner: CliqueSet | None
    kind: str
    target: Stored
    preempted: bool = False
    grace: int | None = None
    """In seconds. None leaves a pod its own grace period."""


@dataclass(frozen=True)
class Release:
    """Lifts gangop's gate from a pod."""

    owner: CliqueSet | None
    target: Pod
    node_affinity: Json | None = None


@dataclass(frozen=True)
class RemoveFinalizer:
    """Takes gangop's finalizer off the holder of a GPU."""

    owner: None
    target: Pod


@dataclass(frozen=True)
class OpenBarrier:
    owner: CliqueSet
    target: Pod
    annotation: str


@dataclass(frozen=True)
class MeetCondition:
    """Sets gangop's binding condition on a claim's devices."""

    owner: CliqueSet
    target: Claim


class AttachRequest(NamedTuple):
    rank: tuple[Any, ...]
    owner: str
    gang: str


@dataclass(frozen=True)
class WriteStatus:
    owner: CliqueSet
    kind: str
    target: Versioned
    status: Json
    event: tuple[str, str] | None = None
    """The reason and message of an Event, to follow once the status is stored."""
    delay: timedelta = timedelta()
    """For how long it may be put off."""

    @property
    def is_quiet(self) -> bool:
        """Whether it is only a report, from which no further decision follows."""
        return bool(self.delay) if self.kind == SET.name else self.kind != GANG.name


@dataclass(frozen=True)
class NewPod:
    name: str
    source: str
    """The field of the set that it is made from."""
    build: Callable[[], Json]
    """Deferred, so that a large gang's bodies are never all in memory."""


@dataclass(frozen=True)
class CreatePods:
    """Creates pods until one is refused. A refusal comes back in later snapshots under `key`."""

    owners: tuple[CliqueSet, ...]
    key: Hashable
    pods: Sequence[NewPod]
    shape: Hashable
    """Equal for creations that cost the same quota."""
    checked: bool = False
    """Whether such pods have passed a dry run."""


@dataclass(frozen=True)
class CheckPod:
    """A dry run, whose result comes back in later snapshots under `key`."""

    owner: CliqueSet
    key: Hashable
    pod: NewPod


Write = (
    Create
    | Update
    | Delete
    | Release
    | RemoveFinalizer
    | OpenBarrier
    | MeetCondition
    | WriteStatus
    | CheckPod
)
"""Its `owner` is the set that it is for, or None if it is for a GPU reservation."""


class ReplicaCounts(NamedTuple):
    """Of some replicas of one set. Each wait comes with its replica."""

    replicas: int = 0
    available: int = 0
    updated: int = 0
    gangs: int = 0
    active: int = 0
    unscheduled: int = 0
    unready: int = 0
    running: int = 0
    pods: int = 0
    scheduled_pods: int = 0
    ready_pods: int = 0
    restarts: int = 0
    wait: tuple[int, Wait] | None = None
    wait_to_schedule: tuple[int, Wait] | None = None
    wait_to_run: tuple[int, Wait] | None = None


@dataclass
class Plan:
    writes: list[Write] = field(default_factory=list)
    creations: list[CreatePods] = field(default_factory=list)
    """In the order in which they should get quota."""
    requests: list[AdmissionRequest] = field(default_factory=list)
    """Replaces all that its sets have in the admission queue."""
    turns: list[AttachRequest] = field(default_factory=list)
    """Replaces all that its sets have asked for."""
    interests: dict[str, SetShares] = field(default_factory=dict)
    """In shares of GPUs, by set UID."""
    refills: set[Vacancy] = field(default_factory=set)
    """Slots, by set UID, for which the room of the last pod is to be kept."""
    released: set[Vacancy] = field(default_factory=set)
    keys: set[Hashable] = field(default_factory=set)
    """The refusals and dry runs that are still worth remembering."""
    deadline: datetime | None = None
    status_at: datetime | None = None
    """When a set's own status is due, for which no replica has to be looked at."""
    planned: dict[PlannedPod, Pod] = field(default_factory=dict)
    """What the demands' pods that do not exist yet will be like."""
    counts_by_replica: dict[int | None, ReplicaCounts] = field(default_factory=dict)
    """By replica, if the plan is for one set that can be planned in parts."""
    is_divisible: bool = False
    selector: str = ""
    has_deferred: bool = False
    """Whether pods were left until the base gangs of other replicas have theirs."""

    @property
    def is_busy(self) -> bool:
        return bool(self.writes or self.creations)

    @property
    def needs_another_pass(self) -> bool:
        quiet = sum(isinstance(write, WriteStatus) and write.is_quiet for write in self.writes)
        return bool(self.creations) or quiet < len(self.writes) or quiet >= WRITES_PER_PASS

    def wake_at(self, moment: datetime) -> None:
        self.deadline = min(self.deadline or moment, moment)

    def has_passed(self, moment: datetime, now: datetime) -> bool:
        """If not, the set is looked at again then."""
        if moment > now:
            self.wake_at(moment)
        return moment <= now


def subject(write: Write) -> tuple[str, str, str]:
    """The kind, the namespace and the name of the object that is written."""
    match write:
        case Create(kind=kind, body={"metadata": meta}):
            return kind, meta.get("namespace", ""), meta["name"]
        case CheckPod(owner=owner, pod=pod):
            return "Pod", owner.namespace, pod.name
        case MeetCondition(target=claim):
            return "ResourceClaim", claim.namespace, claim.name
        case Delete() | Update() | WriteStatus():
            return write.kind, write.target.namespace, write.target.name
        case Release() | RemoveFinalizer() | OpenBarrier():
            return "Pod", write.target.namespace, write.target.name
    raise TypeError(write)
