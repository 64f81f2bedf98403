"""Ranks, counted within a group replica, or else among a set replica's standalone cliques."""

from collections.abc import Sequence

from gangop.api.podgang import GangClique, Ranks

World = tuple[str | None, int | None]
"""The group and group replica of cliques that share ranks. Both are None for standalone ones."""


def world_of(clique: GangClique) -> World:
    return clique.group, clique.group_replica


def lay_out(cliques: Sequence[GangClique]) -> list[Ranks | None]:
    """Assigns ranks from 0. An idle clique gets none, or its peers would wait for it."""
    sizes: dict[World, int] = {}
    layout: list[Ranks | None] = []
    for clique in cliques:
        first = sizes.get(world_of(clique), 0)
        layout.append(Ranks(first=first, count=clique.minimum) if clique.minimum else None)
        sizes[world_of(clique)] = first + clique.minimum
    return layout
