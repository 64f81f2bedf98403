"""What gangop will do next about a wait, and when."""

from collections.abc import Iterator
from datetime import datetime

from pydantic import ValidationError

from gangop.api import names
from gangop.api.podcliqueset import PodCliqueSetSpec
from gangop.api.podgang import Health, Phase
from gangop.api.schema import Model
from gangop.api.status import DENIED, Reason
from gangop.api.units import parse_duration
from gangop.planning.model import handovers, members
from gangop.planning.moves import stranded
from gangop.planning.provisioning import tries
from gangop.planning.scheduling import preemption
from gangop.reports import objects, quota_causes
from gangop.reports.findings import Case
from gangop.reports.scene import Gang, Scene
from gangop.reports.words import lasting, listed

IDLE = "Until then it does nothing."
FINAL = "gangop will not run it again."
R = Reason
# What ends a wait in which gangop has nothing to do, unless a clock runs out.
_AWAITED = {
    R.INVALID_SPEC: "gangop acts on the spec once it is corrected.",
    R.NAME_CONFLICT: "gangop goes on as soon as the name is free.",
    R.FAILED_BY_RULE: "gangop starts it again once the rules or the pods' template change.",
    R.RESTARTS_EXHAUSTED: "gangop starts it again once maxRestarts or the pods' template changes.",
    R.SUSPENDED: "gangop starts it once it is resumed.",
    R.DRAIN_DEFERRED: "gangop moves the pods as soon as the cause above is gone.",
    R.FEATURE_UNAVAILABLE: "gangop goes on as soon as the feature is there.",
    R.COMPUTE_DOMAIN_RESIZED: "gangop makes a new ComputeDomain once no pod runs in this one.",
    R.COMPUTE_DOMAIN_UNSATISFIABLE: "gangop starts it once the pods and numNodes match.",
    R.TOPOLOGY_UNAVAILABLE: "gangop goes on as soon as the level is known.",
    R.EVICTED_BY_KUEUE: "gangop queues it again once it is suspended and resumed.",
    **dict.fromkeys(DENIED, "gangop starts the pods as soon as there is room for them."),
    R.WAITING_FOR_RESERVATION: "gangop starts the pods as soon as a GPU has room for them.",
    R.WAITING_FOR_PREEMPTION: "gangop starts the pods as soon as the preempted ones have gone.",
    R.WAITING_FOR_CLAIM_TEMPLATE: "gangop goes on as soon as the template exists.",
    R.WAITING_FOR_CLAIMS: "gangop goes on as soon as the claims can be used.",
    R.WAITING_FOR_TERMINATION: "gangop starts the new pods as soon as the old ones have gone.",
    R.WAITING_FOR_SCHEDULING_GATE: "gangop goes on as soon as that gate is lifted.",
    R.WAITING_FOR_CONTAINERS: "gangop counts a pod as finished once all its containers are.",
    R.WAITING_FOR_BASE_GANG: "gangop starts it as soon as the base gang has its nodes.",
    R.COMPUTE_DOMAIN_FULL: "gangop starts the pods once the ComputeDomain has room for them.",
    R.ROLLOUT_PAUSED: "gangop rolls out the template once you let it.",
    R.WAITING_FOR_SPARES: "gangop takes more spare nodes as soon as some are free.",
}
# For the waits in which gangop is at work.
_UNDER_WAY = {
    R.WRITE_FAILED: "gangop keeps trying, about every 30s, and goes on once a try succeeds.",
    R.POD_CREATION_FAILED: "gangop keeps trying, about every 30s.",
    R.ROLLOUT_STALLED: "gangop does not roll back by itself. It goes on once the cause is gone.",
    R.MEMBER_LOST: "gangop starts new pods as soon as the old ones have gone.",
    R.ROLLING_UPDATE: "gangop replaces more pods as the new ones become ready.",
    R.REPLACING_FAILED_POD: (
        "gangop creates the next pod at the time above. The pause doubles with each failure, up "
        f"to {lasting(members.REPLACEMENT_BACKOFF.longest_seconds)}."
    ),
    R.WAITING_FOR_ADMISSION: "gangop is choosing nodes, which normally takes seconds.",
    R.CREATING_PODS: "gangop is creating the pods, as fast as the API server takes them.",
    R.SCALE_IN_DEFERRED: "gangop removes the extra replicas as soon as the others are ready.",
}
_GOES_ON = "gangop goes on as soon as the cause above is gone."


class Step(Model):
    text: str
    at: datetime | None = None
    """When it is due, unless the wait has ended by then."""


_Due = Iterator[tuple[datetime, str]]


def of(case: Case, reason: str) -> list[Step]:
    scene, spec = case.scene, _accepted(case.scene)
    due = sorted({each for each in _due(case, spec) if each[0] > scene.now}) if spec else []
    steps = [_at(scene, *each) for each in due]
    if scene.status.finished_at:
        return [Step(text=FINAL), *steps]
    untimed = [Step(text=text) for text in _untimed(case, case.gang)] if case.gang else []
    if steps and case.gang and _is_backing_off(scene, case.gang):
        return [*untimed, *steps]
    is_over_quota = quota_causes.REFUSAL.search(case.details.component_message or "")
    if reason == Reason.POD_CREATION_FAILED and is_over_quota:
        untimed.insert(0, Step(text="It also tries as soon as the quota has more room."))
    if reason in _UNDER_WAY:
        return [Step(text=_UNDER_WAY[Reason(reason)]), *untimed, *steps]
    if reason == Reason.EVICTED_BY_KUEUE and not (case.gang and case.gang.spec.halt):
        return [Step(text="gangop queues it again."), *steps]
    text = _AWAITED[Reason(reason)] if reason in _AWAITED else _GOES_ON
    # Under a spec that is not accepted, the clocks are those of an earlier one.
    is_idle = reason in _AWAITED and not (steps or untimed) and (spec or not case.pods)
    return [Step(text=f"{text} {IDLE}" if is_idle else text), *untimed, *steps]


def _at(scene: Scene, moment: datetime, words: str) -> Step:
    left = lasting((moment - scene.now).total_seconds())
    return Step(text=f"In {left}, at {moment:%H:%M:%S} UTC, {words}", at=moment)


def _accepted(scene: Scene) -> PodCliqueSetSpec | None:
    if scene.status.reason == Reason.INVALID_SPEC:
        return None
    try:
        return PodCliqueSetSpec.model_validate(scene.spec)
    except ValidationError:  # It may have fields of a later release.
        return None


def _is_backing_off(scene: Scene, gang: Gang) -> bool:
    return not gang.spec.halt and any(end > scene.now for end in _backoff_ends(gang))


def _backoff_ends(gang: Gang) -> list[datetime]:
    return [each.not_before for each in (gang.spec.last_failure, gang.spec.setback) if each]


def _due(case: Case, spec: PodCliqueSetSpec) -> _Due:
    status, gang = case.scene.status, case.gang
    if (run := spec.completion) and status.finished_at and run.cleanup_after:
        yield status.finished_at + parse_duration(run.cleanup_after), "gangop deletes the set."
    if status.finished_at:
        return
    if run and run.deadline and status.started_at:
        words = f"the run fails, as its deadline of {run.deadline} is over."
        yield status.started_at + parse_duration(run.deadline), words
    updated = case.scene.condition("Updated")
    if status.rollout and updated and updated.reason == Reason.ROLLING_UPDATE:
        limit = spec.update_strategy.progress_deadline or spec.startup_timeout
        words = "gangop reports the rollout as stalled. It does not roll back by itself."
        yield status.rollout.progressed_at + parse_duration(limit), words
        if moment := status.rollout.in_place_at:
            yield moment, "gangop stops the old copy, and replaces it in place."
    if gang and not gang.spec.halt:
        yield from _of_placement(gang, spec)
        yield from _of_leaving_pods(case, gang, spec)
        clocks = (c for each in (gang.status.health or {}).values() for c in _clocks(each, spec))
        for moment, words in sorted(clocks)[:1]:
            most = spec.recovery.max_restarts
            is_spent = most is not None and (gang.spec.restarts or 0) >= most
            yield moment, words + " With no restarts left, it may fail for good." * is_spent


def _of_placement(gang: Gang, spec: PodCliqueSetSpec) -> _Due:
    if ends := _backoff_ends(gang):
        yield max(ends), "gangop tries again."
    placement, asked = gang.status.placement, gang.status.node_request
    if placement and placement.waiting_since:
        limit = spec.template.scheduling_timeout
        words = f"the schedulingTimeout of {limit} ends. gangop deletes the pods, and tries again."
        yield placement.waiting_since + parse_duration(limit), words
    if placement and placement.devices_since:
        limit = spec.binding_timeout
        words = f"the deviceReadiness.timeout of {limit} ends. gangop tries again with new pods."
        yield placement.devices_since + parse_duration(limit), words
    if asked and gang.status.reason in DENIED and (moment := tries.next_at(asked)):
        yield moment, "gangop asks the autoscaler for nodes again."


def _clocks(health: Health, spec: PodCliqueSetSpec) -> _Due:
    delay, startup = spec.template.termination_delay, spec.startup_timeout
    restarts = "gangop restarts what is not ready, with the pods that depend on it."
    if health.breached_since:
        words = f"the terminationDelay of {delay} ends. {restarts}"
        yield health.breached_since + parse_duration(delay), words
    elif health.starting_since and health.proven_pods:
        limit = max(delay, startup, key=parse_duration)
        words = f"the new pods have had {limit} to start. {restarts}"
        yield health.starting_since + parse_duration(limit), words
    elif health.starting_since:
        words = f"the startupTimeout of {startup} ends. {restarts}"
        yield health.starting_since + parse_duration(startup), words
    if health.lagging_since:
        words = (
            f"the startupTimeout of {startup} ends. gangop replaces the pods that are not ready."
        )
        yield health.lagging_since + parse_duration(startup), words


def _of_leaving_pods(case: Case, gang: Gang, spec: PodCliqueSetSpec) -> _Due:
    scene, after = case.scene, spec.recovery.node_lost_after
    for node in _dead_nodes(case) if after else ():
        # Kubernetes marks a node's pods as it marks the node.
        there = (pod for pod in case.pods if objects.node_of(pod) == node)
        ready = objects.conditions(scene.get("Node", node) or next(there)).get("Ready", {})
        if after and (since := ready.get("lastTransitionTime")):
            words = f"gangop replaces the pods on {node}, unless much of the cluster is down."
            yield datetime.fromisoformat(since) + parse_duration(after), words
    if ends := [objects.gone_by(pod) for pod in case.victims if objects.is_terminating(pod)]:
        words = "gangop stops waiting for pods that are stuck, and looks for other nodes."
        yield max(ends) + preemption.STUCK_AFTER, words
    own = list(filter(objects.is_terminating, case.pods))
    parts = (scene.part("cliques", objects.label(pod, names.CLIQUE)) for pod in own)
    # A pod that may still write to its slot's volume is awaited for as long as it takes.
    is_bounded = own and not any("volumeClaimTemplates" in each for each in parts)
    if is_bounded and gang.status.reason == Reason.WAITING_FOR_TERMINATION:
        wait = parse_duration(spec.recovery.termination_wait or handovers.DEFAULT_TERMINATION_WAIT)
        yield max(map(objects.gone_by, own)) + wait, "gangop stops waiting for the old pods."


def _dead_nodes(case: Case) -> list[str]:
    nodes = (objects.node_of(pod) for pod in case.pods if objects.is_live(pod))
    return sorted(filter(case.scene.is_down, set(nodes)))


def _untimed(case: Case, gang: Gang) -> Iterator[str]:
    if gang.spec.halt:
        return
    recovery = case.scene.template.get("recovery") or {}
    if (dead := _dead_nodes(case)) and "nodeLostAfter" not in recovery:
        yield (
            f"gangop replaces the pods on {listed(dead)} once Kubernetes evicts them, by default "
            "5 minutes after a node turns NotReady."
        )
    if gang.status.reason not in DENIED:
        return
    domains = gang.status.placement.domains if gang.status.placement else None
    levels = [
        d.level for d in domains or () if d.required and d.values and d.constraint != "spread"
    ]
    if levels and gang.status.phase == Phase.DEGRADED:
        yield (
            f"Once a pod has waited {stranded.PATIENCE.seconds}s, gangop moves it with its peers "
            f"to another {levels[-1]} domain, as soon as one has room for them all."
        )
    if gang.status.preemptions:
        yield "gangop may preempt other pods again, after the pause that is named above."
    if (asked := gang.status.node_request) and not asked.ended_at:
        yield (
            f"gangop has asked the autoscaler for nodes, in try {asked.tries} of "
            f"{tries.MOST_TRIES}, and waits for them."
        )
