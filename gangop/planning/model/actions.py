"""The planner's output. Each action rests only on what is already stored, so any may run first."""

from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta

from gangop.api.crds import GANG, SET
from gangop.api.schema import Json
from gangop.planning.model.records import Claim, CliqueSet, Pod, Stored, Versioned

# The most writes of each sort in one pass, so that no set holds a worker for long. The rest follow.
WRITES_PER_PASS = 500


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
    event: tuple[str, str] | None = None
    """The reason and message of an Event, to follow once they are stored."""


@dataclass(frozen=True)
class Adopt(Update):
    """Makes the set an object's controller, once a live read shows that the set still exists."""


@dataclass(frozen=True)
class ReturnQuota(Update):
    """Lowers the counts of a Workload of Kueue's. A refusal comes back under `key`."""

    key: Hashable = None


@dataclass(frozen=True)
class Delete:
    owner: CliqueSet | None
    kind: str
    target: Stored
    preempted: bool = False
    grace: int | None = None
    """In seconds. None leaves a pod its own grace period."""


@dataclass(frozen=True, kw_only=True)
class Dispensable:
    """A write without which the set goes on. Any failure comes back as a refusal under `key`."""

    key: Hashable


@dataclass(frozen=True)
class RequestNodes(Create, Dispensable):
    pass


@dataclass(frozen=True)
class WithdrawRequest(Delete, Dispensable):
    pass


@dataclass(frozen=True)
class Protect(Dispensable):
    """Tells Karpenter to leave a running pod where it is."""

    owner: CliqueSet
    target: Pod


@dataclass(frozen=True)
class Release:
    """Lifts gangop's gate from a pod."""

    owner: CliqueSet | None
    target: Pod
    node_affinity: Json | None = None
    node_selector: Json | None = None


@dataclass(frozen=True)
class Nominate:
    """Sets or clears a gated pod's nominated node. A refusal comes back under `key`."""

    owner: CliqueSet
    key: Hashable
    target: Pod
    node: str | None


@dataclass(frozen=True)
class CreatePlaceholder:
    """A refusal comes back in later snapshots under `key`."""

    owner: CliqueSet
    key: Hashable
    body: Json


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
class Annotate:
    owner: CliqueSet | None
    target: Pod
    annotations: Mapping[str, str]


@dataclass(frozen=True)
class MeetCondition:
    """Sets gangop's binding condition on a claim's devices."""

    owner: CliqueSet
    target: Claim


@dataclass(frozen=True)
class WriteStatus:
    owner: CliqueSet
    kind: str
    target: Versioned
    status: Json
    event: tuple[str, str] | None = None
    """The reason and message of an Event, to follow once the status is stored."""
    delay: timedelta = timedelta()
    """For how long the write may be put off, so that a later status can replace it."""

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
    """Builds the body when it is sent, so that a large gang's bodies are never all in memory."""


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


PodWrite = Release | Nominate | RemoveFinalizer | OpenBarrier | Annotate | Protect
Write = (
    Create | CreatePlaceholder | Update | Delete | PodWrite | MeetCondition | WriteStatus | CheckPod
)
"""A write's `owner` is the set that it is for, or None if it is for a GPU reservation."""


def subject(write: Write) -> tuple[str, str, str]:
    """The kind, the namespace and the name of the object that is written."""
    match write:
        case Create(kind=kind, body={"metadata": meta}):
            return kind, meta.get("namespace", ""), meta["name"]
        case CreatePlaceholder(body={"metadata": meta}):
            return "Pod", meta["namespace"], meta["name"]
        case CheckPod(owner=owner, pod=pod):
            return "Pod", owner.namespace, pod.name
        case MeetCondition(target=claim):
            return "ResourceClaim", claim.namespace, claim.name
        case Delete() | Update() | WriteStatus():
            return write.kind, write.target.namespace, write.target.name
        case Release() | Nominate() | RemoveFinalizer() | OpenBarrier() | Annotate() | Protect():
            return "Pod", write.target.namespace, write.target.name
    raise TypeError(write)
