"""Writes the restart that a failure costs into its gang's spec."""

from collections.abc import Sequence
from datetime import datetime

from gangop.api.podgang import Cause, Halt
from gangop.planning.model import handovers
from gangop.planning.model.ranks import world_of
from gangop.planning.model.workload import Clique, Gang
from gangop.planning.recovery import evidence
from gangop.planning.recovery.failure_policy import (
    Action,
    PodFailure,
    Response,
    Scope,
    shares_its_gang,
)


def apply(failure: PodFailure, response: Response, now: datetime) -> Gang:
    gang = evidence.recorded(failure, response, now).amended(setback=None)
    if response.action == Action.FAIL:
        return gang.amended(halt=Halt.FAILED)
    if response.action == Action.FAIL_APART:
        return _amend_model_replica(gang, failure.cliques[0], failed=True)
    if response.charged:
        gang = gang.amended(restarts=(gang.spec.restarts or 0) + 1)
    if response.charged and response.scope in (Scope.PODS, Scope.CLIQUES):
        gang = _charged_to(gang, failure.cliques)
    if response.scope in (Scope.GANG, Scope.SET_REPLICA):
        whole_replica = response.scope == Scope.SET_REPLICA
        return handovers.restart(gang, Cause.RESTART, now, whole_replica, failure.bad_nodes)
    taken: dict[Clique, Sequence[int] | None] = dict.fromkeys(failure.cliques)
    if response.scope == Scope.PODS and failure.slot:
        taken = {failure.slot[0]: [failure.slot[1]]}
    elif response.scope == Scope.PODS:
        taken = dict.fromkeys(failure.cliques, failure.slots)
    return handovers.renew(gang, taken, Cause.RESTART, now, failure.bad_nodes)


def refunded(gang: Gang, clique: str | None) -> Gang:
    """The gang without the restart that a failure in the clique with that key has cost."""
    gang = gang.amended(restarts=max((gang.spec.restarts or 0) - 1, 0) or None)
    own = next((each for each in gang.cliques if each.key == clique and each.spec.restarts), None)
    return (
        _amend_model_replica(gang, own, restarts=(own.spec.restarts or 0) - 1 or None)
        if own
        else gang
    )


def forgiven(gang: Gang) -> Gang:
    """The gang with all its restarts back, as for a new template."""
    cliques = [clique.model_copy(update={"restarts": None}) for clique in gang.spec.cliques]
    return gang.amended(restarts=None, cliques=cliques)


def _charged_to(gang: Gang, cliques: Sequence[Clique]) -> Gang:
    """One model replica's restarts must not use up those of the others in its gang."""
    if not shares_its_gang(gang, cliques) or gang.owner.spec.completion:
        return gang
    count = max(clique.spec.restarts or 0 for clique in cliques)
    return _amend_model_replica(gang, cliques[0], restarts=count + 1)


def _amend_model_replica(gang: Gang, member: Clique, **changes: object) -> Gang:
    for clique in (c for c in gang.cliques if world_of(c.spec) == world_of(member.spec)):
        gang = handovers.amend_clique(gang, clique, **changes)
    return gang
