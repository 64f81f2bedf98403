"""Finds where the volumes of pods that lack nodes are, or can be, so that nodes are added there."""

from collections.abc import Iterator, Mapping

from gangop.operator.cache.cache import Cache
from gangop.placement.admission import AdmissionResult, Denial, RequestKey
from gangop.placement.queue import Queue
from gangop.placement.storage import Terms


def of_denied(
    cache: Cache, queue: Queue, results: Mapping[RequestKey, AdmissionResult]
) -> Iterator[tuple[str, list[Terms]]]:
    for key, result in results.items():
        if not (isinstance(result, Denial) and result.lacks_nodes) or queue.requests[key].surplus:
            continue
        pods = (cache.pods_by_uid.get(each) for each in key if isinstance(each, str))
        uids = [pod.uid for pod in pods if pod and pod.occupant.requests.volumes]
        for uid, shape in zip(uids, (uids and queue.directory.shapes(uids)) or (), strict=False):
            unbound = (need.unbound for need in shape.requests.storage if need.unbound)
            classes = (cache.volumes.classes.get("", each.traits.storage_class) for each in unbound)
            allowed = (each.allowed for each in classes if each and each.allowed)
            yield uid, [*shape.node_constraints.also, *allowed]
