"""When gangop's gate is lifted.

Nothing here may look at whether a pod runs or is ready. A ComputeDomain lets no pod start until
the gated ones have nodes too, so such a rule would wait forever.
"""

from dataclasses import replace

from gangop.planning.model.admission_groups import PodBatch
from gangop.planning.model.workload import Clique, Gang, Replica


def in_order(replica: Replica) -> Replica:
    """Marks the scaled gangs that wait for the base gang.

    At the first start they all do. After that no replacement waits, and a new gang waits only for
    a clique or group that does not have its minimum scheduled in any gang.
    """
    if len(replica.gangs) < 2 or not (short := _short_cliques(base := replica.gangs[0])):
        return replica
    if not replica.has_started:
        return replica.map_gangs(lambda g: replace(g, follows_base=True) if g.base else g)
    lacking = replica.shortfall(lambda clique: clique.minimum_scheduled)
    short = [clique for clique in short if clique.spec.group in lacking]

    def waits(gang: Gang) -> bool:
        # A new replica may itself stand for one of its group that has been lost.
        group = gang.cliques[0].spec.group
        first = (c for c in short if c.spec.group != group or not base.has_been_scheduled(c))
        return gang.base is not None and not gang.is_replacement and any(first)

    return replica.map_gangs(lambda g: replace(g, follows_base=True) if waits(g) else g)


def _short_cliques(base: Gang) -> list[Clique]:
    """Those that a rollout has taken are left out, as their new pods may never fit."""
    if base.spec.halt:
        return list(base.cliques)
    return [c for c in base.cliques if not (c.minimum_scheduled or c.is_handed_over)]


def waits_for_base(gang: Gang) -> bool:
    return gang.follows_base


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
