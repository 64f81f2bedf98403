"""The functions on lists and sets, CEL's own and Kubernetes'."""

from collections.abc import Iterator

from gangop.placement.cel.values import (
    NUMBERS,
    Budget,
    Library,
    Maybe,
    Uint,
    Value,
    contains,
    equal,
    integer,
    unsigned,
)

Items = tuple[Value, ...]


def comparable(budget: Budget, items: Items) -> Items:
    kinds = set(map(type, items))
    if not (kinds <= {*NUMBERS} or kinds in ({str}, {bytes}, {bool})):
        raise ValueError("the items cannot be compared")
    for item in items:
        budget.spend_on(item)
    return items


def _sum(_: Budget, items: Items) -> Value:
    kinds = set(map(type, items))
    if len(kinds) > 1 or not kinds <= {*NUMBERS}:
        raise ValueError("the items cannot be added")
    total = sum(items)
    return total if float in kinds else unsigned(total) if Uint in kinds else integer(total)


def _positions(budget: Budget, items: Items, wanted: Value) -> list[int]:
    return [index for index, item in enumerate(items) if equal(budget, item, wanted)] or [-1]


def _slice(_: Budget, items: Items, start: int, end: int) -> Items:
    if not 0 <= start <= end <= len(items):
        raise ValueError("index out of range")
    return items[start:end]


def _flatten(budget: Budget, items: Items, depth: int = 1) -> Items:
    if depth < 0:
        raise ValueError("the depth is negative")
    flat: list[Value] = []
    for item in items:
        part = _flatten(budget, item, depth - 1) if depth and type(item) is tuple else (item,)
        budget.spend(1 + len(part))
        flat += part
    return tuple(flat)


def _distinct(budget: Budget, items: Items) -> Iterator[Value]:
    seen: Items = ()
    for item in items:
        if not contains(budget, seen, item):
            seen += (item,)
            yield item


def _range(budget: Budget, size: int) -> Items:
    budget.spend(max(size, 0))
    return tuple(range(size))


def _covers(budget: Budget, items: Items, part: Items) -> bool:
    return all(contains(budget, items, each) for each in part)


def _includes(budget: Budget, attribute: Value, wanted: Value) -> bool:
    return contains(budget, attribute if type(attribute) is tuple else (attribute,), wanted)


LIBRARY: Library = {
    ("isSorted", tuple): lambda budget, items: list(items) == sorted(comparable(budget, items)),
    ("sort", tuple): lambda budget, items: tuple(sorted(comparable(budget, items))),
    ("min", tuple): lambda budget, items: min(comparable(budget, items)),
    ("max", tuple): lambda budget, items: max(comparable(budget, items)),
    ("sum", tuple): _sum,
    ("indexOf", tuple, object): lambda budget, items, item: _positions(budget, items, item)[0],
    ("lastIndexOf", tuple, object): lambda budget, items, item: _positions(budget, items, item)[-1],
    ("slice", tuple, int, int): _slice,
    ("flatten", tuple): _flatten,
    ("flatten", tuple, int): _flatten,
    ("distinct", tuple): lambda budget, items: tuple(_distinct(budget, items)),
    ("reverse", tuple): lambda _, items: items[::-1],
    ("first", tuple): lambda _, items: Maybe(*items[:1]),
    ("last", tuple): lambda _, items: Maybe(*items[-1:]),
    ("includes", object, object): _includes,
    ("lists.range", int): _range,
    ("sets.contains", tuple, tuple): _covers,
    ("sets.equivalent", tuple, tuple): lambda b, x, y: _covers(b, x, y) and _covers(b, y, x),
    ("sets.intersects", tuple, tuple): lambda b, x, y: any(contains(b, x, each) for each in y),
}
