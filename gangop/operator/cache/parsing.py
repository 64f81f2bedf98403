"""Reduces raw objects to the planner's records."""

import dataclasses
import json
import sys
from collections.abc import Mapping
from datetime import datetime
from fractions import Fraction
from functools import lru_cache
from typing import TypeVar

from pydantic import ValidationError

from gangop.api import names
from gangop.api.podcliqueset import PodCliqueSetStatus
from gangop.api.podgang import PodGangSpec, PodGangStatus
from gangop.api.reservation import GPUReservationSpec, GPUReservationStatus
from gangop.api.scale_targets import ScaleSpec
from gangop.api.schema import Json
from gangop.api.units import stored_quantity
from gangop.backends import kueue
from gangop.operator.cache import container_exits, older_forms, pod_claims, pod_identity, pod_status
from gangop.placement import needs
from gangop.placement.nodes import Occupant
from gangop.placement.selectors import label_selector
from gangop.planning.model import records
from gangop.planning.rollout import accepted_spec, history
from gangop.planning.spec.controls import read_controls
from gangop.planning.spec.domain_scopes import group_in
from gangop.planning.spec.parsed_spec import read_spec

T = TypeVar("T")

_NO_UIDS = frozenset[str]()
_NODE_BOUND = frozenset({"DaemonSet", "Node"})


@records.record
class Quota(records.Stored):
    headroom: Mapping[str, Fraction]
    scope: object

    @property
    def is_exceeded(self) -> bool:
        return any(left < 0 for left in self.headroom.values())


def stored_fields(raw: Json) -> Json:
    meta = raw["metadata"]
    owners = [ref["uid"] for ref in meta.get("ownerReferences", ()) if ref.get("controller")]
    labels = meta.get("labels", {})
    replica = labels.get(names.SET_REPLICA, "")
    set_name = labels.get(names.SET) if labels.get(names.MANAGED_BY) == names.MANAGER else None
    return {
        "namespace": sys.intern(meta.get("namespace", "")),
        "name": meta["name"],
        "uid": meta["uid"],
        "owner": sys.intern(owners[0]) if owners else None,
        "deleting": "deletionTimestamp" in meta,
        "replica": int(replica) if replica.isdecimal() else None,
        "set_name": sys.intern(set_name) if set_name else None,
        "orphan": _orphan(meta) if set_name and not owners else None,
    }


def _orphan(meta: Json) -> records.Orphan:
    references = json.dumps(meta.get("ownerReferences", []))
    return records.Orphan(meta.get("resourceVersion", ""), references)


def versioned_fields(raw: Json) -> Json:
    meta = raw["metadata"]
    version, generation = meta["resourceVersion"], meta.get("generation", 1)
    return stored_fields(raw) | {"version": version, "generation": generation}


def _created(raw: Json) -> datetime:
    return datetime.fromisoformat(raw["metadata"]["creationTimestamp"])


def clique_set(raw: Json, previous: records.CliqueSet | None) -> records.CliqueSet:
    annotations = raw["metadata"].get("annotations", {})
    inputs = raw["metadata"]["generation"], group_in(annotations)
    if previous and (previous.generation, group_in(previous.annotations)) == inputs:
        parsed, problems = previous.parsed, previous.problems
    else:
        parsed, problems = read_spec(raw.get("spec", {}), annotations)
    status = PodCliqueSetStatus.model_validate(raw.get("status", {}))
    first = previous.first_version if previous else int(raw["metadata"]["resourceVersion"])
    return records.CliqueSet(
        **versioned_fields(raw),
        created=_created(raw),
        parsed=parsed,
        problems=problems,
        controls=read_controls(raw.get("spec", {})),
        labels=raw["metadata"].get("labels", {}),
        # kubectl's is a copy of the whole object.
        annotations={k: v for k, v in annotations.items() if not k.startswith("kubectl.")},
        status=status,
        first_version=(status.first_resource_version or 0) if status.conditions else first,
    )


def gang(raw: Json, previous: records.StoredGang | None) -> records.StoredGang:
    same = previous and previous.generation == raw["metadata"].get("generation")
    spec = previous.spec if previous and same else _gang_spec(raw)
    try:
        status = PodGangStatus.model_validate(raw["status"]) if "status" in raw else None
    except ValidationError:  # It was edited, and the next pass writes it anew.
        status = None
    return records.StoredGang(
        **versioned_fields(raw) | {"replica": raw["spec"]["setReplica"]},
        created=_created(raw),
        spec=spec,
        status=status,
        health=older_forms.health(spec, status) if status else {},
    )


def _gang_spec(raw: Json) -> PodGangSpec:
    """One that cannot be read gets no cliques, so that the planner makes the PodGang again."""
    try:
        return PodGangSpec.model_validate(raw["spec"])
    except ValidationError:
        identity = {key: raw["spec"].get(key) for key in ("podCliqueSet", "setReplica", "baseGang")}
        blank = {"attempt": 1, "attemptStartedAt": _created(raw), "cliques": []}
        return PodGangSpec.model_validate(identity | blank)


def reservation(raw: Json, _: object) -> records.Reservation:
    return records.Reservation(
        **versioned_fields(raw),
        created=_created(raw),
        spec=GPUReservationSpec.model_validate(raw["spec"]),
        status=GPUReservationStatus.model_validate(raw["status"]) if "status" in raw else None,
    )


def target(raw: Json, _: object) -> records.StoredScaleTarget:
    return records.StoredScaleTarget(
        **versioned_fields(raw),
        spec=ScaleSpec.model_validate(raw["spec"]),
        status=raw.get("status", {}),
        annotations=raw["metadata"].get("annotations", {}),
    )


def service(raw: Json, _: object) -> records.Service:
    return records.Service(
        **versioned_fields(raw),
        selector=older_forms.service_selector(raw["spec"].get("selector", {})),
        publishes_unready=raw["spec"].get("publishNotReadyAddresses", False),
    )


def _pin(spec: Json) -> str | None:
    """The one node to which the pod's required node affinity confines it, if there is one."""
    of_nodes = (spec.get("affinity") or {}).get("nodeAffinity") or {}
    terms = (of_nodes.get(needs.REQUIRED) or {}).get("nodeSelectorTerms", ())
    last = [(term.get("matchFields") or [{}])[-1] for term in terms if any(term.values())]
    if last and all(each == last[0] and each.get("operator") == "In" for each in last):
        return sys.intern(last[0]["values"][0])
    return None


def pod(raw: Json, previous: records.Pod | None) -> records.Pod:
    """This runs for every event of every pod, so rare fields are read only where they are set."""
    meta, spec, status = raw["metadata"], raw["spec"], raw.get("status", {})
    annotations = meta.get("annotations", {})
    slot, attempt, revision = pod_identity.read(raw)
    tenancy = _tenancy(raw, bool(slot))
    has_set = pod_identity.has_set(meta)
    set_name = pod_identity.set_name(raw, slot, has_set) if slot else None
    marked = slot if set_name else None
    # A fraction that has lost its owner is still on its GPU, and must not pass for a holder.
    slot = slot if tenancy or has_set else None
    conditions = {condition["type"]: condition for condition in status.get("conditions", ())}
    node, promised = spec.get("nodeName"), annotations.get(names.PROMISED) if slot else None
    ready = bool(node) and conditions.get("Ready", {}).get("status") == "True"
    restarts = sum([each.get("restartCount", 0) for each in pod_status.containers(status)])

    if not slot and names.SPARE in meta.get("labels", ()):  # So that it can be adopted.
        set_name = annotations.get(names.SET)

    fields = stored_fields(raw)
    fields["replica"] = slot.replica if slot else None
    fields["set_name"] = set_name
    fields["orphan"] = _orphan(meta) if set_name and not fields["owner"] else None
    if "schedulingGates" in spec:
        fields |= _gates(spec)
    spare = _spare(meta) if has_set and not slot else None
    if (slot or spare) and not (node or names.GATE in fields.get("gates", ())):
        fields["pinned"] = _pin(spec)
    if "resourceClaims" in spec or "extendedResourceClaimStatus" in status:
        fields |= pod_claims.fields(spec, status)
    if (slot or tenancy or spare) and (not ready or status.get("phase") == "Failed"):
        fields["trouble"] = pod_status.trouble(status, conditions)[: pod_status.LONGEST_TROUBLE]
    if (spare and node) or (not node and pod_status.is_refused(conditions)):
        fields["node_constraints"] = _shared(needs.node_constraints(spec))
    if spec.get("restartPolicy", "Always") != "Always":
        fields["is_job"] = True
        fields["job_since"] = pod_status.bound_at(raw, conditions) if node else None
    disruption = pod_status.disruption(conditions)
    if slot and (restarts or disruption or not ready or status.get("phase") == "Failed"):
        fields |= _endings(spec, status, conditions)
    if tenancy or spare:
        fields["refused_since"] = pod_status.refused_since(raw, conditions)
    if kueue.TOTAL in annotations:
        group = meta.get("labels", {}).get(kueue.GROUP_LABEL, "")
        marks = annotations.get(kueue.ROLE, ""), annotations[kueue.TOTAL]
        rest = annotations.get(kueue.SERVING), annotations.get(kueue.LABELS_DIGEST)
        fields["kueue"] = _shared(records.Membership(group, *marks, *rest))
    if names.DEVICES_READY in annotations:
        fields["awaits_devices"] = annotations[names.DEVICES_READY] == "false"
        fields["preflight"] = pod_status.preflight(spec, status)
    unproven = node and not ready and not restarts
    domains = annotations.get(names.COMPUTE_DOMAINS)
    return records.Pod(
        **fields,
        created=_created(raw),
        slot=slot,
        marked_slot=marked,
        attempt=attempt,
        revision=sys.intern(revision),
        node=sys.intern(node) if node else None,
        phase=sys.intern(status.get("phase", "Pending")),
        ready=ready,
        domain_uids=frozenset(domains.split(",")) if domains else _NO_UIDS,
        occupant=_occupant(raw, previous),
        promised=sys.intern(promised) if promised else None,
        nominated=status.get("nominatedNodeName"),
        scheduler=sys.intern(spec.get("schedulerName") or names.DEFAULT_SCHEDULER),
        priority_class=sys.intern(name) if (name := spec.get("priorityClassName")) else None,
        preempts=spec.get("preemptionPolicy") != "Never",
        evictable=_NODE_BOUND.isdisjoint([ref["kind"] for ref in meta.get("ownerReferences", ())]),
        gone_by=datetime.fromisoformat(when) if (when := meta.get("deletionTimestamp")) else None,
        finalizers=tuple(meta.get("finalizers", ())),
        generation=meta.get("generation"),
        restarts=restarts,
        starting=bool(unproven and pod_status.was_never_ready(status, conditions)),
        bound_at=pod_status.bound_at(raw, conditions) if node and slot and not ready else None,
        stamps=pod_status.stamps(conditions, bool(node), ready) if slot else (None, None),
        at_start_barrier=annotations.get(names.RELEASED) == "false",
        disruption=disruption,
        initial_hash=sys.intern(annotations.get(names.FOUNDING, "")),
        begun=pod_status.has_begun(status),
        forced=meta.get("deletionGracePeriodSeconds") == 0,
        tenancy=tenancy,
        spare=spare,
    )


def _spare(meta: Json) -> records.Spare | None:
    gang = meta.get("labels", {}).get(names.SPARE)
    digest = meta.get("annotations", {}).get(names.SPEC_DIGEST, "")
    return records.Spare(gang, digest) if gang else None


def _endings(spec: Json, status: Json, conditions: Json) -> Json:
    exits = container_exits.read(spec, status) if status else ()
    if not (exits or status.get("phase") == "Failed" or pod_status.disruption(conditions)):
        return {}
    codes = {each.code for each in exits if each.is_final}
    others = container_exits.unfinished(spec, status) if codes else {}
    return {
        "exits": exits,
        "unfinished": tuple(others),
        "is_finishing": codes == {0} and all(others.values()),
        "has_crashed": any(codes),
        "is_rejected": pod_status.is_rejected(status),
        "conditions": frozenset(
            k for k, each in conditions.items() if each.get("status") == "True"
        ),
    }


def _gates(spec: Json) -> Json:
    fields: Json = {"gates": tuple(sys.intern(gate["name"]) for gate in spec["schedulingGates"])}
    if names.GATE not in fields["gates"]:
        return fields
    affinity = (spec.get("affinity") or {}).get("nodeAffinity")
    fields["node_constraints"] = _shared(needs.node_constraints(spec))
    fields["node_affinity"] = sys.intern(json.dumps(affinity)) if affinity else None
    return fields


def foreign_pod(raw: Json, previous: records.Pod | None) -> records.Pod:
    """A pod of an unwatched namespace, which takes capacity but must never be touched."""
    return dataclasses.replace(
        pod(raw, previous), slot=None, tenancy=None, spare=None, evictable=False
    )


def placeholder(raw: Json, previous: records.Pod | None) -> records.Pod:
    owner = raw["metadata"]["labels"][names.PLACEHOLDER]
    replica = stored_fields(raw)["replica"]
    return dataclasses.replace(foreign_pod(raw, previous), placeholder_of=owner, replica=replica)


def _tenancy(raw: Json, has_slot: bool) -> records.Tenancy | None:
    """The pod's GPUReservation, by its spec, owner or finalizer, as people edit annotations."""
    meta, spec, mark = raw["metadata"], raw["spec"], None
    if has_slot:
        claims = spec.get("resourceClaims")
        if claims and any(claim.get("name") == names.SHARE_CLAIM for claim in claims):
            variables = (each for c in spec["containers"] for each in c.get("env", ()))
            marks = (v.get("value") for v in variables if v["name"] == names.RESERVATION_VARIABLE)
            mark = next(marks, None)
    elif owners := [o for o in meta.get("ownerReferences", ()) if o["kind"] == "GPUReservation"]:
        mark = f"{meta['name']}/{owners[0]['uid']}" if owners[0]["name"] == meta["name"] else None
    elif names.HOLDER_FINALIZER in meta.get("finalizers", ()):
        mark = meta.get("annotations", {}).get(names.RESERVATION) or f"{meta['name']}/{meta['uid']}"
    if not mark:
        return None
    name, _, uid = mark.partition("/")
    grace = spec.get("terminationGracePeriodSeconds", 30)
    return records.Tenancy(name, uid, spec.get("hostname", ""), grace)


@lru_cache(maxsize=4096, typed=True)
def _shared(value: T) -> T:
    """Returns an equal value seen before, so that pods that are alike share one in memory."""
    return value


def _occupant(raw: Json, previous: records.Pod | None) -> Occupant:
    meta, spec, status = raw["metadata"], raw["spec"], raw.get("status", {})
    labels, generation = meta.get("labels", {}), meta.get("generation")
    leaving = "deletionTimestamp" in meta
    # A resize changes the generation, and from then on the status, until the two agree.
    if (
        previous
        and generation
        and not (previous.occupant.resizing or needs.is_resize_refused(status))
    ):
        known = previous.generation, previous.occupant.labels, previous.occupant.leaving
        if known == (generation, labels, leaving):
            return previous.occupant
    written = held = needs.pod_requests(spec, meta["namespace"], labels)
    if "containerStatuses" in status:
        held = held._replace(resources=tuple(sorted(needs.resource_requests(spec, status).items())))
    return Occupant(
        _shared(held),
        sys.intern(meta["namespace"]),
        {sys.intern(key): sys.intern(value) for key, value in labels.items()},
        spec.get("priority", 0),
        leaving,
        held != written,
    )


def compute_domain(raw: Json, _: object) -> records.ComputeDomain:
    spec, status = raw["spec"], raw.get("status") or {}
    nodes = status.get("nodes") or ()
    # Drivers before v25.8 report readiness for the whole domain only.
    ready = (node for node in nodes if node.get("status", status.get("status")) == "Ready")
    return records.ComputeDomain(
        **versioned_fields(raw),
        owners=frozenset(each["uid"] for each in raw["metadata"].get("ownerReferences", ())),
        claim_template=spec["channel"]["resourceClaimTemplate"]["name"],
        num_nodes=spec.get("numNodes", 0),
        joined=frozenset(node["name"] for node in nodes),
        ready=frozenset(node["name"] for node in ready),
    )


def is_ours(raw: Json) -> bool:
    owners = raw["metadata"].get("ownerReferences", ())
    return any(each["apiVersion"] == names.API_VERSION for each in owners)


def group_object(raw: Json, _: object) -> records.OwnedObject:
    digest = raw["metadata"].get("annotations", {}).get(names.SPEC_DIGEST, "")
    return records.OwnedObject(**versioned_fields(raw), digest=digest)


def disruption_budget(raw: Json, _: object) -> records.OwnedObject:
    record, selector = group_object(raw, None), raw.get("spec", {}).get("selector")
    if selector is None:
        return record
    allowed = raw.get("status", {}).get("disruptionsAllowed", 0)
    return dataclasses.replace(
        record, selector=label_selector(selector), disruptions_allowed=allowed
    )


def revision(raw: Json, previous: records.Revision | None) -> records.Revision:
    meta = raw["metadata"]
    cliques = previous.cliques if previous else {}
    if is_ours(raw) and not cliques:
        cliques = history.read(meta["name"], raw.get("data") or {})
    annotations = dict(meta.get("annotations", {})) if cliques else {}
    text = annotations.pop(accepted_spec.ANNOTATION, None)
    if previous and previous.accepted_text == text:
        accepted = previous.accepted
    else:
        accepted = accepted_spec.read(meta["name"], text, cliques) if text else None
    return records.Revision(
        **versioned_fields(raw),
        number=raw["revision"],
        cliques=cliques,
        accepted_text=text,
        accepted=accepted,
        annotations=annotations,
    )


def bare(raw: Json, _: object) -> records.Stored:
    return records.Stored(**stored_fields(raw))


def quota(raw: Json, _: object) -> Quota:
    status, spec = raw.get("status", {}), raw.get("spec", {})
    used = status.get("used", {})
    headroom = {
        resource: stored_quantity(hard) - stored_quantity(used.get(resource, hard))
        for resource, hard in status.get("hard", {}).items()
    }
    scope = spec.get("scopes"), spec.get("scopeSelector")
    return Quota(**stored_fields(raw), headroom=headroom, scope=scope)
