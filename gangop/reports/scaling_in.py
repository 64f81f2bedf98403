"""Ends a wait by giving up the replicas that wait. It never takes a rank from a model."""

from collections.abc import Iterator

from gangop.api import names
from gangop.reports import data_loss, objects
from gangop.reports.findings import Case, Rank, Remedy, advice, fix
from gangop.reports.objects import label
from gangop.reports.scene import Gang
from gangop.reports.words import counted


def offer(case: Case) -> Iterator[Remedy]:
    """A scale-in takes first what does not serve, so the rest stays."""
    gang, scene = case.gang, case.scene
    # In a rollout, what waits may be a surge, which is beyond the scale already.
    if gang is None or scene.status.rollout or "completion" in scene.spec:
        return
    cliques = [each.name for each in gang.spec.cliques]
    if gang.spec.base_gang:
        found = _of_group(case, gang)
    elif gang.status.milestones.scheduled:
        found = _of_surplus(case, gang)
    else:
        found, cliques = _of_set(case), [each["name"] for each in scene.template["cliques"]]
    if scales := dict(found):
        outcome = " and ".join(dict.fromkeys(words for words, _ in scales.values()))
        commands = (case.kubectl("scale", t, f"--replicas={n}") for t, (_, n) in scales.items())
        text = f"To do without what is waiting, run {outcome}."
        if loss := data_loss.if_scaled_in(scene, cliques):
            yield advice(text + loss, rank=Rank.LAST_RESORT)
        else:
            yield fix(text, *commands, rank=Rank.LAST_RESORT)


_Scales = Iterator[tuple[str, tuple[str, int]]]
"""For each scale target, its new size in words and as a number."""


def _of_set(case: Case) -> _Scales:
    bases = [gang for gang in case.scene.gangs if not gang.spec.base_gang]
    size = sum(bool(gang.status.milestones.scheduled) for gang in bases)
    if 0 < size < case.scene.spec["replicas"]:
        yield f"pcs/{case.scene.name}", (f"the set with {counted(size, 'replica')}", size)


def _of_group(case: Case, gang: Gang) -> _Scales:
    scene, group = case.scene, gang.spec.cliques[0].group or ""
    written = scene.part("podCliqueScalingGroups", group)
    replicas = {
        (clique.group_replica, each.status.scheduled_pods >= each.status.minimum_pods)
        for each in scene.gangs
        if each.spec.set_replica == gang.spec.set_replica
        for clique in each.spec.cliques
        if clique.group == group
    }
    size = sum(is_placed for _, is_placed in replicas)
    # An autoscaler would only scale it back.
    if written.get("minAvailable", 1) <= size < len(replicas) and "scaleConfig" not in written:
        target = f"pcsg/{names.join(scene.name, gang.spec.set_replica, group)}"
        yield target, (f"the group {group} with {counted(size, 'replica')}", size)


def _of_surplus(case: Case, gang: Gang) -> _Scales:
    """Only if nothing else waits, as the scale of a clique in a group cannot be changed alone."""
    live = list(filter(objects.is_live, case.pods))
    waiting = {objects.clique_of(pod) for pod in live if not objects.node_of(pod)}
    scales = {}
    for clique in (each for each in gang.spec.cliques if each.key in waiting):
        own = (pod for pod in live if label(pod, names.CLIQUE) == clique.name)
        size = sum(bool(objects.node_of(pod)) for pod in own)
        written = case.scene.part("cliques", clique.name).get("spec", {})
        needed = max(clique.min_available, clique.ranks.count if clique.ranks else 0)
        if clique.group or size < needed or "autoScalingConfig" in written:
            return
        target = f"pclq/{names.join(case.scene.name, gang.spec.set_replica, clique.name)}"
        scales[target] = f"the clique {clique.name} with {counted(size, 'pod')}", size
    yield from scales.items()
