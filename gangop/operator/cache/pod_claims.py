"""Reads which ResourceClaims a pod has."""

from gangop.api import names
from gangop.api.schema import Json
from gangop.planning.model import records


def fields(spec: Json, status: Json, tenancy: records.Tenancy | None) -> Json:
    claims, generated = spec.get("resourceClaims", ()), status.get("resourceClaimStatuses", ())
    templates = tuple(filter(None, (claim.get("resourceClaimTemplateName") for claim in claims)))
    extended = [status.get("extendedResourceClaimStatus") or {}] if tenancy else []
    named = (claim.get("resourceClaimName") for claim in (*claims, *generated, *extended))
    return {
        "claim_templates": templates,
        "awaits_claims": len(generated) < len(templates),
        "half_claimed": 0 < len(generated) < len(templates),
        "named_claims": tuple(
            filter(
                None,
                (c.get("resourceClaimName") for c in claims if c.get("name") != names.SHARE_CLAIM),
            )
        ),
        "claims": tuple(filter(None, named)),
        "holds_virtual_device": any(claim.get("name") == names.VIRTUAL_CLAIM for claim in claims),
    }
