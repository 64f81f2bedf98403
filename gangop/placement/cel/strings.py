"""CEL's functions on strings, and Kubernetes' on regular expressions."""

import itertools
import math
import re
import string
from typing import Any

import re2

from gangop.placement.cel.standard import as_text
from gangop.placement.cel.values import (
    CHARACTERS_PER_STEP,
    NUMBERS,
    Budget,
    Library,
    Uint,
    UnknownFunctionError,
    Value,
)

_LOWER = str.maketrans(string.ascii_uppercase, string.ascii_lowercase)
_UPPER = str.maketrans(string.ascii_lowercase, string.ascii_uppercase)
_QUOTED = str.maketrans(
    {plain: f"\\{letter}" for plain, letter in zip('\a\b\f\n\r\t\v\\"', 'abfnrtv\\"', strict=True)}
)
_CLAUSE = re.compile(r"%(\.\d*)?(.?)", re.DOTALL)
_REPEAT = re.compile(r"(\d{1,4}),?\}")
_MOST_REPEATS = 1000  # RE2 allows no more, even if they are nested.
_OPTIONS = re2.Options()
_OPTIONS.log_errors, _OPTIONS.never_capture, _OPTIONS.max_mem = False, True, 1 << 19


def _compiled(budget: Budget, pattern: str) -> Any:
    """RE2 is linear in the text, but repeats and Unicode classes make a short pattern large."""
    budget.spend(100 + len(pattern))
    counts = [max(int(count), 1) for count in _REPEAT.findall(pattern)]
    budget.spend(sum(counts) + len(pattern) * min(math.prod(counts), _MOST_REPEATS) // 50)
    classes = pattern.count("\\p") + pattern.count("\\P")
    is_wide = "\\x" in pattern or "\\0" in pattern or not pattern.isascii()
    budget.spend(1500 * classes + 500 * is_wide * pattern.count("-"))
    try:
        compiled = re2.compile(pattern, _OPTIONS)
    except re2.error as error:
        budget.spend(budget.left + 1 if "too large" in str(error) else 5000)
        raise ValueError("invalid regular expression") from error
    budget.spend(compiled.programsize)
    return compiled


def _find_all(budget: Budget, text: str, pattern: str, most: int = -1) -> tuple[str, ...]:
    compiled, found, end = _compiled(budget, pattern), list[str](), -1
    each = 20 + compiled.programsize * len(text) // 20
    budget.spend(each)
    for match in compiled.finditer(text) if most else ():
        if match.end() > end:  # Go leaves out an empty match next to the one before it.
            found.append(match.group())
        if len(found) == most:
            break
        end = match.end()
        budget.spend(each)
    return tuple(found)


def _substring(_: Budget, text: str, start: int, end: int | None = None) -> str:
    if not 0 <= start <= (len(text) if end is None else end) <= len(text):
        raise ValueError("index out of range")
    return text[start:end]


def _index_of(budget: Budget, text: str, part: str, offset: int = 0) -> int:
    if not part:
        return offset
    if offset < 0:
        raise ValueError("index out of range")
    budget.spend(len(text) * len(part) // 1000)
    return text.find(part, offset)


def _last_index_of(budget: Budget, text: str, part: str, offset: int | None = None) -> int:
    if not part:
        return len(text) if offset is None else offset
    if offset is not None and offset < 0:
        raise ValueError("index out of range")
    budget.spend(len(text) * len(part) // 1000)
    if offset is None:
        return text.rfind(part)
    return text.rfind(part, 0, offset + len(part)) if offset < len(text) else -1


def _replace(budget: Budget, text: str, old: str, new: str, most: int = -1) -> str:
    budget.spend(len(text) * len(old) // 1000)
    budget.spend(text.count(old) * len(new) // CHARACTERS_PER_STEP)
    return text.replace(old, new, most)


def _split(budget: Budget, text: str, separator: str, most: int = -1) -> tuple[str, ...]:
    budget.spend(len(text) * len(separator) // 1000)
    if not most:
        return ()
    if separator:
        return tuple(text.split(separator, most - 1 if most > 0 else -1))
    return (*text[: most - 1], text[most - 1 :]) if 0 < most < len(text) else tuple(text)


def _join(budget: Budget, items: tuple[Value, ...], separator: str = "") -> str:
    if any(type(item) is not str for item in items):
        raise ValueError("not a list of strings")
    budget.spend((sum(map(len, items)) + len(items) * len(separator)) // CHARACTERS_PER_STEP)
    return separator.join(items)


def _format(budget: Budget, template: str, values: tuple[Value, ...]) -> str:
    """Clauses whose output depends on a locale, or on the version of CEL, are left unknown."""
    remaining = itertools.chain(values, itertools.repeat(()))

    def clause(match: re.Match[str]) -> str:
        budget.spend(5)
        if (verb := match[2]) == "%":
            return "%"
        budget.spend_on(value := next(remaining))
        if verb == "s" and type(value) in (*NUMBERS, str, bytes, bool):
            return as_text(value)
        if verb in tuple("dboxX") and type(value) in (int, Uint):
            return format(value, verb)
        if verb == "d" or value == ():
            raise ValueError("the values do not match the clauses")
        raise UnknownFunctionError("format")

    return _CLAUSE.sub(clause, template)


def _char_at(budget: Budget, text: str, index: int) -> str:
    return _substring(budget, text, index)[:1]


LIBRARY: Library = {
    ("contains", str, str): lambda budget, text, part: _index_of(budget, text, part) >= 0,
    ("startsWith", str, str): lambda _, text, part: text.startswith(part),
    ("endsWith", str, str): lambda _, text, part: text.endswith(part),
    ("matches", str, str): lambda budget, text, pattern: bool(_find_all(budget, text, pattern, 1)),
    ("find", str, str): lambda budget, text, pattern: "".join(_find_all(budget, text, pattern, 1)),
    ("findAll", str, str): _find_all,
    ("findAll", str, str, int): _find_all,
    ("charAt", str, int): _char_at,
    ("indexOf", str, str): _index_of,
    ("indexOf", str, str, int): _index_of,
    ("lastIndexOf", str, str): _last_index_of,
    ("lastIndexOf", str, str, int): _last_index_of,
    ("lowerAscii", str): lambda _, text: text.translate(_LOWER),
    ("upperAscii", str): lambda _, text: text.translate(_UPPER),
    ("replace", str, str, str): _replace,
    ("replace", str, str, str, int): _replace,
    ("split", str, str): _split,
    ("split", str, str, int): _split,
    ("substring", str, int): _substring,
    ("substring", str, int, int): _substring,
    ("trim", str): lambda _, text: text.strip(),
    ("reverse", str): lambda _, text: text[::-1],
    ("join", tuple): _join,
    ("join", tuple, str): _join,
    ("format", str, tuple): _format,
    ("strings.quote", str): lambda _, text: f'"{text.translate(_QUOTED)}"',
}
