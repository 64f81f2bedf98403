"""Keeps the ResourceClaims that pods share."""

import json
from collections import Counter
from collections.abc import Iterator

from gangop import backends
from gangop.api import names
from gangop.api.schema import Json
from gangop.api.status import Details, Reason
from gangop.backends import kai
from gangop.planning.model import owned
from gangop.planning.model.actions import Create, Delete, Write
from gangop.planning.model.owned import Unclaimable
from gangop.planning.model.records import CliqueSet
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.model.waits import Wait
from gangop.planning.model.workload import Clique, Workload
from gangop.planning.scheduling import podgroups, queue_settings
from gangop.planning.spec import sharing
from gangop.planning.spec.problems import Problem
from gangop.planning.spec.sharing import ClaimUse

KIND = "ResourceClaim"
MOST_USERS = 256  # Kubernetes reserves a ResourceClaim for at most this many pods.


def _shares(workload: Workload) -> Iterator[tuple[Clique, ClaimUse]]:
    owner = workload.record
    template = owner.spec.template
    for gang in workload.gangs if any(sharing.written(template)) else ():
        replica = gang.spec.set_replica
        for clique in () if gang.spec.halt else gang.cliques:
            for index in (each for each in clique.spec.indices if each not in clique.backlog):
                for share in sharing.of_pod(owner.name, template, replica, clique.spec, index):
                    yield clique, share


def problems(workload: Workload) -> Iterator[Problem]:
    for name, users in Counter(share.claim for _, share in _shares(workload)).most_common(1):
        if users > MOST_USERS:
            yield Problem(
                f"resourceSharing gives the ResourceClaim {name} to {users} pods, and Kubernetes "
                f"allows {MOST_USERS}: lower replicas, or share it at a narrower level."
            )


def writes(snapshot: Snapshot, workload: Workload) -> Iterator[Write | Unclaimable]:
    owner, waits = workload.record, dict[str, Wait | None]()
    for clique, share in _shares(workload):
        if share.claim not in waits:
            stored, waits[share.claim] = snapshot.get_object(KIND, share.claim), None
            if stored and (stored.deleting or stored.owner != owner.uid):
                waits[share.claim] = owned.in_the_way(KIND, stored)
            elif stored is None and (source := _source(snapshot, owner, share)):
                waits[share.claim] = Wait(Reason.CREATING_PODS, "Creating its shared claims.")
                yield Create(owner, KIND, _body(snapshot, owner, share, source))
            elif stored is None:
                waits[share.claim] = _missing(owner, share)
        if wait := waits[share.claim]:
            yield Unclaimable(clique, wait)
    if unwanted := workload.observed.claims.keys() - waits.keys():
        pods = (pod for pod in workload.observed.pods if not pod.finished)
        for name in unwanted.difference(*(pod.claims for pod in pods)):
            if not workload.observed.claims[name].deleting:
                yield Delete(owner, KIND, workload.observed.claims[name])


def _source(snapshot: Snapshot, owner: CliqueSet, share: ClaimUse) -> Json | None:
    for inline in owner.spec.template.resource_claim_templates or ():
        if inline.name == share.entry.name:
            return inline.template_spec
    namespace = share.entry.namespace or owner.namespace
    template = snapshot.objects["ResourceClaimTemplate"].get((namespace, share.entry.name))
    if template and (namespace == owner.namespace or template.shared_with & {owner.namespace, "*"}):
        source: Json = json.loads(template.spec)
        return source
    return None


def _body(snapshot: Snapshot, owner: CliqueSet, share: ClaimUse, source: Json) -> Json:
    meta, theirs = owned.metadata(owner, share.replica, share.claim), source.get("metadata")
    for key in ("labels", "annotations"):
        given = theirs.get(key) if isinstance(theirs, dict) else None
        meta[key] = (given if isinstance(given, dict) else {}) | meta.get(key, {})
    if backends.KAI in podgroups.backends_of(snapshot, owner):
        # KAI refuses a pod whose shared claim for GPUs is not of the pod's own queue.
        meta["labels"][kai.QUEUE_LABEL] = backends.KAI.queue(
            queue_settings.in_effect(snapshot, owner)
        )
    head = {"apiVersion": "resource.k8s.io/v1", "kind": KIND}
    return head | {"metadata": meta, "spec": source["spec"]}


def _missing(owner: CliqueSet, share: ClaimUse) -> Wait:
    """The message must not reveal whether a template exists in another namespace."""
    name, namespace = share.entry.name, share.entry.namespace or owner.namespace
    cause = "does not exist. Create it"
    written = sharing.written(owner.spec.template)
    path, entries = next(each for each in written if share.entry in each[1])
    field = f"{path}[{entries.index(share.entry)}].name"
    details = Details(kind="ResourceClaimTemplate", name=name, field=field)
    if namespace != owner.namespace:
        details = Details(field=field)
        cause = (
            f"does not exist in {namespace}, or is not shared. Ask its owner to annotate it with "
            f"{names.SHARE_WITH}: {owner.namespace}"
        )
    message = f"The ResourceClaimTemplate {name}, named in resourceSharing, {cause}."
    return Wait(Reason.WAITING_FOR_CLAIM_TEMPLATE, message, details)
