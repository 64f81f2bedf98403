"""Reduces nodes and topologies to records."""

import sys
from datetime import datetime

from gangop.api.schema import Json
from gangop.operator.cache.parsing import stored_fields
from gangop.placement import needs
from gangop.placement.nodes import CORDON, OWN_NAME, Node
from gangop.placement.selectors import Taint
from gangop.planning.model.records import NodeRecord, TopologyBinding


def node(raw: Json, _: object) -> NodeRecord:
    meta, spec = raw["metadata"], raw.get("spec", {})
    taints = [Taint(t["key"], t.get("value", ""), t["effect"]) for t in spec.get("taints", ())]
    if spec.get("unschedulable") and CORDON not in taints:
        taints.append(CORDON)
    labels = {sys.intern(k): sys.intern(v) for k, v in meta.get("labels", {}).items()}
    labels[OWN_NAME] = sys.intern(meta["name"])
    allocatable = needs.amounts(raw.get("status", {}).get("allocatable"))
    features = frozenset(map(sys.intern, raw.get("status", {}).get("declaredFeatures") or ()))
    read = Node(labels[OWN_NAME], labels, allocatable, tuple(taints), features)
    conditions = raw.get("status", {}).get("conditions", ())
    ready: Json = next((each for each in conditions if each["type"] == "Ready"), {})
    created = meta.get("creationTimestamp")
    changed = ready.get("lastTransitionTime") or created
    return NodeRecord(
        **stored_fields(raw),
        node=read,
        is_ready=ready.get("status", "True") == "True",
        readiness_changed=changed and datetime.fromisoformat(changed),
        created=created and datetime.fromisoformat(created),
    )


def topology_binding(raw: Json, _: object) -> TopologyBinding:
    bindings = raw["spec"].get("schedulerTopologyBindings", ())
    return TopologyBinding(
        **stored_fields(raw),
        levels={level["domain"]: level["key"] for level in raw["spec"]["levels"]},
        references={each["schedulerName"]: each["topologyReference"] for each in bindings},
    )
