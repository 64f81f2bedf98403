"""How the items of one search depend on each other, by their rules about other pods."""

from collections.abc import Iterable, Iterator

from gangop.placement.needs import Shape
from gangop.placement.neighbours import Gauge
from gangop.placement.probes import Probe
from gangop.placement.query import DomainConstraint, SearchItem, Shared, with_shared_domains
from gangop.placement.trial import Trial


class Ties:
    def __init__(self, trial: Trial, shapes: Iterable[Shape]) -> None:
        self._around, self._checkpoint = trial.neighbours, trial.cluster.catalog.checkpoint
        self._shapes = list(shapes)
        self._ruled = [shape for shape in self._shapes if shape.requests.reaches_beyond_its_node]
        self._constraints: dict[Shape, dict[Shared, bool]] = {}
        self.watched: dict[Shape, list[Gauge]] = {}
        """The gauges of affinity and spread that count each shape."""
        self.supporters: dict[Shape, set[Shape]] = {}
        """The shapes that can satisfy each one's affinity, but for its equals."""
        for gauge, owners in self._gauges().items():
            counted = self._selected(gauge.probe)
            for shape in counted:
                self.watched.setdefault(shape, []).append(gauge)
            if gauge.probe.real:
                self._draw(gauge, owners, counted)
        for shape in self._ruled:
            self._repel(shape)

    def __bool__(self) -> bool:
        """Whether a placement needs more than capacity on each of its nodes."""
        return bool(self._ruled)

    def constrained(self, item: SearchItem) -> SearchItem:
        """Adds the domains that the item must share, or in which it is likeliest to fit."""
        ties = self._constraints.get(item.shape, {}).items() if self else ()
        added = [DomainConstraint(tie, tie.label, tie.label, required) for tie, required in ties]
        item = with_shared_domains(item)
        return item._replace(constraints=(*item.constraints, *added)) if added else item

    def depths(self) -> dict[Shape, int]:
        """Shapes are filled after their supporters, and spread shapes after those without rules."""
        depths = {shape: 1 for shape in self._ruled if shape.requests.spreads}
        waiting, depth = dict(self.supporters), 2
        while waiting:
            self._checkpoint()
            ready = [shape for shape, needed in waiting.items() if needed.isdisjoint(waiting)]
            for shape in ready or list(waiting):
                depths[shape] = depth
                del waiting[shape]
            depth += 1
        return depths

    def _gauges(self) -> dict[Gauge, list[Shape]]:
        owners: dict[Gauge, list[Shape]] = {}
        for shape in self._ruled:
            rules = self._around.rules(shape)
            for gauge in (*rules.draws, *(skew.gauge for skew in rules.skews)):
                owners.setdefault(gauge, []).append(shape)
        return owners

    def _selected(self, probe: Probe) -> list[Shape]:
        self._checkpoint()
        return [shape for shape in self._shapes if self._around.counts(probe, shape)]

    def _draw(self, gauge: Gauge, owners: list[Shape], counted: list[Shape]) -> None:
        """Keeps pods with those that they seek. With none to lead them, they must be together."""
        others = set(counted) - set(owners)
        leaders = set(counted)
        for shape in owners:
            if needed := others if shape in leaders else leaders:
                self.supporters[shape] = needed
        if others or (counted and not gauge.total):
            self._tie(Shared(gauge.probe, gauge.label), (*owners, *counted), required=not others)

    def _repel(self, shape: Shape) -> None:
        """Shapes that keep apart each take as few domains as they can, to leave some."""
        for term in shape.requests.repels_widely:
            counted = self._selected(Probe((term,)))
            for each in self._compact([shape, *counted], term.key) if counted else ():
                self._tie(Shared(each, term.key), [each], required=False)

    def _compact(self, shapes: Iterable[Shape], label: str) -> Iterator[Shape]:
        """Those that may have all their pods in one domain."""
        for shape in shapes:
            rules = self._around.rules(shape)
            if not rules.skews and not any(b.own and b.gauge.label == label for b in rules.bars):
                yield shape

    def _tie(self, tie: Shared, shapes: Iterable[Shape], *, required: bool) -> None:
        for shape in shapes:
            self._constraints.setdefault(shape, {})[tie] = required
