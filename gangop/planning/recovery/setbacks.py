"""Takes back a gang's pods when they lose their nodes, do not bind in time, or are preempted.

A setback is no fault of the workload's, so it costs a backoff but no restart.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import timedelta

from gangop.api.podgang import Cause, Setback
from gangop.api.status import Reason
from gangop.api.units import parse_duration
from gangop.planning.devices.binding import Binding
from gangop.planning.devices.stage import DeviceWaits
from gangop.planning.gpu_sharing import fractions
from gangop.planning.model import compute_domains, handovers
from gangop.planning.model.admission_groups import is_queued
from gangop.planning.model.records import Pod
from gangop.planning.model.results import Clock
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.model.waits import Wait, quoted
from gangop.planning.model.workload import Gang, GangKey, Replica, Workload
from gangop.planning.recovery import detection, failure_policy, restarts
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
        if followed := self._follow_base(gang):
            return followed
        if gang.spec.halt:
            return gang
        taken_back = self._preempt(gang) or self._leave_finished_group(gang)
        taken_back = taken_back or self._fail_binding(gang, replica) or self._place_again(gang)
        return taken_back or self._time_out(gang)

    def _follow_quorum(self, gang: Gang, _: Replica) -> Gang:
        """A quorum is of no use without one of its gangs, so all are taken back together."""
        for template in self._short_quorums(gang):
            if wait := self._given_up.get(template):
                return self._restart(gang, wait.reason, wait.message)
        return gang

    def _follow_base(self, gang: Gang) -> Gang | None:
        """A scaled gang restarts when its base gang's stored epoch has risen above its own.

        It goes by what is stored, so a crash between the two writes leaves no gang behind.
        """
        base = gang.base.stored.spec if gang.base and gang.base.stored else None
        if base is None or base.epoch == gang.spec.epoch:
            return None
        behind = (base.epoch or 0) > (gang.spec.epoch or 0)
        gang = gang.amended(epoch=base.epoch)
        # A gang that has lost all its pods restarts too, or its timeouts would restart the base.
        was_bound = gang.started or gang.milestones.scheduled is not None
        if not (behind and was_bound) or gang.spec.halt or gang.is_done:
            return gang
        if base.setback:
            message = f"It went with its base gang {gang.spec.base_gang}."
            return self._restart(gang, Reason(base.setback.reason), message)
        self._restarted.add(gang.key)
        return handovers.restart(gang, Cause.RESTART, self._clock.now)

    def _preempt(self, gang: Gang) -> Gang | None:
        preempted = self._snapshot.preempted
        taken = [pod for pod in gang.pods if pod.uid in preempted] if preempted else []
        if not taken:
            return None
        for clique in gang.cliques:
            placed = [pod for pod in clique.pods.values() if gang.home(pod) or not pod.gated]
            left = sum(pod.uid not in preempted for pod in placed)
            if left < min(len(placed), clique.needed):
                message = "A gang of higher priority took its nodes."
                return self._restart(gang, Reason.PREEMPTED, message)
        message = f"A gang of higher priority took the nodes of {len(taken)} of its pods."
        return self._record(gang, Reason.PREEMPTED, message, taken)

    def _leave_finished_group(self, gang: Gang) -> Gang | None:
        """Kueue never admits a pod group again once all its pods have ended."""
        queued = any(backend.gates for backend in gang.backends)
        if queued and gang.milestones.pods_created and not (any(gang.pods) or gang.is_done):
            return self._restart(gang, Reason.REPLACING_FAILED_POD, "All its pods have ended.")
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

    def _time_out(self, gang: Gang) -> Gang:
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
        if quorums or not gang.assembled_waves:
            return self._restart(gang, Reason.SCHEDULING_TIMEOUT, message, unbound)
        return self._record(gang, Reason.SCHEDULING_TIMEOUT, message, overdue, unbound)

    def _place_again(self, gang: Gang) -> Gang | None:
        """A pin cannot be changed, so a pod whose node was taken or closed is made again."""
        binding, snapshot = self._bindings[gang.key], self._snapshot
        released = (pod for pod in gang.pods if pod.pinned) if snapshot.broken else ()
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
            return self._restart(gang, Reason.PLACEMENT_LOST, message)
        return self._record(gang, Reason.PLACEMENT_LOST, message, pods)

    def _astray(self, gang: Gang) -> Iterator[Pod]:
        """Pods that were just bound to another node than was promised, and in another domain."""
        labels_of, proven = self._snapshot.node_labels, gang.stored_placement.assembled_waves or ()
        for clique in gang.cliques:
            is_new = clique.wave not in proven
            for pod in clique.pods.values():
                promised = gang.stored_promises.get(pod.uid) or (is_new and pod.promised)
                if not (pod.node and promised) or pod.node == promised or gang.was_rebuilt:
                    continue
                here, there = labels_of(pod.node), labels_of(promised)
                constraints = self._topologies[gang.owner.uid].constraints(gang, clique)
                required = [each.label for each in constraints if each.required]
                if here and there and any(here.get(key) != there.get(key) for key in required):
                    yield pod

    def _restart(self, gang: Gang, reason: Reason, message: str, refused: Pods = ()) -> Gang:
        if gang.key in self._restarted:
            return gang
        self._restarted.add(gang.key)
        gang = self._record(gang, reason, message, (), refused)
        return handovers.take_back(gang, self._clock.now, with_scaled_gangs=True)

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
        delay = restarts.BACKOFF.after(steps) if steps > 0 else timedelta()
        troubles = (pod.trouble for pod in refused if pod.trouble and not pod.node)
        setback = Setback(
            reason=reason.value,
            message=message,
            scheduler_message=next(troubles, None),
            count=count,
            not_before=self._clock.now + delay,
            pods=given_up,
            avoid=list(dict.fromkeys(avoid))[-restarts.MOST_AVOIDED :] or None,
        )
        return gang.amended(setback=setback)

    def _to_avoid(self, gang: Gang, refused: Pods) -> Iterable[str]:
        """A pinned pod was refused by its node, and a loose one by all of its domain."""
        uids = {pod.uid for pod in refused if not pod.gates}
        for clique in gang.cliques:
            nodes = [gang.home(pod) for pod in clique.pods.values() if pod.uid in uids]
            if not gang.stored_placement.loose or fractions.share_of(clique):
                yield from filter(None, nodes)
            elif nodes:
                constraints = self._topologies[gang.owner.uid].constraints(gang, clique)
                pinned = [f"{c.label}={c.value}" for c in constraints if c.required and c.value]
                yield from pinned[-1:]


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
