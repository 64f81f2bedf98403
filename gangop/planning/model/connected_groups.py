"""Joins groups that share a member."""

from collections.abc import Iterable, Set
from typing import TypeVar

T = TypeVar("T")


def linked(groups: Iterable[Set[T]]) -> list[set[T]]:
    result: list[set[T]] = []
    for group in groups:
        joined = set(group).union(*(each for each in result if each & group))
        result = [each for each in result if not each & group] + [joined]
    return result
