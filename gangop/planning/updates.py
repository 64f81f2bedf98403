"""A changed template has to pass a dry run first, so that no pod is given up for a bad one."""

import dataclasses
from collections.abc import Iterator
from datetime import datetime

from gangop.planning import device_objects
from gangop.planning.actions import CheckPod, Plan
from gangop.planning.gangs import equip
from gangop.planning.model import Workload
from gangop.planning.pods import new_pod
from gangop.planning.problems import Problem
from gangop.planning.snapshot import Snapshot


class CheckPendingError(Exception):
    """Nothing can be said of the set until a dry run has come back."""


def update_problems(
    cluster: Snapshot, workload: Workload, plan: Plan, now: datetime
) -> Iterator[Problem]:
    owner = workload.record
    assert owner.blueprint
    blueprints = owner.blueprint.cliques
    outdated = {
        pod.slot.clique
        for pod in workload.snapshot.pods
        if pod.slot and pod.live and pod.slot.clique in blueprints
        if pod.revision != blueprints[pod.slot.clique].revision
    }
    samples = {
        clique.spec.name: (gang, clique)
        for gang in workload.gangs
        for clique in gang.cliques
        if clique.spec.replicas and clique.spec.name in outdated
    }
    unchecked = list(device_objects.missing_templates(cluster, owner)) if samples else []
    plan.writes += unchecked
    pending = bool(unchecked)
    for name, (gang, clique) in samples.items():
        key = owner.uid, name, blueprints[name].revision
        plan.keys.add(key)
        if key in cluster.checked:
            continue
        refusal = cluster.refusals.get(key)
        if not refusal or plan.has_passed(refusal.retry_at, now):
            changed = dataclasses.replace(clique, blueprint=blueprints[name])
            equip(owner, gang.spec, changed, gang.backends)
            plan.writes.append(CheckPod(owner, key, new_pod(cluster, gang, changed, 0)))
        if refusal:
            yield Problem(f"{refusal.message} Correct the template, or restore it.")
        pending |= refusal is None
    if pending:
        raise CheckPendingError
