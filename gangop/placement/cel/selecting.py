"""Whether a selector selects a device."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any, NamedTuple

from gangop.api.units import stored_quantity
from gangop.placement.cel import evaluation, kubernetes, syntax
from gangop.placement.cel.values import (
    Budget,
    EvaluationError,
    Map,
    PartialMapError,
    TooCostlyError,
    UnknownFunctionError,
    Value,
)

# The qualified name, the type and the value of an attribute or a capacity.
Property = tuple[str, str, Any]

MOST_STEPS = 20_000
TOO_COSTLY = "is too costly to evaluate"
_MOST_VERDICTS_KEPT = 64


class Verdict(NamedTuple):
    selects: bool
    """Also true if only Kubernetes can tell, as the selector has a function unknown here."""
    steps: int
    fault: str | None = None
    """Why there is no answer, in words that follow "the selector"."""


class _Program:
    def __init__(self, expression: str) -> None:
        self.words = frozenset(re.findall(r"\w+", expression))
        self.verdicts: dict[object, Verdict | None] = {}
        """By all that the expression names of a device. None if it reads more than that."""
        self.tree: syntax.Tree = ()
        self.refusal: Verdict | None = None
        self.is_understood = True
        try:
            self.tree, called = syntax.parse(expression)
            # Some of the clauses of `format` are unknown.
            self.is_understood = called <= evaluation.FUNCTIONS - {"format"}
        except (TooCostlyError, RecursionError):
            self.refusal = Verdict(False, MOST_STEPS, TOO_COSTLY)
        except (EvaluationError, ValueError) as error:
            self.refusal = Verdict(False, 0, f"cannot be read ({error})")


_program = lru_cache(maxsize=128)(_Program)


def is_understood(expression: str) -> bool:
    """Whether `judge` always gives the scheduler's own answer."""
    return _program(expression).is_understood


def judge(
    expression: str, driver: str, properties: tuple[Property, ...], shareable: bool = False
) -> Verdict:
    program = _program(expression)
    if program.refusal:
        return program.refusal
    # Leaving out what the expression does not name, such as a UUID, makes most devices alike.
    named = tuple([each for each in properties if each[0].rpartition("/")[2] in program.words])
    key = driver, named, shareable
    try:
        verdict = program.verdicts[key]
    except KeyError:
        try:
            verdict = _run(program.tree, *key, program.words)
        except PartialMapError:
            verdict = None
        if len(program.verdicts) >= _MOST_VERDICTS_KEPT:
            program.verdicts.clear()
        program.verdicts[key] = verdict
    return verdict or _run(program.tree, driver, properties, shareable, None)


def _run(
    tree: syntax.Tree,
    driver: str,
    properties: tuple[Property, ...],
    shareable: bool,
    only: frozenset[str] | None,
) -> Verdict:
    budget, result, fault = Budget(MOST_STEPS), False, None
    try:
        device = _device(driver, properties, shareable, only)
        if type(result := evaluation.evaluate(budget, tree, {"device": device})) is not bool:
            result, fault = False, "gives no boolean"
    except UnknownFunctionError:
        result = True
    except (TooCostlyError, RecursionError):
        return Verdict(False, MOST_STEPS, TOO_COSTLY)
    except (EvaluationError, ValueError) as error:
        fault = f"fails ({error})"
    return Verdict(result, MOST_STEPS - budget.left + len(properties), fault)


@lru_cache(maxsize=1024)
def _capacity(text: str) -> Value:
    try:
        return kubernetes.quantity(text)
    except ValueError:
        return kubernetes.Quantity(stored_quantity(text), False)


_READERS: dict[str, Callable[[Any], Value]] = {
    "capacity": _capacity,
    "version": kubernetes.Version,
    "versions": lambda texts: tuple(map(kubernetes.Version, texts)),
}


def _device(
    driver: str, properties: tuple[Property, ...], shareable: bool, only: frozenset[str] | None
) -> Map:
    parts: dict[str, dict[str, dict[str, Value]]] = {"attributes": {}, "capacity": {}}
    for name, kind, value in properties:
        domain, _, key = name.rpartition("/")
        domains = parts["capacity" if kind == "capacity" else "attributes"]
        read = _READERS.get(kind)
        domains.setdefault(domain or driver, {})[key] = read(value) if read else value
    # A domain that the device does not have is an empty map.
    empty = Map({}, only=only)
    maps = {
        part: Map({name: Map(each, only=only) for name, each in domains.items()}, empty, only)
        for part, domains in parts.items()
    }
    return Map({"driver": driver, "allowMultipleAllocations": shareable, **maps})
