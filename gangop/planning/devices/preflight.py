"""After binding: a minimum waits for its devices' conditions, and then for a test among its pods.

Neither holds a gate, as both come only once the pods are bound.
"""

from collections.abc import Iterator, Sequence, Set
from typing import NamedTuple

from gangop.api import names
from gangop.api.status import Reason
from gangop.planning.devices import device_templates
from gangop.planning.model.actions import OpenBarrier
from gangop.planning.model.records import Allocated, Pod
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.model.waits import Wait
from gangop.planning.model.workload import Gang


def peers(gang: Gang, wave: int) -> list[str]:
    """The hostnames of the pods that are tested together."""
    cliques = (clique for clique in gang.cliques if clique.wave == wave)
    return [gang.hostname(c, index) for c in cliques for index in c.spec.indices[: c.spec.minimum]]


class Preflight(NamedTuple):
    """What one gang's bound pods wait for, before their start order."""

    wait: Wait | None = None
    suspects: Set[str] = frozenset()
    """The nodes of the pods that hold the others up."""
    untested_waves: Set[int] = frozenset()
    writes: Sequence[OpenBarrier] = ()


def is_at_barrier(pod: Pod) -> bool:
    return pod.awaits_devices or pod.preflight is not None


def observe(snapshot: Snapshot, gang: Gang) -> Preflight:
    wait, suspects, untested, writes = None, set[str](), set[int](), list[OpenBarrier]()
    for wave in {c.wave for c in gang.cliques if any(map(is_at_barrier, c.pods.values()))}:
        cliques = [clique for clique in gang.cliques if clique.wave == wave]
        pods = [pod for clique in cliques for pod in clique.pods.values()]
        barred = [pod for pod in pods if pod.awaits_devices]
        testing = [pod for pod in pods if pod.preflight is not None]
        if testing:
            untested.add(wave)
        if not all(clique.minimum_scheduled for clique in cliques):
            continue
        if unmet := list(_unmet(snapshot, gang, barred)):
            pod, words = unmet[0]
            message = f"Its pods start once {words} of the pod {pod.name}. See that driver."
            wait = Wait(Reason.WAITING_FOR_DEVICES, message)
            suspects |= {pod.node for pod, _ in unmet if pod.node}
            continue
        writes += (OpenBarrier(gang.owner, pod, names.DEVICES_READY) for pod in barred)
        if testing:
            count = f"The preflight has yet to pass on {len(testing)} pods."
            remedy = f"If this lasts, see the logs of their {names.PREFLIGHT}."
            wait = Wait(Reason.WAITING_FOR_PREFLIGHT, f"{count} {remedy}")
            suspects |= {pod.node for pod in testing if pod.node}
    return Preflight(wait, suspects, untested, writes)


def _unmet(snapshot: Snapshot, gang: Gang, pods: Sequence[Pod]) -> Iterator[tuple[Pod, str]]:
    """A GPU never gets a NIC's conditions, so only some drivers' devices are asked."""
    wanted = gang.owner.spec.device_readiness.wait_for or []
    devices: list[tuple[Pod, Allocated]] = []
    for pod in pods if wanted else ():
        for claim in (snapshot.claim(pod.namespace, name) for name in pod.claims):
            if claim is None or not claim.results:
                yield pod, "gangop has seen the claims"
            devices += ((pod, device) for device in (claim.results if claim else ()))
    reporting = {device.id[0] for _, device in devices if device.met.intersection(wanted)}
    nic, gpu = f"{device_templates.NIC}-", f"{device_templates.GPU}-"
    asked = [(p, d) for p, d in devices if d.id[0] in reporting or d.request.startswith(nic)]
    # If no driver has reported yet, any device that could be a NIC makes the gang wait.
    real = (p for p, d in devices if not (d.id[0] in names.NO_NICS or d.request.startswith(gpu)))
    if not asked and (first := next(real, None)):
        yield first, f"{wanted[0]} is true on a device"
    for pod, device in asked:
        for condition in wanted:
            if condition not in device.met:
                yield pod, f"{condition} is true on the device {device.id[0]}/{device.id[2]}"
