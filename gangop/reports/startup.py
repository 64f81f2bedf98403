"""Where the start-up time of each gang's present attempt went."""

from collections import Counter
from datetime import datetime

from gangop.api.schema import Model
from gangop.reports import failures
from gangop.reports.failures import PastFailure
from gangop.reports.scene import Gang, Scene

# Each phase is named for the wait that its milestone ends. Ties keep this order.
PHASES = {
    "pods_created": "creation",
    "base_scheduled": "base gang",
    "admitted": "admission",
    "scheduled": "scheduling",
    "compute_domain_ready": "domain quorum",
    "devices_ready": "devices",
    "start_order_met": "start order",
    "running": "readiness",
}
WAITING = "waiting"
SPARSE = "The gangs began far apart, so each is drawn from its own start."


class Phase(Model):
    name: str
    start: float
    """Seconds from the start of the timeline."""
    seconds: float


class Lane(Model):
    name: str
    attempt: int
    phase: str
    reason: str | None
    trace_id: str | None
    start: float
    seconds: float
    phases: list[Phase]


class Timeline(Model):
    name: str
    namespace: str
    started_at: datetime
    seconds: float
    gangs: list[Lane]
    failures: list[PastFailure]

    @property
    def last(self) -> Lane | None:
        """The gang that the set waited for longest."""
        return max(self.gangs, key=lambda lane: lane.start + lane.seconds, default=None)

    @property
    def summary(self) -> str:
        last = self.last
        if last is None or not last.seconds:
            return "No gang has spent any time yet."
        ((name, seconds),) = Counter({p.name: p.seconds for p in last.phases}).most_common(1)
        share = f"{seconds / last.seconds:.0%} of its time"
        if name == WAITING:
            return f"{last.name} is last, and has been in its present wait for {share}."
        return f"{last.name} is last, and {share} went on {name}."

    @property
    def is_sparse(self) -> bool:
        """After a late scale-out or restart, the bars on one clock would be slivers."""
        return self.seconds > 3 * max((lane.seconds for lane in self.gangs), default=0) > 0

    @property
    def span(self) -> float:
        """The length of the axis."""
        return max(lane.seconds for lane in self.gangs) if self.is_sparse else self.seconds

    def zero(self, lane: Lane) -> float:
        """The moment at which the axis begins for this gang."""
        return lane.start if self.is_sparse else 0


def of(scene: Scene) -> Timeline:
    origin = min((gang.spec.attempt_started_at for gang in scene.gangs), default=scene.now)
    lanes = [_lane(gang, origin, scene.now) for gang in scene.gangs]
    return Timeline(
        name=scene.name,
        namespace=scene.namespace,
        started_at=origin,
        seconds=max((round(lane.start + lane.seconds, 6) for lane in lanes), default=0),
        gangs=lanes,
        failures=failures.latest(scene),
    )


def _lane(gang: Gang, origin: datetime, now: datetime) -> Lane:
    # Just after a restart, the status still has the milestones of the attempt before.
    reached = dict(gang.status.milestones) if gang.status.attempt == gang.spec.attempt else {}
    ends = [(name, reached[key]) for key, name in PHASES.items() if reached.get(key)]
    ends.sort(key=lambda each: each[1])
    if not (reached.get("running") or gang.spec.halt):
        ends.append((WAITING, now))
    start = cursor = (gang.spec.attempt_started_at - origin).total_seconds()
    phases = []
    for name, moment in ends:
        end = max((moment - origin).total_seconds(), cursor)
        phases.append(Phase(name=name, start=cursor, seconds=round(end - cursor, 6)))
        cursor = end
    return Lane(
        name=gang.name,
        attempt=gang.spec.attempt,
        phase=gang.status.phase.value,
        reason=gang.status.reason,
        trace_id=gang.status.trace_id,
        start=start,
        seconds=round(cursor - start, 6),
        phases=phases,
    )
