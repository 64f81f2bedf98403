"""An init container that holds a pod until gangop annotates it.

It reads a downward API file, so it needs no token and puts no load on the API server.
"""

from gangop.api.schema import Json

_MOUNT = "/gangop"
_NOBODY = 65534
# The path is an argument. As PID 1 the shell ignores SIGTERM unless it has a trap.
_SCRIPT = 'trap "exit 143" TERM; until [ "$(cat "$1")" = true ]; do sleep 1 & wait; done'


def clashes(pod_spec: Json, name: str) -> bool:
    """Whether a container or volume of the user's already has that name."""
    named = entries(pod_spec, "containers", "initContainers", "volumes")
    return any(each.get("name") == name for each in named)


def with_barrier(spec: Json, image: str, name: str, annotation: str, first: bool = False) -> Json:
    """Adds a barrier after the init containers that the pod has so far, or before them."""
    source = {"fieldPath": f"metadata.annotations['{annotation}']"}
    volume = {"name": name, "downwardAPI": {"items": [{"path": "released", "fieldRef": source}]}}
    container = {
        "name": name,
        "image": image,
        "command": ["sh", "-c", _SCRIPT, name, f"{_MOUNT}/released"],
        "volumeMounts": [{"name": name, "mountPath": _MOUNT, "readOnly": True}],
        "resources": _resources(spec["containers"][0]),
        "securityContext": restricted(part(spec, "securityContext").get("runAsUser")),
    }
    others = spec.get("initContainers") or ()
    return spec | {
        "initContainers": [container, *others] if first else [*others, container],
        "volumes": [*(spec.get("volumes") or ()), volume],
    }


def restricted(user: int | None = None) -> Json:
    """A container's securityContext that passes the restricted Pod Security level."""
    return {
        "allowPrivilegeEscalation": False,
        "capabilities": {"drop": ["ALL"]},
        "readOnlyRootFilesystem": True,
        "runAsNonRoot": True,
        "runAsUser": user or _NOBODY,
        "seccompProfile": {"type": "RuntimeDefault"},
    }


def part(holder: Json, key: str) -> Json:
    """The object under that key, or an empty one. A podSpec is unchecked, so it may be anything."""
    value = holder.get(key)
    return value if isinstance(value, dict) else {}


def entries(holder: Json, *keys: str) -> list[Json]:
    """The objects in the lists under those keys. Values of any other type are left out."""
    lists = (value for key in keys if isinstance(value := holder.get(key), list))
    return [entry for each in lists for entry in each if isinstance(entry, dict)]


def _resources(container: Json) -> Json:
    """Copies a container's resources, so that quota, LimitRanges and QoS class are unaffected."""
    resources = part(container, "resources")
    return {
        bound: {k: v for k, v in amounts.items() if k in ("cpu", "memory", "ephemeral-storage")}
        for bound in ("requests", "limits")
        if (amounts := part(resources, bound))
    }
