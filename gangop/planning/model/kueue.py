"""What the planner knows of Kueue's objects."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from gangop.planning.model.records import Pod, Versioned, record


class Eviction(NamedTuple):
    reason: str
    message: str
    is_final: bool
    """Whether the Workload was deactivated, so that it is not to queue again."""


@record
class KueueWorkload(Versioned):
    subject: str
    """The name of its pod group, or the UID of its one pod."""
    counts: tuple[tuple[str, int], ...]
    """How many pods of each role it is for, in the order of its podSets."""
    trouble: str
    """Kueue's words on why it is not admitted."""
    eviction: Eviction | None


class KueueObjects(NamedTuple):
    workloads: Mapping[str, KueueWorkload] = {}
    """Those of the sets' pods, by their subject."""
    pods: Mapping[str, Sequence[Pod]] = {}
    """The sets' pods, by their pod group."""
    evictions: Mapping[tuple[str, str], Eviction] = {}
    """By namespace and pod group. A Workload goes with its pods, and these outlast it."""
