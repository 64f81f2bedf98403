"""The planner's input: everything that one decision depends on, at one moment."""

from collections.abc import Callable, Collection, Hashable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from gangop.api import names
from gangop.api.podcliqueset import ComputeDomainMode
from gangop.api.schema import Json
from gangop.placement.admission import AdmissionResult, RequestKey
from gangop.placement.devices import Device, DeviceId
from gangop.placement.keys import PodKey, Vacancy
from gangop.placement.nodes import Node
from gangop.placement.selectors import NodeTerm
from gangop.planning.model import records
from gangop.planning.model.driver_mode import DEFAULT_MODE, DriverMode
from gangop.planning.model.kueue import KueueObjects
from gangop.planning.model.records import (
    Claim,
    ClaimTemplate,
    CliqueSet,
    ComputeDomain,
    OwnedObject,
    Pod,
)
from gangop.planning.model.results import ReplicaCounts
from gangop.planning.model.rivals import PodSelector, Rival
from gangop.planning.model.share_requests import HolderSettings, ShareWait
from gangop.planning.model.volumes import SetVolumes
from gangop.planning.model.waits import Wait


@dataclass(frozen=True, kw_only=True)
class Config:
    """The operator's settings that bear on decisions."""

    compute_domain_mode: ComputeDomainMode = DEFAULT_MODE
    driver: DriverMode = field(default_factory=DriverMode)
    cluster_domain: str = "cluster.local"
    coscheduling_scheduler_name: str = "scheduler-plugins-scheduler"
    barrier_image: str = "busybox:1.37"
    reschedule_conditions: frozenset[str] = frozenset({"FabricDeviceReschedule"})
    namespaces: frozenset[str] = frozenset()
    """The namespaces in which the operator acts. Empty means all."""
    own_namespace: str = names.SYSTEM_NAMESPACE
    """Where placeholders are created, so that they take none of a team's quota."""
    own_account: Json | None = None
    """An owner reference to gangop's ServiceAccount, so that an uninstall ends placeholders."""
    direct_launch: bool = True
    node_requests: bool = True
    node_request_timeout: timedelta = timedelta(minutes=30)
    incremental_above: int = 200
    """A set of more pods than this is planned a few replicas at a time."""
    most_waiting_pods: int = 10_000
    """How much of a set is built ahead of admission. The sets of a namespace share it."""
    holders: HolderSettings = field(default_factory=HolderSettings)
    samples: Callable[[str], bool] = lambda trace_id: True
    """Says whether the trace with this id is sampled."""


@dataclass(frozen=True, kw_only=True)
class Refusal:
    """The API server's last refusal to create a pod."""

    pod: str
    message: str
    answer: str = ""
    """The server's own words, which the message quotes."""
    retry_at: datetime

    @property
    def is_for_quota(self) -> bool:
        return "exceeded quota" in self.answer


class Window(NamedTuple):
    """The replicas of a large set that this pass plans, with the counts of all the rest."""

    replicas: Sequence[int]
    rest: ReplicaCounts
    selector: str
    bases_only: bool = False
    """Whether other replicas have yet to be looked at, whose base gangs go before all else."""


@dataclass(frozen=True, kw_only=True)
class SetSnapshot:
    """A set and the objects that it owns."""

    record: records.CliqueSet
    gangs: Mapping[str, records.StoredGang]
    cliques: Mapping[str, records.StoredScaleTarget]
    groups: Mapping[str, records.StoredScaleTarget]
    services: Mapping[str, records.Service]
    pods: Sequence[Pod]
    group_objects: Mapping[str, Mapping[str, records.PodGroup]]
    """Other schedulers' PodGroups, by the name of their CRD and then by their own."""
    is_stalled: bool = False
    """Whether its writes have failed in so many passes that they may go on doing so."""
    write_failure: Wait | None = None
    window: Window | None = None
    revisions: Mapping[str, records.Revision] = field(default_factory=dict)
    owned: Mapping[str, Mapping[str, OwnedObject]] = field(default_factory=dict)
    """Other objects that it owns, such as autoscalers, by kind and then by name."""
    domains: Mapping[str, ComputeDomain] = field(default_factory=dict)
    claim_templates: Mapping[str, ClaimTemplate] = field(default_factory=dict)
    claims: Mapping[str, Claim] = field(default_factory=dict)
    reservations: Sequence[records.Reservation] = ()
    """The GPUReservations in which the set has a share."""
    spares: Sequence[Pod] = ()
    placeholders: Mapping[str, Pod] = field(default_factory=dict)
    volumes: SetVolumes = field(default_factory=SetVolumes)
    strays: Sequence[tuple[str, records.Stored]] = ()
    """Objects that have its labels and another controller or none, each with its kind."""


@dataclass(frozen=True, kw_only=True)
class CachedObjects:
    """All that the cache held at one moment. The maps are persistent, so nothing was copied."""

    objects: Mapping[str, Mapping[tuple[str, str], Any]]
    """By kind, and then by namespace and name."""
    pods_by_uid: Mapping[str, Pod]
    sets_by_uid: Mapping[str, records.CliqueSet]

    def claim(self, namespace: str, name: str) -> Claim | None:
        return self.objects["ResourceClaim"].get((namespace, name))

    def node(self, name: str) -> Node | None:
        record: records.NodeRecord | None = self.objects["Node"].get(("", name))
        return record.node if record else None

    def node_labels(self, name: str) -> Mapping[str, str] | None:
        return node.labels if (node := self.node(name)) else None

    def is_cordoned(self, name: str) -> bool:
        """An autoscaler's taint counts as a cordon."""
        return (node := self.node(name)) is not None and node.is_draining

    def not_ready_since(self, name: str | None) -> datetime | None:
        record: records.NodeRecord | None = self.objects["Node"].get(("", name or ""))
        return record.readiness_changed if record and not record.is_ready else None

    def is_down(self, name: str | None) -> bool:
        """Whether a pod's node is NotReady, or has been deleted."""
        return name is not None and (self.node(name) is None or bool(self.not_ready_since(name)))

    def is_schedulable(self, name: str) -> bool:
        return (node := self.node(name)) is not None and not node.is_draining


@dataclass(frozen=True, kw_only=True)
class Snapshot(CachedObjects):
    sets: Sequence[SetSnapshot]
    """One set, or all the sets that share blocking ComputeDomains, oldest first."""
    config: Config
    installed: Set[str]
    """The optional CRDs that the cluster has."""
    forbidden: Mapping[str, str]
    """The kinds that gangop may not read, each with its resource name."""
    has_quota: bool
    is_over_quota: bool
    """Whether a quota is below what is in use, so that a pod that goes may not come back."""
    quota_left: Mapping[str, int] = field(default_factory=dict)
    """What the quotas for all of the namespace's pods have left of each request, in thousandths."""
    sets_in_namespace: int
    suspect_nodes: Set[str] = frozenset()
    topologies: Mapping[str, records.TopologyBinding]
    foreign_budgets: Sequence[OwnedObject]
    """The namespace's PodDisruptionBudgets that no set owns."""
    kueue: KueueObjects = field(default_factory=KueueObjects)

    # ComputeDomains, by the name of their claim template.
    domains: Mapping[str, ComputeDomain]
    claimants: Mapping[str, Sequence[Pod]]
    """The live pods of any workload that claim each domain."""
    abandoned: Set[str]
    """The UIDs of the claimants whose set has been deleted."""

    # What the API server answered to earlier creations and dry runs.
    refusals: Mapping[Hashable, Refusal]
    dry_runs: Mapping[Hashable, Pod | None]
    """The dry runs that passed, each with the pod that the server returned, if any."""

    # The admission queue, and the capacity that it has reserved.
    results: Mapping[RequestKey, AdmissionResult]
    """The queue's answers to the admission requests of earlier passes."""
    promises: Mapping[str, str]
    """The node that any PodGang promises to a pod, by the pod's UID."""
    promised_nodes: Set[str]
    """All nodes that are promised to any pod. It is filled only for a loose placement."""
    broken: Set[PodKey]
    """Pods of these sets whose promised node can no longer take them."""
    obstructed: Set[PodKey]
    """Those whose promised node can take them only once their victims have gone."""
    out_of_turn: Set[str]
    """Gated pods that must wait until pods with competing requests have their devices."""
    preempted: Set[str]
    """The UIDs of the victims that any PodGang is evicting."""
    vacancies: Mapping[Vacancy, Pod]
    """The places that are kept for replacements, each with the pod that had it."""
    rivals: Collection[Rival]
    device_users: Collection[PodSelector]
    """Other workloads' running pods with devices."""
    nominees: Sequence[Pod]
    """The pods of any workload for which the scheduler is clearing a node."""
    volume_terms: Mapping[str, Sequence[Sequence[NodeTerm]]]
    """By the UID of a pod that lacks a node, the node selectors that its volumes add."""

    # Devices.
    claim_templates: Mapping[str, ClaimTemplate] | None
    """The claim templates that the sets name. None if the cluster does not serve that API."""
    devices: Mapping[DeviceId, Device | None]
    """The devices that are allocated to the sets' pods for a clique's `devices`."""
    awaiting_gang: Set[str]
    """Unbound pods that are sure to get a device with gangop's binding condition."""
    claim_hosts: Mapping[str, str | None]
    """Shared claims for a node's own devices, each with that node if it is known yet."""
    virtual_slices: Mapping[str, bool]
    """For each of gangop's ResourceSlices, whether the server has kept its conditions."""
    virtual_users: int
    attaching: str | None
    """The UID of the PodGang whose turn it is to have devices attached."""
    share_waits: Mapping[str, ShareWait]
    """What each request for shares of GPUs waits for."""

    def get_object(self, kind: str, name: str) -> records.Stored | None:
        """Finds an object in the sets' namespace or at cluster scope, whoever owns it."""
        objects = self.objects[kind]
        return objects.get((self.sets[0].record.namespace, name)) or objects.get(("", name))

    def observed(self, owner: CliqueSet) -> SetSnapshot:
        """The objects of one of the sets that this pass plans."""
        return next(each for each in self.sets if each.record.uid == owner.uid)

    def is_stalled(self, owner: CliqueSet) -> bool:
        return any(each.is_stalled for each in self.sets if each.record.uid == owner.uid)

    def has_failed_write(self, owner: CliqueSet) -> bool:
        return any(each.write_failure for each in self.sets if each.record.uid == owner.uid)
