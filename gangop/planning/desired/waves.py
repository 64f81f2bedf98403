"""Puts a gang's cliques in waves. A wave is the cliques that start together."""

from collections.abc import Mapping, Sequence, Set
from functools import cached_property
from itertools import count

from gangop.api import names
from gangop.api.podgang import Cause, PodGangSpec, Wave
from gangop.planning.desired.drafts import Draft, has_started
from gangop.planning.model.members import PodsByClique
from gangop.planning.model.ranks import World, world_of
from gangop.planning.model.records import StoredGang


class Waves:
    def __init__(self, pods: PodsByClique, is_rigid: bool) -> None:
        """A set `is_rigid` if it is a run, or if another scheduler knows its gangs as groups."""
        self._pods, self._is_rigid = pods, is_rigid

    def assign(self, spec: PodGangSpec, stored: StoredGang | None, drafts: Sequence[Draft]) -> None:
        """Active cliques that have no wave make up a new one, or one for each model replica."""
        started = has_started(drafts)
        for draft in drafts:
            stays = started and draft.before and draft.wanted.minimum
            draft.update(wave=draft.before.wave if draft.before and stays else None)
        new = [draft for draft in drafts if draft.wanted.minimum and not draft.wanted.wave]
        apart = new and stored and self._start_apart(spec, stored, new, started)
        waves: dict[World | None, list[Draft]] = {}
        for draft in new:
            waves.setdefault(world_of(draft.wanted) if apart else None, []).append(draft)
        earlier = stored if started and new else None
        used = {c.wave.number for c in earlier.spec.cliques if c.wave} if earlier else set()
        numbers = (n for n in count(earlier.generation if earlier else 0) if n not in used)
        for number, members in zip(numbers, waves.values(), strict=False):
            total = sum(draft.wanted.minimum for draft in members)
            for draft in members:
                draft.update(wave=Wave(number=number, pods=draft.wanted.minimum, total=total))

    def _start_apart(
        self, spec: PodGangSpec, stored: StoredGang, new: Sequence[Draft], started: bool
    ) -> bool:
        """Model replicas that start again beside running ones need not wait for each other."""
        given = [(draft.before and draft.before.handovers) or {} for draft in new]
        if self._is_rigid or any(h.cause != Cause.RESTART for g in given for h in g.values()):
            return False
        if started:
            return all(given)
        replaces = spec.replaces or stored.milestones_of(spec.attempt).scheduled
        return bool(replaces and self._released.get(spec.set_replica, frozenset()) - {stored.name})

    @cached_property
    def _released(self) -> Mapping[int, Set[str]]:
        """By set replica, the names of the gangs that have released pods."""
        found: dict[int, set[str]] = {}
        for (replica, _, _), pods in self._pods.items():
            labels = (pod.occupant.labels for _, pod in pods if pod.live and not pod.gated)
            found.setdefault(replica, set()).update(each.get(names.GANG, "") for each in labels)
        return found
