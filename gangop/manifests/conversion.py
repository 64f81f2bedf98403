"""Converts a whole input, as one document can depend on what another says."""

import copy
import dataclasses
from collections.abc import Iterator, Sequence

from gangop.api.schema import Json
from gangop.manifests import validation
from gangop.manifests.converting import (
    disaggregated,
    grove,
    hosts,
    jobset,
    kept_labels,
    leftovers,
    lws,
    pytorchjob,
    references,
    variables,
)
from gangop.manifests.converting.draft import Draft, Settings
from gangop.manifests.documents import Document, Finding, dig, entries, has_errors, path_of, walk

_CONVERTERS = {
    lws.GROUP: (lws.KIND, lws.convert),
    disaggregated.GROUP: (disaggregated.KIND, disaggregated.convert),
    jobset.GROUP: (jobset.KIND, jobset.convert),
    pytorchjob.GROUP: (pytorchjob.KIND, pytorchjob.convert),
}
_VARIABLES = {
    **dict.fromkeys(grove.GROUPS, variables.GROVE),
    **dict.fromkeys((lws.GROUP, disaggregated.GROUP), variables.LWS),
}
_CHILDREN = ("PodClique", "PodCliqueScalingGroup", "PodGang", disaggregated.SCALER)


def is_foreign(document: Document) -> bool:
    if document.group == pytorchjob.GROUP:  # Most of Kubeflow shares it.
        return document.kind.lower() == pytorchjob.KIND.lower()
    return document.group in (*grove.GROUPS, *_CONVERTERS)


def convert(
    documents: Sequence[Document], *, keep_env: bool, accept_new_names: bool
) -> tuple[list[Json], list[Finding]]:
    settings = Settings(keep_env, accept_new_names, dict(_most_replicas(documents)))
    drafts = [Draft(document, settings) for document in documents]
    from_grove = (each for each in documents if each.group in grove.GROUPS)
    topologies = [each.name for each in from_grove if each.kind in grove.TOPOLOGIES]
    kept = [draft for draft in drafts if _reshape(draft, topologies)]
    sets = [d for d in kept if is_foreign(d.source) and d.body["kind"] == "PodCliqueSet"]
    others = [draft for draft in kept if not is_foreign(draft.source)]

    pointers = references.References(sets)
    renamings = [each for draft in sets for each in draft.hosts]
    for draft in kept:
        pointers.rewrite(draft, is_set=draft in sets)
        hosts.rewrite(draft, draft.body, (), [*draft.hosts, *renamings])
    if any(_selects_by_part_of(draft.body) for draft in kept):
        for body in (draft.body for draft in sets if draft.source.group in grove.GROUPS):
            for _, clique in entries(body, "spec", "template", "cliques"):
                part_of = {references.PART_OF: body["metadata"]["name"]}
                clique["labels"] = (clique.get("labels") or {}) | part_of

    # A script in a ConfigMap passes through, so the variables that it reads have to stay.
    scripted = set[str]().union(*(variables.mentioned(draft.body) for draft in others))
    defined = set[str]().union(*(_convert_variables(draft, scripted) for draft in sets))
    labels = {key for draft in kept for key in kept_labels.on_pods(draft.body)}
    for draft in others:
        leftovers.name_workload(draft)
    for draft in kept:
        leftovers.name_references(draft, labels, defined, is_set=draft in sets)

    findings = list(dict.fromkeys(finding for draft in drafts for finding in draft.findings))
    if documents and not any(map(is_foreign, documents)):
        findings.append(Finding("note", "The input has no kind that convert knows."))
    return _output(kept), findings


def _most_replicas(documents: Sequence[Document]) -> Iterator[tuple[tuple[str, str], int]]:
    """What a HorizontalPodAutoscaler or KEDA's ScaledObject allows."""
    for spec in (document.body.get("spec") for document in documents):
        most = dig(spec, "maxReplicas") or dig(spec, "maxReplicaCount")
        if isinstance(most, int) and isinstance(target := dig(spec, "scaleTargetRef"), dict):
            yield (str(target.get("kind")), str(target.get("name"))), most


def _output(kept: Sequence[Draft]) -> list[Json]:
    bodies: list[Json] = []
    for draft in kept:
        bodies += [each for each in draft.extra_objects if each not in bodies]
        bodies.append(draft.body)
    # A Service of the input goes before an alias, and JobSets may share a subdomain.
    taken = {_identity(body) for body in bodies}
    for service in (each for draft in kept for each in draft.aliases):
        if _identity(service) not in taken:
            taken.add(_identity(service))
            bodies.append(service)
    return bodies


def _identity(body: Json) -> tuple[str, ...]:
    return body["kind"], *(str(dig(body, "metadata", key)) for key in ("namespace", "name"))


def _reshape(draft: Draft, topologies: Sequence[str]) -> bool:
    """Returns whether the document has a place in the output."""
    source = draft.source
    if not is_foreign(source):
        return True
    if source.kind in _CHILDREN:
        draft.warn(
            ("kind",),
            f"The {source.kind} {source.name} is left out, as gangop makes its own from the set. "
            "If you had scaled it, scale the new one.",
        )
        return False
    if source.group in _CONVERTERS:
        kind, converter = _CONVERTERS[source.group]
        if source.kind != kind:
            draft.fail(("kind",), f"cannot be converted. Of this API, only {kind} can.")
        if source.kind != kind or not converter(draft):
            return False
    elif source.kind in grove.SETS:
        grove.convert_set(draft, topologies)
    elif source.kind in grove.TOPOLOGIES:
        grove.convert_topology(draft)
    else:
        draft.fail(("kind",), "is not a kind of Grove's that convert knows.")
        return False
    # On a copy, which keeps the defaults out of the output.
    for finding in validation.validate(dataclasses.replace(source, body=copy.deepcopy(draft.body))):
        path = draft.origin(path_of(finding.field or ""))
        draft.findings.append(source.finding(finding.severity, path, finding.message))
    return not has_errors(draft.findings)


def _selects_by_part_of(body: Json) -> bool:
    """Grove puts that label on its pods, and gangop does not."""
    return any(
        (path[-1:] == (references.PART_OF,) and path[-2] != "labels")
        or (isinstance(value, str) and references.PART_OF in value)
        for path, value in walk(body)
        if len(path) > 1
    )


def _convert_variables(draft: Draft, scripted: set[str]) -> set[str]:
    """Returns the old variables that the pods still get."""
    table, keep = _VARIABLES.get(draft.source.group, {}), draft.settings.keep_env
    variables.rename(draft.body, table)
    read = scripted | variables.mentioned(draft.body)
    wanted = {name for name in table if name in read or (keep and "_PGS_" not in name)}
    variables.define(draft.body, table, wanted, draft.leader_addresses)
    return wanted
