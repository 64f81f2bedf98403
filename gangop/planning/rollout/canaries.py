"""`partition` and `minReadySeconds`: which units a rollout leaves, and when a new one counts."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime, timedelta

from gangop.api.crds import CLIQUE
from gangop.api.podgang import GangClique
from gangop.planning.model.records import Pod
from gangop.planning.model.results import Clock
from gangop.planning.model.workload import Parts, ScaleTarget
from gangop.planning.rollout.rollout_units import Component, RolloutUnit
from gangop.planning.spec.parsed_spec import ParsedSpec


class Partition:
    """Keeps the first units of each clique and group, counted through all set replicas in order.

    It goes by position and not by index, so the gaps that a scale-in leaves do not matter.
    """

    def __init__(self, parsed: ParsedSpec, scales: Mapping[int, Sequence[ScaleTarget]]) -> None:
        self.size, self._model = parsed.spec.update_strategy.partition or 0, parsed.model_cliques
        self._replicas = set(sorted(scales)[: self.size])
        self._left: dict[tuple[int, str, bool], tuple[ScaleTarget, int]] = {}
        before = Counter[tuple[str, bool]]()
        for replica in sorted(scales) if self.size else ():
            for target in scales[replica]:
                member = target.member, target.kind != CLIQUE.name
                self._left[replica, *member] = target, self.size - before[member]
                before[member] += target.spec.replicas

    def apply(self, replica: int, whole: RolloutUnit, components: Iterable[Component]) -> None:
        """Marks the kept units. Cliques that go as a `whole` set replica count in set replicas."""
        covered = {clique for _, clique in whole.parts}
        for component in components:
            for position, unit in enumerate(component.core):
                clique = unit.parts[0][1]
                by_replica = any(each in covered for _, each in unit.parts)
                if (
                    replica in self._replicas
                    if by_replica
                    else self.keeps(replica, clique.spec, position)
                ):
                    unit.keep()
        if replica in self._replicas:
            whole.keep()

    def keeps(self, replica: int, clique: GangClique, position: int = 0) -> bool:
        """`position` is that of a standalone clique's pod among its slots."""
        if not clique.group and clique.name in self._model:
            return replica in self._replicas
        key = replica, clique.group or clique.name, bool(clique.group)
        if key not in self._left:
            return False
        (target, left), index = self._left[key], clique.group_replica
        if index is None:
            return position < min(left, target.spec.replicas)
        return index in target.indices and target.indices.position(index) < left


class MinReady:
    def __init__(self, parsed: ParsedSpec, clock: Clock) -> None:
        self._delay = timedelta(seconds=parsed.spec.update_strategy.min_ready_seconds or 0)
        self._clock = clock

    def lasting(self, pods: Mapping[int, Pod]) -> Mapping[int, Pod]:
        """The pods, less those that have only just become ready."""
        return {k: pod for k, pod in pods.items() if not self._is_new(pod)} if self._delay else pods

    def apply(self, units: Iterable[RolloutUnit]) -> None:
        """Counts a unit of the new revision as not ready until it has been so for long enough."""
        for unit in units if self._delay else ():
            if unit.ready and unit.is_new and self.lacks_time(unit.parts, unit.slot):
                unit.ready, unit.moving = False, unit.is_handed_over

    def lacks_time(self, parts: Parts, slot: int | None = None) -> bool:
        for _, clique in parts if self._delay else ():
            pods = [p for k, p in clique.pods.items() if slot in (None, k) and p.ready]
            needed = min(len(pods), clique.needed if slot is None else 1)
            if sum(not self._is_new(pod) for pod in pods) < needed:
                return True
        return False

    def _is_new(self, pod: Pod) -> bool:
        since = pod.stamps[1]
        return bool(
            since and not self._clock.has_passed(datetime.fromisoformat(since) + self._delay)
        )
