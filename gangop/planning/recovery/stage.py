"""Restarts what has lost a rank, stayed below its minimum, or failed to start in time."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from gangop.api.status import Reason
from gangop.api.units import parse_duration
from gangop.planning.devices import initial_members, preflight
from gangop.planning.model import compute_domains, handovers, members
from gangop.planning.model.actions import Delete, Plan, Wait
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.model.workload import Clique, Gang, Replica, Workload
from gangop.planning.recovery import failure_policy, health
from gangop.planning.rollout.rollout_units import Parts
from gangop.planning.status.waits import quoted

_BREACH = Reason.MIN_AVAILABLE_BREACHED


class Recovery:
    """Of one set that is accepted."""

    def __init__(self, snapshot: Snapshot, workload: Workload, plan: Plan, now: datetime) -> None:
        assert workload.record.parsed
        self._snapshot, self._workload, self._plan, self._now = snapshot, workload, plan, now
        self._spec = workload.record.parsed.spec
        self._delay = parse_duration(self._spec.template.termination_delay)
        self._startup = parse_duration(self._spec.startup_timeout)

    def run(self) -> None:
        for replica in self._workload.replicas:
            gangs = [] if replica.frozen else replica.gangs
            for gang in gangs:
                gang.health = health.assess(gang, self._now)
            for gang in gangs:
                if gang.is_steady and not gang.spec.halt:
                    self._restart_on_failed_preflight(replica, gang)
                if gang.is_steady and not gang.spec.halt:
                    self._restart_on_loss(replica, gang)
            if any(
                e.starting_since or e.breached_since
                for g in gangs
                for e in (g.health or {}).values()
            ):
                self._terminate(replica)
            for gang in gangs:
                if gang.is_steady and not gang.spec.halt:
                    self._retry_start(replica, gang)
        self._plan.writes += self._force_deletions()

    def _restart_on_failed_preflight(self, replica: Replica, gang: Gang) -> None:
        if found := next(_failed_preflights(gang), None):
            clique, why, nodes = found
            wave = _wave_of(gang, clique)
            charged = not failure_policy.is_on_trial(replica, wave)
            part = dict.fromkeys(wave)
            failure_policy.fail(gang, why, self._now, part=part, bad_nodes=nodes, charged=charged)

    def _restart_on_loss(self, replica: Replica, gang: Gang) -> None:
        if not (self._spec.restarts_whole and (loss := next(_losses(gang), None))):
            return
        clique, what = loss
        why = Wait(Reason.MEMBER_LOST, f"{what}, and the gang's ranks cannot rejoin.")
        if failure_policy.is_on_trial(replica, wave := _wave_of(gang, clique)):
            failure_policy.fail(gang, why, self._now, part=dict.fromkeys(wave), charged=False)
        else:
            failure_policy.fail(gang, why, self._now)

    def _terminate(self, replica: Replica) -> None:
        """A group replica goes alone if its group can do without it. Otherwise all goes."""
        if not replica.gangs[0].is_steady or replica.gangs[0].spec.halt:
            return
        expired = {
            world: why for world, parts in replica.worlds.items() if (why := self._breach(parts))
        }
        for group in self._spec.template.groups:
            own = {w: parts for w, parts in replica.worlds.items() if w[0] == group.name}
            others = sum(world not in expired and _holds_up(own[world]) for world in own)
            for world in own.keys() & expired.keys() if others >= group.min_available else ():
                why, gang = expired.pop(world), own[world][0][0]
                cliques = [clique for _, clique in own[world]]
                if gang.is_steady and any(clique.scheduled for clique in cliques):
                    bad = self._bad_nodes(gang, cliques) if why.reason != _BREACH else set()
                    failure_policy.fail(
                        gang, why, self._now, part=dict.fromkeys(cliques), bad_nodes=bad
                    )
        for world, why in expired.items():
            gang, cliques = replica.worlds[world][0][0], [c for _, c in replica.worlds[world]]
            bad = self._bad_nodes(gang, cliques) if why.reason != _BREACH else set()
            if replica.gangs[0].is_steady:
                failure_policy.fail(
                    replica.gangs[0], why, self._now, whole_replica=True, bad_nodes=bad
                )
            return

    def _breach(self, parts: Parts) -> Wait | None:
        """A clock that has run out, on something that was once healthy."""
        for gang, clique in parts:
            state = gang.health_of(clique)
            if state and state.breached_since:
                if self._plan.has_passed(state.breached_since + self._delay, self._now):
                    limit = f"the terminationDelay of {self._spec.template.termination_delay}"
                    return Wait(_BREACH, _shortfall(clique, f"for {limit}"))
            elif state and state.proven_pods and state.starting_since:
                deadline = state.starting_since + max(self._startup, self._delay)
                if self._plan.has_passed(deadline, self._now):
                    return self._late(clique)
        return None

    def _retry_start(self, replica: Replica, gang: Gang) -> None:
        for clique in gang.cliques:
            state = gang.health_of(clique)
            if state and (since := state.lagging_since):
                laggards = health.laggards(clique).items()
                if late := [
                    k for k, p in laggards if self._is_late(max(since, p.bound_at or since))
                ]:
                    nodes = {clique.pods[index].node or "" for index in late}
                    why, part = self._late(clique), {clique: late}
                    failure_policy.fail(
                        gang, why, self._now, part=part, bad_nodes=nodes, charged=False
                    )
                    return
            elif state and not state.proven_pods and self._is_late(state.starting_since):
                wave = _wave_of(gang, clique)
                short = [each for each in wave if not each.minimum_ready]
                first = min(short, key=lambda c: all(pod.barred for pod in c.pods.values()))
                failure_policy.fail(
                    gang,
                    self._late(first),
                    self._now,
                    part=dict.fromkeys(wave),
                    bad_nodes=self._bad_nodes(gang, short),
                    charged=not failure_policy.is_on_trial(replica, wave),
                )
                return

    def _is_late(self, since: datetime | None) -> bool:
        return since is not None and self._plan.has_passed(since + self._startup, self._now)

    def _late(self, clique: Clique) -> Wait:
        limit = f"at the startupTimeout of {self._spec.startup_timeout}"
        remedy = " If it only needs longer, raise spec.template.startupTimeout."
        return Wait(Reason.STARTUP_TIMEOUT, _shortfall(clique, limit) + remedy)

    def _bad_nodes(self, gang: Gang, cliques: Sequence[Clique]) -> set[str]:
        """The best suspects first: peers of a pod that never came up are unready too."""
        unready = [p for c in cliques for p in c.pods.values() if p.node and not p.ready]
        nodes = {pod.node for pod in unready if pod.node}
        domain_counts = compute_domains.counts(self._snapshot, gang.owner, gang.claim_templates)
        if template := compute_domains.blocker(self._snapshot, gang, domain_counts):
            domain = self._snapshot.domains[template]
            return nodes - (domain.ready or domain.joined)
        if gang.suspects:
            return gang.suspects
        own_fault = [pod for pod in unready if not pod.barred or pod.trouble]
        suspects = [pod for pod in own_fault if pod.phase == "Pending"]
        suspects = suspects or [pod for pod in own_fault if pod.trouble] or own_fault
        return {pod.node for pod in suspects if pod.node}

    def _force_deletions(self) -> Iterator[Delete]:
        if after := self._spec.recovery.force_delete_after:
            for pod in self._workload.observed.pods:
                due = pod.gone_by + parse_duration(after) if pod.gone_by else None
                if due and not pod.forced and self._plan.has_passed(due, self._now):
                    yield Delete(self._workload.record, "Pod", pod, grace=0)


def _holds_up(parts: Parts) -> bool:
    """Whether a group replica serves, is expected to, or still has time to."""
    return all(
        not gang.spec.halt
        and bool(not clique.needed or gang.health_of(clique) or handovers.rolling(clique))
        for gang, clique in parts
    )


def _wave_of(gang: Gang, clique: Clique) -> list[Clique]:
    return [each for each in gang.cliques if each.spec.wave and each.wave == clique.wave]


def _failed_preflights(gang: Gang) -> Iterator[tuple[Clique, Wait, set[str]]]:
    for clique in gang.cliques:
        former = members.eligible(gang.spec, clique.spec, clique.former)
        ended = [pod for _, pod in former if pod.finished and not (pod.deleting or pod.disrupted)]
        if found := preflight.failure(gang, clique, ended):
            yield clique, *found
    if lost := initial_members.lost_member(gang):
        message = (
            f"The pod in slot {lost[1]} of {lost[0].key} was lost before its gang had started."
        )
        yield lost[0], Wait(Reason.MEMBER_LOST, message), set()


def _losses(gang: Gang) -> Iterator[tuple[Clique, str]]:
    """Members are compared with the record, so a loss that no event showed is seen too."""
    slots = [(c, k, pod) for c in gang.cliques for k, pod in health.ranked(c).items()]
    # Only a first pod can be the slow one, or replacements would excuse each other for ever.
    patient = any(
        pod and health.is_slow(pod) and str(index) not in (clique.spec.replacements or ())
        for clique, index, pod in slots
    )
    for clique, index, pod in slots:
        state = gang.health_of(clique)
        known = (state.members or {}).get(str(index)) if state else None
        if pod and known in (None, health.fingerprint(pod)):
            continue
        own = [each for each in clique.former if each[0] == index] if pod is None or known else []
        former = (each for _, each in members.eligible(gang.spec, clique.spec, own))
        ended = next((each for each in former if each.finished and not each.deleting), None)
        if pod and known and known.startswith(pod.uid):
            yield clique, f"A container of the pod {pod.name} restarted{quoted(pod.trouble)}"
        elif ended and (known or not patient):
            yield clique, f"The pod {ended.name} has {ended.phase.lower()}{quoted(ended.trouble)}"
        elif known:
            yield clique, f"The pod in slot {index} of {clique.key} was lost"


def _shortfall(clique: Clique, when: str) -> str:
    troubled = next((pod for pod in clique.pods.values() if pod.trouble), None)
    cause = f" Pod {troubled.name} was not ready{quoted(troubled.trouble)}." if troubled else ""
    return f"{clique.key} had {clique.ready} of {clique.needed} pods ready {when}.{cause}"
