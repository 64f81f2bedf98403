"""Admits a new base gang before its pods exist, so that they can be created pinned and ungated.

That saves a write for each pod. A dry run shows what the pods will need, and each pod's own pin is
then the stored promise. Anything out of the ordinary takes the gated path.
"""

from collections.abc import Hashable
from dataclasses import replace
from functools import partial

from gangop.api import names
from gangop.api.schema import Json
from gangop.placement.admission import Grant
from gangop.placement.keys import PlannedPod
from gangop.placement.selectors import NODE_NAME, Requirement
from gangop.planning.admission import requests
from gangop.planning.admission.requests import Candidate
from gangop.planning.admission.results import Admitted
from gangop.planning.gpu_sharing import fractions
from gangop.planning.model.actions import CheckPod, NewPod
from gangop.planning.model.admission_groups import AdmissionGroup
from gangop.planning.model.records import Pod
from gangop.planning.model.results import Clock
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.model.workload import Clique, Gang
from gangop.planning.pods.builder import new_pod
from gangop.planning.scheduling import node_affinity
from gangop.planning.scheduling.topology import Topologies
from gangop.planning.spec import sharing

# The pod of a dry run is kept off this node, which does not exist, to see if a pin would be stored.
_NO_NODE = "gangop.invalid"


def is_eligible(snapshot: Snapshot, topologies: Topologies, group: AdmissionGroup) -> bool:
    batch, gang = group.batches[0], group.batches[0].gang
    first = gang.spec.attempt == 1 and not (
        gang.base or gang.milestones.pods_created or gang.spec.setback
    )
    # A quota could refuse some pods after others have started.
    if not (first and snapshot.config.direct_launch) or snapshot.has_quota:
        return False
    if group.quorum or batch.surplus or batch.deferral or batch.prerequisites.obstacle:
        return False
    spec = gang.owner.spec
    # Claims are generated only for pods that exist, and so could fail after others have bound.
    claims = spec.binds_together or gang.claim_templates or any(sharing.written(spec.template))
    return (
        gang.is_fitted
        and not (gang.backends or claims or group.refusal)
        and not any(c.pods or c.former or c.devices or fractions.share_of(c) for c in gang.cliques)
        and not topologies[gang.owner.uid].obstacle(gang)
    )


def admit(
    snapshot: Snapshot,
    topologies: Topologies,
    group: AdmissionGroup,
    result: Admitted,
    clock: Clock,
) -> None:
    """Sets the group's `direct`, unless a dry run or the queue's answer calls for gates."""
    batch, gang, admission = group.batches[0], group.batches[0].gang, result.by_group[group]
    samples: dict[Clique, Pod] = {}
    cliques = dict.fromkeys(slot.clique for slot in batch.slots)
    keys = {clique: _dry_run(snapshot, gang, clique, result) for clique in cliques}
    for clique, key in keys.items():
        if (pod := snapshot.dry_runs.get(key)) and _is_plain(pod) and _keeps_a_pin(pod):
            # Preemption needs stored victims, and so gates.
            samples[clique] = replace(pod, created=gang.spec.attempt_started_at, preempts=False)
        elif key in snapshot.dry_runs or key in snapshot.refusals:
            return
    # It asks while its PodGang is on its way, but holds no capacity while its writes fail.
    failing = snapshot.has_failed_write(gang.owner)
    stored = batch.prerequisites
    prepared = stored.are_met or (stored.has_scale_targets and not failing)
    if len(samples) < len(keys) or not prepared:
        admission.direct = {}
        return
    planned = {slot: PlannedPod(gang.owner.namespace, gang.pod_name(*slot)) for slot in batch.slots}
    result.planned.update((key, samples[slot.clique]) for slot, key in planned.items())
    candidates = [Candidate(batch, s, samples[s.clique], key) for s, key in planned.items()]
    result.requests.append(request := requests.build(topologies, candidates, clock))
    answer = snapshot.results.get(request.key)
    if answer is None:
        admission.direct = {}
    elif isinstance(answer, Grant) and answer.pinnable and request.key.isdisjoint(snapshot.broken):
        admission.direct = {slot: answer.nodes[key] for slot, key in planned.items()}


def _dry_run(snapshot: Snapshot, gang: Gang, clique: Clique, result: Admitted) -> Hashable:
    """Asks for a dry run, unless it is answered or another replica has asked. Returns its key."""
    assert clique.parsed
    key = gang.owner.uid, gang.owner.generation, clique.spec.name, clique.parsed.revision
    if not (key in snapshot.dry_runs or key in snapshot.refusals or key in result.keys):
        pod = new_pod(snapshot, gang, clique, 0)
        probing = replace(pod, build=partial(_with_probe, pod))
        result.writes.append(CheckPod(gang.owner, key, probing))
    result.keys.add(key)
    return key


def _with_probe(pod: NewPod) -> Json:
    body = pod.build()
    return body | {"spec": node_affinity.pinned(body["spec"], _NO_NODE, "NotIn")}


def _keeps_a_pin(pod: Pod) -> bool:
    """A mutating webhook that has dropped the probe would drop a pin in the same way."""
    terms = pod.node_constraints.node_terms if pod.node_constraints else None
    probe = Requirement(NODE_NAME, "NotIn", (_NO_NODE,))
    return terms is not None and all(probe in term.fields for term in terms if any(term))


def _is_plain(pod: Pod) -> bool:
    """Whether one pod can stand for its clique. Rules about pods read labels, which differ."""
    requests = pod.occupant.requests
    return pod.gates == (names.GATE,) and not (
        requests.terms or requests.volumes or pod.claim_templates
    )
