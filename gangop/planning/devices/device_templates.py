"""The ResourceClaimTemplates that gangop makes: for a clique's `devices`, and for its barrier."""

import json
from collections.abc import Iterator

from gangop.api import names
from gangop.api.devices import Devices, Gpus, Nics
from gangop.api.schema import Json
from gangop.planning.model import owned
from gangop.planning.model.records import CliqueSet

KIND = "ResourceClaimTemplate"
GPU, NIC = "gpu", "nic"
_HEAD = {"apiVersion": "resource.k8s.io/v1", "kind": KIND}


def effective(devices: Devices, relaxed: bool, is_queued: bool = False) -> Devices:
    """A preference is first tried as a requirement, as the scheduler would settle too soon.

    Kueue admits no request with alternatives, so under Kueue it is then dropped altogether.
    """
    if relaxed and devices.nic and devices.nic.alignment == "Preferred":
        nic = devices.nic.model_copy(update={"alignment": "None" if is_queued else "Tried"})
        return devices.model_copy(update={"nic": nic})
    return devices


def name_of(owner: CliqueSet, devices: Devices) -> str:
    return f"{owner.name}-devices-{owned.digest(_summary(devices))}"


def barrier_name(owner: CliqueSet) -> str:
    return f"{owner.name}-gang-ready"


def for_devices(owner: CliqueSet, devices: Devices) -> Json:
    spec = {"requests": list(_requests(devices)), "constraints": list(_constraints(devices))}
    body = owned.body(owner, None, _HEAD, name_of(owner, devices), {"spec": {"devices": spec}})
    body["metadata"]["annotations"][names.DEVICES] = json.dumps(_summary(devices))
    return body


def for_barrier(owner: CliqueSet) -> Json:
    requests = [{"name": "gang", "exactly": {"deviceClassName": names.VIRTUAL_DRIVER}}]
    spec = {"spec": {"devices": {"requests": requests}}}
    return owned.body(owner, None, _HEAD, barrier_name(owner), spec)


def _summary(devices: Devices) -> Json:
    parts = {GPU: devices.gpu, NIC: devices.nic}
    return {
        key: part.model_dump(mode="json", by_alias=True, exclude_none=True, warnings=False)
        for key, part in parts.items()
        if part
    }


def _wanted(kind: Gpus | Nics, count: int) -> Json:
    selectors = [{"cel": {"expression": expression}} for expression in kind.selectors or ()]
    return {"deviceClassName": kind.device_class_name, "count": count, "selectors": selectors}


def _alignment(devices: Devices) -> str:
    return devices.nic.alignment if devices.nic else "None"


def _requests(devices: Devices) -> Iterator[Json]:
    """One request for each GPU and its NICs, so that each pair can have its own PCIe root."""
    for index in range(devices.gpu.count):
        yield {"name": f"{GPU}-{index}", "exactly": _wanted(devices.gpu, 1)}
        if devices.nic:
            nics = _wanted(devices.nic, devices.nic.per_gpu)
            either = {"firstAvailable": [{"name": name, **nics} for name in ("aligned", "any")]}
            choice = either if _alignment(devices) == "Tried" else {"exactly": nics}
            yield {"name": f"{NIC}-{index}"} | choice


def _constraints(devices: Devices) -> Iterator[Json]:
    gpus = [f"{GPU}-{index}" for index in range(devices.gpu.count)]
    if devices.gpu.same_attribute:
        yield {"requests": gpus, "matchAttribute": devices.gpu.same_attribute}
    if devices.nic and _alignment(devices) != "None":
        choice = "/aligned" if _alignment(devices) == "Tried" else ""
        for index, gpu in enumerate(gpus):
            pair = [gpu, f"{NIC}-{index}{choice}"]
            yield {"requests": pair, "matchAttribute": devices.nic.align_on}
