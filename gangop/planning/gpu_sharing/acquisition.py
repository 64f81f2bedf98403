"""Brings one request closer to its shares: packs it onto held GPUs, or makes holders for more."""

import itertools
import json
from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Sequence, Set
from dataclasses import dataclass, field
from datetime import timedelta

from gangop.api.reservation import Share
from gangop.api.schema import Json
from gangop.placement.admission import Denial, Grant
from gangop.placement.selectors import NODE_NAME
from gangop.planning.gpu_sharing import holders, packing, teardown
from gangop.planning.gpu_sharing.binning import Bins, required_constraints
from gangop.planning.gpu_sharing.drafts import Draft, is_parked
from gangop.planning.gpu_sharing.holders import HolderTemplate
from gangop.planning.gpu_sharing.packing import Packer, Packing
from gangop.planning.gpu_sharing.passes import KIND, ReservationPlan, ReservationSnapshot
from gangop.planning.model.actions import Create, Release, subject
from gangop.planning.model.share_requests import FractionalPod, ShareRequest, ShareWait
from gangop.planning.model.waits import quoted
from gangop.planning.scheduling import node_affinity, preemption

# A request waits this long for a new GPU, as a share is often freed a moment later in a rollout.
DELAY = timedelta(seconds=2)
# This keeps a clique with many waiting pods from flooding the scheduler with holders.
MOST_WAITING_PER_CLIQUE = 32


@dataclass
class EarlierRequests:
    """What the requests before this one have done in this pass."""

    half_held: set[tuple[str, str]] = field(default_factory=set)
    """By class and node, the GPUs that are awaited by gangs that already hold some of theirs."""
    waiting: Counter[tuple[str, str]] = field(default_factory=Counter)
    """By set UID and terms, how many requests have reservations of their own."""
    coming: dict[Hashable, list[list[FractionalPod]]] = field(default_factory=dict)
    """The fractions that would share each new GPU, by their terms and shape."""


class Acquisition:
    def __init__(
        self,
        snapshot: ReservationSnapshot,
        request: ShareRequest,
        reserved: Sequence[Draft],
        earlier: EarlierRequests,
        plan: ReservationPlan,
    ) -> None:
        """`reserved` are the open reservations that were made for this request."""
        self._snapshot, self._request, self._reserved = snapshot, request, reserved
        self._earlier, self._plan, self._clock = earlier, plan, plan.clock
        self._clique = request.fractions[0].set_uid, request.fractions[0].terms
        self._gated = request.fitted and not snapshot.config.holders.is_foreign
        self._pending = [each for each in reserved if not each.spec.gpu]
        self._holder_state = ""

    def run(self, held: Sequence[Draft]) -> None:
        """`held` are the namespace's GPUs that may take more."""
        uids = self._request.pods
        if (shapes := self._snapshot.shapes[self._request.key]) is None:
            keep_waiting(self._snapshot, self._request.key, self._reserved, self._plan)
            return
        self._packer = Packer(self._snapshot, self._request, dict(zip(uids, shapes, strict=True)))
        # Holders in another scheduler's queue are not regrouped, or they would lose their place.
        packed = self._packer.pack(held, regroup=self._gated)
        self._no_gpu = "No GPU that is held has capacity for it"
        if any(each.spec.priority != self._request.admission.priority for each in held):
            self._no_gpu = "No GPU that is held at its priority has capacity for it"
        used = packed.drafts
        placed = [each for each in self._reserved if each in used]
        if not packed.bins:
            if isinstance(result := self._ask(packed, []), Denial):
                self._wait_half_held(placed, hopeless=True)
            elif result:
                self._assign(packed)
            else:
                self._count_on(packed, placed)
            return
        for draft in self._reserved:
            if draft.spec.gpu and draft not in used and not draft.shares:
                message = f"Its holder got a GPU on {draft.spec.gpu.node}, where it does not fit."
                if lack := self._packer.lack_of_its_own(packed.bins[0]):
                    message += f" It {lack}."
                self._plan.penalize(self._request.key, message, draft.spec.gpu.node)
        if self._may_acquire(packed, placed):
            self._acquire(packed, placed)

    def _say(self, message: str, victims: Set[str] = frozenset(), unaligned: bool = False) -> None:
        self._plan.answers[self._request.key] = ShareWait(message, victims, unaligned)

    def _may_acquire(self, packed: Packing, placed: Sequence[Draft]) -> bool:
        """Whether it may make or keep holders for new GPUs in this pass. If not, it says why."""
        request, penalty = self._request, self._plan.penalties.get(self._request.key)
        if penalty and not self._clock.has_passed(penalty.not_before):
            self._say(f"{penalty.message} It tries again at {penalty.not_before:%H:%M:%S} UTC.")
            _keep_open(() if penalty.gave_back else self._pending)
            return False
        if not self._gated and (obstacle := self._obstacle(packed, placed)):
            self._say(obstacle)
            return False
        self._say(f"{self._no_gpu}, so gangop is reserving one.")
        if self._earlier.waiting[self._clique] >= MOST_WAITING_PER_CLIQUE:
            return False
        if self._reserved:
            return True
        binner = self._packer.binner
        for others in self._earlier.coming.get(self._likeness(packed), ()):
            shape = binner.shapes[request.fractions[0].pod.uid]
            binner.shapes |= {each.pod.uid: shape for each in others}
            if binner.could_share([*others, *request.fractions]):
                others += request.fractions
                self._say(f"{self._no_gpu}. It shares the one that {others[0].slot} waits for.")
                return False
        return self._clock.has_passed(request.admission.since + DELAY)

    def _obstacle(self, packed: Packing, placed: Sequence[Draft]) -> str | None:
        """Why it should not reserve GPUs one by one, as they would only stand idle."""
        if (needed := len(packed.bins) + len(placed)) > 1:
            reach = self._packer.reach()
            if self._earlier.half_held.intersection(reach):
                return "It needs several GPUs, and an earlier gang has yet to get all of its own."
            if self._request.fitted and 0 < reach.total() < needed:
                return (
                    f"It needs {needed} GPUs, and the nodes that suit it have {reach.total()} in "
                    "all. Add some, or ask for less."
                )
        is_first_try = self._request.fitted and not self._reserved
        lack = self._packer.lack_of_others() if is_first_try else None
        return lack and f"It takes no share until all of it fits. It {lack}."

    def _likeness(self, packed: Packing) -> Hashable:
        """A key for requests that could share a new GPU. None unless one GPU is all it needs."""
        fractions, shapes = self._request.fractions, self._packer.binner.shapes
        alike = {(each.terms, shapes[each.pod.uid]) for each in fractions}
        free = len(alike) == 1 and not required_constraints(fractions)
        simple = len(packed.bins) == 1 and len(packed.bins[0]) == len(self._request.admission.key)
        return alike.pop() if free and simple else None

    def _acquire(self, packed: Packing, placed: Sequence[Draft]) -> None:
        request, bins = self._request, packed.bins
        self._earlier.waiting[self._clique] += 1
        constraints = (c for fractions in bins for each in fractions for c in each.constraints)
        settled = (c.value or c.id in packed.domains for c in constraints if c.required)
        if not self._gated and not all(settled):
            bins = bins[:1]  # The first holder settles the domain, and the others follow it there.
        drafts = list(self._reserve(packed, bins))
        reserved = ((draft, each) for draft, each in zip(drafts, bins, strict=True) if draft)
        pods = [self._hold(draft, packed, each) for draft, each in reserved]
        result: Denial | bool = False
        if self._gated and len(pods) == len(bins) and all(pods):
            result = self._admit(packed, [draft for draft in drafts if draft])
        denied = isinstance(result, Denial)
        if self._gated and not denied:
            self._count_on(packed, placed)
        elif not self._wait_half_held(placed, hopeless=denied):
            return
        _keep_open(filter(None, drafts))
        if (likeness := self._likeness(packed)) and not denied:
            self._earlier.coming.setdefault(likeness, []).append(list(request.fractions))

    def _template(
        self, packed: Packing, fractions: Sequence[FractionalPod], avoid: Sequence[str] = ()
    ) -> HolderTemplate:
        """Only an ungated holder gets node affinity, as the admission queue places a gated one."""
        labels: list[Json] = []
        for constraint in required_constraints(fractions):
            key, taken = constraint.label, constraint.taken
            if value := constraint.value or packed.domains.get(constraint.id):
                labels.append({"key": key, "operator": "In", "values": [value]})
            elif not constraint.lenient:
                labels.append({"key": key, "operator": "Exists"})
                if taken:
                    labels.append({"key": key, "operator": "NotIn", "values": sorted(taken)})
        fields = [{"key": NODE_NAME, "operator": "NotIn", "values": [node]} for node in avoid]
        term = {} if self._gated else {"matchExpressions": labels, "matchFields": fields}
        return holders.template(self._snapshot.config, fractions, self._gated, term)

    def _reserve(self, packed: Packing, bins: Bins) -> Iterator[Draft | None]:
        """The reservation for each bin, or None. New ones are made once no spare one is left."""
        request, binner = self._request, self._packer.binner
        spare = sorted(self._pending, key=lambda each: (each.stored.created, each.name))
        found: list[Draft | None] = []
        for fractions in bins:
            terms = self._template(packed, fractions).terms
            same = (each for each in spare if each.spec.origin.terms == terms)
            found.append(next((d for d in same if not self._can_do_better(d, fractions)), None))
            spare = [each for each in spare if each is not found[-1]]
        names = (holders.name(request, number) for number in itertools.count())
        taken = [self._snapshot.objects[kind] for kind in (KIND, "Pod", "ResourceClaim")]
        free = (name for name in names if all((request.namespace, name) not in t for t in taken))
        for fractions, draft in zip(bins, found, strict=True):
            if draft is None and not spare:
                penalty = self._plan.penalties.get(request.key)
                nodes = sorted(penalty.nodes) if penalty and not self._gated else []
                avoid = [node for node in nodes if not binner.has_capacity(fractions, node)]
                template = self._template(packed, fractions)
                priority = fractions[0].pod.occupant.priority
                body = holders.reservation(request, next(free), template, priority, avoid)
                self._make(KIND, body)
            yield draft

    def _can_do_better(self, draft: Draft, fractions: Sequence[FractionalPod]) -> bool:
        """A holder gives up its place in a queue only if a node that it avoids has capacity."""
        nodes = draft.spec.origin.shunned or ()
        return any(self._packer.binner.has_capacity(fractions, node) for node in nodes)

    def _make(self, kind: str, body: Json) -> None:
        self._plan.writes.append(Create(None, kind, body))
        if words := self._snapshot.refusals.get(subject(Create(None, kind, body))):
            self._say(f"{words} Remove the cause, and gangop will try again.")

    def _hold(self, draft: Draft, packed: Packing, fractions: Sequence[FractionalPod]) -> bool:
        """Creates the reservation's claim and then its holder. Returns whether both are there."""
        snapshot, stored, holder = self._snapshot, draft.stored, draft.holder
        template = self._template(packed, fractions, draft.spec.origin.shunned or ())
        own_claim = not snapshot.config.holders.resource
        if own_claim and not snapshot.claim(stored.namespace, stored.name):
            self._make("ResourceClaim", holders.claim(stored, template))
        elif holder is None:
            self._make("Pod", holders.pod(stored, template, own_claim))
        elif not holder.live:
            self._plan.writes += teardown.dismiss(holder)
        elif holder.node and not holder.claims:
            message = f"Its holder got a GPU on {holder.node} from a device plugin, with no claim."
            self._plan.penalize(self._request.key, message, holder.node)
            draft.change(closed="Released")
        else:
            parked = is_parked(snapshot, holder, self._clock)
            state = "is queued, and stays so" if parked else "has yet to be placed"
            self._holder_state = f"{self._no_gpu}, and its holder {holder.name} "
            self._holder_state += f"{state}{quoted(holder.trouble)}."
            lack = None if self._gated else self._packer.lack_of_its_own(fractions)
            remedy = f"It {lack}." if lack else "If this lasts, see its scheduler's queue."
            self._say(f"{self._holder_state} {remedy}")
            return True
        return False

    def _admit(self, packed: Packing, drafts: Sequence[Draft]) -> Denial | bool:
        """Lifts the holders' gates once there is capacity for them and for all of the gang."""
        pods = [draft.holder for draft in drafts if draft.holder]
        if out := [(each, pod) for each, pod in zip(drafts, pods, strict=True) if not pod.gated]:
            keep_waiting(self._snapshot, self._request.key, (), self._plan)
            for draft, pod in out:
                since = pod.refused_since
                if since and self._clock.has_passed(since + self._request.patience):
                    message = f"The scheduler refused its holder's node{quoted(pod.trouble)}."
                    node = self._snapshot.cluster.homes.get(pod.uid)
                    self._plan.penalize(self._request.key, message, node)
                    draft.change(closed="Released")
            return False
        result = self._ask(packed, [pod.uid for pod in pods])
        if isinstance(result, Grant):
            for pod in pods:
                pin = [{"key": NODE_NAME, "operator": "In", "values": [result.nodes[pod.uid]]}]
                own = json.loads(pod.node_affinity or "{}")
                affinity = node_affinity.narrowed(own, "matchFields", pin, [])
                self._plan.writes.append(Release(None, pod, affinity))
        return result if isinstance(result, Denial) else bool(result)

    def _ask(self, packed: Packing, holder_uids: Sequence[str]) -> Grant | Denial | bool:
        """Asks the admission queue, and returns its grant only once the victims have gone.

        True means that there is no need to ask, and False that the request has to wait.
        """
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
            victims = filter(None, map(snapshot.pods_by_uid.get, result.victims))
            staying = list(filter(preemption.takes_capacity, victims))
            ends = filter(None, map(preemption.stuck_at, staying))
            stuck = any(map(self._clock.has_passed, ends))
            if stuck or not (earlier and earlier.pod_sets == admission.pod_sets):
                return False  # It leaves the queue, and asks again in the next pass.
            if staying:
                message = f"Its GPUs are kept for it, and {len(staying)} pods have yet to leave."
                self._say(message, victims={pod.uid for pod in staying})
                result = None
        self._plan.asked[request.key] = admission
        if isinstance(result, Denial):
            start = self._holder_state if holder_uids else "It takes no share until all of it fits."
            self._say(f"{start} It {result.shortage}.", unaligned=result.fits_unaligned)
        return result or False

    def _count_on(self, packed: Packing, placed: Sequence[Draft]) -> None:
        """Keeps later requests of this pass off the parts of GPUs that this one means to take."""
        for _, draft, part in packed.assigned:
            draft.tentative.append(part)
        _keep_open(placed)
        if not packed.bins:  # Its pending holders stay until its shares are recorded.
            _keep_open(self._pending)

    def _wait_half_held(self, placed: Sequence[Draft], hopeless: bool) -> bool:
        """Returns whether it may keep some GPUs while it waits for more. If not, they all go."""
        if not placed:
            return True
        since = min(each.spec.gpu.since for each in placed if each.spec.gpu)
        late = self._clock.has_passed(since + self._request.patience)
        reach = self._packer.reach().keys()
        if hopeless or late or self._earlier.half_held & reach:
            message = f"It gave back {len(placed)} GPUs, as the rest of it had no capacity."
            self._plan.penalize(self._request.key, message, None, gave_back=True)
            return False
        self._earlier.half_held |= reach
        for draft in placed:
            draft.awaited = True
            draft.tentative.append(1 - draft.used)
        return True

    def _assign(self, packed: Packing) -> None:
        for fraction, draft, part in packed.assigned:
            share = Share(
                pod_clique_set=fraction.set_name,
                set_uid=fraction.set_uid,
                slot=fraction.slot,
                fraction=str(part),
                terms=fraction.terms,
            )
            draft.shares.append(share)
        for draft in self._reserved:
            draft.change(origin=draft.spec.origin.model_copy(update={"served": True}))


def _keep_open(drafts: Iterable[Draft]) -> None:
    for draft in drafts:
        draft.awaited = True


def keep_waiting(
    snapshot: ReservationSnapshot, key: str, reserved: Sequence[Draft], plan: ReservationPlan
) -> None:
    """Keeps a request's reservations and its place in the queue while nothing can be decided."""
    _keep_open(reserved)
    if key in snapshot.asked:
        plan.asked[key] = snapshot.asked[key]
