"""Creates each group's pods whole, and undoes a creation that the API server cut short."""

from collections.abc import Iterator, Sequence, Set
from dataclasses import replace
from datetime import datetime
from functools import partial

from gangop.api import names
from gangop.api.schema import Json
from gangop.planning.admission.results import Admitted
from gangop.planning.model import handovers
from gangop.planning.model.actions import CreatePods, Delete, NewPod
from gangop.planning.model.admission_groups import AdmissionGroup, PendingSlot, PodBatch
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.pods.builder import new_pod
from gangop.planning.scheduling import node_affinity

# A pass starts no further group beyond this, so that it stays short and status keeps up.
PODS_PER_PASS = 500
_BASE_GANGS, _SCALED_GANGS, _SURPLUS = range(3)


def next_tier(
    snapshot: Snapshot, due: Sequence[AdmissionGroup], has_direct: bool, now: datetime
) -> tuple[list[AdmissionGroup], bool]:
    """The groups to create now, and whether others were left for replicas that are out of view.

    Quota goes to base gangs, then to scaled gangs, and only then to surplus.
    """
    tiers = {group: _tier(group) for group in due if _may_create(group, now)}
    bases_only = has_direct or any(each.window and each.window.bases_only for each in snapshot.sets)
    bases_only |= any(group.batches[0].gang.bases_to_come for group in tiers)
    first = _BASE_GANGS if bases_only else min(tiers.values(), default=_BASE_GANGS)
    chosen = [group for group, tier in tiers.items() if tier == first]
    return chosen, bases_only and len(chosen) < len(tiers)


def create(
    snapshot: Snapshot, groups: Sequence[AdmissionGroup], admitted: Admitted
) -> Iterator[CreatePods]:
    budget = PODS_PER_PASS
    for group in groups:
        nodes, pods = admitted.by_group[group].direct, []
        for batch, slot in group.slots:
            if slot.pod is None and not _must_wait(batch, slot):
                wave = batch.prerequisites.pod_groups.get(slot.clique.wave)
                pod = new_pod(snapshot, batch.gang, *slot, wave, admitted.shares.get(slot))
                pinned = replace(pod, build=partial(_pinned, pod, nodes[slot])) if nodes else pod
                pods.append(pinned)
        if refusal := snapshot.refusals.get(group.key):
            # The pod that was refused goes first. If it is refused again, there is nothing to undo.
            pods.sort(key=lambda pod: pod.name != refusal.pod)
        if not group.all_or_nothing:
            del pods[PODS_PER_PASS:]
        owners = tuple({batch.gang.owner.uid: batch.gang.owner for batch in group.batches}.values())
        shape = tuple(batch.shape for batch in group.batches), len(pods)
        yield CreatePods(owners, group.key, pods, shape, checked=bool(nodes))
        if (budget := budget - len(pods)) <= 0:
            return


def undo(groups: Sequence[AdmissionGroup], retrying: Set[AdmissionGroup]) -> Iterator[Delete]:
    """Deletes gated pods that hold quota for something that cannot be completed."""

    def is_stranded(group: AdmissionGroup) -> bool:
        refused = group.refusal and group.all_or_nothing and group not in retrying
        return bool(refused) or any(map(is_stranded, group.after))

    for group in groups:
        if group.hopeless or is_stranded(group):
            yield from (Delete(b.gang.owner, "Pod", s.pod) for b, s in group.slots if s.pod)


def _tier(group: AdmissionGroup) -> int:
    if not group.all_or_nothing:
        return _SURPLUS
    later = group.batches[0].gang.base or group.batches[0].deferral
    return _SCALED_GANGS if later and not group.quorum else _BASE_GANGS


def _must_wait(batch: PodBatch, slot: PendingSlot) -> bool:
    is_held = slot.pod_index in slot.clique.in_backoff or slot.clique in batch.gang.in_doubt
    group = batch.prerequisites.pod_groups.get(slot.clique.wave)
    if group and group.kueue and group.kueue.is_crowded:
        is_held |= (slot.clique.key, slot.pod_index) in group.kueue.places
    return is_held or slot in batch.prerequisites.volume_waits


def _may_create(group: AdmissionGroup, now: datetime) -> bool:
    waiting = [_must_wait(batch, slot) for batch, slot in group.slots if not slot.pod]
    return (
        all(earlier.has_all_pods and not earlier.queued for earlier in group.after)
        and all(batch.prerequisites.are_met and not batch.unclaimable for batch in group.batches)
        # A slot never has two live pods, so those that were given up must be on their way out.
        and not any(pod.live for batch in group.batches for pod in batch.gang.to_delete)
        and not any(any(handovers.awaited(batch, now)) for batch in group.batches)
        and not (any(waiting) if group.all_or_nothing else all(waiting))
    )


def _pinned(pod: NewPod, node: str) -> Json:
    body = pod.build()
    body["metadata"]["annotations"][names.PROMISED] = node
    del body["spec"]["schedulingGates"]
    return body | {"spec": node_affinity.pinned(body["spec"], node)}
