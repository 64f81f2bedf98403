"""A PodCliqueSet's status: the sum of its gangs, and the wait that explains the most."""

from collections.abc import Iterator, Mapping
from datetime import datetime

from gangop.api.crds import SET
from gangop.api.podcliqueset import PodCliqueSetStatus
from gangop.api.podgang import PodGangStatus
from gangop.api.status import FLEETING, Condition, Reason
from gangop.planning.actions import Wait, WriteStatus
from gangop.planning.gang_status import clipped
from gangop.planning.handle_status import set_selector
from gangop.planning.model import Gang, Workload
from gangop.planning.waits import Explainer, most_telling


def write(
    workload: Workload, gangs: Mapping[Gang, PodGangStatus], explainer: Explainer, now: datetime
) -> Iterator[WriteStatus]:
    owner, problem = workload.record, workload.problem
    waits = {
        gang: Wait(Reason(status.reason), f"PodGang {gang.name}: {status.message}")
        for gang, status in gangs.items()
        if status.reason
    }

    def condition(kind: str, blocker: Wait | None, reason: str, message: str) -> Condition:
        status = "False" if blocker else "True"
        unchanged = (
            before.last_transition_time
            for before in owner.status.conditions or ()
            if (before.type, before.status) == (kind, status)
        )
        return Condition(
            type=kind,
            status="False" if blocker else "True",
            reason=blocker.reason.value if blocker else reason,
            message=clipped(blocker.message) if blocker else message,
            observed_generation=owner.generation,
            last_transition_time=next(unchanged, now.replace(microsecond=0)),
        )

    def progress(kind: str, behind: list[Gang], done: str, state: str) -> Condition:
        # A spec that is not in effect is not ready, even while its predecessor's pods are.
        blocker = problem
        if behind and not problem:
            blocker = most_telling([explainer.obstacle, *map(waits.get, behind)])
        if gangs:
            return condition(kind, blocker, done, f"Every gang has its minimum {state}.")
        return condition(kind, blocker, "Idle", "The set has no pods. Raise replicas to start it.")

    wait = most_telling([explainer.obstacle, *waits.values()])
    existing = [r for r in workload.replicas if r.name in workload.snapshot.services]
    status = PodCliqueSetStatus(
        observed_generation=owner.generation,
        conditions=[
            condition("Accepted", problem, "ValidSpec", "gangop acts on this spec."),
            progress("Scheduled", [g for g in gangs if not g.scheduled], "GangsScheduled", "bound"),
            progress("Ready", [g for g in gangs if not g.ready], "GangsRunning", "ready"),
        ],
        reason=wait.reason.value if wait else None,
        message=clipped(wait.message) if wait else None,
        replicas=len(workload.snapshot.services),
        available_replicas=sum(not r.gangs or r.gangs[0].ready for r in existing),
        updated_replicas=sum(
            all(c.updated == len(c.pods) for gang in r.gangs for c in gang.cliques)
            for r in existing
        ),
        gangs=len(gangs),
        running_gangs=sum(gang.ready for gang in gangs),
        pods=sum(each.pods for each in gangs.values()),
        scheduled_pods=sum(pod.live and pod.node is not None for pod in workload.snapshot.pods),
        ready_pods=sum(pod.live and pod.ready for pod in workload.snapshot.pods),
        compute_domains=list(explainer.tallies.values()) or None,
        hpa_pod_selector=set_selector(workload),
    )
    if status != owner.status:
        event = None
        if wait and wait.reason not in (owner.status.reason, *FLEETING):
            event = wait.reason.value, wait.message
        yield WriteStatus(owner, SET.name, owner, status.to_json(), event)
