"""The indices of a set's or a group's replicas, which a scale-in can leave with gaps."""

from collections.abc import Collection, Iterable, Iterator
from itertools import chain


class Indices:
    """`count` indices in order: those that are `kept`, and then the lowest that are free.

    It stores only what lies beyond the first gap, as a set may have far more replicas than exist.
    """

    def __init__(self, count: int, kept: Iterable[int] = ()) -> None:
        self._dense, beyond = count, list[int]()
        for index in sorted(kept, reverse=True):
            if index < self._dense:
                break
            beyond.append(index)
            self._dense -= 1
        self._beyond = {index: self._dense + n for n, index in enumerate(reversed(beyond))}

    def __len__(self) -> int:
        return self._dense + len(self._beyond)

    def __iter__(self) -> Iterator[int]:
        return chain(range(self._dense), self._beyond)

    def __contains__(self, index: int) -> bool:
        return 0 <= index < self._dense or index in self._beyond

    def plus(self, extras: Collection[int]) -> "Indices":
        joined = Indices(self._dense)
        joined._beyond = {
            i: self._dense + n for n, i in enumerate(sorted({*self._beyond, *extras}))
        }
        return joined

    def position(self, index: int) -> int:
        return self._beyond.get(index, index)

    @property
    def last(self) -> int:
        return max(self._beyond, default=self._dense - 1)

    @property
    def with_gaps(self) -> list[int] | None:
        """All of them, or None if they simply count from 0."""
        return list(self) if self._beyond else None
