"""Reads what the scheduler and the kubelet say of a pod."""

import re
import sys
from datetime import datetime

from gangop.api import names
from gangop.api.schema import Json

LONGEST_TROUBLE = 600
_ORDINARY_WAITS = ("ContainerCreating", "PodInitializing")
_STATES = "terminated", "running"
_WORD = re.compile(r"\w\w")


def is_refused(conditions: Json) -> bool:
    """Whether the scheduler has tried the pod, and has not bound it."""
    scheduling = conditions.get("PodScheduled", {})
    return bool(
        scheduling.get("status") == "False" and scheduling.get("reason") != "SchedulingGated"
    )


def trouble(status: Json, conditions: Json) -> str:
    if is_refused(conditions):
        return str(conditions["PodScheduled"].get("message", ""))
    if status.get("reason"):
        return f"{status['reason']}: {status.get('message', '')}".rstrip(": ")
    if not (seen := containers(status)):
        return ""
    for container in seen:
        state = container.get("state", {})
        if (reason := state.get("waiting", {}).get("reason")) and reason not in _ORDINARY_WAITS:
            return f"container {container['name']}: {reason}"
        if words := summary(container, state):
            return words
    own = status.get("containerStatuses", ())
    ended, running = ([c["name"] for c in own if key in c.get("state", {})] for key in _STATES)
    if ended and running:
        return f"container {ended[0]} has exited with 0, and {running[0]} still runs"
    return next(filter(None, (summary(c, c.get("lastState", {})) for c in seen)), "")


def _exit(container: Json, state: Json) -> str:
    ended = state.get("terminated", {})
    if not ended.get("exitCode"):
        return ""
    reason = "" if ended.get("reason") == "Error" else ended.get("reason")
    details = filter(None, (f"exit code {ended['exitCode']}", reason, ended.get("message")))
    return f"container {container['name']}: {', '.join(details).strip()}"


def summary(container: Json, state: Json) -> str:
    """The message can be 80 lines of a log. The last line that has words in it says the most."""
    ended = state.get("terminated", {})
    lines = (line for line in ended.get("message", "").splitlines()[::-1] if _WORD.search(line))
    return _exit(container, {"terminated": ended | {"message": next(lines, "").strip()[:300]}})


def disruption(conditions: Json) -> str | None:
    """Why the pod is told to stop. Kueue has a condition of its own for that."""
    for kind in "DisruptionTarget", "TerminationTarget":
        if kind in conditions and conditions[kind].get("status") == "True":
            return str(conditions[kind].get("reason") or kind)[:128]
    return None


def is_rejected(status: Json) -> bool:
    """Whether the kubelet has refused the pod, as it does when a device plugin is broken."""
    if status.get("phase") != "Failed" or not status.get("reason"):
        return False
    never_ran = not any(each.get("state", {}).keys() - {"waiting"} for each in containers(status))
    is_evicted = status["reason"] in ("Evicted", "DeadlineExceeded")
    return status.get("message", "").startswith("Pod was rejected") or (
        never_ran and not is_evicted
    )


def bound_at(raw: Json, conditions: Json) -> datetime:
    moment = conditions.get("PodScheduled", {}).get("lastTransitionTime")
    return datetime.fromisoformat(moment or raw["metadata"]["creationTimestamp"])


def stamps(conditions: Json, bound: bool, ready: bool) -> tuple[str | None, str | None]:
    def stamp(kind: str, holds: bool) -> str | None:
        found = conditions.get(kind, {}).get("lastTransitionTime") if holds else None
        return found and sys.intern(found)

    return stamp("PodScheduled", bound), stamp("Ready", ready)


def refused_since(raw: Json, conditions: Json) -> datetime | None:
    """When the scheduler last changed its mind, if it has tried the pod and not bound it."""
    return bound_at(raw, conditions) if is_refused(conditions) else None


def preflight(spec: Json, status: Json) -> str | None:
    """Why the preflight failed, "" while it has not ended, or None if it passed or is absent."""
    if not any(each["name"] == names.PREFLIGHT for each in spec.get("initContainers", ())):
        return None
    for each in status.get("initContainerStatuses", ()):
        if each["name"] == names.PREFLIGHT:
            # The kubelet retries a failed init container, which must not hide the failure.
            last = each.get("lastState", {})
            is_rerun = last.get("terminated", {}).get("reason") == "RestartingAllContainers"
            words = _exit(each, each.get("state", {})) or _exit(each, {} if is_rerun else last)
            if status.get("phase") in ("Running", "Succeeded"):
                return None
            if words or "terminated" in each.get("state", {}):
                return words.partition(": ")[2][-LONGEST_TROUBLE:] or None
    return ""


def containers(status: Json) -> list[Json]:
    return [*status.get("initContainerStatuses", ()), *status.get("containerStatuses", ())]


def was_never_ready(status: Json, conditions: Json) -> bool:
    """The kubelet sets Ready to False before it starts a container, and then leaves the time."""
    if status.get("phase", "Pending") == "Pending":
        return True
    since = conditions.get("Ready", {}).get("lastTransitionTime")
    states = [each.get("state", {}) for each in status.get("containerStatuses", ())]
    started = [state["running"].get("startedAt") or "" for state in states if "running" in state]
    return bool(since and started) and since <= max(started)


def has_begun(status: Json) -> bool:
    states = (each.get("state", {}) for each in containers(status))
    started = (state.keys() - {"waiting"} for state in states)
    return status.get("phase", "Pending") != "Pending" or any(started)
