"""Keeps each pod group's quota in Kueue for the pods that need it, and gives the rest back."""

from collections.abc import Hashable, Iterator, Mapping, Sequence

from gangop.api.status import Details, Reason
from gangop.backends import kueue
from gangop.planning.model import handovers
from gangop.planning.model.actions import Annotate, ReturnQuota, Write
from gangop.planning.model.admission_groups import Prerequisites
from gangop.planning.model.records import CliqueSet, Pod
from gangop.planning.model.results import Clock
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.model.waits import Wait
from gangop.planning.model.workload import GangKey, Workload
from gangop.planning.scheduling.kueue_groups import NO_ROLE, WaveGroup, has_a_place


def writes(
    snapshot: Snapshot,
    workload: Workload,
    groups: Sequence[WaveGroup],
    prerequisites: Mapping[GangKey, Prerequisites],
    clock: Clock,
    keys: set[Hashable],
) -> Iterator[Write | Wait]:
    """Adds to `keys` those under which a refusal is to be remembered."""
    owner = workload.record
    for group in (each for each in groups if prerequisites[each.gang.key].is_recorded):
        yield from _free_places(owner, group)
        yield from _return_quota(snapshot, owner, group, clock, keys)
    going_on = {group.name for group in groups if group.goes_on}
    for name, pods in snapshot.kueue.pods.items():
        if name not in going_on and pods[0].owner == owner.uid and not any(p.live for p in pods):
            yield from _finish(snapshot, owner, pods, clock)


def _free_places(owner: CliqueSet, group: WaveGroup) -> Iterator[Annotate]:
    """Kueue would delete a replacement as excess for as long as its predecessor has the place."""
    leaving = {pod.uid for pod in group.leaving if group.can_free_places and not pod.live}
    is_known = group.workload or not group.gang.started
    for pod in group.pods if group.goes_on else ():
        changes = {kueue.ROLE: NO_ROLE} if pod.uid in leaving else {}
        if is_known and pod.kueue and pod.kueue.total != str(group.total):
            changes[kueue.TOTAL] = str(group.total)
        if changes:
            yield Annotate(owner, pod, changes)


def _return_quota(
    snapshot: Snapshot, owner: CliqueSet, group: WaveGroup, clock: Clock, keys: set[Hashable]
) -> Iterator[ReturnQuota | Wait]:
    if not group.workload or (needed := group.needed_places) is None:
        return
    values = {
        f"/spec/podSets/{position}/count": needed[role]
        for position, (role, count) in enumerate(group.workload.counts)
        if needed[role] < count
    }
    if not values:
        return
    keys.add(key := (kueue.WORKLOAD, group.name))
    if refusal := snapshot.refusals.get(key):
        message = (
            f"The Workload {group.name} keeps quota for pods that it no longer has, as it may not "
            "be made smaller. That needs Kueue's feature gate ElasticJobsViaWorkloadSlices."
        )
        yield Wait(Reason.FEATURE_UNAVAILABLE, message, Details(component_message=refusal.answer))
    if not refusal or clock.has_passed(refusal.retry_at):
        yield ReturnQuota(owner, kueue.WORKLOAD, group.workload, values, key=key)


def last_marks(pods: int) -> dict[str, str]:
    """For a pod that does not go, in a group that is over and still has this many.

    Kueue then deletes the Workload. With too few pods for the total, it makes no other.
    """
    return {kueue.ROLE: NO_ROLE, kueue.TOTAL: str(pods + 1)}


def _finish(
    snapshot: Snapshot, owner: CliqueSet, pods: Sequence[Pod], clock: Clock
) -> Iterator[Annotate]:
    """A serving group has its quota for as long as any pod of it exists, and some pods stay."""
    for pod in (each for each in pods if each.kueue and each.kueue.serving):
        assert pod.kueue
        limit = handovers.given_up_at(owner, pod)
        if limit and has_a_place(pod) and (snapshot.is_down(pod.node) or clock.has_passed(limit)):
            yield Annotate(owner, pod, last_marks(len(pods)))
        elif not limit and pod.kueue.serving == "true":
            yield Annotate(owner, pod, {kueue.SERVING: "false"})
