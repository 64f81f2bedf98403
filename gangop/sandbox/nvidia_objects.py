"""The objects that NVIDIA's ComputeDomain driver installs and generates, reduced to essentials."""

from gangop.kube.resources import CLAIM_TEMPLATES, COMPUTE_DOMAINS, CRDS, RESOURCE_SLICES, Json
from gangop.sandbox.device_knobs import device_class

DRIVER = "compute-domain.nvidia.com"
CHANNEL_CLASS = "compute-domain-default-channel.nvidia.com"
# A label on nodes and templates, and also the finalizer.
DOMAIN_MARK = "resource.nvidia.com/computeDomain"


def _fields(required: list[str] | None = None, **properties: Json) -> Json:
    return {"type": "object", "required": required or [], "properties": properties}


def definition() -> Json:
    text, readiness = {"type": "string"}, {"type": "string", "enum": ["Ready", "NotReady"]}
    channel = _fields(
        ["resourceClaimTemplate"],
        resourceClaimTemplate=_fields(["name"], name=text),
        allocationMode={"type": "string", "enum": ["Single", "All"], "default": "Single"},
    )
    count = {"type": "integer"}
    spec = _fields(["channel"], channel=channel, numNodes=count | {"minimum": 0, "default": 0})
    spec["x-kubernetes-validations"] = [{"rule": "self == oldSelf", "message": "spec is immutable"}]
    node = _fields(name=text, ipAddress=text, cliqueID=text, index=count, status=readiness)
    status = _fields(status=readiness, nodes={"type": "array", "items": node})
    group, version = COMPUTE_DOMAINS.api_version.split("/")
    served = {
        "name": version,
        "served": True,
        "storage": True,
        "subresources": {"status": {}},
        "schema": {"openAPIV3Schema": _fields(spec=spec, status=status)},
    }
    names = {"kind": COMPUTE_DOMAINS.kind, "plural": COMPUTE_DOMAINS.plural}
    crd = {"group": group, "scope": "Namespaced", "names": names, "versions": [served]}
    return CRDS.manifest(COMPUTE_DOMAINS.qualified_name, spec=crd)


def channel_class() -> Json:
    match = f"device.driver == '{DRIVER}' && device.attributes['{DRIVER}'].type == 'channel'"
    return device_class(CHANNEL_CLASS, match)


def slice_name(node: str) -> str:
    return f"{node}-{DRIVER}"


def resource_slice(node: Json) -> Json:
    name, uid = node["metadata"]["name"], node["metadata"]["uid"]
    devices = [
        {"name": f"{kind}-0", "attributes": {"type": {"string": kind}, "id": {"int": 0}}}
        for kind in ("channel", "daemon")
    ]
    pool = {"name": name, "generation": 1, "resourceSliceCount": 1}
    spec = {"driver": DRIVER, "nodeName": name, "pool": pool, "devices": devices}
    body = RESOURCE_SLICES.manifest(slice_name(name), spec=spec)
    owner = {"apiVersion": "v1", "kind": "Node", "name": name, "uid": uid}
    body["metadata"]["ownerReferences"] = [owner]
    return body


def claim_template(domain: Json) -> Json:
    meta, channel = domain["metadata"], domain["spec"]["channel"]
    parameters = {
        "apiVersion": COMPUTE_DOMAINS.api_version,
        "kind": "ComputeDomainChannelConfig",
        "domainID": meta["uid"],
        "allocationMode": channel.get("allocationMode", "Single"),
    }
    request = {"name": "channel", "exactly": {"deviceClassName": CHANNEL_CLASS}}
    config = {"requests": ["channel"], "opaque": {"driver": DRIVER, "parameters": parameters}}
    spec = {"spec": {"devices": {"requests": [request], "config": [config]}}}
    name = channel["resourceClaimTemplate"]["name"]
    body = CLAIM_TEMPLATES.manifest(name, meta["namespace"], spec=spec)
    body["metadata"]["labels"] = {DOMAIN_MARK: meta["uid"], f"{DOMAIN_MARK}Target": "Workload"}
    return body
