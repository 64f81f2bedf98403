"""Converts a whole input, as one document can depend on what another says."""

import copy
import dataclasses
import re
from collections.abc import Sequence

from gangop.api.schema import Json
from gangop.manifests import grove, lws, references, validation, variables
from gangop.manifests.documents import Document, Finding, entries, has_errors, path_of, walk
from gangop.manifests.draft import Draft

_LEFTOVER = re.compile(
    r"(?<![\w.-])(?:(?:scheduler\.|scheduling\.)?grove\.io|leaderworkerset\.(?:sigs\.k8s|x-k8s)\.io)"
    r"(?:/[\w.-]+)?|\bgrove-operator\b"
)


def is_foreign(document: Document) -> bool:
    return document.group in (*grove.GROUPS, lws.GROUP)


def convert(
    documents: Sequence[Document], *, keep_env: bool = False
) -> tuple[list[Json], list[Finding]]:
    drafts = [Draft(document) for document in documents]
    from_grove = (each for each in documents if each.group in grove.GROUPS)
    topologies = [each.name for each in from_grove if each.kind in grove.TOPOLOGIES]
    kept = [draft for draft in drafts if _reshape(draft, topologies)]
    sets = [d for d in kept if is_foreign(d.source) and d.body["kind"] == "PodCliqueSet"]
    others = [draft for draft in kept if not is_foreign(draft.source)]
    of_grove = [draft.body for draft in sets if draft.source.group in grove.GROUPS]

    pointers = references.References(of_grove)
    for draft in kept:
        pointers.rewrite(draft, is_set=draft in sets)
    if any(_selects_by_part_of(draft.body) for draft in kept):
        for body in of_grove:
            for _, clique in entries(body, "spec", "template", "cliques"):
                part_of = {references.PART_OF: body["metadata"]["name"]}
                clique["labels"] = (clique.get("labels") or {}) | part_of

    # A script in a ConfigMap passes through, so the variables that it reads have to stay.
    scripted = set[str]().union(*(variables.mentioned(draft.body) for draft in others))
    defined = set[str]()
    for draft in sets:
        table = variables.GROVE if draft.source.group in grove.GROUPS else variables.LWS
        wanted = {name for name in table if name in scripted or (keep_env and "_PGS_" not in name)}
        defined |= wanted
        _convert_variables(draft, table, wanted, keep_env)
    for draft in kept:
        _name_leftovers(draft, defined, is_set=draft in sets)

    bodies: list[Json] = []
    for draft in kept:
        bodies += [each for each in draft.extra_objects if each not in bodies]
        bodies.append(draft.body)
    findings = list(dict.fromkeys(finding for draft in drafts for finding in draft.findings))
    if documents and not any(map(is_foreign, documents)):
        findings.append(Finding("note", "The input has no Grove object and no LeaderWorkerSet."))
    return bodies, findings


def _reshape(draft: Draft, topologies: Sequence[str]) -> bool:
    """Returns whether the document has a place in the output."""
    source = draft.source
    if not is_foreign(source):
        return True
    if source.group == lws.GROUP:
        if source.kind != lws.KIND:
            draft.fail(("kind",), f"cannot be converted. Of this API, only {lws.KIND} can.")
        if source.kind != lws.KIND or not lws.convert(draft):
            return False
    elif source.kind in grove.SETS:
        grove.convert_set(draft, topologies)
    elif source.kind in grove.TOPOLOGIES:
        grove.convert_topology(draft)
    elif source.kind in ("PodClique", "PodCliqueScalingGroup", "PodGang"):
        draft.warn(
            ("kind",),
            f"The {source.kind} {source.name} is left out, as gangop makes its own from the set. "
            "If you had scaled it, scale the new one.",
        )
        return False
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


def _convert_variables(draft: Draft, table: dict[str, str], wanted: set[str], keep: bool) -> None:
    variables.rename(draft.body, table)
    variables.define(draft.body, table, wanted)
    if not keep:
        prefix = next(iter(table)).partition("_")[0]
        words = f"Pods get GANGOP_* variables. If an image itself reads {prefix}_*, use --keep-env."
        draft.note((), words)


def _name_leftovers(draft: Draft, defined: set[str], *, is_set: bool) -> None:
    known = variables.GROVE.keys() | variables.LWS.keys()
    # Any other name is the user's own, if the document sets it.
    env_names = (value for path, value in walk(draft.body) if path[-3::2] == ("env", "name"))
    own = {name for name in env_names if isinstance(name, str)}
    for path, value in walk(draft.body):
        text = f"{path[-1] if path else ''} {value if isinstance(value, str) else ''}"
        if match := _LEFTOVER.search(text):
            words = f"still refers to {match[0]}, which gangop does not provide. Change it by hand."
            draft.warn(draft.origin(path), words)
        for name in sorted(set(variables.NAME.findall(text)) - defined - own):
            if is_set or name in known:
                draft.warn(draft.origin(path), f"uses {name}, which gangop does not set.")
