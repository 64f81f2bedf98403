"""Keeps the volumes in the cluster's capacity in step with the cache."""

from collections.abc import Iterable, Set
from functools import lru_cache
from itertools import chain, product

from gangop.operator.cache import volumes
from gangop.operator.cache.cache import Cache
from gangop.operator.queue import volume_claims, volume_reach
from gangop.operator.queue.volume_claims import CLAIM, Resolved
from gangop.operator.queue.watcher import Watcher
from gangop.placement.capacity import ClusterCapacity
from gangop.placement.needs import Missing, NodeConstraints, PodRequests
from gangop.placement.nodes import Occupant
from gangop.placement.volume_needs import Mount, VolumeNeed
from gangop.planning.model.records import CliqueSet, Pod, Stored
from gangop.planning.model.snapshot import Window
from gangop.planning.model.volumes import SetVolumes

_Key = tuple[str, str]


@lru_cache(maxsize=4096)
def _with_storage(requests: PodRequests, storage: tuple[VolumeNeed, ...]) -> PodRequests:
    """The names of claims go, as they would give each pod a shape of its own."""
    return requests._replace(storage=storage, volumes=())


def _claims(pod: Pod) -> Set[_Key]:
    if pod.finished or not pod.occupant.requests.volumes:
        return frozenset()
    mounts = pod.occupant.requests.volumes
    return {(pod.namespace, each.claim(pod.name)) for each in mounts if not each.disk}


def _may_write(pod: Pod, claim: str) -> bool:
    """A pod that is deleted before it is bound never runs."""
    mounts = (each for each in pod.occupant.requests.volumes if each.claim(pod.name) == claim)
    may_run = pod.node or not (pod.gated or pod.deleting)
    return bool(may_run) and not all(each.read_only for each in mounts)


class VolumeTracker:
    def __init__(self, cache: Cache, cluster: ClusterCapacity, watcher: Watcher) -> None:
        self._cache, self._cluster, self._watcher = cache, cluster, watcher
        self._stores = stores = cache.volumes
        self._users: dict[_Key, set[str]] = {}
        """The UIDs of the pods that use each claim."""
        self._released: dict[_Key, set[str]] = {}
        """Those of them that have no gate."""
        self._stale: set[str] = set()
        """The classes whose supply has changed. It is worked out when a pod next needs it."""
        cache.pods.on_change(self._on_pod)
        stores.claims.on_change(self._on_claim)
        stores.volumes.on_change(self._on_volume)
        stores.classes.on_change(self._on_class)
        stores.capacities.on_change(self._on_capacity)
        stores.drivers.on_change(self._on_driver)
        stores.nodes.on_change(self._on_node)

    def occupant(self, pod: Pod, occupant: Occupant) -> Occupant:
        """The pod with the volumes of its claims."""
        if not (mounts := occupant.requests.volumes):
            return occupant
        needs = (self._resolve(pod, mount).need for mount in mounts)
        storage = tuple(need for need in needs if any(need))
        return occupant._replace(requests=_with_storage(occupant.requests, storage))

    def constraints(self, pod: Pod, own: NodeConstraints) -> NodeConstraints:
        """Adds what the pod's claims ask of a node."""
        if not (mounts := pod.occupant.requests.volumes):
            return own
        while self._stale:
            name = self._stale.pop()
            self._cluster.set_supply(name, volume_claims.supply(self._stores, name))
        resolved = [self._resolve(pod, mount) for mount in mounts]
        dead = (self._on_dead_node(pod, mount.claim(pod.name), own) for mount in mounts)
        troubles = chain([own.missing], (each.missing for each in resolved), dead)
        shared = ((each.need.id, label) for each in resolved for label in each.need.near)
        return own._replace(
            missing=next(filter(None, troubles), None),
            also=(*own.also, *(terms for each in resolved for terms in each.also)),
            together=(*own.together, *shared),
        )

    def of_set(self, owner: CliqueSet, window: Window | None) -> SetVolumes:
        keys = ((owner.namespace, owner.name, k) for k in (window.replicas if window else [None]))
        claims = [claim for key in keys for claim in self._stores.claims.find("of", key)]
        writers, stranded = dict[str, list[Pod]](), set[str]()
        for name in (claim.name for claim in claims):
            for uid in sorted(self._users.get((owner.namespace, name), ())):
                if _may_write(pod := self._cache.pods_by_uid[uid], name):
                    writers.setdefault(name, []).append(pod)
                elif self._is_stranded(pod, name):
                    stranded.add(name)
        return SetVolumes(claims, writers, stranded)

    def _volume(self, pod: Pod, name: str) -> volumes.PersistentVolume | None:
        claim = self._stores.claims.get(pod.namespace, name)
        return self._stores.volumes.get("", claim.volume) if claim else None

    def _is_stranded(self, pod: Pod, name: str) -> bool:
        own, volume = pod.node_constraints, self._volume(pod, name)
        if not (own and volume and pod.gated):
            return False
        return volume_reach.is_stranded(self._cluster, volume, own.tolerations)

    def _on_dead_node(self, pod: Pod, name: str, own: NodeConstraints) -> Missing | None:
        volume = self._volume(pod, name)
        words = volume_reach.trouble(self._cluster, volume, own.tolerations) if volume else None
        if not (volume and words):
            return None
        return Missing(CLAIM, name, words, not volume_reach.is_local(volume))

    def _resolve(self, pod: Pod, mount: Mount) -> Resolved:
        key = pod.namespace, mount.claim(pod.name)
        is_led, is_alone = key in self._released, self._users.get(key, set()) <= {pod.uid}
        return volume_claims.resolve(self._stores, pod, mount, is_led=is_led, is_alone=is_alone)

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        if old:
            for key, index in product(_claims(old), (self._users, self._released)):
                index.get(key, set()).discard(old.uid)
                if not index.get(key):
                    index.pop(key, None)
        if new:
            for key in _claims(new):
                for index in (self._users,) if new.gates else (self._users, self._released):
                    index.setdefault(key, set()).add(new.uid)
                if not old and len(self._users[key]) == 2:  # The first is no longer alone on it.
                    for uid in self._users[key]:
                        self._watcher.recount(uid)

    def _on_claim(self, old: volumes.VolumeClaim | None, new: volumes.VolumeClaim | None) -> None:
        claims = list(filter(None, (old, new)))
        named = filter(None, (self._stores.volumes.get("", each.volume) for each in claims))
        self._recount(claims, {v.volume.traits.storage_class for v in named if v.available})

    def _on_volume(
        self, old: volumes.PersistentVolume | None, new: volumes.PersistentVolume | None
    ) -> None:
        for each in filter(None, (old, new)):
            named = self._stores.claims.get(*each.claim) if each.claim else None
            claims = [*self._stores.claims.find("volume", each.name), *filter(None, [named])]
            self._recount(claims, [each.volume.traits.storage_class] if each.available else ())

    def _on_class(self, old: Stored | None, new: Stored | None) -> None:
        if record := new or old:
            self._recount(self._stores.claims.find("unbound", record.name), [record.name])

    def _on_capacity(
        self, old: volumes.StorageCapacity | None, new: volumes.StorageCapacity | None
    ) -> None:
        self._recount((), {each.storage_class for each in (old, new) if each})

    def _on_driver(self, old: Stored | None, new: Stored | None) -> None:
        self._recount((), [each.name for each in self._stores.classes])

    def _on_node(self, old: volumes.CSINode | None, new: volumes.CSINode | None) -> None:
        if record := new or old:
            self._cluster.set_attach_limits(record.name, new.limits if new else {})
            self._watcher.changed(True)

    def _recount(self, claims: Iterable[Stored], classes: Iterable[str]) -> None:
        """Wakes the queue only if a gated pod uses such a claim, or such a class."""
        concerned = False
        for name in classes:
            self._stale.add(name)
            concerned |= bool(self._stores.claims.count("unbound", name))
        for key in {(claim.namespace, claim.name) for claim in claims}:
            for uid in self._users.get(key, ()):
                self._watcher.recount(uid)
            concerned |= len(self._users.get(key, ())) > len(self._released.get(key, ()))
        if concerned:
            self._watcher.changed(True)
