"""`plan(snapshot, now)`: runs each policy in turn."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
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
    groups,
    handle_status,
    quorum,
    set_status,
    workloads,
)
from gangop.planning.actions import Create, Plan, Wait, Write
from gangop.planning.admission import Admission
from gangop.planning.batches import Batch
from gangop.planning.model import Gang, Workload
from gangop.planning.setbacks import Setbacks
from gangop.planning.snapshot import Snapshot
from gangop.planning.topology import Topology
from gangop.planning.waits import Explainer

# Of each sort. What is left over is planned again in the next pass.
WRITES_PER_PASS = 500


def plan(snapshot: Snapshot, now: datetime) -> Plan:
    result, sets = Plan(), list[Workload]()
    for each in snapshot.sets:
        if not each.record.deleting and (built := workloads.build(snapshot, each, result, now)):
            sets.append(built)
    topologies = {workload.record.uid: Topology(snapshot, workload) for workload in sets}
    Setbacks(snapshot, topologies, result, now).run(sets)
    for workload in sets:
        for kind, body in groups.attach(snapshot, workload):
            if not snapshot.holder(kind, body["metadata"]["name"]):
                result.writes.append(Create(workload.record, kind, body))
        for gang in workload.gangs:
            if any(backend.packs for backend in gang.backends):
                # Its group object must not lose a required level, so it is left as it is.
                gang.obstacle = topologies[workload.record.uid].obstacle(gang)
        result.writes += _some(children.record(snapshot, workload))
        result.writes += _some(children.leftovers(workload))
        for gang in workload.gangs:
            for clique in gang.cliques:
                for _, moment in clique.cooling.values():
                    result.wake_at(moment)

    leaving = {pod.uid for workload in sets for gang in workload.gangs for pod in gang.leavers}
    leaving |= {pod.uid for workload in sets for pod in workload.strays} | snapshot.abandoned
    seating = quorum.seat(snapshot, batches.pending(sets), _quorums(snapshot, sets), leaving)
    creation.create(snapshot, seating.units, result, now)
    Admission(snapshot, topologies, result, now).run(seating.units)
    result.writes += gates.releases(snapshot, seating.batches, topologies)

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
        result.writes += _statuses(
            workload, by_gang, explainer, topologies[workload.record.uid], now
        )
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
    workload: Workload,
    by_gang: Mapping[Gang, list[Batch]],
    explainer: Explainer,
    topology: Topology,
    now: datetime,
) -> Iterator[Write]:
    observed = {
        gang: gang_status.observe(gang, by_gang.get(gang, ()), explainer, topology, now)
        for gang in workload.gangs
    }
    yield from _some(
        write for gang, status in observed.items() for write in gang_status.write(gang, status)
    )
    yield from _some(handle_status.writes(workload))
    yield from set_status.write(workload, observed, explainer, now)
