"""Reads Kubernetes' objects as the API server gives them."""

from datetime import datetime

from gangop.api import names
from gangop.api.schema import Json
from gangop.operator.cache import pod_status


def name_of(body: Json) -> str:
    return str(body["metadata"]["name"])


def uid_of(body: Json) -> str:
    return str(body["metadata"]["uid"])


def label(body: Json, key: str) -> str:
    return str((body["metadata"].get("labels") or {}).get(key, ""))


def annotation(body: Json, key: str) -> str:
    return str((body["metadata"].get("annotations") or {}).get(key, ""))


def conditions(body: Json) -> Json:
    return {each["type"]: each for each in body.get("status", {}).get("conditions") or ()}


def is_ready(body: Json) -> bool:
    return bool(conditions(body).get("Ready", {}).get("status") == "True")


def has_ended(pod: Json) -> bool:
    return pod.get("status", {}).get("phase") in ("Succeeded", "Failed")


def is_terminating(pod: Json) -> bool:
    return "deletionTimestamp" in pod["metadata"]


def created(body: Json) -> datetime:
    return datetime.fromisoformat(body["metadata"]["creationTimestamp"])


def gone_by(pod: Json) -> datetime:
    """The end of a terminating pod's grace period."""
    return datetime.fromisoformat(pod["metadata"]["deletionTimestamp"])


def controller_of(body: Json) -> Json | None:
    owners = body["metadata"].get("ownerReferences") or ()
    return next((each for each in owners if each.get("controller")), None)


def owner_of(pod: Json) -> tuple[str, str]:
    """The kind and the name of the workload that its user made, which may be the pod itself."""
    if (owner := controller_of(pod)) is None:
        return "pod", name_of(pod)
    if owner["kind"] == "ReplicaSet" and (suffix := label(pod, "pod-template-hash")):
        return "Deployment", owner["name"].removesuffix(f"-{suffix}")
    return owner["kind"], owner["name"]


def workload_of(pod: Json) -> str:
    kind, name = owner_of(pod)
    return f"the {kind} {pod['metadata']['namespace']}/{name}"


def priority_of(pod: Json) -> int:
    return int(pod["spec"].get("priority") or 0)


def has_lost_its_kubelet(pod: Json) -> bool:
    """For a node that is down, Kubernetes unsets Ready alone. A kubelet would unset both."""
    found = conditions(pod)
    states = [found.get(kind, {}).get("status") for kind in ("Ready", "ContainersReady")]
    return states == ["False", "True"] and not (has_ended(pod) or pod["spec"].get("readinessGates"))


def is_live(pod: Json) -> bool:
    return not (has_ended(pod) or is_terminating(pod))


def node_of(pod: Json) -> str:
    return str(pod["spec"].get("nodeName", ""))


def gates(pod: Json) -> list[str]:
    return [gate["name"] for gate in pod["spec"].get("schedulingGates") or ()]


def trouble(pod: Json) -> str:
    return pod_status.trouble(pod.get("status", {}), conditions(pod))


def group_of(pod: Json) -> str:
    """The group's name in the template. The label has it with the set and replica in front."""
    replica = names.join(label(pod, names.SET), label(pod, names.SET_REPLICA))
    return label(pod, names.SCALING_GROUP).removeprefix(f"{replica}-")


def clique_of(pod: Json) -> str:
    """As [<group>-<j>-]<clique>."""
    parts = group_of(pod), label(pod, names.GROUP_REPLICA), label(pod, names.CLIQUE)
    return names.join(*filter(None, parts))


def in_compute_domain(pod: Json) -> bool:
    return bool(annotation(pod, names.COMPUTE_DOMAINS))
