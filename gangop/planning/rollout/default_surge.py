"""The surge of a set that states no budget.

A service that has no copy of a model to spare starts an extra one before the old one goes, so a bad
image takes nothing down. If the extra copy gets no free nodes, the model is replaced in place.
"""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta

from gangop.api.crds import GANG
from gangop.api.status import Reason
from gangop.placement import volume_needs
from gangop.placement.admission import NO_MOVE, Denial
from gangop.planning.model import volumes
from gangop.planning.model.records import CliqueSet
from gangop.planning.model.results import Clock
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.model.workload import Parts, Replica
from gangop.planning.rollout import rollout_units
from gangop.planning.rollout.budgets import Budget
from gangop.planning.rollout.history import History
from gangop.planning.rollout.rollout_units import Component
from gangop.planning.scheduling import preemption
from gangop.planning.spec import sharing

# Nodes that have just come free take the queue a moment to hand out.
WAIT_FOR_NODES = timedelta(seconds=10)


class DefaultSurge:
    def __init__(
        self, snapshot: Snapshot, owner: CliqueSet, history: History, clock: Clock
    ) -> None:
        self._snapshot, self._owner, self._clock = snapshot, owner, clock
        self._target = history.target
        self._stored = owner.status.rollout if owner.status.revision == history.name else None
        self.placed = set((self._stored and self._stored.surged) or ())
        """The cliques and groups, or the set, whose extra copy has had nodes in this rollout."""
        self.in_place_at: datetime | None = None

    def budget(self, component: Component, replicas: Sequence[Replica]) -> Budget | None:
        """None where it does not apply. `replicas` are those that hold the component's units."""
        spec = self._target.spec
        is_needed = spec.replicas == 1 and component.attainable <= component.minimum
        old = [part for unit in component.core if unit.outdated for part in unit.parts]
        if not (spec.update_strategy.has_no_budget and is_needed and old):
            return None
        if not (self._is_a_service(component, old) and self._can_be_copied(component, replicas[0])):
            return None
        extra = _extra_copy(component, replicas)
        units = component.extras if component.member else [rollout_units.whole(extra)]
        if extra and any(unit.is_bound for unit in units):
            self.placed.add(self._name(component))
        # A copy that has had nodes may have shown that the revision is bad, so the old one stays.
        in_place = self._name(component) not in self.placed and self._is_turned_away(extra)
        return Budget(down=1, surge=1, in_place=in_place)

    def in_turn(self, limits: Mapping[Component, Budget]) -> dict[Component, Budget]:
        """Lets models go in place only once no nodes are to be expected from the set's own pods."""
        if not any(budget.in_place for budget in limits.values()):
            return dict(limits)
        busy = (
            (budget.surge and not budget.in_place) or (c.extras and self._name(c) in self.placed)
            for c, budget in limits.items()
        )
        if not (any(busy) or self._has_leaving_pods()):
            stored = self._stored and self._stored.in_place_at
            self.in_place_at = stored or self._clock.now + WAIT_FOR_NODES
            if self._clock.has_passed(self.in_place_at):
                return dict(limits)
        return {each: budget._replace(in_place=False) for each, budget in limits.items()}

    def _name(self, component: Component) -> str:
        return component.member or self._owner.name

    def _is_a_service(self, component: Component, old: Parts) -> bool:
        """Only a probe shows that the extra copy serves.

        It also rules out a training run, of which two copies would write the same checkpoints.
        """
        standalone = self._target.spec.template.standalone_cliques
        if component.member and not component.grouped and component.wanted * len(standalone) > 1:
            return False  # The pod may be a rank, whose copy is of no use without the others.
        cliques = filter(None, (self._target.cliques.get(clique.spec.name) for _, clique in old))
        return any(clique.has_readiness_probe for clique in cliques)

    def _can_be_copied(self, component: Component, replica: Replica) -> bool:
        """Whether gangop places the new pods, and two copies of them can run side by side."""
        target, name = self._target, component.member
        if any(gang.backends or not gang.is_fitted for gang in replica.gangs):
            return False
        in_group = {each for each, group in target.group_of.items() if group.name == name}
        copied = (in_group or {name}) if name else target.cliques.keys()
        specs = (c.spec for gang in replica.gangs for c in gang.cliques if c.spec.name in copied)
        if any(any(sharing.of_pod("", target.spec.template, 0, each, 0)) for each in specs):
            return False
        return not any(map(self._needs_its_own, copied & target.cliques.keys()))

    def _needs_its_own(self, name: str) -> bool:
        """Whether the clique's pods have a disk or a device that a copy could not also have."""
        clique, latest = self._target.cliques[name], self._owner.parsed_cliques.get(name)
        if clique.template.gpu_share or (latest and latest.template.volume_claim_templates):
            return True
        spec = clique.template.spec.pod_spec
        if any(each.get("resourceClaimName") for each in spec.get("resourceClaims") or ()):
            return True
        lasting = (mount.name for mount in volume_needs.mounts(spec) if not mount.ephemeral)
        claims = (self._snapshot.get_object(volumes.KIND, each) for each in lasting)
        return not all(isinstance(each, volumes.SlotClaim) and each.is_shared for each in claims)

    def _is_turned_away(self, extra: Parts) -> bool:
        """Whether the copy lacks what the old one will free. Any other refusal would hit both."""
        snapshot = self._snapshot
        statuses = (gang.stored.status for gang, _ in extra if gang.stored)
        if any(status and status.reason == Reason.COMPUTE_DOMAIN_FULL for status in statuses):
            return True
        lacks_pods = any(len(clique.pods) < clique.spec.replicas for _, clique in extra)
        if lacks_pods and any(each.is_for_quota for each in snapshot.refusals.values()):
            return True
        gated = {pod.uid for _, clique in extra for pod in clique.pods.values() if pod.gated}
        answers = (
            each for key, each in snapshot.results.items() if key & gated and each != NO_MOVE
        )
        # A missing claim and a preferred alignment are no lack of nodes.
        denied = (isinstance(a, Denial) and not (a.missing or a.fits_unaligned) for a in answers)
        return any(denied) or (not extra and self._is_name_taken())

    def _is_name_taken(self) -> bool:
        status = self._owner.status
        kind = status.details and status.details.kind
        return status.reason == Reason.NAME_CONFLICT and kind in ("Service", GANG.name)

    def _has_leaving_pods(self) -> bool:
        own = self._snapshot.observed(self._owner)
        stuck_at = (preemption.stuck_at(pod) for pod in (*own.pods, *own.spares) if pod.node)
        return not all(map(self._clock.has_passed, filter(None, stuck_at)))


def _extra_copy(component: Component, replicas: Sequence[Replica]) -> Parts:
    """The cliques that must start for it to serve."""
    if component.member:
        return [part for unit in component.extras for part in unit.parts]
    bases = (gang for replica in replicas[1:] for gang in replica.gangs if not gang.spec.base_gang)
    return [(gang, clique) for gang in bases for clique in gang.cliques]
