"""The operator's settings."""

from collections.abc import Callable
from dataclasses import dataclass
from datetime import timedelta

from gangop.api.podcliqueset import ComputeDomainMode
from gangop.api.schema import Json
from gangop.planning.model.share_requests import HolderSettings
from gangop.planning.model.snapshot import Config


@dataclass(frozen=True, kw_only=True)
class Settings:
    kubeconfig: str | None
    context: str | None
    compute_domain_mode: ComputeDomainMode
    cluster_domain: str
    coscheduling_scheduler_name: str
    max_concurrent_writes: int
    health_address: str | None
    barrier_image: str = Config.barrier_image
    reschedule_conditions: str = ",".join(Config.reschedule_conditions)
    watch_namespace: tuple[str, ...] = ()
    watch_timeout: timedelta = timedelta(minutes=3)
    direct_launch: bool = Config.direct_launch
    node_requests: bool = Config.node_requests
    node_request_timeout: timedelta = Config.node_request_timeout
    leader_election: bool = True
    lease_namespace: str | None = None
    lease_name: str = "gangop"
    lease_seconds: int = 15
    holder_scheduler_name: str = HolderSettings.scheduler_name
    holder_resource: str | None = None
    holder_annotation: tuple[tuple[str, str], ...] = ()
    holder_taint: str = HolderSettings.taint
    holder_timeout: timedelta = HolderSettings.timeout

    def config(
        self, own_namespace: str, own_account: Json | None, samples: Callable[[str], bool]
    ) -> Config:
        holders = HolderSettings(
            scheduler_name=self.holder_scheduler_name,
            resource=self.holder_resource,
            annotations=self.holder_annotation,
            taint=self.holder_taint,
            timeout=self.holder_timeout,
        )
        return Config(
            compute_domain_mode=self.compute_domain_mode,
            cluster_domain=self.cluster_domain,
            coscheduling_scheduler_name=self.coscheduling_scheduler_name,
            barrier_image=self.barrier_image,
            reschedule_conditions=frozenset(map(str.strip, self.reschedule_conditions.split(","))),
            namespaces=frozenset(self.watch_namespace),
            own_namespace=own_namespace,
            own_account=own_account,
            direct_launch=self.direct_launch,
            node_requests=self.node_requests,
            node_request_timeout=self.node_request_timeout,
            holders=holders,
            samples=samples,
        )
