"""What a ResourceClaim asks for."""

from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

from gangop.api.names import VIRTUAL_DRIVER
from gangop.api.schema import Json
from gangop.api.units import stored_quantity
from gangop.placement.selectors import Toleration

Amounts = tuple[tuple[str, Fraction], ...]

_KNOWN_FIELDS = frozenset(
    ("name", "deviceClassName", "selectors", "allocationMode", "count", "adminAccess")
) | {"tolerations", "capacity"}


class Constraint(NamedTuple):
    position: int
    """Its place among the constraints of its claim."""
    attribute: str
    distinct: bool = False


class DeviceNeed(NamedTuple):
    """One request of a claim."""

    device_class: str
    selectors: tuple[str, ...]
    number: int
    takes_all: bool = False
    admin: bool = False
    tolerations: tuple[Toleration, ...] = ()
    capacity: Amounts = ()
    constraints: tuple[Constraint, ...] = ()
    fallbacks: tuple["DeviceNeed", ...] = ()
    """The later entries of `firstAvailable`."""
    claim: int = 0
    """The place of its claim among those of the pod."""
    shared: str | None = None
    """The UID of its claim, if that is a named one, which counts once however many pods have it."""

    @property
    def alternatives(self) -> tuple["DeviceNeed", ...]:
        return self, *self.fallbacks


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

    def spelled_out(self) -> tuple[DeviceNeed, ...]:
        """The requests of the claim itself: one for each GPU, and one for its NICs."""
        same = (Constraint(-1, self.shared),) if self.shared else ()
        needs = []
        for index in range(self.gpus.number):
            pair = (Constraint(index, self.aligned),) if self.aligned else ()
            needs.append(self.gpus._replace(number=1, constraints=same + pair))
            if self.nics:
                needs.append(self.nics._replace(number=self.nics_per_gpu, constraints=pair))
        return tuple(needs)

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
    """The requests of a claim, and whether it also has fields of a later Kubernetes."""
    devices = claim_spec.get("devices") or {}
    requests = [
        (each["name"], each.get("firstAvailable") or [each.get("exactly") or {}])
        for each in devices.get("requests") or ()
    ]
    constraints = devices.get("constraints") or ()
    unknown = not all(map(_attribute, constraints)) or any(
        "deviceClassName" not in raw or raw.keys() - _KNOWN_FIELDS
        for _, alternatives in requests
        for raw in alternatives
    )
    found = []
    for name, alternatives in requests:
        # There is always one more of gangop's virtual devices.
        if all(raw.get("deviceClassName") not in (None, VIRTUAL_DRIVER) for raw in alternatives):
            # An unknown field may be what gives a constraint its attribute.
            first, *later = (
                _need(name, raw, () if unknown else constraints) for raw in alternatives
            )
            found.append(first._replace(fallbacks=tuple(later)))
    return tuple(found), unknown


def _attribute(constraint: Json) -> str:
    return str(constraint.get("matchAttribute") or constraint.get("distinctAttribute") or "")


def _need(request: str, raw: Json, constraints: Sequence[Json]) -> DeviceNeed:
    own_names = {request, f"{request}/{raw.get('name')}"}
    return DeviceNeed(
        raw["deviceClassName"],
        cel_selectors(raw),
        raw.get("count") or 1,
        takes_all=raw.get("allocationMode") == "All",
        admin=bool(raw.get("adminAccess")),
        tolerations=tuple(map(Toleration.read, raw.get("tolerations") or ())),
        capacity=amounts((raw.get("capacity") or {}).get("requests")),
        constraints=tuple(
            Constraint(position, _attribute(each), "distinctAttribute" in each)
            for position, each in enumerate(constraints)
            if own_names.intersection(each.get("requests") or own_names)
        ),
    )


def amounts(raw: Json | None) -> Amounts:
    return tuple((name, stored_quantity(str(text))) for name, text in sorted((raw or {}).items()))


def cel_selectors(holder: Json) -> tuple[str, ...]:
    entries = holder.get("selectors") or ()
    return tuple(each["cel"]["expression"] for each in entries if "cel" in each)
