"""Before binding: no pod of a gang is bound until the devices of all are configured.

A device that lists `gangop.io/gang-ready` keeps its pod at the scheduler until gangop says so. A
member with no such device keeps its gate for that long instead. The barrier spans one PodGang.
"""

from collections.abc import Sequence, Set
from datetime import datetime
from typing import NamedTuple

from gangop.api import names
from gangop.api.status import Reason
from gangop.planning.model.actions import MeetCondition
from gangop.planning.model.records import Claim, Pod
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.model.waits import Wait
from gangop.planning.model.workload import Clique, Gang


class PodDevices(NamedTuple):
    """The state of the devices of a pod that is released but not bound."""

    pod: Pod
    claims: list[Claim]
    reserved: bool
    """Whether the scheduler has chosen its node and its devices, and only waits to bind it."""
    pending: str | None
    """Names a driver's binding condition that the pod still waits for."""
    failure: str | None

    @property
    def is_prepared(self) -> bool:
        return self.reserved and not (self.pending or self.failure)


class Binding(NamedTuple):
    """How far one gang's pods are from being bound, as far as devices go."""

    pods: Sequence[PodDevices] = ()
    held: Set[str] = frozenset()
    """The UIDs of pods that keep their gate until the devices of their peers are ready."""
    wait: Wait | None = None
    since: datetime | None = None
    """When the deviceReadiness.timeout began to run."""
    writes: Sequence[MeetCondition] = ()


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


def observe(snapshot: Snapshot, gang: Gang, now: datetime) -> Binding:
    late = {pod.uid for pod in gang.pods} & snapshot.out_of_turn if snapshot.out_of_turn else set()
    if not any(pod.claims and not pod.node for pod in gang.pods):
        return Binding(held=late)
    waves: dict[int, list[Clique]] = {}
    for clique in gang.cliques:
        waves.setdefault(clique.wave, []).append(clique)
    unbound = [pod for pod in gang.pods if pod.claims and not (pod.node or pod.gates)]
    states = {pod.uid: devices_of(snapshot, pod) for pod in unbound}
    cleared, held = dict[str, Claim](), set[str]()
    for wave, cliques in waves.items():
        assembling = wave not in gang.assembled_waves
        members = _initial_members(cliques) if assembling else []
        if assembling and not any(backend.places for backend in gang.backends):
            held |= _held(snapshot, members, states)
        whole = len(members) >= sum(clique.needed for clique in cliques)
        prepared = whole and all(_is_prepared(pod, states) for pod in members)
        waiting = set() if prepared else {pod.uid for pod in members}
        for uid in (pod.uid for clique in cliques for pod in clique.pods.values()):
            claims = states[uid].claims if uid in states and uid not in waiting else ()
            cleared |= {c.uid: c for c in claims if c.awaits_gang and uid in c.users}
    # The barrier goes first, or a pod could wait for its turn behind one that waits for it.
    waits_for_barrier = any(pod.claims and pod.uid in held for pod in gang.pods)
    held |= late - snapshot.awaiting_gang if waits_for_barrier else late
    writes = [MeetCondition(gang.owner, claim) for claim in cleared.values() if gang.is_steady]
    pods, since = list(states.values()), gang.stored_placement.devices_since
    message = _why_waiting(gang, pods)
    wait = Wait(Reason.WAITING_FOR_DEVICES, message) if message else None
    return Binding(pods, held, wait, (since or now) if wait or (pods and since) else None, writes)


def _initial_members(cliques: Sequence[Clique]) -> list[Pod]:
    return [c.pods[k] for c in cliques for k in c.spec.indices[: c.spec.minimum] if k in c.pods]


def _is_prepared(pod: Pod, states: dict[str, PodDevices]) -> bool:
    return bool(pod.node) or (pod.uid in states and states[pod.uid].is_prepared)


def _held(snapshot: Snapshot, members: Sequence[Pod], states: dict[str, PodDevices]) -> set[str]:
    """The pods that keep their gate, as no binding condition would stop them binding early."""
    conditional = {pod.uid for pod in members} & snapshot.awaiting_gang
    gated = [pod for pod in members if pod.gated and pod.uid not in conditional]
    if not all(_is_prepared(pod, states) for pod in members if pod.uid in conditional):
        return {pod.uid for pod in gated}
    # Pods with other drivers' devices go next, and pods with no device go last.
    if conditional and not all(_is_prepared(pod, states) for pod in members if pod.claims):
        return {pod.uid for pod in gated if not pod.claims}
    return set()


def _why_waiting(gang: Gang, states: Sequence[PodDevices]) -> str | None:
    """None while the scheduler has yet to act, as the schedulingTimeout covers that."""
    if pending := next(filter(None, (each.failure or each.pending for each in states)), None):
        return f"It waits for {pending}. If this lasts, see that driver."
    unplaced = [each.pod for each in states if not each.reserved]
    if unplaced and gang.attaches_on_demand and not gang.assembled_waves:
        return (
            f"{len(unplaced)} of its pods wait for an autoscaler to attach devices, and none is "
            "bound meanwhile. If this lasts, see that autoscaler and its pool."
        )
    if words := next((pod.trouble for pod in unplaced if "PreBind" in pod.trouble), None):
        return f"The scheduler is allocating again, after: {words}"
    conditional = any(device.conditions for e in states for c in e.claims for device in c.results)
    if conditional and not unplaced and not any(p.gates and not p.gated for p in gang.pods):
        return "Its devices are ready, and the scheduler has yet to see that."
    return None
