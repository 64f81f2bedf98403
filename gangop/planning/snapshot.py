"""The planner's input: everything that one decision depends on, at one moment."""

from collections.abc import Callable, Hashable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from datetime import datetime

from gangop.api.podcliqueset import ComputeDomainMode
from gangop.planning.records import (
    ClaimTemplate,
    CliqueSet,
    ComputeDomain,
    Pod,
    Service,
    Stored,
    StoredGang,
    StoredHandle,
)


@dataclass(frozen=True, kw_only=True)
class Policy:
    """The operator's settings that bear on decisions."""

    compute_domain_mode: ComputeDomainMode = "Blocking"
    cluster_domain: str = "cluster.local"
    samples: Callable[[str], bool] = lambda trace_id: True


@dataclass(frozen=True, kw_only=True)
class Refusal:
    """The API server's last no to a creation."""

    pod: str
    message: str
    retry_at: datetime


@dataclass(frozen=True, kw_only=True)
class SetSnapshot:
    """A set and the objects that it owns."""

    record: CliqueSet
    gangs: Mapping[str, StoredGang]
    cliques: Mapping[str, StoredHandle]
    groups: Mapping[str, StoredHandle]
    services: Mapping[str, Service]
    pods: Sequence[Pod]
    write_failure: str | None = None


@dataclass(frozen=True, kw_only=True)
class Snapshot:
    sets: Sequence[SetSnapshot]
    """One set, or all the sets that blocking ComputeDomains tie together, oldest first."""
    holder: Callable[[str, str], Stored | None]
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
    refusals: Mapping[Hashable, Refusal] = field(default_factory=dict)
    checked: Set[Hashable] = frozenset()
    """Dry runs that passed."""
    policy: Policy = Policy()
