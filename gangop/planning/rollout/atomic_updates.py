"""What a rollout cannot replace bit by bit, as the old pods and the new could not work together."""

from gangop.api.podgang import Halt
from gangop.planning.model import compute_domains
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.model.workload import Clique, Gang, Parts, Replica
from gangop.planning.rollout import rollout_units
from gangop.planning.rollout.history import History
from gangop.planning.rollout.rollout_units import RolloutUnit
from gangop.planning.spec import domain_scopes


def unit_of(replica: Replica, history: History) -> RolloutUnit:
    """A set replica as one unit. Its parts are the outdated cliques that must go all at once."""
    spec, standalone = history.target.spec, rollout_units.standalone_of(replica)
    base = [(g, clique) for g in replica.gangs if not g.spec.base_gang for clique in g.cliques]
    outdated = [each for each in replica.worlds.values() if rollout_units.whole(each).outdated]
    changed = [part for each in outdated for part in each]
    parts: Parts = []
    if spec.update_strategy.type == "OnDelete":
        pass
    elif any(_shares_a_queue(gang, clique, history) for gang, clique in changed):
        parts = list(dict.fromkeys([*base, *changed]))
    elif standalone in outdated and (spec.restarts_whole or is_reshaped(standalone, history)):
        parts = changed if spec.update_strategy.type == "Coherent" else standalone
    ready = replica.available and not rollout_units.whole(standalone).moving
    if not parts and (replica.index >= spec.replicas or any(c.is_handed_over for _, c in base)):
        # It can stand in for another replica only once all its pods that have capacity are ready.
        ready &= not any(map(_is_filling, replica.gangs))
    ended = any(gang.spec.halt == Halt.SUCCEEDED for gang, _ in base)
    absent = ended or (not ready and rollout_units.whole(base).absent)
    return RolloutUnit(parts, None, ready, outdated=bool(parts), absent=absent)


def _is_filling(gang: Gang) -> bool:
    """Whether pods have yet to become ready. If it lacks capacity, only bound ones count."""
    full = rollout_units.lacks_capacity(gang)
    expected = ((c, c.scheduled if full else c.spec.replicas) for c in gang.cliques)
    return any(clique.ready + len(clique.finished) < count for clique, count in expected)


def _shares_a_queue(gang: Gang, clique: Clique, history: History) -> bool:
    """Whether its new pods could not join the old ones, in Kueue, a scheduler or a domain."""
    queued = gang.spec.base_gang is None and any(backend.gates for backend in gang.backends)
    before = history.clique(clique.spec.name, clique.spec.revision)
    after = history.target.cliques[clique.spec.name]
    scopes = {domain_scopes.scope_of(each.template) for each in (before, after)}
    return queued or before.scheduler != after.scheduler or len(scopes) > 1


def is_reshaped(world: Parts, history: History) -> bool:
    return history.reshapes([clique.spec for _, clique in world])


def quorum_entered(snapshot: Snapshot, unit: RolloutUnit, history: History) -> str | None:
    """A blocking ComputeDomain that the unit's new pods claim, and its old ones do not."""
    for gang, clique in unit.parts:
        held = {name for pod in clique.pods.values() for name in pod.claim_templates}
        for name in set(history.target.cliques[clique.spec.name].claim_templates) - held:
            domain = snapshot.domains.get(name)
            blocking = compute_domains.is_quorum(domain, gang.owner, snapshot.config)
            if clique.pods and domain and blocking:
                return domain.name
    return None
