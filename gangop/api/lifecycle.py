"""Parts of the PodCliqueSet spec for a set's later life: rollouts, recovery, drains, completion.

New fields have no default in the CRD. The server would show it to an operator that has yet to be
upgraded, which refuses fields that it does not know.
"""

import re
from typing import Annotated, Any, Literal

from pydantic import Field, PlainValidator, WithJsonSchema

from gangop.api.schema import Count, Name, ShortName, UserModel, checked, immutable, rule
from gangop.api.units import Duration

OnMemberLoss = Literal["ReplacePod", "RestartGang"]

_PERCENT = "^(100|[1-9]?[0-9])%$"
_AMOUNT_REMEDY = "must be a whole number from 0, or a percentage from 0% to 100%"
_NO_BUDGET = "maxUnavailable and maxSurge are both 0, so nothing could be replaced: raise one"


def _valid_amount(value: object) -> object:
    if (type(value) is int and value >= 0) or re.fullmatch(_PERCENT, str(value)):
        return value
    raise ValueError(_AMOUNT_REMEDY)


Amount = Annotated[
    Any,
    PlainValidator(_valid_amount),
    WithJsonSchema(
        {
            "x-kubernetes-int-or-string": True,
            "maxLength": 8,
            "x-kubernetes-validations": [
                rule(f"type(self) == int ? self >= 0 : self.matches('{_PERCENT}')", _AMOUNT_REMEDY)
            ],
        }
    ),
]


def _as_count(amount: int | str, total: int, *, up: bool) -> int:
    """A number as it is, or a percentage of `total` rounded up or down."""
    return amount if isinstance(amount, int) else (int(amount[:-1]) * total + 99 * up) // 100


class UpdateStrategy(UserModel):
    model_config = checked(
        rule(
            """!has(self.maxUnavailable)
            || !(self.maxUnavailable == 0 || self.maxUnavailable == '0%')
            || (has(self.maxSurge) && self.maxSurge != 0 && self.maxSurge != '0%')""",
            _NO_BUDGET,
            field="maxUnavailable",
        )
    )

    type: Literal["RollingRecreate", "OnDelete", "Coherent"] = "RollingRecreate"
    """RollingRecreate replaces each clique and group on its own. Coherent moves them together, in
    their ratio. OnDelete gives a changed template to new pods only."""
    max_unavailable: Amount | None = None
    """How many units of a clique or group may be down at once, as a number or a percentage.
    Defaults to 1."""
    max_surge: Amount | None = None
    """How many extra units a clique or group may have, as a number or a percentage. Defaults
    to 0. With neither set, a service that has no copy to spare gets 1, if that fits on free
    nodes."""
    partition: Count | None = None
    """How many units of each clique and group keep their revision, counted from the lowest index
    through all set replicas. Defaults to 0."""
    min_ready_seconds: Count | None = None
    """For how long a new pod must have been ready before the rollout counts it. Defaults to 0."""
    paused: bool | None = None
    """Holds the rollout where it is. Edits to the pods' template wait until it is unset."""
    progress_deadline: Duration | None = None
    """How long a rollout may make no progress before it is reported as stalled. Defaults to
    the startupTimeout."""
    rollback_to: Name | None = None
    """A ControllerRevision of this set, whose pods stand in for the template's while it is set."""
    revision_history_limit: Annotated[Count, Field(le=100)] | None = None
    """How many revisions to keep that are no longer in use. Defaults to 10."""

    @property
    def has_no_budget(self) -> bool:
        """Whether the surge is left to gangop."""
        unset = self.max_unavailable is None and self.max_surge is None
        return unset and self.type == "RollingRecreate"

    def budget(self, replicas: int) -> tuple[int, int]:
        """The units that may be down, and the extra ones. Never both 0."""
        down = 1 if self.max_unavailable is None else self.max_unavailable
        surge = _as_count(self.max_surge or 0, replicas, up=True)
        return max(_as_count(down, replicas, up=False), not surge), surge


_Names = Annotated[list[ShortName], Field(min_length=1, max_length=64)]
_ExitCode = Annotated[int, Field(ge=1, le=255)]


class FailureRule(UserModel):
    action: Literal["Fail", "Restart", "Ignore"]
    """Fail ends the set. Restart counts towards maxRestarts, and Ignore restarts for free."""
    exit_codes: Annotated[list[_ExitCode], Field(min_length=1, max_length=255)] | None = None
    """It matches only a container that has exited with one of these."""
    containers: _Names | None = None
    """It matches only these containers."""
    cliques: _Names | None = None
    """It matches only the pods of these cliques."""
    pod_conditions: Annotated[list[Name], Field(min_length=1, max_length=20)] | None = None
    """It matches only a pod on which one of these conditions is true, such as DisruptionTarget."""

    def covers(self, clique: str, container: str | None, exit_code: int | None) -> bool:
        pairs = (self.cliques, clique), (self.containers, container), (self.exit_codes, exit_code)
        return all(allowed is None or value in allowed for allowed, value in pairs)


class Recovery(UserModel):
    on_member_loss: OnMemberLoss | None = None
    """RestartGang restarts a model replica as soon as one of its ranked pods is lost, or a
    container of one restarts. Defaults to ReplacePod, or to RestartGang in a set that has
    spec.completion, where it restarts the whole gang."""
    max_restarts: Count | None = None
    """How often a model replica may restart before it is Failed. By default there is no limit."""
    rules: Annotated[list[FailureRule], Field(max_length=20)] | None = None
    """What a pod's failure costs. The first rule that matches counts."""
    node_lost_after: Duration | None = None
    """How long a node is NotReady before its pods count as lost. By default gangop waits for
    Kubernetes to evict them."""
    spares: Annotated[Count, Field(le=100)] | None = None
    """How many more nodes each running gang holds, to take the place of lost ones. Defaults
    to 0."""
    keep_failed_gang: bool | None = None
    """Leaves all the pods of a Failed gang for debugging. By default only ended pods stay."""
    termination_wait: Duration | None = None
    """How long past its grace period a terminating pod delays the next attempt. Defaults to 1m."""
    force_delete_after: Duration | None = None
    """How long past its grace period a terminating pod is force deleted. By default, never."""


class DisruptionBudget(UserModel):
    on_drain: Literal["Block", "MoveGang"] = "Block"
    """What happens when a gang's minimum is on a cordoned node. With Block, a drain waits. With
    MoveGang, gangop restarts the model replica on other nodes, once it holds those."""


class Completion(UserModel):
    model_config = checked(immutable("cliques"))

    cliques: _Names | None = None
    """The set succeeds when these have finished. Defaults to every clique whose restartPolicy is
    Never or OnFailure. Immutable."""
    containers: _Names | None = None
    """A pod that has any of these has finished once they have exited with 0, and its other
    containers are then stopped. By default all of a pod's containers must exit."""
    deadline: Duration | None = None
    """The set fails this long after its first gang was released. Suspension resets the clock."""
    cleanup_after: Duration | None = None
    """The set is deleted this long after it has succeeded or failed. By default it stays."""
