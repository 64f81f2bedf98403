"""Replaces a pod whose generated claims Kubernetes will never list together.

In 1.34 the claim controller can drop one entry of a pod's status as it adds another, for ever
(kubernetes/kubernetes#138407). Such a pod cannot be scheduled.
"""

from collections.abc import Iterator
from datetime import timedelta

from gangop.planning.model.actions import Delete
from gangop.planning.model.results import Clock
from gangop.planning.model.workload import Gang

PATIENCE = timedelta(seconds=10)


def deletions(gang: Gang, clock: Clock) -> Iterator[Delete]:
    for pod in gang.pods:
        if pod.half_claimed and not pod.node and clock.has_passed(pod.created + PATIENCE):
            yield Delete(gang.owner, "Pod", pod)
