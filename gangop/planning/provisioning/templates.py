"""Describes a gated pod to an autoscaler, as a pod template that asks the same of a node.

It is made from the stored pod, as an autoscaler may not put a template through admission, which
adds tolerations, default requests, overhead and sidecars.
"""

import json
from collections.abc import Iterable, Iterator, Sequence
from itertools import product

from gangop.api import names
from gangop.api.schema import Json
from gangop.api.topology import BUILT_IN_LEVELS
from gangop.placement.needs import CHANNEL, HOSTNAME, REQUIRED, NodeConstraints
from gangop.placement.nodes import OWN_NAME
from gangop.placement.selectors import NodeTerm, Requirement
from gangop.planning.model import owned
from gangop.planning.model.records import ClaimReference, Pod
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.provisioning.demand import Homeless
from gangop.planning.spec import barriers

# An autoscaler knows these labels of a node that it has yet to add. A rack's come only later.
_FORESEEN = {BUILT_IN_LEVELS[level] for level in ("region", "zone", "host")}
_TOGETHER, _CHANNEL = "together.gangop.io/", "gangop.io/channel"


def of(snapshot: Snapshot, homeless: Homeless) -> Json:
    """Equal for pods that can stand for each other."""
    pod, parsed = homeless.pod, homeless.clique.parsed
    assert parsed
    written, asked = parsed.template.spec.pod_spec, pod.node_constraints or NodeConstraints()
    labels, affinity = _labels(pod), dict(barriers.part(written, "affinity"))
    for kind, key, label in _pod_rules(snapshot, homeless):
        labels[key] = "true"
        rules = barriers.part(affinity, kind)
        term = {"labelSelector": {"matchLabels": {key: "true"}}, "topologyKey": label}
        affinity[kind] = rules | {REQUIRED: [*(rules.get(REQUIRED) or ()), term]}
    affinity["nodeAffinity"] = json.loads(pod.node_affinity or "{}")
    selectors = [*_domains(homeless), *snapshot.volume_terms.get(pod.uid, ())]
    if selectors:
        terms = _all_of(filter(None, [asked.node_terms, *selectors]))
        affinity["nodeAffinity"][REQUIRED] = {"nodeSelectorTerms": terms}
    claims = [each for each in pod.claim_references if _is_a_device(snapshot, each)]
    tolerations = (each._asdict().items() for each in asked.tolerations)
    spec = {
        "containers": [_container(pod, written["containers"][0].get("image"))],
        "nodeSelector": {each.key: each.values[0] for each in asked.node_selector},
        "tolerations": [{k: v for k, v in each if v} for each in tolerations],
        "affinity": {kind: rules for kind, rules in affinity.items() if rules},
        "topologySpreadConstraints": written.get("topologySpreadConstraints"),
        "priorityClassName": pod.priority_class,
        # No claim is generated for a pod that an autoscaler imagines, so it names the real ones.
        "resourceClaims": [{"name": c.name, "resourceClaimName": c.claim} for c in claims],
    }
    return {"metadata": {"labels": labels}, "spec": {k: v for k, v in spec.items() if v}}


def _labels(pod: Pod) -> dict[str, str]:
    """Without those in which pods that are alike differ, unless its own rules may read them."""
    own = {names.POD_INDEX, names.ATTEMPT}
    own |= set() if pod.occupant.requests.terms else {names.GROUP_REPLICA, names.GANG}
    return {key: value for key, value in pod.occupant.labels.items() if key not in own}


def _container(pod: Pod, image: str | None) -> Json:
    """One container stands for all. It has to pass a dry run, and never runs."""
    requests = pod.occupant.requests
    amounts = {name: f"{n}m" for name, n in requests.resources if name != "pods"}
    ports = [
        {"containerPort": number, "hostPort": number, "protocol": protocol, "hostIP": address}
        for protocol, number, address in requests.ports
        if protocol != CHANNEL.protocol
    ]
    return {
        "name": "main",
        "image": image,
        "resources": {"requests": amounts, "limits": amounts},
        "securityContext": barriers.restricted(),
    } | ({"ports": ports} if ports else {})


def _is_a_device(snapshot: Snapshot, claim: ClaimReference) -> bool:
    """No autoscaler knows that a new node will have a channel, or gangop's virtual device."""
    is_channel = claim.template in snapshot.domains
    return bool(claim.claim) and not is_channel and claim.name != names.VIRTUAL_CLAIM


def _pod_rules(snapshot: Snapshot, homeless: Homeless) -> Iterator[tuple[str, str, str]]:
    """Each is a kind of affinity, a label of the pods that it is among, and a topology key."""
    for each in homeless.constraints:
        if each.required and not each.value and each.label in _FORESEEN:
            yield "podAffinity", _TOGETHER + owned.digest(each.id), each.label
    if any(template in snapshot.domains for template in homeless.pod.claim_templates):
        yield "podAntiAffinity", _CHANNEL, HOSTNAME  # A node has one channel.


def _domains(homeless: Homeless) -> Iterator[Sequence[NodeTerm]]:
    """It goes where its peers are, and keeps out of the domains of other replicas."""
    for each in (each for each in homeless.constraints if each.required):
        if each.value:
            yield [NodeTerm((Requirement(each.label, "In", (each.value,)),), ())]
        elif each.taken:
            yield [NodeTerm((Requirement(each.label, "NotIn", tuple(sorted(each.taken))),), ())]


def _all_of(selectors: Iterable[Sequence[NodeTerm]]) -> list[Json]:
    """The terms of one node selector that holds where all of these do."""

    def written(requirements: Iterable[Requirement]) -> list[Json]:
        return [
            {"key": HOSTNAME if key == OWN_NAME else key, "operator": operator}
            | ({"values": list(values)} if values else {})
            for key, operator, values in dict.fromkeys(requirements)
        ]

    found: list[Json] = []
    for terms in product(*dict.fromkeys(tuple(filter(any, each)) for each in selectors)):
        both = {
            "matchExpressions": written(each for term in terms for each in term.labels),
            "matchFields": written(each for term in terms for each in term.fields),
        }
        found.append({kind: entries for kind, entries in both.items() if entries})
    return found or [{}]
