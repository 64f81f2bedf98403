"""Finds PodGangs that someone has edited into a form that gangop cannot have written.

Such a PodGang would claim another's pods, or none. gangop deletes it, and makes it again from them.
"""

from gangop.api import names
from gangop.api.podgang import GangClique
from gangop.api.status import Reason
from gangop.planning.model.records import CliqueSet, StoredGang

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
    if owner.parsed is None:
        return True
    if clique.name not in owner.parsed.cliques:
        return False
    group, index = owner.parsed.group_of.get(clique.name), clique.group_replica
    if group is None or index is None:
        return (group, index, clique.group, gang.spec.base_gang) == (None, None, None, None)
    scaled = (group.name, index) if index >= group.min_available else ()
    name = names.join(owner.name, gang.spec.set_replica, *scaled)
    return (clique.group, gang.name) == (group.name, name) and index < 2 * names.MAX_PODS
