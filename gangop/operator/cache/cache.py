"""The operator's picture of the cluster: an informer and a store for each kind."""

import asyncio
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import Any, TypeVar

from immutables import Map

from gangop import backends
from gangop.api import crds, names
from gangop.backends.kai import TOPOLOGY
from gangop.kube import resources
from gangop.kube.client import Client
from gangop.kube.informer import Informer
from gangop.kube.resources import Json, Resource
from gangop.kube.store import Key, Store
from gangop.operator.cache import (
    autoscaler_parsing,
    device_parsing,
    node_parsing,
    other_schedulers,
    parsing,
)
from gangop.operator.cache.nvidia_driver import DriverWatch
from gangop.operator.cache.volumes import VolumeStores
from gangop.planning.model import records
from gangop.planning.model.compute_domains import is_quorum
from gangop.planning.model.records import CliqueSet, ComputeDomain, Pod, Stored, StoredGang
from gangop.planning.model.snapshot import Config, Window
from gangop.planning.spec import sharing
from gangop.planning.spec.parsed_spec import ParsedSpec

T = TypeVar("T", bound=Stored)
_Parse = Callable[[Json, T | None], T]
_Index = Callable[[T], Iterable[Hashable]]

_INSTALL = "Install the API with `gangop crds | kubectl apply -f -`."
# The operator can do without the other kinds, but not without these.
_REQUIRED = {k.name for k in (crds.SET, crds.GANG, crds.CLIQUE, crds.SCALING_GROUP, crds.TOPOLOGY)}
# Without leave to read one of these, gangop could not tell what any set has or may have.
_VITAL = _REQUIRED | {"Pod", "Node", "Service", "ControllerRevision", "ResourceQuota"}
_ON_NODES = (
    resources.PODS,
    resources.VOLUME_CLAIMS,
    resources.STORAGE_CAPACITIES,
    resources.CLAIMS,
    resources.CLAIM_TEMPLATES,
    resources.COMPUTE_DOMAINS,
)


def resource_of(kind: crds.Kind) -> Resource:
    return Resource(names.API_VERSION, kind.name, kind.plural, kind.namespaced)


def _by_owner(record: Stored) -> Iterable[Hashable]:
    return (record.owner,) if record.owner else ()


def _by_replica(record: Stored) -> Iterable[Hashable]:
    return [(record.owner, record.replica)] if record.owner else ()


def _by_set_name(record: Stored) -> Iterable[Hashable]:
    return [(record.namespace, record.set_name)] if record.set_name else ()


_OF_CHILDREN = {"owner": _by_owner, "replica": _by_replica, "set": _by_set_name}


def _unbound(pod: Pod) -> Iterable[Hashable]:
    """By gang, the pods that the scheduler has yet to look at."""
    waits = pod.slot and pod.live and not (pod.node or pod.gates or pod.trouble)
    return [(pod.owner, pod.occupant.labels.get(names.GANG))] if waits else ()


def _other_scheduler(pod: Pod) -> Iterable[Hashable]:
    return (pod.scheduler,) if pod.node and pod.scheduler != names.DEFAULT_SCHEDULER else ()


def _by_node(gang: StoredGang) -> Iterable[Hashable]:
    return {*(gang.placement.promises or {}).values(), *(gang.spec.vacated or ())}


def _by_namespace(record: Stored) -> Iterable[Hashable]:
    return (record.namespace,)


def _claimed_by_set(record: CliqueSet) -> Iterable[Hashable]:
    claimed = record.parsed.claim_templates if record.parsed else ()
    return [(record.namespace, name) for name in claimed]


def _shared_by(namespace: str, parsed: ParsedSpec | None) -> Iterable[Hashable]:
    places = sharing.written(parsed.spec.template) if parsed else ()
    return [(e.namespace or namespace, e.name) for _, entries in places for e in entries]


def _claimed_by_pod(pod: Pod) -> Iterable[Hashable]:
    return [(pod.namespace, name) for name in pod.claim_templates] if pod.live else ()


def _named_claims(pod: Pod) -> Iterable[Hashable]:
    return (
        [(pod.namespace, name) for name in pod.claims]
        if pod.slot or pod.tenancy or pod.spare
        else ()
    )


def _updated(by_uid: Map[str, T], old: T | None, new: T | None) -> Map[str, T]:
    rest = by_uid.delete(old.uid) if old else by_uid
    return rest.set(new.uid, new) if new else rest


class Cache:
    def __init__(self, client: Client, config: Config) -> None:
        self._client = client
        self._config = config
        self.informers: dict[str, Informer[Any]] = {}
        self.child_stores: dict[str, Store[Any]] = {}
        """The stores of the kinds that a set can own, by kind."""
        self.reports: dict[str, Json] = {}
        """The statuses being written, by UID, whose watch events need not start another pass."""
        self.sets = self._watch(
            resource_of(crds.SET),
            parsing.clique_set,
            namespace=_by_namespace,
            claims=_claimed_by_set,
            shares=lambda each: _shared_by(each.namespace, each.parsed),
        )
        self.gangs = self._watch_children(resource_of(crds.GANG), parsing.gang, node=_by_node)
        self.cliques = self._watch_children(resource_of(crds.CLIQUE), parsing.target)
        self.groups = self._watch_children(resource_of(crds.SCALING_GROUP), parsing.target)
        self.reservations = self._watch(
            resource_of(crds.RESERVATION), parsing.reservation, sharer=lambda each: each.sharers
        )
        self.services = self._watch_children(resources.SERVICES, parsing.service)
        # Everyone's pods, as any of them can count towards a ComputeDomain.
        self.pods = self._watch_children(
            resources.PODS,
            self._parse_pod,
            claims=_claimed_by_pod,
            claim=_named_claims,
            unbound=_unbound,
            kueue=lambda pod: [(pod.namespace, pod.kueue.group)] if pod.kueue else (),
            placeholder=lambda pod: (pod.placeholder_of,) if pod.placeholder_of else (),
            spare=lambda pod: (pod.owner,) if pod.spare else (),
            nominee=lambda pod: (None,) if pod.nominated and not (pod.node or pod.gates) else (),
            bound_by=_other_scheduler,
            tenant=lambda pod: [(pod.namespace, pod.tenancy.reservation)] if pod.tenancy else (),
            virtual=lambda pod: (None,) if pod.holds_virtual_device else (),
            node=lambda pod: (pod.node,) if pod.node and (pod.slot or pod.spare) else (),
        )
        self.revisions = self._watch_children(
            resources.REVISIONS,
            parsing.revision,
            claims=lambda each: [(each.namespace, name) for name in each.claim_templates],
            shares=lambda r: _shared_by(r.namespace, r.accepted.parsed if r.accepted else None),
        )
        self.budgets = self._watch_children(
            resources.DISRUPTION_BUDGETS,
            parsing.disruption_budget,
            namespace=_by_namespace,
            foreign=lambda each: () if each.digest else (each.namespace,),
        )
        autoscalers = self._watch_children(resources.AUTOSCALERS, parsing.group_object)
        self.owned = {"PodDisruptionBudget": self.budgets, "HorizontalPodAutoscaler": autoscalers}
        for asked in resources.NODE_REQUESTS:
            self.owned[asked.kind] = self._watch_children(asked, autoscaler_parsing.request_part)
            self.informers[asked.kind].if_forbidden = "gangop does not ask for nodes with them"
        self.quotas = self._watch(resources.QUOTAS, parsing.quota, namespace=_by_namespace)
        self.claim_templates = self._watch_children(
            resources.CLAIM_TEMPLATES, device_parsing.claim_template
        )
        self.domains = self._watch_children(
            resources.COMPUTE_DOMAINS,
            parsing.compute_domain,
            namespace=_by_namespace,
            template=lambda domain: [(domain.namespace, domain.claim_template)],
        )
        self.nodes = self._watch(
            resources.NODES, node_parsing.node, down=lambda each: () if each.is_ready else (None,)
        )
        self.slices = self._watch(
            resources.RESOURCE_SLICES,
            device_parsing.resource_slice,
            virtual=lambda each: (None,) if each.is_virtual else (),
        )
        self.classes = self._watch(resources.DEVICE_CLASSES, device_parsing.device_class)
        self.claims = self._watch_children(
            resources.CLAIMS, device_parsing.claim, user=lambda claim: claim.users
        )
        self.taint_rules = [Store(device_parsing.taint_rule) for _ in resources.DEVICE_TAINT_RULES]
        for served, rules in zip(resources.DEVICE_TAINT_RULES, self.taint_rules, strict=True):
            key = f"{served.kind}.{served.api_version}"
            self.informers[key] = Informer(client, served, rules)
            self.informers[key].optional = True
        self.volumes = VolumeStores(self._watch)
        self.topologies = self._watch(resource_of(crds.TOPOLOGY), node_parsing.topology_binding)
        # Other schedulers' kinds share the name PodGroup, so they go by the name of their CRD.
        self.group_objects: dict[str, Store[records.PodGroup]] = {}
        for api in (backend.api for backend in backends.ALL if backend.places):
            store = Store(other_schedulers.pod_group, _OF_CHILDREN)
            self.group_objects[api.name] = self.child_stores[api.name] = store
            self.informers[api.name] = Informer(client, Resource(*api), store)
        topologies = Resource(*TOPOLOGY, namespaced=False)
        self.informers[TOPOLOGY.name] = Informer(client, topologies, Store(parsing.bare))
        self.schedulers = other_schedulers.OtherSchedulers(
            client, config.namespaces, self.informers
        )
        self.kueue = Store(parsing.bare)
        self.informers[resources.CRDS.kind] = Informer(
            client, resources.CRDS, self.kueue, only=backends.KUEUE.api.name
        )

        self.driver = DriverWatch(client, config, self.informers)

        for kind, informer in self.informers.items():
            informer.optional = kind not in _VITAL

        self.sets_by_uid: Map[str, CliqueSet] = Map()
        self.pods_by_uid: Map[str, Pod] = Map()
        # Registered first, so that every other listener finds these two maps up to date.
        self.sets.on_change(self._on_set)
        self.pods.on_change(self._on_pod)

    @property
    def config(self) -> Config:
        if self._config.driver != self.driver.mode:
            self._config = replace(self._config, driver=self.driver.mode)
        return self._config

    def _on_set(self, old: CliqueSet | None, new: CliqueSet | None) -> None:
        self.sets_by_uid = _updated(self.sets_by_uid, old, new)

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        self.pods_by_uid = _updated(self.pods_by_uid, old, new)

    def _watch(self, resource: Resource, parse: _Parse[T], **indexes: _Index[T]) -> Store[T]:
        # Pods and what they claim take capacity on nodes, whatever their namespace.
        everywhere = not resource.namespaced or resource in _ON_NODES
        store = Store(parse, indexes, None if everywhere else self._config.namespaces)
        remedy = _INSTALL if resource.kind in _REQUIRED else None
        self.informers[resource.kind] = Informer(self._client, resource, store, remedy=remedy)
        return store

    def _watch_children(self, kind: Resource, parse: _Parse[T], **indexes: _Index[T]) -> Store[T]:
        store = self.child_stores[kind.kind] = self._watch(kind, parse, **_OF_CHILDREN, **indexes)
        return store

    def _parse_pod(self, raw: Json, previous: Pod | None) -> Pod:
        meta = raw["metadata"]
        if meta["namespace"] == self._config.own_namespace and self._is_placeholder(meta):
            return parsing.placeholder(raw, previous)
        if not self.acts_in(meta["namespace"]):
            return parsing.foreign_pod(raw, previous)
        return autoscaler_parsing.with_protection(parsing.pod(raw, previous), meta)

    def _is_placeholder(self, meta: Json) -> bool:
        """Operators that watch different namespaces can keep their placeholders in the same one."""
        namespace = meta.get("annotations", {}).get(names.PLACEHOLDER_FOR, "").partition("/")[0]
        return names.PLACEHOLDER in meta.get("labels", ()) and self.acts_in(namespace)

    def acts_in(self, namespace: str) -> bool:
        return not self._config.namespaces or namespace in self._config.namespaces

    async def catch_up(self) -> None:
        """Reads live the kinds in which a write of the last leader's must not be missed."""
        kinds = ("Pod", crds.GANG.name, crds.RESERVATION.name, crds.SET.name)
        await asyncio.gather(*(self.informers[kind].refresh() for kind in kinds))

    async def synced(self) -> None:
        for informer in self.informers.values():
            await informer.synced.wait()

    def owner_of(self, record: Stored) -> CliqueSet | None:
        """The set that controls the object, with the spec that it runs under."""
        owner = record.owner_among(self.sets_by_uid)
        return owner and self.as_run(owner)

    def as_run(self, owner: CliqueSet) -> CliqueSet:
        """The set with its last accepted spec, if the written one is not. Not for the planner."""
        revisions = self.children(self.revisions, owner) if owner.is_refused else ()
        accepted = records.last_accepted(revisions)
        return owner.under(accepted) if accepted else owner

    def children(self, store: Store[T], owner: CliqueSet, window: Window | None = None) -> list[T]:
        if window:
            found = [c for k in window.replicas for c in store.find("replica", (owner.uid, k))]
        else:
            found = store.find("owner", owner.uid)
        return [child for child in found if child.namespace == owner.namespace]

    def strays(self, owner: CliqueSet) -> list[tuple[str, Stored]]:
        """The objects that have the set's labels and are not its own, each with its kind."""
        found = (
            (kind, each)
            for kind, store in self.child_stores.items()
            for each in store.find("set", (owner.namespace, owner.name))
            if each.owner != owner.uid
        )
        return sorted(found, key=lambda each: (each[0], each[1].name))

    def claimers(self, namespace: str, template: str) -> list[CliqueSet]:
        """The sets that name a claim template, now or in a revision that pods may still have."""
        earlier = self.revisions.find("claims", (namespace, template))
        managing = self.domains.find("template", (namespace, template))
        found = [*map(self.as_run, self.sets.find("claims", (namespace, template)))]
        found += filter(None, map(self.owner_of, (*earlier, *managing)))
        return list({owner.uid: owner for owner in found}.values())

    def linked_sets(self, start: CliqueSet) -> list[CliqueSet]:
        """The sets that blocking ComputeDomains link to this one, oldest first."""
        found, unexplored, seen = {start.uid: start}, [start], set[str]()
        while unexplored:
            owner = unexplored.pop()
            for template, domain in self.domains_of([owner]).items():
                if template in seen or not self._may_block(domain, owner):
                    continue
                seen.add(template)
                for claimer in self.claimers(owner.namespace, template):
                    peer = self.sets_by_uid[claimer.uid]
                    if peer.uid not in found and self._may_block(domain, peer):
                        found[peer.uid] = peer
                        unexplored.append(peer)
        return sorted(found.values(), key=lambda owner: owner.seniority)

    def _may_block(self, domain: ComputeDomain, owner: CliqueSet) -> bool:
        """Under either spec, as only the pass itself shows which of them the set runs under."""
        accepted = records.last_accepted(self.children(self.revisions, owner))
        versions = (owner, owner.under(accepted)) if accepted else (owner,)
        return any(is_quorum(domain, each, self.config) for each in versions)

    def objects(self) -> dict[str, Mapping[Key, Any]]:
        return {kind: informer.store.records for kind, informer in self.informers.items()}

    def installed(self) -> set[str]:
        """The names of the optional CRDs that the cluster serves."""
        kinds = [*self.group_objects, TOPOLOGY.name, "ComputeDomain", crds.RESERVATION.name]
        kinds += (backend.queues.name for backend in backends.ALL if backend.queues)
        kinds += (each.kind for each in resources.NODE_REQUESTS)
        served = (self.informers[kind] for kind in kinds if self.informers[kind].served)
        return {each.resource.qualified_name for each in served} | {crd.name for crd in self.kueue}

    def forbidden(self) -> dict[str, str]:
        """The kinds that gangop may not read, each with the name that a role gives it."""
        return {
            k: each.resource.qualified_name for k, each in self.informers.items() if each.forbidden
        }

    def domain_templates(self, pod: Pod) -> list[str]:
        return [n for n in pod.claim_templates if self.domains.find("template", (pod.namespace, n))]

    def claims_unknown_templates(self, linked_sets: Sequence[CliqueSet]) -> bool:
        return bool(self.claimed(linked_sets) - self.domains_of(linked_sets).keys())

    async def refresh_namespace(self, kind: str, namespace: str) -> None:
        await self.informers[kind].refresh(namespace, "namespace", namespace)

    async def refresh_children(self, owner: CliqueSet) -> None:
        """Reads a set's objects live, after an adoption or a write whose outcome is unknown."""
        selector = f"{names.SET}={owner.name}"
        kinds = (crds.GANG.name, crds.CLIQUE.name, crds.SCALING_GROUP.name, "Service", "Pod")
        where = owner.namespace, "owner", owner.uid, selector
        informers = (self.informers[kind] for kind in (*kinds, resources.REVISIONS.kind))
        await asyncio.gather(*(informer.refresh(*where) for informer in informers))

    async def refresh(self, kind: str, namespace: str, name: str) -> None:
        await self.informers[kind].refresh_one(namespace, name)

    def is_abandoned(self, pod: Pod) -> bool:
        owner = self.owner_of(pod)
        return bool(pod.slot and pod.owner) and (owner is None or owner.deleting)

    def domains_of(self, linked_sets: Sequence[CliqueSet]) -> dict[str, ComputeDomain]:
        namespace, claimed = linked_sets[0].namespace, self.claimed(linked_sets)

        def precedence(domain: ComputeDomain) -> tuple[bool, bool, str]:
            """Of two domains that name one template, the one that it was generated for."""
            template = self.claim_templates.get(namespace, domain.claim_template)
            linked = template is not None and template.domain_uid == domain.uid
            return linked, not domain.deleting, domain.name

        found = {name: self.domains.find("template", (namespace, name)) for name in claimed}
        return {name: max(domains, key=precedence) for name, domains in found.items() if domains}

    def claimed(self, linked_sets: Sequence[CliqueSet]) -> set[str]:
        current = (owner.parsed.claim_templates for owner in linked_sets if owner.parsed)
        revisions = (each for owner in linked_sets for each in self.children(self.revisions, owner))
        earlier = (revision.claim_templates for revision in revisions)
        managed = {d.claim_template for o in linked_sets for d in self.children(self.domains, o)}
        return managed.union(*current, *earlier)
