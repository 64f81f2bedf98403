"""Says what a gang waits for, with the numbers and the remedy."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

from gangop.api import names
from gangop.api.status import FLEETING, ComputeDomainCounts, Reason
from gangop.planning.model import compute_domains, handovers, pod_slots
from gangop.planning.model.actions import Wait
from gangop.planning.model.admission_groups import PodBatch
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.model.workload import Clique, Gang
from gangop.planning.recovery import halts
from gangop.planning.scheduling import gates

_PRECEDENCE = {reason: position for position, reason in enumerate(Reason)}


def most_telling(waits: Iterable[Wait | None]) -> Wait | None:
    return min(filter(None, waits), key=lambda wait: _PRECEDENCE[wait.reason], default=None)


@dataclass(frozen=True)
class Explainer:
    """Explains the gangs of one set."""

    snapshot: Snapshot
    domain_counts: dict[str, ComputeDomainCounts]
    unsatisfiable: Mapping[str, Wait]
    obstacle: Wait | None
    """What stops the whole set: a spec that is not accepted, or a write that fails."""
    start_order: Mapping[Clique, str] = field(default_factory=dict)
    """For each clique at its start barrier, a clique that it waits for."""

    def explain(self, gang: Gang, batches: Sequence[PodBatch]) -> Wait | None:
        if gang.spec.halt:
            return halts.explain(gang)
        unreleased = any(c.released + len(c.finished) < c.spec.replicas for c in gang.cliques)
        wait = self._explain(gang, batches)
        masks = (
            not gang.settled
            or wait is None
            or wait.reason in (*FLEETING, Reason.WAITING_FOR_SCHEDULER)
        )
        return self.obstacle if self.obstacle and unreleased and masks else wait

    def _explain(self, gang: Gang, batches: Sequence[PodBatch]) -> Wait | None:
        if not gang.ready:
            wait = most_telling(self._gated(batch) for batch in batches if not batch.surplus)
            return wait or self._released(gang, [c for c in gang.cliques if not c.minimum_ready])
        wait = most_telling(self._gated(batch) for batch in batches)
        wait = wait or self._released(gang, [c for c in gang.cliques if c.ready < len(c.pods)])
        return wait and wait._replace(message=f"The minimum is running. {wait.message}")

    def _gated(self, batch: PodBatch) -> Wait | None:
        gang = batch.gang
        group = batch.group
        if wait := group.refusal or batch.hold or group.blocker:
            return wait
        for clique, index in batch.slots:
            if cooling := clique.cooling.get(index):
                pod, moment = cooling
                fate = f"has {pod.phase.lower()}{quoted(pod.trouble)}"
                if pod.deleting:
                    fate = f"is deleted, but kept by the finalizer {', '.join(pod.finalizers)}"
                return Wait(
                    Reason.REPLACING_FAILED_POD,
                    f"Pod {pod.name} {fate}. Its slot has "
                    f"lost pods before, so the next is due at {moment:%H:%M:%S} UTC.",
                )
        if group.share_wait:
            return group.share_wait
        if group.denial and (group.quorum or not gates.waits_for_base(gang)):
            return group.denial
        if gates.waits_for_base(gang):
            assert gang.base
            return Wait(
                Reason.WAITING_FOR_BASE_GANG,
                f"Its pods stay gated until the minimum of the base gang {gang.base.name} is "
                "scheduled. That PodGang says what it waits for.",
            )
        absent = [slot for slot in batch.slots if slot.pod is None]
        if absent and (refused := most_telling(earlier.refusal for earlier in group.after)):
            return refused._replace(message=f"Other pods must exist first. {refused.message}")
        if absent:
            clique, index = absent[0]
            first = names.join(
                pod_slots.clique_name(gang.owner, gang.spec.set_replica, clique.spec), index
            )
            return Wait(Reason.CREATING_PODS, f"Creating {len(absent)} pods, from {first}.")
        if batch.group.quorum and not batch.group.complete:
            counts = next(t for name in gang.claim_templates if (t := self.domain_counts.get(name)))
            return compute_domains.waiting(counts, "Not all of the pods that it needs exist yet. ")
        if batch.group.all_or_nothing and batch.group.unclaimed:
            return Wait(
                Reason.WAITING_FOR_CLAIMS,
                "Kubernetes has yet to generate the ResourceClaims of some pods. If this lasts, "
                "see their events: a ResourceQuota may be refusing the claims.",
            )
        if group.awaited:
            return Wait(
                Reason.WAITING_FOR_PREEMPTION,
                f"Its nodes are kept for it, and {group.awaited} pods have yet to leave them.",
            )
        if not group.cleared and gates.is_due(batch):
            return Wait(Reason.WAITING_FOR_ADMISSION, "gangop is looking for room.")
        return None

    def _released(self, gang: Gang, short: Sequence[Clique]) -> Wait | None:
        """Looks at the cliques that lack ready pods."""
        if not short:
            return None
        planned = all(map(handovers.rolling, short))
        if gang.milestones.running and not (gang.ready or planned):
            numbers = ", ".join(f"{c.spec.name} has {c.ready} of {c.needed}" for c in short[:5])
            detail = next(self._obstacles(gang, short), None)
            message = f"Too few pods are ready: {numbers}. {detail.message if detail else ''}"
            return Wait(Reason.MIN_AVAILABLE_BREACHED, message.strip())
        return next(self._obstacles(gang, short))

    def _obstacles(self, gang: Gang, short: Sequence[Clique]) -> Iterator[Wait]:
        for template in gang.claim_templates:
            if template in self.unsatisfiable:
                yield self.unsatisfiable[template]
        behind = [c for c in short if gang.ready or not c.minimum_scheduled]
        unbound = [pod for clique in behind for pod in clique.pods.values() if not pod.node]
        for pod in unbound:
            if foreign := [gate for gate in pod.gates if gate != names.GATE]:
                yield Wait(
                    Reason.WAITING_FOR_SCHEDULING_GATE,
                    f"Pod {pod.name} has the scheduling gate {', '.join(foreign)}, which is not "
                    "gangop's to remove. Ask the controller that owns it.",
                )
        if unbound and gang.devices_wait:
            yield gang.devices_wait
        if unbound:
            troubled = next((pod for pod in unbound if pod.trouble), None)
            yield Wait(
                Reason.WAITING_FOR_SCHEDULER,
                f"Pod {troubled.name} cannot be scheduled{quoted(troubled.trouble)}. Remove that "
                "cause: `gangop explain` says how."
                if troubled
                else f"The scheduler {_scheduler(gang)} has yet to bind some pods of "
                f"{short[0].spec.name}. If this lasts, check that it is running.",
            )
        if blocker := compute_domains.blocker(self.snapshot, gang, self.domain_counts):
            yield compute_domains.waiting(self.domain_counts[blocker])
        if gang.start_wait:
            yield gang.start_wait
        unready = (pod for clique in short for pod in clique.pods.values() if not pod.ready)
        troubled = next((pod for pod in unready if pod.trouble), None)
        if clique := next((each for each in short if each in self.start_order), None):
            cause = (
                f" Pod {troubled.name} is not ready{quoted(troubled.trouble)}." if troubled else ""
            )
            yield Wait(
                Reason.WAITING_FOR_STARTUP_ORDER,
                f"Pods of {clique.spec.name} start once the clique {self.start_order[clique]} has "
                f"its minimum ready.{cause} If this lasts, see that clique's events and logs.",
            )
        yield Wait(
            Reason.WAITING_FOR_READINESS,
            f"Pod {troubled.name} is not ready{quoted(troubled.trouble)}. See its events and logs."
            if troubled
            else f"Pods of {short[0].spec.name} are starting, and not yet ready.",
        )


def _scheduler(gang: Gang) -> str:
    return gang.owner.parsed.scheduler if gang.owner.parsed else "that its pods name"


def quoted(words: str) -> str:
    return f" ({words.rstrip('. ')})" if words else ""
