"""A clique's segments: blocks of consecutive slots, counted from its slot 0."""

from collections.abc import Iterable

from gangop.api.features import Segments
from gangop.planning.model.workload import Clique


def of(clique: Clique) -> Segments | None:
    return clique.parsed.template.segments if clique.parsed else None


def number(clique: Clique, index: int) -> int | None:
    """The segment of a slot. None if the clique has no segments."""
    segments = of(clique)
    return index // segments.size if segments else None


def first(clique: Clique, index: int) -> int:
    """The first slot of a slot's segment, or with no segments that of the clique."""
    segments = of(clique)
    return index - index % segments.size if segments else 0


def peers(clique: Clique, index: int) -> tuple[int, ...]:
    """The slots of a slot's segment that have a pod."""
    start, segments = first(clique, index), of(clique)
    return tuple(
        k for k in range(start, start + segments.size if segments else 0) if k in clique.pods
    )


def split(clique: Clique, indices: Iterable[int]) -> list[list[int]]:
    """The slots, segment by segment. With no segments they stay together."""
    found: dict[int | None, list[int]] = {}
    for index in indices:
        found.setdefault(number(clique, index), []).append(index)
    return list(found.values())
