"""Chooses items whose sizes add up to an exact total. An item is taken whole or not at all.

This is subset sum over a forest. Sets of sums are the bits of an integer, which keeps the search
linear in the number of items.
"""

from collections.abc import Sequence
from typing import NamedTuple


class Item(NamedTuple):
    size: int
    optional: int = 0
    """How much more it can add to its size, one by one."""
    followers: int = 0
    """How many of the next items can be chosen only if this one is."""
    required: bool = False


def fill(items: Sequence[Item], total: int) -> dict[int, int] | None:
    """For the position of each chosen item, how much of its optional part is taken.

    Earlier items are preferred, and whole items over optional parts. None if no choice fits.
    """
    count, limit = len(items), (1 << total + 1) - 1
    # Bit n of `reach[i]` is set if the items from i onwards can add up to exactly n.
    reach = [1] * (count + 1)
    for i in reversed(range(count)):
        item = items[i]
        taken = _widen(reach[i + 1] << item.size, item.optional, limit) if item.size <= total else 0
        reach[i] = taken if item.required else taken | reach[i + 1 + item.followers]
    if not reach[0] >> total & 1:
        return None

    chosen, least, most, i = [], 0, 0, 0
    while i < count:
        item = items[i]
        low, high = least + item.size, most + item.size + item.optional
        if low <= total and (reach[i + 1] & (limit >> low)) >> max(total - high, 0):
            chosen.append(i)
            least, most, i = low, high, i + 1
        else:
            i += 1 + item.followers
    extra, left = {}, total - least
    for i in chosen:
        extra[i] = min(items[i].optional, left)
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
