"""Reads the mode of NVIDIA's driver from the objects that it installs and generates."""

import re

from gangop.api.schema import Json
from gangop.operator.cache.parsing import stored_fields
from gangop.planning.model import records
from gangop.planning.model.driver_mode import Controller, Daemon, DriverMode

RECORD = "gangop-driver"
"""The ConfigMap in which gangop remembers the mode."""

DOMAIN_LABEL = "resource.nvidia.com/computeDomain"
_DAEMON_ACCOUNT = "compute-domain-daemon-service-account"
# As the driver's Helm chart names it, and as the GPU Operator does.
_DAEMON_ROLES = ("compute-domain-daemon-role", "compute-domain-daemon")
_GATE = "IMEXDaemonsWithDNSNames"
_OFF = ("0", "f", "false")
# Set on the controller from v25.8 on, so it dates an image whose tag does not.
_NEWER_VARIABLE = "LOG_VERBOSITY_CD_DAEMON"
_VERSION = re.compile(r"v?(\d{1,4})\.(\d{1,4})\.\d")


@records.record
class Binding(records.Stored):
    homes: frozenset[str]
    """The namespaces in which it gives the daemons' role to their ServiceAccount."""


@records.record
class Deployment(records.Stored):
    controller: Controller


@records.record
class Record(records.Stored):
    mode: DriverMode


def homes(raw: Json) -> frozenset[str]:
    """The driver's namespaces, by a ClusterRoleBinding, which no tenant can write."""
    if raw["roleRef"]["name"] not in _DAEMON_ROLES:
        return frozenset()
    accounts = (each for each in raw.get("subjects") or () if each["kind"] == "ServiceAccount")
    return frozenset(each["namespace"] for each in accounts if each["name"] == _DAEMON_ACCOUNT)


def binding(raw: Json, _: object) -> Binding:
    return Binding(**stored_fields(raw), homes=homes(raw))


def is_controller(raw: Json) -> bool:
    return _controller_container(raw) is not None


def deployment(raw: Json, _: object) -> Deployment:
    meta, status, container = raw["metadata"], raw.get("status") or {}, _controller_container(raw)
    assert container
    generation = meta.get("generation", 1)
    unseen = generation > 1 and status.get("observedGeneration", 0) < generation
    controller = Controller(
        _controller_blocks(container, meta.get("labels", {})),
        scaled_up=raw["spec"].get("replicas", 1) > 0,
        rolling=unseen or status.get("updatedReplicas", 0) < status.get("replicas", 0),
    )
    return Deployment(**stored_fields(raw), controller=controller)


def daemon(raw: Json) -> Daemon | None:
    """A daemon lists every gate, so one with no list is of v25.3."""
    uid = raw["metadata"].get("labels", {}).get(DOMAIN_LABEL)
    if not uid or raw["spec"].get("serviceAccountName") != _DAEMON_ACCOUNT:
        return None
    if container := _running("compute-domain-daemon", raw["spec"]):
        gates = _variables(container).get("FEATURE_GATES")
        return Daemon(uid, gates is None or _turns_off(gates) is True)
    return None


def record(raw: Json, _: object) -> Record:
    blocks = {"Blocking": True, "NonBlocking": False}.get((raw.get("data") or {}).get("mode", ""))
    mode = DriverMode() if blocks is None else DriverMode(blocks, "Remembered")
    return Record(**stored_fields(raw), mode=mode)


def _controller_container(raw: Json) -> Json | None:
    return _running("compute-domain-controller", raw["spec"]["template"]["spec"])


def _running(program: str, pod_spec: Json) -> Json | None:
    commands = ((each, each.get("command") or [""]) for each in pod_spec.get("containers", ()))
    return next((each for each, words in commands if words[0].split("/")[-1] == program), None)


def _variables(container: Json) -> dict[str, str | None]:
    """None stands for a value that is kept elsewhere."""
    listed = container.get("env") or ()
    return {each["name"]: None if "valueFrom" in each else each.get("value", "") for each in listed}


def _controller_blocks(container: Json, labels: Json) -> bool | None:
    """The controller lists only the gates that were changed, so its release gives the default."""
    variables = _variables(container)
    tag = container.get("image", "").partition("@")[0].split("/")[-1].partition(":")[2]
    found = _VERSION.match(tag) or _VERSION.match(labels.get("app.kubernetes.io/version", ""))
    release = (int(found[1]), int(found[2])) if found else (0, 0)
    if release == (25, 3):
        return True
    flags = " ".join([*container["command"], *(container.get("args") or ())])
    gates = variables.get("FEATURE_GATES", None if container.get("envFrom") else "")
    if gates is None or "$(" in gates or "-feature-gates" in flags:
        return None
    if (off := _turns_off(gates)) is not None:
        return off
    # The numbers began again at v0.4, after v25.12.
    is_newer = release >= (25, 8) or (0, 4) <= release < (1, 0) or _NEWER_VARIABLE in variables
    return False if is_newer else None


def _turns_off(gates: str) -> bool | None:
    """Whether the list turns DNS names off, or None if it does not say."""
    pairs = (each.partition("=") for each in gates.split(","))
    values = {name.strip(): value.strip().lower() for name, _, value in pairs}
    if _GATE in values:
        return values[_GATE] in _OFF
    return True if values.get("AllBeta") in _OFF else None
