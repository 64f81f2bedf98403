"""Groups fractions that no held GPU can take, by the new GPU that they would share."""

import heapq
import math
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from fractions import Fraction
from itertools import islice

from gangop.api.reservation import MOST_SHARES
from gangop.placement import fit
from gangop.placement.device_needs import DeviceNeed
from gangop.placement.keys import PodKey
from gangop.placement.needs import Shape, node_constraints
from gangop.placement.query import DomainConstraint
from gangop.placement.trial import Trial
from gangop.planning.gpu_sharing import holders
from gangop.planning.gpu_sharing.passes import ReservationSnapshot
from gangop.planning.model.share_requests import FractionalPod

MOST_NODES_TRIED = 50
MOST_BINS_TRIED = 50
Bins = list[list[FractionalPod]]
MayShare = Callable[[Sequence[FractionalPod]], bool]
Shapes = Mapping[PodKey, Shape]


def kind(fraction: FractionalPod) -> tuple[str, int]:
    """Only fractions of one kind share a GPU."""
    return fraction.share.device_class_name, fraction.pod.occupant.priority


def required_constraints(fractions: Iterable[FractionalPod]) -> list[DomainConstraint]:
    """The required domain constraints of these fractions, each once."""
    return list({c.id: c for each in fractions for c in each.constraints if c.required}.values())


class Binner:
    def __init__(
        self, snapshot: ReservationSnapshot, shapes: Shapes, trial: Callable[[], Trial]
    ) -> None:
        self._snapshot, self._trial, self.shapes = snapshot, trial, dict(shapes)
        self._largest: dict[str, int | None] = {}

    def size(self, fraction: FractionalPod) -> Fraction:
        """The part that the fraction would take of the largest GPU of its class."""
        name, cluster = fraction.share.device_class_name, self._snapshot.cluster
        if fraction.share.memory and name not in self._largest:
            need = DeviceNeed(name, (), 1)
            options = (cluster.catalog.options(need, node) for node in cluster.nodes.values())
            self._largest[name] = max((d.memory or 0 for each in options for d in each), default=0)
        return fraction.share.of(self._largest.get(name)) or Fraction(1)

    def holder(self, fractions: Sequence[FractionalPod]) -> Shape:
        template = holders.template(self._snapshot.config, fractions, False, {})
        return template.shape(fractions[0].pod.namespace)

    def group(self, fractions: Sequence[FractionalPod], may_share: MayShare) -> Bins:
        """`fractions` come largest first. An even spread can need one GPU less than first fit."""
        bins: Bins = []
        sizes = list(map(self.size, fractions))
        # By position in `bins`, the room that is left in those that could take one more.
        room, least = dict[int, Fraction](), min(sizes, default=0)
        for fraction, size in zip(fractions, sizes, strict=True):
            # Among many, the oldest have room for the small fractions, and the newest for peers.
            tried = [*islice(room, MOST_BINS_TRIED), *islice(reversed(room), 1)]
            fitting = (k for k in dict.fromkeys(tried) if size <= room[k])
            chosen = next((k for k in fitting if may_share([*bins[k], fraction])), len(bins))
            if chosen == len(bins):
                bins.append([])
            bins[chosen].append(fraction)
            room[chosen] = room.get(chosen, Fraction(1)) - size
            if room[chosen] < least:
                del room[chosen]
        if len(bins) > math.ceil(sum(sizes)) > 1:
            even: Bins = [[] for _ in bins[1:]]
            loads = [(Fraction(0), position) for position in range(len(even))]
            for fraction, size in zip(fractions, sizes, strict=True):
                load, position = loads[0]
                even[position].append(fraction)
                heapq.heapreplace(loads, (load + size, position))
            return even if all(len(each) == 1 or may_share(each) for each in even) else bins
        return bins

    def could_share(self, fractions: Sequence[FractionalPod]) -> bool:
        """Whether one GPU, on some node that has been emptied, could take them all."""
        if not self._are_compatible(fractions):
            return False
        cluster = self._snapshot.cluster
        asked = node_constraints(holders.template(self._snapshot.config, fractions, False, {}).spec)
        need, tried = DeviceNeed(fractions[0].share.device_class_name, (), 1), set[Hashable]()
        for name, state in cluster.nodes.items():
            likeness = tuple(state.node.allocatable.items())
            if likeness in tried or fit.exclusion(asked, state.node):
                continue
            if cluster.catalog.options(need, state):
                tried.add(likeness)
                if _takes(Trial(cluster, state.occupants), name, self._shapes_of(fractions)):
                    return True
        return False

    def can_share_now(self, fractions: Sequence[FractionalPod]) -> bool:
        if not self._are_compatible(fractions):
            return False
        nodes = islice(self._trial().capacities(self.holder(fractions)), MOST_NODES_TRIED)
        return any(self.has_capacity(fractions, node) for node in nodes)

    def has_capacity(self, fractions: Sequence[FractionalPod], node: str) -> bool:
        """Whether the node can take these fractions and a new holder at once."""
        shapes = [self.holder(fractions), *self._shapes_of(fractions)]
        return node in self._snapshot.cluster.nodes and _takes(self._trial(), node, shapes)

    def _shapes_of(self, fractions: Sequence[FractionalPod]) -> list[Shape]:
        return [self.shapes[fraction.pod.uid] for fraction in fractions]

    def _are_compatible(self, fractions: Sequence[FractionalPod]) -> bool:
        constraints = required_constraints(fractions)
        families = [each.family for each in constraints if each.family]
        settled = {(each.label, each.value) for each in constraints if each.value}
        return (
            sum(map(self.size, fractions)) <= 1
            and len(fractions) <= MOST_SHARES
            and len(set(map(kind, fractions))) == 1
            and len(set(families)) == len(families)
            and len(dict(settled)) == len(settled)
            and holders.common_constraints(fractions) is not None
        )


def _takes(trial: Trial, node: str, shapes: Sequence[Shape]) -> bool:
    return all(trial.capacity(shape, node) and trial.place(shape, [node]) for shape in shapes)
