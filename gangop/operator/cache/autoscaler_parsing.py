"""Reads what gangop and node autoscalers say to each other."""

from dataclasses import replace

from gangop.api import names
from gangop.api.schema import Json
from gangop.operator.cache.parsing import versioned_fields
from gangop.planning.model.node_requests import Answer, RequestPart
from gangop.planning.model.records import Pod

LONGEST_WORDS = 500


def request_part(raw: Json, _: object) -> RequestPart:
    meta = raw["metadata"]
    conditions = (raw.get("status") or {}).get("conditions") or ()
    return RequestPart(
        **versioned_fields(raw),
        digest=meta.get("annotations", {}).get(names.SPEC_DIGEST, ""),
        gang=meta.get("labels", {}).get(names.NODE_REQUEST),
        answers=tuple(sorted(map(_answer, conditions))),
    )


def _answer(condition: Json) -> Answer:
    """It leaves out the times, which cluster-autoscaler writes anew in every loop."""
    words = condition.get("message") or condition.get("reason") or ""
    return Answer(condition["type"], condition["status"] == "True", words[:LONGEST_WORDS])


def with_protection(pod: Pod, meta: Json) -> Pod:
    is_silent = pod.slot and pod.node and names.DO_NOT_DISRUPT not in meta.get("annotations", ())
    return replace(pod, disruptable=True) if is_silent else pod
