"""Before binding: no pod of a gang is bound until the devices of all are configured.

A device that lists `gangop.io/gang-ready` keeps its pod at the scheduler until gangop says so. A
member with no such device keeps its gate for that long instead. The barrier spans one PodGang.
"""

from collections.abc import Iterator, Sequence
from datetime import datetime

from gangop.api import names
from gangop.api.status import Reason
from gangop.api.units import parse_duration
from gangop.planning.model.actions import MeetCondition, Plan, Wait
from gangop.planning.model.records import Claim, Pod, PodDevices
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.model.workload import Clique, Gang, Replica
from gangop.planning.recovery import failure_policy


def devices_of(snapshot: Snapshot, pod: Pod) -> PodDevices:
    claims = list(filter(None, (snapshot.claim(pod.namespace, name) for name in pod.claims)))
    known = bool(claims) and len(claims) == len(pod.claims) and not pod.awaits_claims
    pending = failure = None
    for device in (device for claim in claims for device in claim.results):
        what = f"the device {device.id[0]}/{device.id[2]} of the pod {pod.name}"
        for condition in device.met.intersection(device.failures):
            if condition not in snapshot.config.reschedule_conditions:
                failure = f"{condition} on {what}"
        unmet = (c for c in device.conditions if c not in device.met and c != names.GANG_READY)
        pending = pending or next((f"{condition} on {what}" for condition in unmet), None)
    reserved = known and all(pod.uid in claim.users for claim in claims)
    return PodDevices(pod, claims, reserved, pending, failure)


def observe(snapshot: Snapshot, gang: Gang, plan: Plan, now: datetime) -> None:
    """Meets the condition where that is due, and notes on the gang what still waits."""
    if not any(pod.claims and not pod.node for pod in gang.pods):
        return
    waves: dict[int, list[Clique]] = {}
    for clique in gang.cliques:
        waves.setdefault(clique.wave, []).append(clique)
    out = [p for p in gang.pods if p.claims and not (p.node or p.gates)]
    states = {pod.uid: devices_of(snapshot, pod) for pod in out}
    cleared: dict[str, Claim] = {}
    for wave, cliques in waves.items():
        assembling = wave not in gang.assembled_waves
        initial_members = _initial_members(cliques) if assembling else []
        if assembling and not any(backend.places for backend in gang.backends):
            gang.held |= _held(snapshot, initial_members, states)
        whole = len(initial_members) >= sum(clique.needed for clique in cliques) and all(
            pod.node or (pod.uid in states and states[pod.uid].is_prepared)
            for pod in initial_members
        )
        waiting = set() if whole else {pod.uid for pod in initial_members}
        for pod in (p for clique in cliques for p in clique.pods.values() if p.uid in states):
            if pod.uid not in waiting:
                cleared |= {
                    c.uid: c for c in states[pod.uid].claims if c.awaits_gang and pod.uid in c.users
                }
    if gang.is_steady:
        plan.writes += (MeetCondition(gang.owner, claim) for claim in cleared.values())
    gang.pod_devices = list(states.values())
    gang.devices_wait = _wait(gang, gang.pod_devices)
    if gang.devices_wait or (states and gang.stored_placement.devices_since):
        gang.devices_since = gang.stored_placement.devices_since or now


def _initial_members(cliques: Sequence[Clique]) -> list[Pod]:
    return [
        clique.pods[index]
        for clique in cliques
        for index in clique.spec.indices[: clique.spec.minimum]
        if index in clique.pods
    ]


def _held(
    snapshot: Snapshot, initial_members: Sequence[Pod], states: dict[str, PodDevices]
) -> set[str]:
    """Gated pods that nothing else would keep from binding early."""
    holders = {pod.uid for pod in initial_members} & snapshot.awaiting_gang

    def is_ready(pod: Pod) -> bool:
        return bool(pod.node) or (pod.uid in states and states[pod.uid].is_prepared)

    gated = [pod for pod in initial_members if pod.gated and pod.uid not in holders]
    if not all(is_ready(pod) for pod in initial_members if pod.uid in holders):
        return {pod.uid for pod in gated}
    # Those with other drivers' devices go next, and those with none last.
    if holders and not all(is_ready(pod) for pod in initial_members if pod.claims):
        return {pod.uid for pod in gated if not pod.claims}
    return set()


def _wait(gang: Gang, states: Sequence[PodDevices]) -> Wait | None:
    """None while it is the scheduler that has yet to act, for which its own timeout runs."""
    if pending := next(filter(None, (each.failure or each.pending for each in states)), None):
        return Wait(
            Reason.WAITING_FOR_DEVICES, f"It waits for {pending}. If this lasts, see that driver."
        )
    unplaced = [each.pod for each in states if not each.reserved]
    if unplaced and gang.attaches_on_demand and not gang.assembled_waves:
        return Wait(
            Reason.WAITING_FOR_DEVICES,
            f"{len(unplaced)} of its pods wait for an autoscaler to attach devices, and none is "
            "bound meanwhile. If this lasts, see that autoscaler and its pool.",
        )
    if words := next((pod.trouble for pod in unplaced if "PreBind" in pod.trouble), None):
        return Wait(
            Reason.WAITING_FOR_DEVICES, f"The scheduler is allocating again, after: {words}"
        )
    conditional = any(device.conditions for e in states for c in e.claims for device in c.results)
    if conditional and not unplaced and not any(p.gates and not p.gated for p in gang.pods):
        return Wait(
            Reason.WAITING_FOR_DEVICES,
            "Its devices are ready, and the scheduler has yet to see that.",
        )
    return None


def setback(gang: Gang, plan: Plan, now: datetime) -> tuple[str, list[Pod]] | None:
    """What went wrong with its devices, and the pods at fault."""
    if failed := [each for each in gang.pod_devices if each.failure]:
        return f"The driver set {failed[0].failure}.", [each.pod for each in failed]
    since, limit = gang.stored_placement.devices_since, gang.set_spec.binding_timeout
    if not (gang.devices_wait and since):
        return None
    latecomers = {
        p.uid for c in gang.cliques if c.wave in gang.assembled_waves for p in c.pods.values()
    }

    def is_late(each: PodDevices) -> bool:
        own = (claim.allocated_at for claim in each.claims if each.pod.uid in latecomers)
        start = max(since, each.pod.created, *filter(None, own))
        return plan.has_passed(start + parse_duration(limit), now)

    waiting = [each for each in gang.pod_devices if not each.is_prepared] or gang.pod_devices
    if not (late := list(filter(is_late, waiting))):
        return None
    what = late[0].pending or f"the devices of the pod {late[0].pod.name}"
    message = f"It waited for {what} until the deviceReadiness.timeout of {limit}."
    return message, [each.pod for each in late]


def give_up(replica: Replica, gang: Gang, message: str, pods: Sequence[Pod], now: datetime) -> bool:
    """Restarts the wave that these pods were to found. False if they are latecomers."""
    uids = {pod.uid for pod in pods}
    waves = {c.wave for c in gang.cliques if any(p.uid in uids for p in c.pods.values())}
    part = [c for c in gang.cliques if c.spec.wave and c.wave in waves - gang.assembled_waves]
    if part:
        nodes = {gang.home(pod) or each.node for pod in pods for each in _allocations(gang, pod)}
        failure_policy.fail(
            gang,
            Wait(Reason.DEVICE_BINDING_FAILED, message),
            now,
            part=dict.fromkeys(part),
            bad_nodes=set(filter(None, nodes)),
            # A pool that has run out is no fault of the gang's.
            charged=any(each.failure or each.pending for each in gang.pod_devices)
            and not failure_policy.is_on_trial(replica, part),
        )
    return bool(part)


def _allocations(gang: Gang, pod: Pod) -> Iterator[Claim]:
    return (
        claim
        for each in gang.pod_devices
        if each.pod is pod
        for claim in each.claims
        if claim.results
    )
