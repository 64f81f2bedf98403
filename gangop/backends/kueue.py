"""Kueue's pod integration: the minimum is one pod group, and each surplus pod queues alone."""

from gangop.api.schema import Json
from gangop.backends.base import Api, Backend, Group, Member

QUEUE_LABEL = "kueue.x-k8s.io/queue-name"


class Kueue(Backend):
    title = "Kueue"
    api = Api("kueue.x-k8s.io/v1beta1", "Workload", "workloads")
    places = False
    gates = ("kueue.x-k8s.io/admission", "kueue.x-k8s.io/topology")

    def marks(self, group: Group, member: Member, is_initial: bool) -> tuple[Json, Json]:
        labels = {QUEUE_LABEL: group.settings[QUEUE_LABEL]}
        if not is_initial:
            return labels, {}
        return labels | {"kueue.x-k8s.io/pod-group-name": group.unique_name}, {
            "kueue.x-k8s.io/pod-group-total-count": str(group.initial_members),
            # Without this, a group whose pods have all ended keeps its quota and its finalizers.
            "kueue.x-k8s.io/retriable-in-group": "false",
        }
