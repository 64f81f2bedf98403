"""Groups fractions that no held GPU can take, by the new GPU that they would share."""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from fractions import Fraction
from itertools import islice

from gangop.api.reservation import MOST_SHARES
from gangop.placement import fit
from gangop.placement.keys import PodKey
from gangop.placement.needs import DeviceNeed, Shape, node_constraints
from gangop.placement.trial import Trial
from gangop.planning.gpu_sharing import holders
from gangop.planning.gpu_sharing.passes import ReservationSnapshot
from gangop.planning.model.share_requests import FractionalPod

MOST_NODES_TRIED = 50
Bins = list[list[FractionalPod]]
MayShare = Callable[[Sequence[FractionalPod]], bool]


def kind(want: FractionalPod) -> tuple[str, int]:
    """Only fractions of one kind share a GPU."""
    return want.share.device_class_name, want.pod.occupant.priority


class Binner:
    def __init__(
        self,
        snapshot: ReservationSnapshot,
        shapes: Mapping[PodKey, Shape],
        trial: Callable[[], Trial],
    ) -> None:
        self._snapshot, self._trial, self.shapes = snapshot, trial, dict(shapes)
        self._largest: dict[str, int | None] = {}

    def size(self, want: FractionalPod) -> Fraction:
        """On the largest GPU of its class."""
        name, cluster = want.share.device_class_name, self._snapshot.cluster
        if want.share.memory and name not in self._largest:
            need = DeviceNeed(name, (), 1)
            options = (
                cluster.catalog.options(need, state) or () for state in cluster.nodes.values()
            )
            self._largest[name] = max((d.memory or 0 for each in options for d in each), default=0)
        return want.share.of(self._largest.get(name)) or Fraction(1)

    def holder(self, wants: Sequence[FractionalPod]) -> Shape:
        return holders.design(self._snapshot.config, wants, False, {}).shape(wants[0].pod.namespace)

    def group(self, wants: Sequence[FractionalPod], may_share: MayShare) -> Bins:
        """The wants come largest first. An even spread can need one GPU less than the first fit."""
        bins: Bins = []
        for want in wants:
            if found := next((each for each in bins if may_share([*each, want])), None):
                found.append(want)
            else:
                bins.append([want])
        if len(bins) > math.ceil(sum(map(self.size, wants))) > 1:
            even: Bins = [[] for _ in bins[1:]]
            for want in wants:
                min(even, key=lambda each: sum(map(self.size, each))).append(want)
            return even if all(len(each) == 1 or may_share(each) for each in even) else bins
        return bins

    def could_share(self, wants: Sequence[FractionalPod]) -> bool:
        """Whether one GPU, on some node that has been emptied, could take them all."""
        if not self._are_compatible(wants):
            return False
        cluster, asked = (
            self._snapshot.cluster,
            node_constraints(holders.design(self._snapshot.config, wants, False, {}).spec),
        )
        need, tried = DeviceNeed(wants[0].share.device_class_name, (), 1), set[Hashable]()
        for name, state in cluster.nodes.items():
            likeness = tuple(state.node.allocatable.items())
            if likeness in tried or fit.exclusion(asked, state.node):
                continue
            if cluster.catalog.options(need, state):
                tried.add(likeness)
                if _takes(Trial(cluster, state.occupants), name, self._shapes_of(wants)):
                    return True
        return False

    def can_share_now(self, wants: Sequence[FractionalPod]) -> bool:
        nodes = self._trial().capacities(self.holder(wants)) if self._are_compatible(wants) else ()
        return any(self.has_room(wants, node) for node in islice(nodes, MOST_NODES_TRIED))

    def has_room(self, wants: Sequence[FractionalPod], node: str) -> bool:
        """For these fractions and a new holder."""
        shapes = [self.holder(wants), *self._shapes_of(wants)]
        return node in self._snapshot.cluster.nodes and _takes(self._trial(), node, shapes)

    def _shapes_of(self, wants: Sequence[FractionalPod]) -> list[Shape]:
        return [self.shapes[want.pod.uid] for want in wants]

    def _are_compatible(self, wants: Sequence[FractionalPod]) -> bool:
        constraints = {
            constraint.id: constraint
            for want in wants
            for constraint in want.constraints
            if constraint.required
        }.values()
        families = [constraint.family for constraint in constraints if constraint.family]
        settled = {
            (constraint.label, constraint.value) for constraint in constraints if constraint.value
        }
        return (
            sum(map(self.size, wants)) <= 1
            and len(wants) <= MOST_SHARES
            and len(set(map(kind, wants))) == 1
            and len(set(families)) == len(families)
            and len(dict(settled)) == len(settled)
            and holders.common_constraints(wants) is not None
        )


def _takes(trial: Trial, node: str, shapes: Sequence[Shape]) -> bool:
    return all(trial.capacity(shape, node) and trial.place(shape, [node]) for shape in shapes)
