"""Which of a set's gangs and surplus pods are built now. The rest, its backlog, are only counted.

Things that are alike stand in a line: the set's replicas, the scaled gangs of one group in one
replica, or the surplus of one clique. If the first that waits does not fit, none behind it would.
So each line has at least one that waits, and as many as it has had admitted. Beyond that the lines
share an allowance, within which an ordinary set is built whole. What exists always stays.
"""

import heapq
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Set
from dataclasses import dataclass, field
from itertools import islice

from gangop.api import names
from gangop.api.crds import CLIQUE
from gangop.api.podgang import GangClique
from gangop.api.status import FLEETING
from gangop.planning.desired.demands import Demands
from gangop.planning.model.indices import Indices
from gangop.planning.model.members import PodsByClique
from gangop.planning.model.records import Pod, StoredGang
from gangop.planning.model.snapshot import SetSnapshot, Snapshot
from gangop.planning.model.workload import ScaleTarget

MOST_SHARES = 20  # However many sets a namespace has, each gets this part of the allowance.

Scales = Mapping[int, Sequence[ScaleTarget]]


@dataclass
class _Line:
    weight: int
    least: int = 1
    admitted: int = 0
    waiting: int = 0

    def note(self, is_admitted: bool) -> None:
        self.admitted += is_admitted
        self.waiting += not is_admitted

    def owed(self, most: int) -> int:
        """How many more it gets, whatever the other lines have."""
        return max(max(self.least, min(self.admitted, most // self.weight)) - self.waiting, 0)


@dataclass
class _GroupLine(_Line):
    has_base: bool = False
    built: list[int] = field(default_factory=list)
    unbuilt: Iterator[int] = field(default_factory=lambda: iter(()))


class Allowance:
    """Hands out one pass's allowance for one set. Sizes are in pods."""

    def __init__(
        self, snapshot: Snapshot, observed: SetSnapshot, pods: PodsByClique, is_fitted: bool
    ) -> None:
        self._observed, self._owner, self._pods = observed, observed.record, pods
        self._template, self._is_fitted = self._owner.spec.template, is_fitted
        self._demands = Demands(snapshot, self._owner)
        self._most = snapshot.config.most_waiting_pods
        # An autoscaler adds nodes only for the pods that it sees, and each round takes minutes.
        shares = min(snapshot.sets_in_namespace, MOST_SHARES) if is_fitted else 1
        self._share = self._most // max(shares, 1)
        if observed.window and observed.window.rest.backlog:
            self._share = 0  # Replicas that are out of view may have used it up.
        elif observed.window:
            self._share = self._most * len(self._template.cliques)  # A whole pass has built all.
        self._spare_pods: Counter[str] | None = None
        # The base gang of each set replica, or a scaled gang where a scale-in has taken that.
        gangs = sorted(observed.gangs.values(), key=lambda gang: not gang.spec.base_gang)
        self._first_gangs = {gang.spec.set_replica: gang for gang in gangs}
        self.bases_to_come = False
        """Whether replicas are left out, and nothing says that they would have to wait."""

    def replicas(
        self, wanted: Indices, existing: Scales, is_taken: Callable[[int], bool]
    ) -> list[int]:
        """The new replicas to build beside the existing ones, lowest first."""
        line = _Line(*self._demands.of_replica())
        sizes = {c.name: c.spec.replicas for c in self._template.standalone_cliques}
        is_idle = not any(sizes.values()) and not any(g.replicas for g in self._template.groups)
        is_stuck = is_idle
        for index, own in existing.items():
            base = self._first_gangs.get(index)
            # Another minimum than the template's says nothing of whether a new replica would fit.
            is_alike = all(bool(t.spec.replicas) == bool(t.spec.template_replicas) for t in own)
            if base and self._is_admitted(base):
                line.note(True)
            elif is_alike and not is_taken(index):
                line.note(False)
                is_stuck |= bool(
                    base and base.status and base.status.reason not in (None, *FLEETING)
                )
        share = self._most if is_idle else self._share
        room, new = max(line.owed(self._most), share // line.weight - line.waiting), []
        for index in (each for each in wanted if each not in existing):
            if room <= 0:
                self.bases_to_come = not is_stuck
                break
            new.append(index)
            room -= not is_taken(index)
        return new

    def group_replicas(
        self,
        scales: Scales,
        wanted: Callable[[int, ScaleTarget], Indices],
        in_base: Mapping[str, Sequence[int]],
    ) -> dict[str, Sequence[int]]:
        """The group replicas to build, by the name of their scale target."""
        targets: dict[str, dict[int, ScaleTarget]] = {}
        for replica, own in scales.items():
            for target in (each for each in own if each.kind != CLIQUE.name):
                targets.setdefault(target.member, {})[replica] = target
        existing = self._existing_group_replicas() if targets else {}
        found: dict[str, Sequence[int]] = {}
        for group, own_targets in targets.items():
            weight, least, together = self._demands.of_group(group)
            lines = {}
            for replica, target in own_targets.items():
                line = lines[replica] = _GroupLine(weight, least)
                built, first = existing.get((replica, group), set()), set(in_base[target.name])
                self._fill(line, replica, target, wanted(replica, target), built - first, first)
            room = max(self._share // len(targets) // weight, together)
            room -= sum(line.waiting for line in lines.values())
            _take_turns(lines, room)
            for replica, target in own_targets.items():
                found[target.name] = [*in_base[target.name], *sorted(lines[replica].built)]
        return found

    def backlog(
        self, clique: GangClique, indices: Sequence[int], used: Set[int], live: Mapping[int, Pod]
    ) -> Set[int]:
        """The slots to leave empty for now. `used` are those that have, or have had, a pod."""
        empty = [index for index in indices if index not in used]
        lacking = max(clique.minimum - (len(indices) - len(empty)), 0)
        if len(empty) <= lacking or clique.name not in self._owner.parsed_cliques:
            return frozenset()
        line = _Line(1, self._demands.of_surplus(clique.name)[0])
        line.admitted = sum(map(self._has_place, live.values()))
        line.waiting = _waiting_surplus(len(live), line.admitted, clique.minimum)
        owed = line.owed(self._most) if line.admitted or used or line.least > 1 else 0
        spare = self._spare()
        count = min(max(owed, spare[clique.name]), len(empty) - lacking)
        if segments := self._owner.parsed_cliques[clique.name].template.segments:
            last = empty[lacking + count - 1] // segments.size if lacking + count else None
            count += sum(index // segments.size == last for index in empty[lacking + count :])
        spare[clique.name] -= count
        return frozenset(empty[lacking + count :])

    def _spare(self) -> Counter[str]:
        """By clique, how many more surplus pods may wait."""
        if self._spare_pods is None:
            self._spare_pods, cliques = Counter(), self._owner.parsed_cliques
            for name in cliques:
                together = self._demands.of_surplus(name)[1]
                self._spare_pods[name] = max(self._share // len(cliques), together)
            for (_, _, name), found in self._pods.items():
                live = [pod for _, pod in found if pod.live]
                minimum = cliques[name].template.spec.minimum if name in cliques else 0
                placed = sum(map(self._has_place, live))
                self._spare_pods[name] -= _waiting_surplus(len(live), placed, minimum)
        return self._spare_pods

    def _fill(
        self,
        line: _GroupLine,
        replica: int,
        target: ScaleTarget,
        wanted: Indices,
        existing: Set[int],
        in_base: Set[int],
    ) -> None:
        """Gives the line what exists, and what it is owed."""
        line.built = [index for index in existing if index in wanted]
        for index in line.built:
            gang = self._observed.gangs.get(names.join(target.name, index))
            line.note(gang is not None and self._is_admitted(gang))
        base = self._first_gangs.get(replica)
        line.has_base = base is not None and self._is_admitted(base)
        line.unbuilt = (k for k in wanted if k not in existing and k not in in_base)
        if line.has_base or line.least > 1:
            owed = list(islice(line.unbuilt, line.owed(self._most)))
            line.built += owed
            line.waiting += len(owed)

    def _existing_group_replicas(self) -> dict[tuple[int, str | None], set[int]]:
        groups = {name: each.name for each in self._template.groups for name in each.clique_names}
        specs = (gang.spec for gang in self._observed.gangs.values())
        recorded = ((s.set_replica, c.group, c.group_replica) for s in specs for c in s.cliques)
        with_pods = ((replica, groups.get(clique), index) for replica, index, clique in self._pods)
        found: dict[tuple[int, str | None], set[int]] = {}
        for replica, group, index in (*recorded, *with_pods):
            found.setdefault((replica, group), set()).add(index or 0)
        return found

    def _is_admitted(self, gang: StoredGang) -> bool:
        """The pods show it first, and the status still does once they have gone."""
        steps, spec = gang.milestones_of(gang.spec.attempt), gang.spec
        keys = ((spec.set_replica, each.group_replica, each.name) for each in spec.cliques)
        pods = (pod for key in keys for _, pod in self._pods.get(key, ()))
        placed = (self._has_place(pod) for pod in pods if pod.attempt >= spec.attempt)
        return bool(steps.admitted if self._is_fitted else steps.scheduled) or any(placed)

    def _has_place(self, pod: Pod) -> bool:
        """Where gangop does not choose the nodes, it releases pods that may never find one."""
        return not pod.gated if self._is_fitted else pod.node is not None


def _waiting_surplus(live: int, placed: int, minimum: int) -> int:
    return max(live - max(placed, minimum), 0)


def _take_turns(lines: Mapping[int, _GroupLine], room: int) -> None:
    """Shares out the room in the order of admission: by index, and then by set replica."""

    def turns(replica: int) -> Iterable[tuple[bool, int, int]]:
        return ((not lines[replica].has_base, index, replica) for index in lines[replica].unbuilt)

    for _, index, replica in islice(heapq.merge(*map(turns, lines)), max(room, 0)):
        lines[replica].built.append(index)
