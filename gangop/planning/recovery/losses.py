"""Finds the pods of a gang that have ended, restarted or been taken away."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import timedelta
from functools import cached_property

from gangop.api.podgang import Health
from gangop.api.status import Reason
from gangop.planning.model import members, model_replicas
from gangop.planning.model.ranks import World, world_of
from gangop.planning.model.records import Exit, Pod
from gangop.planning.model.results import Clock
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.model.waits import Wait, quoted
from gangop.planning.model.workload import Clique, Gang
from gangop.planning.recovery import blame, health, rules
from gangop.planning.recovery.failure_policy import FailureCause, PodFailure
from gangop.planning.recovery.lost_nodes import NODE_LOST, LostNodes

# A pod shows its last crash for ever. It is no longer judged on one that is older than this.
RECENT = timedelta(minutes=10)
DELETED = "Deleted"
# A container that has crashed this often tries another node, until it has failed on so many.
CRASHES_IN_PLACE, MOST_TRIED = 3, 2


@dataclass(frozen=True)
class Losses:
    snapshot: Snapshot
    gang: Gang
    assessed: Mapping[str, Health]
    lost_nodes: LostNodes
    clock: Clock

    def find(self) -> Iterator[PodFailure]:
        """Of ranks that restart together, only the first to fail is a failure."""
        together: dict[World | int, list[PodFailure]] = {}
        alone: list[PodFailure] = []
        found = [failure for clique in self.gang.cliques for failure in self._of_clique(clique)]
        for failure in blame.with_likeness(found):
            if failure.can_rejoin or failure.while_starting:
                alone.append(failure)
            else:
                clique = failure.cliques[0]
                key = clique.wave if failure.is_tied else world_of(clique.spec)
                together.setdefault(key, []).append(failure)
        yield from map(self._first, together.values())
        yield from blame.in_order(alone)

    def _first(self, failures: Sequence[PodFailure]) -> PodFailure:
        first, *_ = blame.in_order(failures)
        failed = {each.pod.uid for each in failures if each.pod}
        peers = [(c, k, p) for c in first.cliques for k, p in health.ranked(c).items() if p]
        running = [(c, k, pod) for c, k, pod in peers if pod.uid not in failed]
        for clique, index, pod in () if first.disruption else running:
            # Its peers have noticed before Kubernetes has taken the pod away.
            if why := self._disruption(pod):
                return self._of_pod(clique, index, pod, why, is_early=False)
        moment = blame.known_at(first, self.clock.now) if running else None
        return first._replace(is_in_doubt=bool(moment and not self.clock.has_passed(moment)))

    def _of_clique(self, clique: Clique) -> Iterator[PodFailure]:
        """Compares the pods with the stored members, which finds even an unseen loss."""
        state = self.assessed.get(clique.key)
        stored = (state and state.members) or {}
        former = members.eligible(self.gang.spec, clique.spec, clique.former)
        ended = {k: pod for k, pod in former if pod.has_ended and not pod.deleting}
        leaving = {k: pod for k, pod in former if pod.deleting}
        for index in (k for k in clique.spec.indices if k not in clique.finished):
            pod, known = clique.pods.get(index), stored.get(str(index))
            if pod and (known or pod.uid).startswith(pod.uid):
                yield from self._of_member(clique, index, pod, known)
            elif last := ended.get(index):
                is_early = not known and self._is_starting(clique)
                yield self._of_pod(clique, index, last, self._disruption(last), is_early)
            elif (last := leaving.get(index)) and (known or (last.disruption and not pod)):
                yield self._of_pod(clique, index, last, self._disruption(last), not known)
            elif known:
                what = f"The pod in slot {index} of {clique.key} was lost."
                yield self._failure(clique, index, FailureCause.LOST, what, None, DELETED)

    def _of_member(
        self, clique: Clique, index: int, pod: Pod, known: str | None
    ) -> Iterator[PodFailure]:
        # Under RestartGang, members are recorded as soon as all have started.
        is_early = self.gang.cannot_rejoin(clique) and not known and index in self._ranked[clique]
        if self.lost_nodes.is_lost(self.gang.owner, pod):
            failure = self._of_pod(clique, index, pod, NODE_LOST, is_early=False)
            yield failure._replace(is_stranded=True)
        elif known and (known != health.fingerprint(pod) or any(map(_awaits_restart, pod.exits))):
            yield self._of_pod(clique, index, pod, None, is_early=False)
        elif self._failed_exits(pod):
            failure = self._of_pod(clique, index, pod, None, is_early or bool(known))
            yield failure._replace(is_stranded=self._crashes_alone(clique, pod, failure))

    def _crashes_alone(self, clique: Clique, pod: Pod, failure: PodFailure) -> bool:
        """Whether the kubelet restarts it in vain, while pods like it are ready on other nodes."""
        last = self.gang.spec.last_failure
        tried = (last and last.avoid) or ()
        if pod.ready or pod.restarts < CRASHES_IN_PLACE or not failure.can_rejoin:
            return False
        if pod.node in tried or len(tried) >= MOST_TRIED or blame.speaks_of_a_peer(failure.exit):
            return False
        alike = (each for each in clique.pods.values() if each.revision == pod.revision)
        return any(each.ready and each.node != pod.node for each in alike)

    def _of_pod(
        self, clique: Clique, index: int, pod: Pod, disruption: str | None, is_early: bool
    ) -> PodFailure:
        exits = self._failed_exits(pod) or pod.exits[-1:]
        is_disrupted, recovery = bool(disruption or pod.is_rejected), self.gang.owner.spec.recovery
        early = is_early and not is_disrupted
        match = rules.first(recovery, pod, exits, is_disrupted=is_disrupted, is_early=early)
        ended = (match and match.exit) or (None if is_disrupted else next(iter(exits), None))
        # The pod's own reason, such as a limit that it has exceeded, may say more than an exit.
        how = quoted((ended.summary if ended and not pod.finished else "") or pod.trouble)
        if ended and ended.code and f"exit code {ended.code}" not in how:
            how += quoted(ended.summary)
        if disruption:
            cause, what = FailureCause.LOST, f"was lost ({disruption})"
        elif pod.is_rejected:
            cause, what = FailureCause.REJECTED, f"was rejected{how}"
        elif pod.has_ended:
            cause = FailureCause.EXITED
            what = f"has {'succeeded' if pod.phase == 'Succeeded' else 'failed'}{how}"
        else:
            cause, what = FailureCause.CONTAINER_RESTARTED, f"had a container restart{how}"
        message = f"The pod {pod.name}{f' on {pod.node}' if pod.node else ''} {what}."
        failure = self._failure(clique, index, cause, message, pod, disruption)
        return failure._replace(exit=ended, match=match, while_starting=is_early)

    def _failure(
        self,
        clique: Clique,
        index: int,
        cause: FailureCause,
        message: str,
        pod: Pod | None,
        disruption: str | None,
    ) -> PodFailure:
        can_rejoin = not (self.gang.cannot_rejoin(clique) and index in self._ranked[clique])
        is_tied, peers = self._peers[clique]
        node = (
            pod.node
            if pod
            else self._last_nodes.get((clique.spec.group_replica, clique.spec.name, index))
        )
        if disruption == DELETED and self.snapshot.is_down(node):
            disruption = NODE_LOST
        is_bad = cause == FailureCause.REJECTED or disruption == NODE_LOST
        return PodFailure(
            cause,
            self.gang,
            peers,
            Wait(Reason.MEMBER_LOST, message),
            pod,
            slot=(clique, index),
            node=node,
            disruption=disruption,
            bad_nodes={node} if node and is_bad else frozenset(),
            can_rejoin=can_rejoin,
            is_tied=is_tied,
        )

    def _disruption(self, pod: Pod) -> str | None:
        if self.snapshot.is_down(pod.node) and not pod.has_ended:
            return NODE_LOST
        return pod.disruption or (DELETED if pod.deleting else None)

    def _failed_exits(self, pod: Pod) -> list[Exit]:
        """Those that still count. One that was excused stays so once its container runs again."""
        last, oldest = self.gang.spec.last_failure, self.clock.now - RECENT
        oldest = max(oldest, (last and last.excused_until) or oldest)
        return [e for e in pod.exits if e.code and (e.is_current or not e.at or e.at > oldest)]

    def _is_starting(self, clique: Clique) -> bool:
        is_tied, peers = self._peers[clique]
        return not self._starting.isdisjoint(self.gang.cliques if is_tied else peers)

    @cached_property
    def _starting(self) -> set[Clique]:
        """Only a slot's first pod counts, or replacements would excuse each other for ever."""
        slots = ((c, k, pod) for c, pods in self._ranked.items() for k, pod in pods.items())
        slow = ((clique, index) for clique, index, pod in slots if pod and health.is_slow(pod))
        return {c for c, index in slow if str(index) not in (c.spec.replacements or ())}

    @cached_property
    def _ranked(self) -> Mapping[Clique, Mapping[int, Pod | None]]:
        return {clique: health.ranked(clique) for clique in self.gang.cliques}

    @cached_property
    def _last_nodes(self) -> Mapping[tuple[int | None, str, int], str | None]:
        own, kept = (self.gang.owner.uid, self.gang.spec.set_replica), self.snapshot.vacancies
        return {v.slot[1:]: pod.node for v, pod in kept.items() if (v.owner, v.slot[0]) == own}

    @cached_property
    def _peers(self) -> "_Peers":
        return _Peers(self.snapshot, self.gang)


class _Peers(dict[Clique, tuple[bool, Sequence[Clique]]]):
    """For a clique, whether it is tied to its whole gang, and the cliques that restart with it."""

    def __init__(self, snapshot: Snapshot, gang: Gang) -> None:
        self._snapshot, self._gang = snapshot, gang

    def __missing__(self, clique: Clique) -> tuple[bool, Sequence[Clique]]:
        gang = self._gang
        assert gang.owner.parsed
        is_tied, own = (
            model_replicas.is_tied(self._snapshot, gang, clique),
            model_replicas.of(gang, clique),
        )
        peers = [each for each in own if each.spec.name not in gang.owner.parsed.exempt]
        self[clique] = is_tied, (gang.wave_of(clique) if is_tied else peers) or own
        return self[clique]


def _awaits_restart(ended: Exit) -> bool:
    """The kubelet counts a restart only once it has made it, which can be minutes later."""
    return ended.is_current and not ended.is_final
