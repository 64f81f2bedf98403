"""A reservation as it is to be stored next, and the rules by which its shares come and go."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import datetime
from fractions import Fraction

from gangop.api.reservation import GPUReservationSpec, GPUReservationStatus, HeldGpu, Share
from gangop.planning.gpu_sharing.passes import KIND, ReservationPlan, ReservationSnapshot
from gangop.planning.model.actions import Update
from gangop.planning.model.records import Pod, Reservation


@dataclass(eq=False)
class Draft:
    stored: Reservation
    spec: GPUReservationSpec
    holder: Pod | None
    fractions: Sequence[Pod]
    shares: list[Share]
    pencilled: list[Fraction] = field(default_factory=list)
    """What waiting requests count on in this pass."""
    awaited: bool = False
    """Whether it is the reservation ahead of a request that still waits."""

    @property
    def name(self) -> str:
        return self.stored.name

    @property
    def used(self) -> Fraction:
        return sum((Fraction(each.fraction) for each in self.shares), Fraction(0))

    @property
    def is_held(self) -> bool:
        return self.spec.gpu is not None and not self.spec.closed

    def change(self, **fields: object) -> None:
        self.spec = self.spec.model_copy(update=fields)


def read(snapshot: ReservationSnapshot, stored: Reservation) -> Draft:
    pods = snapshot.tenants.get((stored.namespace, stored.uid), ())
    holders = (pod for pod in pods if pod.is_holder and pod.name == stored.name)
    fractions = [pod for pod in pods if not pod.is_holder and not pod.finished]
    shares = list(stored.spec.shares or ())
    return Draft(stored, stored.spec, next(holders, None), fractions, shares)


def follow_holder(
    snapshot: ReservationSnapshot, draft: Draft, plan: ReservationPlan, now: datetime
) -> None:
    """Records the GPU that the holder really got, and that it has lost it."""
    holder, gpu, stored = draft.holder, draft.spec.gpu, draft.stored
    if draft.spec.closed:
        return
    if gpu and (stored.deleting or not (holder and holder.live and holder.uid == gpu.holder)):
        plan.doubts.update([] if holder else [("Pod", stored.namespace, stored.name)])
        draft.change(closed="Lost")
    elif gpu and not snapshot.claim(stored.namespace, gpu.claim):
        plan.doubts.add(("ResourceClaim", stored.namespace, gpu.claim))
        draft.change(closed="Lost")
    elif stored.deleting:
        draft.change(closed="Released")
    elif not gpu and holder and holder.live and holder.node:
        claim = snapshot.claim(stored.namespace, holder.claims[0]) if holder.claims else None
        if claim and claim.devices and holder.uid in claim.users:
            device = snapshot.cluster.device(claim.devices[0])
            got = HeldGpu(
                holder=holder.uid,
                node=holder.node,
                claim=claim.name,
                device="/".join(claim.devices[0]),
                memory=device.memory if device else None,
                since=now,
            )
            draft.change(gpu=got)


def review_shares(snapshot: ReservationSnapshot, drafts: Sequence[Draft]) -> None:
    """A share stays for as long as its pod does, and then only if its slot can use it."""
    occupied = {
        (share.set_uid, share.slot)
        for draft in drafts
        for share in (draft.shares if draft.is_held else ())
        if not share.revoked
        and (share.pod is None or _is_live(snapshot.pods_by_uid.get(share.pod)))
    }
    for draft in drafts:
        if draft.is_held:
            draft.shares = list(_reviewed(snapshot, draft, occupied))


def _is_live(pod: Pod | None) -> bool:
    return pod is not None and pod.live


def _reviewed(
    snapshot: ReservationSnapshot, draft: Draft, occupied: set[tuple[str, str]]
) -> Iterator[Share]:
    pods = {pod.uid: pod for pod in draft.fractions}
    bound = {share.pod for share in draft.shares}
    newcomers = {
        (pod.owner, pod.tenancy.slot): pod
        for pod in draft.fractions
        if pod.tenancy and pod.live and pod.gated and pod.uid not in bound
    }
    for share in draft.shares:
        key, interest = (share.set_uid, share.slot), snapshot.interests.get(share.set_uid)
        wanted = (share.set_uid in snapshot.unheard) or bool(
            interest and interest.slots.get(share.slot) == share.terms
        )
        if pod := pods.get(share.pod or ""):
            give_back = pod.gated and pod.live and not wanted
            yield share.model_copy(update={"revoked": True}) if give_back else share
        elif share.revoked or not wanted:
            continue
        elif share.pod is None:
            newcomer = newcomers.pop(key, None)
            yield share.model_copy(update={"pod": newcomer.uid}) if newcomer else share
        elif key not in occupied:
            occupied.add(key)
            yield share.model_copy(update={"pod": None, "kept": True})


def write(
    snapshot: ReservationSnapshot, draft: Draft, plan: ReservationPlan, now: datetime
) -> Iterator[Update]:
    draft.change(shares=draft.shares or None)
    spec, holder = draft.spec, draft.holder
    phase = "Held" if spec.gpu else "Pending"
    if spec.closed:
        phase = "Draining" if spec.closed == "Lost" else "Releasing"
    elif holder and not spec.gpu and is_parked(snapshot, holder, plan, now):
        phase = "Parked"
    status = GPUReservationStatus.model_validate(
        {"phase": phase, "used": f"{float(draft.used):.4g}", "shares": len(draft.shares)}
    )
    if (spec, status) != (draft.stored.spec, draft.stored.status):
        yield Update(
            None, KIND, draft.stored, {"/spec": spec.to_json(), "/status": status.to_json()}
        )


def is_parked(
    snapshot: ReservationSnapshot, holder: Pod, plan: ReservationPlan, now: datetime
) -> bool:
    return plan.has_passed(holder.created + snapshot.config.holders.timeout, now)
