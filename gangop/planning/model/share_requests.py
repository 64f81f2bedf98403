"""The requests for shares of GPUs that sets send to the planner of reservations, and answers."""

from collections.abc import Set
from dataclasses import dataclass, field
from datetime import timedelta
from typing import NamedTuple

from gangop.api.reservation import GpuShare, Share
from gangop.api.schema import Json
from gangop.placement.admission import AdmissionRequest
from gangop.placement.keys import PodKey
from gangop.placement.query import DomainConstraint
from gangop.planning.model.records import Pod, Reservation


@dataclass(frozen=True, kw_only=True)
class HolderSettings:
    """The operator's settings for holder pods, each of which keeps one GPU for sharing."""

    scheduler_name: str = "default-scheduler"
    resource: str | None = None
    annotations: tuple[tuple[str, str], ...] = ()
    taint: str = "slinky.slurm.net/managed-node"
    timeout: timedelta = timedelta(minutes=5)

    @property
    def is_foreign(self) -> bool:
        return self.scheduler_name != "default-scheduler"


class FractionalPod(NamedTuple):
    """One fractional slot, with its gated pod."""

    set_name: str
    set_uid: str
    slot: str
    share: GpuShare
    terms: str
    pod: Pod
    template: Json
    """The pod's spec, as the user wrote it."""
    constraints: tuple[DomainConstraint, ...]


class ShareRequest(NamedTuple):
    """Fractions that get their shares all together, or not at all."""

    key: str
    fractions: tuple[FractionalPod, ...]
    admission: AdmissionRequest
    """The admission request for all the pods that must start together with these."""
    fitted: bool
    patience: timedelta
    """How long it may hold some GPUs while it waits for others."""

    @property
    def pods(self) -> list[PodKey]:
        return sorted(self.admission.key)

    @property
    def namespace(self) -> str:
        return self.fractions[0].pod.namespace


@dataclass
class SetShares:
    """All the shares that one set wants. It replaces what the set has asked for before."""

    slots: dict[str, str] = field(default_factory=dict)
    """The slots that may keep a share, each with the terms that the share must have."""
    requests: dict[str, ShareRequest | None] = field(default_factory=dict)
    """The requests by key. One is None while its pods are being created."""


class ShareWait(NamedTuple):
    message: str
    victims: Set[str] = frozenset()
    fits_unaligned: bool = False
    nodes: tuple[str, ...] = ()
    """The nodes on which pods are preempted for its holders, until those are bound."""


class AssignedShare(NamedTuple):
    reservation: Reservation
    share: Share
