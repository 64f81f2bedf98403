"""Invariant 10: a preemption takes few pods, for a sure gain, and no required pack falls open."""

from collections import Counter, defaultdict

from tests.builders import condition, is_live, is_placeholder, is_ready, nominated, pin
from tests.simulator import room
from tests.simulator.api import key, uid
from tests.simulator.filters import priority
from tests.simulator.history import is_binding, is_loss, is_member, label, now, owner_of
from tests.simulator.scheduler import is_victim, over_budget
from tests.simulator.workloads import is_plain

# How often a gang may preempt in this time without starting, or the scheduler for one of its slots.
MOST_ROUNDS, ROUND_SECONDS = 2, 540


def _placement(gang):
    return (gang or {}).get("status", {}).get("placement", {})


class PreemptionRules:
    def __init__(self, world, history):
        self._world, self._api, self._history = world, world.api, history
        self._scheduler = world.controllers.scheduler
        self._scheduler.on_preemption = self._on_schedulers_preemption
        self._changed_at = 0
        """When the room on any node last changed, or what a budget allows."""
        self._doomed = {}
        """For each victim, the gang that stored its eviction, as it was then."""
        self._rounds = defaultdict(dict)
        world.observe(self._check)

    def _check(self, plural, old, new):
        if plural == "podgangs" and new:
            self._on_gang(old, new)
        elif plural == "podcliquesets" and new and self._api.actor == "gangop":
            self._check_pack(new)
        elif plural in ("nodes", "poddisruptionbudgets", "resourceslices"):
            self._changed_at = now()
        elif plural == "pods" and not is_placeholder(pod := new or old):
            bound = "nodeName" in pod["spec"]
            moves = is_binding(old, new) or (bound and (new is None or is_loss(old, new)))
            if moves or (old and new and is_plain(pod) and nominated(old) != nominated(new)):
                self._changed_at = now()
            if is_binding(old, new) and is_member(pod):
                self._rounds.pop((owner_of(pod), pod["spec"]["hostname"]), None)
            if is_loss(old, new) and self._api.actor == "gangop":
                self._check_eviction(old)

    def _on_gang(self, old, new):
        before, after = _placement(old), _placement(new)
        if after.get("victims") and not before.get("victims"):
            self._check_choice(new)
        for each in after.get("victims", ()) if after.get("evicting") else ():
            if not before.get("evicting") or each not in before["victims"]:
                self._doomed[each] = new
        if new.get("status", {}).get("scheduledPods", 0) >= new.get("status", {}).get(
            "minimumPods", 1
        ):
            self._rounds.pop(uid(new), None)

    def _check_eviction(self, pod):
        name, gang = key(pod)[1], self._doomed.get(uid(pod))
        if is_plain(pod):
            assert gang, f"Invariant 5: {name} is evicted before that is recorded"
            assert is_victim(pod), f"Invariant 10: {name} is evicted, and is no DisruptionTarget"
        if gang and is_victim(pod):
            self._world.reached.add("a preemption by gangop")
            self._count(uid(gang), gang["metadata"]["resourceVersion"], key(gang)[1])

    def _on_schedulers_preemption(self, pod, victims):
        self._world.reached.add("a preemption by the scheduler")
        if is_member(pod) and victims:
            try:
                self._count((owner_of(pod), pod["spec"]["hostname"]), now(), key(pod)[1])
            except AssertionError as error:
                self._world.faults.append(str(error))

    def _count(self, who, decision, name):
        self._rounds[who].setdefault(decision, now())
        rounds = sum(moment > now() - ROUND_SECONDS for moment in self._rounds[who].values())
        assert rounds <= MOST_ROUNDS, f"Invariant 10: {name} preempts in a loop, and never starts"

    def _check_choice(self, gang):
        """The choice is judged only if gangop knew the cluster as it is."""
        placement, name = _placement(gang), key(gang)[1]
        pods = {uid(pod): pod for pod in self._api.all("pods")}
        waiting = [pods[each] for each in placement.get("promises", ()) if each in pods]
        victims = [pods[each] for each in placement["victims"] if each in pods]
        victims = [each for each in victims if is_live(each)]
        if not (waiting and victims and room.gpus(waiting[0])):
            return
        outranked = all(priority(each) < priority(waiting[0]) for each in victims)
        assert outranked, f"Invariant 10: {name} preempts a pod that it does not outrank"
        if self._changed_at > now() - self._history.news_seconds() or self._has_rival(gang):
            return
        self._world.reached.add("a choice of victims that is judged")
        free = self._free(gang, victims)
        for pod in waiting:
            free[placement["promises"][uid(pod)]] -= room.gpus(pod)
        fits = all(free[node] >= 0 for node in placement["promises"].values())
        assert fits, f"Invariant 10: {name} preempts, and does not fit even then"
        # Those that another gang evicts would go anyway.
        victims = [each for each in victims if uid(each) not in self._others_victims(gang)]
        for spared in victims:
            # A set's pods can only be spared together.
            others = [each for each in victims if _unit(each) != _unit(spared)]
            enough = self._fits(gang, waiting, others)
            assert not enough, f"Invariant 10: {name} could spare {key(spared)[1]}"
        if over_budget(self._api, victims):
            lower = (p for p in pods.values() if is_plain(p) and priority(p) < priority(waiting[0]))
            harmless = [p for p in lower if not over_budget(self._api, [p] * len(pods))]
            needless = self._fits(gang, waiting, harmless)
            assert not needless, f"Invariant 10: {name} breaks a budget, and need not"

    def _has_rival(self, gang):
        """Whether another base gang may have been granted nodes that are not stored yet."""
        for other in self._api.all("podgangs"):
            status = other.get("status", {})
            denied = status.get("reason") == "InsufficientCapacity"
            is_base = uid(other) != uid(gang) and not other["spec"].get("baseGang")
            if is_base and not (denied or _placement(other).get("nodes")):
                return True
        return False

    def _others_victims(self, gang):
        others = (each for each in self._api.all("podgangs") if uid(each) != uid(gang))
        return {victim for each in others for victim in _placement(each).get("victims", ())}

    def _free(self, gang, gone):
        """The GPUs that each node would have for the gang, once these and all leaving pods went."""
        free = Counter({node: room.offered(self._api, node) for node in room.names(self._api)})
        own, gone, promised = _placement(gang)["promises"], set(map(uid, gone)), {}
        gone |= self._others_victims(gang)
        for other in self._api.all("podgangs"):
            promised |= _placement(other).get("promises", {})
        for pod in self._api.all("pods"):
            node = pod["spec"].get("nodeName") or promised.get(uid(pod)) or pin(pod)
            node = node or nominated(pod)
            if is_placeholder(pod) and pod["metadata"]["labels"]["gangop.io/placeholder"] == (
                owner_of(gang)
            ):
                continue
            stuck = node in self._world.controllers.silent
            if node and (is_live(pod) or stuck) and uid(pod) not in gone and uid(pod) not in own:
                free[node] -= room.gpus(pod)
        return free

    def _fits(self, gang, waiting, gone):
        """All pods of a set are of one size. A packed one is tried only in the rack it chose."""
        free, size = self._free(gang, gone), room.gpus(waiting[0])
        if room.is_packed(self._history.sets[owner_of(gang)]):
            racks = {room.rack_of(self._api, n) for n in _placement(gang)["promises"].values()}
            free = {node: n for node, n in free.items() if room.rack_of(self._api, node) in racks}
        return sum(max(n, 0) // size for n in free.values()) >= len(waiting)

    def _check_pack(self, owner):
        if room.is_packed(owner) and condition(owner, "Ready").get("status") == "True":
            racks = defaultdict(set)
            for pod in (p for p in self._world.pods() if owner_of(p) == uid(owner) and is_ready(p)):
                rack = room.rack_of(self._api, pod["spec"]["nodeName"])
                racks[label(pod, "podcliqueset-replica-index")] |= {rack} - {None}
            together = all(len(each) <= 1 for each in racks.values())
            assert together, f"Invariant 10: {key(owner)[1]} is Ready in several racks"

    def check_packs(self):
        for owner in self._api.all("podcliquesets"):
            self._check_pack(owner)


def _unit(pod):
    return owner_of(pod) if is_member(pod) else uid(pod)
