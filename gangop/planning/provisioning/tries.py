"""Decides when a gang's try for nodes begins and ends, and when it stops trying.

Each try is stored on the PodGang before anything is asked for, so no restart can add one.
"""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Literal

from gangop.api.podgang import Halt, NodeRequest
from gangop.planning.model import owned
from gangop.planning.model.node_requests import (
    BOOKING_EXPIRED,
    CAPACITY_BUFFER,
    POD_TEMPLATE,
    PROVISIONING_REQUEST,
    RequestPart,
)
from gangop.planning.model.records import NodeRecord
from gangop.planning.model.results import Clock
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.model.workload import Gang
from gangop.planning.provisioning import held_nodes, words
from gangop.planning.provisioning.demand import Demand

Api = Literal["ProvisioningRequest", "CapacityBuffer"]

# The pause after each failed try but the last.
PAUSES = timedelta(minutes=5), timedelta(minutes=15)
MOST_TRIES = len(PAUSES) + 1
# The pause after a try that was withdrawn, where the gang soon lacks nodes again.
SHORT_PAUSE = timedelta(minutes=1)
# A shorter run does not start the count again, or a gang that keeps crashing could keep buying.
CALM = timedelta(minutes=15)
# The CRD of ProvisioningRequest may be there with nothing behind it. A buffer is then tried soon.
PATIENCE = timedelta(minutes=5)
_CRDS: dict[Api, str] = {
    PROVISIONING_REQUEST: "provisioningrequests.autoscaling.x-k8s.io",
    CAPACITY_BUFFER: "capacitybuffers.autoscaling.x-k8s.io",
}


def usable(snapshot: Snapshot) -> list[Api]:
    """The APIs through which gangop can ask, the better first."""
    if not snapshot.config.node_requests or POD_TEMPLATE in snapshot.forbidden:
        return []
    served = (kind for kind, crd in _CRDS.items() if crd in snapshot.installed)
    return [kind for kind in served if kind not in snapshot.forbidden]


def stored(gang: Gang) -> NodeRequest | None:
    return gang.stored.status.node_request if gang.stored and gang.stored.status else None


def next_at(last: NodeRequest) -> datetime | None:
    """When the try after this ended one is due. None if there is to be no other."""
    if last.tries >= MOST_TRIES or not last.ended_at:
        return None
    pause = PAUSES[last.tries - 1] if last.failure else SHORT_PAUSE
    return last.ended_at + (SHORT_PAUSE if last.unanswered else pause)


def decide(
    snapshot: Snapshot,
    gang: Gang,
    demand: Demand,
    requests: Sequence[RequestPart],
    refused: bool,
    clock: Clock,
) -> NodeRequest | None:
    """What the PodGang's status should say. `requests` are those that exist for the gang."""
    last, apis, now = stored(gang), usable(snapshot), clock.now
    if not gang.is_steady:
        return last
    written = {(c.name, c.revision or "", c.min_available) for c in gang.spec.cliques}
    revision = owned.digest(sorted(written))
    if gang.spec.halt == Halt.SUSPENDED or (last and last.revision != revision):
        last = None
    if last and not last.ended_at:
        if last.kind not in apis or not (demand.pods or demand.is_undecided):
            return last.model_copy(update={"ended_at": now})
        return _going_on(snapshot, last, demand, requests, refused, clock)
    if not demand.pods:
        return last and _with_run(last, gang, now)
    if last and last.ready_at:
        is_calm = now - last.ready_at >= CALM
        last = None if is_calm else last.model_copy(update={"ready_at": None})
    due = next_at(last) if last else now
    if not (apis and due and clock.has_passed(due)):
        return last
    if held_nodes.are_soon_free(snapshot, demand.pods, clock):
        return last
    kind = last.kind if last and last.kind in apis else apis[0]
    if last and last.unanswered:
        kind = next((each for each in apis if each != last.kind), kind)
    tries = last.tries + 1 if last else 1
    return NodeRequest(kind=kind, tries=tries, revision=revision, started_at=now)


def _with_run(last: NodeRequest, gang: Gang, now: datetime) -> NodeRequest:
    """Notes when a run begins, and forgets one that ends too soon to start the count again."""
    if last.ready_at and (gang.ready or now - last.ready_at >= CALM):
        return last
    return last.model_copy(update={"ready_at": now if gang.ready else None})


def _going_on(
    snapshot: Snapshot,
    asked: NodeRequest,
    demand: Demand,
    requests: Sequence[RequestPart],
    refused: bool,
    clock: Clock,
) -> NodeRequest:
    """Ends the try if it has failed or run out of time."""
    timeout = snapshot.config.node_request_timeout
    if any(each.answers for each in requests):  # It outlasts a request that is made again.
        asked = asked.model_copy(update={"unanswered": False})
    unanswered = bool(requests) and asked.unanswered is None
    if unanswered and asked.kind == PROVISIONING_REQUEST and CAPACITY_BUFFER in usable(snapshot):
        timeout = min(timeout, PATIENCE)
    endings = [a for each in requests for a in each.answers if a.holds and a.type in words.ENDINGS]
    ending = min(endings, key=lambda each: each.type == BOOKING_EXPIRED, default=None)
    # A booking runs from before the nodes exist, and GPU nodes can take longer than it lasts.
    if ending and ending.type == BOOKING_EXPIRED:
        if not asked.extended and _are_starting(snapshot, asked, demand):
            asked = asked.model_copy(update={"extended": True})
        ending = None if asked.extended or demand.is_undecided else ending
    if not (ending or clock.has_passed(asked.started_at + timeout)):
        return asked
    if refused and not requests:  # Nothing was asked for, so nothing counts.
        return asked.model_copy(update={"started_at": clock.now})
    came = len(_new_nodes(snapshot, asked))
    failure = (
        words.of_ending(asked, ending, came) if ending else words.of_timeout(asked, requests, came)
    )
    ended = {"ended_at": clock.now, "failure": failure, "unanswered": unanswered or None}
    return asked.model_copy(update=ended)


def _new_nodes(snapshot: Snapshot, asked: NodeRequest) -> list[NodeRecord]:
    since = asked.started_at.replace(microsecond=0)  # A creationTimestamp has whole seconds.
    return [n for n in snapshot.objects["Node"].values() if n.created and n.created >= since]


def _are_starting(snapshot: Snapshot, asked: NodeRequest, demand: Demand) -> bool:
    """Whether a new node is not ready yet, or lacks a resource that a device plugin adds."""
    wanted = {
        n for each in demand.pods for n, _ in each.pod.occupant.requests.resources if "/" in n
    }
    return any(
        not (each.is_ready and all(map(each.node.allocatable.get, wanted)))
        for each in _new_nodes(snapshot, asked)
    )
