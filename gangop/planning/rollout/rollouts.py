"""Decides which outdated units go now, and how large each clique, group and set is meanwhile.

It works on the gangs as they are recorded, before they are given their new shape, so that a
scale-in and a rollout draw on one budget. It keeps no state: a restart finds the same answer.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from itertools import islice

from gangop.api.crds import CLIQUE
from gangop.api.podgang import Cause, GangClique, PodGangSpec
from gangop.planning.model import compute_domains, handovers
from gangop.planning.model.records import CliqueSet
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.model.workload import Clique, Gang, Progress, Replica, ScaleTarget
from gangop.planning.recovery import health
from gangop.planning.rollout import atomic_updates, budgets, coherent, rollout_status, rollout_units
from gangop.planning.rollout.budgets import Budget
from gangop.planning.rollout.history import History
from gangop.planning.rollout.rollout_units import Component, RolloutUnit
from gangop.planning.scheduling import gates
from gangop.planning.spec import domain_scopes


@dataclass
class Decision:
    """The sizes and the amended PodGang specs from which the set's gangs are then built."""

    replicas: int
    sizes: dict[tuple[int, str, bool], int] = field(default_factory=dict)
    """Sizes that include surge and extras, by set replica, member and whether it is a group."""
    scales: dict[tuple[int, str | None], int] = field(default_factory=dict)
    """Scales without surge, by set replica and group. The standalone cliques are a group of one."""
    specs: dict[str, PodGangSpec] = field(default_factory=dict)
    progress: Progress = field(default_factory=Progress)
    held: bool = False
    """Whether the rollout is stopped, so new pods other than surge get the stable revision."""

    def is_surge(self, replica: int, clique: GangClique) -> bool:
        scale = self.scales.get((replica, clique.group))
        return scale is None or (clique.group_replica or 0) >= scale

    def size(self, replica: int, target: ScaleTarget) -> int:
        key = replica, target.member, target.kind != CLIQUE.name
        return self.sizes.get(key, target.spec.replicas)


class Rollout:
    def __init__(
        self, snapshot: Snapshot, owner: CliqueSet, history: History, now: datetime
    ) -> None:
        self._snapshot, self._owner, self._history, self._now = snapshot, owner, history, now
        self._spec = history.target.spec
        self._strategy = self._spec.update_strategy
        self._replaces = self._strategy.type != "OnDelete"
        self._active = self._replaces and history.is_stored and not self._strategy.paused
        self._groups = {group.name: group.clique_names for group in self._spec.template.groups}
        self._decision = Decision(self._spec.replicas)
        self._amended: dict[Gang, Gang] = {}
        self._taken: dict[tuple[Cause, Gang], dict[Clique, list[int] | None]] = {}

    def decide(self, replicas: Sequence[Replica]) -> Decision:
        """`replicas` are in order of index, and include those beyond the scale that still exist."""
        own = {replica: list(rollout_units.components(replica)) for replica in replicas}
        units = {replica: atomic_updates.unit_of(replica, self._history) for replica in replicas}
        wanted, every = self._spec.replicas, list(units.values())
        core = [replica for replica in replicas if replica.index < wanted]
        whole_set = Component(wanted, min(wanted, 1), every[: len(core)], every[len(core) :])
        whole_set.unbuilt = wanted - len(core)
        changed = {c.member for replica in core for c in own[replica] if c.remaining}
        rolling = {c: replica for replica in core for c in own[replica] if c.member in changed}
        progress = self._decision.progress
        progress.remaining = sum(component.remaining for component in rolling)
        progress.done = sum(component.done for component in rolling)
        unproven = {replica for component, replica in rolling.items() if component.is_unproven}
        self._check_quorums(whole_set, rolling)
        # Once a revision has shown that it does not come up, nothing more is put on it unasked.
        stalled = rollout_status.is_stalled(self._owner, self._history.name, self._now)
        failing = stalled and bool(unproven or not progress.done)
        held = failing or bool(self._strategy.paused or progress.impasse)
        self._decision.held = held and self._replaces and progress.remaining > 0
        repairs = self._active and not held

        # Set replicas that must be replaced whole go first. The others then roll one at a time.
        self._roll_replicas(whole_set, repairs)
        current = None
        if self._active and not whole_set.serving_old:
            waiting = dict.fromkeys(replica for c, replica in rolling.items() if c.serving_old)
            current = min(waiting, key=lambda each: _turn(each, own[each], changed), default=None)
        for replica in (each for each in replicas if each.index < self._decision.replicas):
            covered = {clique for _, clique in units[replica].parts}
            left = [each for each in own[replica] if not covered & _cliques(each.units)]
            goes_on = replica is current and not unproven - {replica}
            self._roll_components(replica, left, replica is current, goes_on, repairs)
            if not self._replaces and self._history.is_stored:
                self._replace_what_was_deleted(replica)
        self._hand_over()
        scales = self._decision.scales
        scales |= {(replica.index, None): 1 for replica in core}
        scales |= {(r.index, c.member): c.wanted for r in core for c in own[r] if c.grouped}
        self._decision.specs = {gang.name: gang.spec for gang in self._amended.values()}
        return self._decision

    def _check_quorums(self, whole_set: Component, rolling: Iterable[Component]) -> None:
        """Stops if several units are to join a quorum, as the first would wait for the others."""
        units = whole_set.serving_old or [unit for each in rolling for unit in each.serving_old]
        entered = (atomic_updates.quorum_entered(self._snapshot, u, self._history) for u in units)
        if self._replaces and len(names := list(filter(None, entered))) > 1:
            self._active = False
            self._decision.progress.impasse = (
                f"the blocking ComputeDomain {names[0]} needs all its pods at once. Set "
                "spec.suspend and unset it, to replace them together."
            )

    def _replace_what_was_deleted(self, replica: Replica) -> None:
        """Under OnDelete, a pod cannot come back alone into a world of another size."""
        for world in replica.worlds.values():
            lost = any(pod is None for _, c in world for pod in health.ranked(c).values())
            halted = world[0][0].spec.halt
            if lost and not halted and atomic_updates.is_reshaped(world, self._history):
                self._take([rollout_units.whole(world)], Cause.REPAIR)

    def _budget(self, component: Component, cliques: Iterable[str]) -> Budget:
        """The strategy's budget. A blocking domain or a set that completes allows no surge."""
        down, surge = self._strategy.budget(component.wanted)
        owner, config, target = self._owner, self._snapshot.config, self._history.target
        claimed = (each for name in cliques for each in target.cliques[name].claim_templates)
        domains = filter(None, map(self._snapshot.domains.get, claimed))
        blocking = [each.name for each in domains if compute_domains.is_quorum(each, owner, config)]
        if component.member and compute_domains.blocks(owner, config):
            own = (clique for unit in component.units for _, clique in unit.parts)
            scopes = ((c, domain_scopes.scope_of(c.parsed.template)) for c in own if c.parsed)
            # A managed domain counts too, unless each group replica has one of its own.
            blocking += (c.domain for c, scope in scopes if c.domain and scope and not scope[1])
        if not (blocking or self._spec.completion):
            return Budget(down, surge)
        if not down and component.serving_old:
            what = f"the blocking ComputeDomain {blocking[0]}" if blocking else "spec.completion"
            self._decision.progress.impasse = (
                f"maxUnavailable is 0, and there can be no surge with {what}. "
                "Raise spec.updateStrategy.maxUnavailable."
            )
        return Budget(down, 0)

    def _roll_replicas(self, component: Component, repairs: bool) -> None:
        budget = self._budget(component, self._history.target.cliques)
        surge = budgets.surge(component, budget) if self._active else 0
        self._shed(component, budget if self._decision.progress.remaining else None, surge)
        self._decision.replicas = component.wanted + max(len(component.extras), surge)
        if repairs:
            self._repair(component)
        if self._active:
            self._take(component.serving_old[: budgets.allowance(component, budget)], Cause.ROLLOUT)

    def _roll_components(
        self, replica: Replica, own: list[Component], current: bool, goes_on: bool, repairs: bool
    ) -> None:
        """Only the `current` replica surges, and it gives up ready units only if it `goes_on`."""
        limits = {each: self._budget(each, self._cliques_of(each)) for each in own}
        in_step = self._strategy.type == "Coherent"
        if in_step and not all(limits[each].surge for each in own if each.serving_old):
            limits = {component: budget._replace(surge=0) for component, budget in limits.items()}
        for component, budget in limits.items():
            rolling = self._replaces and component.remaining > 0
            if not (component.grouped or rolling):
                continue  # The clique sheds its least useful pods, which keeps the minimum ready.
            surge = (coherent if in_step else budgets).surge(component, budget) if current else 0
            self._shed(component, budget if rolling else None, surge)
            size = component.wanted + max(len(component.extras), surge)
            self._decision.sizes[replica.index, component.member, component.grouped] = size
            if repairs:
                self._repair(component)
            if not component.grouped and component.units:
                self._fix_slots(component, repairs)
        if goes_on:
            for component, count in self._allowances(limits).items():
                # A scaled gang's successor would only wait for a base gang that lacks capacity.
                free = (u for u in component.serving_old if not _waits_for_base(replica, u))
                self._take(islice(free, count), Cause.ROLLOUT)

    def _allowances(self, limits: Mapping[Component, Budget]) -> Mapping[Component, int]:
        if self._strategy.type != "Coherent":
            return {each: budgets.allowance(each, budget) for each, budget in limits.items()}
        changed = {each: budget for each, budget in limits.items() if each.serving_old}
        unasked = self._spec.replicas == 1 and self._strategy.max_unavailable is None
        if unasked and coherent.is_an_outage(changed):
            self._decision.progress.impasse = (
                "a role has less than twice its minAvailable, so nothing would serve meanwhile. "
                "Set spec.updateStrategy.maxSurge, or maxUnavailable to accept the outage."
            )
            return {}
        return coherent.moves(changed)

    def _cliques_of(self, component: Component) -> Sequence[str]:
        return self._groups[component.member] if component.grouped else [component.member]

    def _shed(self, component: Component, budget: Budget | None, surge: int) -> None:
        budgets.shed(component, budget, surge)
        self._decision.progress.extra += len(component.extras)

    def _repair(self, component: Component) -> None:
        """Replaces outdated units that are not ready. They serve no one, so they cost no budget."""
        broken = [unit for unit in component.units if unit.outdated and not unit.ready]
        under_way = sum(unit.moving and not unit.outdated for unit in component.units)
        self._take(broken[: max(handovers.MOST_HOMES - under_way, 0)], Cause.REPAIR)

    def _fix_slots(self, component: Component, repairs: bool) -> None:
        """Fixes a standalone clique's slots, and the revision of its next pods."""
        gang, clique = component.units[0].parts[0]
        kept = [unit.slot for unit in component.units]
        revision = clique.target
        if not repairs:
            empty = [unit for unit in component.units if unit.slot not in clique.pods]
            old = Counter(p.revision for p in clique.pods.values() if p.revision != clique.target)
            stable = self._history.stable if self._decision.held else None
            recorded = stable.cliques[component.member].revision if stable else clique.spec.revision
            size = self._decision.sizes[gang.spec.set_replica, component.member, False]
            surging = len(kept) < size
            growing = len(component.core) < component.wanted
            due = [unit for unit in empty if unit.moving or unit in component.extras]
            # While the rollout is held, only a surge or a replacement under way gets the target.
            if growing or len(due) < len(empty) or not (due or surging):
                revision = max(old, key=old.__getitem__, default=recorded)
        changes = {"replicas": len(kept), "slots": kept, "revision": revision}
        amended = self._amended.get(gang, gang)
        self._amended[gang] = handovers.amend_clique(amended, clique, **changes)

    def _take(self, units: Iterable[RolloutUnit], cause: Cause) -> None:
        """Notes the slots to give up, or None for a whole clique. `_hand_over` applies them."""
        for unit in units:
            for gang, clique in unit.parts:
                taken = self._taken.setdefault((cause, gang), {})
                if unit.slot is None:
                    taken[clique] = None
                else:
                    slots = taken[clique] = taken.get(clique) or []
                    pod = clique.pods.get(unit.slot)
                    slots += [unit.slot] if pod and not pod.gated else []

    def _hand_over(self) -> None:
        for (cause, recorded), taken in self._taken.items():
            gang = self._amended.get(recorded, recorded)
            if gang.spec.attempt == recorded.spec.attempt:  # A restart has given up all its pods.
                gang = handovers.renew(gang, taken, cause, self._now)
            for clique in taken:
                gang = handovers.amend_clique(gang, clique, revision=clique.target)
            # The new template may cure the failures, so backoff and restart count are reset.
            failure = gang.spec.last_failure
            past = failure and failure.model_copy(update={"not_before": failure.at, "streak": 0})
            # A setback that names pods is kept, or those pods would become members again.
            setback = gang.spec.setback if gang.spec.setback and gang.spec.setback.pods else None
            reset = {"restarts": None, "last_failure": past, "setback": setback}
            self._amended[recorded] = gang.amended(**reset)


def _waits_for_base(replica: Replica, unit: RolloutUnit) -> bool:
    return bool(unit.parts[0][0].spec.base_gang) and gates.holds_back(replica.gangs[0])


def _cliques(units: Iterable[RolloutUnit]) -> set[Clique]:
    return {clique for unit in units for _, clique in unit.parts}


def _turn(replica: Replica, own: Sequence[Component], changed: set[str]) -> tuple[object, ...]:
    """Orders the replicas: one that is under way goes first, and then those that do not serve."""
    units = [unit for component in own if component.member in changed for unit in component.units]
    begun = any(not unit.outdated for unit in units)
    return not any(unit.moving for unit in units), not begun, replica.available, replica.index
