"""Stores the last spec that was accepted, and reads it back.

The latest ControllerRevision has the pods, and an annotation on it has all the rest. No other
revision keeps that annotation, so the loss of the latest one never sends a set back to older pods.
"""

import json
from collections.abc import Iterator, Mapping
from dataclasses import replace

from gangop import backends
from gangop.api.podcliqueset import PodCliqueSetSpec
from gangop.api.schema import Json
from gangop.planning.model.actions import Update
from gangop.planning.model.records import AcceptedSpec, CliqueSet
from gangop.planning.model.snapshot import SetSnapshot
from gangop.planning.rollout.history import KIND, POD_FIELDS, History
from gangop.planning.spec import size_limits, validation
from gangop.planning.spec.parsed_spec import ParsedClique, assemble

ANNOTATION = "gangop.io/accepted-spec"
LONGEST = 240 * 1024  # All the annotations of an object share 256 KiB.
_POD: Json = dict.fromkeys(POD_FIELDS, True)
_LEFT_OUT: Json = {
    "suspend": True,
    "update_strategy": {"rollback_to"},
    "template": {"cliques": {"__all__": _POD | {"spec": {"pod_spec"}}}},
}


def annotations(owner: CliqueSet) -> dict[str, str]:
    """What the latest revision needs beside its pods. Empty if that is too large to store."""
    spec = owner.spec.model_dump(mode="json", by_alias=True, exclude_none=True, exclude=_LEFT_OUT)
    given = {**owner.annotations, **owner.labels}
    settings = {key: value for key, value in given.items() if backends.is_setting(key)}
    text = json.dumps({"spec": spec, "settings": settings}, sort_keys=True, separators=(",", ":"))
    return {ANNOTATION: text} if len(text) <= LONGEST else {}


def writes(observed: SetSnapshot, history: History, latest: Mapping[str, str]) -> Iterator[Update]:
    """Keeps the annotation current. A revision gets its first one as it becomes the latest."""
    if not history.is_stored:
        return
    for revision in observed.revisions.values():
        wanted = latest if revision.name == history.name else {}
        if revision.accepted_text != wanted.get(ANNOTATION) and not revision.deleting:
            values = {"/metadata/annotations": {**revision.annotations, **wanted}}
            yield Update(observed.record, KIND, revision, values)


def read(name: str, text: str, pods: Mapping[str, ParsedClique]) -> AcceptedSpec | None:
    """A tenant can edit the annotation, so it is checked like any spec. None if it fails."""
    try:
        stored = json.loads(text)
        if size_limits.problem(stored, name):
            return None
        raw, settings = stored["spec"], stored["settings"]
        for clique in raw["template"]["cliques"]:
            template = pods[clique["name"]].template
            clique |= template.model_dump(mode="json", by_alias=True, include=_POD)
            clique["spec"]["podSpec"] = template.spec.pod_spec
        raw["updateStrategy"]["rollbackTo"] = name  # So its pods can only be this revision's.
        spec = PodCliqueSetSpec.model_validate(raw)
        are_words = all(isinstance(each, str) for each in settings.values())
    except (ValueError, KeyError, TypeError, AttributeError, RecursionError):
        return None
    listed = spec.template.cliques
    if sorted(each.name for each in listed) != sorted(pods) or not are_words:
        return None
    if any(validation.problems(spec)):
        return None
    cliques = {each.name: replace(pods[each.name], template=each) for each in listed}
    return AcceptedSpec(name, assemble(spec, cliques), settings)
