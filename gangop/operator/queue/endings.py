"""Tells which pods are going to end, as only those are worth holding nodes for."""

from collections.abc import Callable, Iterator
from datetime import datetime, timedelta

from gangop.operator.cache.cache import Cache
from gangop.placement.admission import AdmissionRequest
from gangop.planning.model.records import CliqueSet, Pod
from gangop.planning.scheduling import preemption

# A job that has passed a waiting gang is waited for at least this long after it started.
SHORT_JOB = timedelta(minutes=30)
# A gang that has lost a node waits this long for any job. If it gave its other nodes away, it
# would then need that many jobs to end, and not just one.
REPLACEMENT_WAIT = timedelta(days=1)


class Endings:
    def __init__(self, cache: Cache, clock: Callable[[], datetime]) -> None:
        self.mortal: set[str] = set()
        """The bound pods that are jobs or are terminating, or whose set has gone."""
        self._short_lived: dict[str, tuple[datetime, timedelta]] = {}
        """By namespace, when the last set that was soon deleted began, and how long it lasted."""
        self._cache, self._clock = cache, clock
        cache.pods.on_change(self._on_pod)
        cache.sets.on_change(self._on_set)

    def awaited_by(self, request: AdmissionRequest) -> dict[str, datetime]:
        """The pods that the request may wait for, each with until when."""
        now = self._clock()
        ends = (*self._like_short_lived(request), *self._of_mortals(request, now))
        return {pod.uid: end for pod, end in ends if end > now}

    def forget_lifetimes(self) -> None:
        """They matter only to requests that were waiting at the time."""
        self._short_lived.clear()

    def _of_mortals(
        self, request: AdmissionRequest, now: datetime
    ) -> Iterator[tuple[Pod, datetime]]:
        for pod in map(self._cache.pods_by_uid.__getitem__, self.mortal):
            if end := preemption.stuck_at(pod):
                yield pod, end
            elif self._cache.is_abandoned(pod):
                yield pod, now + SHORT_JOB
            elif pod.owner in request.owners:
                continue  # Once its own set's pods have ended, it may not be needed any more.
            elif since := self._job_since(pod):
                has_lost_pods = request.refill and not request.leaving
                ends = [request.since + REPLACEMENT_WAIT] if has_lost_pods else []
                # No job says how long it will run. Giving it as long as the request had waited
                # means that a stream of long jobs cannot starve the request either.
                if _has_passed(request, pod, since):
                    ends.append(since + max(SHORT_JOB, since - request.since))
                if ends:
                    yield pod, max(ends)

    def _like_short_lived(self, request: AdmissionRequest) -> Iterator[tuple[Pod, datetime]]:
        """People also run jobs as sets that they delete. Once one has come and gone while the
        request waited, the next of that namespace are given twice as long as it lasted."""
        for namespace, (began, lasted) in self._short_lived.items():
            sets = self._cache.sets.find("namespace", namespace) if began > request.since else ()
            for owner in (owner for owner in sets if owner.created >= began):
                for pod in self._cache.children(self._cache.pods, owner):
                    if pod.node and _has_passed(request, pod, owner.created):
                        yield pod, owner.created + 2 * lasted

    def _job_since(self, pod: Pod) -> datetime | None:
        """Since when it has run, if it is to end. A set that serves replaces a pod that ends."""
        if (owner := self._cache.owner_of(pod)) is None:
            return pod.job_since
        return (pod.job_since or pod.created) if owner.parsed and owner.spec.completion else None

    def _on_pod(self, old: Pod | None, new: Pod | None) -> None:
        if old:
            self.mortal.discard(old.uid)
        if not (new and new.node and preemption.takes_capacity(new)):
            return
        if new.deleting or self._job_since(new) or self._cache.is_abandoned(new):
            self.mortal.add(new.uid)

    def _on_set(self, old: CliqueSet | None, new: CliqueSet | None) -> None:
        if old and new and (old.uid, old.deleting) == (new.uid, new.deleting):
            return
        for owner in filter(None, (old, new)):
            for pod in self._cache.pods.find("owner", owner.uid):
                self._on_pod(pod, pod)
        if old and not new and old.status.scheduled_pods:
            now = self._clock()
            self._short_lived[old.namespace] = old.created, now - old.created
            self._short_lived = {
                namespace: (began, lasted)
                for namespace, (began, lasted) in self._short_lived.items()
                if lasted <= SHORT_JOB and began > now - 4 * SHORT_JOB
            }


def _has_passed(request: AdmissionRequest, pod: Pod, started: datetime) -> bool:
    return started > request.since and pod.occupant.priority <= request.priority
