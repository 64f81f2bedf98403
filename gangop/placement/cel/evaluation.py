"""Evaluates a parsed expression within a budget."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

from gangop.placement.cel import kubernetes, lists, standard, strings
from gangop.placement.cel.syntax import Tree
from gangop.placement.cel.values import (
    ABSENT,
    KEYS,
    NUMBERS,
    Budget,
    EvaluationError,
    Map,
    Maybe,
    TooCostlyError,
    UnknownFunctionError,
    Value,
)

Scope = Mapping[str, Value]

_LIBRARY = {**standard.LIBRARY, **strings.LIBRARY, **lists.LIBRARY, **kubernetes.LIBRARY}
FUNCTIONS = frozenset(signature[0] for signature in _LIBRARY)
_STEPS_PER_ERROR = 5


class _Binding:
    """The value of a `cel.bind`, which is worked out when it is first read."""

    def __init__(self, tree: Tree, scope: Scope) -> None:
        self.tree, self.scope, self.value = tree, scope, ABSENT


def evaluate(budget: Budget, tree: Tree, scope: Scope) -> Value:
    budget.left -= 1
    if budget.left < 0:
        raise TooCostlyError
    return tree[1] if tree[0] == "value" else _BY_KIND[tree[0]](budget, tree, scope)


def _name(budget: Budget, tree: Tree, scope: Scope) -> Value:
    value = scope.get(tree[1], ABSENT)
    if type(value) is _Binding:
        if value.value is ABSENT:
            value.value = evaluate(budget, value.tree, value.scope)
        return value.value
    if value is ABSENT and (value := standard.TYPES.get(tree[1])) is None:
        raise EvaluationError(f"undeclared reference to {tree[1]}")
    return value


def _bind(budget: Budget, tree: Tree, scope: Scope) -> Value:
    _, variable, value, body = tree
    budget.spend(1 + len(scope) // 8)
    return evaluate(budget, body, {**scope, variable: _Binding(value, scope)})


def _typed(value: Value, *kinds: type) -> Any:
    if type(value) not in kinds:
        raise EvaluationError("no such overload")
    return value


def _element(target: Value, key: Value) -> Value:
    if type(target) is Map:
        return target.find(_typed(key, *KEYS, float))
    _typed(target, tuple)
    is_within = _typed(key, *NUMBERS) % 1 == 0 and 0 <= key < len(target)
    return target[int(key)] if is_within else ABSENT


def _index(budget: Budget, tree: Tree, scope: Scope) -> Value:
    target, key, optional = evaluate(budget, tree[1], scope), tree[2], tree[3]
    if type(target) is Maybe:
        if target.value is ABSENT:
            return target
        target, optional = target.value, True
    found = _element(target, key := evaluate(budget, key, scope))
    if optional:
        return Maybe(found)
    if found is ABSENT:
        lacking = "no such key" if type(target) is Map else "index out of bounds"
        raise EvaluationError(f"{lacking}: {str(key)[:64]}")
    return found


def _has(budget: Budget, tree: Tree, scope: Scope) -> bool:
    found: Maybe = _index(budget, (*tree, True), scope)
    return found.value is not ABSENT


def _or(budget: Budget, tree: Tree, scope: Scope) -> Value:
    _, unwraps, first, second = tree
    found = _typed(evaluate(budget, first, scope), Maybe)
    if found.value is ABSENT:
        return evaluate(budget, second, scope)
    return found.value if unwraps else found


def _if(budget: Budget, tree: Tree, scope: Scope) -> Value:
    holds = _typed(evaluate(budget, tree[1], scope), bool)
    return evaluate(budget, tree[2] if holds else tree[3], scope)


def _decide(budget: Budget, decisive: bool, operands: Iterable[tuple[Tree, Scope]]) -> bool:
    """One decisive operand settles it, even if others are errors."""
    failure: EvaluationError | None = None
    for tree, scope in operands:
        try:
            if _typed(evaluate(budget, tree, scope), bool) == decisive:
                return decisive
        except EvaluationError as error:
            budget.spend(_STEPS_PER_ERROR)
            if failure is None or isinstance(error, UnknownFunctionError):
                failure = error
    if failure:
        budget.spend(_STEPS_PER_ERROR)
        raise failure
    return not decisive


def _logic(budget: Budget, tree: Tree, scope: Scope) -> bool:
    budget.spend(1)
    return _decide(budget, tree[1], ((operand, scope) for operand in tree[2]))


def _unwrapped(value: Value, optional: bool) -> Value:
    return _typed(value, Maybe).value if optional else value


def _list(budget: Budget, tree: Tree, scope: Scope) -> Value:
    items = [_unwrapped(evaluate(budget, item, scope), optional) for optional, item in tree[1]]
    return tuple(item for item in items if item is not ABSENT)


def _map(budget: Budget, tree: Tree, scope: Scope) -> Map:
    budget.spend(2)
    entries = {}
    for optional, key, value in tree[1]:
        if (found := _unwrapped(evaluate(budget, value, scope), optional)) is not ABSENT:
            entries[_typed(evaluate(budget, key, scope), *KEYS)] = found
    return Map(entries)


def _call(budget: Budget, tree: Tree, scope: Scope) -> Value:
    _, name, operands = tree
    if name not in FUNCTIONS:
        raise UnknownFunctionError(name)
    arguments = [evaluate(budget, operand, scope) for operand in operands]
    kinds = tuple(map(type, arguments))
    function = (
        _LIBRARY.get((name, *kinds))
        or _LIBRARY.get((name, *(object,) * len(kinds)))
        or _LIBRARY.get((name, *kinds[:-1], object))
    )
    if function is None:
        raise EvaluationError(f"no such overload: {name}")
    budget.spend(3)
    for argument in arguments if name not in standard.CONSTANT_TIME else ():
        budget.spend_on(argument)
    try:
        result = function(budget, *arguments)
    except (ValueError, ArithmeticError) as error:
        raise EvaluationError(f"{name}: {str(error)[:100]}") from None
    budget.spend_on(result)
    return result


def _macro(budget: Budget, tree: Tree, scope: Scope) -> Value:
    _, name, operand, variables, condition, body = tree
    target = evaluate(budget, operand, scope)
    budget.spend(3)
    if name in ("optMap", "optFlatMap"):
        if _typed(target, Maybe).value is ABSENT:
            return target
        result = evaluate(budget, body, {**scope, variables[0]: target.value})
        return Maybe(result) if name == "optMap" else result
    is_map = type(_typed(target, Map, tuple)) is Map

    def turns() -> Iterator[tuple[Value, Value, Scope]]:
        """Each entry's key, the value of its first variable, and its scope."""
        for key, value in target.whole().items() if is_map else enumerate(target):
            budget.spend(2 + len(scope) // 8)
            first = key if is_map or variables[1:] else value
            inner = {**scope, variables[-1]: value, variables[0]: first}
            if condition is None or _typed(evaluate(budget, condition, inner), bool):
                yield key, first, inner

    if name in ("all", "exists"):
        return _decide(budget, name == "exists", ((body, inner) for _, _, inner in turns()))
    results = [(key, first, evaluate(budget, body, inner)) for key, first, inner in turns()]
    return _collect(budget, name, results)


def _collect(budget: Budget, macro: str, results: list[tuple[Value, Value, Value]]) -> Value:
    match macro:
        case "exists_one" | "existsOne":
            return sum(_typed(result, bool) for _, _, result in results) == 1
        case "filter":
            return tuple(first for _, first, result in results if _typed(result, bool))
        case "sortBy":
            lists.comparable(budget, tuple(result for _, _, result in results))
            return tuple(first for _, first, _ in sorted(results, key=lambda each: each[2]))
        case "transformMap":
            return Map({key: result for key, _, result in results})
        case "transformMapEntry":
            parts = [_typed(result, Map).whole() for _, _, result in results]
            budget.spend(size := sum(map(len, parts)))
            merged = {key: value for part in parts for key, value in part.items()}
            if len(merged) < size:
                raise EvaluationError("insert failed: a key already exists")
            return Map(merged)
    return tuple(result for _, _, result in results)


_BY_KIND: Mapping[str, Callable[[Budget, Tree, Scope], Value]] = {
    "name": _name,
    "bind": _bind,
    "index": _index,
    "has": _has,
    "or": _or,
    "if": _if,
    "logic": _logic,
    "list": _list,
    "map": _map,
    "call": _call,
    "macro": _macro,
}
