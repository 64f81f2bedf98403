"""Whether a broken unit of an old revision may be given the new one.

Units that are broken when a rollout begins may, so that fixing forward works. One that breaks later
is mended from its own revision, until the new one has shown a ready unit.
"""

from collections.abc import Mapping, Sequence, Set

from gangop.planning.model.workload import Replica
from gangop.planning.rollout.rollout_units import Component, RolloutUnit

_SET = ""  # The member of the component whose units are set replicas.


class Trial:
    def __init__(
        self,
        components: Mapping[Replica, Sequence[Component]],
        replicas: Mapping[Replica, RolloutUnit],
        changed: Set[str],
        has_repaired: bool,
        is_running: bool,
    ) -> None:
        units = [(c.member, unit) for own in components.values() for c in own for unit in c.units]
        self.has_begun = has_repaired
        # A restore loses the status, but new pods beside old ones show that a clique or group has
        # begun. They say nothing of the others, whose template may just have been corrected.
        mixed = {member for member, unit in units if unit.outdated}
        self._midway = {m for m, u in units if m in mixed and u.is_new and _has_bound_pods(u)}
        whole = (clique.spec for u in replicas.values() if u.outdated for _, clique in u.parts)
        if any((each.group or each.name) in self._midway for each in whole):
            self._midway.add(_SET)
        units += ((_SET, unit) for replica, unit in replicas.items() if replica.gangs)
        self._proven = {member for member, unit in units if unit.is_new and unit.ready}
        self.is_running = is_running
        self.is_in_doubt = bool(has_repaired or self._midway) and not changed <= self._proven

    def is_proven(self, component: Component) -> bool:
        return component.member in self._proven

    def may_repair(self, component: Component) -> bool:
        has_begun = self.has_begun or component.member in self._midway
        return self.is_running and (not has_begun or self.is_proven(component))


def _has_bound_pods(unit: RolloutUnit) -> bool:
    if unit.slot is None:
        return any(clique.scheduled for _, clique in unit.parts)
    return bool((pod := unit.parts[0][1].pods.get(unit.slot)) and pod.node)
