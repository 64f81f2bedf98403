"""A changed template has to pass a dry run first, so that no pod is given up for a bad one."""

import dataclasses
from collections.abc import Iterator
from datetime import datetime

from gangop.planning.desired.gangs import equip
from gangop.planning.devices import device_objects
from gangop.planning.model.actions import CheckPod, Plan
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.model.workload import Workload
from gangop.planning.pods.builder import new_pod
from gangop.planning.spec.problems import Problem


class CheckPendingError(Exception):
    """Nothing can be said of the set until a dry run has come back."""


def update_problems(
    snapshot: Snapshot, workload: Workload, plan: Plan, now: datetime
) -> Iterator[Problem]:
    owner = workload.record
    assert owner.parsed
    parsed_cliques = owner.parsed.cliques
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
    unchecked = list(device_objects.missing_templates(snapshot, owner)) if samples else []
    plan.writes += unchecked
    pending = bool(unchecked)
    for name, (gang, clique) in samples.items():
        key = owner.uid, name, parsed_cliques[name].revision
        plan.keys.add(key)
        if key in snapshot.dry_runs:
            continue
        refusal = snapshot.refusals.get(key)
        if not refusal or plan.has_passed(refusal.retry_at, now):
            changed = dataclasses.replace(clique, parsed=parsed_cliques[name])
            equip(owner, gang.spec, changed, gang.backends)
            plan.writes.append(CheckPod(owner, key, new_pod(snapshot, gang, changed, 0)))
        if refusal:
            yield Problem(f"{refusal.message} Correct the template, or restore it.")
        pending |= refusal is None
    if pending:
        raise CheckPendingError
