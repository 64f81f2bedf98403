"""Stage 10, Keep spares: makes each running gang's spare pods, and deletes those that are used.

A spare is a bound pod, so the scheduler sees it and the team's quota pays for it. It gets its node
from the admission queue like any other. `recovery/spare_use.py` gives that node to a slot.
"""

import json
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from itertools import count

from gangop.api import names
from gangop.api.schema import Json
from gangop.api.status import Reason
from gangop.placement.admission import AdmissionRequest, Denial, Grant, PodSet
from gangop.placement.selectors import NODE_NAME
from gangop.planning.admission.results import Admitted
from gangop.planning.holds.stage import Held
from gangop.planning.model import owned
from gangop.planning.model.actions import CreatePlaceholder, Delete, Release, Write
from gangop.planning.model.records import Pod
from gangop.planning.model.results import Clock, StageResult
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.model.waits import Wait, quoted
from gangop.planning.model.workload import Gang, GangKey, Workload
from gangop.planning.recovery import spare_use
from gangop.planning.scheduling import node_affinity
from gangop.planning.scheduling.topology import Topologies
from gangop.planning.spares import pods

# A spare that has ended, or that cannot bind, stays this long so that others avoid its node.
RETRY = timedelta(seconds=30)
MOST_FAILED = 3


@dataclass(frozen=True, kw_only=True)
class Spares(StageResult):
    requests: Sequence[AdmissionRequest]
    waits: Mapping[GangKey, Wait]
    """Why a gang has fewer spares than it should."""


def keep_spares(
    snapshot: Snapshot,
    workloads: Sequence[Workload],
    topologies: Topologies,
    admitted: Admitted,
    held: Held,
    now: datetime,
) -> Spares:
    keeper = _Keeper(snapshot, topologies, held, Clock(now))
    short = (g for g, admission in admitted.by_group.items() if admission.denial or g.refusal)
    denied = {b.gang.key for group in short for b in group.batches if group.all_or_nothing}
    refused = (group for group in admitted.by_group if group.refusal and snapshot.has_quota)
    lack_quota = {batch.gang.owner.uid for group in refused for batch in group.batches}
    for workload in (each for each in workloads if not each.frozen):
        gangs = list(workload.gangs)
        # The set's own pods go before its spares, for nodes and for quota.
        is_whole = not workload.backlog.gangs and all(g.scheduled or g.spec.halt for g in gangs)
        kept: set[str] = set()
        wants_some = workload.record.spec.recovery.spares and workload.record.uid not in lack_quota
        for gang in gangs if wants_some else ():
            if spare_use.may_have_spares(gang) and gang.key not in denied:
                kept.update(pod.uid for pod in keeper.keep(gang, is_whole))
        rest = (p for p in workload.observed.spares if p.uid not in kept and not p.deleting)
        keeper.writes += (
            Delete(workload.record, "Pod", p, p.uid in snapshot.preempted) for p in rest
        )
    return Spares(
        writes=keeper.writes,
        keys=keeper.keys,
        requests=keeper.requests,
        waits=keeper.waits,
        requeue_at=keeper.clock.requeue_at,
    )


@dataclass
class _Keeper:
    snapshot: Snapshot
    topologies: Topologies
    held: Held
    clock: Clock
    writes: list[Write] = field(default_factory=list)
    keys: set[Hashable] = field(default_factory=set)
    requests: list[AdmissionRequest] = field(default_factory=list)
    waits: dict[GangKey, Wait] = field(default_factory=dict)

    def keep(self, gang: Gang, is_whole: bool) -> list[Pod]:
        """Returns the spares that stay."""
        if not gang.is_fitted or gang.backends:
            self._wait(
                gang, "gangop holds them only where it chooses the nodes, and not under Kueue."
            )
            return []
        # A used spare goes once the decision is stored, and a placeholder has its node.
        is_due = gang.is_steady and gang not in self.held.moving
        homes = spare_use.promised_nodes(gang)
        used = [pod for pod in gang.spares if pod.node in homes]
        others = [pod for pod in gang.spares if pod.node not in homes and not pod.deleting]
        failed = [pod for pod in others if pod.finished or pod.refused_since]
        sound = [
            pod for pod in others if pod not in failed and spare_use.is_sound(self.snapshot, pod)
        ]
        failed = [pod for pod in failed if not self.clock.has_passed(pod.created + RETRY)]
        staying = [*failed, *(() if is_due else used)]
        if not (is_whole and gang.is_steady) or any(c.spec.handovers for c in gang.cliques):
            return [*staying, *(pod for pod in sound if not pod.gated)]
        specs = pods.wanted(self.snapshot, self.topologies[gang.owner.uid], gang)
        current, missing = _matched(sound, specs)
        for pod in (each for each in current if each.gated):
            self._admit(gang, pod, failed)
        if missing and len(failed) >= MOST_FAILED:
            self._wait(gang, f"The pod {failed[0].name} could not run{quoted(failed[0].trouble)}.")
        elif missing:
            self._create(gang, missing)
        return [*staying, *current]

    def _create(self, gang: Gang, specs: Sequence[Json]) -> None:
        self.keys.add(key := (*gang.key, "spare"))
        if refusal := self.snapshot.refusals.get(key):
            self._wait(gang, refusal.message)
            if not self.clock.has_passed(refusal.retry_at):
                return
        free = (names.join(gang.name, "spare", number) for number in count())
        free = (name for name in free if not self.snapshot.get_object("Pod", name))
        for name, spec in zip(free, specs, strict=False):
            self.writes.append(CreatePlaceholder(gang.owner, key, pods.body(gang, name, spec)))

    def _admit(self, gang: Gang, pod: Pod, failed: Sequence[Pod]) -> None:
        """It has its set's place in the queue, or a backlog would leave no gang any spare."""
        if pod.awaits_claims:
            if self.clock.has_passed(pod.created + RETRY):
                self._wait(gang, f"Kubernetes has not generated the ResourceClaims of {pod.name}.")
            return
        bad_nodes = filter(None, (each.node or each.pinned for each in failed))
        request = AdmissionRequest(
            key=frozenset([pod.uid]),
            pod_sets=(PodSet(f"{gang.owner.name}/spare", (pod.uid,)),),
            owners=(gang.owner.uid,),
            priority=pod.occupant.priority,
            seniority=(gang.owner.seniority, True, names.MAX_PODS, gang.spec.set_replica, pod.name),
            since=pod.created,
            replica=gang.spec.set_replica,
            preempts=False,
            avoid=frozenset([*gang.avoided, *bad_nodes]),
        )
        self.requests.append(request)
        answer = self.snapshot.results.get(request.key)
        status = gang.stored.status if gang.stored else None
        # After a restart of the operator, the stored answer stands until there is a new one.
        if isinstance(answer, Denial) or (
            not answer and status and status.reason == Reason.WAITING_FOR_SPARES
        ):
            lacks = answer.shortage if isinstance(answer, Denial) and answer.missing else None
            full = "No other node is free where its pods may run. Add or free one."
            self._wait(gang, f"A spare {lacks}." if lacks else full)
        elif isinstance(answer, Grant):
            pin = {"key": NODE_NAME, "operator": "In", "values": [answer.nodes[pod.uid]]}
            own = json.loads(pod.node_affinity or "{}")
            self.writes.append(
                Release(gang.owner, pod, node_affinity.narrowed(own, "matchFields", [pin], []))
            )

    def _wait(self, gang: Gang, why: str) -> None:
        have, want = len(spare_use.held_nodes(gang)), gang.owner.spec.recovery.spares
        remedy = "To run without, lower spec.template.recovery.spares."
        message = f"It holds {have} of its {want} spares. {why} {remedy}"
        self.waits.setdefault(gang.key, Wait(Reason.WAITING_FOR_SPARES, message))


def _matched(spares: Sequence[Pod], specs: Sequence[Json]) -> tuple[list[Pod], list[Json]]:
    """The spares that are as wanted, and the specs that have none."""
    by_digest: Mapping[str, Json] = {owned.digest(spec): spec for spec in specs}
    lacking, current = Counter(map(owned.digest, specs)), []
    for pod in sorted(spares, key=lambda pod: (not pod.node, pod.name)):
        if pod.spare and lacking[pod.spare.digest]:
            lacking[pod.spare.digest] -= 1
            current.append(pod)
    return current, [by_digest[digest] for digest in lacking.elements()]
