"""Fields that the schema takes but this release does not act on. None is silently ignored."""

from collections.abc import Iterator, Mapping

from gangop.api.podcliqueset import DEFAULT_TERMINATION_DELAY, PodCliqueSetSpec
from gangop.api.units import parse_duration

_MNNVL_ANNOTATIONS = ("gangop.io/mnnvl-group", "grove.io/mnnvl-group")
_REMOVE = "remove it"
_RECREATE = "create the set again without it"


def _refusal(path: str, remedy: str) -> str:
    return f"{path} is not supported by this release of gangop: {remedy}."


def unsupported_annotations(path: str, annotations: Mapping[str, str] | None) -> Iterator[str]:
    for key in _MNNVL_ANNOTATIONS:
        if (annotations or {}).get(key, "none") != "none":
            yield _refusal(f"{path}[{key}]", "remove it, and claim a ComputeDomain of your own")


def unsupported_fields(spec: PodCliqueSetSpec) -> Iterator[str]:
    template, root = spec.template, "spec.template"
    delay = parse_duration(template.termination_delay)
    ordered = template.clique_startup_type != "CliqueStartupTypeAnyOrder"
    used: list[tuple[str, object, str]] = [
        (f"{root}.cliqueStartupType", ordered, _RECREATE),
        (f"{root}.terminationDelay", delay != parse_duration(DEFAULT_TERMINATION_DELAY), _REMOVE),
        (f"{root}.resourceClaimTemplates", template.resource_claim_templates, _RECREATE),
        (f"{root}.resourceSharing", template.resource_sharing, _RECREATE),
    ]
    for position, clique in enumerate(template.cliques):
        path = f"{root}.cliques[{position}]"
        used += [
            (f"{path}.resourceSharing", clique.resource_sharing, _RECREATE),
            (f"{path}.spec.startsAfter", clique.spec.starts_after, _RECREATE),
            (f"{path}.spec.autoScalingConfig", clique.spec.auto_scaling_config, _REMOVE),
        ]
        yield from unsupported_annotations(f"{path}.annotations", clique.annotations)
    for position, group in enumerate(template.groups):
        path = f"{root}.podCliqueScalingGroups[{position}]"
        used += [
            (f"{path}.scaleConfig", group.scale_config, _REMOVE),
            (f"{path}.resourceSharing", group.resource_sharing, _RECREATE),
        ]
        yield from unsupported_annotations(f"{path}.annotations", group.annotations)
    yield from (_refusal(path, remedy) for path, value, remedy in used if value)
