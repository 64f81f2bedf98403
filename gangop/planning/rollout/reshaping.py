"""Finds model replicas whose world size the template has changed.

Their pods have the old size in their environment. So each keeps its cliques and their sizes, until
a rollout replaces it whole.
"""

from collections.abc import Sequence, Set

from gangop.api.podgang import GangClique
from gangop.planning.model.members import PodsByClique
from gangop.planning.model.ranks import World, world_of
from gangop.planning.model.records import StoredGang
from gangop.planning.rollout.history import History


def model_of(history: History, standalone: Sequence[GangClique]) -> Set[str]:
    """The standalone cliques that are one model, in the template or in the pods that they have."""
    versions = filter(None, (history.find(each.name, each.revision) for each in standalone))
    return history.target.model_cliques | {v.template.name for v in versions if v.rank_variables}


def worlds(history: History, gang: StoredGang, pods: PodsByClique) -> set[World]:
    """The gang's reshaped model replicas. One that has yet to start takes the new size at once."""
    spec, recorded = gang.spec, dict[World, list[GangClique]]()
    # What a partition keeps must come back as it was from a suspension or a restart.
    settings = history.target.spec
    lasts = bool(settings.update_strategy.partition)
    if settings.completion or (spec.halt and not lasts):
        return set()
    for clique in spec.cliques:
        recorded.setdefault(world_of(clique), []).append(clique)
    found = {world for world, cliques in recorded.items() if _differs(history, cliques)}
    if not found or lasts or spec.replaces or gang.has_run:
        return found
    own = (pods.get((spec.set_replica, each.group_replica, each.name), ()) for each in spec.cliques)
    started = (p for each in own for _, p in each if p.live and p.attempt >= spec.attempt)
    return found if any(pod.phase != "Pending" for pod in started) else set()


def _differs(history: History, cliques: Sequence[GangClique]) -> bool:
    has = {each.name: each.min_available for each in cliques if each.replicas}
    wanted = history.minimums.get(cliques[0].group, {})
    if has == wanted:
        return False
    if cliques[0].group is None:
        if model_of(history, cliques).isdisjoint(has):
            return False
        # Going idle and waking are a matter of scale, which takes effect at once.
        idle = {each.name for each in cliques if not each.replicas}
        idle |= history.target.cliques.keys() - wanted.keys()
        has, wanted = ({k: n for k, n in each.items() if k not in idle} for each in (has, wanted))
    known = all(history.find(each.name, each.revision) for each in cliques)
    return bool(known and has and wanted) and has != wanted
