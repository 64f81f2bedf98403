"""Has PyYAML read a file's bytes into nodes, which know their lines. JSON is re-encoded first."""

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

_JSON_START = re.compile(r"(?:[ \t\n\ufeff]|^---\s)*+(?=[\[{])", re.MULTILINE)
_JSON_STRING = re.compile(r'("(?:[^"\\]++|\\.)*+")(\s*:)?')
_HINTS = {
    r" *\t": "Indent with spaces, not tabs.",
    ".*\xa0": "Replace the no-break spaces with plain ones.",
    r"\s*/[/*]": "JSON has no comments.",
    r".*\{\{": "If it is a template, render it first.",
    "found invalid Unicode": "Write the character itself, not surrogates such as \\ud83d.",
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
        if isinstance(event, yaml.ScalarEvent) and event.tag == "!":
            event.tag = "str"  # PyYAML would take it for a word with no tag.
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
    try:
        text = re.sub(r"\r\n?", "\n", data.decode(json.detect_encoding(data)))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise UnreadableError(line, "This is not UTF-8 text. Save the file as UTF-8.") from error
    # Files that were joined by `cat` each bring their own byte-order mark, which kubectl ignores.
    text = text.replace("\n\ufeff", "\n")
    data, not_json = _json_as_yaml(text)
    try:
        yield from yaml.compose_all(data, _Loader)
    except ReaderError as error:
        line = data.count(b"\n", 0, error.position) + 1
        character = f"YAML does not allow the character U+{error.character:04X}."
        raise UnreadableError(line, f"{character} Remove it, or save the file as UTF-8.") from error
    except yaml.MarkedYAMLError as error:
        line = error.problem_mark.line + 1 if error.problem_mark else 1
        problem = str(error.problem)
        if error.context_mark and error.context_mark.line + 1 != line:
            problem += f", {error.context} from line {error.context_mark.line + 1}"
        if not_json and not_json.lineno >= line:  # The reader that got further knows the cause.
            line, problem = not_json.lineno, not_json.msg
        hint = _hint([problem, *text.split("\n")[max(line - 3, 0) : line]])
        raise UnreadableError(line, f"This is not valid YAML or JSON: {problem}.{hint}") from error


def _hint(lines: list[str]) -> str:
    for pattern, hint in _HINTS.items():
        if any(re.match(pattern, line) for line in lines):
            return f" {hint}"
    return ""


def _json_as_yaml(text: str) -> tuple[bytes, json.JSONDecodeError | None]:
    """Makes one YAML list, line for line, of the JSON at the start. Also says why json stopped."""
    documents, end, not_json = [], 0, None
    while gap := _JSON_START.match(text, end):
        try:
            _, end = json.JSONDecoder(parse_int=str).raw_decode(text, gap.end())
        except json.JSONDecodeError as error:
            not_json = error
            break
        except RecursionError as error:
            raise UnreadableError(text.count("\n", 0, gap.end()) + 1, TOO_DEEP) from error
        document = _JSON_STRING.sub(_yaml_string, text[gap.end() : end])
        documents.append("\n" * gap[0].count("\n") + document)
    if documents:
        rest = text[end:] if text[end:].strip() else ""  # YAML would refuse a tab at the end.
        text = f"[{','.join(documents)}]{rest}"
    return text.encode(), not_json


def _yaml_string(found: re.Match[str]) -> str:
    """In ASCII, which YAML leaves alone. After a ?, a key may be long and its colon far away."""
    escaped = json.loads(found[1]).encode("unicode_escape").decode().replace('"', '\\"')
    return f'? "{escaped}"{found[2]}' if found[2] else f'"{escaped}"'
