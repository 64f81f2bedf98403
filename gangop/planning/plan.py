"""`plan(snapshot, now)`: runs each policy in turn."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import datetime
from itertools import islice

from gangop.api.status import Reason
from gangop.planning import (
    batches,
    children,
    creation,
    domains,
    gang_status,
    gates,
    handle_status,
    quorum,
    set_status,
    workloads,
)
from gangop.planning.actions import Plan, Wait, Write
from gangop.planning.batches import Batch
from gangop.planning.model import Gang, Workload
from gangop.planning.snapshot import Snapshot
from gangop.planning.waits import Explainer

# Of each sort. What is left over is planned again in the next pass.
WRITES_PER_PASS = 500


def plan(snapshot: Snapshot, now: datetime) -> Plan:
    result, sets = Plan(), list[Workload]()
    for each in snapshot.sets:
        if not each.record.deleting and (built := workloads.build(snapshot, each, result, now)):
            sets.append(built)
    for workload in sets:
        result.writes += _some(children.record(workload))
        result.writes += _some(children.leftovers(workload))
        for gang in workload.gangs:
            for clique in gang.cliques:
                for _, moment in clique.cooling.values():
                    result.wake_at(moment)

    leaving = {pod.uid for workload in sets for gang in workload.gangs for pod in gang.leavers}
    leaving |= {pod.uid for workload in sets for pod in workload.strays} | snapshot.abandoned
    seating = quorum.seat(snapshot, batches.pending(sets), _quorums(snapshot, sets), leaving)
    result.writes += gates.releases(seating.batches)
    creation.create(snapshot, seating.units, result, now)

    by_gang: dict[Gang, list[Batch]] = {}
    for batch in seating.batches:
        by_gang.setdefault(batch.gang, []).append(batch)
    for workload in sets:
        failure = workload.snapshot.write_failure
        explainer = Explainer(
            snapshot,
            domains.counts(snapshot, workload.record),
            seating.unsatisfiable,
            workload.problem or (Wait(Reason.WRITE_FAILED, failure) if failure else None),
        )
        result.writes += _statuses(workload, by_gang, explainer, now)
    return result


def _some(writes: Iterable[Write]) -> Iterator[Write]:
    return islice(writes, WRITES_PER_PASS)


def _quorums(snapshot: Snapshot, sets: Sequence[Workload]) -> list[str]:
    return sorted(
        {
            template
            for workload in sets
            if not workload.frozen
            for gang in workload.gangs
            for template in gang.claim_templates
            if domains.is_quorum(snapshot.domains.get(template), workload.record, snapshot.policy)
        }
    )


def _statuses(
    workload: Workload, by_gang: dict[Gang, list[Batch]], explainer: Explainer, now: datetime
) -> Iterator[Write]:
    observed = {
        gang: gang_status.observe(gang, by_gang.get(gang, ()), explainer, now)
        for gang in workload.gangs
    }
    yield from _some(
        write for gang, status in observed.items() for write in gang_status.write(gang, status)
    )
    yield from _some(handle_status.writes(workload))
    yield from set_status.write(workload, observed, explainer, now)
