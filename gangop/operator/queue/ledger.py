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

    def hold(self, vacancy: Vacancy, lost: Pod, occupant: Occupant) -> None:
        """Keeps a pod's capacity, or a waiting gang would take it before the replacement."""
        self._vacancies.setdefault(vacancy.owner, {})[vacancy] = lost
        self._cluster.put(vacancy, lost.node, occupant)

    def vacancies(self, owner: str) -> Mapping[Vacancy, Pod]:
        return self._vacancies.get(owner, {})

    def release(self, vacancy: Vacancy) -> bool:
        """Returns whether that has freed any capacity."""
        held = self._vacancies.get(vacancy.owner, {})
        held.pop(vacancy, None)
        if not held:
            self._vacancies.pop(vacancy.owner, None)
        return self._cluster.put(vacancy, None, None)
