"""Divides a gang's empty and gated slots into its minimum and its surplus."""

from collections.abc import Iterable, Iterator

from gangop.api.podgang import Cause
from gangop.planning.children.stage import Children
from gangop.planning.model import segments
from gangop.planning.model.admission_groups import PendingSlot, PodBatch, Prerequisites
from gangop.planning.model.ranks import world_of
from gangop.planning.model.workload import Clique, Gang, Workload


def pending(workloads: Iterable[Workload], children: Children) -> list[PodBatch]:
    """In order of precedence: older sets first, and a base gang before its scaled gangs."""
    batches: list[PodBatch] = []
    for workload in workloads:
        for replica in workload.replicas:
            base: PodBatch | None = None
            for gang in () if replica.frozen else replica.gangs:
                if gang.spec.halt:
                    continue
                parent = base if gang.follows_base else None
                own = list(_of_gang(gang, children.prerequisites[gang.key], parent))
                if own and gang.base is None and not gang.started:
                    base = own[0]
                batches += own
    for batch in batches:
        waits = (children.unclaimable.get(slot.clique) for slot in batch.slots)
        batch.unclaimable = next(filter(None, waits), batch.volume_obstacle)
    return batches


def _of_gang(gang: Gang, prerequisites: Prerequisites, base: PodBatch | None) -> Iterator[PodBatch]:
    needed, extra = {}, {}
    for clique in gang.cliques:
        built = (index for index in clique.spec.indices if index not in clique.backlog)
        unfinished = (index for index in built if index not in clique.finished)
        pods = clique.pods
        slots = [PendingSlot(clique, k) for k in unfinished if k not in pods or pods[k].gated]
        if clique.started:
            slots.sort(key=lambda slot: (slot in prerequisites.stuck_slots, _is_successor(slot)))
        lacking = max(clique.needed - clique.released, 0)
        while 0 < lacking < len(slots) and _go_together(*slots[lacking - 1 : lacking + 1]):
            if slots[lacking] in prerequisites.stuck_slots:
                break
            lacking += 1
        needed[clique], extra[clique] = slots[:lacking], slots[lacking:]
    # A clique that has released pods is made whole on its own, so that one role's trouble does not
    # keep another short. The others start together with their wave.
    running = {clique.wave for clique in gang.cliques if clique.started}
    parents: dict[Clique, PodBatch] = {}
    together: dict[object, PodBatch] = {}
    for clique, slot in ((c, each) for c in gang.cliques for each in needed[c]):
        # Once its wave has been bound, the same goes for each segment.
        segment = segments.number(*slot) if clique.wave in gang.assembled_waves else None
        key = (clique, _is_successor(slot), segment) if clique.started else _unit(gang, clique)
        if key not in together:
            parent, refill = None if gang.started else base, clique.wave in running
            together[key] = PodBatch(gang, prerequisites, [], parent=parent, refill=refill)
        parents[clique] = together[key]
        parents[clique].slots.append(slot)
    yield from together.values()
    for clique, slots in extra.items():
        # Slots that take over a pod's node get their own batch, as they wait only for that pod.
        kinds: dict[object, list[PendingSlot]] = {}
        for each in () if clique.finished and clique.is_done else slots:
            key = bool(each.home), _is_successor(each), segments.number(*each)
            kinds.setdefault(key, []).append(each)
        for kind in kinds.values():
            yield PodBatch(gang, prerequisites, kind, surplus=True, parent=parents.get(clique))


def _go_together(slot: PendingSlot, other: PendingSlot) -> bool:
    """A minimum does not end within a segment, or the rest might find its domain full."""
    same = segments.of(slot.clique) and segments.number(*slot) == segments.number(*other)
    return bool(same) and _is_successor(slot) == _is_successor(other)


def _unit(gang: Gang, clique: Clique) -> object:
    """Model replicas that have lost all their pods come back one by one, as each finds capacity."""
    alone = clique.wave in gang.assembled_waves and not (
        gang.backends or gang.owner.spec.completion
    )
    return clique.wave, world_of(clique.spec) if alone else None


def _is_successor(slot: PendingSlot) -> bool:
    """A rollout's new pods may not fit, and must not hold up replacements of the old revision."""
    return slot.handover is not None and slot.handover.cause == Cause.ROLLOUT
