"""Finds PodGangs that someone has edited into a form that gangop cannot have written.

Such a PodGang would claim another's pods, or none. gangop deletes it, and makes it again from them.
"""

from collections.abc import Iterator

from gangop.api import names
from gangop.api.podgang import GangClique
from gangop.api.status import Reason
from gangop.planning.model.records import CliqueSet, StoredGang
from gangop.planning.model.snapshot import SetSnapshot
from gangop.planning.spec.parsed_spec import ParsedSpec
from gangop.planning.spec.problems import Problem, at

_REASONS = frozenset(Reason)


def of(owner: CliqueSet, gang: StoredGang) -> str | None:
    """The field that is wrong, if any."""
    spec = gang.spec
    base = names.join(owner.name, spec.set_replica)
    if spec.pod_clique_set != owner.name:
        return "spec.podCliqueSet"
    if gang.name != base and not gang.name.startswith(f"{base}-"):
        return "spec.setReplica"
    if spec.base_gang != (None if gang.name == base else base):
        return "spec.baseGang"
    if not all(each.reason in _REASONS for each in (spec.setback, spec.last_failure) if each):
        return "reason"
    keys = {(clique.group_replica, clique.name) for clique in spec.cliques}
    # A surge can double a set.
    is_too_large = sum(clique.replicas for clique in spec.cliques) > 2 * names.MAX_PODS
    fits = all(_has_slots(c) and _belongs(owner, gang, c) for c in spec.cliques)
    return (
        None if fits and len(keys) == len(spec.cliques) > 0 and not is_too_large else "spec.cliques"
    )


def _has_slots(clique: GangClique) -> bool:
    slots = clique.slots
    if slots is not None and not len(slots) == len(set(slots)) == clique.replicas:
        return False
    return all(key.isdecimal() and len(key) <= 10 for key in clique.handovers or ())


def _belongs(owner: CliqueSet, gang: StoredGang, clique: GangClique) -> bool:
    """A clique that has left the template is no damage. Its pods go in their turn."""
    base, index = names.join(owner.name, gang.spec.set_replica), clique.group_replica
    if (clique.group is None) != (index is None) or (index or 0) >= 2 * names.MAX_PODS:
        return False
    if owner.parsed and clique.name in owner.parsed.cliques:
        group = owner.parsed.group_of.get(clique.name)
        if clique.group != (group and group.name):
            return False
    return gang.name in (base, names.join(base, clique.group, index))


def regrouped(observed: SetSnapshot, parsed: ParsedSpec) -> Iterator[Problem]:
    """Cliques that the template has put in another group than their pods and PodGangs have.

    A clique's name stands for its group in its pods' slots, so it cannot be in two at once.
    """
    specs = (gang.spec for gang in observed.gangs.values())
    for replica, clique in ((each.set_replica, c) for each in specs for c in each.cliques):
        group, new = parsed.group_of.get(clique.name), parsed.cliques.get(clique.name)
        if not new or clique.group == (group and group.name):
            continue
        label = clique.group and names.join(observed.record.name, replica, clique.group)
        pods = (p for p in observed.pods if p.slot and p.slot.clique == clique.name and p.live)
        if any(pod.occupant.labels.get(names.SCALING_GROUP) == label for pod in pods):
            remedy = "give it another name there, or put it back."
            yield at(f"{new.path}.name", f"is {clique.name}, which runs in another group: {remedy}")
            return
