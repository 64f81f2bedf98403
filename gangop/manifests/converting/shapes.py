"""The schemas of other APIs' objects, as far as a conversion relies on them."""

from collections.abc import Iterator
from typing import Any

from gangop.api.schema import Json
from gangop.manifests import builtin
from gangop.manifests.converting.draft import Draft
from gangop.manifests.documents import Path
from gangop.manifests.structure import Flaw, flaws


def fields(*required: str, **properties: Json) -> Json:
    return {"type": "object", "may-grow": True, "required": required, "properties": properties}


def choice(*values: str) -> Json:
    """The first is the default."""
    return {"type": "string", "enum": values, "default": values[0]}


def required_choice(*values: str) -> Json:
    return {"type": "string", "enum": values}


def list_of(items: Json, **bounds: Any) -> Json:
    return {"type": "array", "items": items, **bounds}


def named_list(items: Json) -> Json:
    return list_of(items, minItems=1) | {"x-kubernetes-list-map-keys": ["name"]}


def count(default: int | None = None, least: int = 0) -> Json:
    return {"type": "integer", "minimum": least} | ({} if default is None else {"default": default})


TEXT, FLAG = {"type": "string"}, {"type": "boolean"}
ANY = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
_TEXTS = {"type": "object", "additionalProperties": TEXT}
METADATA = fields(name=TEXT, labels=_TEXTS, annotations=_TEXTS)
METADATA["additionalProperties"] = {"any": True}
_POD_SPEC = dict(ANY)
POD = fields("spec", metadata=METADATA, spec=_POD_SPEC)
_HEAD: Json = {"apiVersion": {}, "kind": {}, "metadata": METADATA}
CLAIM = fields("metadata", "spec", **_HEAD, spec=ANY, status={})


def is_sound(draft: Draft, spec: Json) -> bool:
    """Whether the object can be converted. It then has its defaults, and no unknown field."""
    draft.drop_server_fields()
    schema = fields("metadata", "spec", **_HEAD, spec=spec)
    found = flaws(draft.body, schema)
    if not any(flaw.certain for flaw in found):
        found += _of_pods(draft.body, schema, ())
        found += _of_name(draft)
    for flaw in found:
        if flaw.certain:
            draft.fail(flaw.path, flaw.message)
        else:
            draft.warn(flaw.path, "is dropped, as convert does not know it.")
            holder: Any = draft.body
            for step in flaw.path[:-1]:
                holder = holder[step]
            del holder[flaw.path[-1]]
    return not any(flaw.certain for flaw in found)


def _of_pods(value: Any, schema: Json, path: Path) -> Iterator[Flaw]:
    """A podSpec keeps its unknown fields, which the validation of the result then names."""
    if schema is _POD_SPEC:
        yield from (f for f in flaws(value, builtin.schema_of("V1PodSpec"), path) if f.certain)
    elif isinstance(value, list):
        for index, item in enumerate(value):
            yield from _of_pods(item, schema.get("items", {}), (*path, index))
    elif isinstance(value, dict):
        for key, part in value.items():
            if inner := schema.get("properties", {}).get(key, schema.get("additionalProperties")):
                yield from _of_pods(part, inner, (*path, key))


def _of_name(draft: Draft) -> Iterator[Flaw]:
    meta = draft.body["metadata"]
    stem = meta.pop("generateName", None)
    if not meta.get("name") and isinstance(stem, str) and stem:
        meta["name"] = stem.rstrip("-")
        words = f"becomes the name {meta['name']}, as the hostnames have to be known in advance."
        draft.warn(("metadata", "generateName"), words)
    if not meta.get("name"):
        yield Flaw(("metadata", "name"), "is required: add it.")
