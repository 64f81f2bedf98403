"""Plays the kubelet of every simulated node. No container runs: only the status moves.

Annotations on a pod, or else on its node, say how it behaves. See docs/sandbox.md.
"""

import ipaddress
import itertools
import math
import time
from collections.abc import Callable
from dataclasses import dataclass
from datetime import datetime, timedelta

from gangop.kube.client import STRATEGIC_PATCH
from gangop.kube.resources import PODS, Json
from gangop.kube.store import Key, key_of
from gangop.kube.workqueue import WorkQueue
from gangop.sandbox.nodes import is_simulated
from gangop.sandbox.world import World, on_either, timestamp

BEHAVIOR = "sandbox.gangop.io/behavior"
START_SECONDS = "sandbox.gangop.io/start-seconds"
STOP_SECONDS = "sandbox.gangop.io/stop-seconds"

PREFLIGHT = "sandbox.gangop.io/preflight"

_BARRIERS = {"gangop-devices": "gangop.io/devices-ready", "gangop-wait": "gangop.io/released"}
_PREFLIGHT, _PREFLIGHT_FAILED = "gangop-preflight", "preflight-failed"
_FIRST_ADDRESS = ipaddress.ip_address("10.244.0.1")


@dataclass
class _Runtime:
    address: str
    stage: str = ""
    prepared: bool = False
    starting_since: float | None = None
    stopping_since: float | None = None
    testing: bool = False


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
            self._runtimes[meta["uid"]] = _Runtime(address, "", running, 0.0 if running else None)
        runtime = self._runtimes[meta["uid"]]
        if "deletionTimestamp" in meta:
            command = " ".join(pod["spec"]["containers"][0].get("command", ()))
            ignores_term = "trap '' TERM" in command
            delay = _seconds(knobs, STOP_SECONDS, math.inf if ignores_term else 0.0)
            await self._stop(pod, runtime, delay)
        elif pod["status"]["phase"] not in ("Succeeded", "Failed"):
            stage = self._stage(pod, runtime, knobs)
            if stage != runtime.stage:
                await self._report(pod, stage, runtime)
                runtime.stage = stage

    async def _report(self, pod: Json, stage: str, runtime: _Runtime) -> None:
        status = _status(pod, stage, runtime)
        patch = {"metadata": {"uid": pod["metadata"]["uid"]}, "status": status}
        await self._world.client.patch(PODS.path(*key_of(pod), "status"), patch, STRATEGIC_PATCH)

    def _stage(self, pod: Json, runtime: _Runtime, knobs: Json) -> str:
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

    def _init_step(self, pod: Json, runtime: _Runtime, knobs: Json) -> str | None:
        """The init container that it is held in."""
        for container in pod["spec"].get("initContainers", ()):
            name: str = container["name"]
            if name in _BARRIERS and knobs.get(_BARRIERS[name]) != "true":
                return name
            if name == _PREFLIGHT and runtime.stage != "gangop-wait":
                if knobs.get(PREFLIGHT) == "fail":
                    return _PREFLIGHT_FAILED
                if not self._has_met_its_peers(pod, container, runtime) or knobs.get(PREFLIGHT):
                    return name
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
            if meta.get("finalizers"):  # Their owners may wait for the phase.
                await self._report(pod, "fail", runtime)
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


def _status(pod: Json, stage: str, runtime: _Runtime) -> Json:
    if stage == "reject":
        message = "Pod was rejected: the simulated node refuses it"
        return {"phase": "Failed", "reason": "UnexpectedAdmissionError", "message": message}
    now = timestamp()
    before: Json = next(iter(pod["status"].get("containerStatuses", ())), {})
    started_at = before.get("state", {}).get("running", {}).get("startedAt", now)
    restarts = before.get("restartCount", 0) + (stage == "crash")
    running, done = {"running": {"startedAt": started_at}}, {"terminated": {"exitCode": 0}}
    initializing = {"waiting": {"reason": "PodInitializing"}}
    phase, state = {
        "creating": ("Pending", {"waiting": {"reason": "ContainerCreating"}}),
        **dict.fromkeys([*_BARRIERS, _PREFLIGHT, _PREFLIGHT_FAILED], ("Pending", initializing)),
        "ready": ("Running", running),
        "unready": ("Running", running),
        "crash": ("Running", {"waiting": {"reason": "CrashLoopBackOff"}}),
        "fail": ("Failed", {"terminated": {"exitCode": 1, "reason": "Error"}}),
        "succeed": ("Succeeded", done),
    }[stage]

    def container(spec: Json, current: object, ready: bool, count: int = 0) -> Json:
        identity = {"name": spec["name"], "image": spec.get("image", ""), "imageID": ""}
        return identity | {"state": current, "ready": ready, "restartCount": count}

    inits = pod["spec"].get("initContainers", ())
    held_in = _PREFLIGHT if stage == _PREFLIGHT_FAILED else stage
    reached = next((k for k, each in enumerate(inits) if each["name"] == held_in), len(inits))

    def init_container(position: int, spec: Json) -> Json:
        if position > reached or (stage == "creating" and runtime.starting_since is None):
            return container(spec, initializing, False)
        if position == reached and stage == _PREFLIGHT_FAILED:
            ended = {"exitCode": 1, "reason": "Error", "message": "simulated failure"}
            return container(spec, {"terminated": ended}, False)
        busy = spec.get("restartPolicy") == "Always" or position == reached
        return container(spec, running if busy else done, not busy)

    ready, containers = stage == "ready", pod["spec"]["containers"]
    conditions = {"Initialized": phase != "Pending", "ContainersReady": ready, "Ready": ready}
    return {
        "phase": phase,
        "podIP": runtime.address,
        "podIPs": [{"ip": runtime.address}],
        "startTime": pod["status"].get("startTime", now),
        "conditions": [_condition(pod, kind, holds, now) for kind, holds in conditions.items()],
        "initContainerStatuses": [init_container(*each) for each in enumerate(inits)],
        "containerStatuses": [container(each, state, ready, restarts) for each in containers],
    }


def _condition(pod: Json, kind: str, holds: bool, now: str) -> Json:
    """Times have whole seconds, so a condition that turns false is dated at least one later."""
    before = next((c for c in pod["status"].get("conditions", ()) if c["type"] == kind), None)
    since = now
    if before and before["status"] == str(holds):
        since = before["lastTransitionTime"]
    elif before and not holds:
        later = datetime.fromisoformat(before["lastTransitionTime"]) + timedelta(seconds=1)
        since = max(now, f"{later:%Y-%m-%dT%H:%M:%SZ}")
    return {"type": kind, "status": str(holds), "lastTransitionTime": since}
