"""Finds the failures in a set replica. What each costs is for `failure_policy.py` to say."""

import re
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence, Set
from dataclasses import dataclass
from datetime import datetime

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
from gangop.planning.recovery import health
from gangop.planning.recovery.failure_policy import FailureCause, PodFailure
from gangop.planning.recovery.health import laggards


@dataclass(frozen=True)
class FailureDetector:
    snapshot: Snapshot
    devices: DeviceWaits
    assessed: Mapping[GangKey, Mapping[str, Health]]
    clock: Clock

    def lost_members(self, replica: Replica) -> Iterator[PodFailure]:
        for gang in filter(_can_fail, replica.gangs):
            yield from _at_barriers(gang)
            # Only RestartGang keeps a record of members. Otherwise the pods are the only evidence.
            ended = any(pod.finished for clique in gang.cliques for _, pod in clique.former)
            if gang.owner.spec.restarts_whole or ended or any(pod.exit_code for pod in gang.pods):
                yield from _losses(gang, self.assessed[gang.key])

    def breaches(self, replica: Replica) -> Iterator[PodFailure]:
        """Group replicas, and the standalone cliques, that have been below their minimum too long.

        Replicas that their group can do without come first, as any other restarts the set replica.
        """
        states = (each for gang in replica.gangs for each in self.assessed[gang.key].values())
        running = any(each.starting_since or each.breached_since for each in states)
        if not (running and _can_fail(replica.gangs[0])):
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
            yield failure._replace(bad_nodes=bad, has_enough_peers=world[0] in enough)

    def late_starts(self, replica: Replica) -> Iterator[PodFailure]:
        for gang, clique in ((g, c) for g in filter(_can_fail, replica.gangs) for c in g.cliques):
            state = self.assessed[gang.key].get(clique.key)
            if state and (since := state.lagging_since):
                starts = {k: max(since, p.bound_at or since) for k, p in laggards(clique).items()}
                if late := [index for index in starts if self._is_late(gang, starts[index])]:
                    nodes, why = {clique.pods[k].node or "" for k in late}, _late(gang, clique)
                    cause = FailureCause.POD_TIMED_OUT
                    yield PodFailure(cause, gang, [clique], why, slots=late, bad_nodes=nodes)
            elif state and not state.proven_pods and self._is_late(gang, state.starting_since):
                wave = _wave_of(gang, clique)
                short = [each for each in wave if not each.minimum_ready]
                # A clique that only waits at its start barrier is not the one to blame.
                first = min(
                    short, key=lambda c: all(pod.at_start_barrier for pod in c.pods.values())
                )
                why, bad = _late(gang, first), self._bad_nodes(gang, short)
                yield PodFailure(FailureCause.START_TIMED_OUT, gang, wave, why, bad_nodes=bad)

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


def _can_fail(gang: Gang) -> bool:
    return gang.is_steady and not gang.spec.halt


def _wave_of(gang: Gang, clique: Clique) -> list[Clique]:
    return [each for each in gang.cliques if each.spec.wave and each.wave == clique.wave]


def _at_barriers(gang: Gang) -> Iterator[PodFailure]:
    for clique in gang.cliques:
        former = members.eligible(gang.spec, clique.spec, clique.former)
        ended = [pod for _, pod in former if pod.finished and not (pod.deleting or pod.disrupted)]
        if found := _failed_preflight(gang, clique, ended):
            (pod, why, nodes), wave = found, _wave_of(gang, clique)
            yield PodFailure(FailureCause.PREFLIGHT_FAILED, gang, wave, why, pod, bad_nodes=nodes)
    if lost := initial_members.lost_member(gang):
        clique, index = lost
        message = f"The pod in slot {index} of {clique.key} was lost before its gang had started."
        why = Wait(Reason.MEMBER_LOST, message)
        yield PodFailure(FailureCause.LOST_AT_BARRIER, gang, _wave_of(gang, clique), why)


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


def _losses(gang: Gang, assessed: Mapping[str, Health]) -> Iterator[PodFailure]:
    """Compares the ranked pods with the stored members, which finds even an unseen loss."""
    slots = [(c, k, pod) for c in gang.cliques for k, pod in health.ranked(c).items()]
    # Only a slot's first pod counts as starting, or replacements would excuse each other for ever.
    slow = ((clique, index) for clique, index, pod in slots if pod and health.is_slow(pod))
    starting = any(str(index) not in (clique.spec.replacements or ()) for clique, index in slow)
    former = (
        (c, each) for c in gang.cliques for each in members.eligible(gang.spec, c.spec, c.former)
    )
    finished = {(c, k): pod for c, (k, pod) in former if pod.finished and not pod.deleting}
    for clique, index, pod in slots:
        state, ended = assessed.get(clique.key), finished.get((clique, index))
        known = (state.members or {}).get(str(index)) if state else None
        early = starting and not known
        if pod and (known == health.fingerprint(pod) or not (known or pod.exit_code)):
            continue
        if pod and (known or pod.uid).startswith(pod.uid):
            # Under RestartGang, members are recorded as soon as all have started.
            early |= gang.owner.spec.restarts_whole and not known
            cause = FailureCause.CONTAINER_RESTARTED
            what = f"A container of the pod {pod.name} restarted{quoted(pod.trouble)}."
        elif ended:
            cause, pod = FailureCause.LOST if ended.disrupted else FailureCause.EXITED, ended
            what = f"The pod {ended.name} has {ended.phase.lower()}{quoted(ended.trouble)}."
        elif known:
            cause, pod = FailureCause.LOST, None
            what = f"The pod in slot {index} of {clique.key} was lost."
        else:
            continue
        why = Wait(Reason.MEMBER_LOST, what)
        yield PodFailure(cause, gang, _wave_of(gang, clique), why, pod, while_starting=early)


def _late(gang: Gang, clique: Clique) -> Wait:
    message = _shortfall(clique, f"at the startupTimeout of {gang.owner.spec.startup_timeout}")
    remedy = "If it only needs longer, raise spec.template.startupTimeout."
    return Wait(Reason.STARTUP_TIMEOUT, f"{message} {remedy}")


def _shortfall(clique: Clique, when: str) -> str:
    troubled = next((pod for pod in clique.pods.values() if pod.trouble), None)
    cause = f" Pod {troubled.name} was not ready{quoted(troubled.trouble)}." if troubled else ""
    return f"{clique.key} had {clique.ready} of {clique.needed} pods ready {when}.{cause}"
