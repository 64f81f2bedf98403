"""Schemas of other APIs' kinds. Kubernetes' own come from the models of its client library."""

import functools
import re

from gangop.api.schema import Json

_STRING = {"type": "string"}
_PLAIN = {"str": "string", "int": "integer", "bool": "boolean", "float": "number"}
# The models type these as strings, although they are quantities, which may be numbers too.
_QUANTITIES = {"limits", "requests", "overhead", "capacity", "allocatable", "sizeLimit", "divisor"}
_QUANTITY_VALUES = {"V1DeviceCapacity", "V1Counter", "V1CapacityRequestPolicyRange"}
# The models do not say which fields are required. These are the ones that gangop reads.
_REQUIRED = {
    "V1PodSpec": ["containers"],
    "V1Container": ["name", "image"],
    "V1EnvVar": ["name"],
    "V1Volume": ["name"],
    "V1PodResourceClaim": ["name"],
    "V1PodAffinityTerm": ["topologyKey"],
    "V1PreferredSchedulingTerm": ["weight", "preference"],
    "V1NodeSelectorRequirement": ["key", "operator"],
    "V1LabelSelectorRequirement": ["key", "operator"],
    "V1Taint": ["key", "effect"],
    "V1ExactDeviceRequest": ["deviceClassName"],
    "V1ResourceClaimTemplate": ["spec"],
    "V1ResourceClaimTemplateSpec": ["spec"],
}


# "may-grow" is our own keyword. It marks a schema that may gain fields, so that an unknown field
# is only a warning.
def _object(*required: str, **properties: Json) -> Json:
    known = {"properties": properties, "additionalProperties": {"description": "Not read."}}
    return {"type": "object", "required": required, **known}


_CHANNEL = _object("resourceClaimTemplate", resourceClaimTemplate=_object("name", name=_STRING))
_DOMAIN_SPEC = {
    "type": "object",
    "may-grow": True,
    "required": ["channel"],
    "properties": {"numNodes": {"type": "integer", "minimum": 0}, "channel": _CHANNEL},
}
COMPUTE_DOMAIN = _object("spec", spec=_DOMAIN_SPEC)


@functools.cache
def schema_of(model: str, quantities: bool = False) -> Json:
    from kubernetes_asyncio.client import models  # Slow to load.

    if match := re.fullmatch(r"[lL]ist\[(.+)\]", model):
        return {"type": "array", "items": schema_of(match[1], quantities)}
    if match := re.fullmatch(r"[dD]ict[(\[]str, (.+)[)\]]", model):
        return {"type": "object", "additionalProperties": schema_of(match[1], quantities)}
    if model in _PLAIN:
        return {"type": "quantity" if quantities and model == "str" else _PLAIN[model]}
    if (found := getattr(models, model, None)) is None:
        return {}
    properties = {}
    for attribute, name in found.attribute_map.items():
        inner = found.openapi_types[attribute]
        is_quantity = name in _QUANTITIES or model in _QUANTITY_VALUES
        properties[name] = schema_of(inner, is_quantity and not inner.startswith("list"))
    required = _REQUIRED.get(model, [])
    return {"type": "object", "may-grow": True, "properties": properties, "required": required}
