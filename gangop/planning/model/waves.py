"""Which cliques of a gang start together: those that it began with, or that woke at one time."""

from collections.abc import Sequence

from gangop.api.podgang import GangClique, Wave


def assign(
    cliques: Sequence[GangClique], recorded: Sequence[Wave | None], number: int
) -> list[Wave | None]:
    """Active cliques that have no wave yet make up a new one."""
    pairs = list(zip(cliques, recorded, strict=True))
    total = sum(clique.minimum for clique, wave in pairs if wave is None)
    return [
        (wave or Wave(number=number, pods=clique.minimum, total=total)) if clique.minimum else None
        for clique, wave in pairs
    ]
