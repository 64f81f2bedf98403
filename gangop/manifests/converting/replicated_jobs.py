"""A JobSet's replicated job. One Job becomes a clique, and several become a scaling group."""

from typing import NamedTuple

from gangop.api.schema import Json
from gangop.manifests.converting import shapes
from gangop.manifests.converting.shapes import ANY, FLAG, TEXT, choice, count, fields, list_of
from gangop.manifests.documents import Path

_POD_RULE = fields(
    "action",
    action=shapes.required_choice("FailJob", "FailIndex", "Ignore", "Count"),
    name=TEXT,
    onExitCodes=fields(
        "operator",
        "values",
        containerName=TEXT,
        operator=shapes.required_choice("In", "NotIn"),
        values=list_of({"type": "integer"}),
    ),
    onPodConditions=list_of(fields("type", type=TEXT, status=choice("True", "False", "Unknown"))),
)
_JOB = fields(
    "template",
    template=shapes.POD,
    parallelism=count(1),
    completions=count(),
    completionMode=choice("Indexed", "NonIndexed"),
    activeDeadlineSeconds=count(least=1),
    backoffLimit=count(6),
    backoffLimitPerIndex=count(),
    maxFailedIndexes=count(),
    podFailurePolicy=fields(rules=list_of(_POD_RULE)),
    podReplacementPolicy=shapes.required_choice("TerminatingOrFailed", "Failed"),
    successPolicy=ANY,
    ttlSecondsAfterFinished=count(),
    selector=ANY,
    manualSelector=FLAG,
    managedBy=TEXT,
    suspend=FLAG,  # The JobSet's own takes its place.
)
_DEPENDENCY = fields(
    "name", "status", name=TEXT, status=shapes.required_choice("Ready", "Complete")
)
SCHEMA = fields(
    "name",
    "template",
    name=TEXT,
    groupName=TEXT | {"default": "default"},
    replicas=count(1),
    dependsOn=list_of(_DEPENDENCY),
    template=fields("spec", metadata=shapes.METADATA, spec=_JOB),
)


class ReplicatedJob(NamedTuple):
    position: int
    source: Json

    @property
    def name(self) -> str:
        return str(self.source["name"])

    @property
    def replicas(self) -> int:
        return int(self.source["replicas"])

    @property
    def spec(self) -> Json:
        """That of each Job."""
        spec: Json = self.source["template"]["spec"]
        return spec

    @property
    def pods(self) -> int:
        """How many each Job has to see finish."""
        at_once: int = self.spec["parallelism"]
        return at_once and int(self.spec.get("completions", at_once))

    @property
    def group(self) -> str | None:
        """Short, as the hostname has the clique's name as well."""
        return f"job{self.position}" if self.replicas > 1 else None

    @property
    def path(self) -> Path:
        return "spec", "replicatedJobs", self.position

    def path_of(self, *steps: str | int) -> Path:
        """That of a field of the Job's spec."""
        return *self.path, "template", "spec", *steps
