"""Whether a pod suits a node, as kube-scheduler sees it. No code is shared with gangop's fit."""

import itertools

from tests.simulator.api import key

GPU = "nvidia.com/gpu"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def asks(pod, resource):
    limits = (c.get("resources", {}).get("limits", {}) for c in pod["spec"]["containers"])
    amounts = (str(each[resource]) for each in limits if resource in each)
    return sum(int(each[:-1]) / 1000 if each.endswith("m") else float(each) for each in amounts)


def priority(pod):
    return pod["spec"].get("priority", 0)


def _holds(requirement, facts):
    found = facts.get(requirement["key"])
    matches = found in requirement["values"] if "values" in requirement else found is not None
    return matches == (requirement["operator"] in ("In", "Exists"))


def selects(selector, pod):
    labels = pod["metadata"].get("labels", {})
    return selector.get("matchLabels", {}).items() <= labels.items() and all(
        _holds(each, labels) for each in selector.get("matchExpressions", ())
    )


def accepts(pod, node):
    """The rules that no preemption can help with."""
    facts = node["metadata"]["labels"] | {"metadata.name": key(node)[1]}
    required = pod["spec"].get("affinity", {}).get("nodeAffinity", {}).get(REQUIRED, {})
    return (
        not node.get("spec", {}).get("unschedulable")
        and pod["spec"].get("nodeSelector", {}).items() <= facts.items()
        and any(
            all(_holds(each, facts) for each in itertools.chain(*term.values()))
            for term in required.get("nodeSelectorTerms", [{}])
        )
    )


def _repels(pod, other):
    """Required anti-affinity by host. Any namespaceSelector stands for all namespaces."""
    return any(
        term["topologyKey"] == "kubernetes.io/hostname"
        and ("namespaceSelector" in term or key(other)[0] in term.get("namespaces", key(pod)[:1]))
        and selects(term["labelSelector"], other)
        for term in pod["spec"].get("affinity", {}).get("podAntiAffinity", {}).get(REQUIRED, ())
    )


def fits_beside(pod, node, others):
    offered = node["status"]["allocatable"]
    return all(
        wanted + sum(asks(each, resource) for each in others) <= int(offered.get(resource, 0))
        for resource in (GPU, "cpu")
        if (wanted := asks(pod, resource))
    ) and not any(_repels(each, pod) or _repels(pod, each) for each in others)
