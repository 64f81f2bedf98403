"""Volcano 1.14 or later: a PodGroup with a subgroup policy for each clique."""

from collections.abc import Mapping

from gangop.api.schema import Json
from gangop.backends.base import Api, Backend, Group, Marks, Member, without_nulls

_QUEUE = ("scheduling.gangop.io/volcano-queue", "scheduling.volcano.sh/queue-name")
_GROUP = "scheduling.k8s.io/group-name", "scheduling.volcano.sh/group-name"


class Volcano(Backend):
    title = "Volcano"
    api = Api("scheduling.volcano.sh/v1beta1", "PodGroup", "podgroups")
    queues = Api("scheduling.volcano.sh/v1beta1", "Queue", "queues")
    domain = "volcano.sh"
    reserved_keys = frozenset(_GROUP)

    def owns(self, key: str) -> bool:
        return key in _QUEUE or super().owns(key)

    def queue(self, settings: Mapping[str, str]) -> str:
        return next(filter(None, map(settings.get, _QUEUE)), "default")

    def group_spec(self, group: Group) -> Json:
        # Volcano counts a pod that has succeeded as ready, for as long as it exists.
        policies = [
            {
                "name": member.name,
                "subGroupSize": member.minimum + member.succeeded,
                "minSubGroups": 1,
                "labelSelector": {"matchLabels": dict(member.labels)},
                "matchLabelKeys": sorted(member.labels),
            }
            for member in group.unfinished
        ]
        spec = {
            "minMember": group.minimum + sum(m.succeeded for m in group.members),
            "minResources": group.min_resources,
            "queue": self.queue(group.settings),
            "priorityClassName": group.priority_class,
            "subGroupPolicy": policies,
        }
        return without_nulls(spec)

    def marks(self, group: Group, member: Member, index: int) -> Marks:
        return {}, dict.fromkeys(_GROUP, group.name)
