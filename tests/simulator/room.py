"""Counts GPUs for the rules, whether they come from a device plugin or through DRA."""

from tests.simulator.api import key
from tests.simulator.filters import GPU, asks


def gpus(pod):
    """The claim template of a crowded schedule has its number of GPUs in its name."""
    claims = (each["name"] for each in pod["spec"].get("resourceClaims", ()))
    return asks(pod, GPU) + sum(int(name[4:]) for name in claims if name.startswith("gpus"))


def offered(api, name):
    """The GPUs of a node, or none if it has gone or is cordoned."""
    node = api.get("nodes", "", name)
    if not node or node.get("spec", {}).get("unschedulable"):
        return 0
    published = api.get("resourceslices", "", f"{name}.gpu.nvidia.com") or {"spec": {"devices": ()}}
    return int(node["status"]["allocatable"].get(GPU, 0)) or len(published["spec"]["devices"])


def rack_of(api, name):
    node = api.get("nodes", "", name)
    return node and node["metadata"]["labels"]["nvidia.com/gpu.clique"]


def is_packed(owner):
    return "required" in owner["spec"]["template"].get("topologyConstraint", {}).get("pack", {})


def names(api):
    return [key(node)[1] for node in api.all("nodes")]
