"""The surge of a set that states no budget.

A service that has no copy of a model to spare starts an extra one before the old one goes, so a bad
image takes nothing down. If the extra copy gets no free nodes, the model is replaced in place.
"""

from collections.abc import Iterable, Mapping, Sequence
from datetime import timedelta

from gangop.api.status import Reason
from gangop.placement.admission import Denial
from gangop.planning.gpu_sharing import fractions
from gangop.planning.model import volumes
from gangop.planning.model.records import CliqueSet
from gangop.planning.model.results import Clock
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.model.workload import Clique, Gang, Parts, Replica
from gangop.planning.rollout.budgets import Budget
from gangop.planning.rollout.history import History
from gangop.planning.rollout.rollout_units import Component

# Nodes that have just come free take the queue a moment to hand out.
WAIT_FOR_NODES = timedelta(seconds=10)
_REFUSED = Reason.POD_CREATION_FAILED, Reason.COMPUTE_DOMAIN_FULL


class DefaultSurge:
    def __init__(
        self, snapshot: Snapshot, owner: CliqueSet, history: History, clock: Clock
    ) -> None:
        self._snapshot, self._owner, self._clock = snapshot, owner, clock
        self._target = history.target
        self._stored = owner.status.rollout if owner.status.revision == history.name else None
        self.placed = set((self._stored and self._stored.surged) or ())
        """The cliques and groups, or the set, whose extra copy has had nodes in this rollout."""

    def budget(self, component: Component, replicas: Sequence[Replica]) -> Budget | None:
        """None where it does not apply. `replicas` are those that hold the component's units."""
        spec = self._target.spec
        is_needed = spec.replicas == 1 and component.attainable <= component.minimum
        if not (spec.update_strategy.has_no_budget and is_needed and component.serving_old):
            return None
        old, extra = _copies(component, replicas)
        if not self._is_a_service(component) or not all(self._can_be_copied(*each) for each in old):
            return None
        if _is_bound(component, extra):
            self.placed.add(self._name(component))
        # A copy that has had nodes may have shown that the revision is bad, so the old one stays.
        in_place = self._name(component) not in self.placed and self._is_turned_away(extra)
        return Budget(down=1, surge=1, in_place=in_place and self._has_waited())

    def in_turn(self, limits: Mapping[Component, Budget]) -> dict[Component, Budget]:
        """None goes in place while another's extra copy has nodes, as those will come free."""
        if any(each.extras and self._name(each) in self.placed for each in limits):
            return {each: budget._replace(in_place=False) for each, budget in limits.items()}
        return dict(limits)

    def _name(self, component: Component) -> str:
        return component.member or self._owner.name

    def _is_a_service(self, component: Component) -> bool:
        """Only a probe shows that the extra copy serves.

        It also rules out a training run, of which two copies would write the same checkpoints.
        """
        standalone = self._target.spec.template.standalone_cliques
        if component.member and not component.grouped and component.wanted * len(standalone) > 1:
            return False  # The pod may be a rank, whose copy is of no use without the others.
        names = {clique.spec.name for unit in component.serving_old for _, clique in unit.parts}
        cliques = filter(None, map(self._target.cliques.get, names))
        return any(clique.has_readiness_probe for clique in cliques)

    def _can_be_copied(self, gang: Gang, clique: Clique) -> bool:
        """Whether gangop places its pods, and they have no disk or device that a copy needs."""
        if gang.backends or not gang.is_fitted or fractions.share_of(clique):
            return False
        mounts = (m for pod in clique.pods.values() for m in pod.occupant.requests.volumes)
        claims = (
            self._snapshot.get_object(volumes.KIND, m.name) for m in mounts if not m.ephemeral
        )
        return not any(pod.named_claims for pod in clique.pods.values()) and all(
            isinstance(claim, volumes.SlotClaim) and claim.is_shared and not claim.slot
            for claim in claims
        )

    def _is_turned_away(self, extra: Parts) -> bool:
        statuses = (gang.stored.status for gang, _ in extra if gang.stored)
        if any(status and status.reason in _REFUSED for status in statuses):
            return True
        gated = {pod.uid for _, clique in extra for pod in clique.pods.values() if pod.gated}
        answers = (each for key, each in self._snapshot.results.items() if key & gated)
        # A missing claim and a preferred alignment are no lack of nodes.
        denied = (isinstance(a, Denial) and not (a.missing or a.fits_unaligned) for a in answers)
        return any(denied) or self._owner.status.reason == Reason.NAME_CONFLICT

    def _has_waited(self) -> bool:
        """After another's extra copy, it also waits until those pods can have ended."""
        specs = (clique.template.spec.pod_spec for clique in self._target.cliques.values())
        grace = max(_grace(spec.get("terminationGracePeriodSeconds")) for spec in specs)
        wait = WAIT_FOR_NODES + timedelta(seconds=grace if self.placed else 0)
        return self._stored is not None and self._clock.has_passed(
            self._stored.progressed_at + wait
        )


def _grace(seconds: object) -> int:
    return min(seconds, 3600) if isinstance(seconds, int) else 30


def _copies(component: Component, replicas: Sequence[Replica]) -> tuple[Parts, Parts]:
    """The cliques that would be copied, and those that must start for the extra copy to serve."""
    if component.member:
        old, extra = ([p for u in us for p in u.parts] for us in (component.core, component.extras))
        return old, extra
    bases = (gang for replica in replicas[1:] for gang in replica.gangs if not gang.spec.base_gang)
    return _cliques(replicas[0].gangs), _cliques(bases)


def _cliques(gangs: Iterable[Gang]) -> Parts:
    return [(gang, clique) for gang in gangs for clique in gang.cliques]


def _is_bound(component: Component, extra: Parts) -> bool:
    if component.member and not component.grouped:
        pods = (clique.pods.get(u.slot or 0) for u in component.extras for _, clique in u.parts)
        return any(pod and pod.node for pod in pods)
    return bool(extra) and all(clique.minimum_scheduled for _, clique in extra)
