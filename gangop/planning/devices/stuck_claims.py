"""Replaces a pod whose generated claims Kubernetes will never list together.

In 1.34 the claim controller can drop one entry of a pod's status as it adds another, for ever
(kubernetes/kubernetes#138407). Such a pod cannot be scheduled.
"""

from collections.abc import Iterator
from datetime import datetime, timedelta

from gangop.planning.model.actions import Delete, Plan
from gangop.planning.model.workload import Gang

PATIENCE = timedelta(seconds=10)


def deletions(gang: Gang, plan: Plan, now: datetime) -> Iterator[Delete]:
    for pod in gang.pods if gang.settled else ():
        if pod.half_claimed and not pod.node and plan.has_passed(pod.created + PATIENCE, now):
            yield Delete(gang.owner, "Pod", pod)
