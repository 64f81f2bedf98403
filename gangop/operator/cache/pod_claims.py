"""Reads which ResourceClaims a pod has."""

from gangop.api import names
from gangop.api.schema import Json
from gangop.planning.model.records import ClaimReference


def fields(spec: Json, status: Json) -> Json:
    claims, generated = spec.get("resourceClaims", ()), status.get("resourceClaimStatuses", ())
    made = {each["name"]: each.get("resourceClaimName") for each in generated}
    references = tuple(
        ClaimReference(
            each["name"],
            each.get("resourceClaimTemplateName"),
            each.get("resourceClaimName") or made.get(each["name"]),
        )
        for each in claims
    )
    templates = tuple(each.template for each in references if each.template)
    # The scheduler makes this claim for the extended resources that DRA serves.
    extended = status.get("extendedResourceClaimStatus") or {}
    named = (claim.get("resourceClaimName") for claim in (*claims, *generated, extended))
    return {
        "claim_references": references,
        "claim_templates": templates,
        "awaits_claims": len(generated) < len(templates),
        "half_claimed": 0 < len(generated) < len(templates),
        "named_claims": tuple(
            each.claim
            for each in references
            if each.claim and not each.template and each.name != names.SHARE_CLAIM
        ),
        "claims": tuple(filter(None, named)),
        "holds_virtual_device": any(each.name == names.VIRTUAL_CLAIM for each in references),
    }
