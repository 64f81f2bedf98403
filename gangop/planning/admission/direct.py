"""A base gang that is admitted at first sight gets its pods already pinned, and with no gate.

That saves a write for each. A dry run shows what the pods will need, and each pod's own pin is the
stored promise. Anything out of the ordinary takes the gated path.
"""

import dataclasses
from collections.abc import Iterator, Mapping, Sequence
from datetime import datetime
from functools import partial

from gangop.api import names
from gangop.api.crds import GANG
from gangop.api.schema import Json
from gangop.placement.admission import AdmissionRequest, Denial, PodSet
from gangop.placement.keys import PlannedPod
from gangop.placement.selectors import NODE_NAME
from gangop.planning.gpu_sharing import fractions
from gangop.planning.launch import creation
from gangop.planning.model import handovers
from gangop.planning.model.actions import CheckPod, CreatePods, NewPod, Plan, Update
from gangop.planning.model.admission_groups import AdmissionGroup, PodBatch
from gangop.planning.model.records import Pod
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.model.workload import Clique, Gang
from gangop.planning.pods.builder import new_pod
from gangop.planning.scheduling import node_affinity
from gangop.planning.scheduling.topology import Topology
from gangop.planning.spec import barriers, sharing


def launch(
    snapshot: Snapshot,
    groups: Sequence[AdmissionGroup],
    topologies: Mapping[str, Topology],
    plan: Plan,
) -> set[AdmissionGroup]:
    """Returns the units that it sees to."""
    taken, budget = set[AdmissionGroup](), creation.PODS_PER_PASS
    for group in groups if snapshot.config.direct_launch and not snapshot.has_quota else ():
        gang, slots = group.batches[0].gang, group.batches[0].slots
        topology = topologies[gang.owner.uid]
        if not _is_ordinary(group) or topology.obstacle(gang):
            continue
        if (key := creation.key_of(group)) in snapshot.refusals:
            continue
        cliques = dict.fromkeys(clique for clique, _ in slots)
        found = {clique: _sample(snapshot, gang, clique, plan) for clique in cliques}
        samples = {clique: pod for clique, pod in found.items() if isinstance(pod, Pod)}
        if False in found.values():
            continue
        # It asks while its PodGang is on its way, but keeps no room while its writes fail.
        prepared = gang.settled or (gang.has_scale_targets and not _is_failing(snapshot, gang))
        if len(samples) == len(found) and prepared:
            pods = {slot: new_pod(snapshot, gang, *slot) for slot in slots}
            ids = {o: PlannedPod(gang.owner.namespace, pod.name) for o, pod in pods.items()}
            pod_sets = []
            for clique, sample in samples.items():
                own = tuple(ids[slot] for slot in pods if slot.clique is clique)
                pod_sets.append(
                    PodSet(topology.role(clique), own, topology.constraints(gang, clique))
                )
                plan.planned |= dict.fromkeys(own, sample)
            plan.requests.append(request := _demand(gang, pod_sets, list(samples.values())))
            result = snapshot.results.get(request.key)
            if isinstance(result, Denial):
                continue
            if result and not (result.modelled and request.key.isdisjoint(snapshot.broken)):
                continue
            if result and budget > 0 and gang.settled:
                budget -= len(pods)
                pinned = [_pinned(pod, result.nodes[ids[o]]) for o, pod in pods.items()]
                plan.keys.add(key)
                plan.creations.append(CreatePods((gang.owner,), key, pinned, None, checked=True))
        taken.add(group)
    return taken


def _is_failing(snapshot: Snapshot, gang: Gang) -> bool:
    return any(each.write_failure for each in snapshot.sets if each.record.uid == gang.owner.uid)


def _is_ordinary(group: AdmissionGroup) -> bool:
    batch = group.batches[0]
    gang = batch.gang
    first = gang.spec.attempt == 1 and not (gang.base or gang.milestones.pods_created)
    if not first or group.quorum or batch.surplus or batch.hold or gang.obstacle:
        return False
    spec = gang.set_spec
    # Claims are generated only for pods that exist, and so could fail after others have bound.
    claims = spec.binds_together or gang.claim_templates or any(sharing.written(spec.template))
    return (
        gang.is_fitted
        and not (gang.backends or claims)
        and not any(c.pods or c.former or c.devices or fractions.share_of(c) for c in gang.cliques)
    )


def _sample(snapshot: Snapshot, gang: Gang, clique: Clique, plan: Plan) -> Pod | bool | None:
    """None while its dry run is under way, and False if that rules the gang out."""
    assert clique.parsed
    owner = gang.owner
    key = owner.uid, owner.generation, clique.spec.name, clique.parsed.revision
    if key in snapshot.dry_runs or key in snapshot.refusals:
        plan.keys.add(key)
        pod = snapshot.dry_runs.get(key)
        # Anti-affinity reads labels, which differ from pod to pod.
        plain = pod and pod.gates == (names.GATE,) and not pod.occupant.requests.repels
        return pod if pod and plain and not pod.claim_templates else False
    if key not in plan.keys:
        plan.keys.add(key)
        plan.writes.append(CheckPod(owner, key, new_pod(snapshot, gang, clique, 0)))
    return None


def _demand(gang: Gang, pod_sets: Sequence[PodSet], samples: Sequence[Pod]) -> AdmissionRequest:
    return AdmissionRequest(
        key=frozenset(uid for pod_set in pod_sets for uid in pod_set.pods),
        pod_sets=tuple(pod_sets),
        owners=(gang.owner.uid,),
        priority=min(pod.occupant.priority for pod in samples),
        seniority=(gang.owner.seniority, False, 0, gang.spec.set_replica, gang.name),
        since=gang.spec.attempt_started_at,
        replica=gang.spec.set_replica,
        preempts=False,
    )


def _pinned(pod: NewPod, node: str) -> NewPod:
    return dataclasses.replace(pod, build=partial(_pinned_body, pod, node))


def _pinned_body(pod: NewPod, node: str) -> Json:
    body = pod.build()
    body["metadata"]["annotations"][names.PROMISED] = node
    spec = body["spec"]
    del spec["schedulingGates"]
    affinity = barriers.part(spec, "affinity")
    pin = [{"key": NODE_NAME, "operator": "In", "values": [node]}]
    of_nodes = node_affinity.narrowed(
        barriers.part(affinity, "nodeAffinity"), "matchFields", pin, []
    )
    spec["affinity"] = affinity | {"nodeAffinity": of_nodes}
    return body


def _is_stuck(batch: PodBatch) -> bool:
    # An edit has put a part of the gang in a wave of its own, which would be released alone.
    split = len({clique.wave for clique in batch.gang.cliques}) > 1
    missing = any(not (each.pod or each.handover) for each in batch.slots)
    return bool(batch.group.refusal or batch.group.denial or (split and missing))


def roll_back(groups: Sequence[AdmissionGroup], now: datetime) -> Iterator[Update]:
    """Takes back a launch that was cut short and cannot be completed. The next attempt is gated."""
    for batch in (b for group in groups for b in group.batches if b.refill and _is_stuck(b)):
        gang = batch.gang
        if gang.is_launching_directly and gang.stored and gang.is_steady:
            handovers.restart(gang, None, now)
            yield Update(gang.owner, GANG.name, gang.stored, {"/spec": gang.spec.to_json()})
