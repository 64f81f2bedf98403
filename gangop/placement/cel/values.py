"""CEL's values, and the budget that all work on them draws on.

Python's own types stand for CEL's, with a tuple for a list.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

Value = Any
# The name and the types of the arguments, with the target first. `object` stands for any type.
Signature = tuple[Any, ...]
Library = Mapping[Signature, Callable[..., Value]]

ABSENT: Any = object()
CHARACTERS_PER_STEP = 8


class EvaluationError(Exception):
    """What CEL calls an error, which `&&`, `||`, `all` and `exists` can absorb."""


class UnknownFunctionError(EvaluationError):
    """Kubernetes has accepted a function that is not implemented here."""


class TooCostlyError(Exception):
    pass


class PartialMapError(Exception):
    """The expression reads more of a map than it was given."""


class Budget:
    """Counts steps, each of which takes under a microsecond or so."""

    __slots__ = ("left",)

    def __init__(self, steps: int) -> None:
        self.left = steps

    def spend(self, steps: int) -> None:
        self.left -= steps
        if self.left < 0:
            raise TooCostlyError

    def spend_on(self, value: Value) -> None:
        if type(value) is tuple:
            self.spend(len(value))
        elif type(value) in (str, bytes):
            self.spend(len(value) // CHARACTERS_PER_STEP)


class Uint(int):
    pass


@dataclass(frozen=True, slots=True)
class Type:
    name: str


@dataclass(frozen=True, slots=True, eq=False)
class Maybe:
    """An optional value."""

    value: Value = ABSENT


class Ordered:
    """A quantity or a version, which is an error to compare with anything else."""

    __slots__ = ("rank",)
    rank: Any


@dataclass(frozen=True, slots=True, eq=False)
class Map:
    entries: Mapping[Value, Value]
    default: Value = ABSENT
    only: frozenset[str] | None = None
    """If some entries were left out, the keys about which it can still answer."""

    def find(self, key: Value) -> Value:
        if self.only is not None and self.default is ABSENT and key not in self.only:
            raise PartialMapError
        return self.entries.get(key, self.default)

    def has(self, key: Value) -> bool:
        return self.find(key) is not ABSENT if self.default is ABSENT else key in self.whole()

    def whole(self) -> Mapping[Value, Value]:
        if self.only is not None:
            raise PartialMapError
        return self.entries


NUMBERS = int, Uint, float
KEYS = str, int, Uint, bool


def integer(number: int) -> int:
    if not -(2**63) <= number < 2**63:
        raise EvaluationError("integer overflow")
    return number


def unsigned(number: int) -> Uint:
    if not 0 <= number < 2**64:
        raise EvaluationError("unsigned integer overflow")
    return Uint(number)


def equal(budget: Budget, left: Value, right: Value) -> bool:
    budget.spend(1)
    kind = type(left)
    if kind is not type(right):
        return kind in NUMBERS and type(right) in NUMBERS and left == right
    if kind is tuple:
        budget.spend(2)
        same = (equal(budget, *pair) for pair in zip(left, right, strict=True))
        return len(left) == len(right) and all(same)
    if kind is Map:
        budget.spend(2)
        ours, theirs = left.whole(), right.whole()
        same = (k in theirs and equal(budget, v, theirs[k]) for k, v in ours.items())
        return len(ours) == len(theirs) and all(same)
    if kind is Maybe:
        return equal(budget, left.value, right.value)
    if kind is str or kind is bytes:
        budget.left -= len(left) >> 10
    return bool(left.rank == right.rank if isinstance(left, Ordered) else left == right)


def contains(budget: Budget, items: tuple[Value, ...], wanted: Value) -> bool:
    return any(equal(budget, wanted, item) for item in items)
