"""All that can be found wrong with one document, with no cluster."""

import functools
import re
import unicodedata
from collections.abc import Iterator

from gangop.api import crds, names
from gangop.api.schema import DNS_LABEL, Json
from gangop.manifests import builtin, claims
from gangop.manifests.documents import Document, Finding, Path, dig, entries, has_errors, path_of
from gangop.manifests.structure import Flaw, flaws
from gangop.planning.spec.parsed_spec import read_spec
from gangop.planning.spec.problems import Problem

_WRITTEN_BY_USERS = {kind.name: kind for kind in (crds.SET, crds.TOPOLOGY)}
# The other kinds that bear on a plan.
CONTEXT = {
    ("v1", "Node"),
    ("resource.k8s.io/v1", "DeviceClass"),
    ("resource.k8s.io/v1", "ResourceSlice"),
    ("resource.k8s.io/v1", "ResourceClaimTemplate"),
    ("resource.nvidia.com/v1beta1", "ComputeDomain"),
}
CLIQUES: Path = ("spec", "template", "cliques")
_LABEL_VALUE = r"([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?"
_LABEL_KEY = rf"([a-z0-9]([-a-z0-9.]*[a-z0-9])?/)?(?=.){_LABEL_VALUE}"


def is_set(document: Document) -> bool:
    return (document.group, document.kind) == (names.GROUP, crds.SET.name)


def is_read(document: Document) -> bool:
    return document.group == names.GROUP or (document.body["apiVersion"], document.kind) in CONTEXT


@functools.cache
def crd_schema(kind: str) -> Json:
    version = crds.definition(_WRITTEN_BY_USERS[kind])["spec"]["versions"][0]
    schema: Json = version["schema"]["openAPIV3Schema"]
    metadata = builtin.schema_of("V1ObjectMeta") | {"required": ["name"], "may-grow": False}
    schema["properties"] |= {"metadata": metadata, "status": {}}
    schema["required"] = [*schema["required"], "metadata"]
    return schema


def validate(document: Document) -> list[Finding]:
    """Also fills in the defaults."""
    if not is_read(document):
        return list(_near_misses(document))
    findings = [
        document.finding("error" if flaw.certain else "warning", flaw.path, flaw.message)
        for flaw in _flaws(document)
    ]
    if is_set(document) and not has_errors(findings):
        annotations = document.body["metadata"].get("annotations")
        findings += (located(document, p) for p in read_spec(document.body["spec"], annotations)[1])
        findings += _surprises(document)
    return sorted(findings, key=lambda finding: finding.line or 0)


def _near_misses(document: Document) -> Iterator[Finding]:
    """An object with a typo in its kind or apiVersion would otherwise be skipped in silence."""
    letters = re.sub("[^a-z]", "", unicodedata.normalize("NFKC", document.kind).lower())
    for version, kind in (*CONTEXT, (names.API_VERSION, crds.SET.name)):
        if letters == kind.lower() and document.group != "grove.io":
            field = "apiVersion" if document.kind == kind else "kind"
            certain = field == "kind" or kind == crds.SET.name
            message = f"is not read: check knows only the {kind} of {version}."
            yield document.finding("error" if certain else "warning", (field,), message)


def located(document: Document, problem: Problem) -> Finding:
    """A finding shows its field before its message, so the message need not repeat it."""
    field = problem.field or ""
    message = problem.message.removeprefix(field).lstrip(": ")
    return document.finding("error", path_of(field), message)


def _flaws(document: Document) -> Iterator[Flaw]:
    body, kind = document.body, document.kind
    if document.group != names.GROUP:
        schema = builtin.COMPUTE_DOMAIN if kind == "ComputeDomain" else {}
        yield from flaws(body, schema or builtin.schema_of(f"V1{kind}"))
        if schema:
            meta = body.get("metadata", {})
            yield from flaws(meta, builtin.schema_of("V1ObjectMeta"), ("metadata",))
        if not document.name:
            yield Flaw(("metadata", "name"), "is required: add it.")
    elif body["apiVersion"] != names.API_VERSION:
        yield Flaw(("apiVersion",), f"must be {names.API_VERSION}.")
    elif kind in _WRITTEN_BY_USERS:
        yield from flaws(body, crd_schema(kind))
        yield from _labels(dig(body, "metadata", "labels"), ("metadata", "labels"))
        if not re.fullmatch(DNS_LABEL, document.namespace("default")):
            yield Flaw(("metadata", "namespace"), "may have only a-z, 0-9 and inner hyphens.")
        yield from _embedded(body)
    elif any(kind == each.name for each in crds.KINDS):
        yield Flaw(("kind",), f"Only gangop writes a {kind}. Leave it out.", certain=False)
    else:
        yield Flaw(("kind",), f"must be {' or '.join(_WRITTEN_BY_USERS)}.")


def _embedded(body: Json) -> Iterator[Flaw]:
    """The CRD lets these through, so a mistake would show only once pods are made."""
    template = dig(body, "spec", "template")
    for index, clique in entries(template, "cliques"):
        yield from _labels(clique.get("labels"), (*CLIQUES, index, "labels"))
        if isinstance(pod := dig(clique, "spec", "podSpec"), dict):
            path = (*CLIQUES, index, "spec", "podSpec")
            yield from flaws(pod, builtin.schema_of("V1PodSpec"), path)
        for position, claim in entries(clique, "volumeClaimTemplates"):
            path = (*CLIQUES, index, "volumeClaimTemplates", position)
            yield from _labels(dig(claim, "metadata", "labels"), (*path, "metadata", "labels"))
            if isinstance(spec := claim.get("spec"), dict):
                schema = builtin.schema_of("V1PersistentVolumeClaimSpec")
                yield from flaws(spec, schema, (*path, "spec"))
    if isinstance(preflight := dig(template, "preflight"), dict):
        container: Json = builtin.schema_of("V1Container") | {"required": []}
        yield from flaws(preflight, container, ("spec", "template", "preflight"))
    for index, claim in entries(template, "resourceClaimTemplates"):
        if isinstance(spec := claim.get("templateSpec"), dict):
            path = ("spec", "template", "resourceClaimTemplates", index, "templateSpec")
            yield from flaws(spec, builtin.schema_of("V1ResourceClaimTemplateSpec"), path)


def _labels(labels: object, path: Path) -> Iterator[Flaw]:
    for key, value in labels.items() if isinstance(labels, dict) else ():
        valid = not isinstance(value, str) or re.fullmatch(_LABEL_VALUE, value)
        if not (valid and re.fullmatch(_LABEL_KEY, key)):
            message = "is not a valid label: use up to 63 letters, digits and inner -_."
            yield Flaw((*path, key), message)


def _surprises(document: Document) -> Iterator[Finding]:
    """Valid, and yet seldom meant."""
    spec = document.body["spec"]
    preflight = spec["template"].get("preflight")
    if not spec["replicas"]:
        message = "is 0, which is also the default, so the set makes no pods."
        yield document.finding("warning", ("spec", "replicas"), message)
    for index, clique in entries(spec, "template", "cliques"):
        used = claims.mounted(clique["spec"]["podSpec"]) | claims.mounted(preflight)
        for position, claim in entries(clique, "volumeClaimTemplates"):
            if claim["metadata"]["name"] not in used:
                path = (*CLIQUES, index, "volumeClaimTemplates", position, "metadata", "name")
                message = "is in no container's volumeMounts, so its claims would stay empty."
                yield document.finding("warning", path, message)
    if spec["template"]["cliqueStartupType"] != "CliqueStartupTypeExplicit":
        for index, clique in entries(spec, "template", "cliques"):
            if clique["spec"].get("startsAfter"):
                message = "is ignored: set cliqueStartupType to CliqueStartupTypeExplicit."
                yield document.finding("warning", (*CLIQUES, index, "spec", "startsAfter"), message)
