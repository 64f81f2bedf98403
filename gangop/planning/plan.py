"""`plan(snapshot, now)`: runs each policy in turn."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from datetime import datetime
from itertools import islice
from typing import TypeVar

from gangop.api.status import Reason
from gangop.planning.admission import direct, on_demand
from gangop.planning.admission.stage import Admission
from gangop.planning.children import autoscalers, replica_objects
from gangop.planning.desired import divisibility
from gangop.planning.desired import stage as workloads
from gangop.planning.devices import (
    binding,
    device_objects,
    initial_members,
    managed_domains,
    preflight,
    shared_claims,
    stuck_claims,
)
from gangop.planning.gpu_sharing import fractions
from gangop.planning.grouping import quorum
from gangop.planning.launch import creation
from gangop.planning.model import admission_groups, compute_domains
from gangop.planning.model.actions import WRITES_PER_PASS, Create, Plan, Wait, Write
from gangop.planning.model.admission_groups import PodBatch
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.model.workload import Clique, Gang, Workload
from gangop.planning.pods import start_order
from gangop.planning.recovery import completion, drains, halts
from gangop.planning.recovery.setbacks import Setbacks
from gangop.planning.recovery.stage import Recovery
from gangop.planning.scheduling import gates, podgroups
from gangop.planning.scheduling.topology import Topology
from gangop.planning.status import gang_status, replica_counts, scale_status, set_status
from gangop.planning.status.waits import Explainer

W = TypeVar("W", bound=Write)


def plan(snapshot: Snapshot, now: datetime) -> Plan:
    result, sets = Plan(), list[Workload]()
    for each in snapshot.sets:
        if not each.record.deleting and (built := workloads.build(snapshot, each, result, now)):
            sets.append(built)
        elif not each.record.deleting:
            result.turns += on_demand.unplanned(snapshot, each)
    topologies = {workload.record.uid: Topology(snapshot, workload) for workload in sets}
    accepted = [workload for workload in sets if not workload.frozen]
    for workload in accepted:
        for replica in workload.replicas:
            halts.decide(replica, now)
    for workload in sets:
        for gang in workload.gangs:
            binding.observe(snapshot, gang, result, now)
        # One that is frozen is never rolled back, so it would keep the turn for good.
        for gang in (g for each in workload.replicas if not each.frozen for g in each.gangs):
            on_demand.keep_turn(gang, result)
            result.writes += preflight.openings(snapshot, gang)
    Setbacks(snapshot, topologies, result, now).run(sets)
    for workload in accepted:
        Recovery(snapshot, workload, result, now).run()
        drains.make_way(snapshot, workload, now)
    for workload in sets:
        _keep_children(snapshot, workload, topologies[workload.record.uid], result)
        if not workload.frozen:
            result.writes += _some(
                [w for gang in workload.gangs for w in initial_members.misfits(gang)]
            )
            for gang in workload.gangs:
                result.writes += stuck_claims.deletions(gang, result, now)
            # Each also notes on the cliques what their pods must wait for, so none is cut short.
            result.writes += _some(list(device_objects.writes(snapshot, workload)))
            result.writes += _some(list(managed_domains.writes(snapshot, workload, result, now)))
            result.writes += _some(list(shared_claims.writes(snapshot, workload)))
        result.writes += completion.clean_up(workload.record, result, now)

    leaving = {pod.uid for workload in sets for gang in workload.gangs for pod in gang.to_delete}
    leaving |= {pod.uid for workload in sets for pod in workload.strays} | snapshot.abandoned
    seating = quorum.seat(
        snapshot, admission_groups.pending(sets), _quorums(snapshot, sets), leaving
    )
    for workload in sets:
        fractions.claim_slots(workload, result)
    fractions.seat(snapshot, sets, seating.groups, result)
    launched = direct.launch(snapshot, seating.groups, topologies, result)
    creation.create(snapshot, seating.groups, launched, result, now)
    Admission(snapshot, topologies, result, now).run(seating.groups)
    result.writes += direct.roll_back(seating.groups, now)
    result.writes += gates.releases(snapshot, seating.batches, topologies)

    result.released = set(snapshot.vacancies - result.refills)
    by_gang: dict[Gang, list[PodBatch]] = {}
    for batch in seating.batches:
        by_gang.setdefault(batch.gang, []).append(batch)
    for workload in sets:
        explainer = _explainer(snapshot, workload, seating.unsatisfiable)
        topology = topologies[workload.record.uid]
        observed = {
            gang: gang_status.observe(gang, by_gang.get(gang, ()), explainer, topology, now)
            for gang in workload.gangs
        }
        writes = list(_some(w for each in observed.items() for w in gang_status.write(*each)))
        result.writes += writes
        result.writes += _some(scale_status.writes(workload, writes))
        waits = replica_counts.waits_of(observed)
        counted = replica_counts.by_replica(workload, observed, waits)
        if len(sets) == 1 and None not in counted and divisibility.holds(snapshot, workload):
            result.counts_by_replica, result.is_divisible = counted, True
            result.selector = scale_status.set_selector(workload)
        window = workload.observed.window
        counts = replica_counts.total([*counted.values(), *([window.rest] if window else [])])
        result.writes += set_status.write(workload, counts, waits, writes, explainer, result, now)
    if snapshot.sets[0].window and not result.is_divisible:
        raise divisibility.NeedsWholeSetError
    return result


def _keep_children(
    snapshot: Snapshot, workload: Workload, topology: Topology, result: Plan
) -> None:
    for kind, body in podgroups.attach(snapshot, workload):
        if not snapshot.get_object(kind, body["metadata"]["name"]):
            result.writes.append(Create(workload.record, kind, body))
    for gang in workload.gangs:
        if any(backend.packs for backend in gang.backends):
            # Its group object must not lose a required level, so it is left as it is.
            gang.obstacle = topology.obstacle(gang)
        for clique in gang.cliques:
            for _, moment in clique.cooling.values():
                result.wake_at(moment)
    result.writes += _some(replica_objects.record(snapshot, workload))
    result.writes += _some(replica_objects.leftovers(workload))
    if not workload.frozen:
        result.writes += _some(autoscalers.writes(snapshot, workload))
        result.writes += _some(drains.budgets(snapshot, workload))
        result.writes += _some(w for each in workload.replicas for w in start_order.openings(each))


def _explainer(
    snapshot: Snapshot, workload: Workload, unsatisfiable: Mapping[str, Wait]
) -> Explainer:
    failure, order = workload.observed.write_failure, dict[Clique, str]()
    for replica in workload.replicas:
        for gang in () if replica.frozen else replica.gangs:
            order |= start_order.awaited(replica, gang)
    in_use = (name for gang in workload.gangs for name in gang.claim_templates)
    return Explainer(
        snapshot,
        compute_domains.counts(snapshot, workload.record, in_use),
        unsatisfiable,
        workload.problem or (Wait(Reason.WRITE_FAILED, failure) if failure else None),
        order,
    )


def _some(writes: Iterable[W]) -> Iterator[W]:
    return islice(writes, WRITES_PER_PASS)


def _quorums(snapshot: Snapshot, sets: Sequence[Workload]) -> list[str]:
    return sorted(
        {
            template
            for workload in sets
            if not workload.frozen
            for gang in workload.gangs
            for template in gang.claim_templates
            if compute_domains.is_quorum(
                snapshot.domains.get(template), workload.record, snapshot.config
            )
        }
    )
