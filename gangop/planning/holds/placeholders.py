"""Pods that hold a slot's place on a node, for as long as the slot's own pod cannot.

A placeholder is gated and nominated for the node, with the requests of the pod that it stands for.
The scheduler leaves that much free for it, and it never runs. But a nomination holds no DRA
devices. For those there is a *fence*: a placeholder that is bound to the node, requests nothing,
and has anti-affinity to the pods that would take them. A pod of higher priority passes both.
"""

from collections.abc import Mapping, Sequence
from datetime import timedelta
from typing import NamedTuple

from gangop.api import names
from gangop.api.schema import Json
from gangop.placement.needs import HOSTNAME, REQUIRED
from gangop.placement.selectors import Requirement, Selector
from gangop.planning.model import owned
from gangop.planning.model.admission_groups import PendingSlot
from gangop.planning.model.records import Pod
from gangop.planning.model.rivals import PodSelector
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.model.workload import Gang
from gangop.planning.spec import barriers

# A fence ends by itself after this long, in case gangop is no longer there.
LIFETIME = timedelta(hours=1)
# The ledger decides among gangop's own pods, whatever other labels they have.
_NOT_OURS = (
    Requirement(names.MANAGED_BY, "NotIn", (names.MANAGER,)),
    Requirement(names.HOLDER, "DoesNotExist"),
)


class Place(NamedTuple):
    node: str
    like: Pod
    """The pod whose requests and priority are held."""


def name_of(gang: Gang, slot: PendingSlot) -> str:
    """The names of the slot's fences are this, a dot, and more."""
    return f"placeholder-{gang.hostname(*slot)}-{owned.digest(gang.owner.uid)}"


def kept_off(fence: Pod) -> set[PodSelector]:
    """The rivals that it was made for, without the requirements that spare other pods."""
    terms = (
        (term, namespace)
        for term in fence.occupant.requests.repels
        for namespace in term.namespaces or ()
    )
    return {
        PodSelector(namespace, tuple(e for e in term.selector if e.operator in ("In", "Exists")))
        for term, namespace in terms
    }


def fence_name(gang: Gang, slot: PendingSlot, place: Place, against: Sequence[PodSelector]) -> str:
    return f"{name_of(gang, slot)}.{owned.digest([place.node, sorted(against)])}"


def needs_fence(snapshot: Snapshot, pod: Pod, node: str) -> bool:
    """Whether the pod gets devices from DRA there, other than a ComputeDomain's or gangop's own."""
    templates = [name for name in pod.claim_templates if name not in snapshot.domains]
    if pod.named_claims or len(templates) > pod.holds_virtual_device:
        return True
    offered = found.allocatable if (found := snapshot.node(node)) else {}
    return any("/" in name and not offered.get(name) for name, _ in pod.occupant.requests.resources)


def takes_anything(pod: Pod) -> bool:
    return bool(_amounts(pod) or pod.occupant.requests.ports)


def _amounts(pod: Pod) -> Json:
    return {name: f"{n}m" for name, n in pod.occupant.requests.resources if name != "pods"}


def gated(snapshot: Snapshot, gang: Gang, slot: PendingSlot, place: Place) -> Json:
    body = _body(snapshot, gang, slot, place.like)
    body["spec"]["schedulingGates"] = [{"name": names.PLACEHOLDER}]
    body["spec"]["containers"][0] |= {
        "resources": {"limits": _amounts(place.like)},
        "ports": [
            {"containerPort": number, "hostPort": number, "protocol": protocol, "hostIP": address}
            for protocol, number, address in place.like.occupant.requests.ports
        ],
    }
    return body


def fence(
    snapshot: Snapshot,
    gang: Gang,
    slot: PendingSlot,
    place: Place,
    name: str,
    against: Mapping[PodSelector, Selector],
) -> Json:
    """`against` has each rival, with the requirements that spare the pods like it."""

    def term(pods: PodSelector) -> Json:
        both = (each._asdict().items() for each in (*pods.labels, *against[pods], *_NOT_OURS))
        wanted = [{field: value for field, value in each if value} for each in both]
        where: Json = {"topologyKey": HOSTNAME, "namespaces": [pods.namespace]}
        return where | {"labelSelector": {"matchExpressions": wanted}}

    body, terms = _body(snapshot, gang, slot, place.like), list(map(term, sorted(against)))
    body["metadata"]["name"] = name
    body["spec"] |= {"nodeName": place.node, "activeDeadlineSeconds": int(LIFETIME.total_seconds())}
    body["spec"]["affinity"] = {"podAntiAffinity": {REQUIRED: terms}}
    return body


def _body(snapshot: Snapshot, gang: Gang, slot: PendingSlot, like: Pod) -> Json:
    """It has no hostname, and none of the labels that a Service or a user would select."""
    container = {
        "name": "placeholder",
        "image": snapshot.config.barrier_image,
        "command": ["sleep", f"{LIFETIME.total_seconds():.0f}"],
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
    replica = str(gang.spec.set_replica)
    meta: Json = {
        "name": name_of(gang, slot),
        "namespace": snapshot.config.own_namespace,
        "labels": {names.PLACEHOLDER: gang.owner.uid, names.SET_REPLICA: replica},
        "annotations": {names.PLACEHOLDER_FOR: f"{gang.owner.namespace}/{gang.hostname(*slot)}"},
    }
    if account := snapshot.config.own_account:
        meta["ownerReferences"] = [account]
    return {"apiVersion": "v1", "kind": "Pod", "metadata": meta, "spec": spec}
