"""The gangs that wait for nodes, each with its place in the admission queue if it has one."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from fractions import Fraction
from typing import NamedTuple

from gangop import backends
from gangop.api import names
from gangop.api.podgang import GangClique, Phase, PodGangStatus
from gangop.api.schema import Json, Model
from gangop.api.status import Reason
from gangop.placement.admission import AdmissionRequest
from gangop.placement.needs import PodRequests
from gangop.planning.model.admission_groups import is_queued
from gangop.planning.model.records import CliqueSet, Pod, StoredGang
from gangop.planning.model.snapshot import Config
from gangop.reports.gang_sizes import GpuRequests, summed
from gangop.reports.gpus import FreeGpus
from gangop.reports.words import natural

OWN_QUEUE = "gangop"


class WaitingGang(Model):
    name: str
    namespace: str
    pod_clique_set: str
    position: int | None
    """Its place in gangop's queue for the whole cluster, from 1. Gangs of one quorum share it."""
    queued_by: str | None
    """gangop, Kueue or a scheduler's name. Absent if it is known to be in no queue yet."""
    pods: int
    """The pods that its minimum lacks, or once that is bound, the surplus pods that wait."""
    gpus: int | float | None
    surplus: bool
    replacement: bool
    priority: int | None
    waiting_since: datetime | None
    held_nodes: int | None
    reason: str | None
    message: str | None


class QueueReport(Model):
    items: list[WaitingGang]
    queue_length: int | None
    """How many gangs of the whole cluster have a position. Absent if the order is not known."""
    unbuilt_gangs: int
    """Further gangs of these sets, which get their PodGang as earlier ones are admitted."""
    free_gpus: FreeGpus | None
    left_out: list[str]
    """What the user's rights do not show."""
    warning: str | None


class _Gap(NamedTuple):
    """The pods of one clique that have no node."""

    clique: GangClique
    number: int
    pods: Sequence[Pod]


@dataclass(frozen=True)
class Waiter:
    owner: CliqueSet
    gang: StoredGang
    members: Sequence[Pod] | None
    """Its live pods. None if the user may not list them."""

    @property
    def status(self) -> PodGangStatus:
        return self.gang.status or PodGangStatus()

    @property
    def unbound(self) -> list[Pod]:
        return [pod for pod in self.members or () if not pod.node]

    def gaps(self, *, surplus: bool) -> list[_Gap]:
        pods: dict[tuple[int | None, str], list[Pod]] = {}
        for pod in self.members or ():
            assert pod.slot
            pods.setdefault((pod.slot.group_replica, pod.slot.clique), []).append(pod)
        found = []
        for clique in self.gang.spec.cliques:
            own = pods.get((clique.group_replica, clique.name), [])
            unbound = [pod for pod in own if not pod.node]
            settled = len(own) - len(unbound) + len(clique.finished or ())
            if (number := (clique.replicas if surplus else clique.minimum) - settled) > 0:
                found.append(_Gap(clique, number, unbound[:number]))
        return found

    @property
    def is_waiting(self) -> bool:
        if self.gang.spec.halt or self.gang.deleting or self.status.phase == Phase.SUCCEEDED:
            return False
        if self.members is None and self.gang.status:
            return self.status.scheduled_pods < self.status.pods
        return bool(self.gaps(surplus=True))

    @property
    def is_surplus(self) -> bool:
        """Whether its minimum has its nodes."""
        if self.members is not None:
            return not self.gaps(surplus=False)
        if self.status.phase == Phase.DEGRADED:
            return self.status.scheduled_pods >= self.status.minimum_pods
        return self.status.phase in (Phase.SCHEDULED, Phase.RUNNING)

    @property
    def was_scheduled(self) -> bool:
        return self.gang.milestones_of(self.gang.spec.attempt).scheduled is not None


def waiters(
    owner: CliqueSet, gangs: Iterable[StoredGang], pods: Iterable[Pod] | None
) -> Iterator[Waiter]:
    """Those of a set's gangs that have pods without a node."""
    by_clique: dict[tuple[object, ...], list[Pod]] = {}
    for pod in pods or ():
        if pod.slot and pod.live:
            by_clique.setdefault(pod.slot[:3], []).append(pod)
    for gang in gangs:
        keys = ((gang.spec.set_replica, c.group_replica, c.name) for c in gang.spec.cliques)
        own = [p for k in keys for p in by_clique.get(k, ()) if p.attempt >= gang.spec.attempt]
        if (waiter := Waiter(owner, gang, None if pods is None else own)).is_waiting:
            yield waiter


def positions(waiting: Iterable[Waiter], order: Iterable[AdmissionRequest]) -> dict[str, int]:
    """By UID, the place of each gang's first request. Spares and moves are no waiting gangs."""
    # Only a dry run shows that a set is in Kueue's default queue, but its pods have the gate.
    pods = ((pod, each.gang) for each in waiting for pod in each.unbound if not is_queued(pod))
    gangs: dict[object, str] = {pod.uid: gang.uid for pod, gang in pods}
    found: dict[str, int] = {}
    for request in order:
        new = {gangs[key] for key in request.key if key in gangs}.difference(found)
        found |= dict.fromkeys(new, len(found) + 1)
    return found


@dataclass(frozen=True)
class Describer:
    gpus: GpuRequests
    requests: Callable[[Pod], tuple[PodRequests, bool]]
    """What a pod asks for, and whether all its claims could be read."""
    positions: Mapping[str, int] | None
    """None if the order is not known."""
    priority_classes: Sequence[Json] | None
    """None if they were not read."""

    def rows(self, waiting: Iterable[Waiter]) -> list[WaitingGang]:
        """Those that have no position follow, by priority and then by the age of their set."""

        def order(pair: tuple[WaitingGang, Waiter]) -> tuple[object, ...]:
            row, waiter = pair
            tier = row.queued_by != OWN_QUEUE, row.position or 0, row.surplus, -(row.priority or 0)
            is_scaled = bool(waiter.gang.spec.base_gang)
            return *tier, not row.replacement, waiter.owner.seniority, is_scaled, natural(row.name)

        return [row for row, _ in sorted(((self._row(w), w) for w in waiting), key=order)]

    def _row(self, waiter: Waiter) -> WaitingGang:
        gang, status, surplus = waiter.gang, waiter.status, waiter.is_surplus
        gaps = waiter.gaps(surplus=surplus)
        pods, gpus = sum(gap.number for gap in gaps), self._gpus(waiter, gaps)
        if waiter.members is None and status.scheduled_pods:
            pods = (status.pods if surplus else status.minimum_pods) - status.scheduled_pods
            pods, gpus = max(pods, 1), self._gpus_if_alike(waiter, max(pods, 1))
        asking = [pod for gap in gaps for pod in gap.pods]
        since: datetime | None = gang.spec.attempt_started_at
        if waiter.was_scheduled:
            since = min((pod.created for pod in asking), default=None)
        promises = gang.placement.promises or {}
        held = {promises.get(pod.uid) or pod.nominated for pod in waiter.unbound if pod.gated}
        return WaitingGang(
            name=gang.name,
            namespace=gang.namespace,
            pod_clique_set=waiter.owner.name,
            position=(self.positions or {}).get(gang.uid),
            queued_by=self._queue(waiter),
            pods=pods,
            gpus=gpus,
            surplus=surplus,
            replacement=not surplus and bool(gang.spec.replaces or waiter.was_scheduled),
            priority=self._priority(waiter, asking or waiter.unbound, gaps),
            waiting_since=since,
            held_nodes=None if waiter.members is None else len(held - {None}),
            reason=status.reason,
            message=status.message,
        )

    def _priority(self, waiter: Waiter, pods: Sequence[Pod], gaps: Iterable[_Gap]) -> int | None:
        """With no pods, it is what the API server is going to give them."""
        if pods or self.priority_classes is None:
            return min((pod.occupant.priority for pod in pods), default=None)
        classes = self.priority_classes
        values = {each["metadata"]["name"]: each["value"] for each in classes}
        values[""] = min(
            (each["value"] for each in classes if each.get("globalDefault")), default=0
        )
        cliques = (waiter.owner.parsed_cliques.get(gap.clique.name) for gap in gaps)
        wanted = {
            each.template.spec.pod_spec.get("priorityClassName") or each.priority_class or ""
            for each in cliques
            if each
        }
        return min(values[name] for name in wanted) if wanted and wanted <= values.keys() else None

    def _gpus(self, waiter: Waiter, gaps: Iterable[_Gap]) -> int | float | None:
        amounts, shared = list[Fraction | None](), set[str]()
        for clique, number, pods in gaps:
            parsed = waiter.owner.parsed_cliques.get(clique.name)
            # For these fields the template says more than a pod, whose claims gangop makes.
            real = () if parsed and (parsed.template.gpu_share or parsed.template.devices) else pods
            for requests, is_whole in map(self.requests, real):
                amounts.append(self.gpus.of_pod(requests, shared, is_whole=is_whole))
            if number > len(real):
                each = self.gpus.of_template(waiter.owner.namespace, parsed)
                amounts.append(None if each is None else each * (number - len(real)))
        return summed(amounts)

    def _gpus_if_alike(self, waiter: Waiter, pods: int) -> int | float | None:
        """A status does not say which cliques lack pods."""
        cliques = (waiter.owner.parsed_cliques.get(c.name) for c in waiter.gang.spec.cliques)
        each, *others = {self.gpus.of_template(waiter.owner.namespace, c) for c in cliques}
        return None if others or each is None else summed([each * pods])

    def _queue(self, waiter: Waiter) -> str | None:
        if self.positions and waiter.gang.uid in self.positions:
            return OWN_QUEUE
        owner, reason, unbound = waiter.owner, waiter.status.reason, waiter.unbound
        scheduler = owner.parsed.scheduler if owner.parsed else names.DEFAULT_SCHEDULER
        chosen = backends.chosen(scheduler, owner.labels, Config.coscheduling_scheduler_name)
        at_a_gate = reason == Reason.WAITING_FOR_SCHEDULING_GATE and backends.KUEUE in chosen
        if any(map(is_queued, unbound)) or (waiter.members is None and at_a_gate):
            return backends.KUEUE.title
        if released := [pod for pod in unbound if not pod.gates]:
            return released[0].scheduler
        if waiter.members is None and reason == Reason.WAITING_FOR_SCHEDULER:
            return scheduler
        is_own = self.positions is None and not any(backend.places for backend in chosen)
        return OWN_QUEUE if is_own else None
