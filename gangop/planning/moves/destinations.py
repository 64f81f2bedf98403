"""Asks the admission queue for nodes for new pods, while those that they would replace still run.

A dry run shows what each will need. For a move, only free nodes and the movers' own will do.
"""

from collections import Counter
from collections.abc import Hashable, Iterable, Mapping, Sequence, Set
from dataclasses import dataclass, field, replace
from datetime import timedelta
from typing import NamedTuple

from gangop.api import names
from gangop.api.schema import Json
from gangop.api.status import Reason
from gangop.placement import needs
from gangop.placement.admission import AdmissionRequest, Denial, Grant, PodSet
from gangop.placement.keys import PlannedPod, PodKey
from gangop.placement.nodes import Occupant
from gangop.placement.selectors import NODE_NAME, NodeTerm, Requirement
from gangop.planning.desired.gangs import with_claims
from gangop.planning.gpu_sharing import fractions
from gangop.planning.model.actions import CheckPod, Write
from gangop.planning.model.admission_groups import PendingSlot
from gangop.planning.model.records import ClaimReference, Pod
from gangop.planning.model.results import Clock
from gangop.planning.model.snapshot import Snapshot
from gangop.planning.model.waits import Wait
from gangop.planning.model.workload import Clique, Gang, Parts, Successor
from gangop.planning.moves.move import Move
from gangop.planning.pods.builder import new_pod
from gangop.planning.scheduling.topology import Topologies

_Keys = Mapping[tuple[Clique, int], PlannedPod]
_TROUBLE = "node.kubernetes.io/"  # The taints of a node that is cordoned or unwell.

ASKING = Wait(Reason.WAITING_FOR_ADMISSION, "gangop is looking for them.")
_NO_CAPACITY = Wait(Reason.INSUFFICIENT_CAPACITY, "There are too few. Add or free nodes.")
_OVER_QUOTA = Wait(
    Reason.POD_CREATION_FAILED, "A ResourceQuota would refuse its new pods. Raise it."
)


def can_find(move: Move) -> bool:
    """Whether gangop chooses the nodes. A share of a GPU is only found for a pod that exists."""
    return all(gang.is_fitted and not fractions.share_of(clique) for gang, clique in move.parts)


class Asked(NamedTuple):
    """What a rollout has asked of the queue for one successor."""

    gang: Gang
    request: AdmissionRequest | None = None
    """None until its dry runs have passed."""
    cliques: Mapping[PodKey, Clique] = {}


@dataclass
class Destinations:
    snapshot: Snapshot
    topologies: Topologies
    clock: Clock
    writes: list[Write] = field(default_factory=list)
    keys: set[Hashable] = field(default_factory=set)
    requests: list[AdmissionRequest] = field(default_factory=list)
    planned: dict[PlannedPod, Pod] = field(default_factory=dict)
    successors: list[Asked] = field(default_factory=list)
    """Each that was asked for, in order."""
    _known: dict[Hashable, Pod] = field(default_factory=dict)

    def find(self, move: Move) -> Mapping[PendingSlot, str] | Wait:
        """The node of each slot, or why there are none yet."""
        first, tag = move.parts[0][0], "replica" if move.replica else "move"
        tag = "segment" if move.segment else tag
        keys = {
            (clique, k): PlannedPod(gang.owner.namespace, f"{gang.hostname(clique, k)}.{tag}")
            for gang, clique in move.parts
            for k in move.slots(clique)
        }
        leaving = move.leaving_pods
        samples = self._samples(move.parts, keys, leaving)
        leaving |= {pod.uid for pod in first.spares if len(move.gangs) == 1}
        if isinstance(samples, Wait):
            return samples
        samples = {key: _kept_off(sample, move) for key, sample in samples.items()}
        request = self._request(move.parts, keys, samples, leaving)
        request = request._replace(refill=not move.cordoned, avoid=frozenset(first.avoided))
        if move.segment:  # It goes before a move of its whole clique, which could take its nodes.
            seniority = first.owner.seniority, True, -1, first.spec.set_replica, first.name
            request = request._replace(
                seniority=seniority, whole=True, surplus=move.is_surplus, refill=not move.is_surplus
            )
        answer = self.snapshot.results.get(request.key)
        nodes = answer.nodes if isinstance(answer, Grant) else {}
        if not all(map(self.snapshot.is_schedulable, nodes.values())):
            # The queue drops a grant only when nobody asks for it, so this pass does not.
            self.clock.requeue(self.clock.now + timedelta(seconds=10))
            return _NO_CAPACITY
        self.requests.append(request._replace(preempts=False, has_promises=True))
        self.planned |= samples
        if not nodes:
            return _NO_CAPACITY if answer else ASKING
        return {PendingSlot(*slot): nodes[key] for slot, key in keys.items()}

    def obstacle(self, successor: Successor, gangs: Iterable[Gang]) -> str | None:
        """Asks whether a rollout's successor would fit, and returns why it will not.

        `gangs` are all those of its set.
        """
        claiming = {c: (g, with_claims(g.owner, g.spec, c, g.backends)) for g, c in successor.parts}
        keys = {(claiming[c][1], k): key for (c, k), key in successor.keys.items()}
        samples = self._samples(parts := list(claiming.values()), keys, successor.leaving)
        own = self.snapshot.observed(parts[0][0].owner)
        leaving = successor.leaving | {pod.uid for pod in own.spares}
        # A surge that is still gated goes along with the unit that it was to stand in for.
        surge = (pod for gang in gangs if gang.spec.is_surge for pod in gang.pods if pod.gated)
        freed = [*surge, *(pod for pod in (*own.pods, *own.spares) if pod.uid in leaving)]
        if not isinstance(samples, Wait) and _outgrows_quota(
            self.snapshot, samples.values(), freed
        ):
            samples = _OVER_QUOTA
        if isinstance(samples, Wait):
            self.successors.append(Asked(parts[0][0]))
            return None if samples is ASKING else f"would be refused. {samples.message}"
        self.requests.append(request := self._request(parts, keys, samples, leaving))
        self.planned |= samples
        cliques: dict[PodKey, Clique] = {key: clique for (clique, _), key in keys.items()}
        self.successors.append(Asked(parts[0][0], request, cliques))
        answer = self.snapshot.results.get(request.key)
        if not isinstance(answer, Denial) or answer.holds or successor.is_confirmed:
            return None
        return f"{answer.shortage}."

    def _samples(
        self, parts: Parts, keys: _Keys, leaving: Set[str]
    ) -> dict[PlannedPod, Pod] | Wait:
        gangs = {clique: gang for gang, clique in parts}
        old = [pod for pod in map(self.snapshot.pods_by_uid.get, sorted(leaving)) if pod]
        if self.snapshot.is_over_quota or not old:
            return _OVER_QUOTA if old else _NO_CAPACITY
        found = {key: self._sample(gangs[c], c, k, old) for (c, k), key in keys.items()}
        wait = next((each for each in found.values() if isinstance(each, Wait)), None)
        return wait or {key: each for key, each in found.items() if isinstance(each, Pod)}

    def _request(
        self, parts: Parts, keys: _Keys, samples: Mapping[PlannedPod, Pod], leaving: frozenset[str]
    ) -> AdmissionRequest:
        first, slots = parts[0][0], dict[Clique, dict[int, PlannedPod]]()
        for (clique, index), key in keys.items():
            slots.setdefault(clique, {})[index] = key
        topology, pod_sets = self.topologies[first.owner.uid].without(leaving), list[PodSet]()
        for gang, clique in parts:
            own = slots[clique]
            # A pod that need not leave its node stays there, with its images and its caches.
            homes = {k: node for k in own if k in clique.pods and (node := clique.pods[k].node)}
            pod_sets += topology.pod_sets(gang, clique, own, homes)
        replica = first.spec.set_replica
        return AdmissionRequest(
            key=frozenset(samples),
            pod_sets=tuple(pod_sets),
            owners=(first.owner.uid,),
            priority=min(pod.occupant.priority for pod in samples.values()),
            seniority=(first.owner.seniority, True, 0, replica, first.name),
            since=first.spec.attempt_started_at,
            replica=replica,
            preempts=all(pod.preempts for pod in samples.values()),
            refill=True,
            leaving=leaving,
        )

    def _sample(self, gang: Gang, clique: Clique, index: int, old: Sequence[Pod]) -> Pod | Wait:
        """One pod stands for its clique, unless each has volumes of its own."""
        shared = self._dry_run(gang, clique, clique.spec.indices[0], None, old)
        if not (isinstance(shared, Pod) and shared.occupant.requests.volumes):
            return shared
        return self._dry_run(gang, clique, index, index, old)

    def _dry_run(
        self, gang: Gang, clique: Clique, index: int, slot: int | None, old: Sequence[Pod]
    ) -> Pod | Wait:
        assert clique.parsed
        snapshot, owner = self.snapshot, gang.owner
        key = owner.uid, gang.name, clique.key, clique.parsed.revision, slot
        is_new, refusal = key not in self.keys, snapshot.refusals.get(key)
        self.keys.add(key)
        successor = gang.amended(attempt=gang.spec.attempt + 1)  # Its name is still free.
        if key in snapshot.dry_runs:
            if key not in self._known:
                pod = new_pod(snapshot, successor, clique, index)
                sample = snapshot.dry_runs[key] or _by_template(snapshot, clique, pod.build(), old)
                self._known[key] = _without_ephemeral_volumes(sample)
            return self._known[key]
        if is_new and (not refusal or self.clock.has_passed(refusal.retry_at)):
            self.writes.append(CheckPod(owner, key, new_pod(snapshot, successor, clique, index)))
        return Wait(Reason.POD_CREATION_FAILED, refusal.message) if refusal else ASKING


def _outgrows_quota(snapshot: Snapshot, new: Iterable[Pod], freed: Iterable[Pod]) -> bool:
    """A dry run tries one pod, so it cannot show that all of them together are too many."""
    growth = Counter[str]()
    for pod in new:
        growth.update(dict(pod.occupant.requests.resources))
    for pod in freed:
        growth.subtract(dict(pod.occupant.requests.resources))
    return any(growth[name] > max(left, 0) for name, left in snapshot.quota_left.items())


def _by_template(snapshot: Snapshot, clique: Clique, body: Json, old: Sequence[Pod]) -> Pod:
    """A full quota lets no dry run through, though the old pods will free what the new ones take.

    Admission may add tolerations, so it is taken to tolerate what the old pods' nodes are for.
    """
    spec, meta = body["spec"], body["metadata"]
    like = min(old, key=lambda pod: not (pod.slot and pod.slot.clique == clique.spec.name))
    nodes = filter(None, (snapshot.node(pod.node) for pod in old if pod.node and pod.ready))
    taints = {t.key for node in nodes for t in node.taints if not t.key.startswith(_TROUBLE)}
    tolerated = [
        *(spec.get("tolerations") or ()),
        *({"key": k, "operator": "Exists"} for k in sorted(taints)),
    ]
    claims = tuple(
        ClaimReference(c["name"], c.get("resourceClaimTemplateName"), c.get("resourceClaimName"))
        for c in spec.get("resourceClaims") or ()
    )
    named = tuple(each.claim for each in claims if each.claim)
    requests = needs.pod_requests(spec, like.namespace, meta["labels"])
    return Pod(
        namespace=like.namespace,
        name=meta["name"],
        uid="",
        created=like.created,
        gates=(names.GATE,),
        occupant=Occupant(requests, like.namespace, meta["labels"], like.occupant.priority),
        node_constraints=needs.node_constraints(spec | {"tolerations": tolerated}),
        claim_templates=tuple(each.template for each in claims if each.template),
        claim_references=claims,
        claims=named,
        named_claims=named,
        preempts=like.preempts,
    )


def _without_ephemeral_volumes(sample: Pod) -> Pod:
    """Their claims are made only for a pod that exists, wherever that goes."""
    requests = sample.occupant.requests
    lasting = requests._replace(volumes=tuple(m for m in requests.volumes if not m.ephemeral))
    return replace(sample, occupant=sample.occupant._replace(requests=lasting))


def _kept_off(sample: Pod, move: Move) -> Pod:
    """Its tolerations may allow the cordoned nodes, but moving there would end no drain."""
    own = sample.node_constraints
    if not (move.cordoned and own):
        return sample
    elsewhere = NodeTerm((), (Requirement(NODE_NAME, "NotIn", tuple(sorted(move.cordoned))),))
    return replace(sample, node_constraints=own._replace(also=(*own.also, (elsewhere,))))
