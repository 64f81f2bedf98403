"""What a set's status needs to know of its replicas, in a form that can be added up."""

from collections.abc import Iterable, Mapping

from gangop.api.podgang import Halt, PodGangStatus
from gangop.api.status import Details, Reason
from gangop.planning.model.records import Pod
from gangop.planning.model.results import ReplicaCounts
from gangop.planning.model.waits import Wait, most_telling
from gangop.planning.model.workload import Gang, Replica, Workload

Statuses = Mapping[Gang, PodGangStatus]
Waits = Mapping[Gang, Wait]
ByReplica = dict[int | None, ReplicaCounts]
BACKLOG = -1  # The key for what is not built yet.
# The fields before this one are numbers, and the others are waits.
_COUNTS = ReplicaCounts._fields.index("wait")


def total(counts_by_replica: Iterable[ReplicaCounts]) -> ReplicaCounts:
    columns = list(zip(ReplicaCounts(), *counts_by_replica, strict=True))
    return ReplicaCounts._make([*map(sum, columns[:_COUNTS]), *map(_first, columns[_COUNTS:])])


def _first(found: Iterable[tuple[int, Wait] | None]) -> tuple[int, Wait] | None:
    """The wait that explains the most. Among equals, it is that of the lowest replica."""
    known = sorted(filter(None, found))
    wait = most_telling(each for _, each in known)
    return next((each for each in known if each[1] is wait), None)


def waits_of(gangs: Statuses) -> dict[Gang, Wait]:
    return {
        gang: Wait(
            Reason(status.reason),
            f"PodGang {gang.name}: {status.message}",
            (status.details or Details()).model_copy(update={"pod_gang": gang.name}),
        )
        for gang, status in gangs.items()
        if status.reason
    }


def by_replica(workload: Workload, gangs: Statuses, waits: Waits) -> ByReplica:
    """The counts of each replica. The key None has what belongs to replicas that were removed."""
    pods: dict[int | None, list[Pod]] = {each.index: [] for each in workload.replicas}
    for pod in workload.observed.pods:
        index = pod.slot.replica if pod.slot else None
        pods.setdefault(index if index in pods else None, []).append(pod)
    services = workload.observed.services
    found: ByReplica = {}
    for each in workload.replicas:
        found[each.index] = _of(each, each.name in services, pods[each.index], gangs, waits)
    left = len(services.keys() - {each.name for each in workload.replicas})
    if left or None in pods:
        found[None] = _of_pods(pods.get(None, []))._replace(replicas=left)
    if backlog := _of_backlog(workload):
        found[BACKLOG] = backlog
    return found


def _of_backlog(workload: Workload) -> ReplicaCounts | None:
    replicas, gangs, pods = workload.backlog
    slots = sum(len(clique.backlog) for gang in workload.gangs for clique in gang.cliques)
    if not (replicas or gangs or slots):
        return None
    owner = workload.record
    is_halted = owner.spec.suspend or owner.status.finished_at
    return ReplicaCounts(
        gangs=gangs,
        active=gangs,
        unscheduled=gangs,
        unready=gangs,
        pods=0 if is_halted else pods,
        backlog=replicas + gangs + slots,
    )


def _of_pods(pods: list[Pod]) -> ReplicaCounts:
    live = [pod for pod in pods if pod.live]
    scheduled = sum(pod.node is not None for pod in live)
    return ReplicaCounts(scheduled_pods=scheduled, ready_pods=sum(pod.ready for pod in live))


def _of(
    replica: Replica, exists: bool, pods: list[Pod], statuses: Statuses, waits: Waits
) -> ReplicaCounts:
    def first(gangs: Iterable[Gang]) -> tuple[int, Wait] | None:
        wait = most_telling(map(waits.get, gangs))
        return wait and (replica.index, wait)

    gangs = replica.gangs
    active = [gang for gang in gangs if gang.spec.halt != Halt.SUCCEEDED]
    # The set is whole without a rollout's surge, as it is without surplus pods.
    needed = [gang for gang in active if not gang.spec.is_surge]
    unscheduled = [gang for gang in needed if not gang.scheduled]
    unready = [gang for gang in needed if not gang.ready]
    updated = all(c.updated == len(c.pods) for gang in gangs for c in gang.cliques)
    return _of_pods(pods)._replace(
        replicas=int(exists),
        available=exists and replica.available,
        updated=exists and updated,
        gangs=len(gangs),
        active=len(needed),
        unscheduled=len(unscheduled),
        unready=len(unready),
        running=sum(gang.ready and not gang.is_done for gang in gangs),
        pods=sum(statuses[gang].pods for gang in gangs),
        restarts=sum(gang.spec.restarts or 0 for gang in gangs),
        wait=first(gangs),
        wait_to_schedule=first(unscheduled),
        wait_to_run=first(unready),
    )
