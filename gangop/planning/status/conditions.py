"""The conditions of a PodCliqueSet."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime

from gangop.api.status import Condition, Reason
from gangop.planning.model.results import ReplicaCounts
from gangop.planning.model.waits import Wait, most_telling, pods_or_replicas
from gangop.planning.model.workload import Workload
from gangop.planning.recovery.completion import Run
from gangop.planning.status.gang_status import clipped

COMPLETED = Wait(Reason.COMPLETED, "The set's work is done.")
BACKLOG_REMARK = "The rest of the set is created as more of it is admitted."

Words = tuple[str, str] | Wait
"""A reason and a message."""


@dataclass(frozen=True)
class Conditions:
    workload: Workload
    counts: ReplicaCounts
    obstacle: Wait | None
    outcome: Wait | None
    """Why the set has ended for good."""
    now: datetime

    def of_gangs(self) -> Iterator[Condition]:
        accepted = "ValidSpec", "gangop acts on this spec." + self._remarks()
        yield self._unless("Accepted", self.workload.problem, accepted)
        if self.workload.fallback:
            yield self._made("Fallback", True, ("LastAcceptedSpec", self.workload.fallback))
        counts = self.counts
        for kind, behind, wait, done, state in (
            ("Scheduled", counts.unscheduled, counts.wait_to_schedule, "GangsScheduled", "bound"),
            ("Ready", counts.unready, counts.wait_to_run, "GangsRunning", "ready"),
        ):
            # A spec that is not in effect is not ready, even while its predecessor's pods are.
            blocker = self.workload.problem or self.outcome
            if behind and not blocker:
                blocker = most_telling([self.obstacle, wait and wait[1]])
            words = done, f"Every gang has its minimum {state}."
            rest = f" {BACKLOG_REMARK}" if counts.backlog else ""
            idle = "Idle", f"The set has no pods. Raise replicas to start it.{rest}"
            yield self._unless(kind, blocker, words if counts.active else idle)

    def updated(self, rolling: Wait | None) -> Condition:
        progress, blocker = self.workload.progress, self.workload.problem or rolling
        if progress.remaining and not blocker:
            is_one = progress.remaining == 1
            verb = "changes when you delete it" if is_one else "change when you delete them"
            message = f"{pods_or_replicas(progress.remaining)} {verb}."
            return self._made("Updated", False, ("OnDelete", message))
        if progress.kept and not blocker:
            message = f"The partition keeps {pods_or_replicas(progress.kept)} on an older revision."
            return self._made("Updated", True, ("Partitioned", message))
        return self._unless("Updated", blocker, ("UpToDate", f"All pods have {progress.revision}."))

    def of_run(self, run: Run) -> Iterator[Condition]:
        parsed = self.workload.record.parsed
        spec = parsed.spec if parsed else None
        if self.workload.record.controls.suspend:
            holds = all(pod.finished for pod in self.workload.observed.pods)
            ending = "Suspending", "Some pods have yet to end."
            yield self._made("Suspended", holds, ("Suspended", "No pod runs.") if holds else ending)
        if run.finished_at or (spec and spec.completion):
            waiting = "Unfinished", "The chosen cliques have not finished."
            yield self._made("Complete", run.complete, COMPLETED if run.complete else waiting)
        is_limited = spec and (spec.recovery.rules or spec.recovery.max_restarts is not None)
        if run.failure or is_limited or (spec and spec.completion):
            words = run.failure or ("NoFailure", "The set has not failed.")
            yield self._made("Failed", bool(run.failure), words)

    def _remarks(self) -> str:
        parsed = self.workload.record.parsed
        if parsed is None:
            return ""
        template, pinned = parsed.spec.template, parsed.spec.update_strategy.rollback_to
        remarks = ""
        if pinned:
            remarks += f" Its pods are those of {pinned}, for as long as rollbackTo is set."
        ordered = any(clique.spec.starts_after for clique in template.cliques)
        if ordered and template.clique_startup_type != "CliqueStartupTypeExplicit":
            remarks += " startsAfter has no effect without CliqueStartupTypeExplicit."
        return remarks

    def _unless(self, kind: str, blocker: Wait | None, words: Words) -> Condition:
        return self._made(kind, blocker is None, blocker or words)

    def _made(self, kind: str, holds: bool, words: Words) -> Condition:
        owner = self.workload.record
        before = (each for each in owner.status.conditions or () if each.type == kind)
        unchanged = (each.last_transition_time for each in before if each.status == str(holds))
        return Condition(
            type=kind,
            status="True" if holds else "False",
            reason=str(words[0]),
            message=clipped(words[1]),
            observed_generation=owner.generation,
            last_transition_time=next(unchanged, self.now.replace(microsecond=0)),
        )
