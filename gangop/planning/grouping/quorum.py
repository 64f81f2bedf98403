"""A blocking ComputeDomain starts at exactly numNodes: decides whose pods make up that number.

A node has one channel, so each pod that claims the domain stands for one node.
"""

from collections.abc import Collection, Mapping, Sequence, Set
from dataclasses import dataclass, field

from gangop.api.names import MAX_QUORUM
from gangop.api.status import Details, Reason
from gangop.planning.grouping import subset_sum
from gangop.planning.model import compute_domains
from gangop.planning.model.admission_groups import AdmissionGroup, PodBatch
from gangop.planning.model.compute_domains import Mode
from gangop.planning.model.connected_groups import linked
from gangop.planning.model.records import ComputeDomain
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.model.waits import Wait


@dataclass
class Quorums:
    batches: list[PodBatch]
    groups: list[AdmissionGroup] = field(default_factory=list)
    unsatisfiable: dict[str, Wait] = field(default_factory=dict)
    """The ComputeDomains that can never be filled, by their claim template."""


def fill(
    snapshot: Snapshot, batches: list[PodBatch], templates: Mapping[str, Mode], leaving: Set[str]
) -> Quorums:
    """Holds the batches that a quorum cannot use, and joins the others into admission groups."""
    result = Quorums(batches)
    for batch in batches:
        batch.deferral = batch.unclaimable or compute_domains.missing(
            snapshot, batch.claim_templates
        )
    # A deferral for one domain takes pods from any other that the batch claims, so this repeats
    # until the number of held batches no longer changes.
    held = -1
    while held != (held := sum(batch.deferral is not None for batch in result.batches)):
        for template, mode in sorted(templates.items()):
            if template not in result.unsatisfiable:
                _fill_domain(snapshot, result, template, mode, leaving)
    for template, group in _make_groups(result, templates).items():
        group.crowded |= any(pod.uid in leaving for pod in snapshot.claimants[template])
    return result


def _is_held(batch: PodBatch | None) -> bool:
    return batch is not None and (batch.deferral is not None or _is_held(batch.parent))


def _fill_domain(
    snapshot: Snapshot, result: Quorums, template: str, mode: Mode, leaving: Set[str]
) -> None:
    domain = snapshot.domains[template]
    released = [p for p in snapshot.claimants[template] if not p.gated and p.uid not in leaving]
    stranded = sum(pod.is_stranded(domain) for pod in released)
    taken = len({pod.node or pod.uid for pod in released if not pod.is_stranded(domain)})
    claiming = [batch for batch in result.batches if batch.claims(template)]
    free = [batch for batch in claiming if not _is_held(batch)]
    items = _items(free, template, taken < domain.num_nodes)
    chosen = None
    if domain.num_nodes <= MAX_QUORUM:
        chosen = subset_sum.fill([item for item, _, _ in items], max(domain.num_nodes - taken, 0))
    if chosen is None:
        total = taken + sum(batch.claims(template) for batch in claiming)
        usable = taken + sum(batch.claims(template) for batch in free)
        wait = _unsatisfiable(domain, mode, total, usable, stranded)
        result.unsatisfiable[template] = wait
        for batch in free:
            batch.deferral = wait
        return
    full = Wait(
        Reason.COMPUTE_DOMAIN_FULL,
        f"ComputeDomain {domain.name} takes exactly {domain.num_nodes} nodes, and other pods make "
        f"up that number. Scale down, or recreate the domain with a larger numNodes. "
        f"{mode.advice}",
    )
    for position, (_, minimum, surpluses) in enumerate(items):
        if minimum and position not in chosen:
            minimum.deferral = full
        left = chosen.get(position, 0)
        for batch in surpluses:
            inside, outside = batch.slots[:left], batch.slots[left:]
            left -= len(inside)
            if not inside:
                batch.deferral = full
            elif outside:
                batch.slots = inside
                rest = PodBatch(batch.gang, batch.prerequisites, outside, surplus=True)
                rest.parent, rest.deferral = batch.parent, full
                result.batches.append(rest)


def _items(
    batches: Sequence[PodBatch], template: str, is_short: bool
) -> list[tuple[subset_sum.Item, PodBatch | None, list[PodBatch]]]:
    """A search item for each minimum and its surplus. What started gangs lack comes first."""
    surpluses: dict[PodBatch | None, list[PodBatch]] = {}
    followers: dict[PodBatch | None, list[PodBatch]] = {}
    claiming = set(batches)
    for batch in sorted(batches, key=lambda batch: not batch.gang.started):
        # A batch does not depend on a base gang that is outside this domain.
        parent = batch.parent if batch.parent in claiming else None
        (surpluses if batch.surplus else followers).setdefault(parent, []).append(batch)
    in_order = [b for first in followers.get(None, ()) for b in (first, *followers.get(first, ()))]
    items = []
    # The last item is the surplus of gangs that have their minimum already.
    for minimum in [*in_order, None]:
        extra = surpluses.get(minimum, [])
        item = subset_sum.Item(
            minimum.claims(template) if minimum else 0,
            sum(len(batch.slots) for batch in extra),
            len(followers.get(minimum, ())) if minimum else 0,
            required=is_short and minimum is not None and minimum.refill,
        )
        items.append((item, minimum, extra))
    return items


def _unsatisfiable(
    domain: ComputeDomain, mode: Mode, total: int, usable: int, stranded: int
) -> Wait:
    needed, fillable = domain.num_nodes, None
    if stranded:
        cause = (
            f"only {total} pods claim it: {stranded} running pods belong to the domain it "
            "replaced. Delete them, and their replacements will join this one."
        )
    elif total < needed:
        remedy = f"Raise replicas, or recreate the domain with numNodes: {total}."
        cause, fillable = f"only {total} pods claim it. {remedy}", total
    elif needed > MAX_QUORUM:
        cause = f"the limit is {MAX_QUORUM}. Recreate the domain with a smaller numNodes."
    elif usable < needed:
        cause = (
            f"of the {total} pods that claim it only {usable} can be released, as another claim "
            f"holds the rest. See to that claim, or recreate the domain with numNodes: {usable}."
        )
        fillable = usable
    else:
        cause = (
            f"no choice of whole gangs among the {usable} pods that claim it makes exactly that. "
            f"Change replicas, or recreate the domain with numNodes: {usable}."
        )
        fillable = usable
    return Wait(
        Reason.COMPUTE_DOMAIN_UNSATISFIABLE,
        f"ComputeDomain {domain.name} needs {needed} nodes, but {cause} {mode.advice}",
        Details(kind="ComputeDomain", name=domain.name, num_nodes=fillable),
    )


def _make_groups(result: Quorums, templates: Collection[str]) -> dict[str, AdmissionGroup]:
    """Gives every batch its admission group, and returns those of quorums by claim template."""
    claimed = {batch: batch.claim_templates.intersection(templates) for batch in result.batches}
    members = [batch for batch in result.batches if claimed[batch] and not _is_held(batch)]
    quorums: dict[str, AdmissionGroup] = {}
    for merged in linked({frozenset(claimed[batch]) for batch in members}):
        group = AdmissionGroup([batch for batch in members if claimed[batch] & merged], quorum=True)
        quorums |= dict.fromkeys(merged, group)
    grouped = set(members)
    for batch in result.batches:
        if batch not in grouped:
            AdmissionGroup([batch], after=[quorums[t] for t in claimed[batch] if t in quorums])
    for batch in result.batches:
        if batch.parent and batch.parent.group is not batch.group:
            batch.group.after.append(batch.parent.group)
    result.groups = list(dict.fromkeys(batch.group for batch in result.batches))
    return quorums
