"""What a changed template means for pods that exist. No pod is given up for a bad one."""

from collections.abc import Iterator
from datetime import datetime

from gangop.planning.actions import CheckPod, Plan
from gangop.planning.model import Workload
from gangop.planning.pods import new_pod
from gangop.planning.snapshot import Snapshot


class CheckPendingError(Exception):
    """Nothing can be said of the set until a dry run has come back."""


def update_problems(
    cluster: Snapshot, workload: Workload, plan: Plan, now: datetime
) -> Iterator[str]:
    owner = workload.record
    assert owner.blueprint
    blueprints = owner.blueprint.cliques
    outdated: dict[str, bool] = {}  # Whether any of the clique's outdated pods has served.
    proven = {pod.uid for g in workload.gangs if g.stored and g.stored.has_run for pod in g.pods}
    for pod in workload.snapshot.pods:
        blueprint = blueprints.get(pod.slot.clique) if pod.slot and pod.live else None
        if blueprint and pod.revision != blueprint.revision:
            name = blueprint.template.name
            outdated[name] = outdated.get(name, False) or pod.ready or pod.uid in proven
    if not outdated:
        return
    samples = {
        clique.spec.name: (gang, clique)
        for gang in workload.gangs
        for clique in gang.cliques
        if clique.spec.replicas and clique.spec.name in outdated
    }
    pending = False
    for name, (gang, clique) in samples.items():
        key = owner.uid, name, blueprints[name].revision
        plan.keys.add(key)
        if key in cluster.checked:
            continue
        refusal = cluster.refusals.get(key)
        if refusal and refusal.retry_at > now:
            plan.wake_at(refusal.retry_at)
        else:
            plan.writes.append(CheckPod(owner, key, new_pod(cluster, gang, clique, 0)))
        if refusal:
            yield f"{refusal.message} Correct the template, or restore it."
        pending |= refusal is None
    if pending:
        raise CheckPendingError
    if owner.blueprint.spec.update_strategy.type != "OnDelete":
        for name in samples:
            if outdated[name]:
                yield (
                    f"The pods of {blueprints[name].path} have run, and this release cannot roll "
                    "out a change to their labels, annotations, podSpec or priorityClassName: "
                    "restore it, or set spec.updateStrategy.type: OnDelete and delete the pods."
                )
