"""Sorts a set's pods into model replicas, and says from the pods alone what they amount to."""

from collections import Counter, defaultdict
from typing import NamedTuple

from tests.builders import is_live, is_ready
from tests.simulator.api import key
from tests.simulator.history import group_replica, label


class ModelReplica(NamedTuple):
    """One group replica, or with no group the standalone cliques of a set replica."""

    set_replica: int
    group: str = ""
    index: int | None = None

    def __str__(self):
        part = f"{self.group}-{self.index}" if self.group else "the standalone cliques"
        return f"{part} of replica {self.set_replica}"


def model_replica(pod):
    set_replica, index = int(label(pod, "podcliqueset-replica-index")), group_replica(pod)
    if index is None:
        return ModelReplica(set_replica)
    start = f"{label(pod, 'podcliqueset')}-{set_replica}-"
    return ModelReplica(set_replica, label(pod, "podcliquescalinggroup").removeprefix(start), index)


def is_up(pod):
    return bool(pod) and is_live(pod) and is_ready(pod)


def is_placed(pod):
    return bool(pod) and is_live(pod) and "nodeName" in pod["spec"]


class Census:
    """What some pods of one set replica make, against the template and the scale targets."""

    def __init__(self, api, owner, set_replica, pods):
        self._api, self._owner, self._set_replica = api, owner, set_replica
        template = owner["spec"]["template"]
        self._cliques = {each["name"]: each["spec"] for each in template["cliques"]}
        self._groups = {each["name"]: each for each in template.get("podCliqueScalingGroups", ())}
        grouped = {name for each in self._groups.values() for name in each["cliqueNames"]}
        self._standalone = [name for name in self._cliques if name not in grouped]
        self._counts = defaultdict(Counter)
        for pod in pods:
            if (unit := model_replica(pod)).set_replica == set_replica:
                self._counts[unit][label(pod, "clique")] += 1

    def _scale(self, plural, member, default):
        namespace, name = key(self._owner)
        target = self._api.get(plural, namespace, f"{name}-{self._set_replica}-{member}")
        return target["spec"]["replicas"] if target else default

    def _size(self, clique):
        size = self._cliques[clique]["replicas"]
        return self._scale("podcliques", clique, size) if clique in self._standalone else size

    def _minimum(self, clique):
        spec = self._cliques[clique]
        return min(spec.get("minAvailable", spec["replicas"]), self._size(clique))

    def _has(self, unit, needed):
        cliques = self._groups[unit.group]["cliqueNames"] if unit.group else self._standalone
        return all(self._counts[unit][name] >= needed(name) for name in cliques)

    def whole(self):
        """The model replicas that lack no pod."""
        known = (unit for unit in self._counts if not unit.group or unit.group in self._groups)
        return {unit for unit in known if self._has(unit, self._size)}

    def short(self):
        """The standalone cliques and the groups that are under their minimum."""
        own = self._counts.get(ModelReplica(self._set_replica), Counter())
        found = {("clique", name) for name in self._standalone if own[name] < self._minimum(name)}
        for name, each in self._groups.items():
            scale = self._scale("podcliquescalinggroups", name, each["replicas"])
            units = (unit for unit in self._counts if unit.group == name)
            if sum(self._has(u, self._minimum) for u in units) < min(each["minAvailable"], scale):
                found.add(("group", name))
        return found
