"""`plan(snapshot, now)` is one pass over all GPU reservations and all requests for shares."""

from collections.abc import Callable, Sequence
from datetime import datetime, timedelta
from functools import partial

from gangop.placement import device_fit
from gangop.placement.device_needs import DeviceNeed
from gangop.placement.queue import OutOfTime
from gangop.planning.gpu_sharing import drafts, teardown
from gangop.planning.gpu_sharing.acquisition import Acquisition, EarlierRequests, keep_waiting
from gangop.planning.gpu_sharing.drafts import Draft
from gangop.planning.gpu_sharing.passes import ReservationPlan, ReservationSnapshot
from gangop.planning.model.results import Clock
from gangop.planning.model.share_requests import ShareRequest, ShareWait
from gangop.planning.model.waits import quoted

FORGET_PENALTY_AFTER = timedelta(minutes=10)
_TOO_COSTLY = (
    "Its shares take too long to place. Use fewer fractions in one gang, or simpler selectors."
)


def plan(snapshot: ReservationSnapshot, now: datetime) -> ReservationPlan:
    planned = ReservationPlan(Clock(now))
    waiting = {key for interest in snapshot.interests.values() for key in interest.requests}
    for request, penalty in snapshot.penalties.items():
        if request in waiting or penalty.not_before + FORGET_PENALTY_AFTER > now:
            planned.penalties[request] = penalty
    known = [drafts.read(snapshot, stored) for stored in snapshot.reservations]
    for each in known:
        drafts.follow_holder(snapshot, each, planned)
        _check_holder(snapshot, each, planned)
    drafts.review_shares(snapshot, known)
    _serve(snapshot, known, planned)
    for each in known:
        if not (each.spec.closed or each.shares or each.tentative or each.awaited):
            each.change(closed="Released")
        if each.stored.spec.closed:
            planned.writes += teardown.close(snapshot, each, now)
        else:
            planned.writes += drafts.write(snapshot, each, planned.clock)
    existing = {(each.namespace, each.uid) for each in snapshot.reservations}
    for key in snapshot.tenants.keys() - existing:
        teardown.end_orphans(snapshot, snapshot.tenants[key], planned)
    return planned


def _check_holder(snapshot: ReservationSnapshot, each: Draft, planned: ReservationPlan) -> None:
    """Backs the request off if its holder has ended, or has just got a GPU that is of no use."""
    holder, key = each.holder, each.spec.origin.request
    if each.stored.spec.closed or not holder:
        return
    if holder.finished and not holder.deleting:
        message = f"The holder {holder.name} has {holder.phase.lower()}{quoted(holder.trouble)}."
        planned.penalize(key, message, holder.node)
        if not each.spec.gpu:
            planned.writes += teardown.dismiss(holder)
    gpu = each.spec.gpu
    state = snapshot.cluster.nodes.get(gpu.node) if gpu and not each.stored.spec.gpu else None
    if gpu and state:
        catalog = snapshot.cluster.catalog
        options = catalog.options(DeviceNeed(each.spec.device_class_name, (), 1), state)
        if options and gpu.device not in ("/".join(device.id) for device in options):
            fault = f"that is not of the class {each.spec.device_class_name}"
        elif device_fit.is_overbooked(state, catalog):
            fault = "that a device plugin has given out as well"
        else:
            return
        planned.penalize(key, f"Its holder got a GPU on {gpu.node} {fault}.", gpu.node)
        each.change(closed="Released")


def _serve(snapshot: ReservationSnapshot, known: Sequence[Draft], planned: ReservationPlan) -> None:
    """Gives each request for shares its turn, in the order of the admission queue."""
    reserved: dict[str, list[Draft]] = {}
    held: dict[str, list[Draft]] = {}
    for each in known:
        origin, gpu, namespace = each.spec.origin, each.spec.gpu, each.stored.namespace
        if not (each.spec.closed or origin.served):
            reserved.setdefault(origin.request, []).append(each)
            each.awaited = origin.request.partition("/")[0] in snapshot.unplanned_sets
        claim = snapshot.claim(namespace, gpu.claim) if gpu and each.is_held else None
        if claim and not claim.deleting and any(map(snapshot.inventory.device, claim.devices)):
            held.setdefault(namespace, []).append(each)
    requests: list[ShareRequest] = []
    for interest in snapshot.interests.values():
        for key, request in interest.requests.items():
            if request:
                requests.append(request)
            else:
                keep_waiting(snapshot, key, reserved.get(key, ()), planned)
    shares = ((each, share) for each in known if each.is_held for share in each.shares)
    unused = {(s.set_uid, s.slot): (each, s) for each, s in shares if s.pod is None}
    earlier = EarlierRequests()
    for request in sorted(requests, key=lambda request: (request.admission.rank, request.key)):
        found = [unused.get((each.set_uid, each.slot)) for each in request.fractions]
        if all(found):  # It has all its shares, and its set has yet to see that.
            keep_waiting(snapshot, request.key, (), planned)
            continue
        for each, share in filter(None, found):  # Some shares are of no use without the others.
            each.shares.remove(share)
        own = reserved.get(request.key, ())
        acquisition = Acquisition(snapshot, request, own, earlier, planned)
        run = partial(acquisition.run, held.get(request.namespace, ()))
        if not _within_its_time(snapshot, request.key, run, planned):
            planned.answers[request.key] = ShareWait(_TOO_COSTLY)


def _within_its_time(
    snapshot: ReservationSnapshot, key: str, run: Callable[[], None], planned: ReservationPlan
) -> bool:
    """A request that takes too long even in a thread backs off, so that the others go on."""
    penalty = planned.penalties.get(key)
    if penalty and penalty.is_costly and not planned.clock.has_passed(penalty.not_before):
        return False
    if snapshot.time_limit is None:
        run()
        return True
    snapshot.cluster.catalog.checkpoint = snapshot.time_limit()
    try:
        run()
    except OutOfTime:
        planned.penalize(key, _TOO_COSTLY, None)
        planned.penalties[key] = planned.penalties[key]._replace(is_costly=True)
        return False
    return True
