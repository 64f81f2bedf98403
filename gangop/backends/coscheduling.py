"""The coscheduling plugin: a PodGroup that is only a count.

It has no roles. A surplus worker still cannot stand in for a leader, as surplus stays gated until
the minimum is bound.
"""

from gangop.api.schema import Json
from gangop.backends.base import Api, Backend, Group, Marks, Member, without_nulls

_GROUP = "scheduling.x-k8s.io/pod-group"


class Coscheduling(Backend):
    title = "coscheduling"
    api = Api("scheduling.x-k8s.io/v1alpha1", "PodGroup", "podgroups")
    domain = "scheduling.x-k8s.io"
    reserved_keys = frozenset({_GROUP})

    def group_spec(self, group: Group) -> Json:
        return without_nulls({"minMember": group.minimum, "minResources": group.min_resources})

    def marks(self, group: Group, member: Member, index: int) -> Marks:
        return {_GROUP: group.name}, {}
