"""Keeps the DRA devices in the cluster's capacity in step with the cache."""

from collections import OrderedDict
from collections.abc import Iterable, Iterator
from functools import lru_cache, partial
from typing import NamedTuple

from gangop.api import names
from gangop.operator.cache.cache import Cache
from gangop.operator.cache.device_parsing import Class, Rule, Slice
from gangop.operator.queue.watcher import Watcher
from gangop.placement import catalog, sharing, slices
from gangop.placement.capacity import ClusterCapacity
from gangop.placement.device_needs import DeviceNeed, Pairing
from gangop.placement.inventory import Inventory
from gangop.placement.needs import CHANNEL, Missing, NodeConstraints, PodRequests
from gangop.placement.nodes import OWN_NAME, Occupant
from gangop.placement.selectors import NodeTerm, equalities
from gangop.planning.devices.shared_claims import MOST_USERS
from gangop.planning.model import records
from gangop.planning.model.records import Claim, ClaimReference, ComputeDomain, Pod

_MOST_DEPARTURES = 20_000


class _Asked(NamedTuple):
    """What one of a pod's claims asks for."""

    needs: tuple[DeviceNeed, ...] = ()
    unmodelled: bool = False
    pairing: Pairing | None = None
    shared: str | None = None


@lru_cache(maxsize=256)
def _with_claims(requests: PodRequests, claims: tuple[_Asked, ...], channel: bool) -> PodRequests:
    pairing = next((each.pairing for each in claims if each.pairing), None)
    devices = tuple(
        need if each.pairing else need._replace(claim=place, shared=each.shared)
        for place, each in enumerate(claims, start=1)
        for need in each.needs
    )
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
        for version, store in enumerate(cache.taint_rules):
            store.on_change(partial(self._on_rule, version))

    def awaits_gang(self, pod: Pod) -> bool:
        """Whether some need of the pod can only be met by a device with gangop's condition."""
        if pod.holds_virtual_device:
            return True
        claims = filter(None, (self._cache.claims.get(pod.namespace, name) for name in pod.claims))
        named = (need for claim in claims for need in claim.needs)
        home = self._cluster.nodes.get(self._cluster.homes.get(pod.uid, ""))
        known, spent = self._cluster.catalog, 0
        for need in dict.fromkeys((*self.occupant(pod).requests.devices, *named)):
            awaits: set[bool] = set()
            for state in [home] if home else self._cluster.nodes.values():
                # This runs on the event loop, so past a budget it goes by class alone.
                for each in need.alternatives:
                    is_affordable = spent < catalog.MOST_STEPS
                    match = known.match(
                        each if is_affordable else each._replace(selectors=()), state
                    )
                    spent += match.steps
                    awaits.update(device.awaits_gang for device in match.devices)
                if False in awaits:
                    break
            if awaits == {True}:
                return True
        return False

    def hosts(self, claims: Iterable[Claim]) -> Iterator[tuple[str, str | None]]:
        """The claims whose devices belong to one node, each with that node if it is settled."""
        known, local = self._cluster.catalog, dict[str, bool]()
        for claim in claims:
            classes = [{each.device_class for each in need.alternatives} for need in claim.needs]
            for name in set[str]().union(*classes) - local.keys():
                local[name] = not known.in_pools(name) and sharing.is_on_a_node(name, self._cluster)
            if claim.node or any(all(map(local.get, each)) for each in classes):
                homes = (self._cluster.homes.get(pod.uid) for pod in self._sharers(claim))
                yield claim.name, claim.node or next(filter(None, homes), None)

    def _sharers(self, claim: Claim) -> list[Pod]:
        return [p for p in self._cache.pods.find("claim", (claim.namespace, claim.name)) if p.live]

    def _asked(self, pod: Pod, reference: ClaimReference) -> _Asked | None:
        """None if neither the claim nor its template is known."""
        claim = self._cache.claims.get(pod.namespace, reference.claim or "")
        if reference.template:
            template = self._cache.claim_templates.get(pod.namespace, reference.template)
            # A template can be replaced or deleted after the claim was made from it.
            if template and (reference.name == names.DEVICES_CLAIM or not (claim and claim.needs)):
                return _Asked(template.devices, template.unmodelled, template.pairing)
            return _Asked(claim.needs, claim.unmodelled) if claim else None
        if reference.claim in pod.named_claims:
            return _Asked(claim.needs, claim.unmodelled, shared=claim.uid) if claim else None
        # The GPU of a reservation counts with its holder, and not with the pods that share it.
        if claim and pod.is_holder and claim.owner == pod.owner and not claim.results:
            return _Asked(claim.needs)
        return _Asked()

    def occupant(self, pod: Pod) -> Occupant:
        """The pod with the devices of its claims."""
        if not pod.claim_references:
            return pod.occupant
        asked = tuple(self._asked(pod, each) or _Asked() for each in pod.claim_references)
        channel = bool(self._cache.domain_templates(pod))
        return pod.occupant._replace(requests=_with_claims(pod.occupant.requests, asked, channel))

    def constraints(self, pod: Pod, own: NodeConstraints) -> NodeConstraints:
        """Adds what the pod's claims ask of a node."""
        for reference in pod.claim_references:
            asked = self._asked(pod, reference)
            claim = self._cache.claims.get(pod.namespace, reference.claim or "")
            if missing := self._missing(pod, reference, asked, claim):
                return own._replace(missing=own.missing or missing)
            is_allocated = claim and claim.results and not self._is_spent(claim)
            if asked and asked.shared and claim and is_allocated:
                own = own._replace(also=(*own.also, claim.reach)) if claim.reach else own
            elif asked:
                own = own._replace(unmodelled=True) if asked.unmodelled else own
                own = self._with_sharers(pod, claim, own) if asked.shared and claim else own
        return own

    def _missing(
        self, pod: Pod, reference: ClaimReference, asked: _Asked | None, claim: Claim | None
    ) -> Missing | None:
        absent = "does not exist. Create it, or correct the name"
        if reference.template:
            is_coming = asked or reference.template in self._cache.domain_templates(pod)
            return (
                None if is_coming else Missing("ResourceClaimTemplate", reference.template, absent)
            )
        if reference.claim is None or reference.claim not in pod.named_claims:
            return None
        if claim is None:
            trouble = absent
        elif claim.deleting:
            trouble = "is being deleted. Create it again once it has gone"
        elif sum(user not in self._departed for user in claim.users - {pod.uid}) >= MOST_USERS:
            trouble = f"has the {MOST_USERS} pods that Kubernetes allows. Use another claim"
        else:
            return None
        return Missing("ResourceClaim", reference.claim, trouble)

    def _with_sharers(self, pod: Pod, claim: Claim, own: NodeConstraints) -> NodeConstraints:
        """Keeps the pod with the others that name a claim which is not allocated."""
        label, is_certain = (
            sharing.bond(claim.needs, self._cluster) if claim.needs else (None, True)
        )
        if label is None:
            return own if is_certain else own._replace(unmodelled=True)
        own, homes = own._replace(together=(*own.together, (claim.uid, label))), self._cluster.homes
        gang = pod.occupant.labels.get(names.GANG)
        for peer in self._sharers(claim):
            # A gang that is being placed anew is not bound by its own promises.
            is_moving = (
                pod.uid in homes and peer.gated and peer.occupant.labels.get(names.GANG) == gang
            )
            state = self._cluster.nodes.get(homes.get(peer.uid, ""))
            if state and peer.uid != pod.uid and not is_moving:
                value = state.node.labels.get(label, "")
                beside = (NodeTerm(equalities({label: value}), ()),)
                terms = slices.only_node(state.node.name) if label == OWN_NAME else beside
                return own._replace(also=(*own.also, terms))
        return own

    def _on_slice(self, old: Slice | None, new: Slice | None) -> None:
        entered = new if new and not new.is_virtual else None
        if old and not (entered and entered.spec.pool == old.spec.pool):
            self.inventory.set_slice(old.spec.pool, old.name, None)
        if entered:
            self.inventory.set_slice(entered.spec.pool, entered.name, entered.spec)
        self._watcher.changed(True)

    def _on_class(self, old: Class | None, new: Class | None) -> None:
        if record := new or old:
            self.inventory.set_class(record.name, new.device_class if new else None)
            self._watcher.changed(True)

    def _on_rule(self, version: int, old: Rule | None, new: Rule | None) -> None:
        if record := new or old:
            self.inventory.set_rule((version, record.name), new.rule if new else None)
            self._watcher.changed(True)

    def _on_claim(self, old: Claim | None, new: Claim | None) -> None:
        def gist(claim: Claim | None) -> object:
            return claim and (claim.uid, claim.holdings, claim.users, claim.reach, claim.deleting)

        record = new or old
        if record is None or gist(old) == gist(new):
            return
        if old:
            self.inventory.set_claim(old.uid, (), frozenset())
        if new:
            self._enter(new)
        matters = any(each and each.holdings for each in (old, new))
        for pod in self._sharers(record):
            self._watcher.recount(pod.uid)
            templates = (
                self._cache.claim_templates.get(pod.namespace, t) for t in pod.claim_templates
            )
            matters |= record.name in pod.named_claims or not all(templates)
        if matters:
            self._watcher.changed(True)

    def _enter(self, claim: Claim) -> None:
        swaps = self._cache.config.reschedule_conditions
        provisional = any(swaps.intersection(each.failures) for each in claim.results)
        holdings = () if self._is_spent(claim) else claim.holdings
        self.inventory.set_claim(claim.uid, holdings, claim.users, provisional)

    def _is_spent(self, claim: Claim) -> bool:
        """Whether Kubernetes is about to deallocate the claim, as all its pods have left."""
        return bool(claim.users) and all(user in self._departed for user in claim.users)

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        if old and not old.finished and (new is None or new.uid != old.uid or new.finished):
            self._departed[old.uid] = None
            if len(self._departed) > _MOST_DEPARTURES:
                self._departed.popitem(last=False)
            for claim in filter(self._is_spent, self._cache.claims.find("user", old.uid)):
                self._enter(claim)
                self._watcher.changed(True)
        elif new and not new.finished and new.uid in self._departed:  # Restored from a backup.
            del self._departed[new.uid]
            for claim in self._cache.claims.find("user", new.uid):
                self._enter(claim)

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
