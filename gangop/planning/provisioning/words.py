"""Says what has become of a gang's request for nodes."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from gangop.api.podgang import NodeRequest
from gangop.planning.model.node_requests import (
    BOOKING_EXPIRED,
    CAPACITY_BUFFER,
    KINDS,
    PROVISIONING_REQUEST,
    Answer,
    RequestPart,
)
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.model.waits import quoted

# The conditions after which a request brings no more nodes, or not all of them.
ENDINGS = {
    "Failed": "has failed",
    "CapacityRevoked": "has had its nodes taken back",
    BOOKING_EXPIRED: "has expired",
    "LimitedByQuotas": "was cut down by a ResourceQuota, which counts it beside the gated pods",
}
_SWITCHES = {
    PROVISIONING_REQUEST: "cluster-autoscaler needs --enable-provisioning-requests.",
    CAPACITY_BUFFER: "Karpenter and cluster-autoscaler have capacity buffers off by default.",
}


def why_not_asked(snapshot: Snapshot) -> str:
    if not snapshot.config.node_requests:
        return ""
    if refused := [snapshot.forbidden[kind] for kind in KINDS if kind in snapshot.forbidden]:
        return (
            f"It asks no autoscaler for nodes, as gangop may not list and watch {refused[0]}. "
            "Run `gangop install` again, or add that to gangop's ClusterRole."
        )
    return (
        "To have an autoscaler add the nodes, turn on its ProvisioningRequest or "
        "CapacityBuffer API."
    )


def of_open(asked: NodeRequest, most: int, requests: Sequence[RequestPart]) -> str:
    start = f"It has asked for nodes with a {asked.kind}, in try {asked.tries} of {most}."
    answers = [answer for each in requests for answer in each.answers]
    if not answers:
        return f"{start} No autoscaler has answered yet."
    if trouble := next(_troubles(requests), None):
        return f"{start} The autoscaler does not have them yet{quoted(trouble.words)}."
    return f"{start} It starts once all have come and are ready."


def of_ended(last: NodeRequest, due: datetime | None, gang: str) -> str:
    cause = last.failure or "It has asked for nodes before, and lacks them again."
    if due:
        return f"{cause} It asks again at {due:%H:%M:%S} UTC."
    return (
        f"{cause} After {last.tries} tries it asks for no more, and starts if it comes to fit. "
        f"To let it ask again, delete the PodGang {gang}, which harms no pod."
    )


def of_ending(asked: NodeRequest, answer: Answer, new_nodes: int) -> str:
    what = f"Its {asked.kind} {ENDINGS[answer.type]}{quoted(answer.words)}."
    return f"{what} {_outcome(new_nodes)}" if answer.type == BOOKING_EXPIRED else what


def of_timeout(asked: NodeRequest, requests: Sequence[RequestPart], new_nodes: int) -> str:
    if requests and asked.unanswered is None:
        return f"No autoscaler has answered its {asked.kind}. {_SWITCHES[asked.kind]}"
    said = quoted(trouble.words) if (trouble := next(_troubles(requests), None)) else ""
    return f"Its {asked.kind} has run out of time{said}. {_outcome(new_nodes)}"


def _troubles(requests: Sequence[RequestPart]) -> Iterator[Answer]:
    answers = (answer for each in requests for answer in each.answers)
    return (each for each in answers if not each.holds and each.type not in ENDINGS)


def _outcome(new_nodes: int) -> str:
    if not new_nodes:
        return "No node has come."
    came = "the node that has" if new_nodes == 1 else f"the {new_nodes} nodes that have"
    return f"The gang does not fit with {came} come."
