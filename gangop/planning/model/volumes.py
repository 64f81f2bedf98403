"""What the planner knows of the PersistentVolumeClaims of a set's slots."""

from collections.abc import Mapping, Sequence, Set
from typing import NamedTuple

from gangop.api import names
from gangop.api.schema import Json
from gangop.planning.model.records import Pod, Slot, Versioned, record

KIND = "PersistentVolumeClaim"
OUT_OF_SERVICE = "node.kubernetes.io/out-of-service"


@record
class SlotClaim(Versioned):
    """Any claim, as far as its labels say whose it is. Its name says nothing, as names clash."""

    labels: Mapping[str, str]
    """Kept only if they name a set, as are the owners."""
    owners: Sequence[Json]
    slot: Slot | None
    is_shared: bool
    """Whether several nodes can mount it at once."""

    @property
    def given_to(self) -> str | None:
        """The set that it names. A user can write that one label by hand."""
        return self.labels.get(names.SET)


class SetVolumes(NamedTuple):
    """The claims that are labelled with a set's name."""

    claims: Sequence[SlotClaim] = ()
    writers: Mapping[str, Sequence[Pod]] = {}
    """By the claim's name, the pods of any workload that can write it, or soon could."""
    stranded: Set[str] = frozenset()
    """The claims of gated pods whose volume is only on nodes that are down or cordoned."""

    def is_written_by(self, pod: Pod) -> bool:
        mounts = pod.occupant.requests.volumes
        return any(pod in self.writers.get(mount.claim(pod.name), ()) for mount in mounts)
