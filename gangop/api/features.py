"""Parts of the PodCliqueSet spec that several levels share: topology, autoscaling and claims."""

from typing import Annotated, Literal

from pydantic import Field

from gangop.api.schema import Count, Embedded, Name, ShortName, UserModel, checked, keyed_by, rule

Level = Annotated[str, Field(max_length=63, pattern=r"^[a-z][a-z0-9-]*$")]


class Levels(UserModel):
    required: Level | None = None
    """A level, such as rack. The pods wait until the constraint can be met."""
    preferred: Level | None = None
    """A level at which to meet the constraint where there is capacity."""


class Segments(UserModel):
    size: Annotated[Count, Field(ge=1)]
    """The pods in each segment. It must divide the clique's minAvailable."""
    pack: Level
    """The level, such as nvlink. The pods wait until each segment fits in one of its domains."""


class TopologyConstraint(UserModel):
    topology_name: Name | None = None
    """The ClusterTopologyBinding that names the levels. One for the whole set. Without it there are
    region, zone, nvlink and host."""
    pack: Levels | None = None
    """Keeps the pods in one domain of a level."""
    spread: Levels | None = None
    """Gives each replica of the set or group a domain of its own."""
    segments: Segments | None = None
    """On a clique, keeps each block of consecutive ranks in one domain of a level."""
    pack_domain: Level | None = None
    """The older spelling of pack.required."""

    @property
    def packing(self) -> Levels:
        pack = self.pack or Levels()
        return Levels(required=pack.required or self.pack_domain, preferred=pack.preferred)


class AutoScaling(UserModel):
    model_config = checked(
        rule(
            "!has(self.minReplicas) || self.minReplicas <= self.maxReplicas",
            "minReplicas is above maxReplicas: lower it, or raise maxReplicas",
            field="minReplicas",
        )
    )

    min_replicas: Count | None = None
    """The fewest replicas. Defaults to replicas."""
    max_replicas: Count
    """The most replicas."""
    metrics: list[Embedded] | None = None
    """Metrics, as in a HorizontalPodAutoscaler of autoscaling/v2."""

    def least(self, replicas: int, minimum: int) -> int:
        return max(replicas, minimum) if self.min_replicas is None else self.min_replicas


class ClaimTemplate(UserModel):
    name: Name
    """The name by which resourceSharing refers to this template."""
    template_spec: Embedded
    """The spec of a ResourceClaimTemplate."""


class SharingFilter(UserModel):
    child_clique_names: Annotated[list[ShortName], Field(max_length=64)] | None = None
    """Only these cliques get the claim."""
    child_scaling_group_names: Annotated[list[ShortName], Field(max_length=64)] | None = None
    """Only these scaling groups get the claim."""


class SharedClaim(UserModel):
    name: Name
    """An entry of resourceClaimTemplates, or else a ResourceClaimTemplate object."""
    namespace: ShortName | None = None
    """The namespace of the ResourceClaimTemplate object. Defaults to the set's."""
    scope: Literal["AllReplicas", "PerReplica"]
    """Whether all replicas share one claim, or each has its own."""
    filter: SharingFilter | None = None
    """Limits the claim to some children."""


SharedClaims = Annotated[list[SharedClaim], Field(max_length=32)]
ClaimTemplates = Annotated[
    list[ClaimTemplate], Field(max_length=32, json_schema_extra=keyed_by("name"))
]
