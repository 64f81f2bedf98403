"""The input and the output of one pass over all reservations."""

from collections.abc import Callable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from gangop.backoff import Backoff
from gangop.placement.admission import AdmissionRequest, AdmissionResult, RequestKey
from gangop.placement.capacity import ClusterCapacity
from gangop.placement.inventory import Inventory
from gangop.placement.keys import Vacancy
from gangop.placement.needs import Shape
from gangop.placement.queue import Checkpoint
from gangop.planning.model.actions import Write
from gangop.planning.model.records import Pod, Reservation
from gangop.planning.model.results import Clock
from gangop.planning.model.share_requests import SetShares, ShareWait
from gangop.planning.model.snapshot import CachedObjects, Config

KIND = "GPUReservation"
BACKOFF = Backoff(5, 300)


class Penalty(NamedTuple):
    """The backoff of a request that gave GPUs back. A restart forgets it, which is harmless."""

    message: str
    streak: int
    not_before: datetime
    nodes: frozenset[str] = frozenset()
    gave_back: bool = False
    """Whether its queued holders go too, as they would only take the same GPUs again."""
    is_costly: bool = False
    """Whether it ran out of time, so that it is not even looked at during its backoff."""


@dataclass(frozen=True, kw_only=True)
class ReservationSnapshot(CachedObjects):
    config: Config
    reservations: Sequence[Reservation]
    tenants: Mapping[tuple[str, str], Sequence[Pod]]
    """Holders and fractions, by the namespace and UID of their reservation."""
    interests: Mapping[str, SetShares]
    unplanned_sets: Set[str]
    """The sets, by UID, that exist and have yet to say which shares they want."""
    cluster: ClusterCapacity
    """The live one if the pass runs on the event loop, as it is large. The pass only reads it."""
    inventory: Inventory
    shapes: Mapping[str, list[Shape] | None]
    """By request, the shapes of its pods in the order of their UIDs. None if a pod has gone."""
    vacancies: Mapping[str, Set[Vacancy]]
    """By request, the capacity that is kept for its pods."""
    asked: Mapping[str, AdmissionRequest]
    """What each request has in the admission queue."""
    results: Mapping[RequestKey, AdmissionResult]
    penalties: Mapping[str, Penalty]
    refusals: Mapping[tuple[str, str, str], str]
    """The API server's message for each failed write, by kind, namespace and name."""
    time_limit: Callable[[], Checkpoint] | None = None
    """In a thread, it returns the checkpoint for one request."""


@dataclass
class ReservationPlan:
    clock: Clock
    writes: list[Write] = field(default_factory=list)
    missing: set[tuple[str, str, str]] = field(default_factory=set)
    """Objects that the cache lacks. They are read live before any pod is deleted for that."""
    asked: dict[str, AdmissionRequest] = field(default_factory=dict)
    answers: dict[str, ShareWait] = field(default_factory=dict)
    penalties: dict[str, Penalty] = field(default_factory=dict)

    def penalize(self, key: str, message: str, node: str | None, gave_back: bool = False) -> None:
        """Backs off a request whose holder failed, or got a GPU on `node` that it cannot use."""
        before, now = self.penalties.get(key), self.clock.now
        nodes = frozenset(filter(None, [node, *(before.nodes if before else ())]))
        if before and before.not_before > now:  # One failure can be seen in several passes.
            self.penalties[key] = before._replace(nodes=nodes)
        else:
            streak = before.streak + 1 if before else 1
            end = now + BACKOFF.after(streak)
            self.penalties[key] = Penalty(message, streak, end, nodes, gave_back)
        self.clock.requeue(self.penalties[key].not_before)
