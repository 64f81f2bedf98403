"""Maps changes of volume claims, and of those who write them, to the sets that need a pass."""

from collections.abc import Callable, Iterator
from itertools import combinations

from gangop.operator.cache.cache import Cache
from gangop.planning.model.records import CliqueSet, NodeRecord, Pod
from gangop.planning.model.volumes import OUT_OF_SERVICE, SlotClaim
from gangop.planning.pods import pod_volumes


def _marks(claim: SlotClaim | None) -> object:
    return claim and (claim.uid, claim.deleting, claim.labels, claim.owners)


def _is_off(record: NodeRecord | None) -> bool:
    return record is not None and any(each.key == OUT_OF_SERVICE for each in record.node.taints)


def connect(
    cache: Cache, mark: Callable[[str], None], mark_part: Callable[[str, int | None, float], None]
) -> None:
    def may_need(claim: SlotClaim) -> Iterator[CliqueSet]:
        """The sets whose name is in the claim's, where a slot's claim has it."""
        hyphens = [position for position, each in enumerate(claim.name) if each == "-"]
        for start, end in combinations(hyphens, 2):
            if owner := cache.sets.get(claim.namespace, claim.name[start + 1 : end]):
                yield owner

    def mark_for(claim: SlotClaim) -> None:
        for owner in may_need(claim):
            if claim.slot and claim.given_to == owner.name:
                mark_part(owner.uid, claim.slot.replica, 0.0)
            elif pod_volumes.has_templates(owner):
                mark(owner.uid)

    def on_claim(old: SlotClaim | None, new: SlotClaim | None) -> None:
        if _marks(old) != _marks(new):
            for claim in filter(None, (old, new)):
                mark_for(claim)

    def on_pod(old: Pod | None, new: Pod | None) -> None:
        """A pod of any workload can keep a slot waiting."""
        if old and old.occupant.requests.volumes and not old.finished:
            if new and (new.uid, new.live, new.finished) == (old.uid, old.live, False):
                return
            for mount in old.occupant.requests.volumes:
                claim = cache.volumes.claims.get(old.namespace, mount.claim(old.name))
                if claim and claim.given_to:
                    mark_for(claim)

    def on_node(old: NodeRecord | None, new: NodeRecord | None) -> None:
        if _is_off(new) and not _is_off(old):
            for owner in cache.sets:
                if cache.volumes.claims.count("of", (owner.namespace, owner.name, None)):
                    mark(owner.uid)

    cache.volumes.claims.on_change(on_claim)
    cache.pods.on_change(on_pod)
    cache.nodes.on_change(on_node)
