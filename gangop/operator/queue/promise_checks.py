"""Checks that the nodes which were promised to pods can still take them."""

from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from functools import cached_property
from typing import Any

from gangop.operator.queue import release_order, slow_lane
from gangop.operator.queue.tracker import CapacityTracker
from gangop.placement.keys import PodKey
from gangop.placement.queue import OutOfTime
from gangop.placement.trial import Trial
from gangop.planning.model.records import Pod

SOON = timedelta(minutes=1)


@dataclass
class PromiseChecks:
    tracker: CapacityTracker
    now: datetime
    moves: Mapping[PodKey, str]
    """The free nodes that were granted to pods which had promises. They count there already."""
    all_victims: Callable[[], Set[str]]
    """Of any gang, as a gang's pods count on a node before its victims have left."""
    broken: set[PodKey] = field(default_factory=set)
    obstructed: set[PodKey] = field(default_factory=set)
    """Pods whose nodes can take them only once their victims have gone, or that are to move."""
    out_of_turn: set[str] = field(default_factory=set)
    """Gated pods that could take the devices of a pod that has yet to be allocated its own."""

    def check(
        self, promises: Sequence[Mapping[Any, str]], victims: Set[str], pods: Iterable[Pod]
    ) -> None:
        try:
            with slow_lane.quickly(self.tracker.cluster.catalog):
                for own in promises:
                    self._check_gated(own.items())
                self._check_released(pods)
                for own in promises:
                    self._check_order(own)
        except OutOfTime:
            # What is too costly to check stands, and the scheduler will have the last word.
            waiting = not victims.isdisjoint(self.tracker.cluster.homes)
            self.obstructed.update(key for own in promises for key in own if waiting)

    @cached_property
    def _victims(self) -> Set[str]:
        return self.all_victims()

    def _check_gated(self, promises: Iterable[tuple[PodKey, str]]) -> None:
        """The gated pods of a clique stand or fall together."""
        cliques: dict[Hashable, dict[PodKey, str]] = {}
        for key, node in promises:
            if (pod := self.tracker.pod(key)) and pod.gated and pod.live:
                cliques.setdefault(pod.slot and pod.slot[:3], {})[key] = self.moves.get(key, node)
                if self.moves.get(key, node) != node:
                    self.obstructed.add(key)
        whole = {key: node for own in cliques.values() for key, node in own.items()}
        if not whole or self._holds(whole, ()):
            return
        victims = self._victims
        # Alone, a clique can seem to have lost a device that one of the others could do without.
        only_waits = bool(victims) and self._holds_once_victims_go(whole)
        for own in cliques.values():
            if len(cliques) > 1 and self._holds(own, ()):
                continue
            if only_waits or (victims and len(cliques) > 1 and self._holds_once_victims_go(own)):
                self.obstructed.update(own)
                self._watch(next(iter(own)))
            else:
                self.broken.update(own)

    def _check_order(self, promises: Mapping[PodKey, str]) -> None:
        if self.obstructed.issuperset(promises):
            return
        for uid in release_order.out_of_turn(self.tracker, promises):
            self.out_of_turn.add(uid)
            self._watch(uid)

    def _check_released(self, pods: Iterable[Pod]) -> None:
        """A pinned pod has lost its node only if the scheduler and the fit both say so."""
        by_node: dict[str, list[Pod]] = {}
        for pod in (pod for pod in pods if pod.pinned and pod.live):
            if pod.pinned not in self.tracker.cluster.nodes:
                self.broken.add(pod.uid)
            # Only a pod that the scheduler has refused keeps its constraints.
            elif pod.node_constraints and not self._is_preempting(pod):
                by_node.setdefault(pod.pinned, []).append(pod)
        for node, refused in by_node.items():
            self._watch(refused[0].uid)
            self.broken.update(self._beyond_capacity(node, [pod.uid for pod in refused]))

    def _beyond_capacity(self, node: str, keys: Sequence[str]) -> Sequence[str]:
        for count in range(len(keys), 0, -1):
            if self._holds(dict.fromkeys(keys[:count], node), keys):
                return keys[count:]
        return keys

    def _holds_once_victims_go(self, promises: Mapping[PodKey, str]) -> bool:
        """Looking at its own nodes is quick, and enough unless pods repel across nodes."""
        nodes = filter(None, map(self.tracker.cluster.nodes.get, set(promises.values())))
        on_them = (key for node in nodes for key in node.occupants if isinstance(key, str))
        nearby = [uid for uid in on_them if uid in self._victims]
        return self._holds(promises, nearby) or self._holds(promises, self._victims)

    def _holds(self, promises: Mapping[PodKey, str], gone: Iterable[str]) -> bool:
        tracker, keys = self.tracker, list(promises)
        if not tracker.cluster.nodes.keys() >= set(promises.values()):
            return False
        pod = tracker.pod(keys[0])
        outranked = tracker.ledger.below(pod.occupant.priority) if pod and pod.preempts else ()
        passed = tracker.nominees_below(pod.occupant.priority) if pod else ()
        own = tracker.vacancies_of(keys)
        trial = Trial(tracker.cluster, {*keys, *gone, *outranked, *passed, *own})
        return trial.holds(list(zip(tracker.shapes(keys) or (), promises.values(), strict=False)))

    def _watch(self, key: PodKey) -> None:
        if (pod := self.tracker.pod(key)) and pod.owner and pod.slot:
            self.tracker.watch(pod.owner, pod.slot.replica)

    def _is_preempting(self, pod: Pod) -> bool:
        """Whether the scheduler has taken victims for it on its node, and these will soon be gone.

        Any other refusal clears a pod's nomination.
        """
        if not (pod.preempts and pod.nominated and pod.nominated == pod.pinned):
            return False
        others = map(self.tracker.pod, self.tracker.cluster.nodes[pod.nominated].occupants)
        return all(each.gone_by <= self.now + SOON for each in others if each and each.gone_by)
