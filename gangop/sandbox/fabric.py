"""Plays a fabric of composable GPUs, in each of its three designs.

reschedule: a placeholder is allocated, a GPU appears on the node, and the pod is scheduled again.
autoscaler: there is no pool to see, and GPUs appear on nodes for pods that are unschedulable.
vendor: a GPU of the pool is allocated, and its driver meets the binding condition.
"""

from collections import Counter

from gangop.kube.resources import Json
from gangop.kube.store import key_of
from gangop.kube.workqueue import WorkQueue
from gangop.sandbox import device_knobs
from gangop.sandbox.device_knobs import GPU_DRIVER, PREFIX, Delays, Met, knob, number, results
from gangop.sandbox.world import World, on_either

LABEL = PREFIX + "fabric"
CLASS = "composable-gpu"
READY, RESCHEDULE, FAILED = "FabricDeviceReady", "FabricDeviceReschedule", "FabricDeviceFailed"
_IS_COMPOSABLE = "'composable' in device.attributes['sandbox.gangop.io']"
CLASSES = [device_knobs.device_class(CLASS, _IS_COMPOSABLE)]
_ATTRIBUTES = {PREFIX + "composable": {"bool": True}}
_IDLE_SECONDS = 1.0


class Fabrics:
    def __init__(self, world: World) -> None:
        self._world, self._delays, self._queue = world, Delays(), WorkQueue[str]()
        self._known: set[str] = set()
        on_either(world.nodes, self._on_node)
        for store in (world.claims, world.pods):
            on_either(store, self._look_again)

    async def run(self) -> None:
        await self._world.work(self._queue, self._sync)

    def _on_node(self, node: Json) -> None:
        if name := node["metadata"].get("labels", {}).get(LABEL):
            self._known.add(name)
            self._queue.add(name)

    def _look_again(self, _: Json) -> None:
        for name in self._known:
            self._queue.add(name)

    async def _sync(self, name: str) -> None:
        nodes = sorted(self._world.nodes.find("label", (LABEL, name)), key=_name)
        design = knob(nodes[0], "fabric-design") if nodes else ""
        units = [f"gpu-{k}" for k in range(int(number(nodes[0], "fabric-size")) if nodes else 0)]
        prefix = f"{name}-attached-"
        slices = (each["spec"] for each in self._world.slices if _name(each).startswith(prefix))
        before = {device["name"]: spec["nodeName"] for spec in slices for device in spec["devices"]}
        attached = {unit: node for unit, node in before.items() if node in map(_name, nodes)}
        answers = self._answer(name, design, attached)
        waiting = self._waiting_pods()
        if design == "autoscaler":
            self._scale(name, nodes, units, attached, waiting)
        self._detach(name, attached, bool(waiting))

        async def publish_pool(present: list[str]) -> None:
            failures = [RESCHEDULE, FAILED] if design == "reschedule" else [FAILED]
            conditions = {"bindingConditions": [READY], "bindingFailureConditions": failures}
            device = {"attributes": _ATTRIBUTES, "bindsToNode": True, **conditions}
            devices = [device | {"name": unit} for unit in present if design != "autoscaler"]
            term = {"matchExpressions": [{"key": LABEL, "operator": "In", "values": [name]}]}
            driver = GPU_DRIVER if design == "vendor" else "fabric.sandbox.gangop.io"
            spec = {"driver": driver, "nodeSelector": {"nodeSelectorTerms": [term]}}
            await device_knobs.publish(self._world, f"{name}-pool", spec, devices)

        # A GPU leaves one slice before it enters the other.
        await publish_pool([unit for unit in units if unit not in attached and unit not in before])
        for node in {*before.values(), *attached.values()}:
            own = [{"name": u, "attributes": _ATTRIBUTES} for u in units if attached.get(u) == node]
            spec = {"driver": GPU_DRIVER, "nodeName": node}
            await device_knobs.publish(self._world, prefix + node, spec, own)
        await publish_pool([unit for unit in units if unit not in attached])
        for claim, met in answers:
            await device_knobs.report(self._world, claim, "simulated-fabric", met)
        if not nodes:
            self._known.discard(name)

    def _answer(self, name: str, design: str, attached: dict[str, str]) -> list[tuple[Json, Met]]:
        answers = []
        for claim in self._world.claims:
            own = [each for each in results(claim) if each["pool"] == f"{name}-pool"]
            uid, node = claim["metadata"]["uid"], device_knobs.node_of(self._world, claim)
            if not (own and node):
                self._delays.forget((name, uid))
                continue
            fault, seconds = knob(node, "attach-fault"), number(node, "attach-seconds")
            if fault == "hang":
                continue
            if not self._delays.has_passed((name, uid), seconds, self._queue, name):
                continue
            kind = FAILED if fault else READY if design == "vendor" else RESCHEDULE
            if kind == RESCHEDULE:
                attached |= {each["device"]: _name(node) for each in own}
            answers.append((claim, [(each, [kind]) for each in own]))
        return answers

    def _waiting_pods(self) -> list[tuple[Json, int]]:
        """Ungated pods with no node, each with the GPUs that it has yet to be allocated."""
        found = []
        for pod in self._world.pods.find("node", None):
            namespace, statuses = key_of(pod)[0], pod["status"].get("resourceClaimStatuses", ())
            names = (each.get("resourceClaimName", "") for each in statuses)
            claims = filter(None, (self._world.claims.get(namespace, name) for name in names))
            counts = [
                0 if results(claim) else request["exactly"].get("count", 1)
                for claim in claims
                for request in claim["spec"]["devices"].get("requests", ())
                if request.get("exactly", {}).get("deviceClassName") == CLASS
            ]
            if counts and not pod["spec"].get("schedulingGates"):
                found.append((pod, sum(counts)))
        return sorted(found, key=lambda each: each[0]["metadata"]["uid"])

    def _in_use(self, name: str) -> set[str]:
        allocated = (each for claim in self._world.claims for each in results(claim))
        prefix = f"{name}-attached-"
        return {each["device"] for each in allocated if each["pool"].startswith(prefix)}

    def _scale(
        self,
        name: str,
        nodes: list[Json],
        units: list[str],
        attached: dict[str, str],
        waiting: list[tuple[Json, int]],
    ) -> None:
        """It serves pods one by one, in no order, and knows nothing of gangs."""
        in_use = self._in_use(name)
        spare = Counter(node for unit, node in attached.items() if unit not in in_use)
        for pod, count in waiting:
            reasons = (each.get("reason") for each in pod["status"].get("conditions", ()))
            if not (count and "Unschedulable" in reasons):
                continue
            load = Counter(attached.values())
            healthy = [node for node in nodes if not knob(node, "attach-fault")]
            node = min(healthy, key=lambda n: (-spare[_name(n)], load[_name(n)]), default=None)
            free = [unit for unit in units if unit not in attached]
            if node is None or (lacking := max(count - spare[_name(node)], 0)) > len(free):
                continue
            seconds = number(node, "attach-seconds") if lacking else 0
            if self._delays.has_passed(pod["metadata"]["uid"], seconds, self._queue, name):
                attached |= dict.fromkeys(free[:lacking], _name(node))
                spare[_name(node)] += lacking - count

    def _detach(self, name: str, attached: dict[str, str], wanted: bool) -> None:
        in_use = self._in_use(name)
        for unit in list(attached):
            if wanted or unit in in_use:
                self._delays.forget((name, unit))
            elif self._delays.has_passed((name, unit), _IDLE_SECONDS, self._queue, name):
                self._delays.forget((name, unit))
                del attached[unit]


def _name(raw: Json) -> str:
    return str(raw["metadata"]["name"])
