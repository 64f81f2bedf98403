"""Names what the output still has of the old controllers, and the workloads that stay theirs."""

import re
from collections.abc import Collection

from gangop.api import names
from gangop.manifests.converting import variables
from gangop.manifests.converting.draft import Draft
from gangop.manifests.documents import spelled, walk

_DOMAINS = (
    r"(?:scheduler\.|scheduling\.)?grove\.io",
    r"(?:leaderworkerset|(?:alpha\.)?jobset)\.(?:sigs\.k8s|x-k8s)\.io",
    r"disaggregatedset\.x-k8s\.io",
    r"training\.kubeflow\.org",
)
_LEFTOVER = re.compile(
    rf"(?<![\w.-])(?:{'|'.join(_DOMAINS)})(?:/[\w.-]+)?|\bgrove-operator\b|\bpytorchjobs\b"
)
# Workloads whose pods are described in another object.
_INDIRECT = ("TrainJob", "InferenceService", "LLMInferenceService", "DynamoGraphDeployment")


def name_workload(draft: Draft) -> None:
    source = draft.source
    keys = (path[-1] for path, _ in walk(source.body.get("spec"), ("spec",)))
    has_pods = source.kind in _INDIRECT or any(key in ("containers", "image") for key in keys)
    if has_pods and source.group != names.GROUP and source.kind != "CustomResourceDefinition":
        words = "passes through unconverted, so gangop will not start its pods as a gang."
        draft.warn(("kind",), f"The {source.kind} {words}")


def name_references(
    draft: Draft, labels: Collection[str], defined: set[str], *, is_set: bool
) -> None:
    """The pods still have those `labels`, and the `defined` variables."""
    known = variables.GROVE.keys() | variables.LWS.keys()
    # Any other name is the user's own, if the document sets it.
    env_names = (value for path, value in walk(draft.body) if path[-3::2] == ("env", "name"))
    own = {name for name in env_names if isinstance(name, str)}
    told = {finding.field for finding in draft.findings if finding.severity == "warning"}
    for path, value in walk(draft.body):
        text = f"{path[-1] if path else ''} {value if isinstance(value, str) else ''}"
        old = next((each for each in _LEFTOVER.findall(text) if each not in labels), None)
        if old and spelled(draft.origin(path)) not in told:
            words = f"still refers to {old}, which gangop does not provide. Change it by hand."
            draft.warn(draft.origin(path), words)
        for name in sorted(set(variables.NAME.findall(text)) - defined - own):
            if is_set or name in known:
                draft.warn(draft.origin(path), f"uses {name}, which gangop does not set.")
