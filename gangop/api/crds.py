"""Turns the models into CustomResourceDefinitions."""

from dataclasses import dataclass
from typing import Any

import yaml

from gangop.api.names import GROUP, VERSION
from gangop.api.podcliqueset import PodCliqueSet
from gangop.api.podgang import PodGang
from gangop.api.reservation import GPUReservation
from gangop.api.scale_targets import PodClique, PodCliqueScalingGroup
from gangop.api.schema import Json, Model
from gangop.api.topology import ClusterTopologyBinding


def _column(name: str, path: str, kind: str = "integer", *, wide: bool = False) -> Json:
    return {"name": name, "type": kind, "jsonPath": path} | ({"priority": 1} if wide else {})


_REPLICAS = _column("Replicas", ".spec.replicas")
_MINIMUM = _column("Min", ".spec.minAvailable")
_SCHEDULED = _column("Scheduled", ".status.scheduledReplicas")
_REASON = _column("Reason", ".status.reason", "string")
_AGE = _column("Age", ".metadata.creationTimestamp", "date")
_MESSAGE = _column("Message", ".status.message", "string", wide=True)


@dataclass(frozen=True)
class Kind:
    model: type[Model]
    short_name: str
    columns: tuple[Json, ...]
    selector_path: str | None = None
    namespaced: bool = True
    written_whole: bool = False

    @property
    def name(self) -> str:
        return self.model.__name__

    @property
    def plural(self) -> str:
        return f"{self.name.lower()}s"


SET = Kind(
    PodCliqueSet,
    "pcs",
    (
        _REPLICAS,
        _column("Available", ".status.availableReplicas"),
        _column("Pods", ".status.pods"),
        _column("Pods-Ready", ".status.readyPods"),
        _column("Ready", '.status.conditions[?(@.type=="Ready")].status', "string"),
        _REASON,
        _AGE,
        _MESSAGE,
    ),
    ".status.hpaPodSelector",
)
CLIQUE = Kind(
    PodClique,
    "pclq",
    (
        _REPLICAS,
        _MINIMUM,
        _column("Gated", ".status.scheduleGatedReplicas"),
        _SCHEDULED,
        _column("Ready", ".status.readyReplicas"),
        _AGE,
    ),
    ".status.hpaPodSelector",
)
SCALING_GROUP = Kind(
    PodCliqueScalingGroup,
    "pcsg",
    (_REPLICAS, _MINIMUM, _SCHEDULED, _column("Available", ".status.availableReplicas"), _AGE),
    ".status.selector",
)
GANG = Kind(
    PodGang,
    "gang",
    (
        _column("Phase", ".status.phase", "string"),
        _column("Min", ".status.minimumPods"),
        _column("Gated", ".status.gatedPods"),
        _column("Scheduled", ".status.scheduledPods"),
        _column("Ready", ".status.readyPods"),
        _REASON,
        _AGE,
        _column("Attempt", ".spec.attempt", wide=True),
        _column("Restarts", ".spec.restarts", wide=True),
        _MESSAGE,
    ),
)
TOPOLOGY = Kind(ClusterTopologyBinding, "ct", (_AGE,), namespaced=False)
RESERVATION = Kind(
    GPUReservation,
    "gpures",
    (
        _column("Phase", ".status.phase", "string"),
        _column("Used", ".status.used", "string"),
        _column("Shares", ".status.shares"),
        _column("Node", ".spec.gpu.node", "string"),
        _AGE,
        _column("Device", ".spec.gpu.device", "string", wide=True),
    ),
    written_whole=True,
)
KINDS = (SET, CLIQUE, SCALING_GROUP, GANG, TOPOLOGY, RESERVATION)


def definition(kind: Kind) -> Json:
    apart = "status" in kind.model.model_fields and not kind.written_whole
    subresources: Json = {"status": {}} if apart else {}
    if kind.selector_path:
        subresources["scale"] = {
            "specReplicasPath": ".spec.replicas",
            "statusReplicasPath": ".status.replicas",
            "labelSelectorPath": kind.selector_path,
        }
    schema = kind.model.model_json_schema()
    root = _structural(schema, schema.get("$defs", {}))
    head = {"apiVersion": "string", "kind": "string", "metadata": "object"}
    root["properties"] = {key: {"type": each} for key, each in head.items()} | root["properties"]
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{kind.plural}.{GROUP}"},
        "spec": {
            "group": GROUP,
            "scope": "Namespaced" if kind.namespaced else "Cluster",
            "names": {
                "kind": kind.name,
                "listKind": f"{kind.name}List",
                "plural": kind.plural,
                "singular": kind.name.lower(),
                "shortNames": [kind.short_name],
                "categories": ["gangop"],
            },
            "versions": [
                {
                    "name": VERSION,
                    "served": True,
                    "storage": True,
                    "subresources": subresources,
                    "additionalPrinterColumns": list(kind.columns),
                    "schema": {"openAPIV3Schema": root},
                }
            ],
        },
    }


def files() -> dict[str, str]:
    """The contents of `crds/`, by file name."""
    header = "# Generated from gangop/api by `make crds`. Do not edit.\n---\n"
    texts = {}
    for kind in KINDS:
        text = yaml.dump(definition(kind), Dumper=_NoAliases, sort_keys=False, width=100)
        texts[f"{kind.plural}.yaml"] = header + text
    return texts


class _NoAliases(yaml.SafeDumper):
    def ignore_aliases(self, data: Any) -> bool:
        return True


def _structural(schema: Json, definitions: Json) -> Json:
    """Rewrites JSON Schema as Kubernetes wants it: no references, no unions and no nulls."""
    node = dict(schema)
    if "anyOf" in node:
        (inner,) = (option for option in node.pop("anyOf") if option != {"type": "null"})
        node = inner | node
    if "$ref" in node:
        node = definitions[node.pop("$ref").rpartition("/")[2]] | node
    if "const" in node:  # The server would drop it.
        node["enum"] = [node.pop("const")]
    for key in ("title", "$defs"):
        node.pop(key, None)
    if node.get("default") is None:
        node.pop("default", None)
    elif isinstance(node["default"], dict):
        node["default"] = {}  # The server fills in the fields' own defaults.
    if node.get("additionalProperties") is False:
        del node["additionalProperties"]
    if "description" in node:
        node["description"] = " ".join(node["description"].split())
    for key in ("items", "additionalProperties"):
        if key in node:
            node[key] = _structural(node[key], definitions)
    if node.get("properties") == {}:
        del node["properties"]
    if "properties" in node:
        children = node["properties"].items()
        node["properties"] = {name: _structural(child, definitions) for name, child in children}
    return dict(sorted(node.items(), key=lambda item: (item[0] != "description", item[0])))
