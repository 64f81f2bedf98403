"""Moves the changed cliques and groups of a set replica together, in their ratio.

At every moment each revision has either none of them, or at least minAvailable of each. So the
first and the last move take all of them at once, and the steps between keep the ratio.
"""

from collections.abc import Mapping

from gangop.planning.rollout.budgets import Budget, floor, to_stand_in_for
from gangop.planning.rollout.rollout_units import Component


def surge(component: Component, budget: Budget) -> int:
    """How many units to add. It is at least minAvailable, as fewer new ones could not serve."""
    old = to_stand_in_for(component)
    return max(min(budget.surge, old), component.minimum) if budget.surge and old else 0


def is_an_outage(budgets: Mapping[Component, Budget]) -> bool:
    """Whether the old revision would stop serving before the new one could."""
    tight = (c.attainable < 2 * c.minimum and c.done < c.minimum for c in budgets if c.serving_old)
    return any(tight) and not any(budget.surge for budget in budgets.values())


def moves(budgets: Mapping[Component, Budget]) -> dict[Component, int]:
    """How many ready units each component gives up in this pass."""
    old = {component: len(component.serving_old) for component in budgets if component.serving_old}
    if not old or not all(map(any, budgets.values())):
        return {}
    moved = {
        c: max(c.attainable - sum(not u.is_new for u in c.core if not u.absent), 0) for c in old
    }
    # Without surge a whole minimum has to go at once, whatever maxUnavailable says.
    down = {c: b.down if b.surge else max(b.down, c.minimum) for c, b in budgets.items()}
    spare = {c: c.ready - floor(c, down[c]) for c in budgets}

    def together(counts: dict[Component, int]) -> dict[Component, int]:
        return counts if all(n <= max(spare[c], 0) for c, n in counts.items()) else {}

    # The first move brings up a minimum of each. If the old ones left could not serve, all go.
    if any(component.done < component.minimum for component in old):
        first = {c: max(c.minimum - moved[c] - surge(c, budgets[c]), 0) for c in old}
        survives = all(old[c] - first[c] >= c.minimum for c in old)
        return together(first) if survives or not any(first.values()) else old
    # The last move takes the old minimum of each.
    if all(old[component] <= component.minimum for component in old):
        return together(old)
    # In between, all go at most one step beyond the component that has completed the fewest.
    steps = max(min(component.attainable // component.minimum for component in old), 1)

    def completed(component: Component) -> int:
        proven = sum(unit.ready and unit.is_new for unit in component.core)
        return ((proven + 1) * steps - 1) // max(component.attainable, 1)

    step = min(map(completed, old)) + 1
    due = {c: step * c.attainable // steps - moved[c] for c in old}
    return {c: max(min(due[c], old[c] - c.minimum, spare[c]), 0) for c in old}
