"""Who may be preempted, in what order, and together with whom."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import NamedTuple

from gangop.api.podgang import GangClique
from gangop.backends.kueue import QUEUE_LABEL
from gangop.placement.admission import AdmissionRequest
from gangop.placement.preemption import Victim
from gangop.placement.selectors import matches
from gangop.planning.model.connected_groups import linked
from gangop.planning.model.records import CliqueSet, OwnedObject, Pod, StoredGang

# This long after its grace period a terminating pod is stuck, and its capacity is not counted on.
STUCK_AFTER = timedelta(minutes=1)
# The kinds of victim, in the order in which they are taken where priority and number are equal.
_SPARE, _SURPLUS, _FOREIGN_POD, _GROUP_REPLICA, _REPLICA, _QUORUM = range(6)


class _Option(NamedTuple):
    tier: int
    pods: Sequence[Pod]
    budgets: tuple[tuple[str, int], ...] = ()
    """For a group replica, its group and how many replicas that can spare."""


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
    sets: Mapping[str, CliqueSet],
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
        of_set = first.owner_among(sets) if first.slot else None
        parts = _parts(members, gangs.get(_replica(first), ()), of_set) if of_set else ()
        tier = _REPLICA if first.slot else _SPARE if first.spare else _FOREIGN_POD
        options = [*parts, _Option(tier, members)]
        found += (each for each in options if not any(any(quorums_of(pod)) for pod in each.pods))
    # Without one of its pods a quorum is of no use, so it goes whole.
    for together in linked(quorums.values()):
        found.append(_Option(_QUORUM, [pod for replica in together for pod in replicas[replica]]))

    def is_preemptible(pod: Pod) -> bool:
        lower = pod.occupant.priority < request.priority
        return lower and pod.evictable and pod.owner not in request.owners + request.spared

    def cost(victim: _Option) -> tuple[object, ...]:
        tier, members, _ = victim
        youth = -min(pod.created for pod in members).timestamp()
        slot = members[0].slot
        # Among equals, the highest index goes first.
        last = (-slot.replica, -(slot.group_replica or 0), -slot.pod_index) if slot else ()
        return max(pod.occupant.priority for pod in members), tier, youth, last, members[0].name

    def victim(option: _Option) -> Victim:
        members = option.pods
        budgets = option.budgets + tuple(
            (budget.uid, budget.disruptions_allowed)
            for pod in members
            for budget in budgets_in(pod.namespace)
            if pod.node and budget.selector is not None
            if matches(budget.selector, pod.occupant.labels)
        )
        priority = max(pod.occupant.priority for pod in members)
        return Victim(frozenset(pod.uid for pod in members), (priority,), budgets)

    allowed = sorted((each for each in found if all(map(is_preemptible, each.pods))), key=cost)
    return list(dict.fromkeys(map(victim, allowed)))


def _replica(pod: Pod) -> Hashable:
    return (pod.namespace, pod.owner, pod.slot.replica) if pod.slot else pod.uid


def _parts(
    members: Sequence[Pod], gangs: Iterable[StoredGang], owner: CliqueSet
) -> Iterator[_Option]:
    """The surplus pods of one set replica, and the group replicas that can go without the rest."""
    cliques: dict[Hashable, list[Pod]] = {}
    for pod in members:
        cliques.setdefault(pod.slot and pod.slot[:3], []).append(pod)
    groups: dict[str, dict[int | None, _GroupReplica]] = {}
    for gang in gangs:
        for clique in gang.spec.cliques:
            own = cliques.get((gang.spec.set_replica, clique.group_replica, clique.name), [])
            # The minimum is the ranked slots, and whichever pods keep it ready.
            by_slot = sorted(own, key=lambda pod: pod.slot.pod_index if pod.slot else 0)
            needed = by_slot[: clique.minimum] + [p for p in by_slot if p.ready][: clique.minimum]
            kept = {pod.uid for pod in needed}
            yield from (_Option(_SURPLUS, [pod]) for pod in own if pod.uid not in kept)
            if clique.group:
                replicas = groups.setdefault(clique.group, {})
                replicas.setdefault(clique.group_replica, _GroupReplica(gang)).add(clique, own)
    minimums = {g.name: g.min_available for g in owner.spec.template.groups} if owner.parsed else {}
    for name, replicas in groups.items():
        yield from _spare(list(replicas.values()), name, minimums.get(name, 1), owner)


@dataclass(eq=False)
class _GroupReplica:
    gang: StoredGang
    pods: list[Pod] = field(default_factory=list)
    is_placed: bool = True
    is_ready: bool = True

    def add(self, clique: GangClique, pods: Sequence[Pod]) -> None:
        self.pods += pods
        self.is_placed &= len(pods) >= clique.minimum
        self.is_ready &= sum(pod.ready for pod in pods) >= clique.minimum


def _spare(
    replicas: Sequence[_GroupReplica], group: str, minimum: int, owner: CliqueSet
) -> Iterator[_Option]:
    """A replica goes alone while minAvailable others remain. Beyond that the set replica goes.

    The spare ones are a budget, as each is spare only for as long as the others stay.
    """
    counted = {each for each in replicas if each.is_ready}
    if len(counted) < minimum:
        counted = {each for each in replicas if each.is_placed}
    spare = len(counted) - minimum
    for each in (each for each in replicas if each.pods):
        spec = each.gang.spec
        # A run needs all of its base gang, and Kueue has admitted that as one group.
        is_queued = QUEUE_LABEL in each.pods[0].occupant.labels
        if not spec.base_gang and (is_queued or not owner.parsed or owner.spec.completion):
            continue
        if each not in counted:
            yield _Option(_GROUP_REPLICA, each.pods)
        elif spare > 0:
            budget = f"{owner.uid}/{spec.set_replica}/{group}", spare
            yield _Option(_GROUP_REPLICA, each.pods, (budget,))
