"""Finds the writes that bring nominations and placeholders to what is wanted.

If the API server refuses a hold, the set goes on without it, as it would be worse to stall.
"""

from collections.abc import Hashable, Mapping, Sequence, Set
from datetime import timedelta
from itertools import chain

from gangop.api.schema import Json
from gangop.planning.holds import placeholders
from gangop.planning.holds.bystanders import Bystanders
from gangop.planning.holds.placeholders import Place
from gangop.planning.holds.slots import Hold
from gangop.planning.model.actions import (
    WRITES_PER_PASS,
    CreatePlaceholder,
    Delete,
    Nominate,
    Write,
)
from gangop.planning.model.admission_groups import PendingSlot
from gangop.planning.model.records import CliqueSet, Pod
from gangop.planning.model.results import Clock
from gangop.planning.model.rivals import PodSelector
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.model.workload import Gang, Workload

# A fence takes over once its kubelet has had this long to reject it. As a slot has only so many at
# a time, that also bounds the writes which a stream of rivals can cause.
OVERLAP = timedelta(seconds=5)
MOST_FENCES = 4
MOST_RIVALS = 800  # For one fence, which must fit into etcd.


class HoldWriter:
    def __init__(self, snapshot: Snapshot, clock: Clock) -> None:
        self.writes: list[Write] = []
        self.keys: set[Hashable] = set()
        self._snapshot, self._clock = snapshot, clock
        self._bystanders = Bystanders(snapshot)
        self._unclaimed: dict[str, dict[str, list[Pod]]] = {}
        for each in snapshot.sets:
            by_slot = self._unclaimed[each.record.uid] = {}
            for name, pod in each.placeholders.items():
                by_slot.setdefault(name.rpartition(".")[0] if pod.node else name, []).append(pod)
        self._decided: set[str] = set()

    def take_placeholders(self, gang: Gang, slot: PendingSlot) -> Sequence[Pod]:
        own = self._unclaimed[gang.owner.uid]
        return own.pop(placeholders.name_of(gang, slot), ()) if own else ()

    def keep_nomination(self, owner: CliqueSet, pod: Pod | None, node: str | None) -> bool:
        """Returns whether there is nothing more to wait for."""
        if pod is None or (pod.nominated is None and node is None):
            return True
        self._decided.add(pod.uid)
        return pod.nominated == node or self._try(
            Nominate(owner, (owner.uid, "nominate"), pod, node)
        )

    def keep_placeholders(
        self, gang: Gang, slot: PendingSlot, existing: Sequence[Pod], hold: Hold
    ) -> bool:
        """Returns whether there is nothing more to wait for."""
        fenced = self._keep_fences(gang, slot, [each for each in existing if each.node], hold)
        owner, gated = gang.owner, next((each for each in existing if not each.node), None)
        if gated and hold.place:
            return self.keep_nomination(owner, gated, hold.place.node) and fenced
        if gated:
            self._delete(owner, gated)
            return gated.deleting and fenced
        if hold.place:
            return (
                self._create(owner, placeholders.gated(self._snapshot, gang, slot, hold.place))
                and fenced
            )
        return fenced

    def _keep_fences(self, gang: Gang, slot: PendingSlot, fences: list[Pod], hold: Hold) -> bool:
        """A fence cannot be changed, so a new rival gets one that takes over from the others.

        One that a kubelet has rejected, or that a webhook has changed, still counts. Otherwise it
        would be made again without end.
        """
        place = hold.fences_at
        if place and (fences or hold.against) and self._is_outranked(place):
            place = None
        here = {f.name: placeholders.kept_off(f) for f in fences if place and f.node == place.node}
        for fence in fences:
            ends = fence.created + placeholders.LIFETIME
            is_over = fence.name not in here or self._clock.has_passed(ends)
            if is_over or self._is_superseded(fence, fences, here):
                self._delete(gang.owner, fence)
        against, covered = hold.against[:MOST_RIVALS], set[PodSelector]().union(*here.values())
        if place is None or covered.issuperset(against) or len(fences) >= MOST_FENCES:
            return True
        if (name := placeholders.fence_name(gang, slot, place, against)) in here:
            return True
        if len(self.writes) >= WRITES_PER_PASS:
            return False
        merged = list(dict.fromkeys((*against, *sorted(covered))))[:MOST_RIVALS]
        terms = {each: self._bystanders.spared_by(each) for each in merged}
        body = placeholders.fence(self._snapshot, gang, slot, place, name, terms)
        return self._create(gang.owner, body)

    def _is_superseded(
        self, fence: Pod, fences: Sequence[Pod], kept_off: Mapping[str, Set[PodSelector]]
    ) -> bool:
        def takes_over(other: Pod) -> bool:
            own, theirs = kept_off[fence.name], kept_off[other.name]
            is_full = len(theirs) >= MOST_RIVALS and other.created > fence.created
            return own < theirs or is_full

        later = (f for f in fences if f.live and f.name in kept_off and takes_over(f))
        return any(self._clock.has_passed(each.created + OVERLAP) for each in later)

    def drop_the_rest(self, workload: Workload) -> None:
        """Ends the holds that no slot has asked for, but for the fences of an unbound pod."""
        owner, left = workload.record, self._unclaimed[workload.record.uid]
        for gang in workload.gangs if left else ():
            for clique in gang.cliques:
                for index, pod in clique.pods.items():
                    if node := gang.open_promises.get(pod.uid):
                        name = placeholders.name_of(gang, PendingSlot(clique, index))
                        left[name] = [each for each in left.get(name, ()) if each.node != node]
        for placeholder in chain(*left.values()):
            self._delete(owner, placeholder)
        for pod in workload.observed.pods:
            if pod.nominated and pod.gated and pod.live and pod.uid not in self._decided:
                self.keep_nomination(owner, pod, None)

    def _create(self, owner: CliqueSet, body: Json) -> bool:
        return self._try(CreatePlaceholder(owner, (owner.uid, "placeholder"), body))

    def _is_outranked(self, place: Place) -> bool:
        """The scheduler would preempt a fence for such a pod, as often as it was made."""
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
