"""Decides which outdated units go now, and how large each clique, group and set is meanwhile.

It works on the gangs as they are recorded, before they are given their new shape, so that a
scale-in and a rollout draw on one budget. It keeps no state: a restart finds the same answer.
"""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from itertools import chain

from gangop.api.crds import CLIQUE
from gangop.api.podgang import Cause, Handover
from gangop.planning.model import compute_domains, handovers, pod_slots
from gangop.planning.model.indices import Indices
from gangop.planning.model.ranks import world_of
from gangop.planning.model.records import CliqueSet
from gangop.planning.model.results import Clock
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.model.workload import Clique, Gang, Replica
from gangop.planning.recovery import health, restarts
from gangop.planning.rollout import (
    atomic_updates,
    budgets,
    coherent,
    reshaping,
    rollout_status,
    rollout_units,
)
from gangop.planning.rollout.budgets import Budget
from gangop.planning.rollout.canaries import MinReady, Partition
from gangop.planning.rollout.decision import Decision
from gangop.planning.rollout.default_surge import DefaultSurge
from gangop.planning.rollout.history import History
from gangop.planning.rollout.rollout_units import Component, RolloutUnit
from gangop.planning.rollout.successors import Successors
from gangop.planning.rollout.trial import Trial
from gangop.planning.spec import domain_scopes


class Rollout:
    def __init__(
        self, snapshot: Snapshot, owner: CliqueSet, history: History, clock: Clock
    ) -> None:
        self._snapshot, self._owner, self._history, self._now = snapshot, owner, history, clock.now
        self._spec = history.target.spec
        self._strategy = self._spec.update_strategy
        self._replaces = self._strategy.type != "OnDelete"
        self._active = self._replaces and history.is_stored and not self._strategy.paused
        self._groups = {group.name: group.clique_names for group in self._spec.template.groups}
        self._caveat = compute_domains.mode(owner, snapshot.config).caveat
        self._min_ready = MinReady(history.target, clock)
        self._successors = Successors(snapshot, history)
        self._default_surge = DefaultSurge(snapshot, owner, history, clock)
        self._decision, self._is_repairing = Decision(), False
        self._amended: dict[Gang, Gang] = {}
        self._taken: dict[tuple[Cause, Gang], dict[Clique, list[int] | None]] = {}

    def decide(
        self, core: Sequence[Replica], extras: Sequence[Replica], indices: Indices
    ) -> Decision:
        """`core` are in order of index. The `extras` are beyond the scale, best first."""
        decision, replicas, wanted = self._decision, [*core, *extras], self._spec.replicas
        own, units = self._units(core, extras)
        whole_set = Component(
            wanted, min(wanted, 1), [units[r] for r in core], [units[r] for r in extras]
        )
        whole_set.unbuilt = wanted - len(core)
        changed = {c.member for replica in core for c in own[replica] if c.remaining}
        rolling = {c: replica for replica in core for c in own[replica] if c.member in changed}
        progress = decision.progress
        progress.remaining = (
            sum(component.remaining for component in rolling) or whole_set.remaining
        )
        progress.done = sum(component.done for component in rolling)
        progress.kept = sum(unit.kept for r in core for each in own[r] for unit in each.core)
        unproven = {replica for component, replica in rolling.items() if component.is_unproven}
        self._check_quorums(whole_set, rolling)
        # Once a revision has shown that it does not come up, nothing more is put on it unasked.
        stalled = rollout_status.is_stalled(self._owner, self._history.name, self._now)
        failing = stalled and bool(unproven or not progress.done)
        held = failing or bool(self._strategy.paused or progress.impasse)
        decision.held = held and self._replaces and progress.remaining > 0
        repaired = rollout_status.has_repaired(self._owner, self._history.name)
        trial = Trial(own, units, changed, repaired, self._active and not held)
        begun, decision.in_doubt = trial.has_begun, self._replaces and trial.is_in_doubt

        # Set replicas that must be replaced whole go first. The others then roll one at a time.
        surge = self._roll_replicas(whole_set, replicas, trial)
        staying = [replica for replica in extras if units[replica] in whole_set.extras]
        decision.extra_replicas = _with_surge(indices, [each.index for each in staying], surge)
        current = None
        if self._active and not whole_set.serving_old:
            waiting = dict.fromkeys(r for c, r in rolling.items() if budgets.to_stand_in_for(c))
            current = min(waiting, key=lambda each: _turn(each, own[each], changed), default=None)
        for replica in (each for each in replicas if each in staying or each.index in indices):
            covered = {clique for _, clique in units[replica].parts}
            left = [each for each in own[replica] if not covered & _cliques(each.units)]
            goes_on = begun and replica is current and not unproven - {replica}
            self._roll_components(replica, left, replica is current, goes_on, trial)
            if not self._replaces and self._history.is_stored:
                self._replace_what_was_deleted(replica)
        # Ready units go only once this is stored, as it ends the time for free repairs.
        progress.repaired = begun or (self._active and not (self._taken or self._is_repairing))
        progress.surged = sorted(self._default_surge.placed)
        progress.in_place_at = self._default_surge.in_place_at
        progress.successors = self._successors.asked
        self._hand_over()
        decision.specs = {gang.name: gang.spec for gang in self._amended.values()}
        return decision

    def _units(
        self, core: Sequence[Replica], extras: Sequence[Replica]
    ) -> tuple[dict[Replica, list[Component]], dict[Replica, RolloutUnit]]:
        """Each set replica's components, and the set replica as one unit."""
        scales = {replica.index: replica.scale_targets for replica in core}
        partition, beyond = Partition(self._history.target, scales), set(extras)
        self._decision.partition = partition if partition.size and self._replaces else None
        own, units = {}, {}
        for replica in (*core, *extras):
            own[replica] = components = list(rollout_units.components(replica))
            units[replica] = unit = atomic_updates.unit_of(
                replica, self._history, replica in beyond
            )
            if self._decision.partition and replica not in beyond:
                partition.apply(replica.index, unit, components)
            self._min_ready.apply(each for component in components for each in component.units)
            parts = (part for world in replica.worlds.values() for part in world)
            new = [(g, c) for g, c in parts if c.is_handed_over or replica in beyond]
            unit.ready &= not (unit.is_new and self._min_ready.lacks_time(new))
        return own, units

    def _check_quorums(self, whole_set: Component, rolling: Iterable[Component]) -> None:
        """Stops if a unit's successor could not start in its quorum before the others changed."""
        units = whole_set.serving_old or [unit for each in rolling for unit in each.serving_old]
        entered = (atomic_updates.quorum_entered(self._snapshot, u, self._history) for u in units)
        if self._replaces and len(names := list(filter(None, entered))) > 1:
            self._active = False
            self._decision.progress.impasse = (
                f"the blocking ComputeDomain {names[0]} needs all its pods at once. Set "
                f"spec.suspend and unset it, to replace them together.{self._caveat}"
            )
        resized = (atomic_updates.quorum_resized(self._snapshot, u, self._history) for u in units)
        if self._replaces and (name := next(filter(None, resized), None)):
            self._active = False
            self._decision.progress.impasse = (
                f"the blocking ComputeDomain {name} would no longer have the number of pods that "
                "it was made for. Set spec.suspend, make the domain again if it is your own, and "
                f"unset spec.suspend.{self._caveat}"
            )

    def _replace_what_was_deleted(self, replica: Replica) -> None:
        """Under OnDelete, a pod cannot come back alone into a world of another size."""
        for world in replica.worlds.values():
            lost = any(pod is None for _, c in world for pod in health.ranked(c).values())
            halted = world[0][0].spec.halt
            if lost and not halted and atomic_updates.is_reshaped(world, self._history):
                self._take([rollout_units.whole(world)], Cause.REPAIR)

    def _budget(self, component: Component, replicas: Sequence[Replica]) -> Budget:
        """The strategy's budget. A blocking domain or a set that completes allows no surge."""
        down, surge = self._strategy.budget(component.wanted)
        owner, config, target = self._owner, self._snapshot.config, self._history.target
        cliques = (target.cliques[name] for name in self._cliques_of(component))
        claimed = (each for clique in cliques for each in clique.claim_templates)
        domains = filter(None, map(self._snapshot.domains.get, claimed))
        blocking = [each.name for each in domains if compute_domains.is_quorum(each, owner, config)]
        if component.member and compute_domains.blocks(owner, config):
            own = (clique for unit in component.units for _, clique in unit.parts)
            scopes = ((c, domain_scopes.scope_of(c.parsed.template)) for c in own if c.parsed)
            # A managed domain counts too, unless each group replica has one of its own.
            blocking += (c.domain for c, scope in scopes if c.domain and scope and not scope[1])
        if not (blocking or self._spec.completion):
            return self._default_surge.budget(component, replicas) or Budget(down, surge)
        if not down and component.serving_old:
            what = f"the blocking ComputeDomain {blocking[0]}" if blocking else "spec.completion"
            self._decision.progress.impasse = (
                f"maxUnavailable is 0, and there can be no surge with {what}. "
                f"Raise spec.updateStrategy.maxUnavailable.{self._caveat if blocking else ''}"
            )
        return Budget(down, 0)

    def _roll_replicas(
        self, component: Component, replicas: Sequence[Replica], trial: Trial
    ) -> int:
        """Returns the surge."""
        limits = self._default_surge.in_turn({component: self._budget(component, replicas)})
        budget = limits[component]
        surge = budgets.surge(component, budget) if self._active else 0
        self._shed(component, budget if self._decision.progress.remaining else None, surge)
        if trial.may_repair(component):
            self._repair(component)
        if self._active and trial.has_begun:
            self._replace({component: budgets.allowance(component, budget)})
            self._replace_unready({component: budget})
        return surge

    def _roll_components(
        self, replica: Replica, own: list[Component], current: bool, goes_on: bool, trial: Trial
    ) -> None:
        """Only the `current` replica surges, and it gives up ready units only if it `goes_on`."""
        limits = self._default_surge.in_turn({each: self._budget(each, [replica]) for each in own})
        in_step = self._strategy.type == "Coherent"
        if in_step and not all(limits[each].surge for each in own if each.serving_old):
            limits = {component: budget._replace(surge=0) for component, budget in limits.items()}
        groups = {each.member: each for each in replica.scale_targets if each.kind != CLIQUE.name}
        for component, budget in limits.items():
            rolling, repairs = (
                self._replaces and component.remaining > 0,
                trial.may_repair(component),
            )
            if not (component.grouped or rolling):
                # The clique sheds its least useful pods, which keeps the minimum ready.
                if self._decision.partition and component.units:
                    # Its empty slots beyond the partition have the target already, and keep it.
                    self._choose_revision(component, trial.is_running, len(component.units))
                continue
            surge = (coherent if in_step else budgets).surge(component, budget) if current else 0
            self._shed(component, budget if rolling else None, surge)
            if repairs:
                self._repair(component)
            key = replica.index, component.member
            if component.grouped:
                staying = [unit.parts[0][1].spec.group_replica or 0 for unit in component.extras]
                self._decision.extras[key] = _with_surge(
                    groups[component.member].indices, staying, surge
                )
                continue
            beyond = self._decision.surges[key] = max(len(component.extras), surge)
            if component.units:
                self._fix_slots(component, trial)
                self._choose_revision(component, repairs, component.wanted + beyond)
        if goes_on:
            self._replace(self._allowances(limits))
            self._replace_unready(limits)

    def _replace(self, counts: Mapping[Component, int]) -> None:
        """Gives up as many ready units as have successors that fit. Coherent takes all or none."""
        chosen = {each: self._successors.choose(each.serving_old, n) for each, n in counts.items()}
        complete = all(len(chosen[c]) == min(n, len(c.serving_old)) for c, n in counts.items())
        if complete or self._strategy.type != "Coherent" or len(counts) == 1:
            self._take(chain(*chosen.values()), Cause.ROLLOUT)

    def _replace_unready(self, limits: Mapping[Component, Budget]) -> None:
        """With no room for a surge, no other unit could show that the new revision is sound."""
        for component in (each for each, budget in limits.items() if budget.in_place):
            old = [u for u in component.core if u.outdated and u.is_bound and not u.ready]
            self._take(self._successors.choose(old, len(old)), Cause.REPAIR)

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

    def _cliques_of(self, component: Component) -> Iterable[str]:
        if not component.member:
            return self._history.target.cliques
        return self._groups[component.member] if component.grouped else [component.member]

    def _shed(self, component: Component, budget: Budget | None, surge: int) -> None:
        budgets.shed(component, budget, surge)
        self._decision.progress.extra += len(component.extras)

    def _repair(self, component: Component) -> None:
        """Replaces outdated units that are not ready. They serve no one, so they cost no budget."""
        broken = [unit for unit in component.units if unit.outdated and not unit.ready]
        # A gated pod is not given up but made again, unless a partition lets it keep its revision.
        self._is_repairing |= bool(broken) and not self._decision.partition
        under_way = sum(unit.moving and unit.is_new for unit in component.units)
        self._take(broken[: max(handovers.MOST_HOMES - under_way, 0)], Cause.REPAIR)

    def _fix_slots(self, component: Component, trial: Trial) -> None:
        """Sets a standalone clique's slots. Those of a scale-out must not pass for lost ones."""
        (gang, clique), wanted = component.units[0].parts[0], component.wanted
        slots, given = [unit.slot or 0 for unit in component.units], clique.spec.handovers or {}
        in_doubt = not (
            trial.is_proven(component) or self._decision.held or self._decision.partition
        )
        if in_doubt and len(slots) < wanted <= len(slots) + handovers.MOST_HOMES:
            grown = pod_slots.resize(slots, wanted, component.minimum, {}, "")
            given = given | {str(k): Handover(cause=Cause.REPAIR) for k in set(grown) - set(slots)}
            slots = grown
        self._amend(gang, clique, replicas=len(slots), slots=slots, handovers=given or None)

    def _choose_revision(self, component: Component, repairs: bool, size: int) -> None:
        """Sets the revision of a standalone clique's next pods. `size` includes its surge."""
        units, decision = component.units, self._decision
        gang, clique = units[0].parts[0]
        replica, partition = gang.spec.set_replica, decision.partition

        def is_due(position: int) -> bool:
            """Until repairs are safe, only a surge or a replacement under way gets the target."""
            if position >= component.wanted or (position < len(units) and units[position].moving):
                return True
            return repairs and not (partition and partition.keeps(replica, clique.spec, position))

        empty = [n for n, unit in enumerate(units) if unit.slot not in clique.pods]
        empty += range(len(units), max(size, component.wanted))
        revision = clique.target
        if not empty and (partition or not repairs):
            revision = clique.spec.revision  # Gated pods, and their shares of GPUs, go by it.
            if component.extras and not (partition or any(p.gated for p in clique.pods.values())):
                # The surge has its pod. A slot that loses its own must still count as outdated.
                revision = next(
                    (p.revision for p in clique.pods.values() if p.revision != clique.target),
                    revision,
                )
        elif not all(map(is_due, empty)):
            old = Counter(p.revision for p in clique.pods.values() if p.revision != clique.target)
            stable = self._history.stable_revision(component.member)
            cautious = decision.held or decision.in_doubt or partition
            # A model has one revision. An older pod in it would have it replaced all over again.
            is_model = component.member in reshaping.model_of(self._history, [clique.spec])
            recorded = stable if stable and cautious and not is_model else clique.spec.revision
            revision = max(old, key=old.__getitem__, default=recorded)
        if partition or not repairs:
            decision.mixed.add((replica, component.member))
        self._amend(gang, clique, revision=revision)

    def _amend(self, gang: Gang, clique: Clique, **changes: object) -> None:
        amended = self._amended.get(gang, gang)
        self._amended[gang] = handovers.amend_clique(amended, clique, **changes)

    def _take(self, units: Iterable[RolloutUnit], cause: Cause) -> None:
        """Notes the slots to give up, or None for a whole clique. `_hand_over` applies them."""
        for unit in units:
            for gang, clique in unit.parts:
                if unit.slot is None:
                    self._taken.setdefault((cause, gang), {})[clique] = None
                elif (pod := clique.pods.get(unit.slot)) and not pod.gated:
                    taken = self._taken.setdefault((cause, gang), {})
                    slots = taken[clique] = taken.get(clique) or []
                    slots.append(unit.slot)

    def _hand_over(self) -> None:
        for (cause, recorded), taken in self._taken.items():
            gang = self._amended.get(recorded, recorded)
            if gang.spec.attempt == recorded.spec.attempt:  # A restart has given up all its pods.
                gang = handovers.renew(gang, taken, cause, self._now)
            for clique, slots in taken.items():
                gang = handovers.amend_clique(gang, clique, revision=clique.target)
                if slots is None:
                    self._decision.renewed.add((gang.name, world_of(clique.spec)))
            # The new template may cure the failures, so backoff and restart count are reset.
            failure = gang.spec.last_failure
            past = failure and failure.model_copy(update={"not_before": failure.at, "streak": 0})
            # A setback that names pods is kept, or those pods would become members again.
            setback = gang.spec.setback if gang.spec.setback and gang.spec.setback.pods else None
            self._amended[recorded] = restarts.forgiven(gang).amended(
                last_failure=past, setback=setback
            )


def _with_surge(core: Indices, staying: Sequence[int], surge: int) -> list[int]:
    """The extras that stay, and as many of the next indices as the surge still lacks."""
    first = max([core.last, *staying]) + 1
    return [*staying, *range(first, first + surge - len(staying))]


def _cliques(units: Iterable[RolloutUnit]) -> set[Clique]:
    return {clique for unit in units for _, clique in unit.parts}


def _turn(replica: Replica, own: Sequence[Component], changed: set[str]) -> tuple[object, ...]:
    """Orders the replicas: one that is under way goes first, and then those that do not serve."""
    units = [unit for component in own if component.member in changed for unit in component.units]
    begun = any(unit.is_new for unit in units)
    return not any(unit.moving for unit in units), not begun, replica.available, replica.index
