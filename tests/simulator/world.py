"""One run: an API server, the controllers, and an operator that comes back when it crashes."""

import asyncio
import contextlib
import functools
import logging

from gangop.operator.process.manager import Manager
from gangop.planning.model.snapshot import Config
from gangop.sandbox import device_knobs, nodes
from tests.builders import condition, is_live, is_ready
from tests.simulator import clock
from tests.simulator.api import Api
from tests.simulator.cluster import CHANNELS, Controllers
from tests.simulator.link import Link, Weather

NAMESPACE, GPUS = "team", "gpu.nvidia.com"
PLURALS = {"DeviceClass": "deviceclasses", "StorageClass": "storageclasses"}
_CLUSTER_WIDE = ("Node", "ResourceSlice", "DeviceClass", "StorageClass")


class World:
    def __init__(self, seed=0, controllers=Controllers, **config):
        self.api, self.weather = Api(), Weather(seed)
        self.controllers = controllers(self.api, self.weather)
        self.config, self.faults, self.link = Config(**config), [], None
        self.taps, self.starts = [], 0
        self.reached = set()
        """The rare paths that this run has taken."""
        self.api.admit = _resolve_priority
        for name in GPUS, CHANNELS, "dra.net":
            self.apply(device_knobs.device_class(name, f"device.driver == '{name}'"))

    @contextlib.asynccontextmanager
    async def running(self):
        """Fails on anything that the operator logs as an error, or that an observer raises."""
        handler, logger = logging.Handler(logging.ERROR), logging.getLogger("gangop")
        handler.emit = lambda record: self.faults.append(logging.Formatter().format(record))
        logger.addHandler(handler)
        asyncio.get_running_loop().set_exception_handler(lambda _, why: self.faults.append(why))
        task = asyncio.create_task(self._operate())
        try:
            yield self
            assert not task.done(), task.exception()
            assert not self.faults, self.faults[0]
        finally:
            task.cancel()
            logger.removeHandler(handler)

    def limit_writes(self, most):
        """Stops a loop, as minutes of the virtual clock would be too long to spend on one."""

        async def stop(*_):
            if self.weather.writes > most:
                self.faults.append("Invariant 6: it writes in a loop")
                await asyncio.Future()

        self.taps.append(stop)

    async def _operate(self):
        while True:
            self.link = link = Link(self.api, self.weather, self.taps)
            self.starts += 1
            self.manager = manager = Manager(link, self.config, clock.now, 32)
            async with asyncio.TaskGroup() as group:
                tasks = [group.create_task(job()) for job in (*manager.watches, *manager.writers)]
                await link.crashed.wait()
                for task in tasks:
                    task.cancel()
            link.close()
            self.weather.note_trouble()
            await asyncio.sleep(3 * self.weather.draw("restart"))

    def observe(self, check):
        """It sees each change as it is stored."""

        def guarded(*change):
            try:
                check(*change)
            except AssertionError as error:
                self.faults.append(f"At {clock.now():%X}: {error}")

        self.api.listeners.append(guarded)

    def apply(self, body, namespace=NAMESPACE):
        plural = PLURALS.get(body["kind"], body["kind"].lower() + "s")
        namespace = "" if body["kind"] in _CLUSTER_WIDE else namespace
        if old := self.api.get(plural, namespace, body["metadata"]["name"]):
            return self.api.replace(plural, old, old | {"spec": body["spec"]})
        return self.api.create(plural, body, namespace)

    def add_node(self, name, gpus=1, *, plugin=0, rack="a", memory="80Gi", cpu=144, labels=None):
        """`gpus` are published through DRA, and `plugin` by a device plugin."""
        node = nodes.node(name, rack, plugin)
        node["metadata"]["labels"] |= {nodes.NVLINK: rack, **(labels or {})}
        node["status"]["allocatable"] = node["status"]["allocatable"] | {"cpu": str(cpu)}
        self.apply(node)
        capacity = {"capacity": {"memory": {"value": memory}} if memory else {}}
        for driver, count in (GPUS, gpus), (CHANNELS, 1), ("dra.net", gpus):
            devices = [{"name": f"d{k}", **capacity} for k in range(count)]
            spec = {"driver": driver, "nodeName": name, "pool": {"name": f"{name}.{driver}"}}
            meta = {"name": f"{name}.{driver}"}
            self.apply(
                {"kind": "ResourceSlice", "metadata": meta, "spec": spec | {"devices": devices}}
            )

    def delete(self, plural, name, namespace=NAMESPACE, grace=None):
        self.api.delete(plural, self.api.get(plural, namespace, name), grace)

    def pods(self, prefix=""):
        ours = (pod for pod in self.api.all("pods") if "hostname" in pod["spec"])
        return [pod for pod in ours if is_live(pod) and pod["spec"]["hostname"].startswith(prefix)]

    def ready(self, prefix=""):
        return list(filter(is_ready, self.pods(prefix)))

    def holders(self):
        pods = self.api.all("pods")
        return [pod for pod in pods if "gangop.io/holder" in pod["metadata"].get("labels", {})]

    def status(self, name, namespace=NAMESPACE):
        return self.api.get("podcliquesets", namespace, name).get("status", {})

    def is_converged(self):
        def done(owner):
            ready, status = condition(owner, "Ready"), owner.get("status", {})
            current = ready.get("observedGeneration") == owner["metadata"]["generation"]
            return current and status["pods"] == status["readyPods"] and not status.get("reason")

        return all(map(done, self.api.all("podcliquesets")))

    async def until(self, holds, seconds=1800, complaint="Gave up waiting"):
        waited = 0
        while waited < seconds:
            assert not self.faults, self.faults[0]
            if holds():
                return
            pause = 1 if waited < 60 else waited // 10
            waited += pause
            await asyncio.sleep(pause)
        raise AssertionError(f"{complaint}.\n{self.describe()}")

    async def assert_quiet(self, seconds=3600):
        before = self.weather.writes
        await asyncio.sleep(seconds)
        assert self.weather.writes == before, f"It never comes to rest.\n{self.describe()}"

    def describe(self):
        lines = [
            f"{each['metadata']['name']}: {each.get('status', {}).get('message')}"
            for each in self.api.all("podgangs") + self.api.all("podcliquesets")
        ]
        lines += (str((r["metadata"]["name"], r["spec"])) for r in self.api.all("gpureservations"))
        return "\n".join(lines)


def _resolve_priority(plural, body):
    if plural == "pods" and (name := body["spec"].get("priorityClassName")):
        body["spec"]["priority"] = int(name.removeprefix("p"))


def simulated(test):
    """Runs a coroutine as a test, on the virtual clock."""

    @functools.wraps(test)
    def run(*args, **keywords):
        return clock.run(test(*args, **keywords))

    return run
