"""A PodGang's status, worked out afresh from one snapshot."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import datetime

from gangop.api import names
from gangop.api.crds import GANG
from gangop.api.podgang import (
    Alignment,
    Halt,
    Milestones,
    Phase,
    Placement,
    PodGangStatus,
    Preemptions,
)
from gangop.api.status import DENIED, FLEETING, NODE_REQUEST_FAILED, NODES_REQUESTED, Reason
from gangop.planning.devices.device_templates import GPU, NIC
from gangop.planning.model import trace_context
from gangop.planning.model.actions import WriteStatus
from gangop.planning.model.admission_groups import PodBatch
from gangop.planning.model.records import NO_PLACEMENT
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.model.waits import Wait
from gangop.planning.model.workload import Gang
from gangop.planning.recovery import spare_use
from gangop.planning.status import write_delay
from gangop.planning.status.findings import Findings
from gangop.planning.status.milestones import observe as observe_milestones
from gangop.planning.status.waits import Explainer

LONGEST_MESSAGE = 4096
# For each reason that means "trying", the reasons that an earlier try may have ended with.
_ANSWERS = {
    Reason.CREATING_PODS: (Reason.POD_CREATION_FAILED,),
    Reason.WAITING_FOR_ADMISSION: (
        *DENIED,
        Reason.WAITING_FOR_RESERVATION,
        Reason.WAITING_FOR_CLAIMS,
    ),
}


def clipped(message: str) -> str:
    """Other components' words can be of any length. The remedy is at the end, so that stays."""
    half = LONGEST_MESSAGE // 2
    return message if len(message) <= LONGEST_MESSAGE else f"{message[:half]}...{message[-half:]}"


def observe(
    gang: Gang, batches: Sequence[PodBatch], explainer: Explainer, now: datetime
) -> PodGangStatus:
    findings, wait = explainer.findings, explainer.explain(gang, batches)
    previous = gang.stored.status if gang.stored else None
    # After the operator restarts, the stored answer stays until there is a new one.
    if wait and previous and previous.reason in _ANSWERS.get(wait.reason, ()):
        wait = Wait(Reason(previous.reason or ""), previous.message or "", previous.details)
    admitted = gang.started or any(map(findings.admitted.may_release, batches))
    milestones = observe_milestones(gang, admitted, explainer, now)
    counts, stored = explainer.domain_counts, gang.stored
    domain_counts = [counts[name] for name in gang.claim_templates if name in counts]
    # A gang that has run stores even an empty health, as none means an older gangop wrote it.
    health = findings.recovered.health.get(gang.key)
    if health is None:
        health = previous.health if previous else None
    elif not (health or milestones.running):
        health = None
    return PodGangStatus(
        observed_generation=stored.generation if stored else None,
        phase=_phase(gang, admitted, milestones),
        reason=wait.reason.value if wait else None,
        message=clipped(wait.message) if wait else None,
        details=wait.details if wait else None,
        attempt=gang.spec.attempt,
        trace_id=trace_context.trace_id(stored.uid, gang.spec.attempt) if stored else None,
        milestones=milestones,
        placement=_placement(gang, findings, now),
        preemptions=_preemptions(gang, findings, now),
        node_request=findings.provisioned.requests.get(gang.key),
        alignment=_alignment(explainer.snapshot, gang),
        spares=spare_use.held_nodes(gang) or None,
        health=health,
        minimum_pods=gang.minimum,
        pods=0 if gang.spec.halt else sum(c.spec.replicas - len(c.finished) for c in gang.cliques),
        gated_pods=sum(len(clique.pods) - clique.released for clique in gang.cliques),
        scheduled_pods=sum(clique.scheduled for clique in gang.cliques),
        ready_pods=sum(clique.ready for clique in gang.cliques),
        compute_domains=domain_counts or None,
    )


def write(gang: Gang, status: PodGangStatus) -> Iterator[WriteStatus]:
    stored = gang.stored
    if stored is None or stored.deleting or stored.spec != gang.spec or stored.status == status:
        return
    before, event = stored.status or PodGangStatus(), None
    known = before.reason if before.attempt == status.attempt else None
    if status.reason not in (None, known, *FLEETING):
        event = status.reason or "", status.message or ""
    elif status.phase == Phase.RUNNING and before.phase != Phase.RUNNING:
        event = Phase.RUNNING.value, f"The minimum of {status.minimum_pods} pods is ready."
    elif status.phase == Phase.SUCCEEDED and before.phase != Phase.SUCCEEDED:
        event = Phase.SUCCEEDED.value, "Its work is done."
    elif (asked := status.node_request) and asked != (earlier := before.node_request):
        if asked.failure and not (earlier and earlier.failure):
            event = NODE_REQUEST_FAILED, asked.failure
        elif not asked.ended_at and asked.tries != (earlier and earlier.tries):
            event = NODES_REQUESTED, f"It asks for nodes with a {asked.kind}, in try {asked.tries}."
    delay = write_delay.of_gang(gang, stored.status, status)
    yield WriteStatus(gang.owner, GANG.name, stored, status.to_json(), event, delay)


def _placement(gang: Gang, findings: Findings, now: datetime) -> Placement | None:
    promises, timed = (
        findings.admitted.promises[gang.key],
        gang.key in findings.recovered.on_timeout_clock,
    )
    nodes = {pod.node for pod in gang.pods if pod.node} | set(promises.nodes.values())
    placement = Placement(
        nodes=sorted(nodes) or None,
        domains=list(findings.topologies[gang.owner.uid].report(gang)) or None,
        promises=promises.nodes or None,
        loose=promises.loose or None,
        victims=sorted(promises.victims) or None,
        evicting=gang.key in findings.held.evicting or None,
        waiting_since=(gang.stored_placement.waiting_since or now) if timed else None,
        devices_since=findings.devices.bindings[gang.key].since,
        assembled_waves=sorted(gang.assembled_waves) or None,
    )
    return None if placement == NO_PLACEMENT else placement


def _preemptions(gang: Gang, findings: Findings, now: datetime) -> Preemptions | None:
    before = gang.preemptions
    if gang.key in findings.held.evicting and not gang.stored_placement.evicting:
        return Preemptions(count=before.count + 1 if before else 1, at=now)
    return None if gang.scheduled else before


def _phase(gang: Gang, admitted: bool, milestones: Milestones) -> Phase:
    if gang.spec.halt == Halt.SUCCEEDED or gang.is_done:
        return Phase.SUCCEEDED
    if gang.spec.halt:
        return Phase.PENDING if gang.spec.halt == Halt.SUSPENDED else Phase.FAILED
    if gang.ready:
        return Phase.RUNNING
    if milestones.running:
        return Phase.DEGRADED
    if gang.scheduled:
        return Phase.SCHEDULED
    return Phase.ADMITTED if admitted else Phase.PENDING


def _alignment(snapshot: Snapshot, gang: Gang) -> list[Alignment] | None:
    """How many GPUs really got NICs that are aligned, read from the allocated devices."""
    total, aligned = Counter[str](), Counter[str]()
    for clique in gang.cliques:
        if not (clique.devices and clique.devices.nic):
            continue
        attribute = clique.devices.nic.align_on
        for pod in (pod for pod in clique.pods.values() if pod.node):
            pairs: dict[str, list[object]] = {}
            for claim in filter(None, (snapshot.claim(pod.namespace, name) for name in pod.claims)):
                for device in claim.results if claim.generated_for == names.DEVICES_CLAIM else ():
                    kind, _, index = device.request.partition("/")[0].partition("-")
                    if kind in (GPU, NIC):
                        known = snapshot.devices.get(device.id)
                        pairs.setdefault(index, []).append(known and known.value(attribute))
            total[attribute] += len(pairs)
            aligned[attribute] += sum(len(set(v)) == 1 and None not in v for v in pairs.values())
    found = ((name, count) for name, count in sorted(total.items()) if count)
    return [Alignment(attribute=a, gpus=n, aligned_gpus=aligned[a]) for a, n in found] or None
