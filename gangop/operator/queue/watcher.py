"""How the trackers of devices and of volumes report to the tracker of pods."""

from collections.abc import Callable
from typing import NamedTuple


class Watcher(NamedTuple):
    recount: Callable[[str], None]
    """Takes the UID of a pod whose claims have changed."""
    changed: Callable[[bool], None]
    """Takes whether the change may have freed capacity."""
