"""Keeps the room of a pod that has just been lost, until its replacement can ask for it.

Otherwise a waiting gang would take the node in the moment before the replacement exists, and leave
a running gang broken.
"""

from collections.abc import Iterable, Set

from gangop.placement.capacity import ClusterCapacity
from gangop.placement.nodes import Occupant
from gangop.planning.model.records import Pod, Slot


class Vacancies:
    def __init__(self, cluster: ClusterCapacity) -> None:
        self._cluster = cluster
        self._held: dict[str, dict[Slot, str]] = {}

    def hold(self, pod: Pod, occupant: Occupant) -> None:
        if pod.owner and pod.slot:
            self.release(pod.owner, [pod.slot])
            stand_in = self._held.setdefault(pod.owner, {})[pod.slot] = f"after {pod.uid}"
            self._cluster.put(stand_in, pod.node, occupant)

    def slots(self, owner: str) -> Set[Slot]:
        return set(self._held.get(owner, ()))

    def stand_in(self, pod: Pod) -> str | None:
        return self._held.get(pod.owner or "", {}).get(pod.slot) if pod.slot else None

    def release(self, owner: str, slots: Iterable[Slot]) -> bool:
        """Returns whether any room was freed."""
        held = self._held.get(owner, {})
        freed = [self._cluster.put(held.pop(slot), None, None) for slot in slots if slot in held]
        if not held:
            self._held.pop(owner, None)
        return any(freed)
