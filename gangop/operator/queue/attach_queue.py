"""Lets one gang at a time ask for devices to be attached, so that no two get half a pool each."""

from collections.abc import Iterable, Sequence

from gangop.planning.model.results import AttachRequest


class AttachQueue:
    def __init__(self) -> None:
        self.current: str | None = None
        """The UID of the PodGang whose turn it is."""
        self._requests: dict[str, list[AttachRequest]] = {}

    def publish(self, owners: Iterable[str], requests: Sequence[AttachRequest]) -> bool:
        """Replaces all the requests of these owners. Returns whether a turn is to be given."""
        for owner in owners:
            self._requests.pop(owner, None)
        for request in requests:
            self._requests.setdefault(request.owner, []).append(request)
        if not any(r.gang == self.current for own in self._requests.values() for r in own):
            self.current = None
        return self.current is None and bool(self._requests)

    def give(self) -> str | None:
        """Returns the set whose gang has just got the turn."""
        if self.current or not self._requests:
            return None
        first = min(request for own in self._requests.values() for request in own)
        self.current = first.gang
        return first.owner
