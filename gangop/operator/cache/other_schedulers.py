"""Reads the objects of Kueue and of the schedulers that place gangs themselves."""

from collections.abc import Mapping, Sequence, Set
from itertools import islice
from typing import Any, TypeVar

from gangop import backends
from gangop.api import names
from gangop.api.schema import Json
from gangop.backends import kueue
from gangop.backends.base import Api
from gangop.kube import resources
from gangop.kube.client import Client
from gangop.kube.informer import Informer
from gangop.kube.resources import Resource
from gangop.kube.store import Store
from gangop.operator.cache.parsing import bare, stored_fields, versioned_fields
from gangop.operator.cache.pod_status import LONGEST_TROUBLE
from gangop.planning.model import records
from gangop.planning.model.kueue import Eviction, KueueObjects, KueueWorkload
from gangop.planning.model.records import Pod

T = TypeVar("T")

# An eviction is acted on within a pass or two, so only the latest ones need to be remembered.
MOST_EVICTIONS = 1000


class OtherSchedulers:
    def __init__(
        self, client: Client, namespaces: Set[str], informers: dict[str, Informer[Any]]
    ) -> None:
        def watch(key: str, kind: Resource, store: Store[T], only: str | None = None) -> Store[T]:
            informers[key] = Informer(client, kind, store, only=only)
            informers[key].if_forbidden = "gangop goes on without them"
            return store

        by_subject = Store(_workload, {"subject": lambda w: [(w.namespace, w.subject)]}, namespaces)
        self.workloads = watch(kueue.WORKLOAD, Resource(*backends.KUEUE.api), by_subject)
        self.workloads.on_change(self._on_workload)
        self._evictions: dict[tuple[str, str], Eviction] = {}
        local, default = kueue.LOCAL_QUEUES, kueue.DEFAULT_QUEUE
        self.default_queues = watch(local.name, Resource(*local), Store(bare), default)
        kinds: list[Api] = [each.queues for each in backends.ALL if each.queues]
        self.queues = [watch(k.name, Resource(*k, namespaced=False), Store(_queue)) for k in kinds]
        kai = backends.KAI.api.name
        self.kai_schema = watch(records.KAI_SCHEMA, resources.CRDS, Store(_definition), kai)

    def of_kueue(self, namespace: str, pods: Sequence[Pod]) -> KueueObjects:
        by_group, subjects = dict[str, list[Pod]](), set[str]()
        for pod in pods:
            if pod.kueue:
                by_group.setdefault(pod.kueue.group, []).append(pod)
            elif len(pod.gates) > 1:
                subjects.add(pod.uid)
        found = (self.workloads.find("subject", (namespace, s)) for s in (*by_group, *subjects))
        workloads = {each.subject: each for some in found for each in some}
        return KueueObjects(workloads, by_group, self._evictions)

    def _on_workload(self, _: object, new: KueueWorkload | None) -> None:
        if new and new.eviction != self._evictions.get(key := (new.namespace, new.subject)):
            # A new dictionary each time, as snapshots hold the earlier ones.
            kept = islice(self._evictions.items(), len(self._evictions) >= MOST_EVICTIONS, None)
            latest = {key: new.eviction} if new.eviction else {}
            self._evictions = {k: each for k, each in kept if k != key} | latest


def _workload(raw: Json, _: object) -> KueueWorkload:
    meta, spec, status = raw["metadata"], raw["spec"], raw.get("status", {})
    conditions = {each["type"]: each for each in status.get("conditions", ())}
    is_group = meta.get("annotations", {}).get("kueue.x-k8s.io/is-group-workload") == "true"
    owners = (each["uid"] for each in meta.get("ownerReferences", ()))
    evicted, eviction = conditions.get("Evicted", {}), None
    if evicted.get("status") == "True":
        words = evicted["message"][:LONGEST_TROUBLE]
        eviction = Eviction(evicted["reason"], words, is_final=spec.get("active") is False)
    return KueueWorkload(
        **versioned_fields(raw),
        subject=meta["name"] if is_group else next(owners, ""),
        counts=tuple((each["name"], each["count"]) for each in spec["podSets"]),
        trouble=_why_not_admitted(spec, status, conditions)[:LONGEST_TROUBLE],
        eviction=eviction,
    )


def _why_not_admitted(spec: Json, status: Json, conditions: Mapping[str, Json]) -> str:
    if spec.get("active") is False:
        return "it is deactivated"
    if (quota := conditions.get("QuotaReserved", {})).get("status") != "True":
        return str(quota.get("message", ""))
    checks = (each for each in status.get("admissionChecks", ()) if each["state"] != "Ready")
    said = (f"the check {c['name']} is {c['state']}: {c['message']}".rstrip(": ") for c in checks)
    return "; ".join(said)


def pod_group(raw: Json, _: object) -> records.PodGroup:
    meta, status = raw["metadata"], raw.get("status") or {}
    # Volcano has `conditions`, and KAI `schedulingConditions`.
    conditions = status.get("conditions") or status.get("schedulingConditions") or ()
    refusals = (c for c in conditions if c.get("type", "").startswith("Unschedulable"))
    words = (each.get("message", "") for each in refusals if each.get("status") == "True")
    return records.PodGroup(
        **versioned_fields(raw),
        digest=meta.get("annotations", {}).get(names.SPEC_DIGEST, ""),
        labels=meta.get("labels", {}),
        annotations=meta.get("annotations", {}),
        trouble=next(words, "")[:LONGEST_TROUBLE],
    )


def _queue(raw: Json, _: object) -> records.SchedulerQueue:
    state = (raw.get("status") or {}).get("state")
    return records.SchedulerQueue(**stored_fields(raw), is_open=state not in ("Closed", "Closing"))


def _definition(raw: Json, _: object) -> records.Definition:
    schemas = (each["schema"]["openAPIV3Schema"] for each in raw["spec"]["versions"])
    specs = (each.get("properties", {}).get("spec", {}).get("properties", {}) for each in schemas)
    return records.Definition(**stored_fields(raw), spec_fields=frozenset().union(*specs))
