"""What every stage returns, and the plan that these add up to."""

from collections.abc import Hashable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, NamedTuple

from gangop.placement.admission import AdmissionRequest
from gangop.placement.keys import PlannedPod, Vacancy
from gangop.planning.model.actions import WRITES_PER_PASS, CreatePods, Write, WriteStatus
from gangop.planning.model.records import Pod
from gangop.planning.model.share_requests import SetShares
from gangop.planning.model.waits import Wait


class Clock:
    """The time of a pass. It notes the earliest deadline that is still to come.

    Nothing polls, so a set is planned again only after an event, or at such a deadline.
    """

    def __init__(self, now: datetime) -> None:
        self.now = now
        self.requeue_at: datetime | None = None

    def requeue(self, moment: datetime) -> None:
        self.requeue_at = min(self.requeue_at or moment, moment)

    def has_passed(self, moment: datetime) -> bool:
        if moment > self.now:
            self.requeue(moment)
        return moment <= self.now


@dataclass(frozen=True, kw_only=True)
class StageResult:
    writes: Sequence[Write] = ()
    requeue_at: datetime | None = None
    keys: Set[Hashable] = frozenset()
    """The keys of the refusals and dry runs that it still needs. The operator forgets the rest."""


class AttachRequest(NamedTuple):
    """A gang's request for its turn to have devices attached on demand."""

    rank: tuple[Any, ...]
    owner: str
    gang: str


class ReplicaCounts(NamedTuple):
    """What some replicas add to their set's status. Each wait comes with its replica's index."""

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
    backlog: int = 0
    """The replicas, gangs and pods that are not built yet."""
    wait: tuple[int, Wait] | None = None
    wait_to_schedule: tuple[int, Wait] | None = None
    wait_to_run: tuple[int, Wait] | None = None


@dataclass(frozen=True, kw_only=True)
class Plan(StageResult):
    creations: Sequence[CreatePods] = ()
    """The pods to create, in the order in which they should get quota."""

    # For the admission queue. Each of these replaces all that the sets have said before.
    requests: Sequence[AdmissionRequest] = ()
    planned: Mapping[PlannedPod, Pod] = field(default_factory=dict)
    turns: Sequence[AttachRequest] = ()
    interests: Mapping[str, SetShares] = field(default_factory=dict)
    released_vacancies: Set[Vacancy] = frozenset()
    new_vacancies: Mapping[Vacancy, Pod] = field(default_factory=dict)
    """The places of pods that are about to go, each with that pod."""
    shown_vacancies: Set[Vacancy] = frozenset()
    """Those that a placeholder holds."""
    with_places: Set[tuple[str, int]] = frozenset()
    """The set replicas whose holds depend on which rivals there are."""
    awaits_claims: bool = False
    """Whether some pods will ask for nodes as soon as Kubernetes has generated their claims."""

    # For a set that can be planned a few replicas at a time.
    counts_by_replica: Mapping[int | None, ReplicaCounts] = field(default_factory=dict)
    selector: str = ""
    has_deferred: bool = False
    """Whether pods were left until the base gangs of other replicas have theirs."""
    status_at: datetime | None = None
    """When the set's own status is due, for which no replica has to be looked at."""

    @property
    def is_busy(self) -> bool:
        return bool(self.writes or self.creations)

    @property
    def needs_another_pass(self) -> bool:
        """Whether more may follow from these writes. Nothing follows from a mere status report."""
        quiet = sum(isinstance(write, WriteStatus) and write.is_quiet for write in self.writes)
        return bool(self.creations) or quiet < len(self.writes) or quiet >= WRITES_PER_PASS
