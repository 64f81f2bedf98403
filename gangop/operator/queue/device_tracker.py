"""Keeps the DRA devices in the cluster's capacity in step with the cache."""

from collections import OrderedDict
from collections.abc import Iterable, Iterator
from functools import lru_cache

from gangop.operator.cache.cache import Cache
from gangop.operator.cache.device_parsing import Class, Slice
from gangop.operator.queue.watcher import Watcher
from gangop.placement.capacity import ClusterCapacity
from gangop.placement.device_needs import DeviceNeed, Pairing
from gangop.placement.inventory import Inventory
from gangop.placement.needs import CHANNEL, NodeConstraints, PodRequests
from gangop.placement.nodes import Occupant
from gangop.planning.model import records
from gangop.planning.model.records import Claim, ComputeDomain, Pod, Slot

_MOST_DEPARTURES = 20_000


@lru_cache(maxsize=4096)
def _with_claims(
    requests: PodRequests, devices: tuple[DeviceNeed, ...], pairing: Pairing | None, channel: bool
) -> PodRequests:
    ports = requests.ports + (CHANNEL,) * channel
    return requests._replace(devices=devices, pairing=pairing, ports=ports)


class DeviceTracker:
    def __init__(self, cache: Cache, cluster: ClusterCapacity, watcher: Watcher) -> None:
        self.inventory = Inventory(cluster)
        self._cache, self._cluster, self._watcher = cache, cluster, watcher
        self._departed = OrderedDict[str, None]()
        """The pods that were last seen to go or to finish."""
        cache.pods.on_change(self._on_pod)
        cache.slices.on_change(self._on_slice)
        cache.classes.on_change(self._on_class)
        cache.claims.on_change(self._on_claim)
        cache.claim_templates.on_change(self._on_template)
        cache.domains.on_change(self._on_domain)

    def awaits_gang(self, pod: Pod) -> bool:
        """Whether some need of the pod can only be met by a device with gangop's condition."""
        if pod.holds_virtual_device:
            return True
        claims = filter(None, (self._cache.claims.get(pod.namespace, name) for name in pod.claims))
        named = (need for claim in claims for need in claim.needs)
        catalog = self._cluster.catalog
        home = self._cluster.nodes.get(self._cluster.homes.get(pod.uid, ""))
        for need in {*self.occupant(pod).requests.devices, *named}:
            states = [home] if home else self._cluster.nodes.values()
            options = (d for state in states for d in catalog.options(need, state) or ())
            first = next(options, None)
            if first and first.awaits_gang and all(device.awaits_gang for device in options):
                return True
        return False

    def hosts(self, claims: Iterable[Claim]) -> Iterator[tuple[str, str | None]]:
        """The claims whose devices belong to one node, each with that node if it is settled."""
        catalog, local = self._cluster.catalog, dict[DeviceNeed, bool]()
        for claim in claims:
            for need in set(claim.needs) - local.keys():
                found = (catalog.options(need, state) for state in self._cluster.nodes.values())
                local[need] = catalog.in_pools(need) == () and any(found)
            if claim.node or any(map(local.get, claim.needs)):
                homes = (self._cluster.homes.get(pod.uid) for pod in self._sharers(claim))
                yield claim.name, claim.node or next(filter(None, homes), None)

    def _sharers(self, claim: Claim) -> list[Pod]:
        return [p for p in self._cache.pods.find("claim", (claim.namespace, claim.name)) if p.live]

    def _shared_needs(self, pod: Pod) -> Iterator[DeviceNeed]:
        """A shared claim counts once, with the pod that is the first to be admitted."""

        def order(each: Pod) -> tuple[object, ...]:
            slot = each.slot or Slot(0, None, "", 0)
            return slot.replica, slot.group_replica or 0, slot.pod_index, slot.clique

        for name in pod.claims if pod.slot or pod.is_holder else ():
            claim = self._cache.claims.get(pod.namespace, name)
            if claim and claim.owner == pod.owner and not claim.results:
                first = min(self._sharers(claim), key=order, default=pod)
                yield from claim.needs if first.uid == pod.uid else ()

    def occupant(self, pod: Pod) -> Occupant:
        """The pod with the devices of its claims."""
        if not (pod.claim_templates or pod.claims):
            return pod.occupant
        devices, pairing = list(self._shared_needs(pod)), None
        for name in pod.claim_templates:
            template = self._cache.claim_templates.get(pod.namespace, name)
            devices += template.devices if template else ()
            pairing = pairing or (template.pairing if template else None)
        channel = bool(self._cache.domain_templates(pod))
        requests = _with_claims(pod.occupant.requests, tuple(devices), pairing, channel)
        return pod.occupant._replace(requests=requests)

    def constraints(self, pod: Pod, own: NodeConstraints) -> NodeConstraints:
        """Adds what the pod's claims ask of a node."""
        unmodelled = bool(pod.named_claims)
        for name in pod.claim_templates:
            template = self._cache.claim_templates.get(pod.namespace, name)
            unmodelled |= (
                template.unmodelled if template else name not in self._cache.domain_templates(pod)
            )
        return own._replace(unmodelled=True) if unmodelled else own

    def _on_slice(self, old: Slice | None, new: Slice | None) -> None:
        if old:
            self.inventory.set_slice(old.node, old.name, ())
        if new and not new.is_virtual:
            self.inventory.set_slice(new.node, new.name, new.devices)
        self._watcher.changed(True)

    def _on_class(self, old: Class | None, new: Class | None) -> None:
        if record := new or old:
            self.inventory.set_class(record.name, new.device_class if new else None)
            self._watcher.changed(True)

    def _on_claim(self, old: Claim | None, new: Claim | None) -> None:
        if old and new and (old.uid, old.devices, old.users) == (new.uid, new.devices, new.users):
            return
        if old:
            self.inventory.set_claim(old.uid, (), frozenset())
        if new:
            self._enter(new)
        if (old and old.devices) or (new and new.devices):
            self._watcher.changed(True)

    def _enter(self, claim: Claim) -> None:
        swaps = self._cache.config.reschedule_conditions
        provisional = any(swaps.intersection(each.failures) for each in claim.results)
        devices = () if self._is_spent(claim) else claim.devices
        self.inventory.set_claim(claim.uid, devices, claim.users, provisional)

    def _is_spent(self, claim: Claim) -> bool:
        """Whether Kubernetes is about to deallocate the claim, as all its pods have left."""
        left = bool(claim.users) and all(user in self._departed for user in claim.users)
        return left and not self._sharers(claim)

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        claims: list[Claim | None] = []
        if old and not old.finished and (new is None or new.uid != old.uid or new.finished):
            self._departed[old.uid] = None
            if len(self._departed) > _MOST_DEPARTURES:
                self._departed.popitem(last=False)
            claims += self._cache.claims.find("user", old.uid)
        if not (old and new and (old.uid, old.live) == (new.uid, new.live)):
            for pod in filter(None, (old, new)):
                claims += (self._cache.claims.get(pod.namespace, name) for name in pod.claims)
        for claim in claims:
            if claim and claim.devices and any(user in self._departed for user in claim.users):
                self._enter(claim)
                self._watcher.changed(True)

    def _on_template(self, old: records.Stored | None, new: records.Stored | None) -> None:
        if record := new or old:
            self._sync_claimants(record.namespace, record.name)

    def _on_domain(self, old: ComputeDomain | None, new: ComputeDomain | None) -> None:
        if (record := new or old) and not (old and new):
            self._sync_claimants(record.namespace, record.claim_template)

    def _sync_claimants(self, namespace: str, template: str) -> None:
        for pod in self._cache.pods.find("claims", (namespace, template)):
            self._watcher.recount(pod.uid)
        self._watcher.changed(True)
