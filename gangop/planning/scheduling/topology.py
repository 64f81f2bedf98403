"""Turns a set's topology rules into domain constraints, and finds the domain that each one has.

No domain is stored. It is where the scope's bound and promised pods are, so later gangs, surplus
and replacements follow them, and a scope with no pods left is free to move.
"""

from collections import ChainMap, Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, MutableMapping, Sequence, Set
from functools import cached_property
from typing import NamedTuple

from gangop.api import names
from gangop.api.features import TopologyConstraint
from gangop.api.podgang import Domain
from gangop.api.status import Details, Reason
from gangop.api.topology import BUILT_IN_LEVELS
from gangop.placement.admission import PodSet
from gangop.placement.keys import PodKey
from gangop.placement.query import DomainConstraint
from gangop.planning.model import compute_domains, pod_slots, ranks, segments
from gangop.planning.model.records import Pod
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.model.waits import Wait
from gangop.planning.model.workload import Clique, Gang, Workload
from gangop.planning.scheduling import domain_span
from gangop.planning.spec import sharing, topology_constraints


class Rule(NamedTuple):
    """One level of a topologyConstraint. `rule[1:]` is equal for all the rules of one spread."""

    scope: str
    """The set replica, group replica or clique that it keeps together."""
    level: str
    required: bool
    family: str | None = None
    """For a spread, what the scope is a replica of."""
    segment: int | None = None
    """Which segment of the clique, if it is about one alone."""


def levels_of(snapshot: Snapshot, workload: Workload) -> Mapping[str, str]:
    """Node labels by level."""
    parsed = workload.record.parsed
    name = topology_constraints.topology_name(parsed.spec.template) if parsed else None
    if name is None:
        return BUILT_IN_LEVELS
    binding = snapshot.topologies.get(name)
    return binding.levels if binding else {}


def _side_by_side(levels: Mapping[str, str]) -> tuple[str, ...]:
    """The labels that tell how near two nodes are. NVLink counts even if it is not a level."""
    labels = dict.fromkeys([*levels.values(), BUILT_IN_LEVELS["nvlink"]])
    return tuple(label for label in labels if label != BUILT_IN_LEVELS["host"])


def _rules(scope: str, family: str, written: TopologyConstraint | None) -> Iterator[Rule]:
    if written:
        for required in (True, False):
            for levels, apart in ((written.spread, family), (written.packing, None)):
                if levels and (level := levels.required if required else levels.preferred):
                    yield Rule(scope, level, required, apart)


class Topology:
    """The topology rules of one set, and the domains that its pods are in."""

    def __init__(self, snapshot: Snapshot, workload: Workload) -> None:
        self._moving: Set[str] = frozenset()
        self._snapshot, self._workload, self._owner = snapshot, workload, workload.record
        self._levels = levels_of(snapshot, workload)
        self._labels = _side_by_side(self._levels)
        parsed = self._owner.parsed
        self._template = parsed.spec.template if parsed else None
        self._constrained = bool(parsed and any(topology_constraints.written(parsed.spec.template)))
        self._quorums: dict[str, Counter[str | None]] = {}
        self._spanning: dict[str, bool] = {}

    def without(self, moving: Set[str]) -> "Topology":
        """The topology as it would be if these pods had no nodes. It costs as much as they are."""
        other, fewer = Topology(self._snapshot, self._workload), dict[Rule, Counter[str | None]]()
        for gang, clique, pod in filter(None, map(self._members.get, moving)):
            own = self._segment(gang, clique, pod.slot.pod_index if pod.slot else None)
            for rule in (r for r in (*self.rules(gang, clique), *own) if r in self._landed):
                fewer.setdefault(rule, Counter()).update(self._weights(gang, [pod], rule))
        left = {rule: self._landed[rule] - counts for rule, counts in fewer.items()}
        other._moving, other._landed = moving, ChainMap(left, self._landed)
        other._sizes, other._over_racks = self._sizes, self._over_racks
        other._segmented = self._segmented
        return other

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

    def constraints(
        self, gang: Gang, clique: Clique, index: int | None = None
    ) -> tuple[DomainConstraint, ...]:
        """Those of the whole clique. With a slot's index, that of its segment too."""
        constraints = [
            DomainConstraint(
                (self._owner.uid, rule),
                rule.level,
                self._levels[rule.level],
                rule.required,
                _commonest(self._landed.get(rule)),
                rule.family and (self._owner.uid, rule[1:]),
                self._taken.get(rule[1:], frozenset()) if rule.family else frozenset(),
                final_sizes=tuple(self._sizes.get(rule, Counter()).items()),
                is_segment=rule.segment is not None,
                levels=self._labels,
            )
            for rule in (*self.rules(gang, clique), *self._segment(gang, clique, index))
            if rule.level in self._levels
        ]
        return (
            *self._of_compute_domains(clique),
            *constraints,
            *self._of_shared_claims(gang, clique),
        )

    def pod_sets(
        self, gang: Gang, clique: Clique, keys: Mapping[int, PodKey], homes: Mapping[int, str]
    ) -> Iterator[PodSet]:
        """What to ask the queue for these slots: a set of pods for each segment, or one in all."""
        for own in segments.split(clique, keys):
            constraints = self.constraints(gang, clique, own[0])
            theirs = tuple((keys[index], homes[index]) for index in own if index in homes)
            yield PodSet(self.role(clique), tuple(keys[k] for k in own), constraints, theirs)

    def near_peers(
        self, gang: Gang, clique: Clique, constraints: Sequence[DomainConstraint]
    ) -> tuple[DomainConstraint, ...]:
        """A replacement first tries the NVLink domain of the pods that it shares ranks with."""
        label, world = BUILT_IN_LEVELS["nvlink"], ranks.world_of(clique.spec)
        if any(each.label == label or each.is_segment for each in constraints):
            return ()
        peers = (c for c in gang.cliques if ranks.world_of(c.spec) == world)
        pods = (p for c in peers for p in c.pods.values() if p.occupant.requests.is_accelerated)
        value = _commonest(Counter(self._values((pod.node for pod in pods), label)))
        if value is None:
            return ()
        key = self._owner.uid, gang.name, world
        return (DomainConstraint(key, "nvlink", label, False, value),)

    def domains_of(
        self, gang: Gang, slots: Iterable[tuple[Clique, int]], node: str
    ) -> dict[str, str]:
        """The labels that another node must share with this one, for these slots to go there."""
        labels = self._snapshot.node_labels(node) or {}
        constraints = (each for slot in slots for each in self.constraints(gang, *slot))
        required = {each.label for each in constraints if each.required} - {BUILT_IN_LEVELS["host"]}
        return {key: labels[key] for key in sorted(required) if key in labels}

    def role(self, clique: Clique) -> str:
        return f"{self._owner.name}/{clique.spec.name}"

    def obstacle(self, gang: Gang) -> Wait | None:
        """Why a required rule cannot be applied. The gang then waits, and does not ignore it."""
        if self._too_wide:
            return self._too_wide
        rules = (r for c in gang.cliques for r in (*self.rules(gang, c), *self._doubtful(gang, c)))
        for rule in (each for each in rules if each.required):
            if rule.level not in self._levels:
                details = Details(topology_level=rule.level)
                return Wait(Reason.TOPOLOGY_UNAVAILABLE, self._unknown(rule), details)
            if list(self._landed.get(rule, ())) == [None]:
                label = self._levels[rule.level]
                part = "" if rule.segment is None else f"segment {rule.segment} of "
                message = f"The nodes of {part}{rule.scope} have lost the label {label}, so its "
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
        for clique in gang.cliques:
            rules = dict.fromkeys(r for k in clique.pods for r in self._segment(gang, clique, k))
            if each := [self._landed[rule] for rule in rules if self._landed.get(rule)]:
                first, values = next(iter(rules)), {value for own in each for value in own}
                yield Domain(
                    scope=first.scope,
                    constraint="segments",
                    level=first.level,
                    required=True,
                    values=sorted(filter(None, values))[:20],
                    met=None not in values and all(len(own) == 1 for own in each),
                )

    def _segment(self, gang: Gang, clique: Clique, index: int | None) -> list[Rule]:
        """The rule of the slot's segment, if it has one."""
        if index is None or not (written := segments.of(clique)):
            return []
        name = pod_slots.clique_name(self._owner, gang.spec.set_replica, clique.spec)
        return [Rule(name, written.pack, True, segment=segments.number(clique, index))]

    def _doubtful(self, gang: Gang, clique: Clique) -> list[Rule]:
        """One segment's rule that stands for all: one whose domain is unknown, if there is any."""
        first = self._segment(gang, clique, 0 if clique.spec.replicas else None)
        return [self._unlabelled.get(rule.scope, rule) for rule in first]

    @cached_property
    def _unlabelled(self) -> Mapping[str, Rule]:
        landed = self._landed.items()
        return {r.scope: r for r, own in landed if r.segment is not None and list(own) == [None]}

    @cached_property
    def _too_wide(self) -> Wait | None:
        """The order of a binding's levels is known only here."""
        levels = list(self._levels)
        found = topology_constraints.too_wide(self._template, levels) if self._template else ()
        waits = (
            Wait(Reason.TOPOLOGY_UNAVAILABLE, p.message, Details(field=p.field)) for p in found
        )
        return next(waits, None)

    def _unknown(self, rule: Rule) -> str:
        name = topology_constraints.topology_name(self._template) if self._template else None
        field = "topologyConstraint" if rule.segment is None else "topologyConstraint.segments.pack"
        start = f"{field} requires the level {rule.level}, but"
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

    def _of_compute_domains(self, clique: Clique) -> Iterator[DomainConstraint]:
        """The pods of a ComputeDomain that is managed, or has a size, keep to one NVLink domain."""
        label, snapshot = BUILT_IN_LEVELS["nvlink"], self._snapshot
        for template in clique.claim_templates:
            domain = snapshot.domains.get(template)
            managed = template == clique.domain
            if domain and (managed or domain.num_nodes):
                if template not in self._quorums:
                    claimants = compute_domains.claimants(snapshot, template)
                    pods = (pod for pod in claimants if pod.uid not in self._moving)
                    homes = (p.node or p.pinned or snapshot.promises.get(p.uid) for p in pods)
                    self._quorums[template] = Counter(self._values(homes, label))
                value = _commonest(self._quorums[template])
                if template not in self._segmented and (managed or not self._may_span(template)):
                    yield DomainConstraint(domain.uid, "nvlink", label, value=value, lenient=True)
                elif (
                    not any(r.family for r in self._over_racks) and len(self._quorums[template]) < 2
                ):
                    yield DomainConstraint((domain.uid, False), "nvlink", label, False, value)

    def _may_span(self, template: str) -> bool:
        if template not in self._spanning:
            spans = bool(self._over_racks) or domain_span.exceeds_a_rack(
                self._snapshot, self._workload, template
            )
            self._spanning[template] = spans
        return self._spanning[template]

    @cached_property
    def _over_racks(self) -> list[Rule]:
        """The set's own rules on how its pods are to lie over NVLink domains."""
        return [rule for _, _, rule in self._ruled() if self._is_rack(rule.level)]

    @cached_property
    def _segmented(self) -> Set[str]:
        """The claim templates of the cliques whose segments each take a rack."""
        cliques = (c for g in self._workload.gangs if self._constrained for c in g.cliques)
        found = (c for c in cliques if (own := segments.of(c)) and self._is_rack(own.pack))
        return {template for clique in found for template in clique.claim_templates}

    def _is_rack(self, level: str) -> bool:
        return level == "rack" or self._levels.get(level) == BUILT_IN_LEVELS["nvlink"]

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
    def _members(self) -> Mapping[str, tuple[Gang, Clique, Pod]]:
        cliques = ((gang, clique) for gang in self._workload.gangs for clique in gang.cliques)
        return {pod.uid: (g, c, pod) for g, c in cliques for pod in c.pods.values()}

    @cached_property
    def _landed(self) -> MutableMapping[Rule, Counter[str | None]]:
        """For each rule, the domains of its pods."""
        landed: dict[Rule, Counter[str | None]] = {}
        for gang, clique, rule in self._ruled():
            if rule.level in self._levels:
                counts = landed.setdefault(rule, Counter())
                counts.update(self._weights(gang, clique.pods.values(), rule))
        for gang in self._workload.gangs if self._constrained else ():
            for clique in filter(segments.of, gang.cliques):
                for own in segments.split(clique, clique.pods):
                    (rule,) = self._segment(gang, clique, own[0])
                    if rule.level in self._levels:
                        landed[rule] = self._weights(gang, [clique.pods[k] for k in own], rule)
        return landed

    def _weights(self, gang: Gang, pods: Collection[Pod], rule: Rule) -> Counter[str | None]:
        """A bound pod outweighs all the promised, as a promise can still be changed."""
        label = self._levels[rule.level]
        counts = Counter(self._values(map(gang.home, pods), label))
        for value in self._values((pod.node for pod in pods), label):
            counts[value] += names.MAX_PODS
        return counts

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
