"""Finds the writes that bring nominations and placeholders to what is wanted.

If the API server refuses a hold, the set goes on without it, as it would be worse to stall.
"""

from collections.abc import Hashable

from gangop.planning.holds import placeholders
from gangop.planning.holds.placeholders import Place
from gangop.planning.model.actions import CreatePlaceholder, Delete, Nominate, Write
from gangop.planning.model.admission_groups import PendingSlot
from gangop.planning.model.records import CliqueSet, Pod
from gangop.planning.model.results import Clock
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.model.workload import Gang, Workload


class HoldWriter:
    def __init__(self, snapshot: Snapshot, clock: Clock) -> None:
        self.writes: list[Write] = []
        self.keys: set[Hashable] = set()
        self._snapshot, self._clock = snapshot, clock
        self._unclaimed = {each.record.uid: dict(each.placeholders) for each in snapshot.sets}
        self._decided: set[str] = set()

    def take_placeholder(self, gang: Gang, slot: PendingSlot) -> Pod | None:
        own = self._unclaimed[gang.owner.uid]
        return own.pop(placeholders.name_of(gang, slot), None) if own else None

    def keep_nomination(self, owner: CliqueSet, pod: Pod | None, node: str | None) -> bool:
        """Returns whether there is nothing more to wait for."""
        if pod is None or (pod.nominated is None and node is None):
            return True
        self._decided.add(pod.uid)
        return pod.nominated == node or self._try(
            Nominate(owner, (owner.uid, "nominate"), pod, node)
        )

    def keep_placeholder(
        self, gang: Gang, slot: PendingSlot, existing: Pod | None, place: Place | None
    ) -> bool:
        """Returns whether there is nothing more to wait for."""
        owner = gang.owner
        if place and place.closes and self._is_outranked(place):
            place = None
        if existing and not (place and self._serves(existing, place)):
            self._delete(owner, existing)
            return existing.deleting
        if place is None:
            return True
        if existing:
            return place.closes or self.keep_nomination(owner, existing, place.node)
        body = placeholders.body(self._snapshot, gang, slot, place)
        return self._try(CreatePlaceholder(owner, (owner.uid, "placeholder"), body))

    def drop_the_rest(self, workload: Workload) -> None:
        """Ends the holds that no slot has asked for, but for a closing one whose pod is unbound."""
        owner, left = workload.record, self._unclaimed[workload.record.uid]
        for gang in workload.gangs if left else ():
            for clique in gang.cliques:
                for index, pod in clique.pods.items():
                    if node := gang.open_promises.get(pod.uid):
                        name = placeholders.name_of(gang, PendingSlot(clique, index))
                        if name in left and left[name].node == node:
                            del left[name]
        for placeholder in left.values():
            self._delete(owner, placeholder)
        for pod in workload.observed.pods:
            if pod.nominated and pod.gated and pod.live and pod.uid not in self._decided:
                self.keep_nomination(owner, pod, None)

    def _serves(self, existing: Pod, place: Place) -> bool:
        """One that a kubelet has rejected still counts, or it would be made again without end."""
        if not place.closes:
            return existing.node is None
        ends = existing.created + placeholders.LIFETIME
        return existing.node == place.node and not self._clock.has_passed(ends)

    def _is_outranked(self, place: Place) -> bool:
        """The scheduler would preempt the placeholder for such a pod, as often as it was made."""
        rivals = (pod for pod in self._snapshot.nominees if pod.nominated == place.node)
        return any(pod.occupant.priority > place.like.occupant.priority for pod in rivals)

    def _delete(self, owner: CliqueSet, placeholder: Pod) -> None:
        if not placeholder.deleting:
            self.writes.append(Delete(owner, "Pod", placeholder, grace=0))

    def _try(self, write: Nominate | CreatePlaceholder) -> bool:
        """Makes the write, unless it is in backoff. Returns whether its like has been refused."""
        self.keys.add(write.key)
        refusal = self._snapshot.refusals.get(write.key)
        if refusal is None or self._clock.has_passed(refusal.retry_at):
            self.writes.append(write)
        return refusal is not None
