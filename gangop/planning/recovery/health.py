"""Tracks whether each clique has ever had its minimum ready, and since when it has lacked it.

Only a clique that was once healthy can be in breach. Until then, and while a replacement loads,
the startupTimeout applies instead.
"""

from datetime import datetime

from gangop.api.podgang import Cause, Health
from gangop.planning.model import handovers
from gangop.planning.model.ranks import world_of
from gangop.planning.model.records import Pod
from gangop.planning.model.workload import Clique, Gang, Replica


def assess(gang: Gang, replica: Replica, now: datetime) -> dict[str, Health]:
    stored = _stored(gang)
    active = [] if gang.spec.halt else [c for c in gang.cliques if c.spec.wave]
    short = [clique for clique in active if not clique.minimum_ready]
    # A first start is proven as a whole, unless the set replica serves without the rest of it.
    unready, behind = {c.wave for c in short}, {world_of(c.spec) for c in short}
    is_past_start = bool(short) and (gang.spec.replaces or replica.available)
    unbound = {clique.wave for clique in active if not clique.minimum_scheduled}
    restarting = set(filter(gang.cannot_rejoin, active))
    assembling = {c.wave for c in active if restarting and any(map(is_slow, ranked(c).values()))}
    result = {}
    for clique in active:
        before, watched = stored.get(clique.key) or Health(wave=clique.wave), clique in restarting
        alone = (is_past_start or clique.wave > 0) and not gang.owner.spec.completion
        serves = alone and world_of(clique.spec) not in behind
        if clique.wave not in unready or serves or (before.proven_pods and clique.minimum_ready):
            after = Health(wave=clique.wave, proven_pods=clique.spec.minimum)
        elif before.proven_pods:
            after = _of_proven(clique, before, now)
        else:
            after = _of_unproven(gang, clique, before, clique.wave not in unbound, now)
        members = before.members if watched else None
        if watched and members is None and (serves or clique.wave not in assembling):
            members = {str(k): fingerprint(pod) for k, pod in ranked(clique).items() if pod}
        lagging = before.lagging_since or now if after.proven_pods and laggards(clique) else None
        after = after.model_copy(update={"members": members, "lagging_since": lagging})
        if after != Health(wave=clique.wave):
            result[clique.key] = after
    return result


def _stored(gang: Gang) -> dict[str, Health]:
    """The stored health, if it is about the current attempt and the clique's current wave."""
    stored = gang.stored
    if not (stored and stored.status and stored.status.attempt == gang.spec.attempt):
        return {}
    known = ((clique, stored.health.get(clique.key)) for clique in gang.cliques)
    return {clique.key: each for clique, each in known if each and each.wave == clique.wave}


def _of_proven(clique: Clique, before: Health, now: datetime) -> Health:
    """A clique owes only as many pods as it has had ready, less those that a rollout has taken."""
    proven = min(before.proven_pods or 0, clique.spec.minimum)
    owed = proven - len(clique.finished) - handovers.rolling(clique) - clique.ready
    loading = (clique.handover(k) for k, pod in clique.pods.items() if pod.starting)
    starting = sum(not (each and each.cause == Cause.ROLLOUT) for each in loading)
    if owed <= 0:
        return Health(wave=clique.wave, proven_pods=proven)
    if starting >= owed:
        since = before.starting_since or now
        return Health(wave=clique.wave, proven_pods=proven, starting_since=since)
    return before.model_copy(update={"breached_since": before.breached_since or now})


def _of_unproven(gang: Gang, clique: Clique, before: Health, bound: bool, now: datetime) -> Health:
    if bound or before.starting_since:
        return Health(wave=clique.wave, starting_since=before.starting_since or now)
    # Part of a gang that has run was restarted and finds no capacity, while the rest holds nodes.
    causes = {each.cause for each in (clique.spec.handovers or {}).values()}
    if gang.milestones.running and causes and Cause.ROLLOUT not in causes:
        return Health(wave=clique.wave, breached_since=before.breached_since or now)
    return Health(wave=clique.wave)


def laggards(clique: Clique) -> dict[int, Pod]:
    """Bound pods that have never been ready, or that a rollout has put in and are not."""
    if clique.ready == clique.scheduled:
        return {}
    mixed = clique.updated < len(clique.pods)
    return {
        index: pod
        for index, pod in clique.pods.items()
        if pod.node and not pod.ready and (pod.trouble or not pod.at_start_barrier)
        if pod.starting or clique.handover(index) or (mixed and pod.revision == clique.target)
    }


def ranked(clique: Clique) -> dict[int, Pod | None]:
    """The slots that have a rank and have not finished, each with its pod if it has one."""
    count = clique.spec.ranks.count if clique.spec.ranks else clique.spec.minimum
    indices = (k for k in clique.spec.indices[:count] if k < count and k not in clique.finished)
    return {index: clique.pods.get(index) for index in indices}


def is_slow(pod: Pod | None) -> bool:
    """Whether it has yet to run anything that could fail. Peers may time out meanwhile."""
    return pod is None or (pod.phase == "Pending" and not pod.restarts)


def fingerprint(pod: Pod) -> str:
    return f"{pod.uid}/{pod.restarts}"
