"""The node affinity that a pod gets as its gate lifts. The scheduler still has the last word."""

import json
from collections.abc import Sequence
from itertools import islice

from gangop.api.schema import Json
from gangop.placement.needs import HOSTNAME, PREFERRED, REQUIRED
from gangop.placement.nodes import OWN_NAME
from gangop.placement.query import DomainConstraint
from gangop.placement.selectors import NODE_NAME
from gangop.planning.model.records import Pod
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.model.workload import Gang
from gangop.planning.spec import barriers

# A loosely placed pod is kept off at most this many nodes of other gangs, to bound its size.
MOST_BARRED = 500
MOST_SUSPECTS = 50


def _in(key: str, value: str, operator: str = "In") -> Json:
    return {"key": key, "operator": operator, "values": [value]}


def at_release(
    snapshot: Snapshot,
    gang: Gang,
    pod: Pod,
    constraints: Sequence[DomainConstraint],
    home: str | None = None,
) -> Json | None:
    """Pins the pod to its promised node, or steers it if that is loose. None changes nothing."""
    node, own = gang.stored_promises.get(pod.uid), json.loads(pod.node_affinity or "{}")
    if node and not gang.stored_placement.loose:
        return narrowed(own, "matchFields", [_in(NODE_NAME, node)], [])
    labels = (snapshot.node_labels(node) if node else None) or {}
    required, preferred = list[Json](), list[Json]()
    for constraint in constraints:
        value = labels.get(constraint.label, constraint.value)
        if value and constraint.required:
            required.append(_in(constraint.label, value))
        elif value:
            preferred.append({"matchExpressions": [_in(constraint.label, value)]})
    if node:
        preferred.append({"matchFields": [_in(NODE_NAME, node)]})
        others = snapshot.promised_nodes - set(gang.stored_promises.values())
        hosts = ((snapshot.node_labels(name) or {}).get(HOSTNAME) for name in sorted(others))
        # The scheduler would leave barred nodes out of the domains that a spread counts.
        barred = (
            [] if pod.occupant.requests.spreads else list(islice(filter(None, hosts), MOST_BARRED))
        )
        if barred:
            required.append({"key": HOSTNAME, "operator": "NotIn", "values": barred})
    elif home:
        preferred.append({"matchFields": [_in(NODE_NAME, home)]})
    avoid = sorted(gang.avoided)
    if elsewhere := [_in(NODE_NAME, name, "NotIn") for name in avoid if "=" not in name]:
        preferred.append({"matchFields": elsewhere})
    # Where gangop has chosen the node, it has weighed these already.
    if suspects := [] if node else sorted(snapshot.suspect_nodes - {home})[:MOST_SUSPECTS]:
        preferred.append({"matchFields": [_in(NODE_NAME, name, "NotIn") for name in suspects]})
    return narrowed(own, "matchExpressions", required, preferred) if required or preferred else None


def domain_selector(
    snapshot: Snapshot, gang: Gang, pod: Pod, constraints: Sequence[DomainConstraint]
) -> Json | None:
    """The pod's required domains as a nodeSelector, which outlasts a webhook's own affinity."""
    labels = snapshot.node_labels(gang.stored_promises.get(pod.uid, "")) or {}
    required = (each.label for each in constraints if each.required)
    return {
        label: labels[label] for label in required if label in labels and label != OWN_NAME
    } or None


def pinned(spec: Json, node: str, operator: str = "In") -> Json:
    """A new pod's spec, with an affinity that only this node meets, or with NotIn all others."""
    affinity = barriers.part(spec, "affinity")
    own = barriers.part(affinity, "nodeAffinity")
    pin = narrowed(own, "matchFields", [_in(NODE_NAME, node, operator)], [])
    return spec | {"affinity": affinity | {"nodeAffinity": pin}}


def narrowed(own: Json, kind: str, required: list[Json], preferred: list[Json]) -> Json:
    """Adds to a node affinity, which is the only change that Kubernetes allows on a gated pod."""
    affinity = dict(own)
    if required:
        terms = affinity.get(REQUIRED, {}).get("nodeSelectorTerms")
        added_to = [
            # An empty term selects nothing, and must go on doing so.
            term | {kind: [*term.get(kind, ()), *required]} if any(term.values()) else term
            for term in terms or ()
        ]
        affinity[REQUIRED] = {"nodeSelectorTerms": added_to or [{kind: required}]}
    if preferred:
        added = ({"weight": 100, "preference": term} for term in preferred)
        affinity[PREFERRED] = [*affinity.get(PREFERRED, ()), *added]
    return affinity
