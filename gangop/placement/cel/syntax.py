"""Parses CEL into a tree of tuples, each of which starts with its kind."""

import re
from typing import Any

from gangop.placement.cel.values import EvaluationError, TooCostlyError, Uint

Tree = tuple[Any, ...]

MOST_TOKENS = 4000
MOST_NESTING = 100
MACROS = frozenset(
    ("all", "exists", "exists_one", "existsOne", "map", "filter", "sortBy", "optMap", "optFlatMap")
) | {"transformList", "transformMap", "transformMapEntry"}

_NAMESPACES = frozenset(("cel", "sets", "lists", "strings", "optional", "ip", "format"))
_CONSTANTS = {"true": True, "false": False, "null": None}
_PRECEDENCE = {
    "||": 1,
    "&&": 2,
    **dict.fromkeys(("<", "<=", ">", ">=", "==", "!=", "in"), 3),
    **dict.fromkeys("+-", 4),
    **dict.fromkeys("*/%", 5),
}
_TOKEN = re.compile(
    r"""(?:\s+|//[^\n]*)*+(?:
      (?P<raw>(?:[bB]?[rR]|[rR][bB])(?:"{3}.*?"{3}|'{3}.*?'{3}|"[^"\n]*+"|'[^'\n]*+'))
    | (?P<text>[bB]?(?:"{3}(?:\\.|[^\\])*?"{3}|'{3}(?:\\.|[^\\])*?'{3}
        |"(?:\\.|[^"\\\n])*+"|'(?:\\.|[^'\\\n])*+'))
    | (?P<double>\d*+\.\d++(?:[eE][+-]?\d+)?|\d++[eE][+-]?\d+)
    | (?P<int>(?:0[xX][0-9a-fA-F]+|\d+)[uU]?)
    | (?P<name>[A-Za-z_]\w*)
    | (?P<mark>[<>=!]=|&&|\|\||[-+*/%<>!?:.,()\[\]{}])
    | (?P<end>\Z))""",
    re.VERBOSE | re.DOTALL | re.ASCII,
)
_ESCAPE = re.compile(r"\\([0-3][0-7]{2}|[xX]\w{2}|u\w{4}|U\w{8}|.)", re.DOTALL)
_ESCAPED = dict(zip("abfnrtv", "\a\b\f\n\r\t\v", strict=True))


def parse(expression: str) -> tuple[Tree, frozenset[str]]:
    """The tree, and the names of the functions that it calls."""
    parser = _Parser(_tokens(expression))
    tree = parser.expression()
    parser.expect("")
    return tree, frozenset(parser.called)


def _tokens(expression: str) -> list[tuple[str, str]]:
    found, position = list[tuple[str, str]](), 0
    while len(found) < MOST_TOKENS:
        if (match := _TOKEN.match(expression, position)) is None:
            raise EvaluationError(f"syntax error at character {position + 1}")
        kind, position = match.lastgroup or "", match.end()
        found.append((kind, match[kind]))
        if kind == "end":
            return found
    raise TooCostlyError


def _text(kind: str, token: str) -> str | bytes:
    quoted = token.lstrip("bBrR")
    is_bytes = "b" in token[: -len(quoted)].lower()
    width = 3 if quoted[:3] in ('"""', "'''") else 1
    body = quoted[width:-width]
    if is_bytes:  # So that an escape stands for one byte.
        body = body.encode().decode("latin-1")
    if kind == "text":
        body = _ESCAPE.sub(_unescaped, body)
    return body.encode("latin-1") if is_bytes else body


def _unescaped(match: re.Match[str]) -> str:
    code = match[1]
    if len(code) == 1:
        return _ESCAPED.get(code, code)
    return chr(int(code, 8) if code[0].isdigit() else int(code[1:], 16))


def _integer(token: str) -> int:
    digits = token.rstrip("uU")
    number = int(digits, 16 if digits[:2].lower() == "0x" else 10)
    if number >= 2**64:
        raise EvaluationError("integer overflow")
    return number if digits == token else Uint(number)


class _Parser:
    def __init__(self, tokens: list[tuple[str, str]]) -> None:
        self.called: set[str] = set()
        self._tokens, self._position, self._depth = tokens, 0, 0

    def expression(self) -> Tree:
        self._depth += 1
        if self._depth > MOST_NESTING:
            raise TooCostlyError
        tree = self._binary(1)
        if self._accept("?"):
            chosen = self._binary(1)
            self.expect(":")
            tree = "if", tree, chosen, self.expression()
        self._depth -= 1
        return tree

    def expect(self, text: str) -> None:
        if not self._accept(text):
            raise EvaluationError("syntax error")

    def _peek(self) -> str:
        return self._tokens[self._position][1]

    def _accept(self, text: str) -> bool:
        found = self._peek() == text
        self._position += found
        return found

    def _next(self) -> tuple[str, str]:
        token = self._tokens[self._position]
        if token[0] == "end":
            raise EvaluationError("syntax error")
        self._position += 1
        return token

    def _binary(self, least: int) -> Tree:
        tree = self._unary()
        while (level := _PRECEDENCE.get(operator := self._peek(), 0)) >= least:
            self._position += 1
            operands = [tree, self._binary(level + 1)]
            if operator in ("||", "&&"):
                while self._accept(operator):
                    operands.append(self._binary(level + 1))
                tree = "logic", operator == "||", tuple(operands)
            else:
                tree = "call", operator, tuple(operands)
        return tree

    def _unary(self) -> Tree:
        operator, count = self._peek(), 0
        while operator in ("!", "-") and self._accept(operator):
            count += 1
        if count % 2 and operator == "-" and self._tokens[self._position][0] == "int":
            return self._members(("value", -_integer(self._next()[1])))
        tree = self._members(self._primary())
        return ("call", operator, (tree,)) if count % 2 else tree

    def _members(self, tree: Tree) -> Tree:
        while True:
            if self._accept("."):
                optional, (_, name) = self._accept("?"), self._next()
                if not self._accept("("):
                    tree = "index", tree, ("value", name), optional
                elif tree[0] == "name" and tree[1] in _NAMESPACES and self._is_global(tree, name):
                    tree = self._call(f"{tree[1]}.{name}", self._arguments())
                else:
                    tree = self._call(name, (tree, *self._arguments()))
            elif self._accept("["):
                optional = self._accept("?")
                tree = "index", tree, self.expression(), optional
                self.expect("]")
            else:
                return tree

    def _is_global(self, target: Tree, name: str) -> bool:
        """`ip` and `format` are also likely names for a variable."""
        if target[1] in ("ip", "format"):
            return name.startswith(("isCanonical", "named", "dns", "qualified", "label", "u"))
        return True

    def _primary(self) -> Tree:
        self._accept(".")
        kind, token = self._next()
        match kind, token:
            case "raw" | "text", _:
                return "value", _text(kind, token)
            case "int", _:
                return "value", _integer(token)
            case "double", _:
                return "value", float(token)
            case "name", _ if token in _CONSTANTS:
                return "value", _CONSTANTS[token]
            case "name", _:
                return self._call(token, self._arguments()) if self._accept("(") else (kind, token)
            case _, "(":
                tree = self.expression()
                self.expect(")")
                return tree
            case _, "[":
                items = self._entries("]")
                if all(item[0] == "value" and not optional for optional, item in items):
                    return "value", tuple(item[1] for _, item in items)
                return "list", items
            case _, "{":
                return "map", self._entries("}")
        raise EvaluationError("syntax error")

    def _entries(self, closing: str) -> tuple[Tree, ...]:
        """Each is whether it is optional, and then an item, or a key and a value."""
        entries = []
        while not self._accept(closing):
            entry: Tree = self._accept("?"), self.expression()
            if closing == "}":
                self.expect(":")
                entry += (self.expression(),)
            entries.append(entry)
            if self._peek() != closing:
                self.expect(",")
        return tuple(entries)

    def _arguments(self) -> tuple[Tree, ...]:
        return tuple(argument for _, argument in self._entries(")"))

    def _call(self, name: str, arguments: tuple[Tree, ...]) -> Tree:
        match name, arguments:
            case "has", [("index", target, key, _)]:
                return "has", target, key
            case "cel.bind", [("name", variable), value, body]:
                return "bind", variable, value, body
            case "or" | "orValue", [first, second]:
                return "or", name == "orValue", first, second
            case _, [target, ("name", variable), *rest] if name in MACROS and rest:
                variables: tuple[str, ...] = (variable,)
                if len(rest) > 1 and name != "map":
                    variables += (rest.pop(0)[1],)
                return "macro", name, target, variables, rest[0] if rest[1:] else None, rest[-1]
        self.called.add(name)
        return "call", name, arguments
