"""Builds the objects of one try: PodTemplates, and the requests that name them."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence

from gangop.api import names
from gangop.api.podgang import NodeRequest
from gangop.api.schema import Json
from gangop.planning.model import owned
from gangop.planning.model.node_requests import CAPACITY_BUFFER, POD_TEMPLATE, PROVISIONING_REQUEST
from gangop.planning.model.workload import Gang

MOST_POD_SETS = 32
_ATOMIC = "best-effort-atomic-scale-up.autoscaling.x-k8s.io"
API_VERSIONS = {
    PROVISIONING_REQUEST: "autoscaling.x-k8s.io/v1",
    CAPACITY_BUFFER: "autoscaling.x-k8s.io/v1beta1",
    POD_TEMPLATE: "v1",
}


def build(gang: Gang, asked: NodeRequest, pods: Sequence[Json]) -> list[Json]:
    """`pods` has a template for each pod. A name follows from the try and from the content."""

    def body(kind: str, field: str, content: Json) -> Json:
        mark = owned.digest([gang.owner.uid, asked.started_at.isoformat(), content])
        meta = owned.metadata(gang.owner, gang.spec.set_replica, f"{gang.name}-{mark}")
        meta["labels"][names.NODE_REQUEST] = gang.name
        meta["annotations"] = {names.SPEC_DIGEST: mark}
        return {"apiVersion": API_VERSIONS[kind], "kind": kind, "metadata": meta, field: content}

    marks = list(map(owned.digest, pods))
    counts, shapes = Counter(marks), dict(zip(marks, pods, strict=True))
    templates = {mark: body(POD_TEMPLATE, "template", shapes[mark]) for mark in sorted(shapes)}
    named = {k: {"podTemplateRef": {"name": t["metadata"]["name"]}} for k, t in templates.items()}
    specs: list[Json]
    if asked.kind == CAPACITY_BUFFER:
        specs = [reference | {"replicas": counts[mark]} for mark, reference in named.items()]
    else:
        specs = [
            {
                "provisioningClassName": _ATOMIC,
                "podSets": [named[k] | {"count": counts[k]} for k in own],
            }
            for own in _together(shapes, apart=asked.tries > 1)
        ]
    return [*templates.values(), *(body(asked.kind, "spec", spec) for spec in specs)]


def _together(shapes: Mapping[str, Json], *, apart: bool) -> Iterator[Sequence[str]]:
    """cluster-autoscaler serves a request from one node group, or not at all.

    So pods that may need different groups get a request each: at once if their nodeSelectors
    contradict each other, and otherwise once a single request has been in vain.
    """
    selected = {
        pair for each in shapes.values() for pair in each["spec"].get("nodeSelector", {}).items()
    }
    apart = apart or len(dict(selected)) < len(selected)
    parts: dict[str, list[str]] = {}
    for mark in sorted(shapes):
        spec = shapes[mark]["spec"]
        of_nodes = spec.get("affinity", {}).get("nodeAffinity")
        devices = sorted(
            name for name in spec["containers"][0]["resources"]["limits"] if "/" in name
        )
        kind = owned.digest([spec.get("nodeSelector"), spec.get("tolerations"), of_nodes, devices])
        parts.setdefault(kind if apart else "", []).append(mark)
    for part in parts.values():
        yield from (part[k : k + MOST_POD_SETS] for k in range(0, len(part), MOST_POD_SETS))
