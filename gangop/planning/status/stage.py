"""Stage 12, Report: works every status out afresh, and writes those that differ from the stored."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import datetime
from itertools import islice

from gangop.api.status import Reason
from gangop.planning.desired import divisibility
from gangop.planning.model.actions import WRITES_PER_PASS, Write
from gangop.planning.model.admission_groups import PodBatch
from gangop.planning.model.results import Clock, ReplicaCounts, StageResult
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.model.waits import Wait
from gangop.planning.model.workload import Gang
from gangop.planning.status import gang_status, replica_counts, scale_status, set_status
from gangop.planning.status.findings import Findings
from gangop.planning.status.waits import Explainer


@dataclass(frozen=True, kw_only=True)
class Reported(StageResult):
    counts_by_replica: Mapping[int | None, ReplicaCounts]
    """Empty unless the pass was for one set that can be planned a few replicas at a time."""
    selector: str
    """The set's `/scale` selector, which such a pass cannot work out. Empty like the counts."""


def report(snapshot: Snapshot, findings: Findings, now: datetime) -> Reported:
    clock, writes, divisible, selector = Clock(now), list[Write](), {}, ""
    workloads = findings.recovered.workloads
    batches: dict[Gang, list[PodBatch]] = {}
    for batch in findings.grouping.batches:
        batches.setdefault(batch.gang, []).append(batch)
    # A status describes the stored spec, so none is written in a pass that changes that.
    amended = findings.admitted.amended | findings.moved.amended | findings.launched.amended
    for workload in workloads:
        uid = workload.record.uid
        noticing = findings.children, findings.moved, findings.provisioned
        if notices := [notice for stage in noticing for notice in stage.notices[uid]]:
            if remark := findings.provisioned.rollout_remarks.get(uid):
                notices = [_with_remark(each, remark) for each in notices]
            workload = replace(workload, notices=[*workload.notices, *notices])
        explainer = Explainer(snapshot, workload, findings)
        gangs = workload.gangs
        statuses = {g: gang_status.observe(g, batches.get(g, ()), explainer, now) for g in gangs}
        unchanged = (gang for gang in statuses if gang.key not in amended)
        due = (write for gang in unchanged for write in gang_status.write(gang, statuses[gang]))
        of_gangs = list(islice(due, WRITES_PER_PASS))
        writes += [*of_gangs, *islice(scale_status.writes(workload, of_gangs), WRITES_PER_PASS)]
        waits = replica_counts.waits_of(statuses)
        counts = replica_counts.by_replica(workload, statuses, waits)
        # Counts under None are of pods that belong to no replica, which only a whole pass sees.
        if len(workloads) == 1 and None not in counts and divisibility.holds(snapshot, workload):
            divisible, selector = counts, scale_status.set_selector(workload)
        # A pass over some replicas adds the remembered counts of the others.
        window = workload.observed.window
        total = replica_counts.total([*counts.values(), *([window.rest] if window else [])])
        writes += set_status.write(workload, total, waits, of_gangs, explainer, clock)
    if snapshot.sets[0].window and not selector:
        raise divisibility.NeedsWholeSetError
    return Reported(
        counts_by_replica=divisible, selector=selector, writes=writes, requeue_at=clock.requeue_at
    )


def _with_remark(notice: Wait, remark: str) -> Wait:
    is_stall = notice.reason == Reason.ROLLOUT_STALLED
    return notice._replace(message=f"{notice.message} {remark}") if is_stall else notice
