"""The slots that have yet to be released, grouped by what must start together.

Only the stage Group fills these in. Later stages read them.
"""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Set
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple

from gangop.api.podgang import Handover
from gangop.backends import KUEUE
from gangop.backends.base import Group
from gangop.planning.model.records import Pod
from gangop.planning.model.waits import Wait, most_telling
from gangop.planning.model.workload import Clique, Gang


class Prerequisites(NamedTuple):
    """Whether the objects exist that a gang needs before it can have pods."""

    has_scale_targets: bool = False
    """Whether its replica's scale targets are stored, after which its PodGang is written."""
    is_recorded: bool = False
    """Whether its PodGang, and the PodGroups of other schedulers, are stored as they should be."""
    are_met: bool = False
    """Whether its Service exists too, so that pods may be created and released."""
    awaits_a_child: bool = False
    """Whether its Service or a scale target is being written in this pass."""
    obstacle: Wait | None = None
    """Why the prerequisites cannot be met."""
    pod_groups: Mapping[int, Group] = {}
    """What other schedulers are told of each wave."""
    volume_waits: Mapping["PendingSlot", Wait] = {}
    """The slots that may start no pod yet, because of their volume claims."""
    stuck_slots: Set["PendingSlot"] = frozenset()
    """The slots whose volumes will be of no use until someone steps in."""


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
    def has_moved(self) -> bool:
        """Whether its home was found for a move."""
        return bool(self.handover and self.handover.moved)

    @property
    def home(self) -> str | None:
        """The node that the slot had before it was handed over."""
        return self.handover.node if self.handover else None


@dataclass(eq=False)
class PodBatch:
    """Slots of one gang: its minimum, the gap in a started clique's minimum, or a surplus."""

    gang: Gang
    prerequisites: Prerequisites
    slots: list[PendingSlot]
    surplus: bool = False
    parent: "PodBatch | None" = None
    """The minimum without which this batch is of no use."""
    refill: bool = False
    """Whether it replaces pods whose peers are already released."""
    unclaimable: Wait | None = None
    """Something that its pods would claim does not exist yet, so they are not created."""
    deferral: Wait | None = None
    """Why it stays gated even when all its pods exist."""
    group: "AdmissionGroup" = field(init=False)

    @property
    def volume_obstacle(self) -> Wait | None:
        """Why it cannot start for long, so that no capacity is to be kept for it."""
        waits, stuck = self.prerequisites.volume_waits, self.prerequisites.stuck_slots
        found = [waits.get(slot) if slot in stuck else None for slot in self.slots if stuck]
        return most_telling(found) if all(found) or not self.surplus else None

    def claims(self, template: str) -> int:
        return sum(template in slot.clique.claim_templates for slot in self.slots)

    @property
    def claim_templates(self) -> set[str]:
        cliques = {slot.clique for slot in self.slots}
        return {name for clique in cliques for name in clique.claim_templates}

    @property
    def shape(self) -> Hashable:
        """Equal for batches whose pods cost the same quota."""
        sizes = Counter(slot.clique for slot in self.slots)
        parsed = ((c.spec, c.parsed.revision, size) for c, size in sizes.items() if c.parsed)
        return tuple((s.name, s.group_replica is None, revision, n) for s, revision, n in parsed)


@dataclass(eq=False)
class AdmissionGroup:
    """Batches that are created and admitted together: one, or all those of a quorum."""

    batches: list[PodBatch]
    quorum: bool = False
    after: "list[AdmissionGroup]" = field(default_factory=list)
    """Groups whose pods must exist first, as this one's would only take their quota."""
    crowded: bool = False
    """Whether pods that are about to be deleted still count towards its quorum."""
    hopeless: bool = False
    """Whether its pods would hold quota for a quorum that can never be filled."""
    refusal: Wait | None = None
    """Why the API server did not create its pods, the last time."""

    def __post_init__(self) -> None:
        for batch in self.batches:
            batch.group = self

    @property
    def all_or_nothing(self) -> bool:
        return self.quorum or not self.batches[0].surplus

    @cached_property
    def key(self) -> Hashable:
        """The key under which a refusal is remembered. Any edit that could help changes it."""
        return tuple((*b.gang.key, b.surplus, b.deferral is None, b.shape) for b in self.batches)

    @property
    def slots(self) -> Iterator[tuple[PodBatch, PendingSlot]]:
        return ((batch, slot) for batch in self.batches for slot in batch.slots)

    @cached_property
    def queued(self) -> bool:
        """Whether another controller has yet to grant its quota."""
        queueing = (b for b in self.batches if any(each.gates for each in b.gang.backends))
        waiting = [is_queued(slot.pod) for batch in queueing for slot in batch.slots if slot.pod]
        return any(waiting) if self.all_or_nothing else bool(waiting) and all(waiting)

    @cached_property
    def volume_wait(self) -> Wait | None:
        """Why some of its slots may start no pod. A surplus goes on without those."""
        waiting = (batch for batch in self.batches if batch.prerequisites.volume_waits)
        return most_telling(b.prerequisites.volume_waits.get(s) for b in waiting for s in b.slots)

    @cached_property
    def awaits_claims(self) -> bool:
        """Whether a pod could not be scheduled, as its claims have not been generated."""
        return any(slot.pod and slot.pod.awaits_claims for _, slot in self.slots)

    @cached_property
    def has_all_pods(self) -> bool:
        return all(slot.pod for _, slot in self.slots)


def is_queued(pod: Pod) -> bool:
    """Whether Kueue has yet to grant its quota."""
    return any(gate in KUEUE.gates for gate in pod.gates)
