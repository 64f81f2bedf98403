"""The keys of all that can take capacity on a node. A pod that exists goes by its UID."""

from typing import NamedTuple


class PlannedPod(NamedTuple):
    """A pod that a direct launch is about to create."""

    namespace: str
    name: str


class Vacancy(NamedTuple):
    """The place of a pod that is going or has gone, which is kept for its replacement."""

    owner: str
    slot: tuple[int, int | None, str, int]
    """The set replica, the group replica, the clique and the pod index."""


class TrialPod:
    """A pod that a search has put on a node for the moment."""


PodKey = str | PlannedPod
OccupantKey = PodKey | Vacancy | TrialPod
