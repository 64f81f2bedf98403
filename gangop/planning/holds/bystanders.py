"""Narrows a fence, so that it passes over the pods that want no devices.

A selector also matches a pod with further labels, and one with no labels matches them all. That
does harm, as Kubernetes 1.34 does not try a pod again when a fence that refused it has gone.
"""

from functools import cached_property

from gangop.placement.selectors import Requirement, Selector
from gangop.planning.model import rivals
from gangop.planning.model.rivals import PodSelector
from gangop.planning.model.snapshot import Snapshot

# Nearly every pod has one of these from its controller, its chart or kubectl.
_USUAL_KEYS = *rivals.REVISION_LABELS, "job-name", "app", "app.kubernetes.io/name", "run"
_MOST_KEYS = 32


class Bystanders:
    def __init__(self, snapshot: Snapshot) -> None:
        self._snapshot = snapshot
        self._known: dict[PodSelector, Selector] = {}

    def spared_by(self, rival: PodSelector) -> Selector:
        """Rules out a label key of each bystander that has all the rival's keys and more."""
        if rival not in self._known:
            own = {each.key for each in rival.labels}
            keys = [] if own else list(_USUAL_KEYS)
            for theirs in sorted(self._keys.get(rival.namespace, ()), key=sorted):
                if theirs > own and theirs.isdisjoint(keys):
                    keys.append(min(theirs - own))
            self._known[rival] = tuple(Requirement(k, "DoesNotExist") for k in keys[:_MOST_KEYS])
        return self._known[rival]

    @cached_property
    def _keys(self) -> dict[str, set[frozenset[str]]]:
        """The label keys of each namespace's bystanders. Only a new fence needs them."""
        found: dict[str, set[frozenset[str]]] = {}
        for pod in self._snapshot.pods_by_uid.values():
            if not (pod.slot or pod.placeholder_of or rivals.wants_devices(pod)):
                found.setdefault(pod.namespace, set()).add(frozenset(pod.occupant.labels))
        return found
