"""A stand-in for cluster-autoscaler 1.36 and Karpenter 1.14. Neither of them runs in the tests.

It answers as their source does, but fits pods only by their GPUs, nodeSelector and tolerations.
"""

from collections import Counter
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from gangop.sandbox import nodes
from tests.builders import condition, is_live

GPU = "nvidia.com/gpu"
REQUEST, BUFFER, TEMPLATE = "ProvisioningRequest", "CapacityBuffer", "PodTemplate"
BOOKING = timedelta(minutes=10)
NOT_READY = {"key": "node.kubernetes.io/not-ready", "effect": "NoSchedule"}


@dataclass
class NodeGroup:
    name: str
    most: int = 100
    rack_size: int = 100
    """The cloud chooses the racks, and fills one after another."""
    labels: dict = field(default_factory=dict)
    taints: list = field(default_factory=list)
    bought: list = field(default_factory=list)

    def node(self, number):
        node = nodes.node(f"{self.name}-{number}", f"{self.name}-{number // self.rack_size}")
        node["metadata"]["labels"] |= {"karpenter.sh/nodepool": self.name} | self.labels
        return node | {"spec": {"taints": list(self.taints)}}


def gpus(spec):
    limits = (each.get("resources", {}).get("limits", {}) for each in spec["containers"])
    amounts = (str(each.get(GPU, 0)) for each in limits)
    return sum(int(n[:-1]) // 1000 if n.endswith("m") else int(n) for n in amounts)


def suits(spec, node):
    # No claim is generated for a pod that is only imagined, so such a pod fits nowhere.
    if any("resourceClaimTemplateName" in each for each in spec.get("resourceClaims", ())):
        return False
    tolerated = {each.get("key") for each in spec.get("tolerations", ())}
    taints = {each["key"] for each in node.get("spec", {}).get("taints") or ()}
    selected = spec.get("nodeSelector", {}).items() <= node["metadata"]["labels"].items()
    return selected and taints <= tolerated and not node.get("spec", {}).get("unschedulable")


def may_evict(pod):
    """For each of the two, whether it would evict the pod to save a node."""
    said = pod["metadata"].get("annotations", {})
    return (
        said.get("karpenter.sh/do-not-disrupt") != "true",
        said.get("cluster-autoscaler.kubernetes.io/safe-to-evict") != "false",
    )


class Autoscaler:
    """`find` lists a kind, and `write` stores an object's status. It never looks at a gated pod."""

    def __init__(self, find, write, *groups, kinds=(REQUEST, BUFFER)):
        self._find, self._write, self.kinds = find, write, kinds
        self.groups = groups or (NodeGroup("new"),)
        self.seen = {}
        """Every request that it has come across, by UID."""

    @property
    def bought(self):
        return [node for group in self.groups for node in group.bought]

    def loop(self, now):
        self._now = now
        # Nodes that are on their way, or still lack their GPUs, count as they are going to be.
        self._nodes = {n["metadata"]["name"]: n for n in (*self._find("Node"), *self.bought)}
        self._used = Counter()
        for pod in filter(is_live, self._find("Pod")):
            self._used[pod["spec"].get("nodeName")] += gpus(pod["spec"])
        self._templates = {t["metadata"]["name"]: t["template"] for t in self._find(TEMPLATE)}
        found = [(kind, each) for kind in self.kinds for each in self._find(kind)]
        for kind, each in sorted(found, key=lambda pair: not _holds(pair[1], "Provisioned")):
            self.seen[each["metadata"]["uid"]] = each
            (self._of_request if kind == REQUEST else self._of_buffer)(each)

    def _of_request(self, request):
        if _holds(request, "Failed") or _holds(request, "BookingExpired"):
            return
        wanted = [(s["podTemplateRef"]["name"], s["count"]) for s in request["spec"]["podSets"]]
        if any(name not in self._templates for name, _ in wanted):
            self._say(request, Failed=(True, "missing pod templates"))
            return
        pods = [self._templates[name]["spec"] for name, count in wanted for _ in range(count)]
        if _holds(request, "Provisioned"):
            since = condition(request, "Provisioned")["lastTransitionTime"]
            if self._now > datetime.fromisoformat(since) + BOOKING:
                self._say(request, BookingExpired=(True, "The booking is over"))
            else:
                self._place(pods)
            return
        before = self._used.copy()
        rest = self._place(pods)
        # It takes all from one node group, and says Provisioned before any node has come.
        if not rest or any(self._buy(group, rest) for group in self.groups):
            self._say(request, Accepted=(True, "Accepted"), Provisioned=(True, "Found"))
        else:
            self._used = before
            self._say(request, Accepted=(True, "Accepted"), Provisioned=(False, "No capacity"))

    def _of_buffer(self, buffer):
        """A buffer is never used up: it asks for room beside whatever runs, pod by pod."""
        template = self._templates.get(buffer["spec"]["podTemplateRef"]["name"])
        if template is None:
            self._say(buffer, ReadyForProvisioning=(False, "No template"))
            return
        for pod in [template["spec"]] * buffer["spec"]["replicas"]:
            if self._place([pod]):
                any(self._buy(group, [pod]) for group in self.groups)
        self._say(buffer, ReadyForProvisioning=(True, "Resolved"), Provisioning=(True, "Injected"))

    def _place(self, pods):
        """Returns those that fit nowhere."""
        rest = []
        for pod in pods:
            for name, node in self._nodes.items():
                free = int(node["status"]["allocatable"].get(GPU, 0)) - self._used[name]
                if suits(pod, node) and gpus(pod) <= free:
                    self._used[name] += gpus(pod)
                    break
            else:
                rest.append(pod)
        return rest

    def _buy(self, group, pods):
        before, new = (dict(self._nodes), self._used.copy()), []
        while pods and len(group.bought) + len(new) < group.most:
            new.append(node := group.node(len(group.bought) + len(new)))
            self._nodes[node["metadata"]["name"]] = node
            pods = self._place(pods)
        if pods:
            self._nodes, self._used = before
        else:
            group.bought += new
        return not pods

    def _say(self, request, **answers):
        old = {each["type"]: each for each in request.get("status", {}).get("conditions", ())}
        new = {
            kind: {"type": kind, "status": str(holds), "reason": kind, "message": message}
            | {"lastTransitionTime": f"{self._now:%Y-%m-%dT%H:%M:%SZ}"}
            for kind, (holds, message) in answers.items()
            if old.get(kind, {}).get("status") != str(holds)
        }
        if new:
            self._write(request, {"conditions": list((old | new).values())})


def _holds(request, kind):
    return condition(request, kind).get("status") == "True"


def stages_of(node):
    """A new node as it is at first not ready, then ready with no GPUs, and then whole."""
    bare = {k: v for k, v in node["status"]["allocatable"].items() if k != GPU}
    labels = {k: v for k, v in node["metadata"]["labels"].items() if k != nodes.NVLINK}
    ready = node | {"metadata": node["metadata"] | {"labels": labels}}
    ready["status"] = node["status"] | {"allocatable": bare, "capacity": bare}
    booting = ready | {"spec": {"taints": [*node["spec"]["taints"], NOT_READY]}}
    return booting, ready, node
