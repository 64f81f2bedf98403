"""Fills a number of seats exactly, from parties that sit whole or not at all.

This is subset sum over a forest. Sets of sums are the bits of an integer, which keeps the search
linear in the number of parties.
"""

from collections.abc import Sequence
from typing import NamedTuple


class Party(NamedTuple):
    size: int
    optional: int = 0
    """How many more it can seat, one by one."""
    followers: int = 0
    """How many of the next parties can sit only if this one does."""
    required: bool = False


def fill(parties: Sequence[Party], seats: int) -> dict[int, int] | None:
    """For the position of each seated party, how many optional seats it takes.

    Earlier parties are preferred, and whole parties over optional seats. None if no choice fits.
    """
    count, limit = len(parties), (1 << seats + 1) - 1
    # Bit n of `reach[i]`: the parties from i onwards can take exactly n seats.
    reach = [1] * (count + 1)
    for i in reversed(range(count)):
        party = parties[i]
        seated = (
            _widen(reach[i + 1] << party.size, party.optional, limit) if party.size <= seats else 0
        )
        reach[i] = seated if party.required else seated | reach[i + 1 + party.followers]
    if not reach[0] >> seats & 1:
        return None

    chosen, least, most, i = [], 0, 0, 0
    while i < count:
        party = parties[i]
        low, high = least + party.size, most + party.size + party.optional
        if low <= seats and (reach[i + 1] & (limit >> low)) >> max(seats - high, 0):
            chosen.append(i)
            least, most, i = low, high, i + 1
        else:
            i += 1 + party.followers
    extra, left = {}, seats - least
    for i in chosen:
        extra[i] = min(parties[i].optional, left)
        left -= extra[i]
    return extra


def _widen(sums: int, by: int, limit: int) -> int:
    """Adds every amount from 0 to `by` to each sum."""
    covered, by = 0, min(by, limit.bit_length())
    while covered < by:
        step = min(covered + 1, by - covered)
        sums |= sums << step
        covered += step
    return sums & limit
