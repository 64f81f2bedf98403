"""Checks that the nodes which were promised to pods can still take them."""

from collections.abc import Hashable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field

from gangop.operator.queue.tracker import CapacityTracker
from gangop.placement.keys import PodKey
from gangop.placement.trial import Trial
from gangop.planning.model.records import Pod


@dataclass
class PromiseChecks:
    tracker: CapacityTracker
    broken: set[PodKey] = field(default_factory=set)
    obstructed: set[PodKey] = field(default_factory=set)
    """Pods whose nodes can take them only once their victims have gone."""

    def check_gated(self, promises: Iterable[tuple[PodKey, str]], victims: Set[str]) -> None:
        """The gated pods of a clique stand or fall together."""
        cliques: dict[Hashable, dict[PodKey, str]] = {}
        for key, node in promises:
            if (pod := self.tracker.pod(key)) and pod.gated and pod.live:
                cliques.setdefault(pod.slot and pod.slot[:3], {})[key] = node
        for own in cliques.values():
            if self._holds(own, ()):
                continue
            if victims and self._holds(own, victims):
                self.obstructed.update(own)
                self._watch(next(iter(own)))
            else:
                self.broken.update(own)

    def check_released(self, pods: Iterable[Pod]) -> None:
        """A pinned pod has lost its node only if the scheduler and the fit both say so."""
        by_node: dict[str, list[Pod]] = {}
        for pod in (pod for pod in pods if pod.pinned and pod.live):
            if pod.pinned not in self.tracker.cluster.nodes:
                self.broken.add(pod.uid)
            elif pod.node_constraints:  # Only a pod that the scheduler has refused keeps these.
                by_node.setdefault(pod.pinned, []).append(pod)
        for node, refused in by_node.items():
            self._watch(refused[0].uid)
            self.broken.update(self._beyond_capacity(node, [pod.uid for pod in refused]))

    def _beyond_capacity(self, node: str, keys: Sequence[str]) -> Sequence[str]:
        for count in range(len(keys), 0, -1):
            if self._holds(dict.fromkeys(keys[:count], node), keys):
                return keys[count:]
        return keys

    def _holds(self, promises: Mapping[PodKey, str], gone: Iterable[str]) -> bool:
        tracker, keys = self.tracker, list(promises)
        if not tracker.cluster.nodes.keys() >= set(promises.values()):
            return False
        trial = Trial(tracker.cluster, {*keys, *gone, *tracker.vacancies_of(keys)})
        return trial.holds(list(zip(tracker.shapes(keys) or (), promises.values(), strict=False)))

    def _watch(self, key: PodKey) -> None:
        if (pod := self.tracker.pod(key)) and pod.owner and pod.slot:
            self.tracker.watch(pod.owner, pod.slot.replica)
