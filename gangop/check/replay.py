"""Fills the operator's own cache from lists, to see what a freshly started one would ask for."""

import logging
from collections.abc import Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import replace
from datetime import datetime
from typing import Any, cast

from gangop import backends
from gangop.api import names
from gangop.api.schema import Json
from gangop.kube.resources import CRDS, Resource
from gangop.operator.cache.cache import Cache
from gangop.operator.queue.admission_loop import AdmissionLoop
from gangop.operator.reconcile.refusals import Refusals
from gangop.operator.reconcile.snapshots import Snapshots
from gangop.placement.admission import AdmissionRequest
from gangop.placement.capacity import ClusterCapacity
from gangop.placement.keys import OccupantKey
from gangop.planning.model.snapshot import Config
from gangop.planning.plan import plan

_SILENCE = logging.NullHandler()


def cache_keys(kinds: Iterable[Resource]) -> dict[str, Resource]:
    """The kinds, by the names that the cache has for them."""
    informers, wanted = Cache(cast(Any, None), Config()).informers, set(kinds)
    return {key: each.resource for key, each in informers.items() if each.resource in wanted}


class Replay:
    """It writes nothing, and grants nothing."""

    def __init__(
        self, lists: Mapping[str, Sequence[Json]], unserved: Set[str], config: Config, now: datetime
    ) -> None:
        # The operator would log a traceback for each object that it cannot read.
        logging.getLogger("gangop").addHandler(_SILENCE)
        self._now, self._pods = now, lists["Pod"]
        # A direct launch needs a dry run. A gang that does not fit at once has gated pods anyway.
        self.cache = Cache(cast(Any, None), replace(config, direct_launch=False))
        self._admission = AdmissionLoop(self.cache, lambda: now)
        self.tracker = self._admission.tracker
        for kind, informer in self.cache.informers.items():
            informer.served = kind not in unserved
        # A set that needs another scheduler's API has pods only if the cluster has that.
        kueue = {"name": backends.KUEUE.api.name, "uid": "kueue", "resourceVersion": "1"}
        self.cache.informers[CRDS.kind].store.listed({"metadata": kueue})
        # Pods come last, so that each is counted once, with all that it claims.
        for kind in sorted(lists, key=lambda kind: kind == "Pod"):
            for body in lists[kind]:
                self.cache.informers[kind].store.listed(body)

    def waiting(self, owners: Iterable[str]) -> list[AdmissionRequest]:
        """What the sets with these UIDs ask of the queue, in the order of its next round."""
        cache, queue, done = self.cache, self._admission.queue, set[str]()
        snapshots = Snapshots(cache, self._admission, Refusals())
        for owner in owners:
            if owner in done:
                continue
            linked = cache.linked_sets(cache.sets_by_uid[owner])
            done.update(uids := [each.uid for each in linked])
            # Only a dry run would show again why the operator has refused a template.
            running = [each if each.problems else cache.as_run(each) for each in linked]
            try:
                decided = plan(snapshots.take(running, self._now), self._now)
            except Exception:  # It fails for the operator too, and so asks for nothing.
                continue
            shares = (r for each in decided.interests.values() for r in each.requests.values() if r)
            queue.publish(uids, [*decided.requests, *(each.admission for each in shares)])
        return [queue.requests[key] for key in queue.waiting()]

    def with_holds(self) -> tuple[ClusterCapacity, set[OccupantKey]]:
        """The capacity, and those of its occupants that only hold a place.

        The operator has its holds in memory. Here they are read from what it shows the scheduler.
        """
        cluster, pods = self.tracker.cluster.copy(), self.cache.pods_by_uid
        for pod in pods.values():
            if pod.gated and pod.live and pod.nominated and pod.uid not in cluster.homes:
                cluster.put(pod.uid, pod.nominated, self.tracker.devices.occupant(pod))
        unbound = {uid for uid, pod in pods.items() if uid in cluster.homes and not pod.node}
        for uid in list(self._placeholders(unbound)):
            cluster.put(uid, pods[uid].nominated, pods[uid].occupant)
            unbound.add(uid)
        return cluster, set(unbound)

    def _placeholders(self, unbound: Set[str]) -> Iterator[str]:
        """Those that hold a node, unless the pod that they stand for now does so itself."""
        present = {
            f"{pod['metadata']['namespace']}/{pod['spec'].get('hostname')}"
            for pod in self._pods
            if pod["metadata"]["uid"] in unbound
        }
        for meta in (pod["metadata"] for pod in self._pods):
            pod = self.cache.pods_by_uid.get(meta["uid"])
            holds = pod and pod.placeholder_of and pod.live and pod.nominated and not pod.node
            if holds and meta.get("annotations", {}).get(names.PLACEHOLDER_FOR) not in present:
                yield meta["uid"]
