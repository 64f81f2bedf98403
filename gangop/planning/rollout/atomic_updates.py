"""What a rollout cannot replace bit by bit, as the old pods and the new could not work together."""

from collections import Counter
from collections.abc import Iterable

from gangop.api.podgang import Cause, Halt
from gangop.planning.model import compute_domains
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.model.workload import Clique, Gang, Parts, Replica
from gangop.planning.rollout import reshaping, rollout_units
from gangop.planning.rollout.history import History
from gangop.planning.rollout.rollout_units import RolloutUnit
from gangop.planning.spec import domain_scopes
from gangop.planning.spec.parsed_spec import ParsedClique


def unit_of(replica: Replica, history: History, is_extra: bool) -> RolloutUnit:
    """A set replica as one unit. Its parts are the outdated cliques that must go all at once."""
    spec, standalone = history.target.spec, rollout_units.standalone_of(replica)
    base = [(g, clique) for g in replica.gangs if not g.spec.base_gang for clique in g.cliques]
    outdated = [each for each in replica.worlds.values() if rollout_units.whole(each).outdated]
    changed = [part for each in outdated for part in each]
    in_model = reshaping.model_of(history, [clique.spec for _, clique in standalone])
    model = [part for part in standalone if part[1].spec.name in in_model]
    parts: Parts = []
    if spec.update_strategy.type == "OnDelete":
        pass
    elif any(_shares_a_queue(gang, clique, history) for gang, clique in changed):
        parts = list(dict.fromkeys([*base, *changed]))
    elif standalone in outdated and history.reshapes([clique.spec for _, clique in standalone]):
        parts = changed if spec.update_strategy.type == "Coherent" else standalone
    elif rollout_units.whole(model).outdated and not _has_unready_canary(model):
        parts = changed if spec.update_strategy.type == "Coherent" else model
    ready = replica.available and not rollout_units.whole(standalone).moving
    if not parts and (is_extra or any(c.is_handed_over for _, c in base)):
        # It can stand in for another replica only once all its pods that have capacity are ready.
        ready &= not any(map(_is_filling, replica.gangs))
    moving = not (ready or parts) and rollout_units.whole(model).moving
    ended = any(gang.spec.halt == Halt.SUCCEEDED for gang, _ in base)
    absent = ended or (not ready and rollout_units.whole(base or changed).absent)
    return RolloutUnit(parts, None, ready, outdated=bool(parts), moving=moving, absent=absent)


def _has_unready_canary(model: Parts) -> bool:
    """Whether a rollout that began pod by pod is stuck. The rest of the model must not follow."""
    slots = [(c, index) for _, c in model for index in c.spec.indices]
    taken = [(c, k) for c, k in slots if (each := c.handover(k)) and each.cause != Cause.RESTART]
    new = (c.pods.get(k) for c, k in taken if not c.is_outdated(k))
    return len(taken) < len(slots) and not all(pod and pod.ready for pod in new)


def _is_filling(gang: Gang) -> bool:
    """Whether pods have yet to become ready. If it lacks capacity, only bound ones count."""
    full = rollout_units.lacks_capacity(gang)
    expected = ((c, c.scheduled if full else c.spec.replicas) for c in gang.cliques)
    return any(clique.ready + len(clique.finished) < count for clique, count in expected)


def _shares_a_queue(gang: Gang, clique: Clique, history: History) -> bool:
    """Whether its new pods could not join the old ones, in Kueue, a scheduler or a domain."""
    queued = gang.spec.base_gang is None and any(backend.gates for backend in gang.backends)
    before = history.find(clique.spec.name, clique.spec.revision)
    if not (before and (after := history.target.cliques.get(clique.spec.name))):
        return queued
    scopes = {domain_scopes.scope_of(each.template) for each in (before, after)}
    return queued or before.scheduler != after.scheduler or len(scopes) > 1


def is_reshaped(world: Parts, history: History) -> bool:
    cliques = [clique for _, clique in world]
    return any(c.is_reshaped for c in cliques) or history.reshapes([c.spec for c in cliques])


def quorum_resized(snapshot: Snapshot, unit: RolloutUnit, history: History) -> str | None:
    """A blocking ComputeDomain that would have other pods than its size, were the unit replaced."""
    reshaped = [(gang, clique) for gang, clique in unit.parts if clique.is_reshaped]
    if not reshaped:
        return None
    gang, group = reshaped[0][0], reshaped[0][1].spec.group
    world = [clique for _, clique in reshaped if clique.spec.group == group]
    old = [(history.clique(c.spec.name, c.spec.revision), c.spec.replicas) for c in world]
    wanted = (history.target.cliques[name] for name in history.minimums.get(group, ()))
    new = [(parsed, parsed.template.spec.replicas) for parsed in wanted]
    managed = next((clique.domain for clique in world if clique.domain), None)
    before, after = (_claimants(each, managed) for each in (old, new))
    for template, count in before.items():
        domain = snapshot.domains.get(template)
        if domain and count != after[template]:
            # A managed domain that has only this unit's pods is made again with them.
            is_own = template == managed and count >= domain.num_nodes
            if not is_own and compute_domains.is_quorum(domain, gang.owner, snapshot.config):
                return domain.name
    return None


def _claimants(cliques: Iterable[tuple[ParsedClique, int]], managed: str | None) -> Counter[str]:
    """By claim template, how many pods of these cliques, each with its size, claim it."""
    found = Counter[str]()
    for parsed, size in cliques:
        own = [managed] if managed and domain_scopes.scope_of(parsed.template) else []
        found.update(dict.fromkeys((*parsed.claim_templates, *own), size))
    return found


def quorum_entered(snapshot: Snapshot, unit: RolloutUnit, history: History) -> str | None:
    """A blocking ComputeDomain that the unit's new pods claim, and its old ones do not."""
    for gang, clique in unit.parts:
        held = {name for pod in clique.pods.values() for name in pod.claim_templates}
        after = history.target.cliques.get(clique.spec.name)
        for name in set(after.claim_templates if after else ()) - held:
            domain = snapshot.domains.get(name)
            blocking = compute_domains.is_quorum(domain, gang.owner, snapshot.config)
            if clique.pods and domain and blocking:
                return domain.name
    return None
