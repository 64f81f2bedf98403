"""A reservation as it is to be stored next, and the rules by which its shares come and go."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from fractions import Fraction

from gangop.api.reservation import GPUReservationSpec, GPUReservationStatus, HeldGpu, Share
from gangop.planning.gpu_sharing.passes import KIND, ReservationPlan, ReservationSnapshot
from gangop.planning.model.actions import Update
from gangop.planning.model.records import Pod, Reservation
from gangop.planning.model.results import Clock


@dataclass(eq=False)
class Draft:
    stored: Reservation
    spec: GPUReservationSpec
    holder: Pod | None
    fractions: Sequence[Pod]
    shares: list[Share]
    tentative: list[Fraction] = field(default_factory=list)
    """The parts of the GPU that waiting requests count on in this pass. They are not stored."""
    awaited: bool = False
    """Whether the request for which it was made still waits, which keeps it open with no share."""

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


def follow_holder(snapshot: ReservationSnapshot, draft: Draft, plan: ReservationPlan) -> None:
    """Records the GPU that the holder really got, and that it has lost it."""
    holder, gpu, stored = draft.holder, draft.spec.gpu, draft.stored
    if draft.spec.closed:
        return
    if gpu and (stored.deleting or not (holder and holder.live and holder.uid == gpu.holder)):
        plan.missing.update([] if holder else [("Pod", stored.namespace, stored.name)])
        draft.change(closed="Lost")
    elif gpu and not snapshot.claim(stored.namespace, gpu.claim):
        plan.missing.add(("ResourceClaim", stored.namespace, gpu.claim))
        draft.change(closed="Lost")
    elif stored.deleting:
        draft.change(closed="Released")
    elif not gpu and holder and holder.live and holder.node:
        claim = snapshot.claim(stored.namespace, holder.claims[0]) if holder.claims else None
        if claim and claim.devices and holder.uid in claim.users:
            device = snapshot.inventory.device(claim.devices[0])
            got = HeldGpu(
                holder=holder.uid,
                node=holder.node,
                claim=claim.name,
                device="/".join(claim.devices[0]),
                memory=device.memory if device else None,
                since=plan.clock.now,
            )
            draft.change(gpu=got)


def review_shares(snapshot: ReservationSnapshot, drafts: Sequence[Draft]) -> None:
    """A share stays for as long as its pod does, and then only if its slot can use it."""
    shares = (share for draft in drafts if draft.is_held for share in draft.shares)
    occupied = {(share.set_uid, share.slot) for share in shares if _is_in_use(snapshot, share)}
    for draft in drafts:
        if draft.is_held:
            draft.shares = list(_reviewed(snapshot, draft, occupied))


def _is_in_use(snapshot: ReservationSnapshot, share: Share) -> bool:
    pod = snapshot.pods_by_uid.get(share.pod or "")
    return not share.revoked and (share.pod is None or bool(pod and pod.live))


def _reviewed(
    snapshot: ReservationSnapshot, draft: Draft, occupied: set[tuple[str, str]]
) -> Iterator[Share]:
    pods = {pod.uid: pod for pod in draft.fractions}
    bound = {share.pod for share in draft.shares}
    unnamed = (pod for pod in draft.fractions if pod.live and pod.gated and pod.uid not in bound)
    newcomers = {(pod.owner, pod.tenancy.slot): pod for pod in unnamed if pod.tenancy}
    for share in draft.shares:
        key, interest = (share.set_uid, share.slot), snapshot.interests.get(share.set_uid)
        has_slot = interest is not None and interest.slots.get(share.slot) == share.terms
        wanted = has_slot or share.set_uid in snapshot.unplanned_sets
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


def write(snapshot: ReservationSnapshot, draft: Draft, clock: Clock) -> Iterator[Update]:
    draft.change(shares=draft.shares or None)
    spec, holder = draft.spec, draft.holder
    phase = "Held" if spec.gpu else "Pending"
    if spec.closed:
        phase = "Draining" if spec.closed == "Lost" else "Releasing"
    elif holder and not spec.gpu and is_parked(snapshot, holder, clock):
        phase = "Parked"
    fields = {"phase": phase, "used": f"{float(draft.used):.4g}", "shares": len(draft.shares)}
    status = GPUReservationStatus.model_validate(fields)
    if (spec, status) != (draft.stored.spec, draft.stored.status):
        values = {"/spec": spec.to_json(), "/status": status.to_json()}
        yield Update(None, KIND, draft.stored, values)


def is_parked(snapshot: ReservationSnapshot, holder: Pod, clock: Clock) -> bool:
    return clock.has_passed(holder.created + snapshot.config.holders.timeout)
