"""Brings one request closer to its shares: packs it, or keeps holders ahead of it."""

import itertools
import json
from collections import Counter
from collections.abc import Hashable, Iterator, Sequence, Set
from dataclasses import dataclass, field
from datetime import datetime, timedelta

from gangop.api.reservation import Share
from gangop.api.schema import Json
from gangop.placement.admission import Denial, Grant
from gangop.placement.selectors import NODE_NAME
from gangop.planning.gpu_sharing import holders, packing, penalties, teardown
from gangop.planning.gpu_sharing.binning import Bins
from gangop.planning.gpu_sharing.drafts import Draft, is_parked
from gangop.planning.gpu_sharing.holders import Design
from gangop.planning.gpu_sharing.packing import Packer, Packing
from gangop.planning.gpu_sharing.passes import KIND, ReservationPlan, ReservationSnapshot
from gangop.planning.model.actions import Create, Release, subject
from gangop.planning.model.share_requests import FractionalPod, ShareRequest, ShareWait
from gangop.planning.model.waits import quoted
from gangop.planning.scheduling import node_affinity, preemption

# A share is often freed a moment later, as in a rollout. Counted from a time in whole seconds.
DELAY = timedelta(seconds=2)
MOST_WAITING_PER_CLIQUE = 32


@dataclass
class Line:
    """What the requests before this one have done in this pass."""

    half_held: set[tuple[str, str]] = field(default_factory=set)
    """By class and node, the GPUs that gangs with some of theirs are waiting for."""
    waiting: Counter[tuple[str, str]] = field(default_factory=Counter)
    """By set UID and terms, the requests with holders ahead."""
    coming: dict[Hashable, list[list[FractionalPod]]] = field(default_factory=dict)
    """New GPUs with their fractions, by what those are like."""


class Acquisition:
    def __init__(
        self,
        snapshot: ReservationSnapshot,
        request: ShareRequest,
        ahead: Sequence[Draft],
        line: Line,
        plan: ReservationPlan,
        now: datetime,
    ) -> None:
        self._snapshot, self._request, self._ahead = snapshot, request, ahead
        self._line, self._plan, self._now = line, plan, now
        self._gated = request.fitted and not snapshot.config.holders.is_foreign
        self._pending = [each for each in ahead if not each.spec.gpu]
        self._standing = ""

    def run(self, held: Sequence[Draft]) -> None:
        """`held` are the namespace's GPUs that may take more."""
        uids = self._request.pods
        if (shapes := self._snapshot.shapes[self._request.key]) is None:
            stand_still(self._snapshot, self._request.key, self._ahead, self._plan)
            return
        self._packer = Packer(self._snapshot, self._request, dict(zip(uids, shapes, strict=True)))
        # Holders that another queue has are left as they are, for the sake of their place in it.
        packed = self._packer.pack(held, regroup=self._gated)
        self._no_room = "No GPU that is held has room for it"
        if any(each.spec.priority != self._request.admission.priority for each in held):
            self._no_room = "No GPU that is held at its priority has room for it"
        used = {draft for _, draft, _ in packed.seated}
        placed = [each for each in self._ahead if each in used]
        if not packed.bins:
            if isinstance(result := self._ask(packed, []), Denial):
                self._wait_half_held(placed, hopeless=True)
            elif result:
                self._assign(packed)
            else:
                self._count_on(packed, placed)
            return
        for draft in self._ahead:
            if draft.spec.gpu and draft not in used and not draft.shares:
                message = f"Its holder got a GPU on {draft.spec.gpu.node}, where it does not fit."
                if lack := self._packer.lack_of_its_own(packed.bins[0]):
                    message += f" It {lack}."
                self._penalize(message, draft.spec.gpu.node)
        if self._may_acquire(packed, placed):
            self._acquire(packed, placed)

    def _say(self, message: str, victims: Set[str] = frozenset(), unaligned: bool = False) -> None:
        self._plan.answers[self._request.key] = ShareWait(message, victims, unaligned)

    def _penalize(self, message: str, node: str | None = None) -> None:
        penalties.add(self._request.key, message, node, self._plan, self._now)

    def _may_acquire(self, packed: Packing, placed: Sequence[Draft]) -> bool:
        request, line = self._request, self._line
        penalty = self._plan.penalties.get(request.key)
        if penalty and not self._plan.has_passed(penalty.not_before, self._now):
            self._say(f"{penalty.message} It tries again at {penalty.not_before:%H:%M:%S} UTC.")
            for draft in () if penalty.gave_back else self._pending:
                draft.awaited = True
            return False
        if not self._gated and (obstacle := self._obstacle(packed, placed)):
            self._say(obstacle)
            return False
        self._say(f"{self._no_room}, so gangop is reserving one.")
        if (
            line.waiting[request.wants[0].set_uid, request.wants[0].terms]
            >= MOST_WAITING_PER_CLIQUE
        ):
            return False
        if self._ahead:
            return True
        binner = self._packer.binner
        for wants in line.coming.get(self._likeness(packed), ()):
            binner.shapes |= {
                want.pod.uid: binner.shapes[request.wants[0].pod.uid] for want in wants
            }
            if binner.could_share([*wants, *request.wants]):
                wants += request.wants
                self._say(f"{self._no_room}. It shares the one that {wants[0].slot} waits for.")
                return False
        return self._plan.has_passed(request.admission.since + DELAY, self._now)

    def _obstacle(self, packed: Packing, placed: Sequence[Draft]) -> str | None:
        """Why GPUs that it got one by one would only stand idle."""
        if len(packed.bins) + len(placed) > 1:
            reach, needed = self._packer.reach(), len(packed.bins) + len(placed)
            if self._line.half_held.intersection(reach):
                return "It needs several GPUs, and an earlier gang has yet to get all of its own."
            if self._request.fitted and 0 < reach.total() < needed:
                return (
                    f"It needs {needed} GPUs, and the nodes that suit it have {reach.total()} in "
                    "all. Add some, or ask for less."
                )
        lack = self._packer.lack_of_others() if self._request.fitted and not self._ahead else None
        return lack and f"It takes no share until all of it fits. It {lack}."

    def _likeness(self, packed: Packing) -> Hashable:
        """None unless all that it needs is room on one GPU, for pods that are alike."""
        wants, shapes = self._request.wants, self._packer.binner.shapes
        alike = {(want.terms, shapes[want.pod.uid]) for want in wants}
        free = len(alike) == 1 and not any(
            constraint.required for want in wants for constraint in want.constraints
        )
        simple = len(packed.bins) == 1 and len(packed.bins[0]) == len(self._request.admission.key)
        return alike.pop() if free and simple else None

    def _acquire(self, packed: Packing, placed: Sequence[Draft]) -> None:
        request, bins = self._request, packed.bins
        self._line.waiting[request.wants[0].set_uid, request.wants[0].terms] += 1
        if not self._gated and not self._has_domains(packed):
            bins = bins[:1]  # The others follow it into its domain.
        drafts = list(self._reserve(packed, bins))
        pods = [
            self._hold(draft, wants, self._design(packed, wants, draft.spec.origin.shunned or ()))
            for draft, wants in zip(drafts, bins, strict=True)
            if draft
        ]
        result: Denial | bool = False
        if self._gated and len(pods) == len(bins) and all(pods):
            result = self._admit(packed, [draft for draft in drafts if draft])
        denied = isinstance(result, Denial)
        if self._gated and not denied:
            self._count_on(packed, placed)
        elif not self._wait_half_held(placed, hopeless=denied):
            return
        for draft in filter(None, drafts):
            draft.awaited = True
        if (likeness := self._likeness(packed)) and not denied:
            self._line.coming.setdefault(likeness, []).append(list(request.wants))

    def _has_domains(self, packed: Packing) -> bool:
        constraints = (
            constraint for wants in packed.bins for want in wants for constraint in want.constraints
        )
        return all(
            constraint.value or constraint.id in packed.domains
            for constraint in constraints
            if constraint.required
        )

    def _design(
        self, packed: Packing, wants: Sequence[FractionalPod], shunned: Sequence[str] = ()
    ) -> Design:
        """The admission queue sees to the topology of a gated holder."""
        labels: list[Json] = []
        for constraint in {
            t.id: t for want in wants for t in want.constraints if t.required
        }.values():
            if value := constraint.value or packed.domains.get(constraint.id):
                labels.append({"key": constraint.label, "operator": "In", "values": [value]})
            elif not constraint.lenient:
                labels.append({"key": constraint.label, "operator": "Exists"})
                if constraint.taken:
                    labels.append(
                        {
                            "key": constraint.label,
                            "operator": "NotIn",
                            "values": sorted(constraint.taken),
                        }
                    )
        fields = [{"key": NODE_NAME, "operator": "NotIn", "values": [node]} for node in shunned]
        narrowing = {} if self._gated else {"matchExpressions": labels, "matchFields": fields}
        return holders.design(self._snapshot.config, wants, self._gated, narrowing)

    def _reserve(self, packed: Packing, bins: Bins) -> Iterator[Draft | None]:
        """The reservation ahead of each bin. Spare ones go before any is made."""
        snapshot, request, binner = self._snapshot, self._request, self._packer.binner
        spare = sorted(self._pending, key=lambda each: (each.stored.created, each.name))
        found: list[Draft | None] = []
        for wants in bins:
            terms = self._design(packed, wants).terms
            suited = (
                each
                for each in spare
                if each.spec.origin.terms == terms
                # Its place in a queue is given up only for a node that could take it at once.
                if not any(binner.has_room(wants, node) for node in each.spec.origin.shunned or ())
            )
            found.append(next(suited, None))
            spare = [each for each in spare if each is not found[-1]]
        names = (holders.name(request, number) for number in itertools.count())
        free = (
            name
            for name in names
            if not any(
                (request.namespace, name) in snapshot.objects[k]
                for k in (KIND, "Pod", "ResourceClaim")
            )
        )
        for wants, draft in zip(bins, found, strict=True):
            if draft is None and not spare:
                penalty = self._plan.penalties.get(request.key)
                nodes = sorted(penalty.nodes) if penalty and not self._gated else []
                shunned = [node for node in nodes if not binner.has_room(wants, node)]
                design, priority = self._design(packed, wants), wants[0].pod.occupant.priority
                self._make(
                    KIND, holders.reservation(request, next(free), design, priority, shunned)
                )
            yield draft

    def _make(self, kind: str, body: Json) -> None:
        self._plan.writes.append(Create(None, kind, body))
        if words := self._snapshot.refusals.get(subject(Create(None, kind, body))):
            self._say(f"{words} Remove the cause, and gangop will try again.")

    def _hold(self, draft: Draft, wants: Sequence[FractionalPod], design: Design) -> bool:
        """Keeps the claim and the holder. Returns whether both are there."""
        snapshot, stored, holder = self._snapshot, draft.stored, draft.holder
        own_claim = not snapshot.config.holders.resource
        if own_claim and not snapshot.claim(stored.namespace, stored.name):
            self._make("ResourceClaim", holders.claim(stored, design))
        elif holder is None:
            self._make("Pod", holders.pod(stored, design, own_claim))
        elif not holder.live:
            self._plan.writes += teardown.dismiss(holder)
        elif holder.node and not holder.claims:
            message = f"Its holder got a GPU on {holder.node} from a device plugin, with no claim."
            self._penalize(message, holder.node)
            draft.change(closed="Released")
        else:
            parked = is_parked(snapshot, holder, self._plan, self._now)
            state = "is queued, and stays so" if parked else "has yet to be placed"
            self._standing = f"{self._no_room}, and its holder {holder.name} "
            self._standing += f"{state}{quoted(holder.trouble)}."
            lack = None if self._gated else self._packer.lack_of_its_own(wants)
            remedy = f"It {lack}." if lack else "If this lasts, see its scheduler's queue."
            self._say(f"{self._standing} {remedy}")
            return True
        return False

    def _admit(self, packed: Packing, drafts: Sequence[Draft]) -> Denial | bool:
        """Lifts the holders' gates once there is room for them and for all of the gang."""
        pods = [draft.holder for draft in drafts if draft.holder]
        if out := [(each, pod) for each, pod in zip(drafts, pods, strict=True) if not pod.gated]:
            stand_still(self._snapshot, self._request.key, (), self._plan)
            for draft, pod in out:
                since = pod.refused_since
                if since and self._plan.has_passed(since + self._request.patience, self._now):
                    message = f"The scheduler refused its holder's node{quoted(pod.trouble)}."
                    self._penalize(message, self._snapshot.cluster.homes.get(pod.uid))
                    draft.change(closed="Released")
            return False
        result = self._ask(packed, [pod.uid for pod in pods])
        for pod in pods if isinstance(result, Grant) else ():
            assert isinstance(result, Grant)
            pin = [{"key": NODE_NAME, "operator": "In", "values": [result.nodes[pod.uid]]}]
            affinity = node_affinity.narrowed(
                json.loads(pod.node_affinity or "{}"), "matchFields", pin, []
            )
            self._plan.writes.append(Release(None, pod, affinity))
        return result if isinstance(result, Denial) else bool(result)

    def _ask(self, packed: Packing, holder_uids: Sequence[str]) -> Grant | Denial | bool:
        """A grant is returned once its victims have gone. True where no one has to be asked."""
        snapshot, request = self._snapshot, self._request
        if not request.fitted:
            return True
        penalty = self._plan.penalties.get(request.key)
        admission = request.admission._replace(
            key=request.admission.key.union(holder_uids),
            pod_sets=tuple(packing.pod_sets(request, packed, holder_uids)),
            owners=(request.key,),
            spared=request.admission.owners,
            preempts=request.admission.preempts and not request.admission.surplus,
            whole=True,
            avoid=request.admission.avoid.union(penalty.nodes if penalty else ()),
        )
        earlier, result = snapshot.asked.get(request.key), snapshot.results.get(admission.key)
        if isinstance(result, Grant):
            staying = [
                p
                for p in map(snapshot.pods_by_uid.get, result.victims)
                if p and preemption.takes_capacity(p)
            ]
            ends = filter(None, map(preemption.stuck_at, staying))
            stuck = any(self._plan.has_passed(end, self._now) for end in ends)
            if stuck or not (earlier and earlier.pod_sets == admission.pod_sets):
                return False  # It leaves the queue, and asks again in the next pass.
            if staying:
                message = f"Its GPUs are kept for it, and {len(staying)} pods have yet to leave."
                self._say(message, victims={pod.uid for pod in staying})
                result = None
        self._plan.asked[request.key] = admission
        if isinstance(result, Denial):
            start = self._standing if holder_uids else "It takes no share until all of it fits."
            self._say(f"{start} It {result.shortage}.", unaligned=result.fits_unaligned)
        return result or False

    def _count_on(self, packed: Packing, placed: Sequence[Draft]) -> None:
        for _, draft, part in packed.seated:
            draft.pencilled.append(part)
        for draft in placed:
            draft.awaited = True
        if not packed.bins:  # Until the shares are recorded, the race is open.
            for draft in self._pending:
                draft.awaited = True

    def _wait_half_held(self, placed: Sequence[Draft], hopeless: bool) -> bool:
        """Returns whether it may go on waiting. If not, all that is ahead of it is released."""
        if not placed:
            return True
        since = min(each.spec.gpu.since for each in placed if each.spec.gpu)
        late = self._plan.has_passed(since + self._request.patience, self._now)
        reach = self._packer.reach().keys()
        if hopeless or late or self._line.half_held & reach:
            message = f"It gave back {len(placed)} GPUs, as the rest of it had no room."
            penalties.add(self._request.key, message, None, self._plan, self._now, gave_back=True)
            return False
        self._line.half_held |= reach
        for draft in placed:
            draft.awaited = True
            draft.pencilled.append(1 - draft.used)
        return True

    def _assign(self, packed: Packing) -> None:
        for want, draft, part in packed.seated:
            share = Share(
                pod_clique_set=want.set_name,
                set_uid=want.set_uid,
                slot=want.slot,
                fraction=str(part),
                terms=want.terms,
            )
            draft.shares.append(share)
        for draft in self._ahead:
            draft.change(origin=draft.spec.origin.model_copy(update={"served": True}))


def stand_still(
    snapshot: ReservationSnapshot, key: str, ahead: Sequence[Draft], plan: ReservationPlan
) -> None:
    """Keeps what a request has, through a moment in which nothing can be decided."""
    for draft in ahead:
        draft.awaited = True
    if key in snapshot.asked:
        plan.asked[key] = snapshot.asked[key]
