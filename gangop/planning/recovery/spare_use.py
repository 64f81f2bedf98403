"""Gives a spare's node to the slots that have lost theirs.

That is a handover like a move's: the stage Hold puts a placeholder on the node before the spare
is deleted, so nothing else can take it in between.
"""

from collections.abc import Hashable, Iterator, Sequence
from itertools import chain

from gangop.api.podgang import Cause, Handover
from gangop.placement import fit, needs
from gangop.placement.admission import Denial
from gangop.placement.keys import Vacancy
from gangop.planning.model import handovers, segments
from gangop.planning.model.admission_groups import PendingSlot
from gangop.planning.model.records import Pod, Slot
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.model.workload import Gang
from gangop.planning.scheduling.topology import Topology

# One crash may be the program's, and that would use up the spare for nothing.
CRASHES_ON_A_NODE = 2


def may_have_spares(gang: Gang) -> bool:
    """It has them for as long as it has nodes of its own."""
    given = (h for c in gang.spec.cliques for h in (c.handovers or {}).values())
    has_nodes = any(pod.node for pod in gang.pods) or any(given)
    return has_nodes and not (gang.spec.halt or gang.is_done)


def _is_usable(snapshot: Snapshot, node: str) -> bool:
    return snapshot.is_schedulable(node) and not snapshot.is_down(node)


def is_sound(snapshot: Snapshot, spare: Pod) -> bool:
    """Whether a pod like it could still be bound to its node."""
    if spare.uid in snapshot.preempted or not spare.live:
        return False
    node, own = snapshot.node(spare.node or ""), spare.node_constraints
    is_barred = node and own and fit.exclusion(own, node)
    return spare.node is None or (_is_usable(snapshot, spare.node) and not is_barred)


def promised_nodes(gang: Gang) -> set[str]:
    given = (h for c in gang.spec.cliques for h in (c.handovers or {}).values())
    return {each.node for each in given if each.node and each.moved}


def held_nodes(gang: Gang) -> list[str]:
    return sorted({p.node for p in gang.spares if p.node and p.live} - promised_nodes(gang))


def use(snapshot: Snapshot, topology: Topology, gang: Gang) -> Gang:
    nodes = set(held_nodes(gang)) if gang.is_steady else set()
    free = {p.node: p for p in gang.spares if p.node in nodes and is_sound(snapshot, p)}
    if not (free and may_have_spares(gang)) or gang.in_doubt:
        return gang
    for (lost, _), slots in _homeless(snapshot, gang).items():
        suits = (p for p in free.values() if _suits(snapshot, topology, gang, p, lost, slots))
        if spare := next(suits, None):
            del free[spare.node or ""]
            for slot in slots:
                gang = _with_home(gang, slot, spare.node)
    return gang


def _homeless(
    snapshot: Snapshot, gang: Gang
) -> dict[tuple[str | None, Hashable], list[PendingSlot]]:
    """The slots of the minimum that cannot have their last node again, by that node."""
    denials = (each for each in snapshot.results.values() if isinstance(each, Denial))
    taken = frozenset[Vacancy]().union(*(each.taken_vacancies for each in denials))
    crashes = [each.node for each in gang.spec.failures if each.node and not each.disruption]
    found: dict[tuple[str | None, Hashable], list[PendingSlot]] = {}
    for slot in _replacements(gang):
        spec, index = slot.clique.spec, slot.pod_index
        vacancy = Vacancy(
            gang.owner.uid, Slot(gang.spec.set_replica, spec.group_replica, spec.name, index)
        )
        last = snapshot.vacancies.get(vacancy) or _last_pod(slot)
        node = slot.home or (last.node if last else None)
        is_given_up = (slot.handover and not slot.home) or (last and last.is_rejected)
        is_bad = not slot.has_moved and (
            is_given_up or crashes.count(node or "") >= CRASHES_ON_A_NODE
        )
        if node is None or is_bad or vacancy in taken or not _is_usable(snapshot, node):
            found.setdefault((node, None if node else slot), []).append(slot)
    return found


def _replacements(gang: Gang) -> Iterator[PendingSlot]:
    for clique in filter(gang.has_been_scheduled, gang.cliques):
        ranked = clique.spec.indices[: clique.spec.ranks.count if clique.spec.ranks else 0]
        for slot in (PendingSlot(clique, k) for k in ranked if k not in clique.finished):
            is_placed = slot.pod and (not slot.pod.gated or gang.home(slot.pod))
            is_covered = clique.spec.minimum and clique.minimum_scheduled
            if not (is_placed or is_covered):
                yield slot


def _last_pod(slot: PendingSlot) -> Pod | None:
    own = (pod for index, pod in slot.clique.former if index == slot.pod_index and pod.node)
    return max(own, key=lambda pod: pod.created, default=None)


def _suits(
    snapshot: Snapshot,
    topology: Topology,
    gang: Gang,
    spare: Pod,
    lost: str | None,
    slots: Sequence[PendingSlot],
) -> bool:
    """Whether the slots may go to the spare's node, and need what it holds."""
    node, cliques = snapshot.node(spare.node or ""), dict.fromkeys(each.clique for each in slots)
    assert node
    for clique, index in slots:
        own = next(ks for ks in segments.split(clique, clique.spec.indices) if index in ks)
        others = (PendingSlot(clique, k) for k in own)
        peers = chain([lost], (each.pod.node if each.pod else each.home for each in others))
        known = next((each for each in peers if each and snapshot.node(each)), node.name)
        if not topology.domains_of(gang, [(clique, index)], known).items() <= node.labels.items():
            return False
    specs = [c.parsed.template.spec.pod_spec for c in cliques if c.parsed]
    # Admission may add tolerations, which the spare has had too.
    selecting = (needs.node_constraints(spec) for spec in specs)
    if any(fit.exclusion(each, node._replace(taints=())) for each in selecting):
        return False
    has_devices = spare.claim_templates or spare.occupant.requests.is_accelerated
    asks = ("/" in name for spec in specs for name in needs.resource_requests(spec))
    return not has_devices or any(asks) or any(c.claim_templates or c.devices for c in cliques)


def _with_home(gang: Gang, slot: PendingSlot, node: str | None) -> Gang:
    given = dict(gang.spec.cliques[gang.cliques.index(slot.clique)].handovers or {})
    before, last = slot.handover, _last_pod(slot)
    # If its last pod was given up and may still run, the next one goes on waiting for that.
    awaited = before and (before.pod or (last.uid if last else None))
    cause = before.cause if before else Cause.RESTART
    given[str(slot.pod_index)] = Handover(cause=cause, pod=awaited or None, node=node, moved=True)
    return handovers.amend_clique(gang, slot.clique, handovers=given)
