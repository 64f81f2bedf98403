"""CEL's operators, conversions and optional values."""

import itertools
import math
import operator
import re
from collections.abc import Callable, Iterator
from decimal import Decimal

from gangop.placement.cel.values import (
    ABSENT,
    KEYS,
    NUMBERS,
    Budget,
    EvaluationError,
    Library,
    Map,
    Maybe,
    Ordered,
    Signature,
    Type,
    Uint,
    Value,
    contains,
    equal,
    integer,
    unsigned,
)

_TYPE_NAMES: dict[type, str] = {
    bool: "bool",
    int: "int",
    Uint: "uint",
    float: "double",
    str: "string",
    bytes: "bytes",
    tuple: "list",
    Map: "map",
    type(None): "null_type",
    Type: "type",
    Maybe: "optional_type",
}
TYPES = {name: Type(name) for name in _TYPE_NAMES.values()}
# These cost the same whatever the size of their arguments, or count their own steps.
CONSTANT_TIME = frozenset(("size", "==", "!=", "in", "type", "first", "last", "hasValue"))
_TRUTHS = {
    **dict.fromkeys(("1", "t", "T", "true", "True", "TRUE"), True),
    **dict.fromkeys(("0", "f", "F", "false", "False", "FALSE"), False),
}


def _equals(budget: Budget, left: Value, right: Value) -> bool:
    if isinstance(left, Ordered) and type(left) is not type(right) and right is not None:
        raise EvaluationError("no such overload: ==")
    return equal(budget, left, right)


def _within(budget: Budget, wanted: Value, whole: Value) -> bool:
    if type(whole) is tuple:
        return contains(budget, whole, wanted)
    if type(whole) is not Map:
        raise EvaluationError("no such overload: in")
    return type(wanted) in (*KEYS, float) and whole.has(wanted)


def _quotient(left: int, right: int) -> int:
    """Rounds towards zero."""
    return abs(left) // abs(right) * (1 if (left < 0) == (right < 0) else -1)


def _ratio(_: Budget, left: float, right: float) -> float:
    return left / right if right else left * math.copysign(math.inf, right)


def _digits(text: str, pattern: str) -> int:
    if len(text) > 100 or not re.fullmatch(pattern, text):
        raise ValueError("not an integer")
    return int(text)


def _double(_: Budget, text: str) -> float:
    if text != text.strip() or "_" in text:
        raise ValueError("not a number")
    return float(text)


def as_text(value: Value) -> str:
    if type(value) is bool:
        return str(value).lower()
    if type(value) is float and math.isfinite(value):
        number = Decimal(repr(value)).normalize()
        if -4 <= number.adjusted() < 6:
            return f"{number:f}"
        digits, _, exponent = f"{number:e}".partition("e")
        return f"{digits}e{int(exponent):+03}"
    return value.decode() if type(value) is bytes else str(value)


def _truth(_: Budget, text: str) -> bool:
    if text not in _TRUTHS:
        raise ValueError("not a boolean")
    return _TRUTHS[text]


def _value(_: Budget, optional: Maybe) -> Value:
    if optional.value is ABSENT:
        raise EvaluationError("optional.none() dereference")
    return optional.value


def _unless_zero(_: Budget, value: Value) -> Maybe:
    return Maybe(value) if (value.whole() if type(value) is Map else value) else Maybe()


def _present(_: Budget, items: tuple[Value, ...]) -> tuple[Value, ...]:
    if any(type(item) is not Maybe for item in items):
        raise ValueError("not a list of optional values")
    return tuple(item.value for item in items if item.value is not ABSENT)


def _binary(
    work: Callable[[Value, Value], Value], check: Callable[[Value], Value] = lambda result: result
) -> Callable[..., Value]:
    return lambda _, left, right: check(work(left, right))


def _operators() -> Iterator[tuple[Signature, Callable[..., Value]]]:
    alike = ((kind, kind) for kind in (str, bytes, bool))
    orders = {"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge}
    for kinds in (*itertools.product(NUMBERS, repeat=2), *alike):
        yield from (((name, *kinds), _binary(order)) for name, order in orders.items())
    exact: dict[str, Callable[[Value, Value], Value]]
    exact = {"+": operator.add, "-": operator.sub, "*": operator.mul}
    yield from (((name, float, float), _binary(work)) for name, work in exact.items())
    yield from ((("+", kind, kind), _binary(operator.add)) for kind in (str, bytes, tuple))
    for name, work in (exact | {"/": _quotient, "%": lambda a, b: a - b * _quotient(a, b)}).items():
        yield (name, int, int), _binary(work, integer)
        yield (name, Uint, Uint), _binary(work, unsigned)


LIBRARY: Library = {
    **dict(_operators()),
    ("/", float, float): _ratio,
    ("-", int): lambda _, number: integer(-number),
    ("-", float): lambda _, number: -number,
    ("!", bool): lambda _, truth: not truth,
    ("==", object, object): _equals,
    ("!=", object, object): lambda budget, left, right: not equal(budget, left, right),
    ("in", object, object): _within,
    **{("size", kind): lambda _, whole: len(whole) for kind in (str, bytes, tuple)},
    ("size", Map): lambda _, whole: len(whole.whole()),
    ("dyn", object): lambda _, value: value,
    ("type", object): lambda _, value: Type(_TYPE_NAMES.get(type(value), type(value).__name__)),
    **{("int", kind): lambda _, number: integer(int(number)) for kind in NUMBERS},
    ("int", str): lambda _, text: integer(_digits(text, "[+-]?[0-9]+")),
    **{("uint", kind): lambda _, number: unsigned(math.floor(number)) for kind in NUMBERS},
    ("uint", str): lambda _, text: unsigned(_digits(text, "[0-9]+")),
    **{("double", kind): lambda _, number: float(number) for kind in NUMBERS},
    ("double", str): _double,
    **{("string", kind): lambda _, value: as_text(value) for kind in (*NUMBERS, str, bytes, bool)},
    ("bytes", str): lambda _, text: text.encode(),
    ("bytes", bytes): lambda _, value: value,
    ("bool", bool): lambda _, value: value,
    ("bool", str): _truth,
    ("optional.of", object): lambda _, value: Maybe(value),
    ("optional.ofNonZeroValue", object): _unless_zero,
    ("optional.none",): lambda _: Maybe(),
    ("optional.unwrap", tuple): _present,
    ("unwrapOpt", tuple): _present,
    ("hasValue", Maybe): lambda _, optional: optional.value is not ABSENT,
    ("value", Maybe): _value,
}
