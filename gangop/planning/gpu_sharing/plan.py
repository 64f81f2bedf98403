"""`plan(view, now)`: one pass over all reservations, and all the requests that wait."""

from collections.abc import Sequence
from datetime import datetime

from gangop.placement import fit
from gangop.placement.needs import DeviceNeed
from gangop.planning.gpu_sharing import drafts, penalties, teardown
from gangop.planning.gpu_sharing.acquisition import Acquisition, Line, stand_still
from gangop.planning.gpu_sharing.drafts import Draft
from gangop.planning.gpu_sharing.passes import ReservationPlan, ReservationSnapshot
from gangop.planning.model.share_requests import ShareRequest
from gangop.planning.model.waits import quoted


def plan(snapshot: ReservationSnapshot, now: datetime) -> ReservationPlan:
    planned = ReservationPlan(penalties=penalties.remembered(snapshot, now))
    known = [drafts.read(snapshot, stored) for stored in snapshot.reservations]
    for each in known:
        drafts.follow_holder(snapshot, each, planned, now)
        _inspect(snapshot, each, planned, now)
    drafts.review_shares(snapshot, known)
    _serve(snapshot, known, planned, now)
    for each in known:
        if not (each.spec.closed or each.shares or each.pencilled or each.awaited):
            each.change(closed="Released")
        if each.stored.spec.closed:
            planned.writes += teardown.close(snapshot, each, now)
        else:
            planned.writes += drafts.write(snapshot, each, planned, now)
    for key in snapshot.tenants.keys() - {
        (each.namespace, each.uid) for each in snapshot.reservations
    }:
        planned.writes += teardown.orphans(snapshot, snapshot.tenants[key], planned, now)
    return planned


def _inspect(
    snapshot: ReservationSnapshot, each: Draft, planned: ReservationPlan, now: datetime
) -> None:
    """Looks at a holder that has just failed, or has just been placed."""
    holder, key = each.holder, each.spec.origin.request
    if each.stored.spec.closed or not holder:
        return
    if holder.finished and not holder.deleting:
        message = f"The holder {holder.name} has {holder.phase.lower()}{quoted(holder.trouble)}."
        penalties.add(key, message, holder.node, planned, now)
        if not each.spec.gpu:
            planned.writes += teardown.dismiss(holder)
    gpu = each.spec.gpu
    state = snapshot.cluster.nodes.get(gpu.node) if gpu and not each.stored.spec.gpu else None
    if gpu and state:
        options = snapshot.cluster.catalog.options(
            DeviceNeed(each.spec.device_class_name, (), 1), state
        )
        if options and gpu.device not in ("/".join(device.id) for device in options):
            fault = f"that is not of the class {each.spec.device_class_name}"
        elif fit.is_overbooked(state, snapshot.cluster.catalog):
            fault = "that a device plugin has given out as well"
        else:
            return
        penalties.add(key, f"Its holder got a GPU on {gpu.node} {fault}.", gpu.node, planned, now)
        each.change(closed="Released")


def _serve(
    snapshot: ReservationSnapshot, known: Sequence[Draft], planned: ReservationPlan, now: datetime
) -> None:
    ahead: dict[str, list[Draft]] = {}
    held: dict[str, list[Draft]] = {}
    for each in known:
        origin, gpu, namespace = each.spec.origin, each.spec.gpu, each.stored.namespace
        if not (each.spec.closed or origin.served):
            ahead.setdefault(origin.request, []).append(each)
            each.awaited = origin.request.partition("/")[0] in snapshot.unheard
        claim = snapshot.claim(namespace, gpu.claim) if gpu and each.is_held else None
        if claim and not claim.deleting and any(map(snapshot.cluster.device, claim.devices)):
            held.setdefault(namespace, []).append(each)
    requests: list[ShareRequest] = []
    for interest in snapshot.interests.values():
        for key, request in interest.requests.items():
            if request:
                requests.append(request)
            else:
                stand_still(snapshot, key, ahead.get(key, ()), planned)
    unused = {
        (share.set_uid, share.slot): (each, share)
        for each in known
        for share in (each.shares if each.is_held else ())
        if share.pod is None
    }
    line = Line()
    for request in sorted(requests, key=lambda request: (request.admission.rank, request.key)):
        found = [unused.get((want.set_uid, want.slot)) for want in request.wants]
        if all(found):  # Its set has yet to see them.
            stand_still(snapshot, request.key, (), planned)
            continue
        for each, share in filter(None, found):  # Some are of no use without the others.
            each.shares.remove(share)
        own = ahead.get(request.key, ())
        Acquisition(snapshot, request, own, line, planned, now).run(held.get(request.namespace, ()))
