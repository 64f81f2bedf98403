"""When gangop's gate is lifted.

Nothing here may look at whether a pod runs or is ready. A ComputeDomain lets no pod start until
the gated ones have nodes too, so such a rule would wait forever.
"""

from gangop.planning.model.admission_groups import PodBatch
from gangop.planning.model.workload import Gang


def waits_for_base(gang: Gang) -> bool:
    return gang.base is not None and holds_back(gang.base)


def holds_back(base: Gang) -> bool:
    """Whether scaled gangs wait for this base. They skip its rolled cliques, which may not fit."""
    short = (clique for clique in base.cliques if not clique.minimum_scheduled)
    return bool(base.spec.halt) or not all(clique.is_handed_over for clique in short)


def is_due(batch: PodBatch) -> bool:
    """Whether all that goes before the batch is scheduled: the base gang, and then the minimum."""
    gang = batch.gang
    if waits_for_base(gang):
        return False
    if not batch.surplus:
        return True
    # Surplus must not take a node that the minimum needs.
    own_minimum = batch.slots[0].clique.minimum_scheduled
    return gang.scheduled or (own_minimum and gang.milestones.scheduled is not None)
