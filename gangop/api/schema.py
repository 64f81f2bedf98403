"""Building blocks that let a pydantic model carry its OpenAPI and CEL schema."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, WithJsonSchema
from pydantic.alias_generators import to_camel

Json = dict[str, Any]

DNS_LABEL = r"^[a-z0-9]([-a-z0-9]*[a-z0-9])?$"

Count = Annotated[int, Field(ge=0, le=2**31 - 1, json_schema_extra={"format": "int32"})]
Name = Annotated[str, Field(min_length=1, max_length=253)]
ShortName = Annotated[str, Field(min_length=1, max_length=63)]
# Another API's structure, which the API server checks when gangop passes it on.
Embedded = Annotated[
    Json, WithJsonSchema({"type": "object", "x-kubernetes-preserve-unknown-fields": True})
]


class Model(BaseModel):
    """What gangop writes. Fields added by a later release are passed over."""

    model_config = ConfigDict(
        alias_generator=to_camel,
        validate_by_name=True,
        use_attribute_docstrings=True,
        frozen=True,
    )

    def to_json(self) -> Json:
        return self.model_dump(mode="json", by_alias=True, exclude_none=True)


class UserModel(Model):
    """What users write. A field that this release does not know is an error."""

    model_config = ConfigDict(extra="forbid")


def rule(expression: str, message: str, *, field: str = "", detail: str = "") -> Json:
    """A CEL rule. `detail` is an expression for a message with the offending values in it."""
    extras = {"fieldPath": f".{field}" if field else "", "messageExpression": detail}
    given = {key: " ".join(value.split()) for key, value in extras.items() if value}
    return {"rule": " ".join(expression.split()), "message": message, **given}


def immutable(field: str) -> Json:
    """A rule for the parent, so that adding or removing the field is a change too."""
    return rule(
        f"has(self.{field}) == has(oldSelf.{field})"
        f" && (!has(self.{field}) || self.{field} == oldSelf.{field})",
        cannot_change(field),
        field=field,
    )


def cannot_change(what: str) -> str:
    return f"{what} is immutable: restore it, or delete the PodCliqueSet and create it again"


def validations(*rules: Json) -> Json:
    return {"x-kubernetes-validations": list(rules)}


def checked(*rules: Json) -> ConfigDict:
    return ConfigDict(json_schema_extra=validations(*rules))


def keyed_by(key: str) -> Json:
    return {"x-kubernetes-list-type": "map", "x-kubernetes-list-map-keys": [key]}
