"""Adopts the objects that have no controller and that the set could have made.

A restore from a backup or an orphan deletion leaves such objects. Those that still name an earlier
set are not adopted: Kubernetes is deleting them, as that set's deletion asked.
"""

import json
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace

from gangop.api import names
from gangop.api.crds import CLIQUE, GANG, SCALING_GROUP
from gangop.api.schema import Json
from gangop.planning.model import owned
from gangop.planning.model.actions import Adopt
from gangop.planning.model.indices import Indices
from gangop.planning.model.records import (
    ComputeDomain,
    OwnedObject,
    Pod,
    Stored,
    Versioned,
    last_accepted,
)
from gangop.planning.model.snapshot import SetSnapshot, Snapshot
from gangop.planning.model.waits import Wait
from gangop.planning.model.workload import ScaleTarget

_HASH = "[0-9a-f]{10}"


def writes(snapshot: Snapshot, observed: SetSnapshot) -> Iterator[Adopt]:
    owner = observed.record
    ours = owned.metadata(owner, None, "")["ownerReferences"]
    members = _members(observed) if observed.strays else ()
    managed = (each for _, each in observed.strays if isinstance(each, ComputeDomain))
    domains = {each.claim_template: each for each in managed} | dict(snapshot.domains)
    for kind, each in observed.strays:
        if each.orphan and not each.deleting and _matches(owner.name, members, kind, each):
            version = each.orphan.version
            target = Versioned(
                namespace=each.namespace, name=each.name, uid=each.uid, version=version
            )
            others = [r for r in json.loads(each.orphan.references) if r["uid"] != owner.uid]
            values = _rejoined(each, domains) if isinstance(each, Pod) else {}
            yield Adopt(
                owner, kind, target, values | {"/metadata/ownerReferences": [*ours, *others]}
            )


def _rejoined(pod: Pod, domains: Mapping[str, ComputeDomain]) -> Json:
    """A restored pod names the UIDs of lost ComputeDomains, though it may run in the new ones."""
    claimed = [domains[name] for name in pod.claim_templates if name in domains]
    has_joined = pod.phase == "Running" and all(pod.node in each.joined for each in claimed)
    if not (has_joined and any(map(pod.is_stranded, claimed))):
        return {}
    pointer = "/metadata/annotations/" + names.COMPUTE_DOMAINS.replace("/", "~1")
    return {pointer: ",".join(each.uid for each in claimed)}


def occupied(observed: SetSnapshot) -> dict[int, Wait]:
    """By set replica, a live pod that is not the set's, in a slot that the set would fill."""
    pods = [each for _, each in observed.strays if isinstance(each, Pod) and each.live]
    filled = {pod.slot for pod in observed.pods if pod.live} if pods else set()
    found: dict[int, Wait] = {}
    for pod in sorted(pods, key=lambda pod: pod.name):
        if pod.marked_slot and pod.marked_slot not in filled:
            found.setdefault(pod.marked_slot.replica, owned.in_the_way("Pod", pod))
    return found


def with_missing_parts(
    observed: SetSnapshot,
    targets: list[ScaleTarget],
    of_group: Callable[[str, int], tuple[Indices, list[int]]],
) -> list[ScaleTarget]:
    """A restore may not have brought everything yet, so what a new set finds can only raise its
    scale above the template's. Only a scale target, or a PodGang's count of pods, can lower it."""
    if observed.record.status.conditions:
        return targets

    def raised(target: ScaleTarget) -> ScaleTarget:
        spec, base = target.spec, target.name.removesuffix(f"-{target.member}")
        is_known = target.stored or (target.kind == CLIQUE.name and base in observed.gangs)
        if is_known or spec.replicas >= spec.template_replicas:
            return target
        target = replace(target, spec=spec.model_copy(update={"replicas": spec.template_replicas}))
        if target.kind == CLIQUE.name:
            return target
        indices, extras = of_group(target.member, spec.template_replicas)
        return replace(target, indices=indices, extras=extras)

    return list(map(raised, targets))


def _members(observed: SetSnapshot) -> tuple[str, ...]:
    """The endings of the names that belong to a clique or a group."""
    accepted = last_accepted(observed.revisions.values())
    specs = filter(None, (observed.record.parsed, accepted and accepted.parsed))
    templates = (parsed.spec.template for parsed in specs)
    found = {each.name for t in templates for part in (t.cliques, t.groups) for each in part}
    found.update(name for revision in observed.revisions.values() for name in revision.cliques)
    return tuple(f"-{name}" for name in found)


def _matches(set_name: str, members: tuple[str, ...], kind: str, stray: Stored) -> bool:
    """The labels are not enough. People copy them, and a set deletes what it has no use for."""
    base = names.join(set_name, stray.replica)
    in_replica = stray.replica is not None and f"{stray.name}-".startswith(f"{base}-")
    match kind:
        case "Pod":
            return True  # It is a stray only if it is a spare, or its hostname fits its labels.
        case "Service":
            return in_replica and stray.name == base
        case GANG.name | CLIQUE.name | SCALING_GROUP.name:
            return in_replica
        case "ControllerRevision":
            return _is_named(stray, set_name, _HASH)
        case "ResourceClaimTemplate":
            return _is_named(stray, set_name, f"gang-ready|devices-{_HASH}")
        case "ResourceClaim":
            return in_replica or stray.name.startswith(f"{set_name}-all-")
        case "HorizontalPodAutoscaler" | "PodDisruptionBudget":
            return in_replica and _has_digest(stray) and stray.name.endswith(members)
    if isinstance(stray, ComputeDomain):
        return in_replica and stray.claim_template == stray.name
    # Another scheduler's PodGroup, whose name may have been cut short.
    return _has_digest(stray) and stray.name.startswith(base[:52])


def _is_named(stray: Stored, set_name: str, ending: str) -> bool:
    return bool(re.fullmatch(f"{re.escape(set_name)}-({ending})", stray.name))


def _has_digest(stray: Stored) -> bool:
    return isinstance(stray, OwnedObject) and bool(stray.digest)
