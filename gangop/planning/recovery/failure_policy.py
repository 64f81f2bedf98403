"""The one place that decides what a failure costs: a new pod, a restart, or the end of the gang.

`detection.py` finds the failures, and `restarts.py` writes the answer into the gang's spec.
"""

from collections.abc import Sequence, Set
from enum import Enum, auto
from typing import NamedTuple

from gangop.api.status import Reason
from gangop.planning.model import handovers
from gangop.planning.model.records import Pod
from gangop.planning.model.waits import Wait
from gangop.planning.model.workload import Clique, Gang, Replica


class FailureCause(Enum):
    EXITED = auto()
    """The pod has ended."""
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


class PodFailure(NamedTuple):
    cause: FailureCause
    gang: Gang
    cliques: Sequence[Clique]
    """The wave or the group replica in which it happened."""
    wait: Wait
    """The reason and the message to record."""
    pod: Pod | None = None
    """The pod at fault, where there is one and it still exists."""
    slots: Sequence[int] = ()
    """For POD_TIMED_OUT, the late pods of the one clique."""
    bad_nodes: Set[str] = frozenset()
    has_enough_peers: bool = False
    """For BELOW_MINIMUM, whether its group has minAvailable other replicas."""
    while_starting: bool = False
    """For a pod that has ended or restarted, whether some of its peers had yet to start."""

    @property
    def exit_code(self) -> int | None:
        return self.pod.exit_code if self.pod else None


class Action(Enum):
    REPLACE = auto()
    """Nothing is recorded. An empty slot gets a new pod, and the other pods stay."""
    RESTART = auto()
    FAIL = auto()
    """The gang stops. `may_resume` says for how long, and `why_failed` words its status."""


class Scope(Enum):
    """Which pods a restart replaces."""

    PODS = auto()
    CLIQUES = auto()
    GANG = auto()
    SET_REPLICA = auto()


class Response(NamedTuple):
    action: Action
    gang: Gang
    """The gang that records the failure. For a whole set replica, that is the base gang."""
    scope: Scope = Scope.GANG
    charged: bool = False
    """Whether the restart counts towards maxRestarts."""
    remark: str = ""
    """Why the failure costs this much. It is added to the failure's message."""


def decide(failure: PodFailure, replica: Replica) -> Response:
    """`replica` is the set replica of the failure's gang."""
    gang = failure.gang
    match failure.cause:
        case FailureCause.EXITED | FailureCause.CONTAINER_RESTARTED | FailureCause.LOST:
            # Ranks may time out and exit while a peer still pulls its image. That is no fault.
            if failure.while_starting or not gang.owner.spec.restarts_whole:
                return Response(Action.REPLACE, gang)
            on_trial = _is_on_trial(replica, failure.cliques)
            response = _restart(gang, Scope.CLIQUES if on_trial else Scope.GANG, not on_trial)
            return response._replace(remark="The gang's ranks cannot rejoin.")
        case FailureCause.POD_TIMED_OUT:
            return _restart(gang, Scope.PODS, charged=False)
        case FailureCause.NO_DEVICE:  # That is no fault of the gang's.
            return _restart(gang, Scope.CLIQUES, charged=False)
        case FailureCause.BELOW_MINIMUM if not failure.has_enough_peers:
            return _restart(replica.gangs[0], Scope.SET_REPLICA)
        case FailureCause.BELOW_MINIMUM:
            # With no pod on a node, a restart would free nothing.
            bound = any(clique.scheduled for clique in failure.cliques)
            return _restart(gang, Scope.CLIQUES) if bound else Response(Action.REPLACE, gang)
        case _:  # It failed before it had started, so its wave starts again.
            return _restart(gang, Scope.CLIQUES, charged=not _is_on_trial(replica, failure.cliques))


def may_resume(gang: Gang) -> bool:
    """Whether a gang that has failed may try again, as it may once maxRestarts is raised."""
    return _has_restarts_left(gang)


def why_failed(gang: Gang) -> Wait:
    remedy = "Correct the template, or raise spec.template.recovery.maxRestarts."
    if gang.owner.parsed and gang.owner.parsed.spec.completion:
        remedy = "Create the set again to run it anew."
    last, spent = gang.spec.last_failure, f"It has used up its {gang.spec.restarts or 0} restarts."
    return Wait(Reason.RESTARTS_EXHAUSTED, f"{last and last.message} {spent} {remedy}")


def _restart(gang: Gang, scope: Scope, charged: bool = True) -> Response:
    action = Action.FAIL if charged and not _has_restarts_left(gang) else Action.RESTART
    return Response(action, gang, scope, charged)


def _has_restarts_left(gang: Gang) -> bool:
    most = gang.owner.spec.recovery.max_restarts
    return most is None or (gang.spec.restarts or 0) < most


def _is_on_trial(replica: Replica, cliques: Sequence[Clique]) -> bool:
    """Whether these are a rollout's new pods, beside old ones that still run.

    A bad revision must neither restart those, nor use up their restarts.
    """
    others = (c for gang in replica.gangs for c in gang.cliques if c not in cliques)
    return any(map(handovers.rolling, cliques)) and any(clique.released for clique in others)
