"""One pass over a set: `plan(snapshot, now)` runs the stages, and adds up what they return.

Each stage is the `stage.py` of its folder. It takes values, returns a value, and changes no
argument. docs/development/architecture.md follows a set through them.
"""

from dataclasses import replace
from datetime import datetime

from gangop.planning.admission.stage import admit
from gangop.planning.children.stage import sync_children
from gangop.planning.desired.stage import resolve
from gangop.planning.devices.stage import observe_devices
from gangop.planning.grouping.stage import group
from gangop.planning.holds import inheritance
from gangop.planning.holds.stage import hold
from gangop.planning.launch.stage import launch
from gangop.planning.model.results import Plan
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.moves.stage import move
from gangop.planning.provisioning.stage import provision
from gangop.planning.recovery.stage import recover
from gangop.planning.spares.stage import keep_spares
from gangop.planning.status.findings import Findings
from gangop.planning.status.stage import report


def plan(snapshot: Snapshot, now: datetime) -> Plan:
    # 1. Which gangs should each set have, after validation, scaling and rollout?
    desired = resolve(snapshot, now)
    topologies = desired.topologies
    # 2. Which pods wait for a device, and which barriers can open?
    devices = observe_devices(snapshot, desired.workloads, now)
    # 3. Which gangs have to give up pods, after a failure, a timeout or a preemption?
    recovered = recover(snapshot, desired.workloads, topologies, devices, now)
    workloads = inheritance.hand_over(recovered.workloads)
    recovered = replace(recovered, workloads=workloads)
    # 4. Are those decisions stored, with all else that pods need? What is to be deleted?
    children = sync_children(snapshot, workloads, topologies, devices, now)
    # 5. Which of the pods that are still to start have to start together?
    grouping = group(snapshot, workloads, children)
    # 6. Which nodes does each group get, or what does it wait for?
    admitted = admit(snapshot, workloads, topologies, grouping.groups, now)
    # 7. Which running pods move to other nodes, now that those have been found?
    moved = move(snapshot, workloads, topologies, admitted, now)
    # 8. What is the scheduler shown, so that it leaves those nodes? Which pods can then go?
    held = hold(snapshot, workloads, devices, children, grouping.groups, admitted, now)
    # 9. Which pods are created, pinned or gated, and which gates are lifted?
    launched = launch(snapshot, topologies, devices, grouping.groups, admitted, moved, held, now)
    # 10. Which spares do running gangs lack, and which have been used?
    spares = keep_spares(snapshot, workloads, topologies, admitted, held, now)
    # 11. Which nodes is an autoscaler asked for, and which pods is it told to leave alone?
    provisioned = provision(snapshot, workloads, admitted, moved, launched.creations, now)
    # 12. What do the status and the Events say?
    acted = admitted, moved, held, launched, spares, provisioned
    findings = Findings(*(topologies, devices, recovered, children, grouping, *acted))
    reported = report(snapshot, findings, now)

    stages = desired, devices, recovered, children, grouping, *acted, reported
    return Plan(
        writes=[write for stage in stages for write in stage.writes],
        requeue_at=min((stage.requeue_at for stage in stages if stage.requeue_at), default=None),
        keys={key for stage in stages for key in stage.keys},
        creations=provisioned.creations,
        # For the admission queue.
        requests=[*admitted.requests, *moved.requests, *spares.requests],
        planned={**admitted.planned, **moved.planned},
        turns=admitted.turns,
        interests=admitted.interests,
        released_vacancies=admitted.released_vacancies,
        new_vacancies=held.new_vacancies,
        shown_vacancies=held.shown_vacancies,
        with_places=held.with_places,
        awaits_claims=any(each.awaits_claims for each in grouping.groups),
        # For planning a large set a few replicas at a time.
        counts_by_replica=reported.counts_by_replica,
        selector=reported.selector,
        has_deferred=launched.has_deferred,
    )
