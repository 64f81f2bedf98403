"""Runs the operator's cache, planner and admission queue on a world, and writes only to memory."""

import contextlib
import dataclasses
import itertools
import logging
import sys
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any, cast

from gangop import backends
from gangop.api import crds, names
from gangop.api.schema import Json
from gangop.check import volumes
from gangop.check.world import DOMAIN_LABEL, Key, World, key_of
from gangop.operator.cache.cache import Cache
from gangop.operator.queue.admission_loop import AdmissionLoop
from gangop.operator.reconcile.refusals import Refusals
from gangop.operator.reconcile.snapshots import Snapshots
from gangop.planning.desired.stage import resolve
from gangop.planning.model import actions
from gangop.planning.model.records import CliqueSet
from gangop.planning.model.snapshot import Config
from gangop.planning.model.workload import Workload
from gangop.planning.plan import plan
from gangop.planning.pods.builder import new_pod

MOST_PASSES = 200
# What the API server may add to a pod that bears on where it fits.
_ADMITTED = (
    *("containers", "initContainers", "overhead", "resources"),
    *("nodeSelector", "tolerations", "priority", "preemptionPolicy"),
)


@contextlib.contextmanager
def _quiet() -> Iterator[None]:
    """The operator logs a traceback for an object that it cannot read. Here that is a finding."""
    logger, handler = logging.getLogger("gangop"), logging.NullHandler()
    logger.addHandler(handler)
    try:
        yield
    finally:
        logger.removeHandler(handler)


class Simulation:
    def __init__(
        self,
        world: World,
        config: Config,
        admitted: Mapping[tuple[str, ...], Json] | None = None,
        now: datetime | None = None,
    ) -> None:
        """`admitted` has pod specs as the server would store them, by namespace, set and clique."""
        self._now = (now or datetime.now(UTC)).replace(microsecond=0)
        self._admitted, self._world = admitted or {}, world
        self.skipped_volumes: set[tuple[str, str]] = set()
        """The sets, by namespace and name, with claims that could not be judged."""
        self._objects: dict[Key, Json] = {}
        self._slot_claims: dict[Key, Json] = {}
        self._versions = itertools.count(1)
        self.unreadable: set[Key] = set()
        self.victims = Counter[str]()
        """How many pods each set has preempted, by its UID."""
        # A direct launch needs the answer to a dry run, and there may be no server to give one.
        # Both paths ask the same admission queue, so the gated one gives the same answer.
        # A report is on every gang, so all are built.
        config = dataclasses.replace(config, direct_launch=False, most_waiting_pods=sys.maxsize)
        config = dataclasses.replace(config, node_requests=False)  # No autoscaler would answer.
        self.cache = Cache(cast(Any, None), config)
        self._admission = AdmissionLoop(self.cache, lambda: self._now)
        self._snapshots = Snapshots(self.cache, self._admission, Refusals())
        for kind, informer in self.cache.informers.items():
            informer.served = kind not in world.unserved
        with _quiet():
            if (kueue := backends.KUEUE.api.name) not in world.unserved:
                self._put("CustomResourceDefinition", {"metadata": {"name": kueue}})
            # A domain comes after the template that its driver may have made for it.
            for key in sorted(world.objects, key=lambda key: key[0] == "ComputeDomain"):
                self._put(key[0], world.objects[key])

    @property
    def objects(self) -> Mapping[Key, Json]:
        return self._objects

    def wait(self, seconds: float) -> None:
        self._now += timedelta(seconds=seconds)

    def owner(self, key: Key) -> CliqueSet:
        record = self.cache.sets.get(*key[1:])
        assert record
        return record

    def outline(self, key: Key) -> tuple[Workload, dict[str, Json]]:
        """The set's gangs, and a pod of each clique, with nothing created."""
        snapshot = self._snapshots.take([self.owner(key)], self._now)
        (workload,) = resolve(snapshot, self._now).workloads
        samples: dict[str, Json] = {}
        for gang in workload.gangs:
            for clique in gang.cliques:
                if clique.spec.replicas and clique.spec.name not in samples:
                    samples[clique.spec.name] = new_pod(snapshot, gang, clique, 0).build()
        return workload, samples

    def run(self, keys: Sequence[Key]) -> None:
        """Until these sets are at rest. Pods are bound as they are released, and never start."""
        with _quiet():
            for _ in range(MOST_PASSES):
                wrote = [self._pass(key) for key in keys]
                turn = self._admission.turns.give()
                if not (self._admission.queue.settle() or any(wrote) or turn):
                    return

    def _pass(self, key: Key) -> bool:
        linked_sets = self.cache.linked_sets(self.owner(key))
        decided = plan(self._snapshots.take(linked_sets, self._now), self._now)
        self._admission.publish([each.uid for each in linked_sets], decided)
        for write in decided.writes:
            self._apply(write)
        for creation in decided.creations:
            for pod in creation.pods:
                self._create_pod(pod.build())
        unplayed = actions.MeetCondition, actions.Dispensable
        wrote = any(not isinstance(write, unplayed) for write in decided.writes)
        return wrote or bool(decided.creations)

    def _apply(self, write: actions.Write) -> None:
        match write:
            case actions.Create(kind="PersistentVolumeClaim" as kind, body=body):
                self._slot_claims[key_of(kind, body)] = body["spec"]
                self._put(kind, body | {"spec": volumes.with_class(self._world, body["spec"])})
            case actions.Create(kind=kind, body=body):
                self._put(kind, body)
            case actions.Update(kind=kind, target=target, values=values):
                if target.version == self._version((kind, target.namespace, target.name)):
                    self._patch((kind, target.namespace, target.name), values)
            case actions.WriteStatus(kind=kind, target=target, status=status):
                if target.version == self._version((kind, target.namespace, target.name)):
                    self._patch((kind, target.namespace, target.name), {"/status": status})
                    self._give_way(write.owner, status.get("placement", {}))
            case actions.Release(target=pod):
                node = self._admission.tracker.ledger.stored.get(pod.uid)
                values = {"/spec/schedulingGates": [], "/spec/nodeName": node}
                self._patch(("Pod", pod.namespace, pod.name), values)
            case actions.Nominate(target=pod, node=node):
                self._patch(
                    ("Pod", pod.namespace, pod.name), {"/status": {"nominatedNodeName": node}}
                )
            case actions.CreatePlaceholder(body=body):
                self._put("Pod", body)
            case actions.OpenBarrier(target=pod, annotation=annotation):
                pointer = f"/metadata/annotations/{annotation.replace('/', '~1')}"
                self._patch(("Pod", pod.namespace, pod.name), {pointer: "true"})
            case actions.Delete(kind=kind, target=target):
                if write.owner and write.preempted and target.owner != write.owner.uid:
                    self.victims[write.owner.uid] += 1
                record = self.cache.pods.get(target.namespace, target.name)
                self._remove((kind, target.namespace, target.name))
                for name in record.claims if record and kind == "Pod" else ():
                    claim = self.cache.claims.get(target.namespace, name)
                    if claim and claim.users == {target.uid}:
                        self._remove(("ResourceClaim", target.namespace, name))
            case actions.CheckPod(owner=owner, key=key):
                self._snapshots.refusals.passed(owner, key, remember=True)

    def _give_way(self, preemptor: CliqueSet, placement: Json) -> None:
        """Plays the victims' own sets, which give up their pods themselves."""
        for uid in placement.get("victims", ()) if placement.get("evicting") else ():
            if pod := self.cache.pods_by_uid.get(uid):
                self._apply(actions.Delete(preemptor, "Pod", pod, preempted=True))

    def _create_pod(self, body: Json) -> None:
        meta = body["metadata"]
        clique = meta["namespace"], meta["labels"][names.SET], meta["labels"][names.CLIQUE]
        stored = self._admitted.get(clique, {})
        spec = body["spec"] | {name: stored[name] for name in _ADMITTED if name in stored}
        claims = [
            {"name": each["name"], "resourceClaimName": f"{meta['name']}-{each['name']}"}
            for each in spec.get("resourceClaims") or ()
            if each.get("resourceClaimTemplateName")
        ]
        written, made = spec.get("volumes") or [], self._slot_claims
        known = [v for v in written if volumes.is_known(self._world, meta["namespace"], v, made)]
        if len(known) < len(written):
            spec = spec | {"volumes": known}
            self.skipped_volumes.add(clique[:2])
        self._put("Pod", body | {"spec": spec, "status": {"resourceClaimStatuses": claims}})
        for claim in volumes.ephemeral_claims(self._world, self._objects[key_of("Pod", body)]):
            self._put(claim["kind"], claim)

    def _version(self, key: Key) -> str | None:
        return self._objects[key]["metadata"]["resourceVersion"] if key in self._objects else None

    def _patch(self, key: Key, values: Json) -> None:
        """Copies what it changes, as the world's objects serve other rehearsals too."""
        if key not in self._objects:
            return
        body = dict(self._objects[key])
        for pointer, value in values.items():
            *parents, last = (part.replace("~1", "/") for part in pointer[1:].split("/"))
            place = body
            for part in parents:
                place[part] = dict(place.get(part, {}))
                place = place[part]
            place[last] = value
        if body.get("spec") != self._objects[key].get("spec"):
            body["metadata"] = body["metadata"] | {"generation": body["metadata"]["generation"] + 1}
        self._put(key[0], body)

    def _put(self, kind: str, body: Json) -> None:
        key, version = key_of(kind, body), next(self._versions)
        # Of two new sets, the one that was given first is the older.
        moment = self._now + timedelta(microseconds=version * (kind == crds.SET.name))
        born = {"uid": f"new-{version:09}", "creationTimestamp": moment.isoformat()}
        meta = born | {"generation": 1} | body["metadata"] | {"resourceVersion": str(version)}
        body = self._objects[key] = body | {"metadata": meta}
        store = self.cache.informers[kind].store
        store.watched("MODIFIED", body)
        if store.version(*key[1:]) != version:
            self.unreadable.add(key)
        elif kind == "ComputeDomain":
            self._play_driver(body)

    def _play_driver(self, domain: Json) -> None:
        meta, name = domain["metadata"], domain["spec"]["channel"]["resourceClaimTemplate"]["name"]
        if ("ResourceClaimTemplate", meta["namespace"], name) not in self._objects:
            labels = {DOMAIN_LABEL: meta["uid"]}
            made = {"namespace": meta["namespace"], "name": name, "labels": labels}
            self._put("ResourceClaimTemplate", {"metadata": made, "spec": {"spec": {}}})

    def _remove(self, key: Key) -> None:
        if key[0] != crds.SET.name and (body := self._objects.pop(key, None)):
            meta = body["metadata"] | {"resourceVersion": str(next(self._versions))}
            self.cache.informers[key[0]].store.watched("DELETED", body | {"metadata": meta})
