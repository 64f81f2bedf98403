"""ClusterTopologyBinding: an admin's names for the levels of a cluster."""

from typing import Annotated

from pydantic import Field

from gangop.api.features import Level
from gangop.api.schema import Model, Name, keyed_by, rule, validations

# Broadest first.
BUILT_IN_LEVELS = {
    "region": "topology.kubernetes.io/region",
    "zone": "topology.kubernetes.io/zone",
    "nvlink": "nvidia.com/gpu.clique",
    "host": "kubernetes.io/hostname",
}
_LABEL_KEY = r"^([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?[A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?$"


class TopologyLevel(Model):
    domain: Level
    """The name that topology constraints use, such as rack."""
    key: Annotated[str, Field(max_length=316, pattern=_LABEL_KEY)]
    """The node label whose value tells the domains apart. Values must be unique cluster-wide."""


class SchedulerTopology(Model):
    scheduler_name: Name
    """The scheduler. Only kai-scheduler has topology objects."""
    topology_reference: Name
    """Its own topology object, to use in place of one that gangop makes."""


class ClusterTopologyBindingSpec(Model):
    levels: Annotated[
        list[TopologyLevel],
        Field(
            min_length=1,
            max_length=16,
            json_schema_extra=validations(
                rule(
                    """self.all(a, self.exists_one(b, a.key == b.key)
                    && self.exists_one(b, a.domain == b.domain))""",
                    "two levels have the same domain or key: remove one",
                )
            ),
        ),
    ]
    """The levels, broadest first."""
    scheduler_topology_bindings: (
        Annotated[
            list[SchedulerTopology],
            Field(max_length=8, json_schema_extra=keyed_by("schedulerName")),
        ]
        | None
    ) = None
    """Topology objects that other schedulers already have."""


class ClusterTopologyBinding(Model):
    """Names the topology levels that PodCliqueSets can pack into and spread over."""

    spec: ClusterTopologyBindingSpec
    """The levels."""
