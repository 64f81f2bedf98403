"""An object from a file, and findings that point into it."""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple

from gangop.api.schema import Json

Path = tuple[str | int, ...]
Severity = Literal["error", "warning", "note"]

_STEP = re.compile(r"\[(\d+)\]|\[([^]]+)\]|([^.[]+)")


class Place(NamedTuple):
    """Where a value was written, and where its parts were."""

    line: int
    parts: "dict[str | int, Place] | None" = None


@dataclass(frozen=True)
class Finding:
    severity: Severity
    message: str
    file: str | None = None
    line: int | None = None
    field: str | None = None
    reason: str | None = None
    document: str | None = None
    """Its kind and name. In JSON, one line may hold many."""

    def __str__(self) -> str:
        where = ":".join(str(part) for part in (self.file, self.line) if part)
        parts = where, self.severity, self.field, self.reason, self.message
        text = ": ".join(filter(None, parts)) + (f" ({self.document})" if self.document else "")
        # A manifest must not be able to steer the terminal.
        return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


@dataclass(eq=False)
class Document:
    file: str
    body: Json
    place: Place = field(repr=False)

    @property
    def kind(self) -> str:
        return str(self.body["kind"])

    @property
    def group(self) -> str:
        return str(self.body["apiVersion"]).rpartition("/")[0]

    @property
    def name(self) -> str:
        return str(dig(self.body, "metadata", "name") or "")

    def namespace(self, default: str) -> str:
        return str(dig(self.body, "metadata", "namespace") or default)

    def line(self, path: Path = ()) -> int:
        """Of the field, or of its nearest parent that was written."""
        place = self.place
        for step in path:
            if not place.parts or step not in place.parts:
                break
            place = place.parts[step]
        return place.line

    def finding(
        self, severity: Severity, path: Path, message: str, reason: str | None = None
    ) -> Finding:
        name = "/".join(filter(None, (self.namespace(""), self.name)))
        title = f"{self.kind} {name}" if name else None
        where = self.file, self.line(path), spelled(path) or None
        return Finding(severity, message, *where, reason, title)


def spelled(path: Path) -> str:
    plain = re.compile(r"[\w-]+").fullmatch
    steps = (f".{s}" if isinstance(s, str) and plain(s) else f"[{s}]" for s in path)
    return "".join(steps).removeprefix(".")


def path_of(text: str) -> Path:
    return tuple(int(index) if index else key or name for index, key, name in _STEP.findall(text))


def dig(value: Any, *path: str) -> Any:
    """The value at this path, or None if a step is missing or is not in a mapping."""
    for step in path:
        value = value.get(step) if isinstance(value, dict) else None
    return value


def entries(value: Any, *path: str) -> list[tuple[int, Json]]:
    """The objects of a list, with their positions."""
    found = dig(value, *path)
    items = found if isinstance(found, list) else []
    return [(index, each) for index, each in enumerate(items) if isinstance(each, dict)]


def walk(value: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Parents come first, and may be changed before their parts are visited."""
    yield path, value
    if isinstance(value, dict | list):
        for step, part in list(value.items() if isinstance(value, dict) else enumerate(value)):
            yield from walk(part, (*path, step))


def has_errors(findings: "list[Finding]") -> bool:
    return any(each.severity == "error" for each in findings)
