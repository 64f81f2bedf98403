"""The volumes that unbound claims can get: those that exist, and those that can be provisioned."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

from gangop.placement.nodes import Node, NodeState
from gangop.placement.selectors import NodeTerm, Selector, matches
from gangop.placement.volume_needs import Traits, Unbound, VolumeNeed

Terms = tuple[NodeTerm, ...]
ANYWHERE: Terms = ()
MOST_MATCHES_CACHED = 50_000


class Volume(NamedTuple):
    name: str
    traits: Traits
    terms: Terms = ANYWHERE
    labels: tuple[tuple[str, str], ...] = ()

    def suits(self, claim: Unbound) -> bool:
        own, asked = self.traits, claim.traits
        return (
            own.size >= asked.size
            and own.access_modes >= asked.access_modes
            and (own.volume_mode, own.attributes_class)
            == (asked.volume_mode, asked.attributes_class)
            and matches(claim.selector, dict(self.labels))
        )


class Space(NamedTuple):
    """A CSIStorageCapacity, or the endless space of a driver that publishes none."""

    name: str
    terms: Terms = ANYWHERE
    largest: int | None = None
    total: int | None = None


class Supply(NamedTuple):
    """All that one StorageClass offers."""

    volumes: tuple[Volume, ...] = ()
    """Those that no claim has."""
    allowed: Terms = ANYWHERE
    spaces: tuple[Space, ...] = ()


class Offers:
    """A supply, indexed by node. It lasts until the supply or a node's labels change."""

    def __init__(self, supply: Supply, reach: Callable[[Terms], Sequence[str]]) -> None:
        self._allowed = supply.allowed
        self._volumes: dict[Terms, list[Volume]] = {}
        for volume in sorted(supply.volumes, key=lambda each: (each.traits.size, each.name)):
            self._volumes.setdefault(volume.terms, []).append(volume)
        # Of equal volumes the scheduler may take any, so the one that others could use goes first.
        reached = sorted(((reach(t), t) for t in self._volumes), key=lambda each: -len(each[0]))
        self._near: dict[str, list[Terms]] = {}
        for names, terms in reached:
            for name in names:
                self._near.setdefault(name, []).append(terms)
        self._spaces: dict[str, list[Space]] = {}
        for space in supply.spaces:
            for name in reach(space.terms):
                self._spaces.setdefault(name, []).append(space)
        self._suited: dict[tuple[Unbound, Terms], list[Volume]] = {}

    def volumes(self, claim: Unbound, node: Node) -> Iterable[list[Volume]]:
        """The volumes that suit, in lists that each have the smallest first."""
        if len(self._suited) > MOST_MATCHES_CACHED:
            self._suited.clear()
        for terms in () if claim.provisioning else self._near.get(node.name, ()):
            if (suited := self._suited.get((claim, terms))) is None:
                suited = [each for each in self._volumes[terms] if each.suits(claim)]
                self._suited[claim, terms] = suited
            yield suited

    def spaces(self, claim: Unbound, node: Node) -> list[Space]:
        if self._allowed and not any(t.selects(node.name, node.labels) for t in self._allowed):
            return []
        near = self._spaces.get(node.name, ())
        return [each for each in near if each.largest is None or each.largest >= claim.traits.size]


class Binder:
    """Gives volumes to unbound claims as the scheduler does: each takes the smallest that suits."""

    def __init__(self, offers: Callable[[str], Offers]) -> None:
        self._offers = offers
        self._taken: set[str] = set()
        self._served: set[str] = set()
        self._spent = Counter[str]()

    def take(self, needs: Iterable[VolumeNeed], node: Node) -> bool:
        """Serves all of one pod's claims, or none."""
        claims = [(n.unbound, n.id) for n in needs if n.unbound and n.id not in self._served]
        taken, spent = set[str](), Counter[str]()
        for claim, _ in sorted(claims, key=lambda each: each[0].traits.size):
            offers, size = self._offers(claim.traits.storage_class), claim.traits.size
            firsts = (
                next((v for v in suited if v.name not in self._taken and v.name not in taken), None)
                for suited in offers.volumes(claim, node)
            )
            if volume := min(filter(None, firsts), key=lambda v: v.traits.size, default=None):
                taken.add(volume.name)
                continue
            for space in offers.spaces(claim, node):
                used = self._spent[space.name] + spent[space.name]
                if space.total is None or used + size <= space.total:
                    spent[space.name] += size
                    break
            else:
                return False
        self._taken |= taken
        self._spent.update(spent)
        self._served.update(name for _, name in claims if name)
        return True


def supplied(
    needs: Sequence[VolumeNeed], node: Node, offers: Callable[[str], Offers], most: int
) -> int:
    """Lowers `most` to the pods that the volumes in reach could serve, if no one else took any."""
    own = Counter(need.unbound for need in needs if not need.id)
    for claim in filter(None, {need.unbound for need in needs}):
        offered = offers(claim.traits.storage_class)
        count = sum(map(len, offered.volumes(claim, node)))
        for space in offered.spaces(claim, node):
            count += space.total // max(claim.traits.size, 1) if space.total else most * len(needs)
        most = min(most, count // own[claim]) if own[claim] else most * bool(count)
    return most


def attachable(needs: Sequence[VolumeNeed], state: NodeState, most: int) -> int:
    """Lowers `most` to the pods whose volumes the node can attach."""
    present = [need for each in state.occupants.values() for need in each.requests.storage]
    for need in needs:
        if need.id and any(need.id == o.id and (need.exclusive or o.exclusive) for o in present):
            return 0
        most = min(most, 1) if need.exclusive else most
    limits = state.attach_limits
    for driver in limits.keys() & {need.driver for need in needs}:
        theirs, ours = ([n.id for n in each if n.driver == driver] for each in (present, needs))
        shared, own = set(ours) - {"", *theirs}, ours.count("")
        left = limits[driver] - len(set(theirs) - {""}) - theirs.count("") - len(shared)
        if own or shared:
            most = 0 if left < 0 else min(most, left // own) if own else most
    return most


def all_of(selector: Selector) -> Terms:
    """A label selector as node terms. An empty one selects every node."""
    return (NodeTerm(selector, ()),) if selector else ANYWHERE
