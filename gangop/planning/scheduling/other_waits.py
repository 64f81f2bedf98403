"""Words a wait for Kueue or for another scheduler, with that component's own reason."""

from gangop.api.status import Details, Reason
from gangop.planning.model.admission_groups import AdmissionGroup, is_queued
from gangop.planning.model.records import PodGroup, SchedulerQueue
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.model.waits import Wait, quoted
from gangop.planning.model.workload import Clique, Gang
from gangop.planning.scheduling import podgroups, queue_settings


def for_quota(snapshot: Snapshot, group: AdmissionGroup) -> Wait:
    gang, pod = next((b.gang, s.pod) for b, s in group.slots if s.pod and is_queued(s.pod))
    workload, details = (
        snapshot.kueue.workloads.get(pod.kueue.group if pod.kueue else pod.uid),
        None,
    )
    if workload is None:
        message = (
            "Kueue has yet to make a Workload for its pods. If this lasts, see their events, and "
            "check that Kueue manages the pods of this namespace."
        )
    else:
        message = f"Kueue has yet to admit the Workload {workload.name}{quoted(workload.trouble)}."
        said = workload.trouble or None
        details = Details(kind="Workload", name=workload.name, component_message=said)
    setback = gang.spec.setback
    if setback and setback.reason in (Reason.PREEMPTED, Reason.EVICTED_BY_KUEUE):
        message = f"{setback.message} {message}"
    return Wait(Reason.WAITING_FOR_SCHEDULING_GATE, message, details)


def for_scheduler(snapshot: Snapshot, gang: Gang, clique: Clique) -> Wait | None:
    """What keeps the clique's PodGroup from being scheduled, if anything is known to."""
    if (backend := next((each for each in gang.backends if each.places), None)) is None:
        return None
    name, kind = backend.queue(queue_settings.in_effect(snapshot, gang.owner)), backend.queues
    if name and kind and kind.name in snapshot.installed and kind.name not in snapshot.forbidden:
        queue = snapshot.get_object(kind.name, name)
        if not (isinstance(queue, SchedulerQueue) and queue.is_open):
            state = "is closed. Open it" if queue else "does not exist. Create it"
            message = f"{backend.title}'s queue {name} {state}, or name another on the set."
            return Wait(Reason.WAITING_FOR_SCHEDULER, message, Details(kind=kind.name, name=name))
    group = snapshot.get_object(backend.api.name, podgroups.name_of(gang, clique.wave))
    if not (isinstance(group, PodGroup) and group.trouble):
        return None
    message = f"{backend.title} cannot schedule the PodGroup {group.name}{quoted(group.trouble)}."
    details = Details(kind=backend.api.name, name=group.name, component_message=group.trouble)
    return Wait(Reason.WAITING_FOR_SCHEDULER, message, details)
