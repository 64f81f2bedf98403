"""Plays a GPU driver and an RDMA driver. The real scheduler allocates what they publish."""

import asyncio

from gangop.kube.resources import Json
from gangop.kube.store import Key, key_of
from gangop.kube.workqueue import WorkQueue
from gangop.sandbox import device_knobs
from gangop.sandbox.device_knobs import GANG_READY, GPU_DRIVER, NIC_DRIVER, Delays, items, knob
from gangop.sandbox.nodes import is_simulated
from gangop.sandbox.world import World, on_either

CONFIGURED, FAILED = "dra.net/Configured", "dra.net/ConfigurationFailed"
AFTER_BINDING = ["Ready", "NetworkReady", "RDMALinkReady"]
_DRIVERS = GPU_DRIVER, NIC_DRIVER
CLASSES = [device_knobs.device_class(name, f"device.driver == '{name}'") for name in _DRIVERS]
_CONDITIONS = {"conditions": [CONFIGURED], "gang": [CONFIGURED, GANG_READY]}


def _device(name: str, root: str, **attributes: Json) -> Json:
    if root != "-":
        attributes["resource.kubernetes.io/pcieRoot"] = {"string": f"pci0000:{root:0>2}"}
    return {"name": name, "attributes": attributes}


def gpus(node: Json) -> list[Json]:
    islands, memories = items(node, "gpu-islands") or ["0"], items(node, "gpu-memory") or ["80Gi"]
    return [
        _device(f"gpu-{k}", root, island={"string": islands[k % len(islands)]})
        | {"capacity": {"memory": {"value": memories[k % len(memories)]}}}
        for k, root in enumerate(items(node, "gpu-roots"))
    ]


def nics(node: Json) -> list[Json]:
    conditions = _CONDITIONS.get(knob(node, "rdma"))
    binding = {"bindingConditions": conditions, "bindingFailureConditions": [FAILED]}
    found = []
    for k, root in enumerate(items(node, "nic-roots")):
        is_virtual = str(k) in items(node, "nic-vfs")
        device = _device(f"nic-{k}", root, rdma={"bool": True}, isSriovVf={"bool": is_virtual})
        found.append(device | (binding if conditions else {}))
    return found


class DeviceDrivers:
    def __init__(self, world: World) -> None:
        self._world, self._delays = world, Delays()
        self._nodes, self._claims = WorkQueue[str](), WorkQueue[Key]()
        on_either(world.nodes, self._on_node)
        on_either(world.claims, lambda claim: self._claims.add(key_of(claim)))
        on_either(world.pods, self._on_pod)

    async def run(self) -> None:
        await asyncio.gather(
            self._world.work(self._nodes, self._publish),
            self._world.work(self._claims, self._configure),
        )

    def _on_node(self, node: Json) -> None:
        self._nodes.add(node["metadata"]["name"])
        for claim in self._world.claims if knob(node, "nic-roots") else ():
            self._claims.add(key_of(claim))

    def _on_pod(self, pod: Json) -> None:
        generated = pod["status"].get("resourceClaimStatuses", ())
        for each in (*pod["spec"].get("resourceClaims", ()), *generated):
            if name := each.get("resourceClaimName"):
                self._claims.add((pod["metadata"]["namespace"], name))

    async def _publish(self, name: str) -> None:
        node = self._world.nodes.get("", name)
        for suffix, driver, devices in (("gpu", GPU_DRIVER, gpus), ("nic", NIC_DRIVER, nics)):
            found = devices(node) if node and is_simulated(node) else []
            spec = {"driver": driver, "nodeName": name}
            await device_knobs.publish(self._world, f"{name}-simulated-{suffix}", spec, found)

    async def _configure(self, key: Key) -> None:
        claim = self._world.claims.get(*key)
        own = [each for each in device_knobs.results(claim or {}) if each["driver"] == NIC_DRIVER]
        if not (claim and own and (node := device_knobs.node_of(self._world, claim))):
            self._delays.forget(key)
            return
        seconds, fault = device_knobs.number(node, "nic-seconds"), knob(node, "nic-fault")
        reserved_for = claim["status"].get("reservedFor", ())
        users = (self._world.pods.get(key[0], user["name"]) for user in reserved_for)
        bound = any(pod and pod["spec"].get("nodeName") for pod in users)
        early = CONFIGURED in own[0].get("bindingConditions", ())
        if not (early or bound) or not self._delays.has_passed(key, seconds, self._claims, key):
            return
        kinds = [CONFIGURED] * early + AFTER_BINDING * bound
        met = [(each, kinds) for each in own]
        # A fault is that of the claim's last NIC alone.
        if fault == "fail" and early:
            met[-1] = own[-1], [FAILED]
        elif fault:
            met.pop()
        await device_knobs.report(self._world, claim, "simulated-rdma", met)
