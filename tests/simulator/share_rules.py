"""The ten invariants of a reservation, as far as one change can break them."""

from collections import Counter
from datetime import datetime
from fractions import Fraction

from tests.builders import environment, is_gated, is_live
from tests.simulator import clock
from tests.simulator.api import is_finished, key, uid
from tests.simulator.filters import GPU, asks
from tests.simulator.history import is_member, owner_of
from tests.simulator.scheduler import claim_names, results

FINALIZER, RESERVATION = "gangop.io/cascade", "gangop.io/reservation"


def reservation_of(pod):
    return pod["metadata"].get("annotations", {}).get(RESERVATION, "").partition("/")[2]


class ShareRules:
    def __init__(self, world):
        self._world, self._api = world, world.api
        self.struck = set()
        """Reservations whose holder, or which themselves, something else has ended."""
        world.observe(self._check)

    def _fractions(self, reservation):
        """Those that run, or may at any moment."""
        return [
            pod
            for pod in self._api.all("pods")
            if "hostname" in pod["spec"] and reservation_of(pod) == reservation
            if not is_finished(pod) and not is_gated(pod)
        ]

    def _check(self, plural, old, new):
        ours = self._api.actor == "gangop"
        if plural == "gpureservations":
            if not ours:
                self.struck.add(uid(old))
            elif old:
                self._check_ledger(old, new)
            else:
                self._check_ahead(new)
        elif plural == "pods" and reservation_of(new or old):
            if "hostname" not in (new or old)["spec"]:
                self._check_holder(old, new, ours)
            elif new and old and "nodeName" in new["spec"] and "nodeName" not in old["spec"]:
                self._check_binding(new)

    def _check_ledger(self, old, new):
        before, after = old["spec"], new["spec"] if new else {}
        shares, running = after.get("shares", []), self._fractions(uid(old))
        assert sum(Fraction(each["fraction"]) for each in shares) <= 1, "1: overbooked"
        named = {each.get("pod") for each in shares}
        assert set(map(uid, running)) <= named or uid(old) in self.struck, "6: a share was undone"
        if not new:
            assert before.get("closed"), "9: reaped while open"
            return
        for field in "gpu", "closed":
            assert before.get(field) in (None, after.get(field)), f"6: {field} was overwritten"
        assert after.get("closed") != "Released" or not shares, "9: released with a share"
        assert after.get("closed") != "Lost" or uid(old) in self.struck, "9: it cascades by itself"

    def _check_ahead(self, new):
        request = new["spec"]["origin"]["request"]
        owner, _, slot = request.partition("/")
        logged = (event["object"] for _, event in self._api.logs["pods"])
        mine = [pod for pod in logged if is_member(pod) and owner_of(pod) == owner]
        first = next(pod for pod in mine if pod["spec"]["hostname"] == slot)
        age = clock.now() - datetime.fromisoformat(first["metadata"]["creationTimestamp"])
        assert age.total_seconds() >= 2, "4: no delay"
        specs = (each["spec"] for each in self._api.all("gpureservations"))
        origins = [each["origin"] for each in specs if not each.get("closed") and "gpu" not in each]
        ahead = sum(each["request"] == request for each in origins)
        assert ahead <= len({pod["spec"]["hostname"] for pod in mine}), "4: more than one each"

    def _check_holder(self, old, new, ours):
        held = [
            bool(pod and FINALIZER in pod["metadata"].get("finalizers", ())) for pod in (old, new)
        ]
        assert not (old and held == [False, True]), "10: the finalizer was added again"
        reservation = reservation_of(new or old)
        # gangop leaves the finalizer on a holder that it preempts.
        if old and is_live(old) and not (new and is_live(new)) and (held[1] or not ours):
            self.struck.add(reservation)
        if held == [True, False]:
            bound = [pod for pod in self._fractions(reservation) if "nodeName" in pod["spec"]]
            assert not bound, "8: the holder did not outlive its fractions"

    def _check_binding(self, pod):
        reservation, node = reservation_of(pod), pod["spec"]["nodeName"]
        sharing = [each for each in self._fractions(reservation) if "nodeName" in each["spec"]]
        parts = (Fraction(environment(each)["GANGOP_GPU_FRACTION"]) for each in sharing)
        assert sum(parts) <= 1 + Fraction(1, 10**12), "1: overbooked"
        if reservation in self.struck:
            return
        (holder,) = (each for each in self._world.holders() if reservation_of(each) == reservation)
        assert is_live(holder), "1: no live holder"
        assert holder["spec"]["nodeName"] == node, "7: another node"
        assert claim_names(holder)[0] in claim_names(pod), "7: another device"
        stored = self._api.get("gpureservations", *key(holder))["spec"]
        assert uid(pod) in (each.get("pod") for each in stored["shares"]), "1: not in the ledger"

    def check_at_rest(self):
        shares = Counter()
        for each in self._api.all("gpureservations"):
            spec = each["spec"]
            assert not spec.get("closed"), "8: a closed reservation stays"
            assert spec.get("shares") or "gpu" not in spec, "5: the loser was not released"
            shares.update((share["setUID"], share["slot"]) for share in spec.get("shares", ()))
        assert set(shares.values()) <= {1}, "5: both won"
        holders = {reservation_of(pod) for pod in self._world.holders() if is_live(pod)}
        assert len(holders) == len(self._world.holders()), "10: a holder is stuck"
        assert set(map(reservation_of, self._world.pods())) - {""} <= holders, "8: not evicted"
        claims = [r for claim in self._api.all("resourceclaims") for r in results(claim)]
        for node in self._api.all("nodes"):
            name, by_plugin = key(node)[1], int(node["status"]["allocatable"].get(GPU, 0))
            used = sum(
                asks(p, GPU) for p in self._world.pods() if p["spec"].get("nodeName") == name
            )
            used += sum(each["pool"] == f"{name}.gpu.nvidia.com" for each in claims)
            assert not by_plugin or used <= by_plugin, "2: a GPU counts twice"
