"""The CRDs' CEL rules on a new object, restated. A test keeps the two in step.

A rule in Python can point at the very field.
"""

import re
from collections.abc import Callable, Iterator
from typing import Any

from gangop.api.devices import MOST_DEVICES
from gangop.api.names import MAX_HOSTNAME
from gangop.api.schema import DNS_LABEL, Json
from gangop.api.units import parse_duration, parse_quantity
from gangop.manifests.documents import Path

# Whether the rule holds, or else the field that breaks it.
Rule = Callable[[Any], bool | Path]


def _known_cliques(template: Json) -> bool | Path:
    known = {clique["name"] for clique in template["cliques"]}
    for position, group in enumerate(template.get("podCliqueScalingGroups", ())):
        for index, name in enumerate(group["cliqueNames"]):
            if name not in known:
                return "podCliqueScalingGroups", position, "cliqueNames", index
    return True


def _short_hostnames(owner: Json) -> bool | Path:
    def length(name: str, sized: Json) -> int:
        return len(f"{name}-{max(sized['replicas'] - 1, 0)}-")

    template = owner["spec"]["template"]
    for position, clique in enumerate(template["cliques"]):
        groups = template.get("podCliqueScalingGroups", ())
        middle = [length(g["name"], g) for g in groups if clique["name"] in g["cliqueNames"]]
        ends = length(owner["metadata"]["name"], owner["spec"])
        ends += length(clique["name"], clique["spec"])
        if ends + max(middle, default=0) - 1 > MAX_HOSTNAME:
            return "spec", "template", "cliques", position, "name"
    return True


def _set_name(owner: Json) -> bool | Path:
    name = owner["metadata"]["name"]
    return bool(re.fullmatch(DNS_LABEL, name) and name[0].isalpha()) or ("metadata", "name")


# By how the rule's message begins.
RULES: dict[str, Rule] = {
    "metadata.name is part of": _set_name,
    "the hostname <set>": _short_hostnames,
    "cliqueNames has an unknown clique": _known_cliques,
    "the name is part of each pod's hostname": lambda s: bool(re.fullmatch(DNS_LABEL, s)),
    "minAvailable is above replicas": lambda s: not 0 < s["replicas"] < s.get("minAvailable", 0),
    "minReplicas is above": lambda s: s.get("minReplicas", 0) <= s["maxReplicas"],
    "must be a duration": lambda s: bool(parse_duration(s)),
    "must be a whole number from 0": lambda s: (
        s >= 0 if isinstance(s, int) else bool(re.fullmatch("(100|[1-9]?[0-9])%", s))
    ),
    "maxUnavailable and maxSurge are both 0": lambda s: (
        s.get("maxUnavailable") not in (0, "0%") or s.get("maxSurge", 0) not in (0, "0%")
    ),
    "gpuShare is beside": lambda s: not ("gpuShare" in s and "devices" in s),
    "set either fraction or memory": lambda s: ("fraction" in s) != ("memory" in s),
    "fraction must be above 0": lambda s: 0 < s <= 1,
    "memory must be a quantity": lambda s: parse_quantity(s) > 0,
    "a ResourceClaim holds at most": lambda s: (
        "nic" not in s or s["gpu"]["count"] * (1 + s["nic"]["perGPU"]) <= MOST_DEVICES
    ),
    "timeout is past the 10m": lambda s: (
        parse_duration(s.get("timeout", "10m")) <= parse_duration("10m")
    ),
    "two levels have the same": lambda s: all(
        len({level[key] for level in s}) == len(s) for key in ("domain", "key")
    ),
}


def on_creation(schema: Json) -> list[Json]:
    return [r for r in schema.get("x-kubernetes-validations", ()) if "oldSelf" not in r["rule"]]


def broken(value: Any, schema: Json) -> Iterator[tuple[Path, str]]:
    for rule in on_creation(schema):
        for start in filter(rule["message"].startswith, RULES):
            try:
                result = RULES[start](value)
            except ValueError:
                result = False
            if result is not True:
                field = tuple(filter(None, rule.get("fieldPath", "").split(".")))
                yield result or field, f"{rule['message']}."
