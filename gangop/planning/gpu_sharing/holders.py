"""Builds a reservation, its claim and its holder pod from the fractions that wait for them."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from gangop.api import names
from gangop.api.reservation import GPUReservationSpec, GPUReservationStatus, Origin
from gangop.api.schema import Json
from gangop.placement import needs
from gangop.placement.device_needs import DeviceNeed
from gangop.placement.needs import REQUIRED, PodRequests, Shape
from gangop.planning.gpu_sharing.passes import KIND
from gangop.planning.model import owned
from gangop.planning.model.records import Reservation
from gangop.planning.model.share_requests import FractionalPod, HolderSettings, ShareRequest
from gangop.planning.model.snapshot import Config
from gangop.planning.scheduling import node_affinity
from gangop.planning.spec import barriers

# A holder's grace period is this much longer than that of its fractions, so that it ends last.
GRACE_MARGIN_SECONDS = 10
_SLURM = "slurm-bridge-scheduler"
# Without this, Slurm gives each holder a whole node.
_SLURM_ANNOTATIONS = {"slurmjob.slinky.slurm.net/exclusive": "false"}
_RESOURCES = {"cpu": "10m", "memory": "16Mi"}
_WAIT = "while :; do sleep 3600 & wait; done"


class HolderTemplate(NamedTuple):
    """What a holder pod and its claim are made from."""

    spec: Json
    annotations: dict[str, str]
    need: DeviceNeed

    @property
    def terms(self) -> str:
        return owned.digest(self)

    def shape(self, namespace: str) -> Shape:
        amounts = ((k, v) for k, v in needs.resource_requests(self.spec).items() if "/" not in k)
        requests = PodRequests(tuple(sorted(amounts)), devices=(self.need,))
        return Shape(requests, needs.node_constraints(self.spec), namespace)


def tolerations(settings: HolderSettings) -> list[Json]:
    """Tolerates the taint of the nodes that the holders' scheduler keeps to itself."""
    foreign = settings.is_foreign and settings.taint
    return [{"key": settings.taint, "operator": "Exists"}] if foreign else []


def common_constraints(fractions: Sequence[FractionalPod]) -> Json | None:
    """The node constraints that suit all these fractions. None if one pod spec cannot say them."""
    selector: Json = {}
    affinities = []
    for template in (fraction.template for fraction in fractions):
        own = barriers.part(template, "nodeSelector")
        if any(selector.setdefault(key, value) != value for key, value in own.items()):
            return None
        affinity = barriers.part(barriers.part(template, "affinity"), "nodeAffinity")
        if affinity and affinity not in affinities:
            affinities.append(affinity)
    lists = [fraction.template.get("tolerations") or [] for fraction in fractions]
    shared = [each for each in lists[0] if all(each in other for other in lists)]
    if len(affinities) > 1:
        return None
    affinity = {"affinity": {"nodeAffinity": affinities[0]}} if affinities else {}
    return {"nodeSelector": selector, "tolerations": shared} | affinity


def least_memory(fractions: Sequence[FractionalPod]) -> int:
    """The memory of the smallest GPU that takes them all. Their parts must add up to under 1."""
    memory = sum(each.share.bytes for each in fractions)
    return math.ceil(memory / (1 - sum(each.share.part for each in fractions))) if memory else 0


def template(
    config: Config, fractions: Sequence[FractionalPod], gated: bool, term: Json
) -> HolderTemplate:
    """`term` is a node selector term that the holder has to meet as well."""
    settings, first = config.holders, fractions[0]
    device_class, spec = first.share.device_class_name, common_constraints(fractions) or {}
    spec["tolerations"] = [*spec["tolerations"], *tolerations(settings)]
    affinity = spec.get("affinity", {}).get("nodeAffinity", {})
    for kind, requirements in term.items():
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
    graces = (each.template.get("terminationGracePeriodSeconds", 30) or 0 for each in fractions)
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
    need = DeviceNeed(device_class, _selectors(least_memory(fractions)), 1)
    return HolderTemplate(spec, defaults | dict(settings.annotations), need)


def _selectors(memory: int) -> tuple[str, ...]:
    capacity = "device.capacity[device.driver]"
    enough = f"'memory' in {capacity} && {capacity}.memory.compareTo(quantity('{memory}')) >= 0"
    return (enough,) if memory else ()


def name(request: ShareRequest, number: int) -> str:
    return f"gpu-{owned.digest([request.key, number])}"


def reservation(
    request: ShareRequest, called: str, wanted: HolderTemplate, priority: int, avoid: list[str]
) -> Json:
    origin = Origin(request=request.key, terms=wanted.terms, shunned=avoid or None)
    device_class = wanted.need.device_class
    spec = GPUReservationSpec(device_class_name=device_class, priority=priority, origin=origin)
    labels = {names.MANAGED_BY: names.MANAGER}
    meta = {"name": called, "namespace": request.namespace, "labels": labels}
    head = {"apiVersion": names.API_VERSION, "kind": KIND, "metadata": meta}
    return head | {"spec": spec.to_json(), "status": GPUReservationStatus().to_json()}


def _metadata(owner: Reservation) -> Json:
    reference = {"apiVersion": names.API_VERSION, "kind": KIND, "name": owner.name}
    meta = {"name": owner.name, "namespace": owner.namespace, "labels": {names.HOLDER: owner.name}}
    return meta | {"ownerReferences": [reference | {"uid": owner.uid, "controller": True}]}


def claim(owner: Reservation, wanted: HolderTemplate) -> Json:
    selectors = [{"cel": {"expression": each}} for each in wanted.need.selectors]
    exactly = {"deviceClassName": wanted.need.device_class, "selectors": selectors}
    head = {"apiVersion": "resource.k8s.io/v1", "kind": "ResourceClaim"}
    spec = {"devices": {"requests": [{"name": "gpu", "exactly": exactly}]}}
    return head | {"metadata": _metadata(owner), "spec": spec}


def pod(owner: Reservation, wanted: HolderTemplate, own_claim: bool) -> Json:
    meta = _metadata(owner) | {"finalizers": [names.HOLDER_FINALIZER]}
    meta["annotations"] = wanted.annotations | {names.RESERVATION: f"{owner.name}/{owner.uid}"}
    claims = [{"name": names.SHARE_CLAIM, "resourceClaimName": owner.name}]
    spec = wanted.spec | ({"resourceClaims": claims} if own_claim else {})
    return {"apiVersion": "v1", "kind": "Pod", "metadata": meta, "spec": spec}
