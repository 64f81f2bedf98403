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
from gangop.placement.demands import Demand, Denial, Party
from gangop.placement.selectors import NODE_NAME
from gangop.planning import barriers, creation, fractions, handovers, pins, sharing
from gangop.planning.actions import CheckPod, CreatePods, NewPod, Plan, Update
from gangop.planning.batches import Batch, Unit
from gangop.planning.model import Clique, Gang
from gangop.planning.pods import new_pod
from gangop.planning.records import Pod, planned_id
from gangop.planning.snapshot import Snapshot
from gangop.planning.topology import Topology


def launch(
    cluster: Snapshot,
    units: Sequence[Unit],
    topologies: Mapping[str, Topology],
    plan: Plan,
) -> set[Unit]:
    """Returns the units that it sees to."""
    taken, budget = set[Unit](), creation.PODS_PER_PASS
    for unit in units if cluster.policy.direct_launch and not cluster.has_quota else ():
        gang, openings = unit.batches[0].gang, unit.batches[0].openings
        topology = topologies[gang.owner.uid]
        if not _is_ordinary(unit) or topology.obstacle(gang):
            continue
        if (key := creation.key_of(unit)) in cluster.refusals:
            continue
        cliques = dict.fromkeys(clique for clique, _ in openings)
        found = {clique: _sample(cluster, gang, clique, plan) for clique in cliques}
        samples = {clique: pod for clique, pod in found.items() if isinstance(pod, Pod)}
        if False in found.values():
            continue
        # It asks while its PodGang is on its way, but keeps no room while its writes fail.
        prepared = gang.settled or (gang.has_handles and not _is_failing(cluster, gang))
        if len(samples) == len(found) and prepared:
            pods = {opening: new_pod(cluster, gang, *opening) for opening in openings}
            ids = {o: planned_id(gang.owner.namespace, pod.name) for o, pod in pods.items()}
            parties = []
            for clique, sample in samples.items():
                own = tuple(ids[opening] for opening in pods if opening.clique is clique)
                parties.append(Party(topology.role(clique), own, topology.ties(gang, clique)))
                plan.planned |= dict.fromkeys(own, sample)
            plan.demands.append(demand := _demand(gang, parties, list(samples.values())))
            verdict = cluster.verdicts.get(demand.key)
            if isinstance(verdict, Denial):
                continue
            if verdict and not (verdict.modelled and demand.key.isdisjoint(cluster.broken)):
                continue
            if verdict and budget > 0 and gang.settled:
                budget -= len(pods)
                pinned = [_pinned(pod, verdict.nodes[ids[o]]) for o, pod in pods.items()]
                plan.keys.add(key)
                plan.creations.append(CreatePods((gang.owner,), key, pinned, None, checked=True))
        taken.add(unit)
    return taken


def _is_failing(cluster: Snapshot, gang: Gang) -> bool:
    return any(each.write_failure for each in cluster.sets if each.record.uid == gang.owner.uid)


def _is_ordinary(unit: Unit) -> bool:
    batch = unit.batches[0]
    gang = batch.gang
    first = gang.spec.attempt == 1 and not (gang.base or gang.milestones.pods_created)
    if not first or unit.quorum or batch.surplus or batch.hold or gang.obstacle:
        return False
    spec = gang.set_spec
    # Claims are generated only for pods that exist, and so could fail after others have bound.
    claims = spec.binds_together or gang.claim_templates or any(sharing.written(spec.template))
    return (
        gang.is_fitted
        and not (gang.backends or claims)
        and not any(c.pods or c.former or c.devices or fractions.share_of(c) for c in gang.cliques)
    )


def _sample(cluster: Snapshot, gang: Gang, clique: Clique, plan: Plan) -> Pod | bool | None:
    """None while its dry run is under way, and False if that rules the gang out."""
    assert clique.blueprint
    owner = gang.owner
    key = owner.uid, owner.generation, clique.spec.name, clique.blueprint.revision
    if key in cluster.checked or key in cluster.refusals:
        plan.keys.add(key)
        pod = cluster.samples.get(key)
        # Anti-affinity reads labels, which differ from pod to pod.
        plain = pod and pod.gates == (names.GATE,) and not pod.occupant.footprint.repels
        return pod if pod and plain and not pod.claim_templates else False
    if key not in plan.keys:
        plan.keys.add(key)
        plan.writes.append(CheckPod(owner, key, new_pod(cluster, gang, clique, 0)))
    return None


def _demand(gang: Gang, parties: Sequence[Party], samples: Sequence[Pod]) -> Demand:
    return Demand(
        key=frozenset(uid for party in parties for uid in party.pods),
        parties=tuple(parties),
        owners=(gang.owner.uid,),
        priority=min(pod.occupant.priority for pod in samples),
        seniority=(gang.owner.seniority, False, 0, gang.spec.set_replica, gang.name),
        since=gang.spec.attempt_started_at,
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
    of_nodes = pins.narrowed(barriers.part(affinity, "nodeAffinity"), "matchFields", pin, [])
    spec["affinity"] = affinity | {"nodeAffinity": of_nodes}
    return body


def _is_stuck(batch: Batch) -> bool:
    # An edit has put a part of the gang in a wave of its own, which would be released alone.
    split = len({clique.wave for clique in batch.gang.cliques}) > 1
    missing = any(not (each.pod or each.handover) for each in batch.openings)
    return bool(batch.unit.refusal or batch.unit.denial or (split and missing))


def roll_back(units: Sequence[Unit], now: datetime) -> Iterator[Update]:
    """Takes back a launch that was cut short and cannot be completed. The next attempt is gated."""
    for batch in (b for unit in units for b in unit.batches if b.refill and _is_stuck(b)):
        gang = batch.gang
        if gang.is_launching_directly and gang.stored and gang.is_steady:
            handovers.restart(gang, None, now)
            yield Update(gang.owner, GANG.name, gang.stored, {"/spec": gang.spec.to_json()})
