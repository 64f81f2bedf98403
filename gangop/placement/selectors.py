"""Label selectors, node selectors and tolerations, as the scheduler reads them."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from gangop.api.schema import Json

NODE_NAME = "metadata.name"
HOSTNAME = "kubernetes.io/hostname"
NAMESPACE_NAME = "kubernetes.io/metadata.name"


class Requirement(NamedTuple):
    key: str
    operator: str
    values: tuple[str, ...] = ()

    def holds(self, value: str | None) -> bool:
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
        try:
            difference = int(value or "") - int(self.values[0])
        except (ValueError, IndexError):
            return False
        return difference > 0 if self.operator == "Gt" else difference < 0


Selector = tuple[Requirement, ...]


def matches(selector: Selector, labels: Mapping[str, str]) -> bool:
    return all(requirement.holds(labels.get(requirement.key)) for requirement in selector)


def requirements(raw: Iterable[Json] | None) -> Selector:
    return tuple(
        Requirement(each["key"], each["operator"], tuple(each.get("values") or ()))
        for each in raw or ()
    )


def equalities(labels: Mapping[str, str] | None) -> Selector:
    return tuple(Requirement(key, "In", (value,)) for key, value in sorted((labels or {}).items()))


def label_selector(raw: Json) -> Selector:
    return equalities(raw.get("matchLabels")) + requirements(raw.get("matchExpressions"))


class NodeTerm(NamedTuple):
    labels: Selector
    fields: Selector

    @classmethod
    def read(cls, raw: Json) -> "NodeTerm":
        return cls(requirements(raw.get("matchExpressions")), requirements(raw.get("matchFields")))

    def selects(self, name: str, labels: Mapping[str, str]) -> bool:
        """An empty term selects nothing."""
        if not any(self):
            return False
        return matches(self.labels, labels) and matches(self.fields, {NODE_NAME: name})


class Taint(NamedTuple):
    key: str
    value: str
    effect: str


class Toleration(NamedTuple):
    key: str
    operator: str
    value: str
    effect: str

    @classmethod
    def read(cls, raw: Json) -> "Toleration":
        return cls(*(raw.get(key, "") for key in cls._fields))

    def tolerates(self, taint: Taint) -> bool:
        if self.effect not in ("", taint.effect) or self.key not in ("", taint.key):
            return False
        if self.operator in ("Gt", "Lt"):
            return Requirement(self.key, self.operator, (self.value,)).holds(taint.value)
        return self.operator == "Exists" or self.value == taint.value


class PodTerm(NamedTuple):
    """The pods that a rule of affinity, anti-affinity or spread is about."""

    selector: Selector
    namespaces: frozenset[str] | None
    """None stands for all namespaces."""
    key: str = HOSTNAME
    """The node label whose values are the rule's domains."""
    namespace_selector: Selector = ()
    """Selects further namespaces, unless it is empty."""

    def selects(
        self,
        namespace: str,
        labels: Mapping[str, str],
        namespace_labels: Mapping[str, str] | None = None,
    ) -> bool:
        in_scope = self.namespaces is None or namespace in self.namespaces
        if not in_scope and self.namespace_selector:
            known = namespace_labels or {NAMESPACE_NAME: namespace}
            in_scope = matches(self.namespace_selector, known)
        return in_scope and matches(self.selector, labels)
