"""Takes back a gang's pods when they lose their nodes, do not bind in time, or are preempted.

A setback is no fault of the workload's, so it costs a backoff but no restart.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence, Set
from datetime import timedelta

from gangop.api.podgang import Cause, Setback
from gangop.api.status import Reason
from gangop.api.units import parse_duration
from gangop.planning.devices.binding import Binding
from gangop.planning.devices.stage import DeviceWaits
from gangop.planning.gpu_sharing import fractions
from gangop.planning.model import compute_domains, handovers, model_replicas
from gangop.planning.model.admission_groups import is_queued
from gangop.planning.model.records import Pod
from gangop.planning.model.results import Clock
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.model.waits import Wait, quoted
from gangop.planning.model.workload import Clique, Gang, GangKey, Replica, Workload
from gangop.planning.recovery import detection, evidence, failure_policy, restarts
from gangop.planning.scheduling import kueue_groups
from gangop.planning.scheduling.topology import Topologies

Pods = Sequence[Pod]
# A gang that loses its nodes is placed again at once this often in a row, and then backs off.
FREE_PLACEMENTS = 3


class Setbacks:
    def __init__(
        self, snapshot: Snapshot, topologies: Topologies, devices: DeviceWaits, clock: Clock
    ) -> None:
        self.on_timeout_clock: set[GangKey] = set()
        """The gangs for which the schedulingTimeout runs."""
        self._snapshot, self._topologies, self._clock = snapshot, topologies, clock
        self._bindings = devices.bindings
        self._short = {n for n in snapshot.domains if compute_domains.is_short(snapshot, n)}
        self._half_queued = {name for name in snapshot.domains if _is_half_queued(snapshot, name)}
        self._attaching: set[str] = set()
        self._restarted: set[GangKey] = set()
        self._given_up: dict[str, Wait] = {}
        """The quorums that are taken back, each with what their other gangs are told."""

    def apply(self, workloads: Sequence[Workload]) -> list[Workload]:
        steady = {g.key: g for each in workloads for g in each.active_gangs if g.is_steady}
        waiting = (gang for key, gang in steady.items() if self._bindings[key].wait)
        self._attaching = {name for gang in waiting for name in gang.claim_templates}

        def after(step: Callable[[Gang, Replica], Gang], workload: Workload) -> Workload:
            return workload.map_replicas(
                lambda r: r.map_gangs(lambda gang: step(gang, r) if gang.key in steady else gang)
            )

        result = [after(self._review, each) for each in workloads]
        return [after(self._follow_quorum, each) for each in result] if self._given_up else result

    def _review(self, gang: Gang, replica: Replica) -> Gang:
        """Applies the first rule that has something to say about the gang, and no other."""
        gang = _without_old_setback(gang)
        if followed := self._follow_lead(gang, replica.lead):
            return followed
        if gang.spec.halt:
            return gang
        taken_back = self._preempt(gang, replica) or self._follow_kueue(gang, replica)
        # Pods that have ended by themselves are for the failure policy to judge first.
        if not any(p.has_ended and not p.deleting for c in gang.cliques for _, p in c.former):
            taken_back = taken_back or self.leave_finished_group(gang, replica)
        taken_back = taken_back or self._fail_binding(gang, replica)
        return taken_back or self._place_again(gang, replica) or self._time_out(gang, replica)

    def _follow_quorum(self, gang: Gang, replica: Replica) -> Gang:
        """A quorum is of no use without one of its gangs, so all are taken back together."""
        for template in self._short_quorums(gang):
            if wait := self._given_up.get(template):
                return self._restart(gang, replica, wait.reason, wait.message, whole=True)
        return gang

    def _follow_lead(self, gang: Gang, lead: Gang) -> Gang | None:
        """A gang restarts when the stored epoch of its set replica's lead has risen above its own.

        It goes by what is stored, so a crash between the two writes leaves no gang behind.
        """
        first = lead.stored.spec if lead.stored and lead.key != gang.key else None
        if first is None or first.epoch == gang.spec.epoch:
            return None
        if (first.epoch or 0) < (gang.spec.epoch or 0):
            return gang.amended(epoch=first.epoch)
        # A gang that has lost all its pods restarts too, or its timeouts would restart the base.
        was_bound = gang.started or gang.milestones.scheduled is not None
        if was_bound and not (gang.spec.halt or gang.is_done):
            self._restarted.add(gang.key)
            if first.setback:
                message = f"It went with its base gang {lead.name}."
                gang = self._record(gang, Reason(first.setback.reason), message, ())
                gang = handovers.take_back(gang, self._clock.now)
            else:
                gang = handovers.restart(gang, Cause.RESTART, self._clock.now)
        return gang.amended(epoch=first.epoch, replaces=None)

    def _preempt(self, gang: Gang, replica: Replica) -> Gang | None:
        """Takes back each model replica that has lost its minimum, and any surplus victims."""
        preempted = self._snapshot.preempted
        taken = [pod for pod in gang.pods if pod.uid in preempted] if preempted else []
        if preempted and gang is replica.lead and _loses_everything(replica, preempted):
            message = "A gang of higher priority took its nodes."
            return self._restart(gang, replica, Reason.PREEMPTED, message, whole=True)
        if not taken:
            return None
        hit = [clique for clique in gang.cliques if _is_hit(gang, clique, preempted)]
        lost = dict.fromkeys(peer for clique in hit for peer in model_replicas.of(gang, clique))
        rest = [each for each in gang.cliques if each.spec.replicas and each not in lost]
        if hit and (not rest or any(model_replicas.is_tied(self._snapshot, gang, c) for c in hit)):
            message = "A gang of higher priority took its nodes."
            return self._restart(gang, replica, Reason.PREEMPTED, message)
        message = f"A gang of higher priority took the nodes of {len(taken)} of its pods."
        gang = self._record(gang, Reason.PREEMPTED, message, taken)
        nodes = {pod.node for clique in lost for pod in clique.pods.values() if pod.node}
        return handovers.renew(gang, lost, Cause.RESTART, self._clock.now, nodes) if lost else gang

    def _follow_kueue(self, gang: Gang, replica: Replica) -> Gang | None:
        """A wave whose pod group is evicted, or is too small for it, queues again as a new one."""
        for group in kueue_groups.of_gang(self._snapshot, gang, self._clock):
            if eviction := group.eviction:
                message = f"Kueue evicted the Workload {group.name}{quoted(eviction.message)}."
                if eviction.is_final:
                    return evidence.deactivated(gang, message, self._clock.now)
                is_preempted = eviction.reason == "Preempted"
                reason = Reason.PREEMPTED if is_preempted else Reason.EVICTED_BY_KUEUE
            elif group.is_outgrown:
                reason, message = Reason.REPLACING_FAILED_POD, "Its pod group in Kueue has changed."
            else:
                continue
            if all(clique in group.cliques or not clique.started for clique in gang.cliques):
                return self._restart(gang, replica, reason, message)
            pods = [pod for clique in group.cliques for pod in clique.pods.values()]
            gang, lost = self._record(gang, reason, message, pods), dict.fromkeys(group.cliques)
            return handovers.renew(gang, lost, Cause.RESTART, self._clock.now)
        return None

    def leave_finished_group(self, gang: Gang, replica: Replica) -> Gang | None:
        """Kueue never admits a pod group again once all its pods have ended."""
        queued = any(backend.gates for backend in gang.backends)
        if queued and gang.milestones.pods_created and not (any(gang.pods) or gang.is_done):
            message = "All its pods have ended."
            return self._restart(gang, replica, Reason.REPLACING_FAILED_POD, message)
        return None

    def _fail_binding(self, gang: Gang, replica: Replica) -> Gang | None:
        if not (found := detection.of_binding(gang, self._bindings[gang.key], self._clock)):
            return None
        failure, pods = found
        if not failure.cliques:  # Their peers are bound already, so only these pods go.
            return self._record(gang, failure.wait.reason, failure.wait.message, pods, pods)
        self._restarted.add(gang.key)
        return restarts.apply(failure, failure_policy.decide(failure, replica), self._clock.now)

    def _short_quorums(self, gang: Gang) -> list[str]:
        """The unfilled quorums for which the gang holds nodes or quota in vain."""
        snapshot, found = self._snapshot, []
        for name in (self._short | self._half_queued).intersection(gang.claim_templates):
            if compute_domains.is_quorum(snapshot.domains[name], gang.owner, snapshot.config):
                pods = (pod for pod in gang.pods if name in pod.claim_templates)
                half_queued = name in self._half_queued
                if any(not pod.gated or (half_queued and not is_queued(pod)) for pod in pods):
                    found.append(name)
        return found

    def _time_out(self, gang: Gang, replica: Replica) -> Gang:
        binding = self._bindings[gang.key]
        quorums, overdue = self._short_quorums(gang), _overdue(gang, binding)
        # A wait for devices has a deadline of its own.
        if not (quorums or overdue) or binding.wait or self._attaching.intersection(quorums):
            return gang
        self.on_timeout_clock.add(gang.key)
        since = gang.stored_placement.waiting_since
        limit = gang.owner.spec.template.scheduling_timeout
        if not (since and self._clock.has_passed(since + parse_duration(limit))):
            return gang
        unbound = [pod for pod in gang.pods if not pod.gated and not pod.node]
        words = next((quoted(pod.trouble) for pod in unbound if pod.trouble), "")
        within, domains = f"within the schedulingTimeout of {limit}", self._snapshot.domains
        peers = {q: f"ComputeDomain {domains[q].name} was not filled {within}." for q in quorums}
        missing = sum(max(clique.needed - clique.scheduled, 0) for clique in gang.cliques)
        message = f"{len(unbound) or missing} of its pods were not scheduled {within}{words}."
        message += " Remove the cause, or raise spec.template.schedulingTimeout."
        message = peers[quorums[0]] if quorums and not unbound else message
        self._given_up |= {q: Wait(Reason.SCHEDULING_TIMEOUT, why) for q, why in peers.items()}
        if quorums or not _has_assembled(gang, replica):
            return self._restart(
                gang, replica, Reason.SCHEDULING_TIMEOUT, message, unbound, whole=bool(quorums)
            )
        return self._record(gang, Reason.SCHEDULING_TIMEOUT, message, overdue, unbound)

    def _place_again(self, gang: Gang, replica: Replica) -> Gang | None:
        """A pin cannot be changed, so a pod whose node was taken or closed is made again."""
        binding, snapshot = self._bindings[gang.key], self._snapshot
        # A pod that waits for its turn at devices is as lost as a pinned one, once peers are out.
        is_half_out = gang.started and not gang.assembled_waves
        released = (p for p in gang.pods if p.pinned or is_half_out) if snapshot.broken else ()
        # While devices are attached, the slices change and the fit cannot judge.
        lost = [pod for pod in released if pod.uid in snapshot.broken and not binding.wait]
        message = f"The nodes of {len(lost)} pods were taken or closed before these could bind."
        if astray := list(self._astray(gang)):
            message = (
                f"{len(astray)} pods were bound outside their required topology domain, as their "
                "node affinity was removed. Check the cluster's mutating webhooks."
            )
        if not (pods := lost + astray):
            return None
        quorums = self._short_quorums(gang)
        # A quorum, and pods that pass barriers together, are of no use with a latecomer.
        if (quorums or any(pod.initial_hash for pod in pods)) and not gang.assembled_waves:
            self._given_up |= dict.fromkeys(quorums, Wait(Reason.PLACEMENT_LOST, message))
            return self._restart(gang, replica, Reason.PLACEMENT_LOST, message, whole=bool(quorums))
        return self._record(gang, Reason.PLACEMENT_LOST, message, pods)

    def _astray(self, gang: Gang) -> Iterator[Pod]:
        """Pods that were just bound to another node than was promised, and in another domain."""
        labels_of, proven = self._snapshot.node_labels, gang.stored_placement.assembled_waves or ()
        for clique in gang.cliques:
            is_new = clique.wave not in proven
            for index, pod in clique.pods.items():
                promised = gang.stored_promises.get(pod.uid) or (is_new and pod.promised)
                if not (pod.node and promised) or pod.node == promised or gang.was_rebuilt:
                    continue
                here, there = labels_of(pod.node), labels_of(promised)
                constraints = self._topologies[gang.owner.uid].constraints(gang, clique, index)
                required = [each.label for each in constraints if each.required]
                if here and there and any(here.get(key) != there.get(key) for key in required):
                    yield pod

    def _restart(
        self,
        gang: Gang,
        replica: Replica,
        reason: Reason,
        message: str,
        refused: Pods = (),
        *,
        whole: bool = False,
    ) -> Gang:
        """The base gang takes its scaled gangs along at the first start, or if `whole` says so."""
        if gang.key in self._restarted:
            return gang
        self._restarted.add(gang.key)
        gang = self._record(gang, reason, message, (), refused)
        whole = gang.key == replica.lead.key and (whole or not replica.has_started)
        return handovers.take_back(gang, self._clock.now, whole)

    def _record(
        self, gang: Gang, reason: Reason, message: str, pods: Pods, refused: Pods = ()
    ) -> Gang:
        """Stores a setback. It gives up `pods`, and avoids the nodes of the `refused` ones."""
        before = gang.spec.setback
        count = before.count + 1 if before and before.reason == reason else 1
        avoid = [*((before.avoid if before else None) or ()), *self._to_avoid(gang, refused)]
        # Pods that were given up before stay so until they have gone.
        given_up = [pod.uid for pod in (*pods, *gang.to_delete)] if pods else None
        steps = {Reason.PREEMPTED: 0, Reason.PLACEMENT_LOST: count - FREE_PLACEMENTS}.get(
            reason, count
        )
        delay = evidence.BACKOFF.after(steps) if steps > 0 else timedelta()
        troubles = (pod.trouble for pod in refused if pod.trouble and not pod.node)
        setback = Setback(
            reason=reason.value,
            message=message,
            scheduler_message=next(troubles, None),
            count=count,
            not_before=self._clock.now + delay,
            pods=given_up,
            avoid=list(dict.fromkeys(avoid))[-evidence.MOST_AVOIDED :] or None,
        )
        return gang.amended(setback=setback)

    def _to_avoid(self, gang: Gang, refused: Pods) -> Iterable[str]:
        """A pinned pod was refused by its node, and a loose one by all of its domain."""
        uids = {pod.uid for pod in refused if not pod.gates}
        for clique in gang.cliques:
            nodes = [gang.home(pod) for pod in clique.pods.values() if pod.uid in uids]
            if not gang.stored_placement.loose or fractions.share_of(clique):
                yield from filter(None, nodes)
                continue
            for index in (k for k, pod in clique.pods.items() if pod.uid in uids):
                constraints = self._topologies[gang.owner.uid].constraints(gang, clique, index)
                pinned = [f"{c.label}={c.value}" for c in constraints if c.required and c.value]
                yield from pinned[-1:]


def _loses_everything(replica: Replica, preempted: Set[str]) -> bool:
    """If so it starts again as a whole, as one gang would otherwise take nodes in vain."""
    current = (gang for gang in replica.gangs if gang.spec.epoch == replica.lead.spec.epoch)
    placed = [pod for gang in current for pod in gang.pods if pod.node]
    return bool(placed) and all(pod.uid in preempted for pod in placed)


def _is_hit(gang: Gang, clique: Clique, preempted: Set[str]) -> bool:
    """Whether the victims are of the clique's minimum, and not just surplus."""
    placed = [pod for pod in clique.pods.values() if gang.home(pod) or not pod.gated]
    return sum(pod.uid not in preempted for pod in placed) < min(len(placed), clique.needed)


def _is_half_queued(snapshot: Snapshot, template: str) -> bool:
    """Whether Kueue has granted quota to some of a quorum that waits for the rest."""
    pods = snapshot.claimants[template]
    return all(pod.gated for pod in pods) and len(set(map(is_queued, pods))) == 2


def _without_old_setback(gang: Gang) -> Gang:
    """A setback is over once the successors of the pods that it took are bound."""
    if (setback := gang.spec.setback) is None:
        return gang
    full = all(c.scheduled + len(c.finished) == c.spec.replicas for c in gang.cliques)
    return gang.amended(setback=None) if (full if setback.pods else gang.scheduled) else gang


def _has_assembled(gang: Gang, replica: Replica) -> bool:
    """At the first start, a clique that was added later is of no use without the first ones."""
    if replica.has_started or gang.was_rebuilt:
        return bool(gang.assembled_waves)
    return min((c.wave for c in gang.cliques if c.spec.replicas), default=0) in gang.assembled_waves


def _is_half_bound(gang: Gang, released: Pods) -> bool:
    """Missing or gated pods count as unbound, unless a lost PodGang hides that they once bound."""
    bound = [pod for pod in released if pod.node]
    return bool(bound) and (len(bound) < len(released) or not gang.was_rebuilt)


def _overdue(gang: Gang, binding: Binding) -> list[Pod]:
    """The pods that a timeout would take back."""
    pods: list[Pod] = []
    for wave in {clique.wave for clique in gang.cliques}:
        out = [p for c in gang.cliques if c.wave == wave for p in c.pods.values() if not p.gated]
        # A pod with no pin does no harm by waiting, and an autoscaler may be acting on it.
        pinned = [p for p in out if not p.node and p.uid in gang.stored_promises]
        if wave in gang.assembled_waves:
            pods += pinned
        elif pinned or binding.since or binding.held or _is_half_bound(gang, out):
            pods += out
    return pods
