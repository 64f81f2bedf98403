"""The one formula for waits that double with each failure."""

from datetime import timedelta
from typing import NamedTuple


class Backoff(NamedTuple):
    first_seconds: float
    longest_seconds: float

    def seconds(self, failures: int) -> float:
        """The wait after so many failures in a row. An uncapped exponent would overflow."""
        return min(self.first_seconds * 2.0 ** min(failures - 1, 64), self.longest_seconds)

    def after(self, failures: int) -> timedelta:
        return timedelta(seconds=self.seconds(failures))
