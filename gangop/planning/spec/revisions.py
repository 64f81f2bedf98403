"""The hash that says whether a pod has the current template.

Pods carry it, so its value for a given input must never change: another recipe needs another
prefix, with this one kept for comparison. Only the user's input goes in, in a form in which
equivalent edits are equal.
"""

import hashlib
import json
from typing import Any

from gangop.api.podcliqueset import CliqueTemplate
from gangop.api.units import parse_quantity

# The order of env, envFrom and initContainers has meaning, as has that of args.
_UNORDERED = (
    {"containers", "ports", "volumes", "volumeMounts", "volumeDevices", "claims", "resourceClaims"}
    | {"schedulingGates", "tolerations", "topologySpreadConstraints"}
    | {"hostAliases", "imagePullSecrets"}
)
_QUANTITY_MAPS = frozenset({"limits", "requests", "overhead"})
# Unlike `emptyDir: {}` or an empty label selector, these mean nothing when they are empty.
_SAME_AS_ABSENT = _QUANTITY_MAPS | {"affinity", "nodeSelector", "resources", "securityContext"}
_DEFAULTS = {
    "dnsPolicy": "ClusterFirst",
    "restartPolicy": "Always",
    "schedulerName": "default-scheduler",
    "terminationGracePeriodSeconds": 30,
}


def revision(clique: CliqueTemplate, priority_class_name: str | None) -> str:
    spec = _DEFAULTS | _canonical(clique.spec.pod_spec, "")
    spec["priorityClassName"] = spec.get("priorityClassName") or priority_class_name or ""
    devices = [clique.devices.to_json()] if clique.devices else []
    if share := clique.gpu_share:
        amount = {"fraction": str(share.part), "memory": str(share.bytes)}
        devices.append(share.to_json() | amount)
    content = _text([clique.labels or {}, clique.annotations or {}, spec, *devices])
    return "v1-" + hashlib.sha256(content.encode()).hexdigest()[:10]


def _text(value: Any) -> str:
    return json.dumps(value, sort_keys=True, separators=(",", ":"))


def _canonical(value: Any, key: str) -> Any:
    if isinstance(value, list):
        items = [_canonical(item, key) for item in value]
        return sorted(items, key=_text) if key in _UNORDERED else items
    if not isinstance(value, dict):
        return value
    if key in _QUANTITY_MAPS:
        return {name: _amount(amount) for name, amount in value.items()}
    fields = {name: _canonical(child, name) for name, child in value.items() if child is not None}
    if key == "ports":
        fields.setdefault("protocol", "TCP")
    return {
        name: child
        for name, child in fields.items()
        if child != [] and not (child == {} and name in _SAME_AS_ABSENT)
    }


def _amount(value: Any) -> str:
    try:
        return str(parse_quantity(str(value)))
    except ValueError:
        return _text(value)  # The API server reports the bad quantity.
