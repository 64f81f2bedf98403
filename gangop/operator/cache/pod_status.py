"""Reads what the scheduler and the kubelet say of a pod."""

import sys
from datetime import datetime

from gangop.api import names
from gangop.api.schema import Json

LONGEST_TROUBLE = 600
_ORDINARY_WAITS = ("ContainerCreating", "PodInitializing")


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
        if words := _exit(container, state):
            return words
    return next(filter(None, (_exit(c, c.get("lastState", {})) for c in seen)), "")


def _exit(container: Json, state: Json) -> str:
    ended = state.get("terminated", {})
    if not ended.get("exitCode"):
        return ""
    reason = "" if ended.get("reason") == "Error" else ended.get("reason")
    details = filter(None, (f"exit code {ended['exitCode']}", reason, ended.get("message")))
    return f"container {container['name']}: {', '.join(details).strip()}"


def exit_code(status: Json) -> int | None:
    states = (each.get(key, {}) for key in ("state", "lastState") for each in containers(status))
    codes = (state.get("terminated", {}).get("exitCode") for state in states)
    return next(filter(None, codes), None)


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
            words = _exit(each, each.get("state", {})) or _exit(each, each.get("lastState", {}))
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
