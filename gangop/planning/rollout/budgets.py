"""The one budget for every ready unit that gangop takes away: for a rollout, or in a scale-in."""

from typing import NamedTuple

from gangop.planning.rollout.rollout_units import Component


class Budget(NamedTuple):
    down: int
    surge: int


def floor(component: Component, down: int) -> int:
    return max(component.minimum, component.attainable - down)


def surge(component: Component, budget: Budget) -> int:
    return min(budget.surge, len(component.serving_old))


def shed(component: Component, budget: Budget | None, kept: int) -> None:
    """Drops the extras beyond `kept` that can be spared. There is a budget in a rollout only."""
    # What has no room may be waiting for the very room that an extra holds.
    least = min(
        floor(component, budget.down) if budget else component.minimum, component.attainable
    )
    spare = component.ready - least
    while len(component.extras) > kept and (spare > 0 or not component.extras[-1].ready):
        spare -= component.extras.pop().ready


def allowance(component: Component, budget: Budget) -> int:
    """How many ready units may go now."""
    if component.attainable > component.minimum or budget.surge:
        return max(component.ready - floor(component, budget.down), 0)
    whole = sum(unit.ready for unit in component.core) >= component.minimum
    return int(whole and budget.down > 0)
