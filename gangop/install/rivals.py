"""Finds an operator that would go on leading beside the installed one."""

from datetime import UTC, datetime, timedelta

from gangop.kube import resources
from gangop.kube.client import Client
from gangop.operator.home import FALLBACKS

# The Lease is written by another machine's clock.
SKEW_SECONDS = 15


async def objection(client: Client, namespace: str) -> str | None:
    """One that has its Lease in the install's own namespace shares it, and is no rival."""
    for other in (each for each in FALLBACKS if each != namespace):
        spec = (await client.get(resources.LEASES, other, "gangop") or {}).get("spec", {})
        holder, renewed = spec.get("holderIdentity"), spec.get("renewTime")
        if not (holder and renewed):
            continue
        seconds = spec.get("leaseDurationSeconds", 0) + SKEW_SECONDS
        if datetime.now(UTC) - datetime.fromisoformat(renewed) <= timedelta(seconds=seconds):
            return (
                f"The operator {holder} holds the Lease {other}/gangop, and would lead beside one "
                f"in {namespace}. Stop that `gangop run`, and try again. If it was killed, its "
                f"Lease runs out within {seconds}s."
            )
    return None
