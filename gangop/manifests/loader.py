"""Has PyYAML read a file's bytes into nodes, which know their lines. JSON is read as YAML."""

import json
import re
from collections.abc import Iterator
from typing import Any

import yaml
from yaml.composer import Composer
from yaml.reader import ReaderError

MOST_BYTES = 16 * 2**20
MOST_VALUES = 1_000_000
MOST_LEVELS = 100
TOO_DEEP = f"This is nested more than {MOST_LEVELS} levels deep."
UNQUOTED = "unquoted"
"""The tag of a word with no quotes and no tag of its own. `scalars` says what it means."""

_SURROGATE_PAIR = re.compile(rb"\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}", re.IGNORECASE)
_HINTS = {
    r" *\t": "Indent with spaces, not tabs.",
    ".*\xa0": "Replace the no-break spaces with plain ones.",
    r"\s*/[/*]": "JSON has no comments.",
    r".*\{\{": "If it is a template, render it first.",
    r".*\}\s*\{": "Start each object on a line of its own.",
    "```": "Remove the Markdown fence.",
}


class UnreadableError(Exception):
    def __init__(self, line: int | None, message: str) -> None:
        super().__init__(message)
        self.line = line


def line_of(marked: Any) -> int:
    return int(marked.start_mark.line) + 1


class _Loader(Composer, yaml.CBaseLoader):
    """libyaml's parser with the Python composer, as the one in C crashes on deep nesting."""

    def __init__(self, data: bytes) -> None:
        yaml.CBaseLoader.__init__(self, data)
        Composer.__init__(self)
        self._values = self._level = 0

    def compose_node(self, parent: yaml.Node | None, index: Any) -> yaml.Node:
        event: Any = self.peek_event()
        line, name = line_of(event), event.anchor
        self._values += 1
        if self._values > MOST_VALUES:
            raise UnreadableError(line, f"This has over {MOST_VALUES:,} values. Split it up.")
        if self._level > MOST_LEVELS:
            raise UnreadableError(line, TOO_DEEP)
        if not isinstance(event, yaml.AliasEvent):
            self.anchors.pop(name, None)  # kubectl lets an anchor be defined again.
        elif name not in self.anchors:
            raise UnreadableError(line, f"The alias *{name} has no anchor in this document.")
        elif self.anchors[name].end_mark is None:
            raise UnreadableError(line, f"The alias *{name} is inside its own anchor.")
        self._level += 1
        node = super().compose_node(parent, index)
        self._level -= 1
        return node


_Loader.add_implicit_resolver(UNQUOTED, re.compile(""), None)


def roots(data: bytes) -> Iterator[yaml.Node]:
    """The top node of each document. Raises UnreadableError."""
    if len(data) > MOST_BYTES:
        raise UnreadableError(None, f"This is over {MOST_BYTES >> 20} MiB. Split it up.")
    # Files that were joined by `cat` each bring their own byte-order mark, which kubectl ignores.
    data = _json_as_yaml(re.sub(rb"(?m)^\xef\xbb\xbf", b"", data))
    try:
        yield from yaml.compose_all(data, _Loader)
    except ReaderError as error:
        line = data.count(b"\n", 0, error.position) + 1
        message = "This is not UTF-8 text. Save the file as UTF-8."
        if "control characters" in error.reason:
            character = f"YAML does not allow the character U+{error.character:04X}."
            message = f"{character} Remove it, or save the file as UTF-8."
        raise UnreadableError(line, message) from error
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        message = f"This is not valid YAML or JSON: {error.problem}"
        if error.context_mark and error.context_mark.line + 1 != line:
            message += f", {error.context} from line {error.context_mark.line + 1}"
        nearby = data.decode(errors="replace").split("\n")[max(line - 3, 0) : line]
        raise UnreadableError(line, f"{message}.{_hint(nearby)}") from error


def _hint(lines: list[str]) -> str:
    for pattern, hint in _HINTS.items():
        if any(re.match(pattern, line) for line in lines):
            return f" {hint}"
    return ""


def _json_as_yaml(data: bytes) -> bytes:
    """Rewrites what JSON has and YAML lacks: one object after another, and surrogate pairs."""
    if not data.lstrip().startswith((b"{", b"[")):
        return data
    data = re.sub(rb"(\}\s*\n)\{", rb"\1--- {", data)
    return _SURROGATE_PAIR.sub(lambda pair: json.loads(b'"%s"' % pair[0]).encode(), data)
