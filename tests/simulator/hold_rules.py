"""Invariant 9: a place that gangop counts on is held, and losing it costs only a new placement."""

import asyncio
from typing import NamedTuple

from tests.builders import condition, is_gated, is_live, is_placeholder, nominated, pin
from tests.simulator import rest, room
from tests.simulator.api import is_finished, key, uid
from tests.simulator.filters import priority
from tests.simulator.history import (
    attempt_of,
    group_replica,
    is_binding,
    is_loss,
    is_member,
    is_refused,
    label,
    minimum_is_among,
    now,
    owner_of,
)
from tests.simulator.scheduler import is_victim
from tests.simulator.workloads import is_plain

# Well under the schedulingTimeout, and enough for the longest lag and a new placement.
MENDING_SECONDS = 20
# A gang that has failed more often than this in a row backs off without its nodes.
LONGEST_STREAK = 3


class Place(NamedTuple):
    """Room on a node that gangop has freed, or has seen being freed, for one slot."""

    node: str
    pod: dict
    cause: str


def _slot(pod):
    return owner_of(pod), pod["spec"]["hostname"]


def _replica(pod):
    return owner_of(pod), int(label(pod, "podcliqueset-replica-index"))


class HoldRules:
    def __init__(self, world, history):
        self._world, self._api, self._history = world, world.api, history
        self._scheduler = world.controllers.scheduler
        self._places = {}
        self._lost_at = {}
        """When each attempt last had a pod refused by its node."""
        self._refused_at = {}
        """When the scheduler first refused each plain pod."""
        self._taken = []
        """These complaints wait, so that a loop which follows from one is seen too."""
        world.observe(self._check)

    def _check(self, plural, old, new):
        if plural == "podgangs" and old:
            self._on_gang(old, new)
        elif plural == "nodes" and old:
            self._give_up(lambda place: not room.offered(self._api, place.node))
        elif plural == "pods":
            self._on_pod(old, new, new or old)

    def _give_up(self, is_void):
        self._places = {slot: each for slot, each in self._places.items() if not is_void(each)}

    def _on_gang(self, old, new):
        replica, spec = (owner_of(old), old["spec"]["setReplica"]), (new or old)["spec"]
        resized = _size(old) != _size(new or old)
        backs_off = spec.get("lastFailure", {}).get("streak", 0) > LONGEST_STREAK
        if new is None or spec.get("halt") or resized or backs_off:
            self._give_up(lambda place: _replica(place.pod) == replica)
            return
        before, after = (each.get("status", {}).get("placement", {}) for each in (old, new))
        promises = after.get("promises", {})
        for pod in (each for each in self._world.pods() if uid(each) in promises):
            if after.get("evicting") and not before.get("evicting"):
                self._expect(Place(promises[uid(pod)], pod, "a preemption"))
            elif (place := self._places.get(_slot(pod))) and place.node != promises[uid(pod)]:
                del self._places[_slot(pod)]

    def _on_pod(self, old, new, pod):
        ours = self._api.actor == "gangop"
        if is_plain(pod) and condition(pod, "PodScheduled").get("status") == "False":
            self._refused_at.setdefault(uid(pod), now())
        if is_binding(old, new) and not is_placeholder(pod):
            if is_member(pod):
                self._places.pop(_slot(pod), None)
            self._check_binding(pod)
        elif is_plain(pod) and new and nominated(new) and self._is_overlooked(nominated(new)):
            self._lose(nominated(new))
        elif is_placeholder(pod) and is_loss(old, new) and not ours:
            self._give_up(lambda place: place.node in (nominated(old), old["spec"].get("nodeName")))
        elif is_member(pod) and is_loss(old, new):
            self._on_loss(old, new, ours)
        elif is_member(pod) and old and new and is_refused(new) and not is_refused(old):
            self._on_refusal(new)
        if self._places and new and "nodeName" not in new["spec"] and not is_placeholder(pod):
            self._give_up(lambda place: priority(place.pod) < priority(pod))

    def _on_loss(self, pod, new, ours):
        place = self._places.get(_slot(pod))
        if place and (not ours or (uid(place.pod) == uid(pod) and not self._is_edited(pod))):
            del self._places[_slot(pod)]
        if "nodeName" not in pod["spec"] or is_victim(pod):
            return
        if ours and self._is_handed_over(pod):
            self._expect(Place(pod["spec"]["nodeName"], pod, "a rollout or a restart"))
        elif not ours and new and not is_finished(new):
            asyncio.get_running_loop().call_later(self._history.news_seconds(), self._linger, pod)

    def _is_edited(self, pod):
        """Whether a gated pod goes because its gang has another revision, or has handed it over."""
        gang = self._api.get("podgangs", key(pod)[0], label(pod, "podgang"))
        return is_gated(pod) and any(
            each.get("revision") != label(pod, "revision")
            or uid(pod) in (given.get("pod") for given in each.get("handovers", {}).values())
            for each in (gang["spec"]["cliques"] if gang else ())
            if each["name"] == label(pod, "clique")
        )

    def _linger(self, lost):
        """A pod that someone else deleted has been terminating for long enough to be held."""
        pod = self._api.get("pods", *key(lost))
        if pod and uid(pod) == uid(lost) and self._history.is_untroubled():
            successors = (each for each in self._world.pods() if _slot(each) == _slot(pod))
            gang = self._api.get("podgangs", key(pod)[0], label(pod, "podgang")) or {}
            placed = gang.get("status", {}).get("placement", {}).get("promises", {})
            moved = any(not is_gated(each) or uid(each) in placed for each in successors)
            if attempt_of(pod) in self._history.assembled - self._history.rebuilt and not moved:
                self._expect(Place(pod["spec"]["nodeName"], pod, "a deleted pod"))

    def _expect(self, place):
        """A place that gangop chose on old news may not be there at all."""
        self._places.pop(_slot(place.pod), None)
        waiting = (p for p in self._api.all("pods") if is_live(p) and "nodeName" not in p["spec"])
        outranked = any(priority(each) > priority(place.pod) for each in waiting)
        if not outranked and self._spare(place.node) >= max(room.gpus(place.pod), 1):
            self._places[_slot(place.pod)] = place

    def _spare(self, node):
        """The GPUs that are left beside the pods that stay there, and the places."""
        staying = [each for each in self._scheduler.pods_on(node) if not self._is_leaving(each)]
        held = (each.pod for each in self._places.values() if each.node == node)
        return room.offered(self._api, node) - sum(map(room.gpus, [*staying, *held]))

    def _is_handed_over(self, pod):
        """Whether its PodGang says that its successor is to have its node."""
        gang = self._api.get("podgangs", key(pod)[0], label(pod, "podgang"))
        return any(
            each.get("handovers", {}).get(label(pod, "podclique-pod-index"), {}).get("node")
            == pod["spec"]["nodeName"]
            for each in (gang["spec"]["cliques"] if gang and not gang["spec"].get("halt") else ())
            if (each["name"], each.get("groupReplica"))
            == (label(pod, "clique"), group_replica(pod))
        )

    def _check_binding(self, pod):
        node = pod["spec"]["nodeName"]
        places = [each for each in self._places.values() if each.node == node]
        if not places or self._spare(node) >= 0:
            return
        for place in places if is_plain(pod) and not self._is_overlooked(node) else ():
            outranks = priority(pod) > priority(place.pod)
            if not outranks and self._is_covered(place.pod) and self._is_held_against(place, pod):
                self._taken.append(
                    f"Invariant 9: at {now():.0f} s {key(pod)[1]} takes the place on {node} "
                    f"that {place.cause} freed for {_slot(place.pod)[1]}"
                )
        self._lose(node)

    def _is_held_against(self, place, pod):
        """DRA devices, and a predecessor's part of a shared node, are held only against pods that
        gangop has seen waiting."""
        is_whole = room.gpus(place.pod) == room.offered(self._api, place.node)
        if "resourceClaims" not in place.pod["spec"] and (
            is_whole or place.cause == "a preemption"
        ):
            return True
        return now() - self._refused_at.get(uid(pod), now()) > self._history.news_seconds()

    def _is_overlooked(self, node):
        """Whether the node has a hold that the scheduler has forgotten, or pays no heed to."""
        return any(map(self._scheduler.overlooks, self._scheduler.nominees(node)))

    def _lose(self, node):
        """A replica that has lost one place may be unable to use its others."""
        losers = {_replica(place.pod) for place in self._places.values() if place.node == node}
        self._give_up(lambda place: _replica(place.pod) in losers)

    def _is_leaving(self, pod):
        placements = (g.get("status", {}).get("placement", {}) for g in self._api.all("podgangs"))
        return not is_live(pod) or any(uid(pod) in each.get("victims", ()) for each in placements)

    def _is_covered(self, pod):
        """Whether the replica's minimum has places. One that cannot come back may let all go."""
        mine = [each for each in self._world.pods() if "nodeName" in each["spec"]]
        mine += (place.pod for place in self._places.values())
        mine = [each for each in mine if _replica(each) == _replica(pod)]
        base = f"{label(pod, 'podcliqueset')}-{_replica(pod)[1]}"
        gangs = [self._api.get("podgangs", key(pod)[0], n) for n in (base, label(pod, "podgang"))]
        owner = self._api.get("podcliquesets", key(pod)[0], label(pod, "podcliqueset"))
        exists = all(gangs) and owner and uid(owner) == owner_of(pod)
        return exists and all(minimum_is_among(each["spec"], mine) for each in gangs)

    def _on_refusal(self, pod):
        template = self._history.sets[owner_of(pod)]["spec"]["template"]
        if self._has_lost_its_node(pod) and "deviceReadiness" not in template:
            self._world.reached.add("a released pod that loses its node")
            self._lost_at[attempt_of(pod)] = now()
            loop = asyncio.get_running_loop()
            loop.call_later(MENDING_SECONDS, self._check_mended, pod, now())

    def _has_lost_its_node(self, pod):
        there = (each for each in self._scheduler.pods_on(pin(pod)) if is_live(each))
        used = sum(room.gpus(each) for each in there if priority(each) >= priority(pod))
        return used + room.gpus(pod) > room.offered(self._api, pin(pod))

    def _check_mended(self, refused, since):
        attempt, history = attempt_of(refused), self._history
        frozen = not rest.is_managed(history.sets[attempt[0]])
        if frozen or not history.is_untroubled() or attempt in history.rebuilt:
            return
        pod = history.pods[attempt][uid(refused)]
        pods = [each for each in self._world.pods() if attempt_of(each) == attempt]
        if pod in pods and is_refused(pod) and self._has_lost_its_node(pod):
            self._world.faults.append(f"Invariant 9: {key(pod)[1]} stays pinned to a lost node")
        ever = [each for each in history.pods[attempt].values() if "nodeName" in each["spec"]]
        whole = any(minimum_is_among(spec, ever) for spec in history.specs[attempt])
        half = not whole and any("nodeName" in each["spec"] for each in pods)
        gang = self._api.get("podgangs", key(pod)[0], attempt[1]) or {}
        waits = gang.get("status", {}).get("placement", {}).get("victims")
        waits = waits or self._world.controllers.refusing or any(map(_is_preempting, pods))
        if half and not waits and self._lost_at[attempt] == since:
            self._world.faults.append(f"Invariant 9: {attempt[1]} stays half bound")

    def _holds(self):
        return [
            key(pod)[1]
            for pod in self._api.all("pods")
            if is_placeholder(pod) or (nominated(pod) and is_gated(pod))
        ]

    def _something_ends(self):
        bound = (pod for pod in self._api.all("pods") if "nodeName" in pod["spec"])
        return any(
            not is_live(pod) or pod["spec"].get("restartPolicy") == "Never"
            for pod in bound
            if not (is_finished(pod) or is_placeholder(pod))
        )

    async def check_at_rest(self):
        """Only a gang that waits for pods that will end may keep others from a node."""
        assert not self._taken, self._taken[0]
        await self._world.until(
            lambda: not self._holds() or self._something_ends(),
            60,
            "Invariant 9: a place is held for nothing",
        )

    def check_at_the_end(self):
        assert not self._taken, self._taken[0]
        assert not self._holds(), f"Invariant 9: {self._holds()} still hold places"


def _size(gang):
    return [each["replicas"] for each in gang["spec"]["cliques"]]


def _is_preempting(pod):
    return nominated(pod) and not is_gated(pod)
