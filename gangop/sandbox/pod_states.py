"""The statuses that a kubelet reports. e2e/real/test_contract.py holds them to a real one's."""

from dataclasses import dataclass
from datetime import datetime, timedelta

from gangop.kube.resources import Json
from gangop.sandbox.world import timestamp

SIGTERM, SIGKILL = 143, 137
_INITS, _MAINS = "initContainerStatuses", "containerStatuses"
_INITIALIZING = {"waiting": {"reason": "PodInitializing"}}


@dataclass(frozen=True)
class Exit:
    code: int
    logged: str = ""
    """The last line of its log."""
    written: str = ""
    """What it wrote to its terminationMessagePath."""


class Report:
    """The next status of a pod, from the last. Each public method gives a whole one."""

    def __init__(self, pod: Json, before: Json, address: str) -> None:
        self._spec, self._before, self._address = pod["spec"], before, address
        self._inits: list[Json] = self._spec.get("initContainers", [])
        self._mains: list[Json] = self._spec["containers"]
        self._now = timestamp()
        known = {each["name"]: each for key in (_INITS, _MAINS) for each in before.get(key, ())}
        waiting = _INITIALIZING if self._inits else {"waiting": {"reason": "ContainerCreating"}}
        self._statuses: dict[str, Json] = {
            each["name"]: {"name": each["name"], "image": each.get("image", ""), "imageID": ""}
            | {"state": waiting, "ready": False, "restartCount": 0}
            | known.get(each["name"], {})
            for each in (*self._inits, *self._mains)
        }

    def rejected(self) -> Json:
        message = "Pod was rejected: the simulated node refuses it"
        said = {"phase": "Failed", "reason": "UnexpectedAdmissionError", "message": message}
        return said | {"startTime": self._now}

    def creating(self, initialized: bool) -> Json:
        if initialized:
            self._initialize()
        return self._whole("Pending")

    def held_in(self, name: str, failure: Exit | None = None) -> Json:
        """In that init container."""
        spec = next(each for each in self._inits if each["name"] == name)
        self._initialize(self._inits.index(spec))
        self._run(spec, ready=False)
        if failure:
            self._end(spec, failure)
            if not self._restarts(spec, failure.code):
                return self.ended(Exit(SIGTERM), "Failed")
        return self._whole("Pending")

    def running(self, ready: bool) -> Json:
        """A container that has ended starts again, if its policy says so."""
        self._initialize()
        for spec in self._mains:
            if not self._is_over(spec):
                self._run(spec, ready)
        return self._whole("Running")

    def crashing(self) -> Json:
        self.running(ready=False)
        for spec in self._mains:
            self._end(spec, Exit(1))
            self._run(spec, ready=False)
            self._end(spec, Exit(1))
            status = self._statuses[spec["name"]]
            status["lastState"] = status["state"]
            status["state"] = {"waiting": {"reason": "CrashLoopBackOff"}}
        return self._whole("Running")

    def exited(self, name: str, how: Exit) -> Json:
        self._end(next(each for each in (*self._inits, *self._mains) if each["name"] == name), how)
        if all(map(self._is_over, self._mains)):
            return self.ended(Exit(SIGTERM))
        return self._whole("Running")

    def finished(self, code: int) -> Json:
        """Whatever its restart policy."""
        self.running(ready=False)
        for spec in self._mains:
            self._end(spec, Exit(code))
        return self.ended(Exit(SIGTERM))

    def ended(self, how: Exit, phase: str = "") -> Json:
        """All that still runs is stopped."""
        for spec in (*self._inits, *self._mains):
            self._end(spec, how)
        passed = all(self._code(spec) == 0 for spec in self._mains)
        return self._whole(phase or ("Succeeded" if passed else "Failed"))

    def _initialize(self, count: int | None = None) -> None:
        for spec in self._inits[:count]:
            if _is_sidecar(spec):
                self._run(spec, ready=True)
            elif self._code(spec) != 0:
                self._run(spec, ready=False)
                self._end(spec, Exit(0))
                self._statuses[spec["name"]]["ready"] = True

    def _run(self, spec: Json, ready: bool) -> None:
        status = self._statuses[spec["name"]]
        if "terminated" in status["state"]:
            status["lastState"] = status["state"]
        if "running" not in status["state"]:
            status["restartCount"] += bool(status.get("lastState"))
            status["state"] = {"running": {"startedAt": self._now}}
        status["ready"] = ready

    def _end(self, spec: Json, how: Exit) -> None:
        status = self._statuses[spec["name"]]
        if "running" not in status["state"]:
            return
        ended = {"exitCode": how.code, "reason": "Error" if how.code else "Completed"}
        ended |= {"startedAt": status["state"]["running"]["startedAt"], "finishedAt": self._now}
        reads_log = how.code and spec.get("terminationMessagePolicy") == "FallbackToLogsOnError"
        if message := how.written or (f"{how.logged}\n" if reads_log and how.logged else ""):
            ended["message"] = message
        status |= {"state": {"terminated": ended}, "ready": False}

    def _code(self, spec: Json) -> int | None:
        ended: dict[str, int] = self._statuses[spec["name"]]["state"].get("terminated", {})
        return ended.get("exitCode")

    def _restarts(self, spec: Json, code: int) -> bool:
        policy = spec.get("restartPolicy") or self._spec.get("restartPolicy", "Always")
        return bool(policy == "Always" or (policy == "OnFailure" and code))

    def _is_over(self, spec: Json) -> bool:
        return (code := self._code(spec)) is not None and not self._restarts(spec, code)

    def _whole(self, phase: str) -> Json:
        inits, mains = (
            [self._statuses[each["name"]] for each in specs] for specs in (self._inits, self._mains)
        )
        ready = phase == "Running" and all(each["ready"] for each in (*inits, *mains))
        begun = any("waiting" not in each["state"] for each in mains) or phase == "Running"
        initialized = begun or all(each["ready"] for each in inits)
        conditions = {"Initialized": initialized, "ContainersReady": ready, "Ready": ready}
        return {
            "phase": phase,
            "podIP": self._address,
            "podIPs": [{"ip": self._address}],
            "startTime": self._before.get("startTime", self._now),
            "conditions": [self._condition(*each) for each in conditions.items()],
            _INITS: inits,
            _MAINS: mains,
        }

    def _condition(self, kind: str, holds: bool) -> Json:
        """Times have whole seconds, so a condition that turns false is dated at least one later."""
        before = next((c for c in self._before.get("conditions", ()) if c["type"] == kind), None)
        since = self._now
        if before and before["status"] == str(holds):
            since = before["lastTransitionTime"]
        elif before and not holds:
            later = datetime.fromisoformat(before["lastTransitionTime"]) + timedelta(seconds=1)
            since = max(since, f"{later:%Y-%m-%dT%H:%M:%SZ}")
        return {"type": kind, "status": str(holds), "lastTransitionTime": since}


def _is_sidecar(spec: Json) -> bool:
    return spec.get("restartPolicy") == "Always"
