"""Lays a request's fractions onto GPUs that are held, and groups the rest for new ones."""

from collections import Counter
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from fractions import Fraction

from gangop.api.reservation import MOST_SHARES
from gangop.placement import explain, fit, search
from gangop.placement.admission import PodSet
from gangop.placement.keys import PodKey
from gangop.placement.needs import DeviceNeed, Shape
from gangop.placement.nodes import OWN_NAME
from gangop.placement.query import DomainConstraint, SearchItem
from gangop.placement.trial import Trial
from gangop.planning.gpu_sharing.binning import Binner, MayShare, kind
from gangop.planning.gpu_sharing.drafts import Draft
from gangop.planning.gpu_sharing.passes import ReservationSnapshot
from gangop.planning.model.share_requests import FractionalPod, ShareRequest

MOST_TRIES = 8


@dataclass
class Packing:
    seated: list[tuple[FractionalPod, Draft, Fraction]] = field(default_factory=list)
    bins: list[list[FractionalPod]] = field(default_factory=list)
    """The fractions that would share each new GPU."""
    domains: dict[Hashable, str] = field(default_factory=dict)
    """For each required tie, where the seated fractions have put it."""


def on_node(draft: Draft) -> DomainConstraint:
    assert draft.spec.gpu
    return DomainConstraint(draft.spec.gpu.node, "host", OWN_NAME, value=draft.spec.gpu.node)


def pod_sets(
    request: ShareRequest, packing: Packing, holder_uids: Sequence[PodKey]
) -> Iterator[PodSet]:
    """The request's pods and its new holders, each fraction tied to the node of its GPU."""
    hosts: dict[PodKey, DomainConstraint] = {
        want.pod.uid: on_node(draft) for want, draft, _ in packing.seated
    }
    for wants, uid in zip(packing.bins, holder_uids, strict=True):
        host = DomainConstraint(uid, "host", OWN_NAME)
        hosts |= {want.pod.uid: host for want in wants}
        yield PodSet("holder", (uid,), (*wants[0].constraints, host))
    for pod_set in request.admission.pod_sets:
        grouped: dict[DomainConstraint | None, list[PodKey]] = {}
        for uid in pod_set.pods:
            grouped.setdefault(hosts.get(uid), []).append(uid)
        for constraint, uids in grouped.items():
            yield pod_set._replace(
                pods=tuple(uids), constraints=(*pod_set.constraints, *filter(None, [constraint]))
            )


class Packer:
    def __init__(
        self, snapshot: ReservationSnapshot, request: ShareRequest, shapes: Mapping[PodKey, Shape]
    ) -> None:
        self._snapshot, self._request, self._shapes = snapshot, request, shapes
        earlier = snapshot.asked.get(request.key)
        # Room that is promised to the request itself is its own to use.
        self._own = {*(earlier.key if earlier else ()), *snapshot.vacancies[request.key]}
        self.binner = Binner(snapshot, shapes, self._trial)

    def pack(self, drafts: Sequence[Draft], regroup: bool) -> Packing:
        """The first way that fits now, or else the best one to wait for."""
        avoid, best = self._request.admission.avoid, self._pack(drafts, self.binner.could_share)
        if any(each.spec.gpu and each.spec.gpu.node in avoid for _, each, _ in best.seated):
            others = [each for each in drafts if each.spec.gpu and each.spec.gpu.node not in avoid]
            if self._fits(elsewhere := self._pack(others, self.binner.could_share)):
                return elsewhere
        if len(self._request.admission.key) == 1:
            return best
        if best.seated and best.bins:  # As its holders were grouped for an even spread.
            even = self._pack(drafts, self.binner.could_share, evenly=True)
            best = best if even.bins else even
        return next(filter(self._fits, self._ways(best, drafts, regroup)), best)

    def _ways(self, way: Packing, drafts: Sequence[Draft], regroup: bool) -> Iterator[Packing]:
        """The fullest GPUs may lie in a domain that has no room for the rest of the gang."""
        for tries in range(MOST_TRIES, 0, -1):
            yield way
            if regroup and any(len(each) > 1 for each in way.bins):
                yield self._pack(drafts, self.binner.can_share_now)
                yield self._pack(drafts, lambda wants: False)
            if not (failed := {draft for _, draft, _ in way.seated}):
                return
            drafts = [each for each in drafts if each not in failed and tries > 2]
            way = self._pack(drafts, self.binner.could_share)

    def lack_of_others(self) -> str | None:
        """Why the gang's other pods could not start, even with its GPUs and by preemption."""
        admission, cluster = self._request.admission, self._snapshot.cluster
        fractions = {want.pod.uid for want in self._request.wants}
        items = self._items((p for p in admission.pod_sets if p.pods[0] not in fractions), {})
        lower = (
            uid for uid in cluster.homes if cluster.occupant(uid).priority < admission.priority
        )
        trial = Trial(cluster, self._own.union(lower if items and admission.preempts else ()))
        return (
            explain.shortage(trial, items).shortage
            if items and not search.place(trial, items)
            else None
        )

    def lack_of_its_own(self, wants: Sequence[FractionalPod]) -> str | None:
        """What the cluster lacks for these fractions and a new GPU, as gangop sees it."""
        host = (DomainConstraint("holder", "host", OWN_NAME),)
        items = [SearchItem(self._shapes[want.pod.uid], 1, host) for want in wants]
        items.append(SearchItem(self.binner.holder(wants), 1, host))
        trial = self._trial()
        return None if search.place(trial, items) else explain.shortage(trial, items).shortage

    def reach(self) -> Counter[tuple[str, str]]:
        """By class and node, the GPUs that its fractions could ever be on."""
        cluster, found = self._snapshot.cluster, Counter[tuple[str, str]]()
        for name, shape in {(kind(w)[0], self._shapes[w.pod.uid]) for w in self._request.wants}:
            for node, state in cluster.nodes.items():
                options = cluster.catalog.options(DeviceNeed(name, (), 1), state)
                if options and not fit.exclusion(shape.node_constraints, state.node):
                    found[name, node] = len(options)
        return found

    def _trial(self) -> Trial:
        return Trial(self._snapshot.cluster, self._own)

    def _pack(self, drafts: Sequence[Draft], may_share: MayShare, evenly: bool = False) -> Packing:
        packing, trial, avoid = Packing(), self._trial(), self._request.admission.avoid
        load = {each: each.used + sum(each.pencilled) for each in drafts}
        count = {each: len(each.shares) + len(each.pencilled) for each in drafts}
        families, rest = dict[Hashable, set[str]](), list[FractionalPod]()

        def merit(draft: Draft) -> tuple[object, ...]:
            assert draft.spec.gpu
            fullness = load[draft] if evenly else -load[draft]
            return draft.spec.gpu.node in avoid, fullness, draft.spec.gpu.since, draft.name

        for want in sorted(self._request.wants, key=lambda want: -self.binner.size(want)):
            shape = self._shapes[want.pod.uid]
            for draft in sorted((each for each in load if load[each] < 1), key=merit):
                gpu, spec = draft.spec.gpu, draft.spec
                assert gpu
                part = want.share.of(gpu.memory)
                if (
                    part is not None
                    and load[draft] + part <= 1
                    and count[draft] < MOST_SHARES
                    and (spec.device_class_name, spec.priority) == kind(want)
                    and gpu.node in trial.cluster.nodes
                    and trial.capacity(shape, gpu.node)
                    and _settle(want, trial.state(gpu.node).node.labels, packing, families)
                ):
                    trial.place(shape, [gpu.node])
                    load[draft], count[draft] = load[draft] + part, count[draft] + 1
                    packing.seated.append((want, draft, part))
                    break
            else:
                rest.append(want)
        packing.bins = self.binner.group(rest, may_share)
        return packing

    def _fits(self, packing: Packing) -> bool:
        new: dict[PodKey, Shape] = {
            f"holder-{k}": self.binner.holder(wants) for k, wants in enumerate(packing.bins)
        }
        items = self._items(pod_sets(self._request, packing, list(new)), new)
        return search.place(self._trial(), items) is not None

    def _items(self, found: Iterable[PodSet], more: Mapping[PodKey, Shape]) -> list[SearchItem]:
        shapes = {**self._shapes, **more}
        return [
            SearchItem(shapes[each.pods[0]], len(each.pods), each.constraints, each.role)
            for each in found
        ]


def _settle(
    want: FractionalPod,
    labels: Mapping[str, str],
    packing: Packing,
    families: dict[Hashable, set[str]],
) -> bool:
    """Gives the fraction's required ties the domains of a node, if they can have those."""
    required = [constraint for constraint in want.constraints if constraint.required]
    for constraint in required:
        value, settled = (
            labels.get(constraint.label),
            constraint.value or packing.domains.get(constraint.id),
        )
        taken = value in constraint.taken or value in families.get(constraint.family, ())
        if value != settled if settled else taken or not (value or constraint.lenient):
            return False
    for constraint in required:
        if value := labels.get(constraint.label):
            packing.domains[constraint.id] = value
            if constraint.family:
                families.setdefault(constraint.family, set()).add(value)
    return True
