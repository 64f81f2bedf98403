"""Stage 11, Provision: asks a node autoscaler for the nodes that a gang's minimum lacks.

No autoscaler acts on gated pods. The request only brings nodes: the gang still starts by the usual
admission, and the request is withdrawn in the pass that finds it nodes, before any gate lifts.
"""

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import datetime

from gangop.api.podgang import NodeRequest
from gangop.api.status import Details, Reason
from gangop.planning.admission.results import Admitted
from gangop.planning.model.actions import (
    WRITES_PER_PASS,
    CreatePods,
    Protect,
    RequestNodes,
    WithdrawRequest,
    Write,
)
from gangop.planning.model.admission_groups import AdmissionGroup
from gangop.planning.model.node_requests import (
    KINDS,
    POD_TEMPLATE,
    PROVISIONING_REQUEST,
    RequestPart,
)
from gangop.planning.model.results import Clock, StageResult
from gangop.planning.model.snapshot import Refusal, Snapshot
from gangop.planning.model.waits import Wait
from gangop.planning.model.workload import Gang, GangKey, Workload
from gangop.planning.moves.stage import Moved
from gangop.planning.provisioning import (
    demand,
    held_nodes,
    objects,
    protection,
    templates,
    tries,
    words,
)
from gangop.planning.provisioning.demand import Demand, Homeless

_Parts = Sequence[tuple[str, RequestPart]]
"""Objects that exist, each with its kind."""


@dataclass(frozen=True, kw_only=True)
class Provisioned(StageResult):
    writes: list[Write] = field(default_factory=list)
    keys: set[Hashable] = field(default_factory=set)
    creations: Sequence[CreatePods]
    """The pods of the stage Launch, with what they have to tell autoscalers."""
    requests: dict[GangKey, NodeRequest] = field(default_factory=dict)
    """Each gang's latest try, as it is to be stored."""
    remarks: dict[AdmissionGroup, str] = field(default_factory=dict)
    """What follows the words on a group's lack of capacity."""
    rollout_remarks: dict[str, str] = field(default_factory=dict)
    """By the UID of the set, what follows the words on a rollout that has stalled."""
    notices: dict[str, list[Wait]] = field(default_factory=dict)
    """By the UID of the set, the requests that could not be withdrawn."""


def provision(
    snapshot: Snapshot,
    workloads: Sequence[Workload],
    admitted: Admitted,
    moved: Moved,
    creations: Sequence[CreatePods],
    now: datetime,
) -> Provisioned:
    gangs = (gang for each in workloads for gang in each.active_gangs)
    result = Provisioned(creations=protection.of_new_pods(snapshot, gangs, creations))
    provisioner = _Provisioner(snapshot, result, Clock(now))
    demands = dict(demand.of_rollouts(snapshot, moved)) | demand.find(snapshot, admitted)
    for workload in workloads:
        provisioner.sync(workload, demands)
    for observed in (each for each in snapshot.sets if each.record.deleting):
        provisioner.sync(Workload(observed, []), demands)  # A finalizer may keep it for long.
    return replace(result, requeue_at=provisioner.clock.requeue_at)


@dataclass
class _Provisioner:
    snapshot: Snapshot
    result: Provisioned
    clock: Clock

    def sync(self, workload: Workload, demands: Mapping[GangKey, Demand]) -> None:
        owner, by_gang = workload.record, dict[str | None, list[tuple[str, RequestPart]]]()
        for kind in KINDS:
            for _, part in sorted(workload.observed.owned.get(kind, {}).items()):
                if isinstance(part, RequestPart) and part.digest:
                    by_gang.setdefault(part.gang, []).append((kind, part))
        unwanted: list[tuple[str, RequestPart]] = []
        for gang in workload.gangs:
            own, lack = by_gang.pop(gang.name, []), demands.get(gang.key)
            if own or tries.stored(gang) or (lack and lack.pods):
                unwanted += self._of_gang(gang, lack or Demand(), own)
        unwanted += (each for parts in by_gang.values() for each in parts)
        notices = self.result.notices[owner.uid] = []
        for kind, part in (each for each in unwanted if not each[1].deleting):
            if refusal := self._send([WithdrawRequest(owner, kind, part, key=part.uid)]):
                details = Details(kind=kind, name=part.name, component_message=refusal.answer)
                message = f"{refusal.message} It may keep nodes until it has gone, so delete it."
                notices.append(Wait(Reason.WRITE_FAILED, message, details))
        for gang in workload.active_gangs:
            self._send(protection.of_running_pods(self.snapshot, gang))

    def _of_gang(self, gang: Gang, lack: Demand, parts: _Parts) -> _Parts:
        """Moves its try on, and returns the objects that are no longer wanted."""
        snapshot, stored = self.snapshot, tries.stored(gang)
        requests = [part for kind, part in parts if kind != POD_TEMPLATE and not part.deleting]
        is_refused = _key(gang) in snapshot.refusals
        asked = tries.decide(snapshot, gang, lack, requests, is_refused, self.clock)
        if asked:
            self.result.requests[gang.key] = asked
        unwanted, refusal = parts, None
        if stored and not stored.ended_at and stored.kind in tries.usable(snapshot):
            # A request that has failed is the only evidence of that, until the status has it.
            is_failing = bool(asked and asked.failure)
            if is_failing or (lack.is_undecided and requests and not lack.has_found_nodes):
                unwanted = ()
            elif lack.pods and asked and asked.started_at == stored.started_at:
                unwanted, refusal = self._ask(gang, stored, lack, parts)
        remark = self._remark(gang, asked, requests, refusal)
        self.result.remarks.update(dict.fromkeys(lack.groups, remark))
        if lack.pods and not lack.groups and asked:
            self.result.rollout_remarks[gang.owner.uid] = remark
        return unwanted

    def _ask(
        self, gang: Gang, asked: NodeRequest, lack: Demand, parts: _Parts
    ) -> tuple[_Parts, Refusal | None]:
        wanting: Sequence[Homeless] = lack.pods
        # A buffer may be Karpenter's, which takes a held node for free.
        if asked.kind == PROVISIONING_REQUEST:
            wanting = held_nodes.without_room(self.snapshot, wanting)
        pods = [templates.of(self.snapshot, each) for each in wanting]
        bodies = {(b["kind"], b["metadata"]["name"]): b for b in objects.build(gang, asked, pods)}
        outdated = [(kind, part) for kind, part in parts if (kind, part.name) not in bodies]
        # Two requests for the same pods would bring twice the nodes.
        if any(kind != POD_TEMPLATE for kind, _ in outdated):
            return outdated, None
        missing = [key for key in bodies if not self.snapshot.get_object(*key)]
        # cluster-autoscaler fails a request for good if it sees that before its templates.
        due = [key for key in missing if key[0] == POD_TEMPLATE] or missing
        writes = (RequestNodes(gang.owner, key[0], bodies[key], key=_key(gang)) for key in due)
        return outdated, self._send(writes)

    def _send(self, writes: Iterable[RequestNodes | WithdrawRequest | Protect]) -> Refusal | None:
        """Adds the writes that are not backing off. Returns a refusal of one, if there was any."""
        found = None
        for write in writes:
            self.result.keys.add(write.key)
            refusal = self.snapshot.refusals.get(write.key)
            is_due = not refusal or self.clock.has_passed(refusal.retry_at)
            if is_due and len(self.result.writes) < WRITES_PER_PASS:
                self.result.writes.append(write)
            found = found or refusal
        return found

    def _remark(
        self,
        gang: Gang,
        asked: NodeRequest | None,
        requests: Sequence[RequestPart],
        refusal: Refusal | None,
    ) -> str:
        if not tries.usable(self.snapshot):
            return words.why_not_asked(self.snapshot)
        if refusal:
            return f"It cannot ask for nodes. {refusal.message} gangop will try again."
        if asked and asked.ended_at:
            return words.of_ended(asked, tries.next_at(asked), gang.name)
        return words.of_open(asked, tries.MOST_TRIES, requests) if asked else ""


def _key(gang: Gang) -> Hashable:
    return "nodes", *gang.key
