"""Lays a request's fractions onto GPUs that are held, and groups the rest for new ones."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction

from gangop.api.reservation import MOST_SHARES
from gangop.placement import explain, fit, search
from gangop.placement.demands import Party
from gangop.placement.needs import DeviceNeed, Shape
from gangop.placement.nodes import OWN_NAME
from gangop.placement.request import Leaf, Tie
from gangop.placement.trial import Trial
from gangop.planning.reservations.binning import Binner, MayShare, kind
from gangop.planning.reservations.ledger import Ledger
from gangop.planning.reservations.records import Request, Want
from gangop.planning.reservations.steps import View

MOST_TRIES = 8


@dataclass
class Packing:
    seated: list[tuple[Want, Ledger, Fraction]] = field(default_factory=list)
    bins: list[list[Want]] = field(default_factory=list)
    """The fractions that would share each new GPU."""
    domains: dict[Hashable, str] = field(default_factory=dict)
    """For each required tie, where the seated fractions have put it."""


def on_node(ledger: Ledger) -> Tie:
    assert ledger.spec.gpu
    return Tie(ledger.spec.gpu.node, "host", OWN_NAME, value=ledger.spec.gpu.node)


def parties(request: Request, packing: Packing, holder_uids: Sequence[str]) -> Iterator[Party]:
    """The request's pods and its new holders, each fraction tied to the node of its GPU."""
    hosts = {want.pod.uid: on_node(ledger) for want, ledger, _ in packing.seated}
    for wants, uid in zip(packing.bins, holder_uids, strict=True):
        host = Tie(uid, "host", OWN_NAME)
        hosts |= {want.pod.uid: host for want in wants}
        yield Party("holder", (uid,), (*wants[0].ties, host))
    for party in request.demand.parties:
        grouped: dict[Tie | None, list[str]] = {}
        for uid in party.pods:
            grouped.setdefault(hosts.get(uid), []).append(uid)
        for tie, uids in grouped.items():
            yield party._replace(pods=tuple(uids), ties=(*party.ties, *filter(None, [tie])))


class Packer:
    def __init__(self, view: View, request: Request, shapes: Mapping[str, Shape]) -> None:
        self._view, self._request, self._shapes = view, request, shapes
        earlier = view.asked.get(request.key)
        # Room that is promised to the request itself is its own to use.
        self._own = {*(earlier.key if earlier else ()), *view.stand_ins(request.demand)}
        self.binner = Binner(view, shapes, self._trial)

    def pack(self, ledgers: Sequence[Ledger], regroup: bool) -> Packing:
        """The first way that fits now, or else the best one to wait for."""
        avoid, best = self._request.demand.avoid, self._pack(ledgers, self.binner.could_share)
        if any(each.spec.gpu and each.spec.gpu.node in avoid for _, each, _ in best.seated):
            others = [each for each in ledgers if each.spec.gpu and each.spec.gpu.node not in avoid]
            if self._fits(elsewhere := self._pack(others, self.binner.could_share)):
                return elsewhere
        if len(self._request.demand.key) == 1:
            return best
        if best.seated and best.bins:  # As its holders were grouped for an even spread.
            even = self._pack(ledgers, self.binner.could_share, evenly=True)
            best = best if even.bins else even
        return next(filter(self._fits, self._ways(best, ledgers, regroup)), best)

    def _ways(self, way: Packing, ledgers: Sequence[Ledger], regroup: bool) -> Iterator[Packing]:
        """The fullest GPUs may lie in a domain that has no room for the rest of the gang."""
        for tries in range(MOST_TRIES, 0, -1):
            yield way
            if regroup and any(len(each) > 1 for each in way.bins):
                yield self._pack(ledgers, self.binner.can_share_now)
                yield self._pack(ledgers, lambda wants: False)
            if not (failed := {ledger for _, ledger, _ in way.seated}):
                return
            ledgers = [each for each in ledgers if each not in failed and tries > 2]
            way = self._pack(ledgers, self.binner.could_share)

    def lack_of_others(self) -> str | None:
        """Why the gang's other pods could not start, even with its GPUs and by preemption."""
        demand, room = self._request.demand, self._view.room
        fractions = {want.pod.uid for want in self._request.wants}
        leaves = self._leaves((p for p in demand.parties if p.pods[0] not in fractions), {})
        lower = (uid for uid in room.homes if room.occupant(uid).priority < demand.priority)
        trial = Trial(room, self._own.union(lower if leaves and demand.preempts else ()))
        return (
            explain.shortage(trial, leaves).shortage
            if leaves and not search.place(trial, leaves)
            else None
        )

    def lack_of_its_own(self, wants: Sequence[Want]) -> str | None:
        """What the cluster lacks for these fractions and a new GPU, as gangop sees it."""
        host = (Tie("holder", "host", OWN_NAME),)
        leaves = [Leaf(self._shapes[want.pod.uid], 1, host) for want in wants]
        leaves.append(Leaf(self.binner.holder(wants), 1, host))
        trial = self._trial()
        return None if search.place(trial, leaves) else explain.shortage(trial, leaves).shortage

    def reach(self) -> Counter[tuple[str, str]]:
        """By class and node, the GPUs that its fractions could ever be on."""
        room, found = self._view.room, Counter[tuple[str, str]]()
        for name, shape in {(kind(w)[0], self._shapes[w.pod.uid]) for w in self._request.wants}:
            for node, state in room.nodes.items():
                options = room.catalog.options(DeviceNeed(name, (), 1), state)
                if options and not fit.exclusion(shape.wishes, state.node):
                    found[name, node] = len(options)
        return found

    def _trial(self) -> Trial:
        return Trial(self._view.room, self._own)

    def _pack(
        self, ledgers: Sequence[Ledger], may_share: MayShare, evenly: bool = False
    ) -> Packing:
        packing, trial, avoid = Packing(), self._trial(), self._request.demand.avoid
        load = {each: each.used + sum(each.pencilled) for each in ledgers}
        count = {each: len(each.shares) + len(each.pencilled) for each in ledgers}
        families, rest = dict[Hashable, set[str]](), list[Want]()

        def merit(ledger: Ledger) -> tuple[object, ...]:
            assert ledger.spec.gpu
            fullness = load[ledger] if evenly else -load[ledger]
            return ledger.spec.gpu.node in avoid, fullness, ledger.spec.gpu.since, ledger.name

        for want in sorted(self._request.wants, key=lambda want: -self.binner.size(want)):
            shape = self._shapes[want.pod.uid]
            for ledger in sorted((each for each in load if load[each] < 1), key=merit):
                gpu, spec = ledger.spec.gpu, ledger.spec
                assert gpu
                part = want.share.of(gpu.memory)
                if (
                    part is not None
                    and load[ledger] + part <= 1
                    and count[ledger] < MOST_SHARES
                    and (spec.device_class_name, spec.priority) == kind(want)
                    and gpu.node in trial.room.nodes
                    and trial.capacity(shape, gpu.node)
                    and _settle(want, trial.state(gpu.node).node.labels, packing, families)
                ):
                    trial.place(shape, [gpu.node])
                    load[ledger], count[ledger] = load[ledger] + part, count[ledger] + 1
                    packing.seated.append((want, ledger, part))
                    break
            else:
                rest.append(want)
        packing.bins = self.binner.group(rest, may_share)
        return packing

    def _fits(self, packing: Packing) -> bool:
        new = {f"holder-{k}": self.binner.holder(wants) for k, wants in enumerate(packing.bins)}
        leaves = self._leaves(parties(self._request, packing, list(new)), new)
        return search.place(self._trial(), leaves) is not None

    def _leaves(self, found: Iterable[Party], more: Mapping[str, Shape]) -> list[Leaf]:
        shapes = {**self._shapes, **more}
        return [Leaf(shapes[each.pods[0]], len(each.pods), each.ties, each.role) for each in found]


def _settle(
    want: Want, labels: Mapping[str, str], packing: Packing, families: dict[Hashable, set[str]]
) -> bool:
    """Gives the fraction's required ties the domains of a node, if they can have those."""
    required = [tie for tie in want.ties if tie.required]
    for tie in required:
        value, settled = labels.get(tie.label), tie.value or packing.domains.get(tie.id)
        taken = value in tie.taken or value in families.get(tie.family, ())
        if value != settled if settled else taken or not (value or tie.lenient):
            return False
    for tie in required:
        if value := labels.get(tie.label):
            packing.domains[tie.id] = value
            if tie.family:
                families.setdefault(tie.family, set()).add(value)
    return True
