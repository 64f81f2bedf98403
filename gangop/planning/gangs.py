"""Divides a set replica into gangs, and works out the spec that each PodGang should have."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime

from gangop.api import names
from gangop.api.crds import CLIQUE
from gangop.api.podcliqueset import CliqueTemplate
from gangop.api.podgang import GangClique, PodGangSpec
from gangop.backends.base import Backend
from gangop.planning import members, ranks, slots, waves
from gangop.planning.blueprint import Blueprint
from gangop.planning.members import PodsByClique
from gangop.planning.model import Clique, Gang, Handle
from gangop.planning.records import CliqueSet, Pod, StoredGang
from gangop.planning.snapshot import SetSnapshot, Snapshot

Shape = list[GangClique]


def shapes(
    blueprint: Blueprint, base_name: str, handles: Sequence[Handle]
) -> Iterator[tuple[str, Shape]]:
    """The base gang and then the scaled gangs, by name. A gang with no pods does not exist."""

    def member(
        template: CliqueTemplate, replicas: int, group: str | None = None, index: int | None = None
    ) -> GangClique:
        return GangClique(
            name=template.name,
            group=group,
            group_replica=index,
            replicas=replicas,
            min_available=template.spec.minimum,
        )

    groups = {group.name: group for group in blueprint.spec.template.groups}
    found: dict[str, Shape] = {base_name: []}
    for handle in handles:
        if handle.kind == CLIQUE.name:
            template = blueprint.cliques[handle.member].template
            found[base_name].append(member(template, handle.spec.replicas))
            continue
        group = groups[handle.member]
        templates = [blueprint.cliques[name].template for name in group.clique_names]
        for index in range(handle.spec.replicas):
            name = base_name if index < group.min_available else names.join(handle.name, index)
            found.setdefault(name, []).extend(
                member(template, template.spec.replicas, group.name, index)
                for template in templates
            )
    return ((name, shape) for name, shape in found.items() if any(c.replicas for c in shape))


def as_recorded(owner: CliqueSet, stored: StoredGang, pods: PodsByClique) -> Gang:
    blueprints = owner.blueprint.cliques if owner.blueprint else {}
    cliques = [
        Clique(
            clique,
            blueprints.get(clique.name),
            members.one_per_slot(
                pods.get((stored.spec.set_replica, clique.group_replica, clique.name), ())
            ),
        )
        for clique in stored.spec.cliques
    ]
    return Gang(owner, stored.name, stored.spec, stored, cliques)


@dataclass(frozen=True)
class GangBuilder:
    """Carries a set's recorded decisions forward into the shapes that it should now have."""

    cluster: Snapshot
    snapshot: SetSnapshot
    blueprint: Blueprint
    pods: PodsByClique
    backends: tuple[Backend, ...]
    now: datetime

    def build(self, replica: int, name: str, shape: Shape, base: Gang | None) -> Gang:
        owner, stored = self.snapshot.record, self.snapshot.gangs.get(name)
        found = [self.pods.get((replica, c.group_replica, c.name), []) for c in shape]
        if stored:
            attempt, started_at = stored.spec.attempt, stored.spec.attempt_started_at
        else:  # It may have been deleted under running pods, whose labels still tell.
            attempts = (pod.attempt for pods in found for _, pod in pods if pod.live)
            attempt, started_at = max([1, *attempts]), self.now
        by_key = {(c.group_replica, c.name): c for c in (stored.spec.cliques if stored else ())}
        previous = [by_key.get((clique.group_replica, clique.name)) for clique in shape]
        setback = stored.spec.setback if stored else None
        gated = (pod for pods in found for _, pod in pods if pod.live and pod.gated)
        revisions = {each.revision for each in self.blueprint.cliques.values()}
        if any(pod.revision not in revisions for pod in gated):
            setback = None  # A changed template gets a fresh start.
        given_up = set((setback.pods if setback else None) or ())
        eligible = [[(k, pod) for k, pod in pods if pod.uid not in given_up] for pods in found]
        has_run = stored is not None and stored.has_run
        current = [
            self._members(c, pods, attempt, has_run)
            for c, pods in zip(shape, eligible, strict=True)
        ]

        fresh = ranks.lay_out(shape)
        inhabited = {ranks.world_of(c) for c, pods in zip(shape, current, strict=True) if pods}
        layout = [
            before.ranks if before and ranks.world_of(clique) in inhabited else new
            for clique, before, new in zip(shape, previous, fresh, strict=True)
        ]
        alive = [pod for pods in current for pod in pods.values()]
        started = not all(pod.gated for pod in alive)
        resized = any(a and b and a.count != b.count for a, b in zip(layout, fresh, strict=True))
        waiting = not has_run and all(pod.phase == "Pending" for pod in alive)
        if (layout != fresh and not started) or (resized and waiting):
            # These pods have the old ranks in their environment, and none has run yet.
            attempt, started_at, layout, started = attempt + 1, self.now, fresh, False
            previous, current = [None for _ in shape], [{} for _ in shape]
        joined = waves.assign(
            shape,
            [before.wave if before and started else None for before in previous],
            stored.generation if stored and started else 0,
        )

        cliques, leavers = [], list[Pod]()
        for wanted, ranked, wave, before, live, pods in zip(
            shape, layout, joined, previous, current, found, strict=True
        ):
            wanted = wanted.model_copy(update={"ranks": ranked, "wave": wave})
            clique = self._clique(replica, attempt, wanted, before, live, pods)
            cliques.append(clique)
            leavers += (
                pod
                for index, pod in pods
                if not pod.deleting
                and clique.pods.get(index) is not pod
                and not (pod.finished and index in clique.cooling)
            )
        spec = PodGangSpec(
            pod_clique_set=owner.name,
            set_replica=replica,
            base_gang=base.name if base else None,
            attempt=attempt,
            attempt_started_at=started_at,
            setback=setback,
            cliques=[clique.spec for clique in cliques],
        )
        return Gang(owner, name, spec, stored, cliques, leavers, base, backends=self.backends)

    def _members(
        self, clique: GangClique, pods: list[tuple[int, Pod]], attempt: int, has_run: bool
    ) -> dict[int, Pod]:
        blueprint = self.blueprint.cliques[clique.name]
        rolling = self.blueprint.spec.update_strategy.type != "OnDelete" and not has_run
        return members.one_per_slot(
            (index, pod)
            for index, pod in pods
            if pod.attempt >= attempt
            and not members.superseded(pod, blueprint, rolling, self.cluster.domains)
        )

    def _clique(
        self,
        replica: int,
        attempt: int,
        wanted: GangClique,
        before: GangClique | None,
        live: dict[int, Pod],
        pods: list[tuple[int, Pod]],
    ) -> Clique:
        owner, blueprint = self.snapshot.record, self.blueprint.cliques[wanted.name]
        indices = slots.resize(
            before.indices if before else sorted(live),
            wanted.replicas,
            wanted.min_available,
            live,
            blueprint.revision,
        )
        occupied = {index for index, pod in pods if pod.live}
        recorded = (before.replacements if before else None) or {}
        prefix, replacements = slots.clique_name(owner, replica, wanted), {}
        for index in indices:
            count = recorded.get(str(index), 0)
            # A name is given up only for a pod that can never be live again, or is not ours.
            while index not in occupied and self.cluster.holder(
                "Pod", slots.pod_name(owner, names.join(prefix, index), attempt, count)
            ):
                count += 1
            if count:
                replacements[str(index)] = count
        cooling: dict[int, tuple[Pod, datetime]] = {}
        for index, pod in pods:
            # A deleted pod counts only while a finalizer keeps it, or these would pile up.
            lingers = bool(pod.finalizers) if pod.deleting else pod.finished
            if lingers and pod.attempt == attempt and index not in occupied:
                moment = members.replace_at(pod, replacements.get(str(index), 0))
                if (
                    moment > max([self.now, *cooling.get(index, ())[1:]])
                    and str(index) in replacements
                ):
                    cooling[index] = pod, moment
        holes = indices and indices[-1] >= len(indices)
        spec = wanted.model_copy(
            update={"slots": indices if holes else None, "replacements": replacements or None}
        )
        return Clique(spec, blueprint, {k: live[k] for k in indices if k in live}, cooling)
