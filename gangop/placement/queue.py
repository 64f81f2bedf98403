"""Hands out room to waiting demands, in order. What it grants is in the room at once."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence, Set
from typing import Protocol

from gangop.placement import explain, preemption, search
from gangop.placement.demands import Demand, Denial, Grant, Key, Verdict
from gangop.placement.needs import Shape
from gangop.placement.preemption import Victim
from gangop.placement.request import Leaf, Placement, Tie
from gangop.placement.room import Room
from gangop.placement.trial import Trial


class Directory(Protocol):
    """What the queue has to ask about pods."""

    def shapes(self, uids: Sequence[str]) -> list[Shape] | None:
        """None if one of the pods has gone."""

    def victims(self, demand: Demand) -> Sequence[Victim]: ...

    def passers(self, demand: Demand) -> frozenset[str]:
        """Pods that were let in while the demand was waiting, and pods that are leaving."""

    def stand_ins(self, demand: Demand) -> frozenset[str]:
        """Occupants that only keep room for this demand."""

    def promise(self, uid: str, node: str | None) -> None: ...

    def unplan(self, demand: Demand) -> None:
        """It has left the queue."""

    def report(self, demand: Demand, error: Exception) -> None: ...


class Queue:
    def __init__(self, room: Room, directory: Directory) -> None:
        self.room = room
        self.demands: dict[Key, Demand] = {}
        self.verdicts: dict[Key, Verdict] = {}
        self.directory = directory
        self._by_owner: dict[str, set[Key]] = {}
        self._grants: dict[Key, Grant] = {}
        self.undecided: set[Key] = set()

    def publish(self, owners: Iterable[str], demands: Sequence[Demand]) -> bool:
        """Replaces all the demands of these owners. Returns whether a waiting one has left."""
        current = {demand.key: demand for demand in demands}
        earlier = {key for owner in owners for key in self._by_owner.get(owner, ())}
        left = False
        for key in earlier - current.keys():
            self.directory.unplan(self.demands[key])
            for owner in self.demands.pop(key).owners:
                self._by_owner[owner].discard(key)
                if not self._by_owner[owner]:
                    del self._by_owner[owner]
            self.undecided.discard(key)
            left |= isinstance(self.verdicts.pop(key, None), Denial)
            if grant := self._grants.pop(key, None):
                for uid in grant.nodes:
                    self.directory.promise(uid, None)
        for key, demand in current.items():
            if self.demands.get(key) != demand and key not in self._grants:
                self.undecided.add(key)
            self.demands[key] = demand
            for owner in demand.owners:
                self._by_owner.setdefault(owner, set()).add(key)
        return left

    def verdicts_of(self, owners: Iterable[str]) -> dict[Key, Verdict]:
        keys = (key for owner in owners for key in self._by_owner.get(owner, ()))
        return {key: self.verdicts[key] for key in keys if key in self.verdicts}

    def round(
        self, *, everyone: bool, reword: bool, settling: bool = False
    ) -> Iterator[tuple[Demand, bool]]:
        """Yields after each demand, with whether its verdict changed.

        Without `everyone`, a denial stands. Without `reword`, its words do. While room is
        `settling`, no demand passes another, as the room for that one may be just about to come.
        """
        turn = _Round(self, self._grants, settling)
        for key in sorted(self.demands.keys() - self._grants.keys(), key=self._rank):
            demand = self.demands.get(key)
            if demand is None:
                continue
            if not all(earlier in self._grants for earlier in demand.after):
                self.undecided.discard(key)
                yield demand, self.verdicts.pop(key, None) is not None
                continue
            before, fresh = self.verdicts.get(key), key in self.undecided
            self.undecided.discard(key)
            verdict = before
            if everyone or fresh or before is None:
                try:
                    verdict = turn.decide(demand, before, reword or fresh)
                except Exception as error:  # One bad set hurts only itself.
                    self.directory.report(demand, error)
                    verdict = self.verdicts[key] = Denial("could not be placed: see gangop's log")
                    yield demand, verdict != before
                    continue
            if isinstance(verdict, Grant):
                self._grants[key] = verdict
                turn.granted(verdict)
                for uid, node in verdict.nodes.items():
                    self.directory.promise(uid, node)
            elif not demand.surplus:
                turn.pass_over(demand)
            if verdict:
                self.verdicts[key] = verdict
            yield demand, verdict != before

    def _rank(self, key: Key) -> tuple[object, ...]:
        """A demand never goes before one that it must follow."""
        demand = self.demands[key]
        earlier = (self._rank(each) for each in demand.after if each in self.demands)
        return max([(demand.rank, 0), *((rank[0], 1) for rank in earlier)])


class _Round:
    def __init__(self, queue: Queue, grants: dict[Key, Grant], settling: bool) -> None:
        self._settling, self._paused = settling, False
        self._room, self._directory = queue.room, queue.directory
        self._passed_over: list[Demand] = []
        self._kept: set[str] = set()
        self._considered: set[Hashable] = set()
        # Demands that are alike get one answer, until a grant changes the room.
        self._denials: dict[Hashable, Denial | None] = {}
        self._domains: dict[Hashable, str] = {}
        self._families: dict[Hashable, set[str]] = {}
        for grant in grants.values():
            self.granted(grant)

    def granted(self, grant: Grant) -> None:
        self._denials.clear()
        for tie, (family, value) in grant.domains.items():
            self._domains[tie] = value
            if family:
                self._families.setdefault(family, set()).add(value)

    def pass_over(self, demand: Demand) -> None:
        self._passed_over.append(demand)
        self._paused = self._settling

    def decide(self, demand: Demand, standing: Verdict | None, reword: bool) -> Verdict | None:
        if (request := self._request(demand)) is None:
            return None
        leaves, pods = request
        own = self._directory.stand_ins(demand)
        likeness = (
            own,
            _likeness(leaves),
            demand.priority,
            demand.preempts,
            demand.refill,
            demand.surplus,
            demand.whole,
        )
        if likeness not in self._denials:
            if grant := self._grant(demand, leaves, pods):
                return standing if self._paused and not demand.refill else grant
            self._denials[likeness] = None
        if self._fits_unaligned(demand, leaves):
            return Denial("fits only without its preferred alignment", fits_unaligned=True)
        if standing and not reword:
            return standing
        if (denial := self._denials[likeness]) is None:
            barred = set() if demand.refill else self._kept
            denial = explain.shortage(Trial(self._room, own, barred), leaves)
            self._denials[likeness] = denial
        return denial

    def _fits_unaligned(self, demand: Demand, leaves: list[Leaf]) -> bool:
        relaxed, barred = list(map(_unaligned, leaves)), set() if demand.refill else self._kept
        return relaxed != leaves and self._find(demand, relaxed, barred) is not None

    def _grant(self, demand: Demand, leaves: list[Leaf], pods: list[list[str]]) -> Grant | None:
        found = self._find(demand, leaves, frozenset())
        if found and not demand.refill and (kept := self._keep_room()):
            found = self._find(demand, leaves, kept)
        if found is None:
            return None
        placement, victims = found
        homes = dict(pair for party in demand.parties for pair in party.homes)
        families = {tie.id: tie.family for leaf in leaves for tie in leaf.ties}
        return Grant(
            dict(
                pair
                for uids, nodes in zip(pods, placement.nodes, strict=False)
                for pair in _paired(uids, nodes, homes)
            ),
            {tie: (families[tie], value) for tie, value in placement.domains.items()},
            all(self._room.is_modelled(leaf.shape) for leaf in leaves),
            victims,
        )

    def _find(
        self, demand: Demand, leaves: list[Leaf], barred: Set[str]
    ) -> tuple[Placement, frozenset[str]] | None:
        own = self._directory.stand_ins(demand)
        shunned = frozenset(node for entry in demand.avoid for node in self._named_by(entry))
        leaves = [leaf._replace(shunned=shunned) for leaf in leaves]
        for off_limits in [barred | shunned, barred] if shunned else [barred]:
            trial = Trial(self._room, own, off_limits)
            divisible = demand.surplus and not demand.whole
            if placement := (_as_many_as_fit if divisible else search.place)(trial, leaves):
                return placement, frozenset()
        relaxed = list(map(_unaligned, leaves))
        if relaxed != leaves and search.place(Trial(self._room, own, barred), relaxed):
            return None  # A mere preference is no reason to preempt.
        lowest = min(self._room.priorities, default=demand.priority)
        # A victim's device goes back to its pool only when the driver sees fit.
        pooled = any(self._room.catalog.draws_on_a_pool(leaf.shape.footprint) for leaf in leaves)
        if demand.surplus or pooled or not demand.preempts or lowest >= demand.priority:
            return None
        return preemption.make_room(self._room, leaves, self._directory.victims(demand), barred)

    def _named_by(self, entry: str) -> Sequence[str]:
        label, is_domain, value = entry.partition("=")
        return self._room.domains(label).get(value, ()) if is_domain else [entry]

    def _keep_room(self) -> set[str]:
        """Keeps nodes for each earlier demand that would fit but for its passers.

        One that would not fit even then keeps nothing, as those nodes would only stand idle.
        """
        while self._passed_over:
            demand = self._passed_over.pop(0)
            request = self._request(demand)
            if request is None or (likeness := _likeness(request[0])) in self._considered:
                continue
            self._considered.add(likeness)
            if passers := self._directory.passers(demand):
                placement = search.place(Trial(self._room, passers, self._kept), request[0])
                if placement:
                    self._kept.update(node for nodes in placement.nodes for node in nodes)
        return self._kept

    def _request(self, demand: Demand) -> tuple[list[Leaf], list[list[str]]] | None:
        shapes = self._directory.shapes([uid for party in demand.parties for uid in party.pods])
        if shapes is None:
            return None
        remaining, leaves, pods = iter(shapes), list[Leaf](), list[list[str]]()
        for party in demand.parties:
            alike: dict[Shape, list[str]] = {}
            for uid in party.pods:
                alike.setdefault(next(remaining), []).append(uid)
            ties = tuple(map(self._settled, party.ties))
            homes = dict(party.homes)
            for shape, uids in alike.items():
                own = tuple(homes[uid] for uid in uids if uid in homes)
                leaves.append(Leaf(shape, len(uids), ties, party.role, own))
            pods += alike.values()
        return leaves, pods

    def _settled(self, tie: Tie) -> Tie:
        """With what grants have decided that is not on a PodGang yet."""
        return tie._replace(
            value=tie.value or self._domains.get(tie.id),
            taken=tie.taken.union(self._families.get(tie.family, ())),
        )


def _unaligned(leaf: Leaf) -> Leaf:
    footprint = leaf.shape.footprint
    if not (footprint.pairing and footprint.pairing.soft):
        return leaf
    relaxed = footprint._replace(pairing=footprint.pairing._replace(aligned=None))
    return leaf._replace(shape=leaf.shape._replace(footprint=relaxed))


def _paired(
    uids: Sequence[str], nodes: Sequence[str], homes: Mapping[str, str]
) -> Iterator[tuple[str, str]]:
    """A pod whose home is among the nodes gets that one."""
    left, homeless = Counter(nodes), []
    for uid in uids:
        if left[home := homes.get(uid, "")]:
            left[home] -= 1
            yield uid, home
        else:
            homeless.append(uid)
    yield from zip(homeless, left.elements() if homes else nodes, strict=False)


def _likeness(leaves: Sequence[Leaf]) -> Hashable:
    numbers: dict[Hashable, int] = {None: 0}

    def anonymous(tie: Tie) -> Tie:
        own, family = (numbers.setdefault(each, len(numbers)) for each in (tie.id, tie.family))
        return tie._replace(id=own, family=family, hopes=())

    return tuple((leaf.shape, leaf.size, tuple(map(anonymous, leaf.ties))) for leaf in leaves)


def _as_many_as_fit(trial: Trial, leaves: Sequence[Leaf]) -> Placement | None:
    """For the first leaf. The rest come again as a new demand."""
    size = min(leaves[0].size, sum(trial.capacities(leaves[0].shape).values()))
    while size:
        if placement := search.place(trial, [leaves[0]._replace(size=size)]):
            return placement
        size //= 2
    return None
