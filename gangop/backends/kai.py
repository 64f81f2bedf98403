"""KAI: a PodGroup with a subgroup for each clique, and topology at every level."""

from collections.abc import Iterator, Mapping, Sequence

from gangop.api.schema import Json
from gangop.backends.base import Api, Backend, Group, Member, Packing, without_nulls

TOPOLOGY = Api("kai.scheduler/v1alpha1", "Topology", "topologies")
_QUEUE = "kai.scheduler/queue"


class Kai(Backend):
    title = "KAI"
    api = Api("scheduling.run.ai/v2alpha2", "PodGroup", "podgroups")
    packs = True

    def problems(self, settings: Mapping[str, str]) -> Iterator[str]:
        if not settings.get(_QUEUE):
            yield f"KAI needs a queue: add {_QUEUE} to metadata.labels, or to a clique's labels."

    def group_spec(self, group: Group) -> Json:
        def constraint(packing: Packing) -> Json | None:
            levels = {
                "requiredTopologyLevel": packing.required,
                "preferredTopologyLevel": packing.preferred,
            }
            return without_nulls(levels | {"topology": group.topology}) if any(packing) else None

        parents = {m.parent: m.parent_packing for m in group.members if any(m.parent_packing)}
        subgroups = [{"name": k, "topologyConstraint": constraint(v)} for k, v in parents.items()]
        for member in group.members:
            subgroup = {
                "name": member.name,
                "minMember": member.minimum,
                "parent": member.parent if member.parent in parents else None,
                "topologyConstraint": constraint(member.packing),
            }
            subgroups.append(without_nulls(subgroup))
        spec = {
            "minMember": group.minimum,
            "queue": group.settings[_QUEUE],
            "priorityClassName": group.priority_class,
            "topologyConstraint": constraint(group.packing),
            "subGroups": subgroups,
        }
        return without_nulls(spec)

    def marks(self, group: Group, member: Member, is_initial: bool) -> tuple[Json, Json]:
        labels = {_QUEUE: group.settings[_QUEUE], "kai.scheduler/subgroup-name": member.name}
        return labels, {"pod-group-name": group.name, "kai.scheduler/skip-podgrouper": "true"}


def topology_spec(labels: Sequence[str]) -> Json:
    return {"levels": [{"nodeLabel": label} for label in labels]}
