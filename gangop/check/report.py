"""What a check has found."""

from collections.abc import Hashable
from dataclasses import asdict, dataclass, field
from enum import StrEnum
from typing import NamedTuple

from gangop.api.podgang import PodGangSpec
from gangop.api.schema import Json
from gangop.manifests.documents import Document, Finding, Path, Severity, has_errors


class Fit(StrEnum):
    """From the worst to the best."""

    NEVER = "Never"
    NOT_NOW = "NotNow"
    UNKNOWN = "Unknown"
    WHEN_EMPTY = "WhenEmpty"
    NOW = "Now"


@dataclass
class GangReport:
    name: str
    spec: PodGangSpec
    fit: Fit = Fit.UNKNOWN

    @property
    def minimum(self) -> int:
        return sum(clique.minimum for clique in self.spec.cliques)

    @property
    def pods(self) -> int:
        return sum(clique.replicas for clique in self.spec.cliques)

    def to_json(self) -> Json:
        shown = {"name", "group", "groupReplica", "replicas", "minAvailable"}
        cliques = (clique.to_json().items() for clique in self.spec.cliques)
        return {
            "name": self.name,
            "baseGang": self.spec.base_gang,
            "minimumPods": self.minimum,
            "pods": self.pods,
            "fit": self.fit.value,
            "cliques": [{key: value for key, value in each if key in shown} for each in cliques],
        }


class PlannedClaim(NamedTuple):
    """A volume claim that gangop would make for a slot."""

    path: Path
    """That of its template."""
    spec: Json
    is_of_minimum: bool


@dataclass
class SetReport:
    document: Document
    namespace: str
    gangs: list[GangReport] = field(default_factory=list)
    claims: dict[str, PlannedClaim] = field(default_factory=dict)
    ceiling: Fit = Fit.NOW
    """The best that the set can get, as a problem of its own may outweigh its gangs' fit."""

    @property
    def key(self) -> tuple[str, str, str]:
        return self.document.kind, self.namespace, self.document.name

    @property
    def fit(self) -> Fit:
        fits = [gang.fit for gang in self.gangs] or [Fit.UNKNOWN]
        return min(self.ceiling, *fits, key=list(Fit).index)

    def limit(self, fit: Fit) -> None:
        self.ceiling = min(self.ceiling, fit, key=list(Fit).index)

    def to_json(self) -> Json:
        return {
            "namespace": self.namespace,
            "name": self.document.name,
            "file": self.document.file,
            "line": self.document.line(),
            "fit": self.fit.value,
            "gangs": [gang.to_json() for gang in self.gangs],
        }


@dataclass
class Report:
    findings: list[Finding] = field(default_factory=list)
    sets: list[SetReport] = field(default_factory=list)
    cluster: str | None = None
    _said: set[Hashable] = field(default_factory=set)

    def add(self, finding: Finding) -> None:
        """A hundred gangs that wait for one reason make one finding."""
        place = finding.file, finding.line, finding.document, finding.field
        topic = place, finding.severity, finding.reason or finding.message
        if topic not in self._said:
            self._said.add(topic)
            self.findings.append(finding)

    def about(
        self, owner: SetReport, level: Severity, path: Path, words: str, reason: str | None = None
    ) -> None:
        self.add(owner.document.finding(level, path, words, reason))

    def note(self, message: str) -> None:
        self.add(Finding("note", message))

    @property
    def exit_code(self) -> int:
        if has_errors(self.findings):
            return 1
        return 3 if any(each.fit == Fit.NOT_NOW for each in self.sets) else 0

    def to_json(self) -> Json:
        findings = (asdict(each).items() for each in self.findings)
        return {
            "ok": not self.exit_code,
            "cluster": self.cluster,
            "sets": [each.to_json() for each in self.sets],
            "findings": [{k: v for k, v in each if v is not None} for each in findings],
        }
