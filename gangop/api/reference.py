"""The text of docs/reference/api.md."""

from collections.abc import Iterator

from gangop.api import crds, names
from gangop.api.schema import Json

_CONTAINERS = {"[]": "list of ", ".*": "map of "}
# Most of their fields are the operator's own records, which would double the page.
_WRITTEN_BY_GANGOP = {"PodGang", "GPUReservation"}
_BOUNDS = {"minimum": "from", "maximum": "to", "maxItems": "at most"}


def text() -> str:
    lines = [
        "# API reference",
        "",
        f"All kinds are `{names.API_VERSION}`. `make crds` generates this page from the models.",
        "A field in bold is required.",
    ]
    for kind in crds.KINDS:
        schema = crds.definition(kind)["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
        summary = f"{schema['description']} Short name: `{kind.short_name}`."
        lines += ["", f"## {kind.name}", "", summary]
        if kind.name in _WRITTEN_BY_GANGOP:
            lines += ["", f"`kubectl explain {kind.short_name}` describes its fields."]
            continue
        seen: dict[str, str] = {}
        for part in ("spec", "status"):
            if part in schema["properties"]:
                lines += _tables(kind.name, part, schema["properties"][part], seen)
    return "\n".join(lines) + "\n"


def _inner(schema: Json) -> tuple[Json, str]:
    if "items" in schema:
        return schema["items"], "[]"
    if "additionalProperties" in schema:
        return schema["additionalProperties"], ".*"
    return schema, ""


def _type(schema: Json) -> str:
    if "enum" in schema:
        return ", ".join(f"`{value}`" for value in schema["enum"])
    inner, mark = _inner(schema)
    word = _CONTAINERS[mark] + _type(inner) if mark else schema.get("type", "any")
    bounded = (key for key in _BOUNDS if schema.get(key, 1e9) < 1e9)
    return " ".join([word, *(f"{_BOUNDS[key]} {schema[key]}" for key in bounded)])


def _tables(kind: str, path: str, schema: Json, seen: dict[str, str]) -> Iterator[str]:
    """A shape that comes again, such as a topology constraint, is described once."""
    yield from ["", f"### {kind} `{path}`", ""]
    yield from ["| Field | Type | Default | Meaning |", "|---|---|---|---|"]
    nested = []
    for name, field in schema["properties"].items():
        inner, mark = _inner(field)
        meaning = field["description"].replace("|", r"\|").replace("<", "&lt;")
        place = f"{path}.{name}{mark}"
        if "properties" in inner:
            if (first := seen.setdefault(repr(inner["properties"]), place)) == place:
                nested.append((place, inner))
            else:
                meaning += f" Like `{first}`."
        default = f"`{field['default']}`" if field.get("default", {}) != {} else ""
        shown = f"**`{name}`**" if name in schema.get("required", ()) else f"`{name}`"
        yield f"| {shown} | {_type(field)} | {default.replace('`True`', '`true`')} | {meaning} |"
    for place, inner in nested:
        yield from _tables(kind, place, inner, seen)
