"""A PodCliqueSet's status: the sum of its gangs, and the wait that explains the most."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime

from gangop.api.crds import SET
from gangop.api.podcliqueset import PodCliqueSetStatus
from gangop.api.status import FLEETING
from gangop.planning import completion, rollout_status, urgency
from gangop.planning.actions import Plan, Tally, Wait, WriteStatus
from gangop.planning.conditions import COMPLETED, Conditions
from gangop.planning.gang_status import clipped
from gangop.planning.handle_status import set_selector
from gangop.planning.model import Gang, Workload
from gangop.planning.waits import Explainer, most_telling


def write(
    workload: Workload,
    tally: Tally,
    waits: Mapping[Gang, Wait],
    of_gangs: Sequence[WriteStatus],
    explainer: Explainer,
    plan: Plan,
    now: datetime,
) -> Iterator[WriteStatus]:
    owner = workload.record
    blocker = most_telling([explainer.obstacle, tally.wait and tally.wait[1]])
    rollout, rolling = rollout_status.observe(workload, blocker, plan, now)
    run = completion.observe(workload, waits, plan, now)
    verdict = COMPLETED if run.complete else run.failure if run.finished_at else None
    wait = verdict or most_telling([blocker, rolling, *workload.notices])
    conditions = Conditions(workload, tally, explainer.obstacle, verdict, now)
    proven = not (workload.frozen or workload.progress.remaining) and tally.active > tally.unready
    status = PodCliqueSetStatus(
        observed_generation=owner.generation,
        conditions=[*conditions.of_gangs(), conditions.updated(rolling), *conditions.of_run(run)],
        reason=wait.reason.value if wait else None,
        message=clipped(wait.message) if wait else None,
        details=wait.details if wait else None,
        replicas=tally.replicas,
        available_replicas=tally.available,
        updated_replicas=tally.updated,
        gangs=tally.gangs,
        running_gangs=tally.running,
        pods=tally.pods,
        scheduled_pods=tally.scheduled_pods,
        ready_pods=tally.ready_pods,
        compute_domains=list(explainer.tallies.values()) or None,
        revision=workload.progress.revision or owner.status.revision,
        stable_revision=workload.progress.revision if proven else owner.status.stable_revision,
        rollout=rollout,
        restarts=tally.restarts or None,
        started_at=run.started_at,
        finished_at=run.finished_at,
        hpa_pod_selector=(workload.snapshot.window and workload.snapshot.window.selector)
        or set_selector(workload),
    )
    if status != owner.status:
        event = None
        if wait and wait.reason not in (owner.status.reason, *FLEETING):
            event = wait.reason.value, wait.message
        unborn = not of_gangs and (workload.snapshot.window or not all(g.stored for g in waits))
        least = min((w.patience for w in of_gangs), default=urgency.SOON if unborn else urgency.NOW)
        patience = urgency.of_set(workload.snapshot, status, least, now)
        yield WriteStatus(owner, SET.name, owner, status.to_json(), event, patience)
