"""Ends a reservation: its fractions first, then its holder, and then the rest.

The finalizer is given at a holder's creation only, so nothing here can add it again.
"""

from collections.abc import Iterator, Sequence
from datetime import datetime

from gangop.api import names
from gangop.planning.gpu_sharing import holders
from gangop.planning.gpu_sharing.drafts import Draft
from gangop.planning.gpu_sharing.passes import KIND, ReservationPlan, ReservationSnapshot
from gangop.planning.model.actions import Delete, RemoveFinalizer, Write
from gangop.planning.model.records import Pod


def close(snapshot: ReservationSnapshot, draft: Draft, now: datetime) -> Iterator[Write]:
    """Takes the next step for a reservation that is stored as closed."""
    stored = draft.stored
    if stored.spec.closed == "Lost" and draft.fractions:
        yield from _evict(snapshot, draft.holder, draft.fractions, now)
    elif draft.holder:
        yield from dismiss(draft.holder)
    elif (claim := snapshot.claim(stored.namespace, stored.name)) and claim.owner == stored.uid:
        yield from () if claim.deleting else [Delete(None, "ResourceClaim", claim)]
    elif not stored.deleting:
        yield Delete(None, KIND, stored)


def end_orphans(snapshot: ReservationSnapshot, pods: Sequence[Pod], plan: ReservationPlan) -> None:
    """Ends the pods of a reservation that someone else has deleted."""
    holder = next((pod for pod in pods if pod.is_holder), None)
    fractions = [pod for pod in pods if not pod.is_holder and not pod.finished]
    writes = list(_evict(snapshot, holder, fractions, plan.clock.now))
    writes += dismiss(holder) if holder and not fractions else ()
    if writes and pods[0].tenancy:
        plan.missing.add((KIND, pods[0].namespace, pods[0].tenancy.reservation_name))
    plan.writes += writes


def dismiss(holder: Pod) -> Iterator[Write]:
    if names.HOLDER_FINALIZER in holder.finalizers:
        yield RemoveFinalizer(None, holder)
    elif not holder.deleting:
        yield Delete(None, "Pod", holder, grace=1)


def _evict(
    snapshot: ReservationSnapshot, holder: Pod | None, fractions: Sequence[Pod], now: datetime
) -> Iterator[Write]:
    """Another scheduler gives the GPU away once the holder has ended, so they must end first."""
    end = holder.gone_by if holder and holder.gone_by and not holder.finished else now
    left = max(int((end - now).total_seconds()) - holders.GRACE_MARGIN_SECONDS // 2, 1)
    for pod in fractions:
        assert pod.tenancy
        needs = (pod.gone_by - now).total_seconds() - 2 if pod.gone_by else pod.tenancy.grace
        if snapshot.config.holders.is_foreign and needs > left:
            yield Delete(None, "Pod", pod, grace=left)
        elif not pod.deleting:
            yield Delete(None, "Pod", pod)
