"""Tells whether the slot of a volume claim has been scaled in."""

from gangop.api import names
from gangop.planning.model.records import Slot
from gangop.planning.model.volumes import SlotClaim
from gangop.planning.model.workload import Workload


class Extent:
    """Scale-in can leave gaps, so at each level an index stays if in use or below replicas."""

    def __init__(self, workload: Workload) -> None:
        self._owner = workload.record
        self._replicas = {replica.index: replica for replica in workload.replicas}
        # A slot also counts until its PodGang is stored without it.
        specs = [gang.spec for gang in workload.gangs]
        specs += (gang.spec for gang in workload.observed.gangs.values())
        self._indices: dict[tuple[int, int | None, str], set[int]] = {}
        for spec in specs:
            for clique in spec.cliques:
                key = spec.set_replica, clique.group_replica, clique.name
                self._indices.setdefault(key, set()).update(clique.indices)

    def has(self, slot: Slot) -> bool:
        return slot.pod_index in self._indices.get(slot[:3], ())

    def keeps(self, claim: SlotClaim) -> bool:
        owner, slot = self._owner, claim.slot
        assert slot
        assert owner.parsed
        replica = self._replicas.get(slot.replica)
        if self.has(slot) or (replica and replica.frozen):
            return True
        clique = owner.parsed.cliques.get(slot.clique)
        group = owner.parsed.group_of.get(slot.clique)
        in_group = names.join(owner.name, slot.replica, group.name) if group else None
        if clique is None or in_group != claim.labels.get(names.SCALING_GROUP):
            return False  # Its clique was removed, or has moved and so has other hostnames.
        if replica is None:  # With no scale target to tell, any of its slots could come back.
            return slot.replica < owner.spec.replicas
        name = in_group or names.join(replica.name, slot.clique)
        scale = next(each.spec.replicas for each in replica.scale_targets if each.name == name)
        if group is None:
            return slot.pod_index < scale
        has_group_replica = slot[:3] in self._indices or (slot.group_replica or 0) < scale
        return has_group_replica and slot.pod_index < clique.template.spec.replicas
