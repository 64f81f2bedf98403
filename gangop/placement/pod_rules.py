"""Reads the rules that a pod has about other pods: affinity, anti-affinity and topology spread."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from gangop.api.schema import Json
from gangop.placement.selectors import PodTerm, Requirement, Selector, label_selector

REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


class Spread(NamedTuple):
    """A topology spread constraint with `whenUnsatisfiable: DoNotSchedule`."""

    term: PodTerm
    max_skew: int
    min_domains: int = 1
    honors_affinity: bool = True
    honors_taints: bool = False


def terms(spec: Json, kind: str, namespace: str, labels: Mapping[str, str]) -> Iterator[PodTerm]:
    """The required terms of `podAffinity` or of `podAntiAffinity`."""
    for raw in ((spec.get("affinity") or {}).get(kind) or {}).get(REQUIRED) or ():
        key, selector = raw["topologyKey"], _selector(raw, labels)
        by_label, named = raw.get("namespaceSelector"), frozenset(raw.get("namespaces") or ())
        if selector is None:
            yield PodTerm((), frozenset(), key)
        elif by_label is None:
            yield PodTerm(selector, named or frozenset([namespace]), key)
        elif of_namespaces := label_selector(by_label):
            yield PodTerm(selector, named, key, of_namespaces)
        else:
            yield PodTerm(selector, None, key)


def spreads(spec: Json, namespace: str, labels: Mapping[str, str]) -> Iterator[Spread]:
    for raw in spec.get("topologySpreadConstraints") or ():
        if raw.get("whenUnsatisfiable") != "ScheduleAnyway":
            # Here, unlike in affinity, an empty selector counts no pod.
            selector = _selector(raw, labels) or ()
            yield Spread(
                PodTerm(selector, frozenset([namespace] if selector else ()), raw["topologyKey"]),
                raw["maxSkew"],
                raw.get("minDomains") or 1,
                raw.get("nodeAffinityPolicy") != "Ignore",
                raw.get("nodeTaintsPolicy") == "Honor",
            )


def _selector(raw: Json, labels: Mapping[str, str]) -> Selector | None:
    """With the pod's own values of `matchLabelKeys`, unless the server has put those in."""
    if (written := raw.get("labelSelector")) is None:
        return None
    selector = label_selector(written)
    unread = labels.keys() - {each.key for each in selector}
    for field, operator in (("matchLabelKeys", "In"), ("mismatchLabelKeys", "NotIn")):
        keys = (key for key in raw.get(field) or () if key in unread)
        selector += tuple(Requirement(key, operator, (labels[key],)) for key in keys)
    return selector
