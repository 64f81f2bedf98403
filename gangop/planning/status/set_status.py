"""A PodCliqueSet's status: the sum of its gangs, and the wait that explains the most."""

from collections.abc import Iterator, Mapping, Sequence

from gangop.api.crds import SET
from gangop.api.podcliqueset import PodCliqueSetStatus
from gangop.api.status import FLEETING, REPLACING_IN_PLACE, Reason
from gangop.planning.model.actions import WriteStatus
from gangop.planning.model.results import Clock, ReplicaCounts
from gangop.planning.model.waits import Wait, most_telling
from gangop.planning.model.workload import Gang, Workload
from gangop.planning.recovery import completion
from gangop.planning.rollout import rollout_status
from gangop.planning.status import write_delay
from gangop.planning.status.conditions import BACKLOG_REMARK, COMPLETED, Conditions
from gangop.planning.status.gang_status import clipped
from gangop.planning.status.scale_status import set_selector
from gangop.planning.status.waits import Explainer


def write(
    workload: Workload,
    counts: ReplicaCounts,
    waits: Mapping[Gang, Wait],
    of_gangs: Sequence[WriteStatus],
    explainer: Explainer,
    clock: Clock,
) -> Iterator[WriteStatus]:
    owner, now = workload.record, clock.now
    blocker = most_telling([explainer.obstacle, counts.wait and counts.wait[1]])
    rollout, rolling = rollout_status.observe(workload, blocker, clock)
    stalls = (each for each in workload.notices if each.reason == Reason.ROLLOUT_STALLED)
    rolling = next(stalls, rolling)
    run = completion.observe(workload, waits, clock)
    outcome = COMPLETED if run.complete else run.failure if run.finished_at else None
    wait = outcome or most_telling([workload.problem, blocker, rolling, *workload.notices])
    if wait and counts.backlog and not outcome:
        wait = wait._replace(message=f"{wait.message} {BACKLOG_REMARK}")
    conditions = Conditions(workload, counts, explainer.obstacle, outcome, now)
    outdated = workload.progress.remaining or workload.progress.kept
    indices = (
        owner.status.replica_indices if workload.indices is None else workload.indices.with_gaps
    )
    proven = not (workload.frozen or outdated) and counts.active > counts.unready
    status = PodCliqueSetStatus(
        observed_generation=owner.generation,
        conditions=[*conditions.of_gangs(), conditions.updated(rolling), *conditions.of_run(run)],
        reason=wait.reason.value if wait else None,
        message=clipped(wait.message) if wait else None,
        details=wait.details if wait else None,
        first_resource_version=owner.first_version or None,
        replicas=counts.replicas,
        replica_indices=indices,
        available_replicas=counts.available,
        updated_replicas=counts.updated,
        gangs=counts.gangs,
        running_gangs=counts.running,
        pods=counts.pods,
        scheduled_pods=counts.scheduled_pods,
        ready_pods=counts.ready_pods,
        compute_domains=list(explainer.domain_counts.values()) or None,
        revision=workload.progress.revision or owner.status.revision,
        stable_revision=workload.progress.revision if proven else owner.status.stable_revision,
        rollout=rollout,
        restarts=counts.restarts or None,
        started_at=run.started_at,
        finished_at=run.finished_at,
        hpa_pod_selector=(workload.observed.window and workload.observed.window.selector)
        or set_selector(workload),
    )
    if status != owner.status:
        event = None
        if wait and wait.reason not in (owner.status.reason, *FLEETING):
            event = wait.reason.value, wait.message
        is_known = owner.status.rollout and owner.status.rollout.in_place_at
        if rollout and rollout.in_place_at and not is_known:
            event = REPLACING_IN_PLACE, rollout_status.in_place(rollout.in_place_at)
        # A set whose PodGangs are not stored yet will have more to say in a moment.
        early = not of_gangs and (workload.observed.window or not all(g.stored for g in waits))
        moment = write_delay.SOON if owner.status.conditions else write_delay.AT_LEISURE
        default = moment if early else write_delay.NOW
        least = min((each.delay for each in of_gangs), default=default)
        delay = write_delay.of_set(owner, status, least)
        yield WriteStatus(owner, SET.name, owner, status.to_json(), event, delay)
