"""Who may be preempted, in what order, and together with whom."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from datetime import datetime, timedelta

from gangop.placement.admission import AdmissionRequest
from gangop.placement.preemption import Victim
from gangop.placement.selectors import matches
from gangop.planning.model.connected_groups import linked
from gangop.planning.model.records import OwnedObject, Pod, StoredGang

# This long after its grace period a terminating pod is stuck, and its capacity is not counted on.
STUCK_AFTER = timedelta(minutes=1)
# The kinds of victim, in the order in which they are taken where priority and number are equal.
_SURPLUS, _FOREIGN_POD, _SCALED_GANG, _REPLICA, _QUORUM = range(5)
_Option = tuple[int, Sequence[Pod]]


def takes_capacity(pod: Pod) -> bool:
    """A placeholder only shows the scheduler what the ledger has already."""
    return not (pod.finished or pod.placeholder_of) and (pod.node is not None or not pod.deleting)


def stuck_at(pod: Pod) -> datetime | None:
    return pod.gone_by + STUCK_AFTER if pod.gone_by else None


def is_leaving(pod: Pod, now: datetime) -> bool:
    moment = stuck_at(pod)
    return moment is not None and moment > now


def candidates(
    request: AdmissionRequest,
    staying: Sequence[Pod],
    gangs_of: Callable[[str], Iterable[StoredGang]],
    quorums_of: Callable[[Pod], Iterable[Hashable]],
    budgets_in: Callable[[str], Iterable[OwnedObject]],
) -> list[Victim]:
    """The possible victims, cheapest first, among the pods that have nodes and are to stay."""
    replicas: dict[Hashable, list[Pod]] = {}
    quorums: dict[Hashable, set[Hashable]] = {}
    for pod in staying:
        replicas.setdefault(_replica(pod), []).append(pod)
        for quorum in quorums_of(pod):
            quorums.setdefault(quorum, set()).add(_replica(pod))
    gangs: dict[Hashable, list[StoredGang]] = {}
    for owner in {pod.owner for pod in staying if pod.slot and pod.owner}:
        for gang in gangs_of(owner):
            gangs.setdefault((gang.namespace, owner, gang.spec.set_replica), []).append(gang)

    found: list[_Option] = []
    for members in replicas.values():
        first = members[0]
        parts = _parts(members, gangs.get(_replica(first), ())) if first.slot else ()
        options = [*parts, (_REPLICA if first.slot else _FOREIGN_POD, members)]
        found += (each for each in options if not any(any(quorums_of(pod)) for pod in each[1]))
    # Without one of its pods a quorum is of no use, so it goes whole.
    for together in linked(quorums.values()):
        found.append((_QUORUM, [pod for replica in together for pod in replicas[replica]]))

    def is_preemptible(pod: Pod) -> bool:
        lower = pod.occupant.priority < request.priority
        return lower and pod.evictable and pod.owner not in request.owners + request.spared

    def cost(victim: _Option) -> tuple[object, ...]:
        tier, members = victim
        youth = -min(pod.created for pod in members).timestamp()
        slot = members[0].slot
        # Among equals, the highest index goes first.
        last = (-slot.replica, -(slot.group_replica or 0), -slot.pod_index) if slot else ()
        return max(pod.occupant.priority for pod in members), tier, youth, last, members[0].name

    def victim(members: Sequence[Pod]) -> Victim:
        budgets = tuple(
            (budget.uid, budget.disruptions_allowed)
            for pod in members
            for budget in budgets_in(pod.namespace)
            if pod.node and budget.selector is not None
            if matches(budget.selector, pod.occupant.labels)
        )
        priority = max(pod.occupant.priority for pod in members)
        return Victim(frozenset(pod.uid for pod in members), (priority,), budgets)

    allowed = sorted((each for each in found if all(map(is_preemptible, each[1]))), key=cost)
    return list(dict.fromkeys(victim(members) for _, members in allowed))


def _replica(pod: Pod) -> Hashable:
    return (pod.namespace, pod.owner, pod.slot.replica) if pod.slot else pod.uid


def _parts(members: Sequence[Pod], gangs: Iterable[StoredGang]) -> Iterator[_Option]:
    """The surplus pods and the scaled gangs of one set replica."""
    cliques: dict[Hashable, list[Pod]] = {}
    for pod in members:
        cliques.setdefault(pod.slot and pod.slot[:3], []).append(pod)
    for gang in gangs:
        whole: list[Pod] = []
        for clique in gang.spec.cliques:
            own = cliques.get((gang.spec.set_replica, clique.group_replica, clique.name), [])
            # The minimum is the ranked slots, and whichever pods keep it ready.
            by_slot = sorted(own, key=lambda pod: pod.slot.pod_index if pod.slot else 0)
            needed = by_slot[: clique.minimum] + [p for p in by_slot if p.ready][: clique.minimum]
            kept = {pod.uid for pod in needed}
            yield from ((_SURPLUS, [pod]) for pod in own if pod.uid not in kept)
            whole += own
        if whole and gang.spec.base_gang:  # Only a scaled gang names a base gang.
            yield _SCALED_GANG, whole
