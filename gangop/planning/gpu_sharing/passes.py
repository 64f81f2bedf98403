"""The input and the output of one pass over all reservations."""

from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from gangop.api.reservation import GPUReservationSpec, GPUReservationStatus
from gangop.api.schema import Json
from gangop.placement.admission import AdmissionRequest, AdmissionResult, Key
from gangop.placement.capacity import ClusterCapacity
from gangop.placement.needs import Shape
from gangop.planning.model.records import Claim, Pod, Reservation, Stored
from gangop.planning.model.share_requests import SetShares, ShareWait
from gangop.planning.model.snapshot import Config

KIND = "GPUReservation"


class Make(NamedTuple):
    kind: str
    body: Json


class Amend(NamedTuple):
    target: Reservation
    spec: GPUReservationSpec
    status: GPUReservationStatus


class Remove(NamedTuple):
    kind: str
    target: Stored
    grace: int | None = None


class Ungate(NamedTuple):
    target: Pod
    node_affinity: Json


class DropFinalizer(NamedTuple):
    target: Pod


Step = Make | Amend | Remove | Ungate | DropFinalizer


def subject(step: Step) -> tuple[str, str, str]:
    """The kind, the namespace and the name of what it writes."""
    if isinstance(step, Make):
        return step.kind, step.body["metadata"]["namespace"], step.body["metadata"]["name"]
    kind = step.kind if isinstance(step, Remove) else KIND if isinstance(step, Amend) else "Pod"
    return kind, step.target.namespace, step.target.name


class Penalty(NamedTuple):
    """Of a request that gave GPUs back. Losing it costs one early try."""

    message: str
    streak: int
    not_before: datetime
    nodes: frozenset[str] = frozenset()
    gave_back: bool = False
    """Whether its queued holders go too, as they would only take the same GPUs again."""


@dataclass(frozen=True, kw_only=True)
class ReservationSnapshot:
    config: Config
    reservations: Sequence[Reservation]
    tenants: Mapping[tuple[str, str], Sequence[Pod]]
    """Holders and fractions, by the namespace and UID of their reservation."""
    interests: Mapping[str, SetShares]
    is_unheard: Callable[[str], bool]
    """Whether a set exists that has yet to say what it wants."""
    pod: Callable[[str], Pod | None]
    named: Callable[[str, str, str], Stored | None]
    """By kind, namespace and name."""
    claim: Callable[[str, str], Claim | None]
    cluster: ClusterCapacity
    shapes: Callable[[Sequence[str]], list[Shape] | None]
    vacancies_of: Callable[[AdmissionRequest], Set[str]]
    asked: Mapping[str, AdmissionRequest]
    """What each request has in the admission queue."""
    results: Mapping[Key, AdmissionResult]
    penalties: Mapping[str, Penalty]
    refusals: Mapping[tuple[str, str, str], str]
    """The server's words on a failed write, by its subject."""


@dataclass
class ReservationPlan:
    steps: list[Step] = field(default_factory=list)
    doubts: set[tuple[str, str, str]] = field(default_factory=set)
    """Objects whose absence has to be read live, before any pod is deleted for it."""
    asked: dict[str, AdmissionRequest] = field(default_factory=dict)
    answers: dict[str, ShareWait] = field(default_factory=dict)
    penalties: dict[str, Penalty] = field(default_factory=dict)
    deadline: datetime | None = None

    def has_passed(self, moment: datetime, now: datetime) -> bool:
        """If not, there is another pass then."""
        if moment > now:
            self.deadline = min(self.deadline or moment, moment)
        return moment <= now
