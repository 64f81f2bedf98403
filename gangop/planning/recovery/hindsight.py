"""Corrects a failure that a dead node turns out to have caused.

Ranks notice a dead peer at once, and Kubernetes up to a minute later. By then gangop has blamed one
of them. The pod on the dead node shows the mistake, as it never ends.
"""

from datetime import datetime, timedelta

from gangop.api.podgang import Failure, Halt
from gangop.api.status import Reason
from gangop.planning.model import handovers
from gangop.planning.model.results import Clock
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.model.workload import Gang
from gangop.planning.recovery import blame, evidence, restarts
from gangop.planning.recovery.lost_nodes import NODE_LOST

# Kubernetes takes up to 55 s to find that a node is dead.
NODE_LAG = timedelta(seconds=60)


def may_be_corrected(gang: Gang, clock: Clock) -> bool:
    """Whether a pod that has yet to end could still show that the gang's failure was none."""
    last = _charged(gang)
    if last is None or (
        last.reason == Reason.FAILED_BY_RULE and not blame.blames_a_peer(last.last_words)
    ):
        return False
    former = (pod for clique in gang.cliques for _, pod in clique.former if pod.deleting)
    pods = (pod for pod in (*former, *gang.to_delete) if pod.name != last.pod)
    is_open = any(pod.node and not pod.has_ended and pod.attempt == last.attempt for pod in pods)
    return is_open and not clock.has_passed(last.at + NODE_LAG)


def corrected(snapshot: Snapshot, now: datetime, gang: Gang) -> Gang:
    if not (gang.is_steady and (last := _charged(gang))) or gang.owner.status.finished_at:
        return gang
    for clique, index, pod in ((c, k, pod) for c in gang.cliques for k, pod in c.former):
        since = snapshot.not_ready_since(pod.node)
        is_then = since and last.at - blame.KUBELET_LAG <= since <= last.at + NODE_LAG
        if is_then and pod.attempt == last.attempt and pod.deleting and not pod.has_ended:
            if pod.node == last.node:
                continue
            facts: dict[str, object] = {
                "reason": Reason.MEMBER_LOST.value,
                "message": f"The pod {pod.name} on {pod.node} was lost ({NODE_LOST}).",
                "avoid": [*(node for node in last.avoid or () if node != last.node), pod.node],
                "pod": pod.name,
                "node": pod.node,
                "action": "Ignore",
                "disruption": NODE_LOST,
            }
            facts["clique"], facts["rank"] = evidence.place(clique, index)
            blamed = ("container", "exit_code", "last_words", "failed_at", "rules", "node_cleared")
            gang = gang.amended(last_failure=last.model_copy(update=dict.fromkeys(blamed) | facts))
            if gang.spec.halt == Halt.FAILED:
                return handovers.restart(gang.amended(halt=None), None, now)
            return restarts.refunded(gang, last.clique) if last.action == "Restart" else gang
    return gang


def _charged(gang: Gang) -> Failure | None:
    """Its last failure, if that was one rank's exit and has cost it something."""
    last = gang.spec.last_failure
    is_costly = last and last.action in ("Restart", "Fail") and last.container
    is_exit = last and last.reason in (Reason.MEMBER_LOST, Reason.FAILED_BY_RULE)
    return last if last and is_costly and is_exit and not last.disruption else None
