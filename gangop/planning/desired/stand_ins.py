"""Gangs of one pod, for the dry run of a changed clique that has no pod to be replaced.

Without it, a refused template would be accepted as soon as its set was suspended or scaled to zero.
"""

from datetime import datetime

from gangop.api import names
from gangop.api.podgang import GangClique, PodGangSpec, Wave
from gangop.backends.base import Backend
from gangop.planning.model.records import NO_PLACEMENT, CliqueSet
from gangop.planning.model.snapshot import SetSnapshot
from gangop.planning.model.workload import Clique, Gang


def of_new_templates(
    observed: SetSnapshot, backends: tuple[Backend, ...], now: datetime
) -> dict[str, tuple[Gang, Clique]]:
    """By clique. A set's first templates have none, as there is nothing to go back to."""
    owner, stored = observed.record, observed.revisions.values()
    known = {(name, c.revision) for revision in stored for name, c in revision.cliques.items()}
    found = {}
    for name, parsed in owner.parsed_cliques.items() if known else ():
        if (name, parsed.revision) not in known:
            found[name] = of_clique(owner, name, backends, now)
    return found


def of_clique(
    owner: CliqueSet, name: str, backends: tuple[Backend, ...], now: datetime
) -> tuple[Gang, Clique]:
    spec = GangClique(name=name, replicas=1, min_available=1, wave=Wave(number=0, pods=1, total=1))
    if group := owner.parsed and owner.parsed.group_of.get(name):
        spec = spec.model_copy(update={"group": group.name, "group_replica": 0})
    whole = PodGangSpec(
        pod_clique_set=owner.name, set_replica=0, attempt=1, attempt_started_at=now, cliques=[spec]
    )
    clique, base = Clique(spec, owner.parsed_cliques[name], {}), names.join(owner.name, 0)
    return Gang(owner, base, whole, None, NO_PLACEMENT, [clique], backends), clique
