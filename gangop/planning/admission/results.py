"""What the stage Admit returns. Its parts fill these in, and later stages only read them."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field

from gangop.placement.admission import AdmissionRequest
from gangop.placement.keys import PlannedPod, Vacancy
from gangop.planning.model.actions import Write
from gangop.planning.model.admission_groups import AdmissionGroup, PendingSlot, PodBatch
from gangop.planning.model.records import Pod
from gangop.planning.model.results import AttachRequest, StageResult
from gangop.planning.model.share_requests import AssignedShare, SetShares
from gangop.planning.model.waits import Wait
from gangop.planning.model.workload import GangKey
from gangop.planning.scheduling import gates


@dataclass
class Admission:
    """How far one group's admission has got. The first of the three waits that is set is shown."""

    blocker: Wait | None = None
    """Why it may not ask for capacity yet."""
    share_wait: Wait | None = None
    denial: Wait | None = None
    victims: int = 0
    """How many pods have yet to leave its nodes."""
    awaited: dict[PendingSlot, str] = field(default_factory=dict)
    """The nodes that are kept for its pods while other pods leave them or end."""
    keeps_places: bool = False
    """Whether it can soon use the nodes of the pods that it replaces."""
    taken_vacancies: frozenset[Vacancy] = frozenset()
    """Those of their places that other pods have taken."""
    cleared: bool = False
    """Whether it has its nodes, and they are free."""
    stored: bool = False
    """Whether all those nodes are on its PodGangs."""
    direct: Mapping[PendingSlot, str] | None = None
    """For a direct launch, the node of each pod. It is empty until the queue has answered."""
    awaiting_turn: set[PodBatch] = field(default_factory=set)
    unshared: set[PendingSlot] = field(default_factory=set)
    """Fractions that have no share of a GPU yet."""


@dataclass
class Promises:
    """The part of a PodGang's `status.placement` that admission decides, as it is to be stored."""

    nodes: dict[str, str]
    loose: bool
    victims: set[str] = field(default_factory=set)
    has_new_victims: bool = False


@dataclass(frozen=True, kw_only=True)
class Admitted(StageResult):
    writes: list[Write] = field(default_factory=list)
    keys: set[Hashable] = field(default_factory=set)
    by_group: dict[AdmissionGroup, Admission]
    promises: dict[GangKey, Promises]
    shares: dict[PendingSlot, AssignedShare] = field(default_factory=dict)
    amended: set[GangKey] = field(default_factory=set)
    """The gangs whose spec one of its writes changes."""
    requests: list[AdmissionRequest] = field(default_factory=list)
    planned: dict[PlannedPod, Pod] = field(default_factory=dict)
    turns: list[AttachRequest] = field(default_factory=list)
    interests: dict[str, SetShares] = field(default_factory=dict)
    released_vacancies: set[Vacancy]
    """The vacancies that no replacement is going to use soon."""

    def may_release(self, batch: PodBatch) -> bool:
        admission = self.by_group[batch.group]
        return admission.cleared and gates.is_due(batch) and batch not in admission.awaiting_turn
