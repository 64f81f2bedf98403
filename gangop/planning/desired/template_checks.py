"""A changed template has to pass a dry run first, so that no pod is given up for a bad one."""

from collections.abc import Hashable, Sequence, Set
from dataclasses import replace
from typing import NamedTuple

from gangop.planning.desired.gangs import with_claims
from gangop.planning.devices import device_objects
from gangop.planning.model.actions import CheckPod, Write
from gangop.planning.model.results import Clock
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.model.workload import Workload
from gangop.planning.pods.builder import new_pod
from gangop.planning.spec.problems import Problem


class TemplateCheck(NamedTuple):
    writes: Sequence[Write]
    keys: Set[Hashable]
    problems: Sequence[Problem]
    pending: bool
    """Whether a dry run has yet to come back, so that nothing can be said of the set."""


def check(snapshot: Snapshot, workload: Workload, clock: Clock) -> TemplateCheck:
    """Tries one pod of each clique that has pods of another revision."""
    owner = workload.record
    parsed_cliques = owner.parsed_cliques
    outdated = {
        pod.slot.clique
        for pod in workload.observed.pods
        if pod.slot and pod.live and pod.slot.clique in parsed_cliques
        if pod.revision != parsed_cliques[pod.slot.clique].revision
    }
    samples = {
        clique.spec.name: (gang, clique)
        for gang in workload.gangs
        for clique in gang.cliques
        if clique.spec.replicas and clique.spec.name in outdated
    }
    writes: list[Write] = list(device_objects.missing_templates(snapshot, owner)) if samples else []
    keys, problems, pending = set[Hashable](), list[Problem](), bool(writes)
    for name, (gang, clique) in samples.items():
        keys.add(key := (owner.uid, name, parsed_cliques[name].revision))
        if key in snapshot.dry_runs:
            continue
        refusal = snapshot.refusals.get(key)
        if not refusal or clock.has_passed(refusal.retry_at):
            changed = replace(clique, parsed=parsed_cliques[name])
            changed = with_claims(owner, gang.spec, changed, gang.backends)
            writes.append(CheckPod(owner, key, new_pod(snapshot, gang, changed, 0)))
        if refusal:
            problems.append(Problem(f"{refusal.message} Correct the template, or restore it."))
        pending |= refusal is None
    return TemplateCheck(writes, keys, problems, pending)
