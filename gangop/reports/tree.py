"""A set with its gangs and their cliques, in numbers."""

from gangop.api import names
from gangop.api.podcliqueset import RolloutProgress
from gangop.api.podgang import Domain
from gangop.api.schema import Json, Model
from gangop.api.status import ComputeDomainCounts
from gangop.reports import liveness, objects
from gangop.reports.scene import Gang, Scene
from gangop.reports.words import natural


class CliqueRow(Model):
    name: str
    pods: int
    minimum_pods: int
    scheduled_pods: int | None
    """Absent, as is the next, for a user who may not list pods."""
    ready_pods: int | None
    nodes: list[str]
    levels: list[str]
    """The topology levels at which a constraint covers it."""


class GangRow(Model):
    name: str
    base_gang: str | None
    phase: str
    reason: str | None
    message: str | None
    attempt: int
    pods: int
    minimum_pods: int
    scheduled_pods: int
    ready_pods: int
    nodes: list[str]
    domains: list[Domain]
    cliques: list[CliqueRow]


class SetRow(Model):
    name: str
    namespace: str
    state: str
    reason: str | None
    message: str | None
    warning: str | None
    pods: int
    scheduled_pods: int
    ready_pods: int
    revision: str | None
    rollout: RolloutProgress | None
    compute_domains: list[ComputeDomainCounts]
    gangs: list[GangRow]


def of(scene: Scene) -> SetRow:
    status = scene.status
    return SetRow(
        name=scene.name,
        namespace=scene.namespace,
        state=_state(scene),
        reason=status.reason,
        message=status.message,
        warning=liveness.warning(scene),
        pods=status.pods,
        scheduled_pods=status.scheduled_pods,
        ready_pods=status.ready_pods,
        revision=status.revision,
        rollout=status.rollout,
        compute_domains=status.compute_domains or [],
        gangs=[_gang(scene, gang) for gang in scene.gangs],
    )


def _state(scene: Scene) -> str:
    if not scene.status.conditions:
        return "Unknown"
    if ended := next(filter(scene.holds, ("Failed", "Complete", "Suspended")), None):
        return ended
    if scene.holds("Ready"):
        return "Ready" if scene.status.pods else "Idle"
    return "NotReady"


def _gang(scene: Scene, gang: Gang) -> GangRow:
    status, known = gang.status, "Pod" in scene.objects
    members: dict[str, list[Json]] = {}
    for pod in filter(objects.is_live, scene.pods(gang)):
        members.setdefault(objects.clique_of(pod), []).append(pod)
    domains = (status.placement.domains if status.placement else None) or []
    replica, cliques = names.join(scene.name, gang.spec.set_replica), []
    for clique in gang.spec.cliques:
        name = names.join(clique.group, clique.group_replica, clique.name)
        pods = members.get(name, [])
        nodes = list(filter(None, map(objects.node_of, pods)))
        group_replica = names.join(replica, clique.group, clique.group_replica)
        scopes = replica, group_replica, names.join(replica, name)
        row = CliqueRow(
            name=name,
            pods=0 if gang.spec.halt else clique.replicas - len(clique.finished or ()),
            minimum_pods=clique.minimum,
            scheduled_pods=len(nodes) if known else None,
            ready_pods=sum(map(objects.is_ready, pods)) if known else None,
            nodes=sorted(set(nodes), key=natural),
            levels=sorted({each.level for each in domains if each.scope in scopes}),
        )
        cliques.append(row)
    return GangRow(
        name=gang.name,
        base_gang=gang.spec.base_gang,
        phase=status.phase.value,
        reason=status.reason,
        message=status.message,
        attempt=gang.spec.attempt,
        pods=status.pods,
        minimum_pods=status.minimum_pods,
        scheduled_pods=status.scheduled_pods,
        ready_pods=status.ready_pods,
        nodes=gang.nodes,
        domains=domains,
        cliques=cliques,
    )
