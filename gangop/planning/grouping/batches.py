"""Divides a gang's empty and gated slots into its minimum and its surplus."""

from collections.abc import Iterable, Iterator

from gangop.api.podgang import Cause
from gangop.planning.children.stage import Children
from gangop.planning.model.admission_groups import PendingSlot, PodBatch, Prerequisites
from gangop.planning.model.workload import Clique, Gang, Workload


def pending(workloads: Iterable[Workload], children: Children) -> list[PodBatch]:
    """In order of precedence: older sets first, and a base gang before its scaled gangs."""
    batches: list[PodBatch] = []
    for workload in workloads:
        for replica in workload.replicas:
            base = None
            for gang in () if replica.frozen else replica.gangs:
                if gang.spec.halt:
                    continue
                own = list(_of_gang(gang, children.prerequisites[gang.key], base))
                if own and gang.base is None and not gang.started:
                    base = own[0]
                batches += own
    for batch in batches if children.unclaimable else ():
        waits = (children.unclaimable.get(slot.clique) for slot in batch.slots)
        batch.unclaimable = next(filter(None, waits), None)
    return batches


def _of_gang(gang: Gang, prerequisites: Prerequisites, base: PodBatch | None) -> Iterator[PodBatch]:
    needed, extra = {}, {}
    for clique in gang.cliques:
        built = (index for index in clique.spec.indices if index not in clique.backlog)
        unfinished = (index for index in built if index not in clique.finished)
        pods = clique.pods
        slots = [PendingSlot(clique, k) for k in unfinished if k not in pods or pods[k].gated]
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
            parent, refill = None if gang.started else base, clique.wave in running
            together[key] = PodBatch(gang, prerequisites, [], parent=parent, refill=refill)
        parents[clique] = together[key]
        parents[clique].slots.append(slot)
    yield from together.values()
    for clique, slots in extra.items():
        # Slots that take over a pod's node get their own batch, as they wait only for that pod.
        kinds: dict[object, list[PendingSlot]] = {}
        for each in () if clique.finished and clique.is_done else slots:
            kinds.setdefault((bool(each.home), _is_successor(each)), []).append(each)
        for kind in kinds.values():
            yield PodBatch(gang, prerequisites, kind, surplus=True, parent=parents.get(clique))


def _is_successor(slot: PendingSlot) -> bool:
    """A rollout's new pods may not fit, and must not hold up replacements of the old revision."""
    return slot.handover is not None and slot.handover.cause == Cause.ROLLOUT
