"""The input and the output of one pass over all reservations."""

from collections.abc import Mapping, Sequence, Set
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from gangop.placement.admission import AdmissionRequest, AdmissionResult, RequestKey
from gangop.placement.capacity import ClusterCapacity
from gangop.placement.keys import Vacancy
from gangop.placement.needs import Shape
from gangop.planning.model.actions import Write
from gangop.planning.model.records import Pod, Reservation
from gangop.planning.model.share_requests import SetShares, ShareWait
from gangop.planning.model.snapshot import CachedObjects, Config

KIND = "GPUReservation"


class Penalty(NamedTuple):
    """Of a request that gave GPUs back. Losing it costs one early try."""

    message: str
    streak: int
    not_before: datetime
    nodes: frozenset[str] = frozenset()
    gave_back: bool = False
    """Whether its queued holders go too, as they would only take the same GPUs again."""


@dataclass(frozen=True, kw_only=True)
class ReservationSnapshot(CachedObjects):
    config: Config
    reservations: Sequence[Reservation]
    tenants: Mapping[tuple[str, str], Sequence[Pod]]
    """Holders and fractions, by the namespace and UID of their reservation."""
    interests: Mapping[str, SetShares]
    unheard: Set[str]
    """The sets, by UID, that exist and have yet to say which shares they want."""
    cluster: ClusterCapacity
    """It is too large to copy, so this pass runs on the event loop, and only reads it."""
    shapes: Mapping[str, list[Shape] | None]
    """By request, those of its pods in the order of their UIDs. None if a pod has gone."""
    vacancies: Mapping[str, Set[Vacancy]]
    """By request, the capacity that is kept for its pods."""
    asked: Mapping[str, AdmissionRequest]
    """What each request has in the admission queue."""
    results: Mapping[RequestKey, AdmissionResult]
    penalties: Mapping[str, Penalty]
    refusals: Mapping[tuple[str, str, str], str]
    """The server's words on a failed write, by its subject."""


@dataclass
class ReservationPlan:
    writes: list[Write] = field(default_factory=list)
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
