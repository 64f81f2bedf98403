"""How many GPUs the pods of a clique ask for."""

from collections.abc import Callable, Collection, Sequence
from fractions import Fraction
from functools import cache

from gangop.placement import needs
from gangop.placement.capacity import ClusterCapacity
from gangop.placement.device_needs import DeviceNeed
from gangop.placement.devices import TWINS
from gangop.placement.needs import MILLI, PodRequests
from gangop.planning.model.records import ClaimTemplate
from gangop.planning.spec.parsed_spec import ParsedClique
from gangop.reports.gpus import is_gpu


class GpuRequests:
    """Each answer is None if it cannot be known."""

    def __init__(
        self,
        cluster: ClusterCapacity,
        claim_template: Callable[[str, str], ClaimTemplate | None],
        *,
        sees_devices: bool,
    ) -> None:
        self._cluster, self._template, self._sees_devices = cluster, claim_template, sees_devices
        self._is_of_gpus = cache(self._selects_gpus)

    def of_template(self, namespace: str, clique: ParsedClique | None) -> Fraction | None:
        """For a pod that does not exist, or that the user may not see."""
        if clique is None:
            return None
        if share := clique.template.gpu_share:
            return share.part or None
        spec = clique.template.spec.pod_spec
        try:
            resources = tuple(needs.resource_requests(spec).items())
        except (AttributeError, KeyError, TypeError, ValueError):  # No server has checked it yet.
            return None
        if own := clique.template.devices:
            return Fraction(own.gpu.count)
        found = list(filter(None, (self._template(namespace, n) for n in clique.claim_templates)))
        requests = PodRequests(resources, devices=tuple(d for t in found for d in t.devices))
        is_whole = len(found) == len(spec.get("resourceClaims") or ())
        return self.of_pod(requests, set(), is_whole=is_whole)

    def of_pod(self, requests: PodRequests, shared: set[str], *, is_whole: bool) -> Fraction | None:
        """`is_whole` says that all its claims were read. Those in `shared` are counted already."""
        behind, count = self._cluster.catalog.class_behind, 0
        for name, amount in requests.resources:
            if name in TWINS or ((of_class := behind(name)) and self._is_of_gpus(of_class)):
                count += amount // MILLI
        wanted = [need for need in requests.devices if not (need.admin or need.shared in shared)]
        shared.update(need.shared for need in wanted if need.shared)
        gpus = [n for n in wanted if self._is_of_gpus(n.device_class)]
        count += sum(need.number for need in gpus)
        if any(need.takes_all for need in gpus):
            return None
        # Beside GPUs, the claims that cannot be read are for channels and NICs.
        return Fraction(count) if count or (is_whole and self._are_known(wanted)) else None

    def _are_known(self, wanted: Collection[DeviceNeed]) -> bool:
        return self._sees_devices or not wanted

    def _selects_gpus(self, name: str) -> bool:
        if name in TWINS.values():
            return True
        catalog, states = self._cluster.catalog, self._cluster.nodes.values()
        local = (device for state in states for device in catalog.on_node(name, state))
        return any(map(is_gpu, catalog.in_pools(name))) or any(map(is_gpu, local))


def summed(amounts: Sequence[Fraction | None]) -> int | float | None:
    if None in amounts:
        return None
    total = sum(filter(None, amounts), Fraction(0))
    return int(total) if total.denominator == 1 else round(float(total), 3)
