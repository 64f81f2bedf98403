"""Adds to a pod what its devices need: claims, a share of a GPU, and the preflight container."""

import re
from collections.abc import Callable
from decimal import Decimal
from fractions import Fraction

from gangop.api import names
from gangop.api.reservation import GpuShare
from gangop.api.schema import DNS_LABEL, Json
from gangop.api.topology import BUILT_IN_LEVELS
from gangop.placement.needs import REQUIRED
from gangop.planning.devices import device_templates, initial_members
from gangop.planning.gpu_sharing import holders
from gangop.planning.model import owned
from gangop.planning.model.share_requests import AssignedShare
from gangop.planning.model.snapshot import Config
from gangop.planning.model.workload import Clique, Gang
from gangop.planning.scheduling import node_affinity
from gangop.planning.spec import barriers, domain_scopes, sharing

_LISTS = ("initContainers", "containers")


def with_claims(spec: Json, meta: Json, gang: Gang, clique: Clique, index: int) -> Json:
    owner, devices = gang.owner, clique.devices
    named = (devices.containers or [spec["containers"][0].get("name")]) if devices else []

    def uses_gpus(container: Json) -> bool:
        return container.get("name") in named or domain_scopes.asks_for_gpus(container)

    if clique.device_template:
        source = {"resourceClaimTemplateName": clique.device_template}
        spec = _with_claim(spec, names.DEVICES_CLAIM, source, lambda c: c.get("name") in named)
    if clique.domain:
        source = {"resourceClaimTemplateName": clique.domain}
        spec = _with_claim(spec, "mnnvl-claim", source, uses_gpus)
        meta["labels"][names.COMPUTE_DOMAIN] = mark = owned.digest(clique.domain)
        spec = spec if gang.is_fitted else _on_one_fabric(spec, mark)
    template, replica = gang.owner.spec.template, gang.spec.set_replica
    for share in sharing.of_pod(owner.name, template, replica, clique.spec, index):
        plain = len(share.claim) <= 63 and re.fullmatch(DNS_LABEL, share.claim)
        name = share.claim if plain else f"shared-{owned.digest(share.claim)}"
        spec = _with_claim(spec, name, {"resourceClaimName": share.claim}, lambda c: True)
    if gang.owner.spec.binds_together and initial_members.is_initial_member(gang, clique, index):
        source = {"resourceClaimTemplateName": device_templates.barrier_name(owner)}
        spec = _with_claim(spec, names.VIRTUAL_CLAIM, source, lambda c: False)
    return spec


def _with_claim(spec: Json, name: str, source: Json, gets: Callable[[Json], bool]) -> Json:
    """Adds a resource claim to the pod, and to each container for which `gets` is true."""

    def given(container: Json) -> Json:
        resources = container.get("resources") or {}
        claims = (resources.get("claims") or []) if isinstance(resources, dict) else None
        if not (gets(container) and isinstance(claims, list)):  # The server rejects a wrong type.
            return container
        return container | {"resources": resources | {"claims": [*claims, {"name": name}]}}

    changed = {key: list(map(given, spec[key])) for key in _LISTS if spec.get(key)}
    claims = [*(spec.get("resourceClaims") or ()), {"name": name, **source}]
    return spec | changed | {"resourceClaims": claims}


def _on_one_fabric(spec: Json, mark: str) -> Json:
    """Where gangop does not choose the nodes, affinity keeps a domain's pods on one fabric."""
    selector = {"matchLabels": {names.COMPUTE_DOMAIN: mark}}
    term = {"labelSelector": selector, "topologyKey": BUILT_IN_LEVELS["nvlink"]}
    affinity = barriers.part(spec, "affinity")
    of_pods = barriers.part(affinity, "podAffinity")
    terms = of_pods.get(REQUIRED)
    required = {REQUIRED: [*(terms if isinstance(terms, list) else ()), term]}
    return spec | {"affinity": affinity | {"podAffinity": of_pods | required}}


def with_preflight(spec: Json, preflight: Json) -> Json:
    """Adds the preflight, with the workload's claims and, unless it has its own, resources."""
    containers = spec["containers"]
    model = next((c for c in containers if domain_scopes.asks_for_gpus(c)), containers[0])
    resources = barriers.part(preflight, "resources") or barriers.part(model, "resources")
    claimed = (claim.get("name") for claim in spec.get("resourceClaims") or ())
    claims = [{"name": name} for name in claimed if name != names.VIRTUAL_CLAIM]
    container = preflight | {"name": names.PREFLIGHT, "resources": resources | {"claims": claims}}
    return spec | {"initContainers": [container, *(spec.get("initContainers") or ())]}


def with_share(
    spec: Json, meta: Json, share: GpuShare, assigned: AssignedShare | None, config: Config
) -> Json:
    """Gives a fractional pod its holder's tolerations, and its GPU's claim and node."""
    written = spec.get("tolerations") or []
    if (added := holders.tolerations(config.holders)) and isinstance(written, list):
        spec = spec | {"tolerations": written + added}
    if not (assigned and (gpu := assigned.reservation.spec.gpu)):
        return spec
    reservation = assigned.reservation
    meta["annotations"][names.RESERVATION] = f"{reservation.name}/{reservation.uid}"
    named = share.containers or [spec["containers"][0].get("name")]
    source = {"resourceClaimName": gpu.claim}
    spec = _with_claim(spec, names.SHARE_CLAIM, source, lambda c: c.get("name") in named)
    return node_affinity.pinned(spec, gpu.node)


def share_environment(assigned: AssignedShare | None) -> dict[str, str | int | None]:
    if not (assigned and (gpu := assigned.reservation.spec.gpu)):
        return {}
    part = Fraction(assigned.share.fraction)
    return {
        names.RESERVATION_VARIABLE: f"{assigned.reservation.name}/{assigned.reservation.uid}",
        "GANGOP_GPU_FRACTION": f"{Decimal(repr(float(part))):f}".removesuffix(".0"),
        "GANGOP_GPU_MEMORY_BYTES": int(part * gpu.memory) if gpu.memory else None,
    }
