"""What a fractional pod has beyond others: its GPU's claim and node, and its share."""

from decimal import Decimal
from fractions import Fraction

from gangop.api import names
from gangop.api.reservation import GpuShare
from gangop.api.schema import Json
from gangop.planning.gpu_sharing import holders
from gangop.planning.model.share_requests import AssignedShare
from gangop.planning.model.snapshot import Config
from gangop.planning.pods import pod_devices
from gangop.planning.scheduling import node_affinity


def with_share(
    spec: Json, meta: Json, share: GpuShare, assigned: AssignedShare | None, config: Config
) -> Json:
    written = spec.get("tolerations") or []
    if (added := holders.tolerations(config.holders)) and isinstance(written, list):
        spec = spec | {"tolerations": written + added}
    if not (assigned and (gpu := assigned.reservation.spec.gpu)):
        return spec
    meta["annotations"][names.RESERVATION] = (
        f"{assigned.reservation.name}/{assigned.reservation.uid}"
    )
    named = share.containers or [spec["containers"][0].get("name")]
    source = {"resourceClaimName": gpu.claim}
    spec = pod_devices.claiming(spec, names.SHARE_CLAIM, source, lambda c: c.get("name") in named)
    return node_affinity.pinned(spec, gpu.node)


def environment(assigned: AssignedShare | None) -> dict[str, str | int | None]:
    if not (assigned and (gpu := assigned.reservation.spec.gpu)):
        return {}
    part = Fraction(assigned.share.fraction)
    return {
        names.RESERVATION_VARIABLE: f"{assigned.reservation.name}/{assigned.reservation.uid}",
        "GANGOP_GPU_FRACTION": f"{Decimal(repr(float(part))):f}".removesuffix(".0"),
        "GANGOP_GPU_MEMORY_BYTES": int(part * gpu.memory) if gpu.memory else None,
    }
