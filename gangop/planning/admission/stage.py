"""Stage 6, Admit: asks the admission queue for each group's nodes, and reads its earlier answers.

The queue runs apart from the passes, so an answer comes in a later snapshot. A grant is in memory
until it is stored on the PodGang as a promise. Gates lift, and victims go, only on what is stored.
"""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime

from gangop.planning.admission import blockers, direct, on_demand, vacancies
from gangop.planning.admission.gated import GatedAdmission
from gangop.planning.admission.results import Admission, Admitted, Promises
from gangop.planning.admission.shares import ShareAdmission
from gangop.planning.model.admission_groups import AdmissionGroup
from gangop.planning.model.results import Clock
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.model.workload import Workload
from gangop.planning.scheduling.topology import Topologies


def admit(
    snapshot: Snapshot,
    workloads: Sequence[Workload],
    topologies: Topologies,
    groups: Sequence[AdmissionGroup],
    now: datetime,
) -> Admitted:
    clock, promises = Clock(now), {}
    for gang in (gang for each in workloads for gang in each.gangs):
        promises[gang.key] = Promises(dict(gang.open_promises), bool(gang.stored_placement.loose))
    result = Admitted(
        by_group={group: Admission() for group in groups},
        promises=promises,
        # Every vacancy is let go, unless the loop below finds a replacement that needs it.
        released_vacancies=set(snapshot.vacancies),
        turns=list(on_demand.kept_turns(snapshot, workloads)),
    )
    gated = GatedAdmission(snapshot, topologies, groups, result, clock)
    shares = ShareAdmission(snapshot, topologies, gated, result, clock)
    shares.read_shares(workloads, groups)
    for group in groups:
        if direct.is_eligible(snapshot, topologies, group):
            direct.admit(snapshot, topologies, group, result, clock)
    # Groups with a base gang go first, as a scaled gang's request names its base gang's request.
    for group in sorted(groups, key=lambda g: (all(b.gang.base for b in g.batches), g.quorum)):
        admission = result.by_group[group]
        admission.blocker = blockers.find(snapshot, topologies, group, clock)
        needs_only_nodes = not admission.blocker and blockers.needs_only_nodes(group)
        with_shares, lacks_shares = shares.ask(group, needs_only_nodes)
        if needs_only_nodes and not (lacks_shares and group.all_or_nothing):
            gated.admit(group)
            admission.blocker = on_demand.take_turn(snapshot, group, admission, result.turns)
        elif not admission.blocker and any(b.prerequisites.awaits_a_child for b in group.batches):
            gated.keep_promises(group)
        if admission.denial:  # A group that cannot be placed must not keep GPUs from others.
            shares.give_up(with_shares)
        if vacancies.keeps_capacity(snapshot, group, admission):
            admission.keeps_places = not admission.denial
            result.released_vacancies.difference_update(vacancies.kept(group, result.amended))
            result.released_vacancies.update(admission.taken_vacancies)
    return replace(result, requeue_at=clock.requeue_at)
