"""The planner's input: everything that one decision depends on, at one moment."""

from collections.abc import Callable, Hashable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from datetime import datetime
from typing import NamedTuple

from gangop.api.podcliqueset import ComputeDomainMode
from gangop.placement.admission import AdmissionResult, Key
from gangop.placement.devices import DeviceId
from gangop.planning.model.actions import ReplicaCounts
from gangop.planning.model.records import (
    Claim,
    ClaimTemplate,
    CliqueSet,
    ComputeDomain,
    OwnedObject,
    Pod,
    Reservation,
    Revision,
    Service,
    Stored,
    StoredGang,
    StoredScaleTarget,
    TopologyBinding,
)
from gangop.planning.model.share_requests import HolderSettings, ShareWait


@dataclass(frozen=True, kw_only=True)
class Config:
    """The operator's settings that bear on decisions."""

    compute_domain_mode: ComputeDomainMode = "Blocking"
    cluster_domain: str = "cluster.local"
    coscheduling_scheduler_name: str = "scheduler-plugins-scheduler"
    barrier_image: str = "busybox:1.37"
    reschedule_conditions: frozenset[str] = frozenset({"FabricDeviceReschedule"})
    namespaces: frozenset[str] = frozenset()
    """Those in which it acts. Empty for all."""
    direct_launch: bool = True
    incremental_above: int = 200
    """A set of more pods than this is planned a few replicas at a time."""
    holders: HolderSettings = field(default_factory=HolderSettings)
    samples: Callable[[str], bool] = lambda trace_id: True


@dataclass(frozen=True, kw_only=True)
class Refusal:
    """The API server's last no to a creation."""

    pod: str
    message: str
    answer: str = ""
    """The server's own words, which the message quotes."""
    retry_at: datetime


class Window(NamedTuple):
    """The part of a set that is in view."""

    replicas: Sequence[int]
    rest: ReplicaCounts
    selector: str
    bases_only: bool = False
    """Whether other replicas have yet to be looked at, whose base gangs go before all else."""


@dataclass(frozen=True, kw_only=True)
class SetSnapshot:
    """A set and the objects that it owns."""

    record: CliqueSet
    gangs: Mapping[str, StoredGang]
    cliques: Mapping[str, StoredScaleTarget]
    groups: Mapping[str, StoredScaleTarget]
    services: Mapping[str, Service]
    pods: Sequence[Pod]
    group_objects: Mapping[str, Mapping[str, OwnedObject]]
    """By the name of their CRD, and then by their own."""
    write_failure: str | None = None
    window: Window | None = None
    revisions: Mapping[str, Revision] = field(default_factory=dict)
    owned: Mapping[str, Mapping[str, OwnedObject]] = field(default_factory=dict)
    """By kind, and then by name."""
    domains: Mapping[str, ComputeDomain] = field(default_factory=dict)
    claim_templates: Mapping[str, ClaimTemplate] = field(default_factory=dict)
    claims: Mapping[str, Claim] = field(default_factory=dict)
    reservations: Sequence[Reservation] = ()
    """Those in which it has a share."""


@dataclass(frozen=True, kw_only=True)
class Snapshot:
    sets: Sequence[SetSnapshot]
    """One set, or all the sets that blocking ComputeDomains tie together, oldest first."""
    get_object: Callable[[str, str], Stored | None]
    """The object of a kind and name in the namespace, whoever owns it."""
    domains: Mapping[str, ComputeDomain] = field(default_factory=dict)
    """By the name of their claim template."""
    claim_templates: Mapping[str, ClaimTemplate] | None = None
    """None if the cluster does not serve them."""
    claimants: Mapping[str, Sequence[Pod]] = field(default_factory=dict)
    """The live pods of any workload that claim each domain, by its claim template."""
    abandoned: Set[str] = frozenset()
    """Those of the claimants, by UID, whose set has been deleted."""
    has_quota: bool = False
    foreign_budgets: Sequence[OwnedObject] = ()
    """The namespace's PodDisruptionBudgets that no set owns."""
    refusals: Mapping[Hashable, Refusal] = field(default_factory=dict)
    checked: Set[Hashable] = frozenset()
    """Dry runs that passed."""
    samples: Mapping[Hashable, Pod] = field(default_factory=dict)
    """What they gave."""
    config: Config = Config()
    topologies: Mapping[str, TopologyBinding] = field(default_factory=dict)
    installed: Set[str] = frozenset()
    """The CRDs of other schedulers that the cluster has."""
    node_labels: Callable[[str], Mapping[str, str] | None] = lambda name: None
    is_open: Callable[[str], bool] = lambda name: True
    """Whether the node exists and is not cordoned."""
    is_cordoned: Callable[[str], bool] = lambda name: False
    is_managed: Callable[[Pod], bool] = lambda pod: False
    """Whether the pod belongs to a set that gangop acts on."""
    results: Mapping[Key, AdmissionResult] = field(default_factory=dict)
    """The admission queue's answers to the demands of earlier passes."""
    preempted: Set[str] = frozenset()
    """The victims that any PodGang names, by UID."""
    broken: Set[str] = frozenset()
    """Gated pods whose promised node could no longer take them."""
    promised_nodes: Set[str] = frozenset()
    """To anyone. Given only if a gang here is about to be pinned loosely."""
    pod: Callable[[str], Pod | None] = lambda uid: None
    """In any namespace."""
    promised: Callable[[str], str | None] = lambda uid: None
    """The node that a PodGang promises to a pod."""
    claim: Callable[[str, str], Claim | None] = lambda namespace, name: None
    claim_template: Callable[[str, str], ClaimTemplate | None] = lambda namespace, name: None
    attribute: Callable[[DeviceId, str], object] = lambda device, name: None
    awaiting_gang: Set[str] = frozenset()
    """Unbound pods that are sure to get a device with gangop's binding condition."""
    claim_hosts: Mapping[str, str | None] = field(default_factory=dict)
    """Shared claims for a node's own devices, each with that node if it is settled."""
    virtual_slices: Mapping[str, bool] = field(default_factory=dict)
    """For each of gangop's ResourceSlices, whether the server has kept its conditions."""
    virtual_users: int = 0
    turn: str | None = None
    """The PodGang that may have devices attached, by UID."""
    answers: Mapping[str, ShareWait] = field(default_factory=dict)
    """What each request for shares waits for."""
