"""What a ResourceClaim asks for."""

from typing import NamedTuple

from gangop.api.names import VIRTUAL_DRIVER
from gangop.api.schema import Json


class DeviceNeed(NamedTuple):
    device_class: str
    selectors: tuple[str, ...]
    number: int


class Pairing(NamedTuple):
    gpus: DeviceNeed
    nics: DeviceNeed | None
    aligned: str | None
    """The attribute on which a GPU and its NICs match."""
    shared: str | None
    """The attribute on which all the GPUs match."""
    soft: bool = False
    """Whether the alignment may be given up."""
    liked: str | None = None
    """The attribute of an alignment that was given up, for which nodes are still preferred."""

    @property
    def nics_per_gpu(self) -> int:
        return self.nics.number // self.gpus.number if self.nics else 0

    @property
    def needs(self) -> tuple[DeviceNeed, ...]:
        return (self.gpus, self.nics) if self.nics else (self.gpus,)

    @classmethod
    def read(cls, devices: Json) -> "Pairing":
        def need(raw: Json, number: int) -> DeviceNeed:
            return DeviceNeed(raw["deviceClassName"], tuple(raw.get("selectors", ())), number)

        gpu, nic = devices["gpu"], devices.get("nic", {})
        return cls(
            need(gpu, gpu["count"]),
            need(nic, gpu["count"] * nic["perGPU"]) if nic else None,
            nic["alignOn"] if nic.get("alignment") in ("Required", "Preferred") else None,
            gpu.get("sameAttribute"),
            nic.get("alignment") == "Preferred",
            nic["alignOn"] if nic.get("alignment") == "Tried" else None,
        )


def device_needs(claim_spec: Json) -> tuple[tuple[DeviceNeed, ...], bool]:
    """The plain requests of a claim, and whether it also has something that is not modelled."""
    devices = claim_spec.get("devices") or {}
    found, more = [], bool(devices.get("constraints"))
    for request in devices.get("requests") or ():
        exactly = request.get("exactly")
        if not exactly or exactly.get("adminAccess"):
            more = True
            continue
        if exactly["deviceClassName"] == VIRTUAL_DRIVER:  # There is always one more of these.
            continue
        more |= exactly.get("allocationMode") == "All" or "capacity" in exactly
        filters = cel_selectors(exactly)
        found.append(DeviceNeed(exactly["deviceClassName"], filters, exactly.get("count") or 1))
    return tuple(found), more


def cel_selectors(holder: Json) -> tuple[str, ...]:
    entries = holder.get("selectors") or ()
    return tuple(each["cel"]["expression"] for each in entries if "cel" in each)
