"""Turns a set's topology rules into domain constraints, and finds the domain that each one has.

No domain is stored. It is where the scope's bound and promised pods are, so later gangs, surplus
and replacements follow them, and a scope with no pods left is free to move.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence, Set
from functools import cached_property
from typing import NamedTuple

from gangop.api import names
from gangop.api.features import TopologyConstraint
from gangop.api.podgang import Domain
from gangop.api.status import Details, Reason
from gangop.api.topology import BUILT_IN_LEVELS
from gangop.placement.query import DomainConstraint
from gangop.planning.model import compute_domains, pod_slots, ranks
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.model.waits import Wait
from gangop.planning.model.workload import Clique, Gang, Workload
from gangop.planning.spec import sharing, topology_constraints


class Rule(NamedTuple):
    """One level of a topologyConstraint. `rule[1:]` is equal for all the rules of one spread."""

    scope: str
    """The set replica, group replica or clique that it keeps together."""
    level: str
    required: bool
    family: str | None = None
    """For a spread, what the scope is a replica of."""


def levels_of(snapshot: Snapshot, workload: Workload) -> Mapping[str, str]:
    """Node labels by level."""
    parsed = workload.record.parsed
    name = topology_constraints.topology_name(parsed.spec.template) if parsed else None
    if name is None:
        return BUILT_IN_LEVELS
    binding = snapshot.topologies.get(name)
    return binding.levels if binding else {}


def _rules(scope: str, family: str, written: TopologyConstraint | None) -> Iterator[Rule]:
    if written:
        for required in (True, False):
            for levels, apart in ((written.spread, family), (written.packing, None)):
                if levels and (level := levels.required if required else levels.preferred):
                    yield Rule(scope, level, required, apart)


class Topology:
    """The topology rules of one set, and the domains that its pods are in."""

    def __init__(
        self, snapshot: Snapshot, workload: Workload, moving: Set[str] = frozenset()
    ) -> None:
        self._moving = moving
        self._snapshot, self._workload, self._owner = snapshot, workload, workload.record
        self._levels = levels_of(snapshot, workload)
        parsed = self._owner.parsed
        self._template = parsed.spec.template if parsed else None
        self._constrained = bool(parsed and any(topology_constraints.written(parsed.spec.template)))
        self._quorums: dict[str, Counter[str | None]] = {}

    def without(self, moving: Set[str]) -> "Topology":
        """The topology as it would be if these pods had no promised nodes."""
        return Topology(self._snapshot, self._workload, moving)

    def rules(self, gang: Gang, clique: Clique) -> list[Rule]:
        """The rules of the clique's set replica, its group replica and itself, in that order."""
        if not (self._constrained and self._template and clique.parsed and clique.spec.replicas):
            return []
        replica, spec = names.join(self._owner.name, gang.spec.set_replica), clique.spec
        found = list(_rules(replica, self._owner.name, self._template.topology_constraint))
        for group in self._template.groups:
            if group.name == spec.group:
                whole = names.join(replica, group.name)
                scope = names.join(whole, spec.group_replica)
                found += _rules(scope, whole, group.topology_constraint)
        name = pod_slots.clique_name(self._owner, gang.spec.set_replica, spec)
        return [*found, *_rules(name, "", clique.parsed.template.topology_constraint)]

    def constraints(self, gang: Gang, clique: Clique) -> tuple[DomainConstraint, ...]:
        constraints = [
            DomainConstraint(
                (self._owner.uid, rule),
                rule.level,
                self._levels[rule.level],
                rule.required,
                _commonest(self._landed.get(rule)),
                rule.family and (self._owner.uid, rule[1:]),
                self._taken.get(rule[1:], frozenset()),
                final_sizes=tuple(self._sizes[rule].items()),
            )
            for rule in self.rules(gang, clique)
            if rule.level in self._levels
        ]
        return (*self._of_quorums(clique), *constraints, *self._of_shared_claims(gang, clique))

    def near_peers(
        self, gang: Gang, clique: Clique, constraints: Sequence[DomainConstraint]
    ) -> tuple[DomainConstraint, ...]:
        """A replacement first tries the NVLink domain of the pods that it shares ranks with."""
        label, world = BUILT_IN_LEVELS["nvlink"], ranks.world_of(clique.spec)
        peers = (c for c in gang.cliques if ranks.world_of(c.spec) == world)
        pods = (p for c in peers for p in c.pods.values() if p.occupant.requests.is_accelerated)
        value = _commonest(Counter(self._values((pod.node for pod in pods), label)))
        if value is None or any(constraint.label == label for constraint in constraints):
            return ()
        key = self._owner.uid, gang.name, world
        return (DomainConstraint(key, "nvlink", label, False, value),)

    def role(self, clique: Clique) -> str:
        return f"{self._owner.name}/{clique.spec.name}"

    def obstacle(self, gang: Gang) -> Wait | None:
        """Why a required rule cannot be applied. The gang then waits, and does not ignore it."""
        for rule in (r for clique in gang.cliques for r in self.rules(gang, clique) if r.required):
            if rule.level not in self._levels:
                details = Details(topology_level=rule.level)
                return Wait(Reason.TOPOLOGY_UNAVAILABLE, self._unknown(rule.level), details)
            if list(self._landed.get(rule, ())) == [None]:
                label = self._levels[rule.level]
                message = f"The nodes of {rule.scope} have lost the label {label}, so its "
                message += f"{rule.level} domain is unknown. Restore the label."
                details = Details(topology_level=rule.level, node_label=label)
                return Wait(Reason.TOPOLOGY_UNAVAILABLE, message, details)
        return None

    def report(self, gang: Gang) -> Iterator[Domain]:
        for rule in dict.fromkeys(r for clique in gang.cliques for r in self.rules(gang, clique)):
            landed = self._landed.get(rule, Counter())
            if landed or rule.level not in self._levels:
                alone = all(self._sharing[rule[1:], value] <= 1 for value in landed)
                yield Domain(
                    scope=rule.scope,
                    constraint="spread" if rule.family else "pack",
                    level=rule.level,
                    required=rule.required,
                    values=sorted(filter(None, landed))[:20],
                    met=len(landed) == 1 and None not in landed and alone,
                )

    def _unknown(self, level: str) -> str:
        name = topology_constraints.topology_name(self._template) if self._template else None
        start = f"topologyConstraint requires the level {level}, but"
        if name is None:
            return (
                f"{start} without topologyName there are only {', '.join(BUILT_IN_LEVELS)}. "
                "Create the set again with one of those, or with a ClusterTopologyBinding's name."
            )
        if name not in self._snapshot.topologies:
            return f"{start} the ClusterTopologyBinding {name} does not exist. Create it."
        known = ", ".join(self._levels)
        return f"{start} the ClusterTopologyBinding {name} has only {known}. Add it."

    def _values(self, nodes: Iterator[str | None], label: str) -> Iterator[str | None]:
        known = (self._snapshot.node_labels(node) for node in nodes if node)
        return (labels.get(label) for labels in known if labels is not None)

    def _of_quorums(self, clique: Clique) -> Iterator[DomainConstraint]:
        """The pods of a managed or blocking ComputeDomain must share one NVLink domain."""
        label, snapshot = BUILT_IN_LEVELS["nvlink"], self._snapshot
        for template in clique.claim_templates:
            domain = snapshot.domains.get(template)
            blocking = compute_domains.is_quorum(domain, self._owner, snapshot.config)
            if domain and (template == clique.domain or blocking):
                if template not in self._quorums:
                    claimants = compute_domains.claimants(snapshot, template)
                    pods = (pod for pod in claimants if pod.uid not in self._moving)
                    homes = (p.node or p.pinned or snapshot.promises.get(p.uid) for p in pods)
                    self._quorums[template] = Counter(self._values(homes, label))
                value = _commonest(self._quorums[template])
                yield DomainConstraint(domain.uid, "nvlink", label, value=value, lenient=True)

    def _of_shared_claims(self, gang: Gang, clique: Clique) -> Iterator[DomainConstraint]:
        """Pods that share a node's device must be on that node."""
        hosts, label = self._snapshot.claim_hosts, BUILT_IN_LEVELS["host"]
        if hosts and self._template:
            where = self._owner.name, self._template, gang.spec.set_replica, clique.spec
            first, second = ({s.claim for s in sharing.of_pod(*where, index)} for index in (0, 1))
            # A claim that two of the clique's pods have is one that all of them share.
            for name in sorted(first & second & hosts.keys()):
                value = next(self._values(iter([hosts[name]]), label), None)
                yield DomainConstraint((self._owner.uid, name), "host", label, value=value)

    def _ruled(self) -> Iterator[tuple[Gang, Clique, Rule]]:
        for gang in self._workload.gangs if self._constrained else ():
            for clique in gang.cliques:
                yield from ((gang, clique, rule) for rule in self.rules(gang, clique))

    @cached_property
    def _landed(self) -> dict[Rule, Counter[str | None]]:
        """For each rule, the domains of its pods. A bound pod outweighs all the promised."""
        landed: dict[Rule, Counter[str | None]] = {}
        for gang, clique, rule in self._ruled():
            if label := self._levels.get(rule.level):
                pods = [pod for pod in clique.pods.values() if pod.uid not in self._moving]
                counts = landed.setdefault(rule, Counter())
                counts.update(self._values(map(gang.home, pods), label))
                for value in self._values((pod.node for pod in pods), label):
                    counts[value] += names.MAX_PODS  # A promise can still be changed.
        return landed

    @cached_property
    def _sizes(self) -> dict[Rule, Counter[str]]:
        sizes: dict[Rule, Counter[str]] = {}
        for _, clique, rule in self._ruled():
            sizes.setdefault(rule, Counter())[self.role(clique)] += clique.spec.replicas
        return sizes

    @cached_property
    def _sharing(self) -> Counter[tuple[object, str | None]]:
        """For each spread and domain, how many replicas are in it."""
        spreads = ((rule, values) for rule, values in self._landed.items() if rule.family)
        return Counter((rule[1:], value) for rule, values in spreads for value in values)

    @cached_property
    def _taken(self) -> dict[object, frozenset[str]]:
        taken: dict[object, set[str]] = {}
        for spread, value in self._sharing:
            taken.setdefault(spread, set()).update([value] if value else ())
        return {spread: frozenset(values) for spread, values in taken.items()}


Topologies = Mapping[str, Topology]
"""By the UID of the set."""


def _commonest(values: Counter[str | None] | None) -> str | None:
    known = [(count, value) for value, count in (values or {}).items() if value is not None]
    return max(known)[1] if known else None
