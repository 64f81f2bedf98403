"""Says what a gang waits for, with the numbers and the remedy."""

from collections.abc import Iterator, Sequence

from gangop.api import names
from gangop.api.podgang import Halt
from gangop.api.status import FLEETING, Details, Reason
from gangop.planning.model import compute_domains, handovers
from gangop.planning.model.admission_groups import PodBatch
from gangop.planning.model.records import Pod
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.model.waits import Wait, most_telling, quoted
from gangop.planning.model.workload import Clique, Gang, Workload
from gangop.planning.pods import start_order
from gangop.planning.recovery import completion, halts
from gangop.planning.scheduling import gates, other_waits
from gangop.planning.status.findings import Findings


class Explainer:
    """Explains the gangs of one set."""

    def __init__(self, snapshot: Snapshot, workload: Workload, findings: Findings) -> None:
        self.snapshot, self.findings = snapshot, findings
        in_use = (name for gang in workload.gangs for name in gang.claim_templates)
        self.domain_counts = compute_domains.counts(snapshot, workload.record, in_use)
        self.obstacle = workload.obstacle or workload.observed.write_failure
        """What stops the whole set: the lack of a usable spec, or a write that fails."""
        self._fatal = completion.failed_by_rule(workload)
        self.start_order: dict[Clique, str] = {}
        """For each clique at its start barrier, a clique that it waits for."""
        for replica in workload.replicas:
            for gang in () if replica.frozen else replica.gangs:
                self.start_order |= start_order.awaited(replica, gang)

    def explain(self, gang: Gang, batches: Sequence[PodBatch]) -> Wait | None:
        if gang.spec.halt == Halt.SUSPENDED and not gang.owner.controls.suspend:
            return self.obstacle  # Only a frozen gang stays suspended.
        if gang.spec.halt:
            return halts.explain(gang, self._fatal)
        unreleased = any(c.released + len(c.finished) < c.spec.replicas for c in gang.cliques)
        wait = self._explain(gang, batches)
        # The set's obstacle is the real cause, unless the gang has a lasting wait of its own.
        prepared = self.findings.children.prerequisites[gang.key].are_met
        brief = wait is None or wait.reason in (*FLEETING, Reason.WAITING_FOR_SCHEDULER)
        return self.obstacle if self.obstacle and unreleased and (brief or not prepared) else wait

    def _explain(self, gang: Gang, batches: Sequence[PodBatch]) -> Wait | None:
        if gang.is_misplaced and gang.spec.setback:
            return Wait(Reason.PLACEMENT_LOST, gang.spec.setback.message)
        if gang.in_doubt:
            return next(iter(gang.in_doubt.values()))
        if not gang.ready:
            wait = most_telling(self._gated(batch) for batch in batches if not batch.surplus)
            return wait or self._released(gang, [c for c in gang.cliques if not c.minimum_ready])
        wait = most_telling(self._gated(batch) for batch in batches)
        wait = wait or self._released(gang, [c for c in gang.cliques if c.ready < len(c.pods)])
        wait = wait or _unfinished(gang) or self.findings.spares.waits.get(gang.key)
        return wait and wait._replace(message=f"The minimum is running. {wait.message}")

    def _gated(self, batch: PodBatch) -> Wait | None:
        gang, group = batch.gang, batch.group
        admission = self.findings.admitted.by_group[group]
        blocker = most_telling([group.volume_wait, admission.blocker])
        if wait := group.refusal or batch.deferral or blocker:
            return wait
        for clique, index in batch.slots:
            if in_backoff := clique.in_backoff.get(index):
                pod, moment = in_backoff
                fate = (
                    f"has {'failed' if pod.has_crashed else pod.phase.lower()}{quoted(pod.trouble)}"
                )
                if pod.deleting:
                    fate = f"is deleted, but kept by the finalizer {', '.join(pod.finalizers)}"
                due = f"Its slot has lost pods before, so the next is due at {moment:%H:%M:%S} UTC."
                return Wait(Reason.REPLACING_FAILED_POD, f"Pod {pod.name} {fate}. {due}")
        if admission.share_wait:
            return admission.share_wait
        if admission.denial and (group.quorum or not gates.waits_for_base(gang)):
            remark = self.findings.provisioned.remarks.get(group, "")
            return admission.denial._replace(message=f"{admission.denial.message} {remark}".strip())
        if gates.waits_for_base(gang):
            assert gang.base
            cause = f"the minimum of the base gang {gang.base.name} is scheduled"
            message = f"Its pods stay gated until {cause}. That PodGang says what it waits for."
            return Wait(Reason.WAITING_FOR_BASE_GANG, message)
        absent = [slot for slot in batch.slots if slot.pod is None]
        if absent and (refused := most_telling(earlier.refusal for earlier in group.after)):
            return refused._replace(message=f"Other pods must exist first. {refused.message}")
        for earlier in (each for each in group.after if absent and not each.has_all_pods):
            if blocker := self.findings.admitted.by_group[earlier].blocker:
                whose = f"The pods of {earlier.batches[0].gang.name} must exist first."
                return blocker._replace(message=f"{whose} {blocker.message}")
        if absent:
            first = gang.hostname(*absent[0])
            what = f"{len(absent)} pods, from" if absent[1:] else "the pod"
            return Wait(Reason.CREATING_PODS, f"Creating {what} {first}.")
        if group.quorum and not group.has_all_pods:
            counts = next(t for name in gang.claim_templates if (t := self.domain_counts.get(name)))
            return compute_domains.waiting(counts, "Not all of the pods that it needs exist yet. ")
        if group.all_or_nothing and group.awaits_claims:
            cause = "Kubernetes has yet to generate the ResourceClaims of some pods."
            remedy = "If this lasts, see their events: a ResourceQuota may be refusing the claims."
            return Wait(Reason.WAITING_FOR_CLAIMS, f"{cause} {remedy}")
        if admission.victims:
            who = "1 pod has" if admission.victims == 1 else f"{admission.victims} pods have"
            reason = (
                Reason.WAITING_FOR_PREEMPTION
                if self._preempts(batch)
                else Reason.WAITING_FOR_TERMINATION
            )
            return Wait(reason, f"Its nodes are kept for it, and {who} yet to leave them.")
        if admission.awaited:
            message = "Its nodes are kept for it, and other pods have yet to leave them."
            return Wait(Reason.WAITING_FOR_TERMINATION, message)
        if not admission.cleared and gates.is_due(batch):
            return Wait(Reason.WAITING_FOR_ADMISSION, "gangop is looking for capacity.")
        return None

    def _preempts(self, batch: PodBatch) -> bool:
        """Whether it evicts pods, and does not only wait for some that were leaving anyway."""
        gangs, pods = {each.gang for each in batch.group.batches}, self.snapshot.pods_by_uid
        victims = (
            uid for gang in gangs for uid in self.findings.admitted.promises[gang.key].victims
        )
        staying = any(uid in pods and not pods[uid].deleting for uid in victims)
        return staying or any(gang.stored_placement.evicting for gang in gangs)

    def _released(self, gang: Gang, short: Sequence[Clique]) -> Wait | None:
        """What released pods wait for. `short` are the cliques that lack ready pods."""
        if not short:
            return None
        planned = all(map(handovers.rolling, short))
        if gang.milestones.running and not (gang.ready or planned):
            numbers = ", ".join(f"{c.spec.name} has {c.ready} of {c.needed}" for c in short[:5])
            detail = next(self._obstacles(gang, short), None)
            message = f"Too few pods are ready: {numbers}. {detail.message if detail else ''}"
            down = Details(
                down_node=detail.details.down_node if detail and detail.details else None
            )
            return Wait(Reason.MIN_AVAILABLE_BREACHED, message.strip(), down or None)
        return next(self._obstacles(gang, short))

    def _obstacles(self, gang: Gang, short: Sequence[Clique]) -> Iterator[Wait]:
        for template in gang.claim_templates:
            if wait := self.findings.grouping.unsatisfiable.get(template):
                yield wait
        behind = [c for c in short if gang.ready or not c.minimum_scheduled]
        unbound = [pod for clique in behind for pod in clique.pods.values() if not pod.node]
        for pod in unbound:
            if foreign := ", ".join(gate for gate in pod.gates if gate != names.GATE):
                cause = f"Pod {pod.name} has the scheduling gate {foreign}"
                remedy = "Ask the controller that owns it."
                message = f"{cause}, which is not gangop's to remove. {remedy}"
                yield Wait(Reason.WAITING_FOR_SCHEDULING_GATE, message)
        if unbound and (wait := self.findings.devices.bindings[gang.key].wait):
            yield wait
        if unbound and (wait := other_waits.for_scheduler(self.snapshot, gang, behind[0])):
            yield wait
        if unbound:
            yield Wait(Reason.WAITING_FOR_SCHEDULER, _why_unbound(gang, unbound, short[0]))
        pods = (pod for clique in short for pod in clique.pods.values())
        if cut_off := next((p for p in pods if self.snapshot.not_ready_since(p.node)), None):
            message = self._on_a_dead_node(gang, cut_off)
            yield Wait(Reason.WAITING_FOR_READINESS, message, Details(down_node=cut_off.node))
        if blocker := compute_domains.blocker(self.snapshot, gang, self.domain_counts):
            yield compute_domains.waiting(self.domain_counts[blocker])
        if wait := self.findings.devices.preflights[gang.key].wait:
            yield wait
        unready = (pod for clique in short for pod in clique.pods.values() if not pod.ready)
        troubled = next((pod for pod in unready if pod.trouble), None)
        cause = f" Pod {troubled.name} is not ready{quoted(troubled.trouble)}." if troubled else ""
        if clique := next((each for each in short if each in self.start_order), None):
            yield Wait(
                Reason.WAITING_FOR_STARTUP_ORDER,
                f"Pods of {clique.spec.name} start once the clique {self.start_order[clique]} has "
                f"its minimum ready.{cause} If this lasts, see that clique's events and logs.",
            )
        message = f"Pods of {short[0].spec.name} are starting, and not yet ready."
        if troubled:
            message = f"{cause.lstrip()} See its events and logs."
        yield Wait(Reason.WAITING_FOR_READINESS, message)

    def _on_a_dead_node(self, gang: Gang, pod: Pod) -> str:
        cause = f"Pod {pod.name} is on {pod.node}, which is NotReady."
        after = gang.owner.parsed and gang.owner.spec.recovery.node_lost_after
        if after and not self.findings.recovered.lost_nodes.is_in_an_outage(pod.node):
            return f"{cause} It counts as lost after the nodeLostAfter of {after}."
        if after:
            cause += " So is much of the cluster, so nodeLostAfter holds back."
        sooner = "" if after else " spec.template.recovery.nodeLostAfter can make that sooner."
        return f"{cause} It is replaced once Kubernetes evicts it, or you delete it.{sooner}"


def _unfinished(gang: Gang) -> Wait | None:
    """gangop cannot tell a proxy from a container that still has work to do, so it stops none."""
    pod = next((pod for pod in gang.pods if pod.is_finishing and pod.unfinished), None)
    if pod is None or not (gang.owner.parsed and gang.owner.spec.completion):
        return None
    done = ", ".join(each.container for each in pod.exits if each.is_final)
    return Wait(
        Reason.WAITING_FOR_CONTAINERS,
        f"In the pod {pod.name}, the container {done} has finished and {', '.join(pod.unfinished)} "
        f"still runs. If that never ends by itself, set spec.completion.containers to [{done}].",
    )


def _why_unbound(gang: Gang, unbound: Sequence[Pod], clique: Clique) -> str:
    if troubled := next((pod for pod in unbound if pod.trouble), None):
        return f"Pod {troubled.name} cannot be scheduled{quoted(troubled.trouble)}."
    scheduler = gang.owner.parsed.scheduler if gang.owner.parsed else "that its pods name"
    cause = f"The scheduler {scheduler} has yet to bind some pods of {clique.spec.name}."
    return f"{cause} If this lasts, check that it is running."
