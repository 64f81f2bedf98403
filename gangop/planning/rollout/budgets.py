"""How many ready units may be taken away. A rollout and a scale-in draw on the same budget."""

from typing import NamedTuple

from gangop.planning.rollout.rollout_units import Component


# Component, in rollout_units.py, explains `core`, `extras`, `attainable` and `serving_old`.
class Budget(NamedTuple):
    """A component's maxUnavailable and maxSurge, in units."""

    down: int
    surge: int
    in_place: bool = False
    """Whether units go without waiting for the surge, as that has found no nodes."""


def floor(component: Component, down: int) -> int:
    """How many units have to stay ready."""
    return max(component.minimum, component.attainable - down)


def to_stand_in_for(component: Component) -> int:
    """The old units that are ready, and unready ones for which a new extra has been started.

    One that has lost its nodes does not count, as the extra may hold the only others.
    """
    old = sum(unit.outdated and unit.is_bound for unit in component.core)
    started = sum(unit.is_new for unit in component.extras)
    return max(len(component.serving_old), min(started, old))


def surge(component: Component, budget: Budget) -> int:
    """There is none while the minimum is short of an old unit, which needs the nodes more."""
    is_short = component.ready < component.minimum
    if is_short and any(unit.outdated and unit.absent for unit in component.core):
        return 0
    return min(budget.surge, to_stand_in_for(component))


def shed(component: Component, budget: Budget | None, kept: int) -> None:
    """Drops the extras beyond `kept` that can be spared. There is a budget in a rollout only."""
    least = floor(component, budget.down) if budget else component.minimum
    # A unit that lacks capacity is not waited for, as an extra may hold the capacity that it needs.
    spare = component.ready - min(least, component.attainable)
    # An old unit is worth mending for as long as the new revision has shown nothing better.
    unproven = not component.done and any(unit.moving for unit in component.core)
    while len(component.extras) > kept:
        last = component.extras[-1]
        if spare <= 0 and (last.ready or (spare < 0 and unproven and last.outdated)):
            break
        spare -= component.extras.pop().ready


def allowance(component: Component, budget: Budget) -> int:
    """How many ready units may go now."""
    if component.attainable > component.minimum or (budget.surge and not budget.in_place):
        return max(component.ready - floor(component, budget.down), 0)
    # With nothing above the minimum and no surge, one unit goes at a time, once all are ready.
    whole = sum(unit.ready for unit in component.core) >= component.minimum
    return int(whole and budget.down > 0)
