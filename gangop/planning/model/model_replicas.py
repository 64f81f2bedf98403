"""Which cliques of a gang fail together: one group replica, or the standalone cliques."""

from gangop.planning.model import compute_domains
from gangop.planning.model.ranks import world_of
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.model.workload import Clique, Gang


def of(gang: Gang, clique: Clique) -> list[Clique]:
    """The cliques of the clique's model replica that have pods to run."""
    world = world_of(clique.spec)
    return [c for c in gang.cliques if c.spec.replicas and world_of(c.spec) == world]


def is_tied(snapshot: Snapshot, gang: Gang, clique: Clique) -> bool:
    """Whether its model replica cannot start again without the rest of the gang.

    A run needs all its ranks, Kueue admits a gang as one group, and no part of a blocking
    ComputeDomain starts alone.
    """
    if gang.owner.spec.completion or any(backend.gates for backend in gang.backends):
        return True
    own = of(gang, clique)
    claimed = {name for each in own for name in each.claim_templates}
    others = (name for each in gang.cliques if each not in own for name in each.claim_templates)
    shared = map(snapshot.domains.get, claimed.intersection(others) if claimed else ())
    return any(compute_domains.is_quorum(each, gang.owner, snapshot.config) for each in shared)
