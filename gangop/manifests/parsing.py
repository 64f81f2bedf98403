"""Builds documents from a file's bytes, with the values that kubectl would read from them."""

import json
from collections.abc import Iterator
from typing import Any

import yaml

from gangop.manifests import loader, scalars
from gangop.manifests.documents import Document, Finding, Place
from gangop.manifests.loader import UnreadableError, line_of

MOST_ALIASED_VALUES = 200_000
# Long text counts as several values, or aliases of it could still fill the memory.
_CHARACTERS_PER_VALUE = 64
_TYPED_TAGS = (loader.UNQUOTED, "int", "float", "bool", "null", "merge")
_OTHER_TAGS = ("str", "timestamp", "map", "seq")


def parse(file: str, data: bytes) -> tuple[list[Document], list[Finding]]:
    findings: list[Finding] = []
    documents: list[Document] = []
    builder = _Builder(file, findings)
    try:
        for root in loader.roots(data):
            documents += _objects(file, *builder.build(root, line_of(root), 0), findings)
    except UnreadableError as error:
        findings.append(Finding("error", str(error), file, error.line))
    # A mapping is built again for each alias of it, and so are its warnings.
    return documents, list(dict.fromkeys(findings))


def _objects(file: str, value: Any, place: Place, findings: list[Finding]) -> Iterator[Document]:
    parts = place.parts or {}
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _objects(file, item, parts[index], findings)
    elif isinstance(value, dict) and str(value.get("kind")).endswith("List") and "items" in value:
        items, kind = value["items"] or [], value["kind"].removesuffix("List")
        for item in items if kind and isinstance(items, list) else ():
            if isinstance(item, dict):  # The server leaves these out of a typed list's items.
                item.setdefault("apiVersion", value.get("apiVersion"))
                item.setdefault("kind", kind)
        yield from _objects(file, items, parts["items"], findings)
    elif isinstance(value, dict) and value:
        absent = [k for k in ("apiVersion", "kind") if not isinstance(value.get(k), str)]
        if absent:
            message = "is required: add it, or leave this file out if it is no manifest."
            line = parts.get(absent[0], place).line
            findings.append(Finding("error", message, file, line, absent[0]))
        else:
            yield Document(file, value, place)
    elif value not in (None, {}):
        message = "This is not a Kubernetes object, with apiVersion and kind."
        findings.append(Finding("error", message, file, place.line))


class _Builder:
    """An alias gives a copy, so that a default or a conversion changes one place only."""

    def __init__(self, file: str, findings: list[Finding]) -> None:
        self._file, self._findings = file, findings
        self._built: set[yaml.Node] = set()
        self._aliased = 0

    def build(self, node: yaml.Node, parent_line: int, level: int) -> tuple[Any, Place]:
        line = line_of(node)
        is_alias = node in self._built
        self._built.add(node)
        if is_alias:
            self._aliased += 1 + len(node.value) // _CHARACTERS_PER_VALUE
        # An alias has the line of its anchor, so a limit is reported at the line that uses it.
        used_at = parent_line if is_alias else line
        if self._aliased > MOST_ALIASED_VALUES:
            message = f"Aliases expand to over {MOST_ALIASED_VALUES:,} values. Use fewer."
            raise UnreadableError(used_at, message)
        tag = node.tag.removeprefix("tag:yaml.org,2002:")
        if tag not in (*_TYPED_TAGS, *_OTHER_TAGS):
            raise UnreadableError(line, f"The tag {tag} is unknown. Quote it, or resolve it first.")
        if isinstance(node, yaml.ScalarNode):
            return scalars.resolve(node.value) if tag in _TYPED_TAGS else node.value, Place(line)
        if level >= loader.MOST_LEVELS:
            raise UnreadableError(used_at, loader.TOO_DEEP)
        if isinstance(node, yaml.MappingNode):
            return self._mapping(node, used_at, level)
        items = [self.build(item, used_at, level + 1) for item in node.value]
        return [item for item, _ in items], Place(line, {n: p for n, (_, p) in enumerate(items)})

    def _mapping(self, node: yaml.MappingNode, used_at: int, level: int) -> tuple[Any, Place]:
        values: dict[str, Any] = {}
        parts: dict[str | int, Place] = {}
        written: set[str] = set()  # The keys that did not come from a <<.
        for key_node, value_node in node.value:
            key, (line, _) = self.build(key_node, used_at, level + 1)
            if isinstance(key, dict | list):
                message = "A key must be text. If this is a template, render it first."
                raise UnreadableError(line, message)
            value, place = self.build(value_node, max(line, used_at), level + 1)
            if key == "<<" and key_node.tag.endswith((loader.UNQUOTED, "merge")):
                for merged, merged_parts in _merged(value, place):
                    # As in kubectl, and unlike the YAML standard, it overrides the keys above it.
                    for name in sorted(n for n in written & set(merged) if merged[n] != values[n]):
                        message = f"The << below overrides {name}, as in kubectl. Put << first."
                        self._warn(parts[name].line, message)
                    written -= merged.keys()
                    values |= merged
                    parts |= merged_parts
                continue
            name = key if isinstance(key, str) else json.dumps(key)
            if name in written:
                message = f"{name} is already on line {parts[name].line}."
                if level == 0 and name in ("apiVersion", "kind"):
                    raise UnreadableError(line, f"{message} Put --- between objects.")
                self._warn(line, f"{message} The last wins.")
            written.add(name)
            values[name], parts[name] = value, Place(line, place.parts)
        return values, Place(line_of(node), parts)

    def _warn(self, line: int, message: str) -> None:
        self._findings.append(Finding("warning", message, self._file, line))


def _merged(value: Any, place: Place) -> Iterator[tuple[dict[str, Any], dict[str | int, Place]]]:
    """The mappings that a << names. The first of a list wins, so it comes last."""
    sources = [(value, place)]
    if isinstance(value, list):
        sources = list(zip(value, (place.parts or {}).values(), strict=True))
    for mapping, (_, parts) in reversed(sources):
        if not isinstance(mapping, dict):
            raise UnreadableError(place.line, "<< takes a mapping, or a list of them.")
        yield mapping, parts or {}
