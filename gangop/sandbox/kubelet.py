"""Plays the kubelet of every simulated node. No container runs: only the status moves.

Annotations on a pod, or else on its node, say how it behaves. See docs/reference/sandbox.md.
"""

import ipaddress
import itertools
import math
import re
import time
from collections.abc import Callable
from dataclasses import dataclass, field

from gangop.kube.client import STRATEGIC_PATCH
from gangop.kube.resources import PODS, Json
from gangop.kube.store import Key, key_of
from gangop.kube.workqueue import WorkQueue
from gangop.sandbox.nodes import is_simulated
from gangop.sandbox.pod_states import SIGKILL, SIGTERM, Exit, Report
from gangop.sandbox.world import World, on_either

BEHAVIOR = "sandbox.gangop.io/behavior"
START_SECONDS = "sandbox.gangop.io/start-seconds"
STOP_SECONDS = "sandbox.gangop.io/stop-seconds"
EXIT = "sandbox.gangop.io/exit."  # Followed by a container's name.
PREFLIGHT = "sandbox.gangop.io/preflight"

_BARRIERS = {"gangop-devices": "gangop.io/devices-ready", "gangop-wait": "gangop.io/released"}
_PREFLIGHT = "gangop-preflight"
_ENDED = "Succeeded", "Failed"
_FIRST_ADDRESS = ipaddress.ip_address("10.244.0.1")
# A word, or the init container that the pod is held in, with its failure if it has failed.
_Stage = str | tuple[str, Exit | None]


@dataclass
class _Runtime:
    address: str
    status: Json
    """As last reported, which the cache may not show yet."""
    stage: _Stage = ""
    prepared: bool = False
    starting_since: float | None = None
    stopping_since: float | None = None
    testing: bool = False
    exits: dict[str, Exit | None] = field(default_factory=dict)

    def report(self, pod: Json) -> Report:
        return Report(pod, self.status, self.address)


class Kubelets:
    def __init__(
        self, world: World, devices_prepared: Callable[[Json], bool], start_seconds: float
    ) -> None:
        self._world = world
        self._devices_prepared = devices_prepared
        self._start_seconds = start_seconds
        self._queue = WorkQueue[Key]()
        self._runtimes: dict[str, _Runtime] = {}
        self._addresses = (str(_FIRST_ADDRESS + offset) for offset in itertools.count())
        world.pods.on_change(self._on_pod)
        on_either(world.nodes, lambda node: self.look_again(node["metadata"]["name"]))

    async def run(self) -> None:
        await self._world.work(self._queue, self._sync)

    def look_again(self, node: str) -> None:
        for pod in self._world.pods.find("node", node):
            self._queue.add(key_of(pod))

    def _on_pod(self, old: Json | None, new: Json | None) -> None:
        if old and (not new or new["metadata"]["uid"] != old["metadata"]["uid"]):
            self._runtimes.pop(old["metadata"]["uid"], None)
        if new and new["spec"].get("nodeName"):
            self._queue.add(key_of(new))

    async def _sync(self, key: Key) -> None:
        pod = self._world.pods.get(*key)
        node = self._world.nodes.get("", pod["spec"].get("nodeName", "")) if pod else None
        if not pod or not node or not is_simulated(node):
            return
        meta = pod["metadata"]
        knobs = node["metadata"].get("annotations", {}) | meta.get("annotations", {})
        if knobs.get(BEHAVIOR) == "unreachable":
            return
        if meta["uid"] not in self._runtimes:
            # A pod that an earlier simulator started has its devices already.
            running = pod["status"]["phase"] == "Running"
            address = pod["status"].get("podIP") or next(self._addresses)
            since = 0.0 if running else None
            self._runtimes[meta["uid"]] = _Runtime(address, pod["status"], "", running, since)
        runtime = self._runtimes[meta["uid"]]
        if "deletionTimestamp" in meta:
            command = " ".join(pod["spec"]["containers"][0].get("command", ()))
            ignores_term = "trap '' TERM" in command
            delay = _seconds(knobs, STOP_SECONDS, math.inf if ignores_term else 0.0)
            await self._stop(pod, runtime, delay)
        elif pod["status"]["phase"] not in _ENDED and runtime.status["phase"] not in _ENDED:
            stage = self._stage(pod, runtime, knobs)
            if stage != runtime.stage:
                await self._report(pod, _status(runtime.report(pod), stage, runtime), runtime)
                runtime.stage = stage
            if stage in ("ready", "unready"):
                await self._end_a_container(pod, runtime, knobs)

    async def _end_a_container(self, pod: Json, runtime: _Runtime, knobs: Json) -> None:
        """Each new value of its annotation ends it once."""
        for container in (*pod["spec"].get("initContainers", ()), *pod["spec"]["containers"]):
            name = container["name"]
            how = _exit(knobs, name)
            if how and how != runtime.exits.get(name):
                await self._report(pod, runtime.report(pod).exited(name, how), runtime)
                runtime.exits[name], runtime.stage = how, "exited"
                self._queue.add(key_of(pod))
                return
            runtime.exits[name] = how

    async def _report(self, pod: Json, status: Json, runtime: _Runtime) -> None:
        patch = {"metadata": {"uid": pod["metadata"]["uid"]}, "status": status}
        await self._world.client.patch(PODS.path(*key_of(pod), "status"), patch, STRATEGIC_PATCH)
        runtime.status = status

    def _stage(self, pod: Json, runtime: _Runtime, knobs: Json) -> _Stage:
        behavior = knobs.get(BEHAVIOR, "")
        if behavior == "reject" and not runtime.stage:
            return "reject"
        runtime.prepared = runtime.prepared or self._devices_prepared(pod)
        if not runtime.prepared:
            return "creating"
        if runtime.starting_since is None:
            if step := self._init_step(pod, runtime, knobs):
                return step
            runtime.starting_since = time.monotonic()
        delay = _seconds(knobs, START_SECONDS, self._start_seconds)
        if not self._has_passed(pod, runtime.starting_since + delay):
            return "creating"
        return behavior if behavior in ("unready", "crash", "fail", "succeed") else "ready"

    def _init_step(self, pod: Json, runtime: _Runtime, knobs: Json) -> _Stage | None:
        """The init container that it is held in."""
        for container in pod["spec"].get("initContainers", ()):
            name: str = container["name"]
            if name in _BARRIERS and knobs.get(_BARRIERS[name]) != "true":
                return name, None
            if runtime.stage == ("gangop-wait", None):  # It is the last, so the others have passed.
                continue
            if failure := _init_failure(knobs, container):
                return name, failure
            if name == _PREFLIGHT and (
                not self._has_met_its_peers(pod, container, runtime) or knobs.get(PREFLIGHT)
            ):
                return name, None
        return None

    def _has_met_its_peers(self, pod: Json, container: Json, runtime: _Runtime) -> bool:
        """A preflight talks to its peers', so it cannot end until all of those have begun."""
        env = {each["name"]: each.get("value", "") for each in container.get("env", ())}
        wanted = {peer.partition(".")[0] for peer in env.get("GANGOP_PEERS", "").split(",") if peer}
        namespace, first, runtime.testing = pod["metadata"]["namespace"], not runtime.testing, True
        for other in self._world.pods:
            meta, hostname = other["metadata"], other["spec"].get("hostname")
            theirs = self._runtimes.get(meta["uid"])
            if meta["namespace"] == namespace and theirs and theirs.testing and hostname in wanted:
                wanted -= set() if "deletionTimestamp" in meta else {hostname}
                if first:
                    self._queue.add(key_of(other))
        return not wanted

    async def _stop(self, pod: Json, runtime: _Runtime, delay: float) -> None:
        meta = pod["metadata"]
        grace = meta.get("deletionGracePeriodSeconds", 0)
        runtime.stopping_since = runtime.stopping_since or time.monotonic()
        if grace and self._has_passed(pod, runtime.stopping_since + min(delay, grace)):
            if pod["status"]["phase"] not in _ENDED and runtime.status["phase"] not in _ENDED:
                how = Exit(SIGTERM if delay < grace else SIGKILL)
                await self._report(pod, runtime.report(pod).ended(how), runtime)
            await self._world.delete(PODS, pod, gracePeriodSeconds=0)

    def _has_passed(self, pod: Json, moment: float) -> bool:
        left = moment - time.monotonic()
        if left > 0:
            self._queue.add_after(key_of(pod), left)
        return left <= 0


def _seconds(knobs: Json, name: str, default: float) -> float:
    try:
        return max(0.0, min(float(knobs[name]), 1e6))
    except (KeyError, ValueError):
        return default


def _exit(knobs: Json, container: str) -> Exit | None:
    """The annotation has an exit code, and then any last words."""
    given = re.fullmatch(r"(\d{1,3})(?: (.*))?", knobs.get(EXIT + container, ""), re.DOTALL)
    return Exit(int(given[1]), given[2] or "") if given else None


def _init_failure(knobs: Json, container: Json) -> Exit | None:
    if container["name"] == _PREFLIGHT and knobs.get(PREFLIGHT) == "fail":
        return Exit(1, written="simulated failure")
    how = _exit(knobs, container["name"])
    return how if how and how.code and container.get("restartPolicy") != "Always" else None


def _status(report: Report, stage: _Stage, runtime: _Runtime) -> Json:
    match stage:
        case (name, failure):
            return report.held_in(name, failure)
        case "reject":
            return report.rejected()
        case "creating":
            return report.creating(initialized=runtime.starting_since is not None)
        case "crash":
            return report.crashing()
        case "fail" | "succeed":
            return report.finished(int(stage == "fail"))
        case _:
            return report.running(ready=stage == "ready")
