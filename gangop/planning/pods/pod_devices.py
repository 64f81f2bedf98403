"""Adds to a pod the claims that gangop makes for it, and the steps that come before its start."""

import re
from collections.abc import Callable

from gangop.api import names
from gangop.api.schema import DNS_LABEL, Json
from gangop.api.topology import BUILT_IN_LEVELS
from gangop.placement.needs import REQUIRED
from gangop.planning.devices import device_templates, initial_members
from gangop.planning.model import owned
from gangop.planning.model.workload import Clique, Gang
from gangop.planning.spec import barriers, domain_scopes, sharing

_LISTS = ("initContainers", "containers")


def with_claims(spec: Json, meta: Json, gang: Gang, clique: Clique, index: int) -> Json:
    owner, devices = gang.owner, clique.devices
    named = (devices.containers or [spec["containers"][0].get("name")]) if devices else []
    if clique.device_template:
        source = {"resourceClaimTemplateName": clique.device_template}
        spec = claiming(spec, names.DEVICES_CLAIM, source, lambda c: c.get("name") in named)
    if clique.domain:
        source = {"resourceClaimTemplateName": clique.domain}
        spec = claiming(
            spec,
            "mnnvl-claim",
            source,
            lambda c: c.get("name") in named or domain_scopes.asks_for_gpus(c),
        )
        meta["labels"][names.COMPUTE_DOMAIN] = mark = owned.digest(clique.domain)
        spec = spec if gang.is_fitted else _beside(spec, mark)
    template, replica = gang.owner.spec.template, gang.spec.set_replica
    for share in sharing.of_pod(owner.name, template, replica, clique.spec, index):
        plain = len(share.claim) <= 63 and re.fullmatch(DNS_LABEL, share.claim)
        name = share.claim if plain else f"shared-{owned.digest(share.claim)}"
        spec = claiming(spec, name, {"resourceClaimName": share.claim}, lambda c: True)
    if gang.owner.spec.binds_together and initial_members.is_initial_member(gang, clique, index):
        source = {"resourceClaimTemplateName": device_templates.barrier_name(owner)}
        spec = claiming(spec, names.VIRTUAL_CLAIM, source, lambda c: False)
    return spec


def claiming(spec: Json, name: str, source: Json, gets: Callable[[Json], bool]) -> Json:
    def given(container: Json) -> Json:
        resources = container.get("resources") or {}
        claims = (resources.get("claims") or []) if isinstance(resources, dict) else None
        if not (gets(container) and isinstance(claims, list)):  # The server names a wrong type.
            return container
        return container | {"resources": resources | {"claims": [*claims, {"name": name}]}}

    changed = {key: list(map(given, spec[key])) for key in _LISTS if spec.get(key)}
    return (
        spec
        | changed
        | {"resourceClaims": [*(spec.get("resourceClaims") or ()), {"name": name, **source}]}
    )


def _beside(spec: Json, mark: str) -> Json:
    """Where gangop does not choose the nodes, affinity keeps a domain's pods on one fabric."""
    term = {
        "labelSelector": {"matchLabels": {names.COMPUTE_DOMAIN: mark}},
        "topologyKey": BUILT_IN_LEVELS["nvlink"],
    }
    affinity = barriers.part(spec, "affinity")
    of_pods = barriers.part(affinity, "podAffinity")
    terms = of_pods.get(REQUIRED)
    required = {REQUIRED: [*(terms if isinstance(terms, list) else ()), term]}
    return spec | {"affinity": affinity | {"podAffinity": of_pods | required}}


def with_preflight(spec: Json, preflight: Json) -> Json:
    """It gets the workload's devices, unless it names resources of its own."""
    containers = spec["containers"]
    model = next((c for c in containers if domain_scopes.asks_for_gpus(c)), containers[0])
    resources = barriers.part(preflight, "resources") or barriers.part(model, "resources")
    claims = [
        {"name": claim.get("name")}
        for claim in spec.get("resourceClaims") or ()
        if claim.get("name") != names.VIRTUAL_CLAIM
    ]
    container = {"terminationMessagePolicy": "FallbackToLogsOnError"} | preflight
    container |= {"name": names.PREFLIGHT, "resources": resources | {"claims": claims}}
    return spec | {"initContainers": [container, *(spec.get("initContainers") or ())]}
