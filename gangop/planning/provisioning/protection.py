"""Tells autoscalers not to evict a gang's pods, which they would take one by one."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial

from gangop.api import names
from gangop.api.schema import Json
from gangop.planning.model.actions import CreatePods, NewPod, Protect
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.model.workload import Gang

_MARKS = {names.DO_NOT_DISRUPT: "true", "cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}
_NODE_POOL = "karpenter.sh/nodepool"


def _has_peers(snapshot: Snapshot, gang: Gang) -> bool:
    """Whether the loss of one pod can stop others."""
    is_tied = any(gang.cannot_rejoin(c) and c.spec.replicas > 1 for c in gang.cliques)
    return gang.minimum > 1 or is_tied or any(t in snapshot.domains for t in gang.claim_templates)


def of_new_pods(
    snapshot: Snapshot, gangs: Iterable[Gang], creations: Sequence[CreatePods]
) -> list[CreatePods]:
    """The marks are no part of a revision. A clique's own annotations win over them."""
    protected = {gang.key for gang in gangs if _has_peers(snapshot, gang)} if creations else set()

    def build(pod: NewPod) -> Json:
        body = pod.build()
        meta = body["metadata"]
        if (meta["ownerReferences"][0]["uid"], meta["labels"][names.GANG]) in protected:
            meta["annotations"] = _MARKS | meta["annotations"]
        return body

    return [
        replace(each, pods=[replace(pod, build=partial(build, pod)) for pod in each.pods])
        for each in creations
    ]


def of_running_pods(snapshot: Snapshot, gang: Gang) -> Iterator[Protect]:
    """A pod can be older than its gang's need for the mark. Only Karpenter would then evict it."""
    exposed = [
        pod
        for pod in gang.pods
        if pod.disruptable and _NODE_POOL in (snapshot.node_labels(pod.node or "") or ())
    ]
    for pod in exposed if exposed and _has_peers(snapshot, gang) else ():
        yield Protect(gang.owner, pod, key=(names.DO_NOT_DISRUPT, pod.uid))
