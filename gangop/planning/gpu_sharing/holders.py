"""Builds a reservation, its claim and its holder pod from the fractions that wait for them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from gangop.api import names
from gangop.api.reservation import GPUReservationSpec, GPUReservationStatus, Origin
from gangop.api.schema import Json
from gangop.placement.needs import (
    REQUIRED,
    DeviceNeed,
    PodRequests,
    Shape,
    node_constraints,
    resource_requests,
)
from gangop.planning.gpu_sharing.passes import KIND
from gangop.planning.model import owned
from gangop.planning.model.records import Reservation
from gangop.planning.model.share_requests import FractionalPod, HolderSettings, ShareRequest
from gangop.planning.model.snapshot import Config
from gangop.planning.scheduling import node_affinity
from gangop.planning.spec import barriers

GRACE_MARGIN_SECONDS = 10
_SLURM = "slurm-bridge-scheduler"
# Without this, Slurm gives each holder a whole node.
_SLURM_ANNOTATIONS = {"slurmjob.slinky.slurm.net/exclusive": "false"}
_RESOURCES = {"cpu": "10m", "memory": "16Mi"}
_WAIT = "while :; do sleep 3600 & wait; done"


class Design(NamedTuple):
    """Of one holder."""

    spec: Json
    annotations: dict[str, str]
    need: DeviceNeed

    @property
    def terms(self) -> str:
        return owned.digest(self)

    def shape(self, namespace: str) -> Shape:
        amounts = (each for each in resource_requests(self.spec).items() if "/" not in each[0])
        requests = PodRequests(tuple(sorted(amounts)), devices=(self.need,))
        return Shape(requests, node_constraints(self.spec), namespace)


def tolerations(settings: HolderSettings) -> list[Json]:
    """For the nodes that the holders' scheduler keeps to itself."""
    foreign = settings.is_foreign and settings.taint
    return [{"key": settings.taint, "operator": "Exists"}] if foreign else []


def common_constraints(wants: Sequence[FractionalPod]) -> Json | None:
    """What suits all these fractions. None if one holder cannot say it."""
    selector: Json = {}
    affinities = []
    for template in (want.template for want in wants):
        own = barriers.part(template, "nodeSelector")
        if any(selector.setdefault(key, value) != value for key, value in own.items()):
            return None
        affinity = barriers.part(barriers.part(template, "affinity"), "nodeAffinity")
        if affinity and affinity not in affinities:
            affinities.append(affinity)
    lists = [want.template.get("tolerations") or [] for want in wants]
    shared = [each for each in lists[0] if all(each in other for other in lists)]
    if len(affinities) > 1:
        return None
    affinity = {"affinity": {"nodeAffinity": affinities[0]}} if affinities else {}
    return {"nodeSelector": selector, "tolerations": shared} | affinity


def least_memory(wants: Sequence[FractionalPod]) -> int:
    """Of a GPU that has room for them all. The fractions must leave some of it."""
    memory = sum(want.share.bytes for want in wants)
    return math.ceil(memory / (1 - sum(want.share.part for want in wants))) if memory else 0


def design(config: Config, wants: Sequence[FractionalPod], gated: bool, narrowing: Json) -> Design:
    """`narrowing` is a node selector term that the holder has to meet as well."""
    settings, first = config.holders, wants[0]
    device_class, spec = first.share.device_class_name, common_constraints(wants) or {}
    spec["tolerations"] = [*spec["tolerations"], *tolerations(settings)]
    affinity = spec.get("affinity", {}).get("nodeAffinity", {})
    for kind, requirements in narrowing.items():
        affinity = node_affinity.narrowed(affinity, kind, requirements, [])
    if affinity.get(REQUIRED):
        spec["affinity"] = {"nodeAffinity": affinity}
    resources: Json = {"requests": _RESOURCES, "limits": _RESOURCES}
    if resource := settings.resource:
        name = resource + device_class if resource.endswith("/") else resource
        resources = {bound: amounts | {name: "1"} for bound, amounts in resources.items()}
    else:
        resources["claims"] = [{"name": names.SHARE_CLAIM}]
    # Another scheduler frees the GPU when the holder ends, so that has to outlast its fractions.
    trap = "trap '' TERM" if settings.is_foreign else "trap 'exit 0' TERM"
    graces = (want.template.get("terminationGracePeriodSeconds", 30) or 0 for want in wants)
    container = {
        "name": "holder",
        "image": config.barrier_image,
        "command": ["sh", "-c", f"{trap}; {_WAIT}"],
        "resources": resources,
        "securityContext": barriers.restricted(),
    }
    spec |= {
        "containers": [container],
        "schedulerName": settings.scheduler_name,
        "schedulingGates": [{"name": names.GATE}] * gated,
        "terminationGracePeriodSeconds": max(graces) + GRACE_MARGIN_SECONDS,
        "automountServiceAccountToken": False,
        "enableServiceLinks": False,
    }
    for key in ("priorityClassName", "imagePullSecrets"):
        if first.template.get(key):
            spec[key] = first.template[key]
    defaults = _SLURM_ANNOTATIONS if settings.scheduler_name == _SLURM else {}
    need = DeviceNeed(device_class, _selectors(least_memory(wants)), 1)
    return Design(spec, defaults | dict(settings.annotations), need)


def _selectors(memory: int) -> tuple[str, ...]:
    capacity = "device.capacity[device.driver]"
    enough = f"'memory' in {capacity} && {capacity}.memory.compareTo(quantity('{memory}')) >= 0"
    return (enough,) if memory else ()


def name(request: ShareRequest, number: int) -> str:
    return f"gpu-{owned.digest([request.key, number])}"


def reservation(
    request: ShareRequest, called: str, wanted: Design, priority: int, shunned: list[str]
) -> Json:
    spec = GPUReservationSpec(
        device_class_name=wanted.need.device_class,
        priority=priority,
        origin=Origin(request=request.key, terms=wanted.terms, shunned=shunned or None),
    )
    labels = {names.MANAGED_BY: names.MANAGER}
    return {
        "apiVersion": names.API_VERSION,
        "kind": KIND,
        "metadata": {"name": called, "namespace": request.namespace, "labels": labels},
        "spec": spec.to_json(),
        "status": GPUReservationStatus().to_json(),
    }


def _metadata(owner: Reservation) -> Json:
    reference = {"apiVersion": names.API_VERSION, "kind": KIND, "name": owner.name}
    return {
        "name": owner.name,
        "namespace": owner.namespace,
        "labels": {names.HOLDER: owner.name},
        "ownerReferences": [reference | {"uid": owner.uid, "controller": True}],
    }


def claim(owner: Reservation, wanted: Design) -> Json:
    selectors = [{"cel": {"expression": each}} for each in wanted.need.selectors]
    exactly = {"deviceClassName": wanted.need.device_class, "selectors": selectors}
    return {
        "apiVersion": "resource.k8s.io/v1",
        "kind": "ResourceClaim",
        "metadata": _metadata(owner),
        "spec": {"devices": {"requests": [{"name": "gpu", "exactly": exactly}]}},
    }


def pod(owner: Reservation, wanted: Design, own_claim: bool) -> Json:
    meta = _metadata(owner) | {"finalizers": [names.HOLDER_FINALIZER]}
    meta["annotations"] = wanted.annotations | {names.RESERVATION: f"{owner.name}/{owner.uid}"}
    claims = [{"name": names.SHARE_CLAIM, "resourceClaimName": owner.name}]
    spec = wanted.spec | ({"resourceClaims": claims} if own_claim else {})
    return {"apiVersion": "v1", "kind": "Pod", "metadata": meta, "spec": spec}
