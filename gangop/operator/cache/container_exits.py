"""Reads how a pod's containers have ended. A pod's phase says nothing until all of them have."""

from collections.abc import Iterator
from datetime import datetime

from gangop.api.schema import Json
from gangop.operator.cache import pod_status
from gangop.planning.model.records import Exit

LONGEST_WORDS = 2048  # As much of a log as the kubelet passes on.


def read(spec: Json, status: Json) -> tuple[Exit, ...]:
    """Each container's latest exit, the earliest first."""
    found = [*_of_init_containers(spec, status), *_of_containers(spec, status)]
    return tuple(sorted(found, key=lambda each: (each.at is None, each.at)))


def unfinished(spec: Json, status: Json) -> dict[str, bool]:
    """The containers that have not ended for good, each with whether it is ready."""
    ended = {each.container for each in _of_containers(spec, status) if each.is_final}
    ready = {each["name"] for each in status.get("containerStatuses", ()) if each.get("ready")}
    return {c["name"]: c["name"] in ready for c in spec["containers"] if c["name"] not in ended}


def _of_containers(spec: Json, status: Json) -> Iterator[Exit]:
    for each in status.get("containerStatuses", ()):
        if ended := _current(each):
            is_final = not _is_restarted(spec, each["name"], ended.get("exitCode", 0))
            yield _exit(each, ended)._replace(is_current=True, is_final=is_final)
        elif ended := _earlier(each):
            yield _exit(each, ended)


def _of_init_containers(spec: Json, status: Json) -> Iterator[Exit]:
    """They count until they have passed. A sidecar has not failed when the kubelet stops it."""
    for each in status.get("initContainerStatuses", ()):
        is_sidecar = _container(spec, each["name"]).get("restartPolicy") == "Always"
        ended = (None if is_sidecar else _current(each)) or {}
        if ended.get("exitCode"):
            yield _exit(each, ended)._replace(is_current=True)
        elif not ended and (earlier := _earlier(each) or {}).get("exitCode"):
            yield _exit(each, earlier)


def _current(container: Json) -> Json | None:
    ended: Json | None = container.get("state", {}).get("terminated")
    return ended


def _earlier(container: Json) -> Json | None:
    ended: Json = container.get("lastState", {}).get("terminated", {})
    # The kubelet has stopped such a container for the sake of another.
    return None if ended.get("reason") == "RestartingAllContainers" else ended


def _exit(container: Json, ended: Json) -> Exit:
    moment = ended.get("finishedAt")
    return Exit(
        container=container["name"],
        code=ended.get("exitCode", 0),
        at=datetime.fromisoformat(moment) if moment else None,
        words=ended.get("message", "").strip()[-LONGEST_WORDS:],
        summary=pod_status.summary(container, {"terminated": ended}),
    )


def _container(spec: Json, name: str) -> Json:
    containers = (*spec["containers"], *spec.get("initContainers", ()))
    return next((each for each in containers if each["name"] == name), {})


def _is_restarted(spec: Json, name: str, code: int) -> bool:
    """Whether the kubelet starts the container again. Its own rules and policy go first."""
    container = _container(spec, name)
    for rule in container.get("restartPolicyRules", ()):
        codes = rule.get("exitCodes", {})
        if (code in codes.get("values", ())) == (codes.get("operator") == "In"):
            return True
    policy = container.get("restartPolicy") or spec.get("restartPolicy", "Always")
    return bool(policy == "Always" or (policy == "OnFailure" and code))
