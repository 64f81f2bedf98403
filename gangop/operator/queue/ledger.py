"""The one record of the capacity that is reserved for pods that are not bound yet.

| Reserved for  | From                              | Until                                       |
|---------------|-----------------------------------|---------------------------------------------|
| A gated pod   | The queue grants it a node        | It is bound, or its PodGang drops the node  |
| A planned pod | The queue grants it a node        | It exists, and its own pin holds the node   |
| A vacancy     | A set's bound pod is about to go  | Its replacement has a node, or cannot come  |
"""

from collections.abc import Mapping

from immutables import Map

from gangop.placement.capacity import ClusterCapacity
from gangop.placement.keys import PlannedPod, PodKey, Vacancy
from gangop.placement.nodes import Occupant
from gangop.planning.model.records import Pod


class Ledger:
    def __init__(self, cluster: ClusterCapacity) -> None:
        self._cluster = cluster
        self.granted: dict[PodKey, str] = {}
        """Nodes that the queue has granted. These are only in memory."""
        self.stored: Map[str, str] = Map()
        """Nodes that PodGangs promise, by pod UID. These survive a restart."""
        self.planned: dict[PlannedPod, Pod] = {}
        """What each planned pod will be like, going by a dry run."""
        self.spoken_for: dict[str, Vacancy] = {}
        """The pods, by UID, that are about to go and whose place a replacement will take."""
        self._by_priority: dict[int, set[Vacancy]] = {}
        self._vacancies: dict[str, dict[Vacancy, Pod]] = {}

    def node_for(self, key: PodKey, pod: Pod, is_owned: bool) -> str | None:
        """Where the pod counts: by its binding, else its promise, pin or nominated node.

        Anyone can write gangop's annotations, so a pin counts only on a pod that a set owns.
        """
        promised = self.granted.get(key) or self.stored.get(pod.uid)
        # The nomination of a gated pod is gangop's own, and may be for a gang that only waits.
        nominated = None if pod.gated else pod.nominated
        return pod.node or promised or (pod.pinned if is_owned else None) or nominated

    def promised_nodes(self) -> set[str]:
        return {*self.stored.values(), *self.granted.values()}

    def store(self, before: Mapping[str, str], after: Mapping[str, str]) -> None:
        """Follows a change of one PodGang's promises."""
        for uid, node in before.items() - after.items():
            if self.stored.get(uid) == node:
                self.stored = self.stored.delete(uid)
        self.stored = self.stored.update(after)

    def hold(self, vacancy: Vacancy, lost: Pod, occupant: Occupant | None) -> None:
        """Keeps a pod's capacity, or a waiting gang would take it before the replacement.

        With no `occupant`, the pod itself still stands for it, so that it counts only once.
        """
        self._forget(vacancy)
        self._vacancies.setdefault(vacancy.owner, {})[vacancy] = lost
        self._by_priority.setdefault(lost.occupant.priority, set()).add(vacancy)
        if occupant is None:
            self.spoken_for[lost.uid] = vacancy
        self._cluster.put(vacancy, lost.node if occupant else None, occupant)

    def below(self, priority: int) -> frozenset[Vacancy]:
        lower = (each for level, each in self._by_priority.items() if level < priority)
        return frozenset[Vacancy]().union(*lower)

    def vacancies(self, owner: str) -> Mapping[Vacancy, Pod]:
        return self._vacancies.get(owner, {})

    def release(self, vacancy: Vacancy) -> bool:
        """Returns whether that has freed any capacity."""
        was_spoken_for = self._forget(vacancy)
        return self._cluster.put(vacancy, None, None) or was_spoken_for

    def _forget(self, vacancy: Vacancy) -> bool:
        held = self._vacancies.get(vacancy.owner, {})
        if (lost := held.pop(vacancy, None)) is None:
            return False
        if not held:
            del self._vacancies[vacancy.owner]
        alike = self._by_priority[lost.occupant.priority]
        alike.discard(vacancy)
        if not alike:
            del self._by_priority[lost.occupant.priority]
        return self.spoken_for.pop(lost.uid, None) is not None
