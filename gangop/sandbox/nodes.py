"""Nodes that exist only as objects, arranged in racks."""

from gangop.kube.resources import NODES, Json

SIMULATED = "sandbox.gangop.io/simulated"
RACK = "sandbox.gangop.io/rack"
NVLINK = "nvidia.com/gpu.clique"


def node(name: str, rack: str, gpus: int = 4) -> Json:
    capacity = {"cpu": "144", "memory": "960Gi", "ephemeral-storage": "2Ti", "pods": "110"}
    labels = {
        SIMULATED: "true",
        RACK: rack,
        "kubernetes.io/hostname": name,
        "kubernetes.io/os": "linux",
        "topology.kubernetes.io/region": "sandbox",
        "topology.kubernetes.io/zone": "sandbox-a",
    }
    if gpus:
        capacity["nvidia.com/gpu"] = str(gpus)
        labels[NVLINK] = rack
    ready = {"type": "Ready", "status": "True", "reason": "KubeletReady"}
    status = {"capacity": capacity, "allocatable": capacity, "conditions": [ready]}
    return NODES.manifest(name, metadata={"name": name, "labels": labels}, status=status)


def rack(name: str, size: int, gpus: int = 4) -> list[Json]:
    return [node(f"{name}-node-{index}", name, gpus) for index in range(size)]


def is_simulated(raw: Json | None) -> bool:
    return raw is not None and SIMULATED in raw["metadata"].get("labels", {})
