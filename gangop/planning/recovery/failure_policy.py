"""The one place that decides what a failure costs: a new pod, a restart, or the end of the gang.

`detection.py` and `losses.py` find the failures, and `restarts.py` writes the answer down.
"""

from collections.abc import Sequence, Set
from datetime import datetime
from enum import Enum, auto
from functools import partial
from typing import NamedTuple

from gangop.api.podgang import Halt, PodGangSpec
from gangop.api.status import Reason
from gangop.planning.model import handovers
from gangop.planning.model.ranks import world_of
from gangop.planning.model.records import Exit, Pod
from gangop.planning.model.waits import Wait
from gangop.planning.model.workload import Clique, Gang, Replica
from gangop.planning.recovery import rules
from gangop.planning.recovery.rules import Match


class FailureCause(Enum):
    EXITED = auto()
    """The pod has ended, or one of its containers has failed for good."""
    REJECTED = auto()
    """The kubelet has refused to run the pod."""
    CONTAINER_RESTARTED = auto()
    LOST = auto()
    """The pod was deleted or evicted, or went with its node."""
    LOST_AT_BARRIER = auto()
    """The pod went while its peers still waited to be tested together with it."""
    PREFLIGHT_FAILED = auto()
    DEVICE_FAILED = auto()
    """A driver reported a failure, or left a binding condition unmet for too long."""
    NO_DEVICE = auto()
    """No device was allocated in time, as when a pool has run out."""
    START_TIMED_OUT = auto()
    """A wave has never been ready, and its startupTimeout has run out."""
    POD_TIMED_OUT = auto()
    """The same, for single pods in a clique that has been ready."""
    BELOW_MINIMUM = auto()
    """A clique that was once healthy has had too few ready pods for too long."""


_OF_ONE_POD = (
    FailureCause.EXITED,
    FailureCause.REJECTED,
    FailureCause.CONTAINER_RESTARTED,
    FailureCause.LOST,
)


class PodFailure(NamedTuple):
    cause: FailureCause
    gang: Gang
    cliques: Sequence[Clique]
    """The wave or the model replica in which it happened."""
    wait: Wait
    """The reason and the message to record."""
    pod: Pod | None = None
    """The pod at fault, where there is one and it still exists."""
    slots: Sequence[int] = ()
    """For POD_TIMED_OUT, the late pods of the one clique."""
    slot: tuple[Clique, int] | None = None
    """The clique and the index of the pod at fault, even if that has gone."""
    node: str | None = None
    exit: Exit | None = None
    match: Match | None = None
    disruption: str | None = None
    """Why the pod was taken away. That is no fault of the gang's, so it is not charged."""
    bad_nodes: Set[str] = frozenset()
    """Nodes that its slots give up, even if no others are free."""
    has_enough_peers: bool = False
    """For BELOW_MINIMUM, whether its group has minAvailable other replicas."""
    while_starting: bool = False
    """For a pod that has ended or restarted, whether some of its peers had yet to start."""
    can_rejoin: bool = False
    """For such a pod, whether its clique is under ReplacePod."""
    is_tied: bool = False
    """For such a pod, whether its model replica cannot restart without the rest of the gang."""
    is_stranded: bool = False
    """Whether the pod is still a member, on a node that is lost or on which it keeps crashing."""
    is_widespread: bool = False
    """Whether a rank on another node has failed in the same way."""
    is_in_doubt: bool = False
    """Whether a peer may yet turn out to have failed before it."""

    @property
    def exit_code(self) -> int | None:
        return self.exit.code if self.exit else None

    @property
    def failed_at(self) -> datetime | None:
        return self.exit.at if self.exit else None


class Action(Enum):
    WAIT = auto()
    """The pods are left as they are for a moment."""
    REPLACE = auto()
    """The failure is only recorded. An empty slot gets a new pod, and the other pods stay."""
    RESTART = auto()
    FAIL = auto()
    """The gang stops. `may_resume` says for how long, and `why_failed` words its status."""
    FAIL_APART = auto()
    """One group replica of the base gang stops, in a PodGang of its own, and the rest run on."""


class Scope(Enum):
    """Which pods a restart replaces."""

    PODS = auto()
    CLIQUES = auto()
    GANG = auto()
    SET_REPLICA = auto()


class Response(NamedTuple):
    action: Action
    gang: Gang
    """The gang that records the failure. For a whole set replica, that is its lead."""
    scope: Scope = Scope.GANG
    charged: bool = False
    """Whether the restart counts towards maxRestarts."""
    remark: str = ""
    """Why the failure costs this much. It is added to the failure's message."""
    reason: Reason | None = None
    """The reason to record, if it is not the failure's own."""
    is_excused: bool = False
    """Whether a rule matched, and was passed over for the sake of a rollout's old pods."""


def decide(failure: PodFailure, replica: Replica) -> Response:
    """`replica` is the set replica of the failure's gang."""
    gang, restart = failure.gang, partial(_restart, failure, replica)
    is_at_fault = not failure.disruption
    match failure.cause:
        case cause if cause in _OF_ONE_POD:
            return _after_a_loss(failure, replica)
        case FailureCause.POD_TIMED_OUT:
            return restart(Scope.PODS, charged=False)
        case FailureCause.NO_DEVICE:  # That is no fault of the gang's.
            return restart(Scope.CLIQUES, charged=False)
        case FailureCause.BELOW_MINIMUM if not failure.has_enough_peers:
            return restart(Scope.SET_REPLICA, is_at_fault)
        case FailureCause.BELOW_MINIMUM:
            # With no pod on a node, a restart would free nothing.
            bound = any(clique.scheduled for clique in failure.cliques)
            return restart(Scope.CLIQUES, is_at_fault) if bound else Response(Action.REPLACE, gang)
        case _:  # It failed before it had started, so its wave starts again.
            return restart(
                Scope.CLIQUES, is_at_fault and not _is_on_trial(replica, failure.cliques)
            )


def _after_a_loss(failure: PodFailure, replica: Replica) -> Response:
    """`onMemberLoss` says which pods restart, and a rule says what that costs."""
    gang, match = failure.gang, failure.match
    if failure.is_in_doubt:
        return Response(Action.WAIT, gang)
    on_trial = _is_on_trial(replica, failure.cliques)
    is_free = failure.disruption or failure.cause == FailureCause.REJECTED
    action = "Ignore" if on_trial else match.rule.action if match else None
    remark = f"It matches {match.path}." if match and not on_trial else ""
    if action == "Fail":
        return Response(Action.FAIL, gang, remark=remark, reason=Reason.FAILED_BY_RULE)
    # Ranks may time out and exit while a peer still pulls its image. That is no fault.
    if failure.can_rejoin or (failure.while_starting and action != "Restart"):
        if action != "Restart" and not failure.is_stranded:
            return Response(
                Action.REPLACE, gang, remark=remark, is_excused=on_trial and bool(match)
            )
        return _restart(failure, replica, Scope.PODS, action == "Restart")._replace(remark=remark)
    scope = Scope.GANG if failure.is_tied and not on_trial else Scope.CLIQUES
    response = _restart(failure, replica, scope, action == "Restart" if action else not is_free)
    return response._replace(remark=f"Its ranks cannot rejoin. {remark}".rstrip())


def is_failed_by_rule(spec: PodGangSpec) -> bool:
    last = spec.last_failure
    return spec.halt == Halt.FAILED and last is not None and last.reason == Reason.FAILED_BY_RULE


def may_resume(gang: Gang) -> bool:
    """Whether a gang that has failed may try again, as after a change of the rules or the limit."""
    if (last := gang.spec.last_failure) and is_failed_by_rule(gang.spec):
        spec = gang.owner.spec
        return not spec.completion and last.rules != rules.digest(spec.recovery)
    if last and last.reason == Reason.EVICTED_BY_KUEUE:
        return bool(gang.owner.spec.suspend)
    return _has_restarts_left(gang, gang.cliques)


def why_failed(gang: Gang) -> Wait:
    last, is_by_rule = gang.spec.last_failure, is_failed_by_rule(gang.spec)
    way_out = "change that rule" if is_by_rule else "raise spec.template.recovery.maxRestarts"
    remedy = f"Correct the template, or {way_out}."
    is_deactivated = last is not None and last.reason == Reason.EVICTED_BY_KUEUE
    if is_deactivated:
        remedy = "To queue it again, set spec.suspend and then unset it."
    if gang.owner.parsed and gang.owner.parsed.spec.completion:
        remedy = "Create the set again to run it anew."
    if last and (is_by_rule or is_deactivated):
        return Wait(Reason(last.reason), f"{last.message} {remedy}")
    used = _spent(gang, gang.cliques)
    spent = (
        f"It has used up its {used} restart{'s' * (used > 1)}." if used else "It may not restart."
    )
    return Wait(Reason.RESTARTS_EXHAUSTED, f"{last and last.message} {spent} {remedy}")


def _restart(failure: PodFailure, replica: Replica, scope: Scope, charged: bool = True) -> Response:
    gang = replica.lead if scope == Scope.SET_REPLICA else failure.gang
    cliques = failure.cliques if scope in (Scope.PODS, Scope.CLIQUES) else gang.cliques
    if not charged or _has_restarts_left(gang, cliques):
        return Response(Action.RESTART, gang, scope, charged)
    (group, _), *others = {world_of(clique.spec) for clique in cliques}
    alone = not (others or scope == Scope.SET_REPLICA or gang.owner.spec.completion)
    apart = alone and not gang.spec.base_gang and replica.can_lose(group)
    return Response(Action.FAIL_APART if apart else Action.FAIL, gang, scope, charged)


def shares_its_gang(gang: Gang, cliques: Sequence[Clique]) -> bool:
    """Whether these are of one model replica, and the gang has others."""
    own = {world_of(clique.spec) for clique in cliques}
    return len(own) == 1 and any(c.replicas and world_of(c) not in own for c in gang.spec.cliques)


def _spent(gang: Gang, cliques: Sequence[Clique]) -> int:
    """The restarts that these cliques have had. Those of another model replica do not count."""
    own = {world_of(clique): clique.restarts for clique in gang.spec.cliques if clique.restarts}
    together = max((gang.spec.restarts or 0) - sum(own.values()), 0)
    return together + max((own.get(world_of(clique.spec), 0) for clique in cliques), default=0)


def _has_restarts_left(gang: Gang, cliques: Sequence[Clique]) -> bool:
    most = gang.owner.spec.recovery.max_restarts
    return most is None or _spent(gang, cliques) < most


def _is_on_trial(replica: Replica, cliques: Sequence[Clique]) -> bool:
    """Whether these are a rollout's new pods, beside old ones that still run.

    A bad revision must neither restart those, nor use up their restarts.
    """
    others = (c for gang in replica.gangs for c in gang.cliques if c not in cliques)
    return any(map(handovers.rolling, cliques)) and any(clique.released for clique in others)
