"""The slots that have yet to be released, grouped by what must go together."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from gangop.api.podgang import Cause, Handover, Setback
from gangop.backends import KUEUE
from gangop.planning.model.actions import Wait
from gangop.planning.model.records import Pod
from gangop.planning.model.workload import Clique, Gang, Workload


class PendingSlot(NamedTuple):
    """A slot that is empty, or whose pod is gated."""

    clique: Clique
    pod_index: int

    @property
    def pod(self) -> Pod | None:
        return self.clique.pods.get(self.pod_index)

    @property
    def handover(self) -> Handover | None:
        return self.clique.handover(self.pod_index)

    @property
    def home(self) -> str | None:
        """The node that the slot had before it was handed over."""
        return self.handover.node if self.handover else None


@dataclass(eq=False)
class PodBatch:
    """A gang's minimum, what one clique of a started gang lacks of it, or one clique's surplus."""

    gang: Gang
    slots: list[PendingSlot]
    surplus: bool = False
    parent: "PodBatch | None" = None
    """The minimum without which this batch is of no use."""
    hold: Wait | None = None
    """Why it stays gated even when all its pods exist."""
    refill: bool = False
    """Whether it replaces pods whose peers are already out."""
    awaits_turn: bool = False
    unshared: set[PendingSlot] = field(default_factory=set)
    """Fractions that have no share of a GPU yet."""
    group: "AdmissionGroup" = field(init=False)

    @property
    def obstacle(self) -> Wait | None:
        return next(filter(None, (slot.clique.obstacle for slot in self.slots)), None)

    def claims(self, template: str) -> int:
        return sum(template in slot.clique.claim_templates for slot in self.slots)

    @property
    def claim_templates(self) -> set[str]:
        cliques = {slot.clique for slot in self.slots}
        return {name for clique in cliques for name in clique.claim_templates}


@dataclass(eq=False)
class AdmissionGroup:
    """Batches whose pods are created together: one, or all that a quorum ties."""

    batches: list[PodBatch]
    quorum: bool = False
    after: "list[AdmissionGroup]" = field(default_factory=list)
    """Units whose pods must exist first, as this one's would only take their quota."""
    refusal: Wait | None = None
    blocker: Wait | None = None
    """Why it may not ask for room yet."""
    denial: Wait | None = None
    share_wait: Wait | None = None
    awaited: int = 0
    """Preempted pods that have yet to go."""
    cleared: bool = False
    """Whether admission lets it go."""
    stored: bool = False
    """Whether all its promises are on the PodGangs."""
    crowded: bool = False
    """Whether pods that are about to be deleted still have seats in its quorum."""

    def __post_init__(self) -> None:
        for batch in self.batches:
            batch.group = self

    @property
    def all_or_nothing(self) -> bool:
        return self.quorum or not self.batches[0].surplus

    @property
    def setbacks(self) -> list[Setback]:
        return [batch.gang.spec.setback for batch in self.batches if batch.gang.spec.setback]

    @cached_property
    def queued(self) -> bool:
        """Whether another controller has yet to grant its quota."""
        queueing = (b for b in self.batches if any(each.gates for each in b.gang.backends))
        waiting = [is_queued(o.pod) for batch in queueing for o in batch.slots if o.pod]
        return any(waiting) if self.all_or_nothing else bool(waiting) and all(waiting)

    @cached_property
    def unclaimed(self) -> Pod | None:
        """A pod that could not be scheduled, as its claims have not been generated."""
        pods = (slot.pod for batch in self.batches for slot in batch.slots)
        return next((pod for pod in pods if pod and pod.awaits_claims), None)

    @cached_property
    def complete(self) -> bool:
        return all(slot.pod for batch in self.batches for slot in batch.slots)


def is_queued(pod: Pod) -> bool:
    """Whether Kueue has yet to grant its quota."""
    return any(gate in KUEUE.gates for gate in pod.gates)


def pending(workloads: Iterable[Workload]) -> list[PodBatch]:
    """In order of precedence: older sets first, and a base gang before its scaled gangs."""
    batches: list[PodBatch] = []
    for workload in workloads:
        for replica in workload.replicas:
            base = None
            for gang in () if replica.frozen else replica.gangs:
                own = [] if gang.spec.halt else list(_of_gang(gang, base))
                if own and gang.base is None and not gang.started:
                    base = own[0]
                batches += own
    return batches


def _of_gang(gang: Gang, base: PodBatch | None) -> Iterator[PodBatch]:
    needed, extra = {}, {}
    for clique in gang.cliques:
        slots = [
            PendingSlot(clique, index)
            for index in clique.spec.indices
            if index not in clique.pods or clique.pods[index].gated
            if index not in clique.finished
        ]
        if clique.started:
            slots.sort(key=_is_successor)
        lacking = max(clique.needed - clique.released, 0)
        needed[clique], extra[clique] = slots[:lacking], slots[lacking:]
    # A clique that has released pods is made whole on its own, so that one role's trouble does not
    # keep another short. The others start together with their wave.
    running = {clique.wave for clique in gang.cliques if clique.started}
    parents: dict[Clique, PodBatch] = {}
    together: dict[object, PodBatch] = {}
    for clique, slot in ((c, each) for c in gang.cliques for each in needed[c]):
        key = (clique, _is_successor(slot)) if clique.started else clique.wave
        if key not in together:
            parent = None if gang.started else base
            together[key] = PodBatch(gang, [], parent=parent, refill=clique.wave in running)
        parents[clique] = together[key]
        parents[clique].slots.append(slot)
    yield from together.values()
    for clique, slots in extra.items():
        # Those that take over from a pod have its room, and wait for nothing but that pod.
        kinds: dict[object, list[PendingSlot]] = {}
        for each in () if clique.finished and clique.is_done else slots:
            kinds.setdefault((bool(each.home), _is_successor(each)), []).append(each)
        for kind in kinds.values():
            yield PodBatch(gang, kind, surplus=True, parent=parents.get(clique))


def _is_successor(slot: PendingSlot) -> bool:
    """A new revision may not fit, and must not hold back the mending of the old."""
    return slot.handover is not None and slot.handover.cause == Cause.ROLLOUT
