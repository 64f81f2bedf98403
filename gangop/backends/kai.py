"""KAI: a PodGroup with a subgroup for each clique, and topology at every level."""

import re
from collections.abc import Iterator, Mapping, Sequence

from gangop.api.schema import Json
from gangop.backends.base import Api, Backend, Group, Marks, Member, Packing, without_nulls

TOPOLOGY = Api("kai.scheduler/v1alpha1", "Topology", "topologies")
STALENESS = "stalenessGracePeriod"
QUEUE_LABEL = "kai.scheduler/queue"
_PREEMPTIBILITY = "kai.scheduler/preemptibility"
_OWN_STALENESS = "kai.scheduler/staleness-grace-period"
_DURATION = re.compile(r"-?([0-9]{1,6}(\.[0-9]+)?(h|ms|m|s)){1,4}")
_SUBGROUP = "kai.scheduler/subgroup-name"


class Kai(Backend):
    title = "KAI"
    api = Api("scheduling.run.ai/v2alpha2", "PodGroup", "podgroups")
    packs = True
    queues = Api("scheduling.run.ai/v2", "Queue", "queues")
    domain = "kai.scheduler"
    label_keys = frozenset({QUEUE_LABEL, _PREEMPTIBILITY, "kai.scheduler/node-pool"})
    reserved_keys = frozenset({_SUBGROUP})

    def problems(self, settings: Mapping[str, str]) -> Iterator[str]:
        if not self.queue(settings):
            remedy = f"add {QUEUE_LABEL} to metadata.labels, or to a clique's labels"
            yield f"KAI needs a queue: {remedy}."
        if settings.get(_PREEMPTIBILITY) not in (None, "preemptible", "non-preemptible"):
            yield f"Set {_PREEMPTIBILITY} to preemptible or to non-preemptible."
        if not _DURATION.fullmatch(settings.get(_OWN_STALENESS, "0s")):
            yield f"Set {_OWN_STALENESS} to a duration in h, m or s, such as 90s, or to -1s."

    def queue(self, settings: Mapping[str, str]) -> str | None:
        return settings.get(QUEUE_LABEL)

    def group_spec(self, group: Group) -> Json:
        def constraint(packing: Packing) -> Json | None:
            levels = {
                "requiredTopologyLevel": packing.required,
                "preferredTopologyLevel": packing.preferred,
            }
            return without_nulls(levels | {"topology": group.topology}) if any(packing) else None

        members = group.unfinished
        parents = {m.parent: m.parent_packing for m in members if any(m.parent_packing)}
        subgroups = [{"name": k, "topologyConstraint": constraint(v)} for k, v in parents.items()]
        for member in members:
            subgroup = {
                "name": member.name,
                "minMember": member.minimum,
                "parent": member.parent if member.parent in parents else None,
                "topologyConstraint": constraint(member.packing),
            }
            subgroups.append(without_nulls(subgroup))
        spec = {
            "minMember": group.minimum,
            "queue": self.queue(group.settings),
            "priorityClassName": group.priority_class,
            "preemptibility": group.settings.get(_PREEMPTIBILITY),
            # Else KAI evicts a gang that is a pod short for 60 s, before its terminationDelay.
            STALENESS: group.settings.get(_OWN_STALENESS, "-1s") if group.has_staleness else None,
            "topologyConstraint": constraint(group.packing),
            "subGroups": subgroups,
        }
        return without_nulls(spec)

    def marks(self, group: Group, member: Member, index: int) -> Marks:
        labels = self.passed_on(group.settings)[0] | {_SUBGROUP: member.name}
        return labels, {"pod-group-name": group.name, "kai.scheduler/skip-podgrouper": "true"}


def topology_spec(labels: Sequence[str]) -> Json:
    return {"levels": [{"nodeLabel": label} for label in labels]}
