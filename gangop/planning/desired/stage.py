"""Stage 1, Resolve: builds each set's gangs as they should be, beside the pods that they have."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from itertools import islice

from gangop.planning.desired import acceptance
from gangop.planning.desired.workloads import Effects
from gangop.planning.model.actions import WRITES_PER_PASS
from gangop.planning.model.results import Clock, StageResult
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.model.workload import Workload
from gangop.planning.recovery import frozen_suspension, halts
from gangop.planning.scheduling.topology import Topologies, Topology


@dataclass(frozen=True, kw_only=True)
class Desired(StageResult):
    workloads: Sequence[Workload]
    """A set that is being deleted, is adopting, or has a new template in a dry run, is left out."""
    topologies: Topologies


def resolve(snapshot: Snapshot, now: datetime) -> Desired:
    clock, effects = Clock(now), Effects()
    live = (each for each in snapshot.sets if not each.record.deleting)
    built = filter(None, (acceptance.decide(snapshot, each, clock, effects) for each in live))
    workloads = [halts.decide(each, now) for each in built]
    for each in workloads:
        effects.writes += islice(frozen_suspension.writes(each), WRITES_PER_PASS)
    for clique in (c for each in workloads for gang in each.gangs for c in gang.cliques):
        for _, moment in clique.in_backoff.values():
            clock.requeue(moment)
    return Desired(
        workloads=workloads,
        topologies={each.record.uid: Topology(snapshot, each) for each in workloads},
        writes=effects.writes,
        keys=effects.keys,
        requeue_at=clock.requeue_at,
    )
