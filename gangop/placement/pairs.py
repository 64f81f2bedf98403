"""GPUs that each need their NICs on the same value of an attribute, such as the PCIe root."""

from collections.abc import Iterable, Mapping, Sequence

from gangop.placement.device_needs import Pairing
from gangop.placement.devices import Device, DeviceId


def take(pairing: Pairing, gpus: Sequence[Device], nics: Sequence[Device]) -> list[DeviceId] | None:
    """One pod's devices, first fit as the scheduler takes them. None if there are too few."""
    for island in _by_value(gpus, pairing.shared).values():
        free, taken, found = _by_value(nics, pairing.aligned), list[DeviceId](), 0
        for gpu in island:
            own = free.get(gpu.value(pairing.aligned) if pairing.aligned else "", [])
            if len(own) >= pairing.nics_per_gpu:
                taken += [gpu.id, *(own.pop(0).id for _ in range(pairing.nics_per_gpu))]
                found += 1
                if found == pairing.gpus.number:
                    return taken
    return None


def _by_value(devices: Iterable[Device], attribute: str | None) -> Mapping[object, list[Device]]:
    """Groups devices by their value of an attribute, and leaves out those that lack it."""
    groups: dict[object, list[Device]] = {}
    for device in devices:
        if (value := device.value(attribute) if attribute else "") is not None:
            groups.setdefault(value, []).append(device)
    return groups


def mismatch(pairing: Pairing, gpus: Sequence[Device], nics: Sequence[Device]) -> str | None:
    """Why enough devices still do not make up a pod."""
    if len(gpus) < pairing.gpus.number or len(nics) < pairing.gpus.number * pairing.nics_per_gpu:
        return None
    compared = ("GPUs", gpus, pairing.shared), ("GPUs", gpus, pairing.aligned)
    for kind, devices, attribute in (*compared, ("NICs", nics, pairing.aligned)):
        if attribute and not _by_value(devices, attribute):
            return f"whose {kind} lack the attribute {attribute}"
    if take(pairing._replace(aligned=None), gpus, nics) is None:
        return f"with too few GPUs that match on {pairing.shared}"
    if take(pairing, gpus, nics) is None:
        return f"with too few GPUs and NICs that match on {pairing.aligned}"
    return None
