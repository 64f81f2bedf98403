"""Finds the failures in a set replica. What each costs is for `failure_policy.py` to say."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from datetime import datetime
from operator import attrgetter

from gangop.api.podgang import Health
from gangop.api.status import Reason
from gangop.api.units import parse_duration
from gangop.planning.devices import initial_members
from gangop.planning.devices.binding import Binding, PodDevices
from gangop.planning.devices.stage import DeviceWaits
from gangop.planning.model import compute_domains, handovers, members
from gangop.planning.model.records import Pod
from gangop.planning.model.results import Clock
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.model.waits import Wait, quoted
from gangop.planning.model.workload import Clique, Gang, GangKey, Parts, Replica
from gangop.planning.recovery import blame
from gangop.planning.recovery.failure_policy import FailureCause, PodFailure
from gangop.planning.recovery.health import laggards
from gangop.planning.recovery.losses import DELETED, Losses
from gangop.planning.recovery.lost_nodes import NODE_LOST, LostNodes


@dataclass(frozen=True)
class FailureDetector:
    snapshot: Snapshot
    devices: DeviceWaits
    assessed: Mapping[GangKey, Mapping[str, Health]]
    lost_nodes: LostNodes
    clock: Clock

    def lost_members(self, replica: Replica) -> Iterator[PodFailure]:
        for gang in filter(can_fail, replica.gangs):
            yield from _at_barriers(gang)
            # Only RestartGang keeps a record of members. Otherwise the pods are the only evidence.
            former = (pod for clique in gang.cliques for _, pod in clique.former)
            watched = any(map(gang.cannot_rejoin, gang.cliques)) or any(former)
            recovery = gang.owner.spec.recovery
            if watched or recovery.node_lost_after or any(pod.exits for pod in gang.pods):
                known = self.assessed[gang.key]
                yield from Losses(self.snapshot, gang, known, self.lost_nodes, self.clock).find()

    def breaches(self, replica: Replica) -> Iterator[PodFailure]:
        """Group replicas, and the standalone cliques, that have been below their minimum too long.

        Replicas that their group can do without come first, as any other restarts the set replica.
        """
        states = (each for gang in replica.gangs for each in self.assessed[gang.key].values())
        running = any(each.starting_since or each.breached_since for each in states)
        if not (running and can_fail(replica.lead)):
            return
        worlds = replica.worlds
        expired = {world: why for world, parts in worlds.items() if (why := self._breach(parts))}
        sound = Counter(w[0] for w in worlds if w not in expired and self._is_viable(worlds[w]))
        groups = replica.gangs[0].owner.spec.template.groups
        enough = {group.name for group in groups if sound[group.name] >= group.min_available}
        for world in sorted(expired, key=lambda world: world[0] not in enough):
            gang, cliques = worlds[world][0][0], [clique for _, clique in worlds[world]]
            late = expired[world].reason == Reason.STARTUP_TIMEOUT
            bad = self._bad_nodes(gang, cliques) if late else set()
            failure = PodFailure(FailureCause.BELOW_MINIMUM, gang, cliques, expired[world])
            failure = failure._replace(bad_nodes=bad, has_enough_peers=world[0] in enough)
            yield self._with_cause(failure)

    def late_starts(self, replica: Replica) -> Iterator[PodFailure]:
        for gang, clique in ((g, c) for g in filter(can_fail, replica.gangs) for c in g.cliques):
            state = self.assessed[gang.key].get(clique.key)
            if state and (since := state.lagging_since):
                starts = {k: max(since, p.bound_at or since) for k, p in laggards(clique).items()}
                if late := [index for index in starts if self._is_late(gang, starts[index])]:
                    nodes, why = {clique.pods[k].node or "" for k in late}, _late(gang, clique)
                    cause = FailureCause.POD_TIMED_OUT
                    yield PodFailure(cause, gang, [clique], why, slots=late, bad_nodes=nodes)
            elif state and not state.proven_pods and self._is_late(gang, state.starting_since):
                # Those of its wave that serve beside another replica of its group stay.
                known = self.assessed[gang.key]
                proven = {key for key, each in known.items() if each.proven_pods}
                wave = [each for each in gang.wave_of(clique) if each.key not in proven]
                short = [each for each in wave if not each.minimum_ready]
                # A clique that only waits at its start barrier is not the one to blame.
                first = min(
                    short, key=lambda c: all(pod.at_start_barrier for pod in c.pods.values())
                )
                why, bad = _late(gang, first), self._bad_nodes(gang, short)
                failure = PodFailure(FailureCause.START_TIMED_OUT, gang, wave, why, bad_nodes=bad)
                yield self._with_cause(failure)

    def _with_cause(self, failure: PodFailure) -> PodFailure:
        """Adds why a clock has run out: a dead node, a pod that crashes, or no node for a pod."""
        short = [clique for clique in failure.cliques if not clique.minimum_ready]
        slots = [((c, k), p) for c in short for k, p in c.pods.items() if p.node and not p.ready]
        for slot, pod in (each for each in slots if self.snapshot.is_down(each[1].node)):
            return failure._replace(pod=pod, slot=slot, node=pod.node, disruption=NODE_LOST)
        crashes = [
            failure._replace(pod=pod, slot=slot, node=pod.node, exit=each)
            for slot, pod in slots
            for each in pod.exits[-1:]
            if each.code
        ]
        is_failing = any(clique.in_backoff for clique in short)
        lacks_nodes = not (is_failing or all(clique.minimum_scheduled for clique in short))
        if crashes or not lacks_nodes:
            return blame.in_order(crashes or [failure])[0]
        return failure._replace(disruption=Reason.INSUFFICIENT_CAPACITY.value)

    def _breach(self, parts: Parts) -> Wait | None:
        """Why a clique that was once healthy counts as in breach, if its time has run out."""
        for gang, clique in parts:
            state = self.assessed[gang.key].get(clique.key)
            delay = gang.owner.spec.template.termination_delay
            if state and state.breached_since:
                if self.clock.has_passed(state.breached_since + parse_duration(delay)):
                    message = _shortfall(clique, f"for the terminationDelay of {delay}")
                    return Wait(Reason.MIN_AVAILABLE_BREACHED, message)
            elif state and state.proven_pods and state.starting_since:
                # A replacement that is loading gets the longer of the two limits.
                limit = max(map(parse_duration, (delay, gang.owner.spec.startup_timeout)))
                if self.clock.has_passed(state.starting_since + limit):
                    return _late(gang, clique)
        return None

    def _is_viable(self, parts: Parts) -> bool:
        """Whether a group replica serves, is expected to, or still has time to."""
        unknown = (c for gang, c in parts if c.needed and c.key not in self.assessed[gang.key])
        return not any(gang.spec.halt for gang, _ in parts) and all(map(handovers.rolling, unknown))

    def _is_late(self, gang: Gang, since: datetime | None) -> bool:
        limit = gang.owner.spec.startup_timeout
        return since is not None and self.clock.has_passed(since + parse_duration(limit))

    def _bad_nodes(self, gang: Gang, cliques: Sequence[Clique]) -> Set[str]:
        """The nodes with the best evidence against them, as a stuck pod's peers are unready too."""
        unready = [p for c in cliques for p in c.pods.values() if p.node and not p.ready]
        counts = compute_domains.counts(self.snapshot, gang.owner, gang.claim_templates)
        if template := compute_domains.blocker(self.snapshot, gang, counts):
            domain = self.snapshot.domains[template]
            return {pod.node for pod in unready if pod.node} - (domain.ready or domain.joined)
        if tested := self.devices.preflights[gang.key].suspects:
            return tested
        own_fault = [pod for pod in unready if not pod.at_start_barrier or pod.trouble]
        suspects = [pod for pod in own_fault if pod.phase == "Pending"]
        suspects = suspects or [pod for pod in own_fault if pod.trouble] or own_fault
        return {pod.node for pod in suspects if pod.node}


def of_binding(gang: Gang, binding: Binding, clock: Clock) -> tuple[PodFailure, list[Pod]] | None:
    """A failure to get devices, with the pods at fault. Its cliques are those yet to be bound."""
    at_fault = [each for each in binding.pods if each.failure]
    since = gang.stored_placement.devices_since
    if at_fault:
        message = f"The driver set {at_fault[0].failure}."
    elif binding.wait and since and (at_fault := _late_devices(gang, binding, since, clock)):
        what = at_fault[0].pending or f"the devices of the pod {at_fault[0].pod.name}"
        limit = gang.owner.spec.binding_timeout
        message = f"It waited for {what} until the deviceReadiness.timeout of {limit}."
    else:
        return None
    pods, uids = [each.pod for each in at_fault], {each.pod.uid for each in at_fault}
    waves = {c.wave for c in gang.cliques if any(pod.uid in uids for pod in c.pods.values())}
    cliques = [c for c in gang.cliques if c.spec.wave and c.wave in waves - gang.assembled_waves]
    nodes = (gang.home(each.pod) or c.node for each in at_fault for c in each.claims if c.results)
    by_driver = any(each.failure or each.pending for each in binding.pods)
    cause = FailureCause.DEVICE_FAILED if by_driver else FailureCause.NO_DEVICE
    why = Wait(Reason.DEVICE_BINDING_FAILED, message)
    return PodFailure(cause, gang, cliques, why, pods[0], bad_nodes=set(filter(None, nodes))), pods


def _late_devices(gang: Gang, binding: Binding, since: datetime, clock: Clock) -> list[PodDevices]:
    """A pod that joins a bound wave has a timeout of its own, from when it got its devices."""
    bound_waves = (clique for clique in gang.cliques if clique.wave in gang.assembled_waves)
    latecomers = {pod.uid for clique in bound_waves for pod in clique.pods.values()}

    def is_late(each: PodDevices) -> bool:
        own = (claim.allocated_at for claim in each.claims if each.pod.uid in latecomers)
        start = max(since, each.pod.created, *filter(None, own))
        return clock.has_passed(start + parse_duration(gang.owner.spec.binding_timeout))

    return list(filter(is_late, [e for e in binding.pods if not e.is_prepared] or binding.pods))


def can_fail(gang: Gang) -> bool:
    return gang.is_steady and not gang.spec.halt


def _at_barriers(gang: Gang) -> Iterator[PodFailure]:
    for clique in gang.cliques:
        former = members.eligible(gang.spec, clique.spec, clique.former)
        ended = [pod for _, pod in former if pod.finished and not (pod.deleting or pod.disruption)]
        if found := _failed_preflight(gang, clique, ended):
            (pod, why, nodes), wave = found, gang.wave_of(clique)
            failure = PodFailure(FailureCause.PREFLIGHT_FAILED, gang, wave, why, bad_nodes=nodes)
            if pod.slot and pod.node in nodes:  # Otherwise it has put the blame on a peer.
                slot, ended_with = (clique, pod.slot.pod_index), next(iter(pod.exits), None)
                failure = failure._replace(pod=pod, slot=slot, node=pod.node, exit=ended_with)
            yield failure
    if lost := initial_members.lost_member(gang):
        clique, index = lost
        message = f"The pod in slot {index} of {clique.key} was lost before its gang had started."
        why = Wait(Reason.MEMBER_LOST, message)
        failure = PodFailure(FailureCause.LOST_AT_BARRIER, gang, gang.wave_of(clique), why)
        last = max(
            (p for k, p in clique.former if k == index), key=attrgetter("created"), default=None
        )
        is_own = last and last.has_ended and not last.deleting
        failure = failure._replace(pod=last, slot=lost, node=last.node if last else None)
        if last and last.is_rejected and last.node:
            yield failure._replace(cause=FailureCause.REJECTED, bad_nodes={last.node})
        else:
            yield failure._replace(
                disruption=(last and last.disruption) or (None if is_own else DELETED)
            )


def _failed_preflight(
    gang: Gang, clique: Clique, ended: Sequence[Pod]
) -> tuple[Pod, Wait, set[str]] | None:
    """A failed preflight, and the nodes at fault: those of the peers it names, or else its own."""
    if not (failed := [pod for pod in (*clique.pods.values(), *ended) if pod.preflight]):
        return None
    words = {word for pod in failed for word in re.findall(r"[a-z0-9-]+", pod.preflight or "")}
    peer_pods = ((gang.hostname(c, k), pod) for c in gang.cliques for k, pod in c.pods.items())
    named = {pod.node for hostname, pod in peer_pods if hostname in words}
    nodes = named or {pod.node for pod in failed}
    message = f"The preflight of the pod {failed[0].name} failed ({failed[0].preflight})."
    return failed[0], Wait(Reason.PREFLIGHT_FAILED, message), set(filter(None, nodes))


def _late(gang: Gang, clique: Clique) -> Wait:
    message = _shortfall(clique, f"at the startupTimeout of {gang.owner.spec.startup_timeout}")
    if any(pod.trouble for pod in clique.pods.values()):
        return Wait(Reason.STARTUP_TIMEOUT, message)
    remedy = "If it only needs longer, raise spec.template.startupTimeout."
    return Wait(Reason.STARTUP_TIMEOUT, f"{message} {remedy}")


def _shortfall(clique: Clique, when: str) -> str:
    troubled = next((pod for pod in clique.pods.values() if pod.trouble), None)
    cause = f" Pod {troubled.name} was not ready{quoted(troubled.trouble)}." if troubled else ""
    return f"{clique.key} had {clique.ready} of {clique.needed} pods ready {when}.{cause}"
