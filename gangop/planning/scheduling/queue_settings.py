"""The labels and annotations from which Kueue and the other schedulers take a set's settings."""

from collections.abc import Hashable

from gangop.backends import kueue
from gangop.planning.model.admission_groups import is_queued
from gangop.planning.model.records import CliqueSet
from gangop.planning.model.snapshot import Snapshot


def as_written(owner: CliqueSet) -> dict[str, str]:
    """All labels and annotations of the set and its cliques, from which backends read options."""
    settings = {**owner.annotations, **owner.labels}
    for clique in owner.spec.template.cliques:
        settings |= (clique.annotations or {}) | (clique.labels or {})
    return settings


def default_queue_check(snapshot: Snapshot, owner: CliqueSet) -> Hashable | None:
    """The key of the dry run that shows whether Kueue takes the pods of a set with no queue."""
    queue = snapshot.objects[kueue.LOCAL_QUEUES.name].get((owner.namespace, kueue.DEFAULT_QUEUE))
    return (owner.uid, queue.uid) if queue and kueue.QUEUE_LABEL not in as_written(owner) else None


def in_effect(snapshot: Snapshot, owner: CliqueSet) -> dict[str, str]:
    """Kueue would put each pod in the default queue alone, so gangop puts the gang there."""
    settings = as_written(owner)
    if key := default_queue_check(snapshot, owner):
        tried = snapshot.dry_runs.get(key)
        if tried is None or is_queued(tried):
            settings[kueue.QUEUE_LABEL] = kueue.DEFAULT_QUEUE
    return settings
