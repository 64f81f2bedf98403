"""When gangop's gate is lifted.

Nothing here may look at whether a pod runs or is ready. A ComputeDomain lets no pod start until
the gated ones have nodes too, so such a rule would wait forever.
"""

from collections.abc import Iterable, Iterator

from gangop.planning.actions import Release
from gangop.planning.batches import Batch
from gangop.planning.model import Gang


def waits_for_base(gang: Gang) -> bool:
    return gang.base is not None and not gang.base.scheduled


def may_release(batch: Batch) -> bool:
    gang = batch.gang
    if batch.hold or batch.unit.crowded or not gang.settled or waits_for_base(gang):
        return False
    if batch.unit.all_or_nothing and (not batch.unit.complete or batch.unit.unclaimed):
        return False
    if not batch.surplus:
        return True
    # Surplus must not take a node that the minimum needs.
    own_minimum = batch.openings[0].clique.minimum_scheduled
    return gang.scheduled or (own_minimum and gang.milestones.scheduled is not None)


def releases(batches: Iterable[Batch]) -> Iterator[Release]:
    for batch in batches:
        # The decision is on the PodGang before any pod learns of it.
        if batch.gang.milestones.admitted and may_release(batch):
            yield from (Release(batch.gang.owner, o.pod) for o in batch.openings if o.pod)
