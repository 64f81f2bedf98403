"""PodCliqueSet: the workload, as the user writes it."""

from datetime import datetime
from typing import Annotated, Literal

from pydantic import Field

from gangop.api.devices import DEFAULT_BINDING_TIMEOUT, DeviceReadiness, Devices, ManagedDomain
from gangop.api.features import (
    AutoScaling,
    ClaimTemplates,
    Segments,
    SharedClaims,
    TopologyConstraint,
)
from gangop.api.lifecycle import Completion, DisruptionBudget, OnMemberLoss, Recovery
from gangop.api.lifecycle import UpdateStrategy as UpdateStrategy
from gangop.api.names import MAX_HOSTNAME, MAX_PODS
from gangop.api.reservation import GpuShare
from gangop.api.schema import (
    DNS_LABEL,
    Embedded,
    Model,
    Name,
    ShortName,
    UserModel,
    cannot_change,
    checked,
    immutable,
    keyed_by,
    rule,
    validations,
)
from gangop.api.status import ComputeDomainCounts, Condition, Details
from gangop.api.units import Duration
from gangop.api.volumes import RetentionPolicy, VolumeClaimTemplates

MAX_CLIQUES = 64
MAX_GROUPS = 32
DEFAULT_TERMINATION_DELAY = "4h"
DEFAULT_STARTUP_TIMEOUT = "2h"

ComputeDomainMode = Literal["Auto", "Blocking", "NonBlocking"]
StartupType = Literal[
    "CliqueStartupTypeAnyOrder", "CliqueStartupTypeInOrder", "CliqueStartupTypeExplicit"
]
Replicas = Annotated[int, Field(ge=0, le=MAX_PODS, json_schema_extra={"format": "int32"})]
Minimum = Annotated[int, Field(ge=1, le=MAX_PODS, json_schema_extra={"format": "int32"})]
CliqueNames = Annotated[list[ShortName], Field(max_length=MAX_CLIQUES)]
HostnamePart = Annotated[
    ShortName,
    Field(
        json_schema_extra=validations(
            rule(
                f"self.matches('{DNS_LABEL}')",
                "the name is part of each pod's hostname: use only a-z, 0-9 and inner hyphens",
            )
        )
    ),
]

_MINIMUM_WITHIN_REPLICAS = rule(
    "!has(self.minAvailable) || self.replicas == 0 || self.minAvailable <= self.replicas",
    "minAvailable is above replicas: lower minAvailable, raise replicas, or set replicas to 0",
    field="minAvailable",
)


class CliqueSpec(UserModel):
    model_config = checked(
        _MINIMUM_WITHIN_REPLICAS,
        immutable("roleName"),
    )

    role_name: Name | None = None
    """A description of what the pods do, unique in the set. Immutable."""
    replicas: Replicas = 1
    """The number of pods. 0 means idle. A change overrides the scale of each PodClique."""
    min_available: Minimum | None = None
    """How many pods the gang needs. If left out, it follows replicas."""
    starts_after: CliqueNames | None = None
    """Cliques that must be ready before this one starts, under CliqueStartupTypeExplicit."""
    auto_scaling_config: AutoScaling | None = None
    """Scales a standalone clique with a HorizontalPodAutoscaler."""
    pod_spec: Embedded
    """The spec of each pod: see `kubectl explain pod.spec`."""

    @property
    def minimum(self) -> int:
        return self.min_available or max(self.replicas, 1)

    @property
    def can_finish(self) -> bool:
        return self.pod_spec.get("restartPolicy") in ("Never", "OnFailure")


class CliqueTemplate(UserModel):
    model_config = checked(
        immutable("topologyConstraint"),
        immutable("resourceSharing"),
        immutable("volumeClaimTemplates"),
        rule(
            "!has(self.gpuShare) || !has(self.devices)",
            "gpuShare is beside the whole GPUs of devices: drop one",
            field="gpuShare",
        ),
    )

    name: HostnamePart
    """The clique's name, unique in the set."""
    labels: dict[str, str] | None = None
    """Labels for each pod."""
    annotations: dict[str, str] | None = None
    """Annotations for each pod."""
    topology_constraint: TopologyConstraint | None = None
    """Where the clique's pods go. Immutable."""
    resource_sharing: SharedClaims | None = None
    """Claims that the clique's pods share. Immutable."""
    devices: Devices | None = None
    """GPUs for each pod, each with its NICs beside it."""
    gpu_share: GpuShare | None = None
    """A part of one GPU for each pod. It is accounted, and not isolated."""
    volume_claim_templates: VolumeClaimTemplates | None = None
    """Gives each slot a PersistentVolumeClaim that outlives its pods. Immutable."""
    persistent_volume_claim_retention_policy: RetentionPolicy | None = None
    """When those claims are deleted. By default they never are."""
    on_member_loss: OnMemberLoss | None = None
    """Overrides the group's and the set's. With ReplacePod here, the clique also sits out the
    restarts that its peers' losses cause."""
    spec: CliqueSpec
    """The clique's size and its pods."""

    @property
    def segments(self) -> Segments | None:
        return self.topology_constraint.segments if self.topology_constraint else None


class GroupTemplate(UserModel):
    model_config = checked(
        _MINIMUM_WITHIN_REPLICAS,
        immutable("topologyConstraint"),
        immutable("resourceSharing"),
    )

    name: HostnamePart
    """The group's name, unique in the set."""
    clique_names: Annotated[CliqueNames, Field(min_length=1)]
    """The cliques of one group replica, in rank order. A clique cannot change its group."""
    replicas: Replicas = 1
    """The number of group replicas. 0 means idle. A change overrides each child's scale."""
    min_available: Minimum = 1
    """How many replicas the set replica needs. That many start in the base gang."""
    scale_config: AutoScaling | None = None
    """Scales the group with a HorizontalPodAutoscaler."""
    annotations: dict[str, str] | None = None
    """Annotations for each PodCliqueScalingGroup."""
    topology_constraint: TopologyConstraint | None = None
    """Where each group replica goes. Immutable."""
    resource_sharing: SharedClaims | None = None
    """Claims that the group's pods share. Immutable."""
    compute_domain: ManagedDomain | None = None
    """Gives each group replica a ComputeDomain. Write it as {}."""
    on_member_loss: OnMemberLoss | None = None
    """Overrides recovery.onMemberLoss for the group's cliques."""


class HeadlessServiceConfig(UserModel):
    publish_not_ready_addresses: bool = True
    """Whether peers resolve before they are ready, which most rendezvous protocols need."""


_NO_RECOVERY, _NO_READINESS = Recovery(), DeviceReadiness()
_GROUPS = "self.podCliqueScalingGroups"


class SetTemplate(UserModel):
    model_config = checked(
        rule(
            f"""!has({_GROUPS})
            || {_GROUPS}.all(g, g.cliqueNames.all(n, self.cliques.exists(c, c.name == n)))""",
            "cliqueNames has an unknown clique: use names from spec.template.cliques",
            field="podCliqueScalingGroups",
            detail=f"""'cliqueNames has the unknown clique %s: use names from spec.template.cliques'
            .format([{_GROUPS}.map(g, g.cliqueNames.filter(n, !self.cliques.exists(c, c.name == n)))
            .filter(names, size(names) > 0)[0][0]])""",
        ),
        rule(
            """self.cliqueStartupType == 'CliqueStartupTypeAnyOrder'
            || self.cliques.map(c, c.name).filter(n, oldSelf.cliques.exists(o, o.name == n))
            == oldSelf.cliques.map(c, c.name).filter(n, self.cliques.exists(o, o.name == n))""",
            cannot_change("under this cliqueStartupType, the order of cliques"),
            field="cliques",
        ),
        immutable("cliqueStartupType"),
        immutable("topologyConstraint"),
        immutable("resourceSharing"),
        immutable("resourceClaimTemplates"),
    )

    cliques: Annotated[
        list[CliqueTemplate],
        Field(min_length=1, max_length=MAX_CLIQUES, json_schema_extra=keyed_by("name")),
    ]
    """The roles of the workload, each a number of identical pods."""
    pod_clique_scaling_groups: (
        Annotated[
            list[GroupTemplate], Field(max_length=MAX_GROUPS, json_schema_extra=keyed_by("name"))
        ]
        | None
    ) = None
    """Cliques that scale together."""
    clique_startup_type: StartupType = "CliqueStartupTypeAnyOrder"
    """The order in which cliques start: any, that of the list, or by startsAfter. Immutable."""
    priority_class_name: Annotated[str, Field(max_length=253)] | None = None
    """The PriorityClass of every pod whose podSpec names none."""
    headless_service_config: HeadlessServiceConfig = HeadlessServiceConfig()
    """The headless Service of each set replica."""
    scheduling_timeout: Duration = "5m"
    """How long released pods may take to bind, before their gang is rolled back."""
    termination_delay: Duration = DEFAULT_TERMINATION_DELAY
    """How long a gang that has run may stay below its minimum before it restarts."""
    startup_timeout: Duration | None = None
    """How long bound pods may take to become ready before their gang restarts. Defaults to 2h."""
    recovery: Recovery | None = None
    """When and how often gangs restart."""
    topology_constraint: TopologyConstraint | None = None
    """Where each set replica goes. Immutable."""
    resource_claim_templates: ClaimTemplates | None = None
    """Templates for resourceSharing. Immutable."""
    resource_sharing: SharedClaims | None = None
    """Claims that the set's pods share. Immutable."""
    compute_domain: ManagedDomain | None = None
    """Gives each set replica a ComputeDomain. Write it as {}."""
    device_readiness: DeviceReadiness | None = None
    """What a gang's devices must reach before its pods are bound, and before they start."""
    preflight: Embedded | None = None
    """A container that tests each attempt's minimum, pod to pod, before any workload starts."""

    @property
    def groups(self) -> list[GroupTemplate]:
        return self.pod_clique_scaling_groups or []

    @property
    def standalone_cliques(self) -> list[CliqueTemplate]:
        grouped = {name for group in self.groups for name in group.clique_names}
        return [clique for clique in self.cliques if clique.name not in grouped]

    def starts_after(self, name: str) -> list[str]:
        if self.clique_startup_type == "CliqueStartupTypeAnyOrder":
            return []
        position = next((n for n, each in enumerate(self.cliques) if each.name == name), None)
        if position is None:  # It has been removed, and its pods have yet to be rolled away.
            return []
        if self.clique_startup_type == "CliqueStartupTypeInOrder":
            return [self.cliques[position - 1].name] if position else []
        return self.cliques[position].spec.starts_after or []


class PodCliqueSetSpec(UserModel):
    model_config = checked(
        rule(
            "has(self.completion) == has(oldSelf.completion)",
            cannot_change("whether a set has completion"),
            field="completion",
        )
    )

    replicas: Replicas = 0
    """The number of copies of the template. 0 means idle."""
    update_strategy: UpdateStrategy = UpdateStrategy()
    """How a change to the template reaches the pods."""
    admission: Literal["Fit", "Optimistic", "OnDemand"] = "Fit"
    """Fit releases a gang once gangop has found capacity for it. Optimistic releases it at once, so
    that a node autoscaler sees its pods. OnDemand does so for a device autoscaler, for one gang at
    a time, and binds none of its pods until all have their devices."""
    compute_domain_mode: ComputeDomainMode | None = None
    """Whether NVIDIA's driver holds every pod until a ComputeDomain has numNodes nodes. Auto reads
    that from the driver. Defaults to the operator's --compute-domain-mode."""
    suspend: bool | None = None
    """Frees every pod, and keeps the set."""
    completion: Completion | None = None
    """Makes the set run to an end. It cannot be added or removed later."""
    disruption_budget: DisruptionBudget | None = None
    """Makes PodDisruptionBudgets that keep evictions from taking a gang below its minimum."""
    template: SetTemplate
    """What one set replica consists of."""

    @property
    def recovery(self) -> Recovery:
        return self.template.recovery or _NO_RECOVERY

    @property
    def device_readiness(self) -> DeviceReadiness:
        return self.template.device_readiness or _NO_READINESS

    @property
    def binds_together(self) -> bool:
        return bool(self.device_readiness.bind_together) or self.admission == "OnDemand"

    @property
    def binding_timeout(self) -> str:
        return self.device_readiness.timeout or DEFAULT_BINDING_TIMEOUT

    @property
    def deciding_cliques(self) -> list[str]:
        """Those whose end is the set's success."""
        finite = [clique.name for clique in self.template.cliques if clique.spec.can_finish]
        return (self.completion.cliques or finite) if self.completion else []

    @property
    def startup_timeout(self) -> str:
        return self.template.startup_timeout or DEFAULT_STARTUP_TIMEOUT


class RolloutProgress(Model):
    remaining: int
    """Pods, group replicas or set replicas that are outdated, or replaced and not yet ready."""
    done: int = 0
    """Those of the changed cliques and groups that are ready on the new revision."""
    progressed_at: datetime
    """When one more was last done, or the rollout began or was resumed."""
    started_at: datetime | None = None
    """When the rollout to this revision began."""
    paused: bool | None = None
    """Whether the rollout is paused."""
    surged: list[str] | None = None
    """The cliques and groups, or the set, for which the default surge has had nodes. These are no
    longer replaced in place."""
    in_place_at: datetime | None = None
    """When gangop stops waiting for the default surge to get nodes, and replaces in place."""
    repaired: bool | None = None
    """Whether the units that were broken when it began have been given the new revision."""


class PodCliqueSetStatus(Model):
    observed_generation: int | None = None
    """The generation that this status describes."""
    conditions: Annotated[list[Condition], Field(json_schema_extra=keyed_by("type"))] | None = None
    """Accepted, Scheduled, Ready and Updated. Suspended, Complete and Failed where they apply."""
    reason: str | None = None
    """What the set waits for, surplus pods included. Absent when it waits for nothing."""
    message: str | None = None
    """The numbers behind the reason, and the remedy."""
    details: Details | None = None
    """What the reason is about, for programs to read. The message's wording may change."""
    first_resource_version: int | None = None
    """The resourceVersion that gangop first saw. It orders sets that were created in one second."""
    replicas: int = 0
    """Set replicas that exist."""
    replica_indices: list[int] | None = None
    """Their indices. Absent unless a scale-in has left gaps."""
    available_replicas: int = 0
    """Set replicas in which every standalone clique and group has minAvailable ready."""
    updated_replicas: int = 0
    """Set replicas whose pods all have the current template."""
    gangs: int = 0
    """Gangs, base and scaled."""
    running_gangs: int = 0
    """Gangs that have their minimum ready."""
    pods: int = 0
    """Pods that the set should have."""
    scheduled_pods: int = 0
    """Live pods that are bound to a node."""
    ready_pods: int = 0
    """Live pods that are ready."""
    compute_domains: list[ComputeDomainCounts] | None = None
    """The ComputeDomains that the set's pods claim."""
    revision: str | None = None
    """The ControllerRevision that the pods have, or are being brought to."""
    stable_revision: str | None = None
    """The last revision that the whole set ran, which it falls back on in a stalled rollout."""
    rollout: RolloutProgress | None = None
    """The rollout that is under way."""
    restarts: int | None = None
    """How often its gangs have restarted after a failure."""
    started_at: datetime | None = None
    """In a set with spec.completion, when its first gang was released."""
    finished_at: datetime | None = None
    """In a set with spec.completion, when it succeeded or failed. That is final."""
    hpa_pod_selector: str | None = None
    """Selects one pod of each set replica, so that an autoscaler counts in replicas."""


_TEMPLATE = "self.spec.template"
_DIGITS = "({0} <= 10 ? 1 : {0} <= 100 ? 2 : {0} <= 1000 ? 3 : {0} <= 10000 ? 4 : 5)".format
_PREFIX = f"size(self.metadata.name) + {_DIGITS('self.spec.replicas')}"
_SUFFIX = f"size(c.name) + {_DIGITS('c.spec.replicas')}"


class PodCliqueSet(UserModel):
    """A workload whose pods start all together or not at all."""

    model_config = checked(
        rule(
            "self.metadata.name.matches('^[a-z]([-a-z0-9]*[a-z0-9])?$')",
            "metadata.name is part of Service names and hostnames: start it with a letter, "
            "and use only a-z, 0-9 and inner hyphens",
        ),
        rule(
            f"""{_TEMPLATE}.cliques.all(c, {_PREFIX} + {_SUFFIX} + 3 <= {MAX_HOSTNAME}
            && (!has({_TEMPLATE}.podCliqueScalingGroups)
            || {_TEMPLATE}.podCliqueScalingGroups.all(g, !(c.name in g.cliqueNames)
            || {_PREFIX} + size(g.name) + {_DIGITS("g.replicas")} + {_SUFFIX} + 5
            <= {MAX_HOSTNAME})))""",
            "the hostname <set>-<i>[-<group>-<j>]-<clique>-<k> would be longer than "
            f"{MAX_HOSTNAME} characters at the largest index: shorten metadata.name, "
            "or the name of the group or clique",
        ),
    )

    spec: PodCliqueSetSpec
    """The workload."""
    status: PodCliqueSetStatus | None = None
    """What gangop last saw."""
