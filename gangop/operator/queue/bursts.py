"""Tells when a run of events is over."""

import math


class Burst:
    """A burst ends `pause` seconds after its last event, and at most `longest` after its first."""

    def __init__(self, pause: float, longest: float) -> None:
        self._pause, self._longest = pause, longest
        self._first = self._last = -math.inf

    def note(self, now: float) -> None:
        if now - self._last >= self._pause:
            self._first = now
        self._last = now

    @property
    def end(self) -> float:
        return min(self._last + self._pause, self._first + self._longest)
