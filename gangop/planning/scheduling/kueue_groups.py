"""Works out which pods have a place in a pod group of Kueue's.

Each wave is one group, whose Workload has a fixed number of places for each role. A pod joins
while a place is free for it, and any other pod queues alone.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property

from gangop import backends
from gangop.backends.base import KueueGroup
from gangop.planning.model import handovers
from gangop.planning.model.admission_groups import is_queued
from gangop.planning.model.kueue import Eviction
from gangop.planning.model.owned import digest
from gangop.planning.model.records import Pod
from gangop.planning.model.results import Clock
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.model.workload import Clique, Gang
from gangop.planning.scheduling import queue_settings
from gangop.planning.spec import domain_scopes

NO_ROLE = "gangop-none"
"""Kueue passes over a pod whose role is not in the Workload, so this one frees the pod's place."""
# The fields of a podSpec that decide which quota and which flavor a pod gets.
_SHAPE = (
    *("nodeSelector", "affinity", "tolerations", "topologySpreadConstraints", "runtimeClassName"),
    *("priorityClassName", "overhead", "resources", "resourceClaims"),
)


def of_gang(snapshot: Snapshot, gang: Gang, clock: Clock) -> Iterator["WaveGroup"]:
    if backends.KUEUE in gang.backends and not gang.spec.halt:
        waves: dict[int, list[Clique]] = {}
        for clique in (each for each in gang.cliques if each.spec.wave):
            waves.setdefault(clique.wave, []).append(clique)
        yield from (WaveGroup(snapshot, gang, cliques, clock) for cliques in waves.values())


def has_a_place(pod: Pod) -> bool:
    """Kueue counts a pod until it has failed or gone, even if it has succeeded or is deleted."""
    is_over = pod.phase == "Failed" or (pod.deleting and not pod.node)
    return pod.kueue is not None and pod.kueue.role != NO_ROLE and not is_over


class WaveGroup:
    def __init__(
        self, snapshot: Snapshot, gang: Gang, cliques: Sequence[Clique], clock: Clock
    ) -> None:
        self.gang, self.cliques, self.wave, self._clock = gang, cliques, cliques[0].wave, clock
        # Kueue never admits a group a second time, so each attempt has a name of its own.
        identity = gang.stored and gang.stored.uid, gang.spec.attempt, self.wave
        self.name = f"{gang.name[:52]}-{digest(identity)}"
        self.pods = snapshot.kueue.pods.get(self.name, ())
        self.workload = snapshot.kueue.workloads.get(self.name)
        self._eviction = snapshot.kueue.evictions.get((gang.owner.namespace, self.name))
        self._is_serving = all(pod.kueue and pod.kueue.serving for pod in self.pods)
        self._labels, _ = backends.KUEUE.passed_on(queue_settings.in_effect(snapshot, gang.owner))
        self._has_begun = any(clique.started for clique in cliques)
        live = (pod for clique in cliques for pod in clique.pods.values())
        self._members = {pod.uid: pod for pod in live if self._includes(pod)}

    def _includes(self, pod: Pod) -> bool:
        return pod.kueue is not None and pod.kueue.group == self.name

    @cached_property
    def _slots(self) -> list[tuple[Clique, int]]:
        """Those that the group began with."""
        return [
            (clique, index)
            for clique in self.cliques
            for index in clique.spec.indices
            if clique.spec.wave and index < clique.spec.wave.pods and index not in clique.finished
        ]

    @cached_property
    def _roles(self) -> Mapping[str, str | None]:
        """Kueue's own choice would differ between a first pod and one without a preflight."""
        known = {(p.slot.clique, p.revision): p.kueue.role for p in self.pods if p.slot and p.kueue}
        found: dict[str, str | None] = {}
        for clique in self.cliques:
            role = known.get((clique.spec.name, clique.parsed.revision if clique.parsed else ""))
            found[clique.key] = _role(clique) if self._is_serving else role or None
        return found

    @cached_property
    def leaving(self) -> list[Pod]:
        """The pods that have a place and are not members, such as ranks that have finished."""
        others = (pod for pod in self.pods if pod.uid not in self._members)
        return [pod for pod in others if has_a_place(pod) and self._can_leave(pod)]

    def _can_leave(self, pod: Pod) -> bool:
        """In a group that is not serving, Kueue's finalizer keeps a pod until it has failed."""
        if self._is_serving:
            return True
        limit = handovers.given_up_at(self.gang.owner, pod)
        return not (pod.finished or (limit and self._clock.has_passed(limit)))

    @cached_property
    def _staying(self) -> Counter[str]:
        leaving = {pod.uid for pod in self.leaving}
        placed = (pod for pod in self.pods if has_a_place(pod) and pod.uid not in leaving)
        return Counter(pod.kueue.role for pod in placed if pod.kueue)

    @cached_property
    def _joining(self) -> list[tuple[Clique, int]]:
        empty = [(clique, index) for clique, index in self._slots if index not in clique.pods]
        if not self._members:  # A new group can only be formed by a whole wave.
            return [] if self._has_begun else empty
        if self.workload is None:
            return empty
        free, found = Counter(dict(self.workload.counts)) - self._staying, []
        for clique, index in empty:
            if (role := self._roles[clique.key]) is None or free[role] > 0:
                free[role or ""] -= 1
                found.append((clique, index))
        return found

    @property
    def goes_on(self) -> bool:
        return bool(self._members or self._joining)

    @property
    def can_free_places(self) -> bool:
        """With no member left, Kueue would take the group for another one."""
        return self._is_serving and bool(self._members)

    @cached_property
    def total(self) -> int:
        """How many pods Kueue is to expect. It evicts a group that has fewer for too long."""
        if self.workload and self._members:
            # Each pod carries this number, so it is not counted down as ranks finish.
            is_finishing = self._is_serving and any(clique.finished for clique in self.cliques)
            return 1 if is_finishing else sum(count for _, count in self.workload.counts)
        return next(clique.spec.wave.total for clique in self.cliques if clique.spec.wave)

    @property
    def needed_places(self) -> Counter[str] | None:
        """By role. None while that is not known."""
        roles = [self._roles[clique.key] for clique, _ in self._joining]
        is_known = self._members and all(roles) and not self.leaving
        return self._staying + Counter(filter(None, roles)) if is_known else None

    @property
    def for_next_pods(self) -> KueueGroup:
        places = {(clique.key, index) for clique, index in self._joining}
        member = next(iter(self._members.values()), None)
        labels = backends.KUEUE.passed_on(member.occupant.labels)[0] if member else self._labels
        settings = self._is_serving, labels, digest(self._labels)
        return KueueGroup(self.name, self.total, *settings, self._roles, places, bool(self.leaving))

    @property
    def eviction(self) -> Eviction | None:
        """Why Kueue has stopped its pods, if that is final or leaves the wave below its minimum."""
        if self._eviction is None:
            return None
        waiting = sum(map(is_queued, self._members.values()))
        if not self._has_begun and waiting >= len(self._slots):
            return None  # Kueue has stopped none, and queues them again by itself.
        outside = ((c, sum(not self._includes(p) for p in c.pods.values())) for c in self.cliques)
        is_short = any(count < clique.needed for clique, count in outside)
        return self._eviction if is_short or self._eviction.is_final else None

    @property
    def is_outgrown(self) -> bool:
        """Whether a wave that has yet to start needs more places, or another queue or priority."""
        if self._has_begun:
            return False
        written = {pod.kueue.labels_digest for pod in self._members.values() if pod.kueue}
        pods = (clique.pods.get(index) for clique, index in self._slots)
        placed = sum(self._includes(pod) for pod in pods if pod) + len(self._joining)
        return placed < len(self._slots) or not written <= {None, digest(self._labels)}


def _role(clique: Clique) -> str:
    """Cliques of one shape share a role, as a Workload can have only a few."""
    assert clique.parsed
    template = clique.parsed.template
    spec = template.spec.pod_spec
    containers = (*(spec.get("initContainers") or ()), *spec["containers"])
    shape = (
        [spec.get(field) for field in _SHAPE],
        [container.get("resources") for container in containers],
        template.devices and template.devices.to_json(),
        bool(domain_scopes.scope_of(template)),
        backends.KUEUE.passed_on(template.annotations or {}),
    )
    return f"gangop-{digest(shape)}"
