"""The coscheduling plugin: a PodGroup that is only a count.

It has no roles. A surplus worker still cannot stand in for a leader, as surplus stays gated until
the minimum is bound.
"""

from gangop.api.schema import Json
from gangop.backends.base import Api, Backend, Group, Member


class Coscheduling(Backend):
    title = "coscheduling"
    api = Api("scheduling.x-k8s.io/v1alpha1", "PodGroup", "podgroups")

    def group_spec(self, group: Group) -> Json:
        return {"minMember": group.minimum}

    def marks(self, group: Group, member: Member, is_initial: bool) -> tuple[Json, Json]:
        return {"scheduling.x-k8s.io/pod-group": group.name}, {}
