"""Works out what one of a pod's PersistentVolumeClaims asks of a node, as the scheduler does."""

from collections.abc import Iterable
from typing import NamedTuple

from gangop.operator.cache.volumes import (
    PersistentVolume,
    StorageClass,
    VolumeClaim,
    VolumeStores,
)
from gangop.placement.needs import Missing
from gangop.placement.nodes import OWN_NAME
from gangop.placement.selectors import equalities
from gangop.placement.storage import Space, Supply, Terms, all_of
from gangop.placement.volume_needs import Mount, Unbound, VolumeNeed
from gangop.planning.model.records import Pod

CLAIM = "PersistentVolumeClaim"
_ONE_NODE = frozenset({"ReadWriteOnce", "ReadWriteOncePod"})


class Resolved(NamedTuple):
    need: VolumeNeed = VolumeNeed()
    also: tuple[Terms, ...] = ()
    missing: Missing | None = None


def resolve(
    stores: VolumeStores, pod: Pod, mount: Mount, *, is_led: bool, is_alone: bool
) -> Resolved:
    """`is_led` says that another pod that uses the claim is with the scheduler already, and
    `is_alone` that no other pod uses it."""
    if mount.disk:
        return Resolved(mount.disk)
    name = mount.claim(pod.name)
    claim = stores.claims.get(pod.namespace, name)
    if claim is None:
        trouble = "does not exist. Create it, or correct the name"
        if mount.ephemeral:
            trouble = "has not been made yet. If that lasts, see the pod's Events for the cause"
        return Resolved(missing=Missing(CLAIM, name, trouble))
    volume = stores.volumes.get("", claim.volume) if claim.volume else _set_aside(stores, claim)
    storage_class = stores.classes.get("", claim.traits.storage_class)
    # With no id, the pods of a clique keep one shape, and are placed together at little cost.
    is_private = mount.ephemeral or (is_alone and pod.slot is not None and pod.slot == claim.slot)
    own = "" if is_private else f"{claim.namespace}/{name}"
    one_pod = bool(own) and "ReadWriteOncePod" in claim.traits.access_modes
    driver = storage_class.provisioner if storage_class else ""
    need, also = VolumeNeed(own, driver, one_pod=one_pod), list[Terms]()
    if volume:
        # The node attaches a volume once, whichever claims lead to it.
        shared = (
            f"{volume.driver}/{volume.handle}" if own and volume.driver and not one_pod else own
        )
        need = need._replace(id=shared, driver=volume.driver)
        also += (volume.volume.terms, *(() if mount.ephemeral else volume.zones))
    elif storage_class and storage_class.waits and not (claim.volume or pod.node):
        unbound = Unbound(claim.traits, claim.selector, claim.selected_node is not None)
        near = _labels_to_share(stores, unbound, storage_class) if own and not one_pod else ()
        need = need._replace(unbound=unbound, near=near)
        if claim.selected_node is not None and not is_led:
            also.append(all_of(equalities({OWN_NAME: claim.selected_node})))
    missing = _trouble(claim, volume, storage_class)
    if mount.ephemeral and claim.owner != pod.uid:
        missing = Missing(CLAIM, name, "was not made for this pod. Delete it")
    return Resolved(need, tuple(filter(None, also)), missing)


def supply(stores: VolumeStores, name: str) -> Supply | None:
    storage_class = stores.classes.get("", name)
    if not (storage_class and storage_class.waits):
        return None
    spaces: Iterable[Space | None] = [Space(name)] if storage_class.provisioner else []
    driver = stores.drivers.get("", storage_class.provisioner)
    if driver and driver.publishes_capacity:
        spaces = (each.space for each in stores.capacities.find("of", name))
    # A claim can show its volume before the volume shows its claim.
    available = stores.volumes.find("available", name)
    free = (each.volume for each in available if not stores.claims.count("volume", each.name))
    return Supply(tuple(free), storage_class.allowed, tuple(sorted(filter(None, spaces))))


def _set_aside(stores: VolumeStores, claim: VolumeClaim) -> PersistentVolume | None:
    """The volume that names the claim, and so is the only one that it can get."""
    unbound = Unbound(claim.traits._replace(access_modes=frozenset()))
    for each in stores.volumes.find("claim", (claim.namespace, claim.name)):
        if each.claim_uid in ("", claim.uid) and not each.deleting and each.volume.suits(unbound):
            return each
    return None


def _trouble(
    claim: VolumeClaim, volume: PersistentVolume | None, storage_class: StorageClass | None
) -> Missing | None:
    name, trouble = claim.traits.storage_class, ""
    if claim.deleting:
        trouble = "is being deleted. Create it again once it has gone"
    elif claim.lost or (claim.bound and not volume):
        trouble = "has lost its volume. Restore the volume, or make the claim again"
    elif claim.bound or (storage_class and storage_class.waits and not claim.volume):
        return None
    elif name and not (storage_class or claim.volume):
        return Missing("StorageClass", name, "does not exist. Create it, or correct the name")
    return Missing(CLAIM, claim.name, trouble or "has no volume yet. See its Events for the cause")


def _labels_to_share(
    stores: VolumeStores, claim: Unbound, storage_class: StorageClass
) -> tuple[str, ...]:
    """The first user's node decides where the volume is. These labels keep the others in reach."""
    available = stores.volumes.find("available", storage_class.name)
    reaches = {each.volume.terms for each in available if each.volume.suits(claim)}
    labels: set[str] = set()
    if len(reaches) + bool(storage_class.provisioner) > 1:
        labels = {each.key for terms in reaches for term in terms for each in term.labels}
    if storage_class.provisioner and claim.traits.access_modes <= _ONE_NODE:
        known = (k for d, k in stores.nodes.values("topology") if d == storage_class.provisioner)
        # A provisioner that is no CSI driver says nothing, and most often makes local volumes.
        labels.update(max(sorted(known), key=len, default=(OWN_NAME,)))
    return tuple(sorted(labels))
