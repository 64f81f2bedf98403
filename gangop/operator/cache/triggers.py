"""Maps each change in the cache to the sets that need another pass. Nothing is polled."""

import dataclasses
from collections.abc import Callable, Iterable
from typing import TypeVar

from gangop.api import names
from gangop.api.podcliqueset import PodCliqueSetSpec
from gangop.backends.kai import TOPOLOGY
from gangop.operator.cache import volume_triggers
from gangop.operator.cache.cache import Cache
from gangop.operator.cache.parsing import Quota
from gangop.planning.model import records
from gangop.planning.model.kueue import KueueWorkload
from gangop.planning.model.records import CliqueSet, OwnedObject, Pod, Stored, StoredScaleTarget

PEERS_SECONDS = 1.0  # How long a pod's binding waits for those of its peers, to share one pass.

Reporting = TypeVar("Reporting", CliqueSet, StoredScaleTarget)


def _marks(record: records.NodeRecord) -> object:
    return record.node.labels, record.node.taints


def _is_same(old: records.Versioned, new: records.Versioned) -> bool:
    return dataclasses.replace(old, version=new.version) == new


def _differ_in_status_alone(old: Reporting, new: Reporting) -> bool:
    return dataclasses.replace(old, version=new.version, status=new.status) == new


def connect(
    cache: Cache, mark: Callable[[str], None], mark_part: Callable[[str, int | None, float], None]
) -> None:
    """`mark` gets the UID of each set that needs another look.

    `mark_part` also gets the one replica that does, or None for the status alone, and a delay.
    """

    def mark_each(owners: Iterable[CliqueSet | None]) -> None:
        for owner in filter(None, owners):
            mark(owner.uid)

    def mark_where(sets: Iterable[CliqueSet], holds: Callable[[PodCliqueSetSpec], object]) -> None:
        """The written spec counts too, as the change may be what it needs to be accepted."""
        versions = (each for owner in sets for each in (owner, cache.as_run(owner)))
        mark_each(each for each in versions if each.parsed and holds(each.spec))

    def mark_replicas(*versions: Stored | None, delay: float = 0.0) -> None:
        for record in filter(None, versions):
            if (owner := cache.owner_of(record)) and record.replica is None:
                mark(owner.uid)
            elif owner:
                mark_part(owner.uid, record.replica, delay)

    def mark_claimers(namespace: str, templates: Iterable[str]) -> None:
        for template in templates:
            mark_each(cache.claimers(namespace, template))

    def mark_owners(*versions: Stored | None) -> None:
        mark_each(cache.owner_of(record) for record in versions if record)

    def on_set(old: CliqueSet | None, new: CliqueSet | None) -> None:
        if old and new and _differ_in_status_alone(old, new):
            if cache.reports.get(new.uid) != new.status.to_json():
                mark_part(new.uid, None, 0.0)
            return
        for owner in filter(None, (old, new)):
            mark(owner.uid)
            same = old and new and (old.generation, old.deleting) == (new.generation, new.deleting)
            for each in () if same else (owner, cache.as_run(owner)):
                mark_claimers(owner.namespace, each.parsed.claim_templates if each.parsed else ())

    def on_child(old: Stored | None, new: Stored | None) -> None:
        rescaled = isinstance(old, StoredScaleTarget) and old.spec != getattr(new, "spec", None)
        (mark_owners if new is None or rescaled else mark_replicas)(old, new)
        if old and (new is None or new.owner != old.owner):
            # Another set may be waiting for this name, even if its status does not say so yet.
            prefixes = (old.name[:end] for end, each in enumerate(old.name) if each == "-")
            mark_each(cache.sets.get(old.namespace, prefix) for prefix in prefixes)

    def on_stray(old: Stored | None, new: Stored | None) -> None:
        """The set adopts such an object, or waits for it to go."""
        for each in old, new:
            owner = (
                cache.sets.get(each.namespace, each.set_name) if each and each.set_name else None
            )
            if each and owner and owner.uid != each.owner:
                mark(owner.uid)

    def on_scale_target(old: StoredScaleTarget | None, new: StoredScaleTarget | None) -> None:
        reported = new and cache.reports.get(new.uid) == new.status
        if not (old and new and reported and _differ_in_status_alone(old, new)):
            on_child(old, new)

    def on_pod(old: Pod | None, new: Pod | None) -> None:
        bound = old and new and new.node and new.live and not old.node
        # Nothing follows from one pod's binding while its peers have yet to be bound.
        gang = (new.owner, new.occupant.labels.get(names.GANG)) if new and bound else None
        early = gang and cache.pods.count("unbound", gang)
        moved = old and not (new and (old.owner, old.replica) == (new.owner, new.replica))
        mark_replicas(old if moved else None, new, delay=PEERS_SECONDS if early else 0.0)
        for pod in old, new:
            if pod and pod.placeholder_of:
                mark_part(pod.placeholder_of, pod.replica, 0.0)
            if pod and pod.claim_templates:
                mark_claimers(pod.namespace, cache.domain_templates(pod))

    def on_domain(old: records.ComputeDomain | None, new: records.ComputeDomain | None) -> None:
        for domain in filter(None, (old, new)):
            mark_claimers(domain.namespace, [domain.claim_template])

    def on_template(old: records.ClaimTemplate | None, new: records.ClaimTemplate | None) -> None:
        for template in filter(None, (old, new)):
            mark_claimers(template.namespace, [template.name])
            mark_each(cache.sets.find("shares", (template.namespace, template.name)))
            mark_owners(*cache.revisions.find("shares", (template.namespace, template.name)))

    def on_claim(old: records.Claim | None, new: records.Claim | None) -> None:
        if not (old and new):
            on_child(old, new)
        if (claim := new or old) and not (old and new and _is_same(old, new)):
            mark_replicas(*cache.pods.find("claim", (claim.namespace, claim.name)))

    def on_virtual(old: Stored | None, new: Stored | None) -> None:
        if (record := new or old) and record.name.startswith(names.VIRTUAL_DRIVER):
            mark_where(cache.sets, lambda spec: spec.binds_together)

    def on_quota(old: Quota | None, new: Quota | None) -> None:
        if (quota := new or old) and not (old and new and old.is_exceeded == new.is_exceeded):
            mark_each(cache.sets.find("namespace", quota.namespace))
        elif new:  # A successor may be waiting for more of it.
            nearby = cache.sets.find("namespace", new.namespace)
            mark_each(each for each in nearby if each.status.rollout)

    def on_budget(old: OwnedObject | None, new: OwnedObject | None) -> None:
        budget = new or old
        if budget and not budget.digest and (old and old.selector) != (new and new.selector):
            nearby = cache.sets.find("namespace", budget.namespace)
            mark_where(nearby, lambda spec: spec.disruption_budget)

    def on_owned(old: OwnedObject | None, new: OwnedObject | None) -> None:
        """Ignores a change of status alone, which is frequent and means nothing to gangop."""
        if not (old and new and _is_same(old, new)):
            on_child(old, new)

    def on_workload(old: KueueWorkload | None, new: KueueWorkload | None) -> None:
        if (each := new or old) and not (old and new and _is_same(old, new)):
            members = cache.pods.find("kueue", (each.namespace, each.subject))
            mark_replicas(members[0] if members else cache.pods_by_uid.get(each.subject))

    def on_queue(old: Stored | None, new: Stored | None) -> None:
        if (queue := new or old) and old != new:
            nearby = cache.sets.find("namespace", queue.namespace)
            mark_each(nearby if queue.namespace else cache.sets)

    def mark_all(*_: object) -> None:
        mark_each(cache.sets)

    def on_node(old: records.NodeRecord | None, new: records.NodeRecord | None) -> None:
        if old and (new is None or _marks(new) != _marks(old)):
            mark_replicas(*cache.pods.find("node", old.name))
        if old and (new is None or new.is_ready != old.is_ready):
            # Whether a node counts as lost depends on how many others are down.
            for node in old, *cache.nodes.find("down", None):
                mark_replicas(*cache.pods.find("node", node.name))
        if old:
            mark_replicas(*cache.gangs.find("node", old.name))

    for children in cache.child_stores.values():
        children.on_change(on_stray)
    for store in cache.group_objects.values():
        store.on_change(on_child)
    for rare in (cache.informers[TOPOLOGY.name].store, cache.topologies, cache.kueue):
        rare.on_change(mark_all)
    others = cache.schedulers
    others.workloads.on_change(on_workload)
    others.default_queues.on_change(on_queue)
    others.kai_schema.on_change(on_queue)
    for queues in others.queues:
        queues.on_change(on_queue)
    cache.driver.on_change = mark_all
    cache.nodes.on_change(on_node)
    cache.quotas.on_change(on_quota)
    cache.sets.on_change(on_set)
    cache.cliques.on_change(on_scale_target)
    cache.groups.on_change(on_scale_target)
    for children in (cache.gangs, cache.services, cache.revisions):
        children.on_change(on_child)
    for owned in cache.owned.values():
        owned.on_change(on_owned)
    cache.budgets.on_change(on_budget)
    cache.pods.on_change(on_pod)
    cache.domains.on_change(on_domain)
    cache.claim_templates.on_change(on_template)
    cache.claim_templates.on_change(on_child)
    cache.domains.on_change(on_child)
    cache.claims.on_change(on_claim)
    volume_triggers.connect(cache, mark, mark_part)
    cache.slices.on_change(on_virtual)
    cache.classes.on_change(on_virtual)
    for informer in cache.informers.values():
        informer.on_served_change = mark_all
