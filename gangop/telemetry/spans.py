"""The spans that follow from what is stored. Their ids do too, so any leader makes the same."""

from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import islice

from gangop.api.schema import Model
from gangop.planning.model import trace_context
from gangop.planning.model.records import CliqueSet, StoredGang

ROLLOUT = "rollout"
MOST_LINKS = 128
# The span that each milestone ends.
PHASES = {
    "pods_created": "gang.create_pods",
    "base_scheduled": "gang.wait_for_base",
    "admitted": "gang.wait_for_release",
    "scheduled": "gang.schedule",
    "compute_domain_ready": "gang.wait_for_compute_domain",
    "devices_ready": "gang.wait_for_devices",
    "start_order_met": "gang.wait_for_start_order",
    "running": "gang.start",
}


class Span(Model):
    trace: str
    name: str
    start: datetime
    end: datetime | None = None
    attributes: dict[str, str | int]
    links: dict[str, str] = {}  # noqa: RUF012
    """By trace, what its gang is to this span."""
    error: str | None = None
    occasion: str | None = None
    """What tells it from other spans of that name in its trace."""

    @property
    def key(self) -> str:
        return self.name + (self.occasion or "")

    @property
    def id(self) -> str:
        return trace_context.span_id(self.trace, self.key)

    @property
    def is_root(self) -> bool:
        return self.name in (trace_context.ROOT_SPAN, ROLLOUT)

    def ended(self, moment: datetime, error: str | None = None) -> "Span":
        return self.model_copy(update={"end": max(moment, self.start), "error": error})


def trace_of(gang: StoredGang) -> str:
    return trace_context.trace_id(gang.uid, gang.spec.attempt)


def root(gang: StoredGang, base: StoredGang | None) -> Span:
    """It has no end until the gang runs."""
    links = {trace_of(base): "base_gang"} if base else {}
    if gang.spec.attempt > 1:
        links[trace_context.trace_id(gang.uid, gang.spec.attempt - 1)] = "previous_attempt"
    return Span(
        trace=trace_of(gang),
        name=trace_context.ROOT_SPAN,
        start=gang.spec.attempt_started_at,
        end=gang.milestones_of(gang.spec.attempt).running,
        attributes=_attributes(gang),
        links=links,
    )


def _attributes(gang: StoredGang) -> dict[str, str | int]:
    return {
        "k8s.namespace.name": gang.namespace,
        "k8s.podcliqueset.name": gang.spec.pod_clique_set,
        "k8s.podcliqueset.uid": gang.owner or "",
        "k8s.podgang.name": gang.name,
        "k8s.podgang.uid": gang.uid,
        "gangop.podcliqueset": gang.spec.pod_clique_set,
        "gangop.podgang": gang.name,
        "gangop.attempt": gang.spec.attempt,
        "gangop.minimum_pods": sum(clique.minimum for clique in gang.spec.cliques),
        "gangop.base_podgang": gang.spec.base_gang or gang.name,
    }


def failures(gang: StoredGang) -> Iterator[Span]:
    """Each is in the trace of the attempt that failed, from the exit until gangop acted."""
    for each in gang.spec.failures:
        facts = {
            "gangop.attempt": each.attempt,
            "gangop.failure.reason": each.reason,
            "gangop.failure.action": each.action,
            "gangop.failure.disruption": each.disruption,
            "gangop.failure.last_words": each.last_words,
            "gangop.clique": each.clique,
            "gangop.rank": each.rank,
            "k8s.pod.name": each.pod,
            "k8s.node.name": each.node,
            "k8s.container.name": each.container,
            "process.exit.code": each.exit_code,
        }
        yield Span(
            trace=trace_context.trace_id(gang.uid, each.attempt),
            name="gang.failure",
            occasion=f"/{each.at.isoformat()}/{each.pod}",
            start=min(each.failed_at or each.at, each.at),
            end=each.at,
            attributes=_attributes(gang) | {k: v for k, v in facts.items() if v is not None},
            error=each.message,
        )


def phases(gang: StoredGang, whole: Span) -> Iterator[Span]:
    milestones, start = gang.milestones_of(gang.spec.attempt), whole.start
    ends = [(end, name) for key, name in PHASES.items() if (end := getattr(milestones, key))]
    for end, name in sorted(ends, key=lambda each: each[0]):
        yield Span(trace=whole.trace, name=name, start=start, end=end, attributes=whole.attributes)
        start = end


def rollout(owner: CliqueSet | None) -> Span | None:
    """The one that is under way."""
    progress = owner.status.rollout if owner else None
    if not (owner and progress and progress.started_at):
        return None
    return Span(
        trace=trace_context.trace_id(f"{owner.uid}/{progress.started_at.isoformat()}", 0),
        name=ROLLOUT,
        start=progress.started_at,
        attributes={
            "k8s.namespace.name": owner.namespace,
            "k8s.podcliqueset.name": owner.name,
            "k8s.podcliqueset.uid": owner.uid,
            "gangop.podcliqueset": owner.name,
            "gangop.revision": owner.status.revision or "",
        },
    )


def with_gangs(span: Span, gangs: Iterable[StoredGang]) -> Span:
    newest = sorted(gangs, key=lambda gang: gang.spec.attempt_started_at, reverse=True)
    links = {trace_of(gang): "gang" for gang in islice(newest, MOST_LINKS)}
    return span.model_copy(update={"links": links})
