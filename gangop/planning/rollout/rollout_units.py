"""What a rollout or a scale-in counts in: pods of a clique, replicas of a group, set replicas."""

from collections.abc import Iterator
from dataclasses import dataclass

from gangop.api.crds import CLIQUE
from gangop.api.podgang import Cause, Handover
from gangop.api.status import Reason
from gangop.planning.model.workload import Clique, Gang, Parts, Replica

_LACKS_CAPACITY = {
    Reason.INSUFFICIENT_CAPACITY,
    Reason.COMPUTE_DOMAIN_FULL,
    Reason.PREEMPTED,
    Reason.POD_CREATION_FAILED,
    Reason.WAITING_FOR_SCHEDULING_GATE,
}


@dataclass(eq=False)
class RolloutUnit:
    """What is replaced as one: a standalone clique's pod, a group replica, or a set replica."""

    parts: Parts
    slot: int | None
    """The slot of the one pod that it stands for. None if it consists of whole cliques."""
    ready: bool
    outdated: bool
    moving: bool = False
    """Whether its pods have been given up, and their successors are not ready yet."""
    absent: bool = False
    """Whether it has ended, or lacks capacity through no fault of a rollout, which skips it."""
    kept: bool = False
    """Whether it has an old revision that the partition keeps. It then counts as not outdated."""

    @property
    def is_new(self) -> bool:
        return not (self.outdated or self.kept)

    @property
    def is_handed_over(self) -> bool:
        """Whether an update has taken its pods, and their successors have yet to count."""
        given = (item for _, c in self.parts for item in (c.spec.handovers or {}).items())
        return any(h.cause != Cause.RESTART and self.slot in (None, int(k)) for k, h in given)

    @property
    def is_bound(self) -> bool:
        if self.slot is None:
            return all(clique.minimum_scheduled for _, clique in self.parts)
        return bool((pod := self.parts[0][1].pods.get(self.slot)) and pod.node)

    def keep(self) -> None:
        self.kept, self.outdated = self.outdated, False


@dataclass(eq=False)
class Component:
    """The units that share a budget: those of one standalone clique, one group, or the set."""

    wanted: int
    minimum: int
    core: list[RolloutUnit]
    """The units within the scale, which is `wanted`."""
    extras: list[RolloutUnit]
    """The units beyond the scale, from a surge or a scale-in. The last one goes first."""
    member: str = ""
    """The name of the clique or group in the template. It is empty for the set."""
    grouped: bool = False
    unbuilt: int = 0
    """The units that are not built, as earlier ones lack capacity. They count as absent."""

    @property
    def units(self) -> list[RolloutUnit]:
        return self.core + self.extras

    @property
    def attainable(self) -> int:
        return self.wanted - self.unbuilt - sum(unit.absent for unit in self.core)

    @property
    def ready(self) -> int:
        return sum(unit.ready for unit in self.units)

    @property
    def serving_old(self) -> list[RolloutUnit]:
        return [unit for unit in self.core if unit.outdated and unit.ready]

    @property
    def remaining(self) -> int:
        return sum(u.outdated or (u.moving and not u.absent) for u in self.core)

    @property
    def done(self) -> int:
        return sum(unit.ready and unit.is_new for unit in self.units)

    @property
    def is_unproven(self) -> bool:
        """Whether a unit of the new revision has capacity, but has yet to become ready."""
        return any(unit.is_new and not (unit.ready or unit.absent) for unit in self.core)


def components(replica: Replica) -> Iterator[Component]:
    worlds: dict[str | None, dict[int, Parts]] = {}
    for (group, index), parts in replica.worlds.items():
        worlds.setdefault(group, {})[index or 0] = parts
    standalone = {clique.spec.name: (gang, clique) for gang, clique in standalone_of(replica)}
    for target in replica.scale_targets:
        wanted, core, extras = target.spec.replicas, list[RolloutUnit](), list[RolloutUnit]()
        if target.kind != CLIQUE.name:
            own = worlds.get(target.member, {})
            core = [whole(own[index]) for index in sorted(own) if index in target.indices]
            extras = [whole(own[index]) for index in target.extras if index in own]
        elif part := standalone.get(target.member):
            units = [_pod(*part, index) for index in part[1].spec.indices]
            core, extras = units[:wanted], units[wanted:]
        component = Component(wanted, target.spec.min_available if wanted else 0, core, extras)
        component.member, component.grouped = target.member, target.kind != CLIQUE.name
        if component.grouped and any(unit.absent for unit in component.core):
            component.unbuilt = wanted - len(core)
        yield component


def standalone_of(replica: Replica) -> Parts:
    return replica.worlds.get((None, None), ())


def is_outdated(gang: Gang, clique: Clique) -> bool:
    return not gang.spec.halt and any(map(clique.is_outdated, clique.spec.indices))


def whole(parts: Parts) -> RolloutUnit:
    """The unit that consists of all the pods of these cliques."""
    halted = any(gang.spec.halt for gang, _ in parts)
    ready = not halted and all(clique.minimum_ready for _, clique in parts)
    given = [each for _, clique in parts for each in (clique.spec.handovers or {}).values()]
    unbound = [(g, c) for g, c in parts if not c.minimum_scheduled]
    refused = any(pod.trouble and not pod.node for _, c in unbound for pod in c.pods.values())
    no_capacity = refused or any(lacks_capacity(gang) for gang, _ in unbound)
    outdated = any(is_outdated(*part) for part in parts)
    moving = not ready and any(each.cause != Cause.RESTART for each in given)
    absent = halted or (no_capacity and not any(map(_gave_up_node, given)))
    return RolloutUnit(parts, None, ready, outdated, moving, absent)


def _pod(gang: Gang, clique: Clique, index: int) -> RolloutUnit:
    pod, handover = clique.pods.get(index), clique.handover(index)
    ready = index in clique.finished or bool(pod and pod.ready)
    cause = handover.cause if handover else Cause.RESTART
    no_capacity = bool(pod and pod.trouble) or lacks_capacity(gang)
    outdated = not gang.spec.halt and clique.is_outdated(index)
    moving = not ready and cause != Cause.RESTART
    absent = no_capacity and not (ready or (pod and pod.node) or _gave_up_node(handover))
    return RolloutUnit([(gang, clique)], index, ready, outdated, moving, absent)


def _gave_up_node(handover: Handover | None) -> bool:
    """Whether an update freed the slot's node. If the new pod finds none, its revision is why."""
    if handover is None or handover.cause == Cause.RESTART:
        return False
    return handover.cause == Cause.ROLLOUT or handover.node is not None


def lacks_capacity(gang: Gang) -> bool:
    status = gang.stored.status if gang.stored else None
    return bool(status and status.attempt == gang.spec.attempt and status.reason in _LACKS_CAPACITY)
