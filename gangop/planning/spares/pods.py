"""What a gang's spares look like. Each takes as much as the gang has on one of its nodes."""

from collections import Counter
from collections.abc import Iterator, Sequence

from gangop.api import names
from gangop.api.schema import Json
from gangop.placement.needs import HOSTNAME, REQUIRED
from gangop.planning.model import owned
from gangop.planning.model.records import Pod
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.model.workload import Clique, Gang
from gangop.planning.scheduling import node_affinity
from gangop.planning.scheduling.topology import Topology
from gangop.planning.spec import barriers

_OnNode = Sequence[tuple[Clique, Pod]]
_Domain = tuple[tuple[str, str], ...]
_COPIED = (
    "nodeSelector",
    "tolerations",
    "schedulerName",
    "imagePullSecrets",
    "priority",
    "preemptionPolicy",
)
# As PID 1 the shell ignores SIGTERM unless it has a trap.
_SCRIPT = "trap exit TERM; while true; do sleep 86400 & wait; done"


def wanted(snapshot: Snapshot, topology: Topology, gang: Gang) -> list[Json]:
    """Their specs. Several required domains get equally many, and the rest go to any of those."""
    by_node: dict[str, list[tuple[Clique, Pod]]] = {}
    for clique in gang.cliques:
        for pod in map(clique.pods.get, clique.spec.indices[: clique.spec.minimum]):
            if pod and pod.node and not pod.tenancy:
                by_node.setdefault(pod.node, []).append((clique, pod))
    fullest = sorted(by_node, key=lambda node: _size(by_node[node]), reverse=True)
    kinds: dict[_Domain, _OnNode] = {}
    for node in fullest:
        # A spare for a node with GPUs is worth more than one for a launcher's.
        if _size(by_node[node])[0] == _size(by_node[fullest[0]])[0]:
            slots = ((c, pod.slot.pod_index) for c, pod in by_node[node] if pod.slot)
            kinds.setdefault(tuple(topology.domains_of(gang, slots, node).items()), by_node[node])
    if not kinds:
        return []
    each, rest = divmod(gang.owner.spec.recovery.spares or 0, len(kinds))
    specs = [_spec(snapshot, gang, pods, [domain]) for domain, pods in kinds.items() if each]
    return specs * each + [_spec(snapshot, gang, by_node[fullest[0]], sorted(kinds))] * rest


def body(gang: Gang, name: str, spec: Json) -> Json:
    """It has none of the labels by which a Service or an autoscaler selects the set's pods."""
    meta = owned.metadata(gang.owner, None, name) | {"labels": {names.SPARE: gang.name}}
    meta["annotations"] = {names.SPEC_DIGEST: owned.digest(spec), names.SET: gang.owner.name}
    return {"apiVersion": "v1", "kind": "Pod", "metadata": meta, "spec": spec}


def _amounts(pods: _OnNode) -> Counter[str]:
    total = Counter[str]()
    for _, pod in pods:
        total.update({name: n for name, n in pod.occupant.requests.resources if name != "pods"})
    return +total


def _size(pods: _OnNode) -> tuple[bool, int, int, int]:
    amounts = _amounts(pods)
    devices = sum(amount for name, amount in amounts.items() if "/" in name)
    devices += sum(len(pod.claim_templates) for _, pod in pods)
    return bool(devices), devices, amounts["cpu"], amounts["memory"]


def _claims(snapshot: Snapshot, pods: _OnNode) -> Iterator[Json]:
    """Claims for the same devices. A spare must not count as a member of a ComputeDomain."""
    claimed = (each for _, pod in pods for each in pod.claim_references if each.template)
    own = (
        c for c in claimed if c.template not in snapshot.domains and c.name != names.VIRTUAL_CLAIM
    )
    for number, claim in enumerate(own):
        yield {"name": f"devices-{number}", "resourceClaimTemplateName": claim.template}


def _spec(snapshot: Snapshot, gang: Gang, pods: _OnNode, domains: Sequence[_Domain]) -> Json:
    clique, like = max(pods, key=lambda each: _size([each]))
    assert clique.parsed
    template = clique.parsed.template.spec.pod_spec
    container = {
        "name": "spare",
        "image": snapshot.config.barrier_image,
        "command": ["sh", "-c", _SCRIPT],
        "resources": {"limits": {name: f"{n}m" for name, n in sorted(_amounts(pods).items())}},
        "securityContext": barriers.restricted(),
    }
    # A node that the gang or another of its spares is on would be lost together with them.
    selectors = ({"matchLabels": {key: gang.name}} for key in (names.GANG, names.SPARE))
    apart = [{"labelSelector": each, "topologyKey": HOSTNAME} for each in selectors]
    affinity: Json = {"podAntiAffinity": {REQUIRED: apart}}
    shared = sorted(set.intersection(*({label for label, _ in each} for each in domains)))
    values = {label: sorted({dict(each)[label] for each in domains}) for label in shared}
    within: list[Json] = [{"key": k, "operator": "In", "values": v} for k, v in values.items()]
    own = barriers.part(barriers.part(template, "affinity"), "nodeAffinity")
    if of_nodes := node_affinity.narrowed(own, "matchExpressions", within, []):
        affinity["nodeAffinity"] = of_nodes
    optional = {
        "priorityClassName": like.priority_class,
        "resourceClaims": list(_claims(snapshot, pods)),
        **{field: template.get(field) for field in _COPIED},
    }
    return {field: value for field, value in optional.items() if value} | {
        "containers": [container],
        "affinity": affinity,
        "automountServiceAccountToken": False,
        "terminationGracePeriodSeconds": 1,
        "schedulingGates": [{"name": names.GATE}],
    }
