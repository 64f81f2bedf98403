"""How to stop another workload, and what that costs."""

from collections.abc import Collection, Sequence

from gangop.api.schema import Json
from gangop.reports import objects
from gangop.reports.findings import Case, compact
from gangop.reports.objects import priority_of


def harm(pods: Collection[Json]) -> tuple[float, int]:
    """A sort key for stopping these pods."""
    return max(map(priority_of, pods), default=float("-inf")), len(pods)


def stoppable(case: Case) -> dict[str, list[Json]]:
    """The pods of each workload that a command can stop, unless it outranks the gang."""
    own = min(map(priority_of, case.pods), default=0)
    return {
        name: pods
        for name, pods in case.scene.workloads.items()
        if harm(pods)[0] <= own and _can_stop(case, pods)
    }


def _can_stop(case: Case, pods: Sequence[Json]) -> bool:
    """Not if its pods would only come back, or are the set's own, or if data could go with them."""
    (kind, name), namespace = objects.owner_of(pods[0]), pods[0]["metadata"]["namespace"]
    # Whoever makes a pod chooses its owner's name, which must not pass for a flag.
    if name.startswith("-"):
        return False
    if kind == "PodCliqueSet":
        return (namespace, name) != (case.scene.namespace, case.scene.name)
    if kind == "StatefulSet":  # Its pods do not show whether it has whenScaled: Delete.
        volumes = (each for pod in pods for each in pod["spec"].get("volumes") or ())
        return not any("persistentVolumeClaim" in each for each in volumes)
    return kind in ("Job", "Deployment", "ReplicaSet", "pod")


def command(case: Case, pod: Json) -> str:
    """For a pod of a stoppable workload."""
    (kind, name), namespace = objects.owner_of(pod), pod["metadata"]["namespace"]
    if kind == "PodCliqueSet":
        return case.command("gangop", "suspend", name, namespace=namespace)
    if kind == "Job":
        patch = compact({"spec": {"suspend": True}})
        return case.kubectl("patch", "job", name, "-p", patch, namespace=namespace)
    if kind == "pod":
        return case.kubectl("delete", "pod", name, namespace=namespace)
    return case.kubectl("scale", kind.lower(), name, "--replicas=0", namespace=namespace)


def is_bare(pod: Json) -> bool:
    return objects.controller_of(pod) is None


def cost(pods: Sequence[Json]) -> list[str]:
    """In sentences."""
    owned, sentences = [pod for pod in pods if not is_bare(pod)], []
    if owned:
        whose = "its" if len(set(map(objects.workload_of, owned))) == 1 else "their"
        which = {1: "its only pod", 2: f"both of {whose} pods"}.get(len(owned))
        sentences.append(f"This stops {which or f'all {len(owned)} of {whose} pods'}.")
    if bare := len(pods) - len(owned):
        deleted = f"the deleted pod{'s' * (bare > 1)}" if owned else "it" if bare == 1 else "them"
        sentences.append(f"Nothing will create {deleted} again.")
    return sentences
