"""Evaluates DRA's device selectors."""

import re
from fractions import Fraction
from functools import lru_cache
from typing import Any

from gangop.api.units import parse_quantity

# The qualified name, the type and the value of an attribute or a capacity.
Property = tuple[str, str, Any]


def selects(expression: str, driver: str, properties: tuple[Property, ...]) -> bool | None:
    """Whether the device matches, or None if only Kubernetes can evaluate the expression."""
    # Leaving out what the expression cannot see, such as a UUID, makes most devices alike.
    seen = tuple(each for each in properties if each[0].rpartition("/")[2] in expression)
    whole_maps = re.search(r"\b(size|all|exists|exists_one|map|filter)\(|\+", expression)
    return _evaluate(expression, driver, properties if whole_maps else seen)


class _Ordered:
    """A quantity or a version."""

    def __init__(self, value: Any) -> None:
        self.value = value

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Ordered) and self.value == other.value

    def __hash__(self) -> int:
        return hash(self.value)


def _version(text: str) -> _Ordered:
    # Raises on a pre-release, whose order is left to the scheduler.
    return _Ordered(tuple(int(part) for part in text.split(".")))


def _quantity(text: str) -> _Ordered:
    return _Ordered(Fraction(parse_quantity(str(text))))


@lru_cache(maxsize=1)
def _environment() -> Any:
    import celpy  # Slow to load, and needed only where there are devices.

    return celpy.Environment()


@lru_cache(maxsize=1024)
def _program(expression: str) -> Any:
    from celpy.celtypes import BoolType, IntType

    functions = {
        "quantity": _quantity,
        "semver": _version,
        "compareTo": lambda a, b: IntType((a.value > b.value) - (a.value < b.value)),
        "isGreaterThan": lambda a, b: BoolType(a.value > b.value),
        "isLessThan": lambda a, b: BoolType(a.value < b.value),
    }
    return _environment().program(_environment().compile(expression), functions)


@lru_cache(maxsize=65536)
def _evaluate(expression: str, driver: str, properties: tuple[Property, ...]) -> bool | None:
    from celpy import celtypes

    text, mapping = celtypes.StringType, celtypes.MapType
    readers: dict[str, Any] = {
        "string": text,
        "int": celtypes.IntType,
        "bool": celtypes.BoolType,
        "version": _version,
        "capacity": _quantity,
    }
    # In Kubernetes, a domain that the device does not have is an empty map.
    domains = {*re.findall(r"""\[\s*["']([^"']+)["']\s*\]""", expression), driver}
    device: Any = mapping({text("driver"): text(driver)})
    for part in ("attributes", "capacity"):
        device[text(part)] = mapping({text(domain): mapping() for domain in domains})
    try:
        for name, kind, value in properties:
            domain, _, key = name.rpartition("/")
            by_domain = device[text("capacity" if kind == "capacity" else "attributes")]
            values = by_domain.setdefault(text(domain or driver), mapping())
            values[text(key)] = readers[kind](value)
        result = _program(expression).evaluate({"device": device})
    except Exception:  # Parse and evaluation errors, and those of our own functions.
        return None
    return bool(result) if isinstance(result, celtypes.BoolType | bool) else None
