"""Volcano 1.14 or later: a PodGroup with a subgroup policy for each clique."""

from gangop.api.schema import Json
from gangop.backends.base import Api, Backend, Group, Member, without_nulls

_QUEUE = ("scheduling.gangop.io/volcano-queue", "scheduling.volcano.sh/queue-name")


class Volcano(Backend):
    title = "Volcano"
    api = Api("scheduling.volcano.sh/v1beta1", "PodGroup", "podgroups")

    def group_spec(self, group: Group) -> Json:
        policies = [
            {
                "name": member.name,
                "subGroupSize": member.minimum,
                "minSubGroups": 1,
                "labelSelector": {"matchLabels": dict(member.labels)},
                "matchLabelKeys": sorted(member.labels),
            }
            for member in group.members
        ]
        spec = {
            "minMember": group.minimum,
            "queue": next(filter(None, map(group.settings.get, _QUEUE)), "default"),
            "priorityClassName": group.priority_class,
            "subGroupPolicy": policies,
        }
        return without_nulls(spec)

    def marks(self, group: Group, member: Member, is_initial: bool) -> tuple[Json, Json]:
        keys = "scheduling.k8s.io/group-name", "scheduling.volcano.sh/group-name"
        return {}, dict.fromkeys(keys, group.name)
