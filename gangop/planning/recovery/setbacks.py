"""Takes back a gang's pods when they do not bind in time, or when they are preempted.

Each is only a change to the gang's spec. The next pass finds the pods left out, and deletes them.
"""

from collections.abc import Iterable, Mapping, Sequence
from datetime import datetime

from gangop.api.podgang import Cause, Setback
from gangop.api.status import Reason
from gangop.api.units import parse_duration
from gangop.planning.devices import binding
from gangop.planning.gpu_sharing import fractions
from gangop.planning.model import compute_domains, handovers
from gangop.planning.model.actions import Plan
from gangop.planning.model.admission_groups import is_queued
from gangop.planning.model.records import Pod
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.model.workload import Gang, Replica, Workload
from gangop.planning.recovery import failure_policy
from gangop.planning.scheduling.topology import Topology


class Setbacks:
    def __init__(
        self, snapshot: Snapshot, topologies: Mapping[str, Topology], plan: Plan, now: datetime
    ) -> None:
        self._snapshot, self._topologies, self._plan, self._now = snapshot, topologies, plan, now
        self._short = {
            name for name in snapshot.domains if compute_domains.is_short(snapshot, name)
        }
        self._half_queued = {name for name in snapshot.domains if _is_half_queued(snapshot, name)}
        self._restarted: set[Gang] = set()
        self._attaching: set[str] = set()
        self._replicas: dict[Gang, Replica] = {}

    def run(self, workloads: Sequence[Workload]) -> None:
        replicas = (each for workload in workloads for each in workload.replicas if not each.frozen)
        self._replicas = {gang: replica for replica in replicas for gang in replica.gangs}
        gangs = [gang for gang in self._replicas if gang.is_steady]
        given_up: dict[str, str] = {}
        self._attaching = {name for g in gangs if g.devices_wait for name in g.claim_templates}
        for gang in gangs:
            _forget_if_over(gang)
            if self._follow_base(gang) or gang.spec.halt:
                continue
            taken_back = (self._preempt, self._leave_finished_group, self._fail_binding)
            if not any(step(gang) for step in taken_back):
                given_up |= self._time_out(gang)
        for gang in gangs:
            for template in self._short_quorums(gang):
                if template in given_up:
                    self._restart(gang, Reason.SCHEDULING_TIMEOUT, given_up[template])

    def _follow_base(self, gang: Gang) -> bool:
        """Goes by what is stored, so a crash between the two writes leaves no gang behind."""
        base = gang.base.stored.spec if gang.base and gang.base.stored else None
        if base is None or base.epoch == gang.spec.epoch:
            return False
        behind = (base.epoch or 0) > (gang.spec.epoch or 0)
        gang.amend(epoch=base.epoch)
        # One that has lost all its pods still has clocks, which would restart the base again.
        was_bound = gang.started or gang.milestones.scheduled is not None
        if behind and was_bound and not (gang.spec.halt or gang.is_done):
            if base.setback:
                message = f"It went with its base gang {gang.spec.base_gang}."
                self._restart(gang, Reason(base.setback.reason), message)
            else:
                self._restarted.add(gang)
                handovers.restart(gang, Cause.RESTART, self._now)
        return True

    def _preempt(self, gang: Gang) -> bool:
        preempted = self._snapshot.preempted
        taken = [pod for pod in gang.pods if pod.uid in preempted] if preempted else []
        if not taken:
            return False
        for clique in gang.cliques:
            placed = [pod for pod in clique.pods.values() if gang.home(pod) or not pod.gated]
            left = sum(pod.uid not in preempted for pod in placed)
            if left < min(len(placed), clique.needed):
                self._restart(gang, Reason.PREEMPTED, "A gang of higher priority took its nodes.")
                return True
        message = f"A gang of higher priority took the nodes of {len(taken)} surplus pods."
        self._record(gang, Reason.PREEMPTED, message, taken)
        return True

    def _leave_finished_group(self, gang: Gang) -> bool:
        """Kueue never admits a pod group again once all its pods have ended."""
        queued = any(backend.gates for backend in gang.backends)
        if queued and gang.milestones.pods_created and not (any(gang.pods) or gang.is_done):
            self._restart(gang, Reason.REPLACING_FAILED_POD, "All its pods have ended.")
            return True
        return False

    def _fail_binding(self, gang: Gang) -> bool:
        if not (found := binding.setback(gang, self._plan, self._now)):
            return False
        message, pods = found
        if binding.give_up(self._replicas[gang], gang, message, pods, self._now):
            self._restarted.add(gang)
        else:
            self._record(gang, Reason.DEVICE_BINDING_FAILED, message, pods, pods)
        return True

    def _short_quorums(self, gang: Gang) -> list[str]:
        """Those for which the gang holds nodes or quota in vain."""
        return [
            name
            for name in (self._short | self._half_queued).intersection(gang.claim_templates)
            if compute_domains.is_quorum(
                self._snapshot.domains[name], gang.owner, self._snapshot.config
            )
            if any(
                name in pod.claim_templates
                and (not pod.gated or (name in self._half_queued and not is_queued(pod)))
                for pod in gang.pods
            )
        ]

    def _time_out(self, gang: Gang) -> dict[str, str]:
        """Returns the quorums that go with it, each with the message for their other gangs."""
        quorums, overdue = self._short_quorums(gang), _overdue(gang)
        if gang.devices_wait or self._attaching.intersection(quorums):
            return {}  # That wait has a deadline of its own.
        gang.is_waiting = bool(quorums or overdue)
        if overdue and not quorums:
            self._unpin_from_closed_nodes(gang)
        since = gang.stored_placement.waiting_since
        if not (gang.is_waiting and since and gang.owner.parsed):
            return {}
        limit = gang.owner.parsed.spec.template.scheduling_timeout
        if (deadline := since + parse_duration(limit)) > self._now:
            self._plan.wake_at(deadline)
            return {}
        unbound = [pod for pod in gang.pods if not pod.gated and not pod.node]
        words = next((f" ({pod.trouble.rstrip('. ')})" for pod in unbound if pod.trouble), "")
        within = f"within the schedulingTimeout of {limit}"
        peers = {
            name: f"ComputeDomain {self._snapshot.domains[name].name} was not filled {within}."
            for name in quorums
        }
        missing = sum(max(clique.needed - clique.scheduled, 0) for clique in gang.cliques)
        message = f"{len(unbound) or missing} of its pods were not scheduled {within}{words}."
        message += " Remove the cause, or raise spec.template.schedulingTimeout."
        message = peers[quorums[0]] if quorums and not unbound else message
        if quorums or not gang.assembled_waves:
            self._restart(gang, Reason.SCHEDULING_TIMEOUT, message, unbound)
        else:
            self._record(gang, Reason.SCHEDULING_TIMEOUT, message, overdue, unbound)
        return peers

    def _unpin_from_closed_nodes(self, gang: Gang) -> None:
        """A replacement is often promised its old node just before that is drained or removed."""
        stuck = [
            pod
            for clique in gang.cliques
            if clique.wave in gang.assembled_waves and not gang.loose
            for pod in clique.pods.values()
            if (node := gang.promises.get(pod.uid)) and not self._snapshot.is_schedulable(node)
            if pod.trouble or self._snapshot.node_labels(node) is None
        ]
        if stuck:
            message = f"The nodes of {len(stuck)} pods were closed before these could bind."
            self._record(gang, Reason.SCHEDULING_TIMEOUT, message, stuck)

    def _restart(
        self, gang: Gang, reason: Reason, message: str, refused: Sequence[Pod] = ()
    ) -> None:
        if gang not in self._restarted:
            self._restarted.add(gang)
            self._record(gang, reason, message, (), refused)
            # A unit that a rollout has taken must stay on its budget.
            cause = Cause.RESTART if any(map(handovers.rolling, gang.cliques)) else None
            handovers.restart(gang, cause, self._now, whole_replica=not (gang.base or cause))

    def _record(
        self,
        gang: Gang,
        reason: Reason,
        message: str,
        pods: Sequence[Pod],
        refused: Sequence[Pod] = (),
    ) -> None:
        before = gang.spec.setback
        count = before.count + 1 if before and before.reason == reason else 1
        avoid = [*((before.avoid if before else None) or ()), *self._to_avoid(gang, refused)]
        # Pods that were given up before stay so until they have gone.
        given_up = [pod.uid for pod in (*pods, *gang.to_delete)] if pods else None
        setback = Setback(
            reason=reason.value,
            message=message,
            scheduler_message=next(
                (pod.trouble for pod in refused if pod.trouble and not pod.node), None
            ),
            count=count,
            not_before=self._now
            if reason == Reason.PREEMPTED
            else self._now + failure_policy.BACKOFF.after(count),
            pods=given_up,
            avoid=list(dict.fromkeys(avoid))[-failure_policy.MOST_AVOIDED :] or None,
        )
        gang.amend(setback=setback)

    def _to_avoid(self, gang: Gang, refused: Sequence[Pod]) -> Iterable[str]:
        """A pinned pod was refused by its node, and a loose one by all of its domain."""
        uids = {pod.uid for pod in refused if not pod.gates}
        for clique in gang.cliques:
            nodes = [gang.home(pod) for pod in clique.pods.values() if pod.uid in uids]
            if not gang.stored_placement.loose or fractions.share_of(clique):
                yield from filter(None, nodes)
            elif nodes:
                constraints = self._topologies[gang.owner.uid].constraints(gang, clique)
                pinned = [
                    f"{constraint.label}={constraint.value}"
                    for constraint in constraints
                    if constraint.required and constraint.value
                ]
                yield from pinned[-1:]


def _is_half_queued(snapshot: Snapshot, template: str) -> bool:
    """Whether Kueue has granted quota to some of a quorum that waits for the rest."""
    pods = snapshot.claimants[template]
    return all(pod.gated for pod in pods) and len(set(map(is_queued, pods))) == 2


def _forget_if_over(gang: Gang) -> None:
    if setback := gang.spec.setback:
        full = all(c.scheduled + len(c.finished) == c.spec.replicas for c in gang.cliques)
        if full if setback.pods else gang.scheduled:
            gang.amend(setback=None)


def _is_half_bound(gang: Gang, released: Sequence[Pod]) -> bool:
    """The other half may be missing or gated, unless the gang could once have been whole."""
    bound = [pod for pod in released if pod.node]
    return bool(bound) and (len(bound) < len(released) or not gang.was_rebuilt)


def _overdue(gang: Gang) -> list[Pod]:
    """The pods that a timeout would take back."""
    pods: list[Pod] = []
    for wave in {clique.wave for clique in gang.cliques}:
        out = [p for c in gang.cliques if c.wave == wave for p in c.pods.values() if not p.gated]
        # A pod with no pin does no harm by waiting, and an autoscaler may be acting on it.
        pinned = [p for p in out if not p.node and p.uid in gang.stored_promises]
        if wave in gang.assembled_waves:
            pods += pinned
        elif pinned or gang.devices_since or gang.held or _is_half_bound(gang, out):
            pods += out
    return pods
