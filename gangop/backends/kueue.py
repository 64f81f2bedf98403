"""Kueue's pod integration: the minimum is one pod group, and each surplus pod queues alone."""

from gangop.backends.base import Api, Backend, Group, Marks, Member

QUEUE_LABEL = "kueue.x-k8s.io/queue-name"
GROUP_LABEL = "kueue.x-k8s.io/pod-group-name"
MANAGED_LABEL = "kueue.x-k8s.io/managed"
TOTAL = "kueue.x-k8s.io/pod-group-total-count"
ROLE = "kueue.x-k8s.io/role-hash"
SERVING = "kueue.x-k8s.io/pod-group-serving"
LABELS_DIGEST = "gangop.io/queue-digest"
_RETRIABLE = "kueue.x-k8s.io/retriable-in-group"
_PARENT = "kueue.x-k8s.io/pod-suspending-parent"

LOCAL_QUEUES = Api("kueue.x-k8s.io/v1beta2", "LocalQueue", "localqueues")
DEFAULT_QUEUE = "default"
WORKLOAD = "Workload.kueue.x-k8s.io"
"""The name of that kind in the cache."""


class Kueue(Backend):
    title = "Kueue"
    api = Api("kueue.x-k8s.io/v1beta2", "Workload", "workloads")
    places = False
    gates = ("kueue.x-k8s.io/admission", "kueue.x-k8s.io/topology")
    domain = "kueue.x-k8s.io"
    label_keys = frozenset(
        {QUEUE_LABEL, "kueue.x-k8s.io/priority-class", "kueue.x-k8s.io/max-exec-time-seconds"}
    )
    reserved_keys = frozenset(
        {GROUP_LABEL, MANAGED_LABEL, TOTAL, ROLE, SERVING, _RETRIABLE, _PARENT}
    )

    def marks(self, group: Group, member: Member, index: int) -> Marks:
        joined = group.kueue
        assert joined
        # With a parent, Kueue adds no finalizer, so no pod depends on anyone to be let go.
        labels, annotations = {MANAGED_LABEL: "true"}, {_PARENT: "gangop"}
        if (member.name, index) not in joined.places:
            return labels | self.passed_on(group.settings)[0], annotations
        # A serving group keeps the quota of a pod that exits with 0, for its replacement.
        annotations = annotations | {SERVING: "true"} if joined.is_serving else {}
        # A group that is not retriable finishes once all its pods have ended, even if they failed.
        annotations |= {TOTAL: str(joined.total), _RETRIABLE: "false"}
        annotations[LABELS_DIGEST] = joined.labels_digest
        if role := joined.roles[member.name]:
            annotations[ROLE] = role
        return {**labels, **joined.labels, GROUP_LABEL: joined.name}, annotations
