"""Which replicas of a set or a group stay in a scale-in, and which gang each group replica is in.

A scale-in takes what does not serve, and among equals the highest index. The PodGangs of those
that stay are the record, so a later pass finds the same indices.
"""

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence, Set
from functools import cached_property
from itertools import islice

from gangop.api import names
from gangop.api.podgang import Cause, GangClique, Halt
from gangop.planning.model import members
from gangop.planning.model.indices import Indices
from gangop.planning.model.records import Pod, StoredGang
from gangop.planning.model.workload import ScaleTarget
from gangop.planning.spec.parsed_spec import ParsedSpec

# How useful a replica is. One whose PodGang has gone may be on its way out, so it ranks lower.
# A surge stays only if the scale has grown, as it must not displace a replica with its data.
_SURGE, _ABSENT, _WAITING, _SCHEDULED, _SERVING_UNRECORDED, _SERVING = range(6)
_Recorded = list[tuple[StoredGang, GangClique]]


class Survivors:
    def __init__(
        self,
        set_name: str,
        parsed: ParsedSpec,
        gangs: Mapping[int, Sequence[StoredGang]],
        pods: members.PodsByClique,
    ) -> None:
        self._set_name, self._parsed, self._gangs, self._pods = set_name, parsed, gangs, pods
        self._worlds: dict[tuple[int, str | None], dict[int, _Recorded]] = {}
        for replica, gang in ((k, each) for k, own in gangs.items() for each in own):
            for clique in () if gang.deleting else gang.spec.cliques:
                self._world(replica, clique.group, clique.group_replica).append((gang, clique))
        for (replica, index, name), found in pods.items():
            group = parsed.group_of.get(name)
            known = name in parsed.cliques and (group is None) == (index is None)
            if known and min(replica, index or 0) >= 0 and any(pod.live for _, pod in found):
                self._world(replica, group.name if group else None, index)

    def of_set(self, idle: Set[int]) -> tuple[Indices, list[int]]:
        """The set replicas that stay, and the others that exist, with the most useful first.

        `idle` are those that have other children than gangs and pods.
        """
        existing = idle | {replica for replica, _ in self._worlds}
        return self._choose(existing, self._parsed.spec.replicas, self._set_standing)

    def of_group(self, replica: int, group: str, count: int) -> tuple[Indices, list[int]]:
        existing = self._worlds.get((replica, group), {})
        return self._choose(existing, count, lambda index: self._standing(replica, group, index))

    def count(self, replica: int, group: str) -> int:
        return len(self._worlds.get((replica, group), ()))

    def in_base(self, replica: int, target: ScaleTarget, indices: Indices) -> list[int]:
        """A set replica starts with the lowest minAvailable of each group in its base gang.

        After that each group replica stays in its gang, as its pods carry that gang's name.
        """
        minimum, group = target.spec.min_available, target.member
        if replica not in self._under_way:
            return list(islice(target.indices, minimum))
        worlds, base = self._worlds.get((replica, group), {}), names.join(self._set_name, replica)

        def is_in_base(index: int) -> bool:
            if recorded := worlds.get(index):
                return any(gang.name == base and not c.failed for gang, c in recorded)
            homes = {p.occupant.labels.get(names.GANG) for p in self._live(replica, group, index)}
            own = names.join(target.name, index)
            return base in homes or (index < minimum and own not in homes)

        candidates = sorted({*worlds, *islice(indices, minimum)})
        return [index for index in candidates if index in indices and is_in_base(index)]

    def _world(self, replica: int, group: str | None, index: int | None) -> _Recorded:
        return self._worlds.setdefault((replica, group), {}).setdefault(index or 0, [])

    def _choose(
        self, existing: Collection[int], count: int, standing: Callable[[int], int]
    ) -> tuple[Indices, list[int]]:
        if self._parsed.spec.completion:  # A run's replicas share out their work by index.
            return Indices(count), sorted(index for index in existing if index >= count)
        if len(existing) <= count:
            return Indices(count, existing), []
        order = sorted(existing, key=lambda index: (-standing(index), index))
        return Indices(count, order[:count]), order[count:]

    def _set_standing(self, replica: int) -> int:
        """That of its weakest part, where a group is as good as its best minAvailable replicas."""
        cliques = (clique for gang in self._gangs.get(replica, ()) for clique in gang.spec.cliques)
        if any(clique.surge == "SetReplica" for clique in cliques):
            return _SURGE
        parts: list[int] = []
        needs = [(None, 1), *((g.name, g.min_available) for g in self._parsed.spec.template.groups)]
        for group, minimum in needs:
            indices = self._worlds.get((replica, group), ())
            parts += sorted(self._standing(replica, group, index) for index in indices)[-minimum:]
        return min(parts, default=_ABSENT)

    def _standing(self, replica: int, group: str | None, index: int) -> int:
        recorded = self._worlds[replica, group][index]
        if any(clique.surge == "GroupReplica" for _, clique in recorded):
            return _SURGE
        if any(gang.spec.halt for gang, _ in recorded):
            return _WAITING
        # To take it in place of an old one would only make the rollout take that one too.
        given = (each for _, clique in recorded for each in (clique.handovers or {}).values())
        if any(each.cause != Cause.RESTART for each in given):
            return _SERVING
        cliques = list(self._members(replica, group, index))
        if all(sum(pod.ready for pod in pods) >= minimum for minimum, pods in cliques):
            return _SERVING if recorded else _SERVING_UNRECORDED
        bound = all(sum(bool(pod.node) for pod in pods) >= minimum for minimum, pods in cliques)
        # During a rollout, a bound replica may have a revision that will never serve.
        return _SCHEDULED if bound and not self._is_rolling else _WAITING

    def _members(
        self, replica: int, group: str | None, index: int
    ) -> Iterator[tuple[int, Collection[Pod]]]:
        """The minimum and the pods of each clique, by its PodGang or else by the template."""
        number, recorded = None if group is None else index, self._worlds[replica, group][index]
        for gang, clique in recorded:
            found = self._pods.get((replica, number, clique.name), ())
            eligible = members.eligible(gang.spec, clique, found)
            yield clique.minimum, members.one_per_slot(eligible).values()
        for name in () if recorded else self._cliques_of(group):
            spec = self._parsed.cliques[name].template.spec
            pods = members.one_per_slot(self._pods.get((replica, number, name), ()))
            yield min(spec.minimum, spec.replicas), pods.values()

    def _cliques_of(self, group: str | None) -> list[str]:
        group_of = self._parsed.group_of
        return [
            n
            for n in self._parsed.cliques
            if (group_of[n].name if n in group_of else None) == group
        ]

    def _live(self, replica: int, group: str, index: int) -> Iterator[Pod]:
        found = (self._pods.get((replica, index, name), ()) for name in self._cliques_of(group))
        return (pod for pods in found for _, pod in pods if pod.live)

    @cached_property
    def _is_rolling(self) -> bool:
        wanted, gangs = self._parsed.cliques, (g for own in self._gangs.values() for g in own)
        cliques = (c for gang in gangs for c in gang.spec.cliques if c.name in wanted)
        return any(clique.revision != wanted[clique.name].revision for clique in cliques)

    @cached_property
    def _under_way(self) -> Set[int]:
        """The set replicas that have released pods, or have had since they last started anew."""
        found = {replica for replica, own in self._gangs.items() if any(map(_has_begun, own))}
        for (replica, _, _), pods in self._pods.items():
            if replica not in found and any(pod.live and not pod.gated for _, pod in pods):
                found.add(replica)
        return found


def _has_begun(gang: StoredGang) -> bool:
    spec = gang.spec
    if spec.halt:
        return spec.halt != Halt.SUSPENDED
    return bool(spec.replaces or gang.milestones_of(spec.attempt).admitted)
