"""Gives pods up on purpose. Each way is only a change to the gang's spec.

A later pass finds the pods left out, deletes them, and creates their successors once they are gone.
"""

from collections.abc import Iterable, Iterator, Mapping, Set
from datetime import datetime, timedelta

from gangop.api.podgang import Cause, GangClique, Handover
from gangop.api.units import parse_duration
from gangop.planning.model.admission_groups import PodBatch
from gangop.planning.model.records import CliqueSet, Pod
from gangop.planning.model.workload import Clique, Gang

DEFAULT_TERMINATION_WAIT = "1m"
# A PodGang holds about 1.5 MB, so it records this many pods' nodes. The others are placed afresh.
MOST_HOMES = 2000


def restart(
    gang: Gang,
    cause: Cause | None,
    now: datetime,
    whole_replica: bool = False,
    bad_nodes: Set[str] = frozenset(),
) -> Gang:
    """Begins a new attempt. With a cause, the gang keeps its nodes and its place in the queue."""
    budget, cliques = MOST_HOMES, []
    for clique, spec in zip(gang.cliques, gang.spec.cliques, strict=True):
        given: dict[str, Handover] = {}
        # A gang that has just lost its last pod no longer counts as started.
        left_nodes = cause == Cause.RESTART and any(pod.node for _, pod in clique.former)
        if cause and (gang.started or spec.handovers or left_nodes):
            indices = spec.indices[: max(budget, 1)]
            given = {str(k): _handover(clique, k, cause, bad_nodes, None) for k in indices}
            budget -= len(given)
        changes = {"handovers": given or None, "finished": None, "wave": None}
        cliques.append(spec.model_copy(update=changes))
    epoch = (gang.spec.epoch or 0) + 1 if whole_replica else gang.spec.epoch
    attempt = {"attempt": gang.spec.attempt + 1, "attempt_started_at": now, "epoch": epoch}
    replaces = gang.is_replacement and not whole_replica
    return gang.amended(**attempt, cliques=cliques, unaligned=None, replaces=replaces or None)


def take_back(gang: Gang, now: datetime, whole_replica: bool = False) -> Gang:
    """Begins a new attempt that is placed afresh, unless a rollout has taken some of its pods."""
    # With a cause it keeps its handovers, so its pods still count against a rollout's budget.
    cause = Cause.RESTART if any(map(rolling, gang.cliques)) else None
    return restart(gang, cause, now, whole_replica and not cause)


def renew(
    gang: Gang,
    taken: Mapping[Clique, Iterable[int] | None],
    cause: Cause,
    now: datetime,
    bad_nodes: Set[str] = frozenset(),
) -> Gang:
    """Gives up some slots of each clique, or with None all, which then start again as one wave."""
    chosen = {c: set(c.spec.indices if ks is None else ks) for c, ks in taken.items()}
    released = ((c, index) for c in gang.cliques for index, pod in c.pods.items() if not pod.gated)
    begun = gang.started or (gang.milestones.admitted and any(ks is None for ks in taken.values()))
    # If no released pod and no finished rank would be left, the whole gang starts again.
    if begun and all(index in chosen.get(clique, ()) for clique, index in released):
        untouched = (c for c in gang.cliques if c.finished and taken.get(c, ()) is not None)
        if not any(untouched):
            return restart(gang, cause, now, bad_nodes=bad_nodes)
    for clique, indices in chosen.items():
        given = dict(gang.spec.cliques[gang.cliques.index(clique)].handovers or {})
        for index in sorted(indices):
            pod = clique.pods.get(index)
            ended = (p for k, p in clique.former if k == index and p.has_ended)
            pod = pod or next((each for each in ended if not each.deleting), None)
            had_pods = taken[clique] is None and (pod or gang.has_been_scheduled(clique))
            if clique.started or str(index) in given or had_pods or (pod and pod.has_ended):
                handover = _handover(clique, index, cause, bad_nodes, pod)
                if len(given) >= MOST_HOMES:
                    handover = handover.model_copy(update={"node": None})
                given[str(index)] = handover
        whole = {"wave": None, "finished": None} if taken[clique] is None else {}
        gang = amend_clique(gang, clique, handovers=given or None, **whole)
    return gang


def amend_clique(gang: Gang, clique: Clique, **changes: object) -> Gang:
    cliques, position = list(gang.spec.cliques), gang.cliques.index(clique)
    cliques[position] = cliques[position].model_copy(update=changes)
    return gang.amended(cliques=cliques)


def _handover(
    clique: Clique, index: int, cause: Cause, bad_nodes: Set[str], given_up: Pod | None
) -> Handover:
    pod, before = clique.pods.get(index), clique.handover(index)
    node = (pod.node if pod else None) or (before.node if before else None)
    if node is None and not pod:
        node = next((each.node for k, each in clique.former if k == index and each.node), None)
    return Handover(
        # A unit that a rollout took stays on its budget, whatever happens to it next.
        cause=Cause.ROLLOUT if before and before.cause == Cause.ROLLOUT else cause,
        pod=given_up.uid if given_up else before.pod if before else None,
        node=None if node in bad_nodes else node,
    )


def outstanding(spec: GangClique, members: Mapping[int, Pod]) -> dict[str, Handover] | None:
    """The handovers still open. None ends until the minimum is ready, which saves many writes."""
    if not spec.handovers:
        return None
    served = {k for k, pod in members.items() if pod.ready} | set(spec.finished or ())
    over = served if len(served) >= spec.minimum else set()
    kept = set(spec.indices) - over
    return {k: each for k, each in spec.handovers.items() if int(k) in kept} or None


def rolling(clique: Clique) -> int:
    """How many slots a rollout has taken, whose successors are not ready."""
    taken = (k for k, each in (clique.spec.handovers or {}).items() if each.cause == Cause.ROLLOUT)
    return sum(not (pod and pod.ready) for pod in map(clique.pods.get, map(int, taken)))


def _patience(owner: CliqueSet) -> timedelta:
    return parse_duration(owner.spec.recovery.termination_wait or DEFAULT_TERMINATION_WAIT)


def given_up_at(owner: CliqueSet, pod: Pod) -> datetime | None:
    """When a terminating pod is no longer waited for."""
    return pod.gone_by + _patience(owner) if pod.gone_by else None


def awaited(batch: PodBatch, now: datetime) -> Iterator[tuple[Pod, datetime]]:
    """Pods that were given up and may still be running, with when they are no longer awaited."""
    gang = batch.gang
    wait = _patience(gang.owner)
    slots = set(batch.slots)
    homes = {slot.home for slot in slots if slot.has_moved} if gang.spares else ()
    for spare in (each for each in gang.spares if each.node in homes and not each.finished):
        if (moment := (spare.gone_by or now) + wait) > now:
            yield spare, moment
    for clique in dict.fromkeys(slot.clique for slot in batch.slots):
        for index, pod in clique.former:
            earlier = pod.attempt < gang.spec.attempt and not gang.started
            given_up = earlier or ((clique, index) in slots and clique.handover(index))
            # Before a move, a pod that was lost had been replaced without a wait already.
            if (handover := clique.handover(index)) and handover.moved:
                given_up = given_up and pod.uid == handover.pod
            moment = (pod.gone_by or now) + wait
            may_run = pod.node and not pod.finished and pod.node not in gang.unreachable
            if given_up and may_run and moment > now:
                yield pod, moment
