"""One set and its surroundings, at one moment."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from typing import NamedTuple

from gangop.api import names
from gangop.api.podcliqueset import PodCliqueSetStatus
from gangop.api.podgang import PodGangSpec, PodGangStatus
from gangop.api.schema import Json
from gangop.api.status import ComputeDomainCounts, Condition
from gangop.api.topology import BUILT_IN_LEVELS
from gangop.reports.objects import (
    has_ended,
    has_lost_its_kubelet,
    is_ready,
    label,
    name_of,
    node_of,
    workload_of,
)
from gangop.reports.words import natural

LEASE = "gangop"
# The pods of all namespaces that have a node.
BOUND_PODS = "BoundPod"

Changes = Mapping[tuple[str, str, str], Json | None]
"""By kind, namespace and name: the fields to set in an object's spec, or None to delete it."""


class Gang(NamedTuple):
    name: str
    spec: PodGangSpec
    status: PodGangStatus

    @property
    def nodes(self) -> list[str]:
        placement = self.status.placement
        return sorted((placement.nodes if placement else None) or (), key=natural)

    @property
    def compute_domains(self) -> list[ComputeDomainCounts]:
        return self.status.compute_domains or []


@dataclass(frozen=True)
class Scene:
    owner: Json
    """Its spec stays raw, as one that gangop refuses must be explained too."""
    now: datetime
    objects: Mapping[str, Sequence[Json]] = field(default_factory=dict)
    """By kind. A kind that was not read, or may not be, is absent."""
    operator_namespace: str = names.SYSTEM_NAMESPACE
    flags: tuple[str, ...] = ()
    """What a command needs to reach the same cluster."""
    rehearse: "Callable[[Changes], Iterable[Scene]] | None" = None
    """What the planner would make of the set after these changes, as time passes."""

    @property
    def name(self) -> str:
        return name_of(self.owner)

    @property
    def namespace(self) -> str:
        return str(self.owner["metadata"]["namespace"])

    @property
    def spec(self) -> Json:
        return dict(self.owner["spec"])

    @property
    def template(self) -> Json:
        return dict(self.spec["template"])

    @property
    def strategy(self) -> Json:
        return self.spec.get("updateStrategy") or {}

    @cached_property
    def status(self) -> PodCliqueSetStatus:
        return PodCliqueSetStatus.model_validate(self.owner.get("status") or {})

    @property
    def is_current(self) -> bool:
        return bool(self.status.observed_generation == self.owner["metadata"]["generation"])

    def condition(self, kind: str) -> Condition | None:
        return next((each for each in self.status.conditions or () if each.type == kind), None)

    def holds(self, kind: str) -> bool:
        return (found := self.condition(kind)) is not None and found.status == "True"

    def all(self, kind: str) -> Sequence[Json]:
        return self.objects.get(kind, ())

    def get(self, kind: str, name: str) -> Json | None:
        return next((each for each in self.all(kind) if name_of(each) == name), None)

    @cached_property
    def _down(self) -> set[str]:
        if "Node" in self.objects:
            return {name_of(node) for node in self.all("Node") if not is_ready(node)}
        said = (gang.status.details.down_node for gang in self.gangs if gang.status.details)
        silent = filter(has_lost_its_kubelet, self.all("Pod"))
        return {*filter(None, said), *map(node_of, silent)}

    def is_down(self, node: str) -> bool:
        return node in self._down

    def children(self, kind: str) -> list[Json]:
        """Without those of an earlier set of this name, which are about to be collected."""
        uid = self.owner["metadata"]["uid"]
        own = (
            each
            for each in self.all(kind)
            if label(each, names.SET) == self.name
            if uid in ([o["uid"] for o in each["metadata"].get("ownerReferences", ())] or [uid])
        )
        return sorted(own, key=lambda each: natural(name_of(each)))

    @cached_property
    def gangs(self) -> list[Gang]:
        gangs = []
        for each in self.children("PodGang"):
            spec = PodGangSpec.model_validate(each["spec"])
            status = PodGangStatus.model_validate(each.get("status") or {})
            gangs.append(Gang(name_of(each), spec, status))
        return gangs

    @cached_property
    def _pods_by_gang(self) -> dict[str, list[Json]]:
        found: dict[str, list[Json]] = {}
        for pod in self.children("Pod"):
            found.setdefault(label(pod, names.GANG), []).append(pod)
        return found

    def pods(self, gang: Gang | None = None) -> list[Json]:
        return self._pods_by_gang.get(gang.name, []) if gang else self.children("Pod")

    @property
    def bound_pods(self) -> Sequence[Json]:
        """Of the whole cluster if the user may list those, and otherwise this namespace's pods."""
        return self.objects.get(BOUND_PODS, self.all("Pod"))

    @cached_property
    def workloads(self) -> dict[str, list[Json]]:
        """The pods that have a node, by their workload."""
        found: dict[str, list[Json]] = {}
        for pod in (each for each in self.bound_pods if node_of(each) and not has_ended(each)):
            found.setdefault(workload_of(pod), []).append(pod)
        return found

    def written_spec(self, pod: Json) -> Json:
        """The podSpec in the pod's template, which lacks what gangop adds to a pod."""
        clique = self.part("cliques", label(pod, names.CLIQUE))
        return dict(clique.get("spec", {}).get("podSpec", {}))

    def part(self, key: str, name: str) -> Json:
        """A clique or a group of the template."""
        return next((each for each in self.template.get(key) or () if each["name"] == name), {})

    @property
    def topology_name(self) -> str | None:
        template = self.template
        parts = [template, *(template.get("podCliqueScalingGroups") or ()), *template["cliques"]]
        named = ((each.get("topologyConstraint") or {}).get("topologyName") for each in parts)
        return next(filter(None, named), None)

    @cached_property
    def levels(self) -> Mapping[str, str]:
        """Node labels by level."""
        if self.topology_name is None:
            return BUILT_IN_LEVELS
        binding = self.get("ClusterTopologyBinding", self.topology_name)
        return {e["domain"]: e["key"] for e in binding["spec"]["levels"]} if binding else {}
