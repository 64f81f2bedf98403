"""Builds the planner's input. It holds only values, so a pass can run in a thread."""

from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from datetime import datetime
from typing import Any, TypeVar

from gangop.api import names
from gangop.kube.store import Store
from gangop.operator.cache.cache import Cache
from gangop.operator.cache.parsing import Quota
from gangop.operator.queue import volume_terms
from gangop.operator.queue.admission_loop import AdmissionLoop
from gangop.operator.queue.promise_checks import PromiseChecks
from gangop.operator.reconcile.refusals import Refusals
from gangop.placement.admission import AdmissionResult, Grant, RequestKey
from gangop.placement.devices import DeviceId
from gangop.placement.keys import PlannedPod, PodKey
from gangop.placement.needs import MILLI
from gangop.planning.model.records import CliqueSet, Pod, Stored
from gangop.planning.model.snapshot import SetSnapshot, Snapshot, Window
from gangop.planning.model.waits import Wait

T = TypeVar("T", bound=Stored)


@dataclass(frozen=True)
class Snapshots:
    cache: Cache
    admission: AdmissionLoop
    refusals: Refusals

    def take(
        self,
        owners: Sequence[CliqueSet],
        now: datetime,
        failures: Mapping[str, Wait] | None = None,
        window: Window | None = None,
        stalled: Set[str] = frozenset(),
    ) -> Snapshot:
        """The input of one pass. `failures` has the last pass's failed write by set UID."""
        cache, tracker, namespace = self.cache, self.admission.tracker, owners[0].namespace
        sets = [
            self._of_set(owner, (failures or {}).get(owner.uid), owner.uid in stalled, window)
            for owner in owners
        ]
        domains, quotas = cache.domains_of(owners), cache.quotas.find("namespace", namespace)
        claimants = {name: cache.pods.find("claims", (namespace, name)) for name in domains}
        named = (cache.claim_templates.get(namespace, name) for name in cache.claimed(owners))
        templates = {template.name: template for template in named if template}
        placements = [gang.placement for each in sets for gang in each.gangs.values()]
        loose = any(placement.loose and placement.promises for placement in placements)
        results = self.admission.queue.results_of(owner.uid for owner in owners)
        checks = PromiseChecks(tracker, now, dict(self._moves(results)), self._all_victims)
        victims = {uid for placement in placements for uid in placement.victims or ()}
        promises: list[Mapping[Any, str]] = [each.promises or {} for each in placements]
        promises += self._direct(results, window)
        checks.check(promises, victims, (pod for each in sets for pod in each.pods))
        vacancies = (
            each for owner in owners for each in tracker.ledger.vacancies(owner.uid).items()
        )
        virtual = cache.slices.find("virtual", None)
        return Snapshot(
            objects=cache.objects(),
            pods_by_uid=cache.pods_by_uid,
            sets_by_uid=cache.sets_by_uid,
            sets=sets,
            config=cache.config,
            installed=cache.installed(),
            forbidden=cache.forbidden(),
            has_quota=bool(quotas),
            is_over_quota=any(quota.is_exceeded for quota in quotas),
            quota_left=_least_left(quotas),
            sets_in_namespace=cache.sets.count("namespace", namespace),
            topologies={binding.name: binding for binding in cache.topologies},
            foreign_budgets=cache.budgets.find("foreign", namespace),
            kueue=cache.schedulers.of_kueue(namespace, [p for each in sets for p in each.pods]),
            domains=domains,
            claimants=claimants,
            abandoned={p.uid for pods in claimants.values() for p in pods if cache.is_abandoned(p)},
            refusals=self.refusals.of(owners, quotas, now),
            dry_runs=self.refusals.dry_runs(owners),
            results=results,
            promises=tracker.ledger.stored,
            promised_nodes=tracker.ledger.promised_nodes() if loose else frozenset(),
            suspect_nodes=tracker.suspects.refresh(),
            broken=checks.broken,
            obstructed=checks.obstructed,
            out_of_turn=checks.out_of_turn,
            preempted=frozenset(tracker.evicted),
            vacancies={v: p for v, p in vacancies if not window or v.slot[0] in window.replicas},
            rivals=tracker.rivals.pending,
            device_users=tracker.rivals.device_users,
            nominees=cache.pods.find("nominee", None),
            volume_terms=dict(volume_terms.of_denied(cache, self.admission.queue, results)),
            claim_templates=templates if cache.informers["ResourceClaimTemplate"].served else None,
            devices={
                each: tracker.devices.inventory.device(each) for each in self._allocated(sets)
            },
            awaiting_gang={
                pod.uid for pod in self._placed(sets) if tracker.devices.awaits_gang(pod)
            },
            claim_hosts=dict(
                tracker.devices.hosts(c for each in sets for c in each.claims.values())
            ),
            virtual_slices={each.name: each.spec.devices[0].awaits_gang for each in virtual},
            virtual_users=cache.pods.count("virtual", None),
            attaching=self.admission.turns.current,
            share_waits=self.admission.broker.answers,
        )

    def _of_set(
        self, owner: CliqueSet, failure: Wait | None, is_stalled: bool, window: Window | None
    ) -> SetSnapshot:
        cache = self.cache

        def named(store: Store[T]) -> dict[str, T]:
            return {child.name: child for child in cache.children(store, owner, window)}

        pods = cache.children(cache.pods, owner, window)
        return SetSnapshot(
            record=owner,
            gangs=named(cache.gangs),
            cliques=named(cache.cliques),
            groups=named(cache.groups),
            services=named(cache.services),
            pods=[pod for pod in pods if not pod.spare],
            spares=[pod for pod in pods if pod.spare],
            window=window,
            group_objects={name: named(store) for name, store in cache.group_objects.items()},
            write_failure=failure,
            is_stalled=is_stalled,
            revisions={each.name: each for each in cache.children(cache.revisions, owner)},
            domains=named(cache.domains),
            claim_templates=named(cache.claim_templates),
            claims=named(cache.claims),
            volumes=self.admission.tracker.volumes.of_set(owner, window),
            reservations=cache.reservations.find("sharer", owner.uid),
            placeholders={
                pod.name: pod
                for pod in cache.pods.find("placeholder", owner.uid)
                if not window or pod.replica in window.replicas
            },
            owned={kind: named(store) for kind, store in cache.owned.items()},
            # A change to one of these brings a pass over the whole set.
            strays=() if window else cache.strays(owner),
        )

    def _all_victims(self) -> set[str]:
        grants = (each for each in self.admission.queue.results.values() if isinstance(each, Grant))
        return set(self.admission.tracker.stored_victims).union(*(each.victims for each in grants))

    def _moves(self, results: Mapping[RequestKey, AdmissionResult]) -> Iterator[tuple[PodKey, str]]:
        for key, result in results.items():
            if isinstance(result, Grant) and self.admission.queue.requests[key].has_promises:
                yield from result.nodes.items()

    def _direct(
        self, results: Mapping[RequestKey, AdmissionResult], window: Window | None
    ) -> Iterator[Mapping[PodKey, str]]:
        """The grants of direct launches. They are not stored, but can go stale like a promise."""
        for key, result in results.items():
            request = self.admission.queue.requests[key]
            in_view = not (request.leaving or (window and request.replica not in window.replicas))
            if in_view and isinstance(result, Grant) and isinstance(next(iter(key)), PlannedPod):
                yield result.nodes

    def _placed(self, sets: Sequence[SetSnapshot]) -> Iterator[Pod]:
        """Unbound pods with claims, but for those that still wait for gangop to choose a node."""
        homes = self.admission.tracker.cluster.homes
        for each in sets:
            parsed = self.cache.as_run(each.record).parsed
            fitted = parsed and parsed.spec.admission == "Fit"
            unbound = (pod for pod in each.pods if pod.claims and not pod.node)
            yield from (pod for pod in unbound if pod.uid in homes or not fitted)

    def _allocated(self, sets: Sequence[SetSnapshot]) -> Iterator[DeviceId]:
        for pod in (pod for each in sets for pod in each.pods if pod.claims and pod.node):
            for claim in (self.cache.claims.get(pod.namespace, name) for name in pod.claims):
                if claim and claim.generated_for == names.DEVICES_CLAIM:
                    yield from (device.id for device in claim.results)


def _least_left(quotas: Iterable[Quota]) -> dict[str, int]:
    left: dict[str, int] = {}
    for quota in (each for each in quotas if each.scope == (None, None)):
        for key, amount in quota.headroom.items():
            name = key.removeprefix("requests.").removeprefix("count/")
            thousandths = int(amount * MILLI)
            left[name] = min(thousandths, left.get(name, thousandths))
    return left
