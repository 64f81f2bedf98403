"""Finds the first of `recovery.rules` that matches a pod."""

from collections.abc import Sequence
from typing import NamedTuple

from gangop.api import names
from gangop.api.lifecycle import FailureRule, Recovery
from gangop.planning.model import owned
from gangop.planning.model.records import Exit, Pod

_OWN_CONTAINERS = names.BARRIER, names.DEVICE_BARRIER, names.PREFLIGHT


class Match(NamedTuple):
    position: int
    rule: FailureRule
    exit: Exit | None

    @property
    def path(self) -> str:
        return f"spec.template.recovery.rules[{self.position}]"


def first(
    recovery: Recovery, pod: Pod, exits: Sequence[Exit], *, is_disrupted: bool, is_early: bool
) -> Match | None:
    """A disruption meets only rules on pod conditions, as its exit codes are not the program's.

    An early exit may be a timeout on a slow peer, so it meets only rules that name its code.
    """
    assert pod.slot
    theirs = [each for each in exits if each.container not in _OWN_CONTAINERS]
    for position, rule in enumerate(recovery.rules or ()):
        if (is_disrupted and not rule.pod_conditions) or (is_early and not rule.exit_codes):
            continue
        if rule.pod_conditions and pod.conditions.isdisjoint(rule.pod_conditions):
            continue
        for each in theirs or (None,):
            container, code = (each.container, each.code) if each else (None, None)
            if rule.covers(pod.slot.clique, container, code):
                return Match(position, rule, each)
    return None


def digest(recovery: Recovery) -> str:
    return owned.digest([rule.to_json() for rule in recovery.rules or ()])
