"""Lays a request's fractions onto GPUs that are held, and groups the rest for new ones."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction

from gangop.api.reservation import MOST_SHARES
from gangop.placement import explain, fit, search
from gangop.placement.admission import PodSet
from gangop.placement.device_needs import DeviceNeed
from gangop.placement.keys import PodKey
from gangop.placement.needs import Shape
from gangop.placement.nodes import OWN_NAME
from gangop.placement.query import DomainConstraint, SearchItem
from gangop.placement.trial import Trial
from gangop.planning.gpu_sharing.binning import Binner, MayShare, Shapes, kind
from gangop.planning.gpu_sharing.drafts import Draft
from gangop.planning.gpu_sharing.passes import ReservationSnapshot
from gangop.planning.model.share_requests import FractionalPod, ShareRequest

MOST_TRIES = 8


@dataclass
class Packing:
    assigned: list[tuple[FractionalPod, Draft, Fraction]] = field(default_factory=list)
    """The fractions that fit on a GPU that is held, each with that GPU and its part of it."""
    bins: list[list[FractionalPod]] = field(default_factory=list)
    """The fractions that would share each new GPU."""
    domains: dict[Hashable, str] = field(default_factory=dict)
    """The domain in which the assigned fractions have put each required constraint."""
    families: dict[Hashable, set[str]] = field(default_factory=dict)
    """The domains that the constraints of each family have taken, as no two may share one."""

    @property
    def drafts(self) -> set[Draft]:
        return {draft for _, draft, _ in self.assigned}

    def settle(self, fraction: FractionalPod, labels: Mapping[str, str]) -> bool:
        """Puts the fraction's required constraints in a node's domains, if all of them allow it."""
        required = [constraint for constraint in fraction.constraints if constraint.required]
        for each in required:
            value, settled = labels.get(each.label), each.value or self.domains.get(each.id)
            taken = value in each.taken or value in self.families.get(each.family, ())
            if value != settled if settled else taken or not (value or each.lenient):
                return False
        for each in required:
            if value := labels.get(each.label):
                self.domains[each.id] = value
                if each.family:
                    self.families.setdefault(each.family, set()).add(value)
        return True


def on_node(draft: Draft) -> DomainConstraint:
    assert draft.spec.gpu
    return DomainConstraint(draft.spec.gpu.node, "host", OWN_NAME, value=draft.spec.gpu.node)


def pod_sets(request: ShareRequest, packing: Packing, holders: Sequence[PodKey]) -> list[PodSet]:
    """The request's pods and its new holders. Each fraction must go to the node of its GPU."""
    hosts: dict[PodKey, DomainConstraint] = {f.pod.uid: on_node(d) for f, d, _ in packing.assigned}
    found: list[PodSet] = []
    for fractions, uid in zip(packing.bins, holders, strict=True):
        host = DomainConstraint(uid, "host", OWN_NAME)
        hosts |= {fraction.pod.uid: host for fraction in fractions}
        found.append(PodSet("holder", (uid,), (*fractions[0].constraints, host)))
    for pod_set in request.admission.pod_sets:
        grouped: dict[DomainConstraint | None, list[PodKey]] = {}
        for uid in pod_set.pods:
            grouped.setdefault(hosts.get(uid), []).append(uid)
        for constraint, uids in grouped.items():
            constraints = (*pod_set.constraints, *filter(None, [constraint]))
            found.append(pod_set._replace(pods=tuple(uids), constraints=constraints))
    return found


class Packer:
    def __init__(
        self, snapshot: ReservationSnapshot, request: ShareRequest, shapes: Shapes
    ) -> None:
        self._snapshot, self._request, self._shapes = snapshot, request, shapes
        earlier = snapshot.asked.get(request.key)
        # The request may use the capacity that is already reserved for it.
        self._own = {*(earlier.key if earlier else ()), *snapshot.vacancies[request.key]}
        self.binner = Binner(snapshot, shapes, self._trial)

    def pack(self, drafts: Sequence[Draft], regroup: bool) -> Packing:
        """The first packing that fits the cluster at once, or else the best one to wait for."""
        avoid, best = self._request.admission.avoid, self._pack(drafts, self.binner.could_share)
        if any(each.spec.gpu and each.spec.gpu.node in avoid for each in best.drafts):
            others = [each for each in drafts if each.spec.gpu and each.spec.gpu.node not in avoid]
            if self._fits(elsewhere := self._pack(others, self.binner.could_share)):
                return elsewhere
        if len(self._request.admission.key) == 1:
            return best
        if best.assigned and best.bins:  # Its holders may have been made for an even spread.
            even = self._pack(drafts, self.binner.could_share, evenly=True)
            best = best if even.bins else even
        return next(filter(self._fits, self._ways(best, drafts, regroup)), best)

    def _ways(self, way: Packing, drafts: Sequence[Draft], regroup: bool) -> Iterator[Packing]:
        """Packings to try, as the fullest GPUs may be in a domain that lacks other capacity."""
        for tries in range(MOST_TRIES, 0, -1):
            yield way
            if regroup and any(len(each) > 1 for each in way.bins):
                yield self._pack(drafts, self.binner.can_share_now)
                yield self._pack(drafts, lambda fractions: False)
            if not (failed := way.drafts):
                return
            drafts = [each for each in drafts if each not in failed and tries > 2]
            way = self._pack(drafts, self.binner.could_share)

    def lack_of_others(self) -> str | None:
        """Why the gang's other pods could not start, even with its GPUs and by preemption."""
        admission, cluster = self._request.admission, self._snapshot.cluster
        uids = {each.pod.uid for each in self._request.fractions}
        items = self._items((p for p in admission.pod_sets if p.pods[0] not in uids), {})
        if not items:
            return None
        priority = admission.priority
        lower = (uid for uid in cluster.homes if cluster.occupant(uid).priority < priority)
        trial = Trial(cluster, self._own.union(lower if admission.preempts else ()))
        return _shortage(trial, items)

    def lack_of_its_own(self, fractions: Sequence[FractionalPod]) -> str | None:
        """What the cluster lacks for these fractions and a new GPU, as gangop sees it."""
        host = (DomainConstraint("holder", "host", OWN_NAME),)
        items = [SearchItem(self._shapes[fraction.pod.uid], 1, host) for fraction in fractions]
        items.append(SearchItem(self.binner.holder(fractions), 1, host))
        return _shortage(self._trial(), items)

    def reach(self) -> Counter[tuple[str, str]]:
        """By class and node, the GPUs that its fractions could ever be on."""
        cluster, found = self._snapshot.cluster, Counter[tuple[str, str]]()
        for name, shape in {(kind(w)[0], self._shapes[w.pod.uid]) for w in self._request.fractions}:
            for node, state in cluster.nodes.items():
                options = cluster.catalog.options(DeviceNeed(name, (), 1), state)
                if options and not fit.exclusion(shape.node_constraints, state.node):
                    found[name, node] = len(options)
        return found

    def _trial(self) -> Trial:
        return Trial(self._snapshot.cluster, self._own)

    def _pack(self, drafts: Sequence[Draft], may_share: MayShare, evenly: bool = False) -> Packing:
        packing, trial, avoid = Packing(), self._trial(), self._request.admission.avoid
        load = {each: each.used + sum(each.tentative) for each in drafts}
        count = {each: len(each.shares) + len(each.tentative) for each in drafts}
        rest: list[FractionalPod] = []

        def merit(draft: Draft) -> tuple[object, ...]:
            assert draft.spec.gpu
            fullness = load[draft] if evenly else -load[draft]
            return draft.spec.gpu.node in avoid, fullness, draft.spec.gpu.since, draft.name

        for fraction in sorted(self._request.fractions, key=lambda each: -self.binner.size(each)):
            shape = self._shapes[fraction.pod.uid]
            trial.cluster.catalog.checkpoint()
            for draft in sorted((each for each in load if load[each] < 1), key=merit):
                gpu, spec = draft.spec.gpu, draft.spec
                assert gpu
                part = fraction.share.of(gpu.memory)
                if (
                    part is not None
                    and load[draft] + part <= 1
                    and count[draft] < MOST_SHARES
                    and (spec.device_class_name, spec.priority) == kind(fraction)
                    and gpu.node in trial.cluster.nodes
                    and trial.capacity(shape, gpu.node)
                    and packing.settle(fraction, trial.state(gpu.node).node.labels)
                ):
                    trial.place(shape, [gpu.node])
                    load[draft], count[draft] = load[draft] + part, count[draft] + 1
                    packing.assigned.append((fraction, draft, part))
                    break
            else:
                rest.append(fraction)
        packing.bins = self.binner.group(rest, may_share)
        return packing

    def _fits(self, packing: Packing) -> bool:
        shapes = enumerate(map(self.binner.holder, packing.bins))
        new: dict[PodKey, Shape] = {f"holder-{k}": shape for k, shape in shapes}
        items = self._items(pod_sets(self._request, packing, list(new)), new)
        return search.place(self._trial(), items) is not None

    def _items(self, found: Iterable[PodSet], more: Shapes) -> list[SearchItem]:
        shapes = {**self._shapes, **more}
        return [SearchItem(shapes[p.pods[0]], len(p.pods), p.constraints, p.role) for p in found]


def _shortage(trial: Trial, items: Sequence[SearchItem]) -> str | None:
    return None if search.place(trial, items) else explain.shortage(trial, items).shortage
