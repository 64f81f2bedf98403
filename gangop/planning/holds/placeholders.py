"""Pods that hold a slot's place on a node, for as long as the slot's own pod cannot.

A placeholder is gated and nominated for the node, with the requests of the pod that it stands for.
The scheduler leaves that much free for it, and it never runs. But a nomination holds no DRA
devices. For those the placeholder *closes* the node: it is bound there, requests nothing, and has
anti-affinity to all pods but gangop's. A pod of higher priority can pass either kind.
"""

from datetime import timedelta
from typing import NamedTuple

from gangop.api import names
from gangop.api.schema import Json
from gangop.placement.needs import HOSTNAME, REQUIRED
from gangop.planning.model import owned
from gangop.planning.model.admission_groups import PendingSlot
from gangop.planning.model.records import Pod
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.model.workload import Gang
from gangop.planning.spec import barriers

# A closing placeholder ends by itself after this long, in case gangop is no longer there.
LIFETIME = timedelta(hours=1)
_OTHERS = [
    {"key": names.MANAGED_BY, "operator": "NotIn", "values": [names.MANAGER]},
    {"key": names.HOLDER, "operator": "DoesNotExist"},
]


class Place(NamedTuple):
    node: str
    like: Pod
    """The pod whose requests and priority are held."""
    closes: bool


def name_of(gang: Gang, slot: PendingSlot) -> str:
    hostname = gang.hostname(*slot)
    return f"placeholder-{hostname}-{owned.digest(gang.owner.uid)}"


def place_of(placeholder: Pod) -> Place | None:
    node = placeholder.node or placeholder.nominated
    return Place(node, placeholder, closes=bool(placeholder.node)) if node else None


def needs_closing(snapshot: Snapshot, pod: Pod, node: str) -> bool:
    """Whether the pod gets devices from DRA there, other than a ComputeDomain's or gangop's own."""
    templates = [name for name in pod.claim_templates if name not in snapshot.domains]
    if pod.named_claims or len(templates) > pod.holds_virtual_device:
        return True
    offered = found.allocatable if (found := snapshot.node(node)) else {}
    return any("/" in name and not offered.get(name) for name, _ in pod.occupant.requests.resources)


def takes_anything(place: Place) -> bool:
    requests = place.like.occupant.requests
    return bool(place.closes or _amounts(place.like) or requests.ports)


def _amounts(pod: Pod) -> Json:
    return {name: f"{n}m" for name, n in pod.occupant.requests.resources if name != "pods"}


def body(snapshot: Snapshot, gang: Gang, slot: PendingSlot, place: Place) -> Json:
    """It has no hostname, and none of the labels that a Service or a user would select."""
    seconds, like = int(LIFETIME.total_seconds()), place.like
    container: Json = {
        "name": "placeholder",
        "image": snapshot.config.barrier_image,
        "command": ["sleep", str(seconds)],
        "securityContext": barriers.restricted(),
    }
    spec: Json = {
        "containers": [container],
        "automountServiceAccountToken": False,
        "restartPolicy": "Never",
        "terminationGracePeriodSeconds": 0,
        "tolerations": [{"operator": "Exists"}],
        "schedulerName": like.scheduler,
    }
    if like.priority_class:
        spec["priorityClassName"] = like.priority_class
    if place.closes:
        everywhere: Json = {"topologyKey": HOSTNAME, "namespaceSelector": {}}
        term = everywhere | {"labelSelector": {"matchExpressions": _OTHERS}}
        spec |= {"nodeName": place.node, "activeDeadlineSeconds": seconds}
        spec["affinity"] = {"podAntiAffinity": {REQUIRED: [term]}}
    else:
        spec["schedulingGates"] = [{"name": names.PLACEHOLDER}]
        container["resources"] = {"limits": _amounts(like)}
        container["ports"] = [
            {"containerPort": number, "hostPort": number, "protocol": protocol, "hostIP": address}
            for protocol, number, address in like.occupant.requests.ports
        ]
    meta: Json = {
        "name": name_of(gang, slot),
        "namespace": snapshot.config.own_namespace,
        "labels": {
            names.PLACEHOLDER: gang.owner.uid,
            names.SET_REPLICA: str(gang.spec.set_replica),
        },
        "annotations": {names.PLACEHOLDER_FOR: f"{gang.owner.namespace}/{gang.hostname(*slot)}"},
    }
    if account := snapshot.config.own_account:
        meta["ownerReferences"] = [account]
    return {"apiVersion": "v1", "kind": "Pod", "metadata": meta, "spec": spec}
