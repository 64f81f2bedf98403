"""Moves the changed cliques and groups of a set replica together, in their ratio.

At every moment each revision has either none of them, or at least minAvailable of each. So the
first and the last move take all of them at once, and the steps between keep the ratio.
"""

from collections.abc import Mapping

from gangop.planning.rollout.budgets import Budget, floor
from gangop.planning.rollout.rollout_units import Component


def surge(component: Component, budget: Budget) -> int:
    """Less than a minimum could not serve."""
    old = len(component.serving_old)
    return max(min(budget.surge, old), component.minimum) if budget.surge and old else 0


def is_an_outage(budgets: Mapping[Component, Budget]) -> bool:
    """Whether the old revision would stop serving before the new one could."""
    tight = (t.attainable < 2 * t.minimum and t.done < t.minimum for t in budgets if t.serving_old)
    return any(tight) and not any(budget.surge for budget in budgets.values())


def moves(budgets: Mapping[Component, Budget]) -> dict[Component, int]:
    """How many ready units each track gives up now."""
    old = {component: len(component.serving_old) for component in budgets if component.serving_old}
    if not old or not all(map(any, budgets.values())):
        return {}
    moved = {t: max(t.attainable - sum(u.outdated for u in t.core if not u.absent), 0) for t in old}
    spare = {
        component: component.ready
        - floor(component, down if extra else max(down, component.minimum))
        for component, (down, extra) in budgets.items()
    }

    def together(counts: dict[Component, int]) -> dict[Component, int]:
        return (
            counts if all(n <= max(spare[component], 0) for component, n in counts.items()) else {}
        )

    if any(component.done < component.minimum for component in old):
        first = {t: max(t.minimum - moved[t] - surge(t, budgets[t]), 0) for t in old}
        survives = all(old[component] - first[component] >= component.minimum for component in old)
        return together(first) if survives or not any(first.values()) else old
    if all(old[component] <= component.minimum for component in old):
        return together(old)
    steps = max(min(component.attainable // component.minimum for component in old), 1)

    def completed(component: Component) -> int:
        proven = sum(unit.ready and not unit.outdated for unit in component.core)
        return ((proven + 1) * steps - 1) // max(component.attainable, 1)

    step = min(map(completed, old)) + 1
    return {
        t: max(min(step * t.attainable // steps - moved[t], old[t] - t.minimum, spare[t]), 0)
        for t in old
    }
