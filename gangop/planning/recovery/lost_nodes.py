"""`recovery.nodeLostAfter`: which NotReady nodes count as lost before Kubernetes says so."""

from datetime import datetime, timedelta

from gangop.api.units import parse_duration
from gangop.planning.model.records import CliqueSet, NodeRecord, Pod
from gangop.planning.model.results import Clock
from gangop.planning.model.snapshot import Snapshot

NODE_LOST = "NodeLost"
# Nodes that turn NotReady within this time of each other are taken to have one cause.
AT_ONCE = timedelta(minutes=2)


class LostNodes:
    def __init__(self, snapshot: Snapshot, clock: Clock) -> None:
        self._snapshot, self._clock = snapshot, clock
        self._outages: dict[datetime, bool] = {}

    def is_lost(self, owner: CliqueSet, pod: Pod) -> bool:
        """A pod that went to a node which was already down stays, as its successor would follow."""
        after, since = owner.spec.recovery.node_lost_after, self._snapshot.not_ready_since(pod.node)
        if not (after and since) or pod.created > since:
            return False
        is_due = self._clock.has_passed(since + parse_duration(after))
        return is_due and not self.is_in_an_outage(pod.node)

    def is_in_an_outage(self, name: str | None) -> bool:
        """Whether over a third of the cluster, and more than one node, went NotReady with it.

        That is more likely a fault of the network or the control plane, with the pods still up.
        """
        if (since := self._snapshot.not_ready_since(name)) is None:
            return False
        if since not in self._outages:
            nodes = self._snapshot.objects["Node"].values()
            along = sum(self._went_along(node, since) for node in nodes)
            self._outages[since] = along > 1 and 3 * along > len(nodes)
        return self._outages[since]

    def _went_along(self, node: NodeRecord, since: datetime) -> bool:
        """One that has just come back still counts, or the last to return would be given up."""
        if not (node.created and node.readiness_changed):
            return False
        if not node.is_ready:
            return abs(node.readiness_changed - since) <= AT_ONCE
        is_back = node.created < since < node.readiness_changed
        return is_back and not self._clock.has_passed(node.readiness_changed + AT_ONCE)
