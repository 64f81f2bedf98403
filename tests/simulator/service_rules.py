"""Invariant 11: a model replica fails alone. It is judged from the stored objects only."""

import asyncio
import math
import re
from collections import defaultdict

from tests.builders import condition, is_live, version_of
from tests.simulator import room
from tests.simulator.api import key, uid
from tests.simulator.history import (
    RECOVERY_SECONDS,
    is_loss,
    is_member,
    is_refused,
    label,
    now,
    owner_of,
)
from tests.simulator.model_replicas import Census, is_placed, is_up, model_replica
from tests.simulator.scheduler import is_victim
from tests.simulator.sets import may_surge

# How long the operator may still act on an edit, or on something that it had begun.
AFTERMATH_SECONDS = 60
# From a decision to its deletes, or to the status that shows it.
ACTING_SECONDS = 3
NEVER = -math.inf
_SCALE_TARGETS = ("podcliques", "podcliquescalinggroups")
_UNITS = {"ms": 0.001, "s": 1, "m": 60, "h": 3600}


class _SetReplica:
    def __init__(self):
        self.pods = {}
        """The live ones, by UID."""
        self.has_started = False
        self.ran = set()
        """The UIDs of the PodGangs that have been Running since that start."""
        self.whole_since = {}
        """For each model replica whose pods are all ready."""
        self.hurt_at = {}
        """When something other than a decision of gangop's last struck each model replica."""
        self.shortages = {}
        """The start and the end of each clique's and group's last spell under its minimum."""
        self.preempted_at = self.strained_at = self.breached_at = NEVER


class ServiceRules:
    def __init__(self, world, history):
        self._world, self._api, self._history = world, world.api, history
        self._replicas = defaultdict(_SetReplica)
        self._serving = set()
        """The pods that have been ready in a set replica that had started."""
        self._edited_at = {}
        """When each set was last rolled, scaled or suspended, or lost one of its children."""
        self._waiting_since = {}
        """For each PodGang that waits on its base, and should not."""
        self._channels = set()
        world.observe(self._check)

    def _check(self, plural, old, new):
        each = new or old
        if plural == "pods" and is_member(each):
            self._on_pod(old, new, each)
        elif plural == "podgangs":
            self._on_gang(old, new, each)
        elif plural == "nodes" and old:
            self._on_node(key(old)[1], new)
        elif plural == "computedomains" and "ownerReferences" not in each["metadata"]:
            self._channels.add(each["spec"]["channel"]["resourceClaimTemplate"]["name"])
        elif plural == "podcliquesets" and old and _demands(old) != _demands(new):
            self._edited_at[uid(old)] = now()
        elif plural in _SCALE_TARGETS and old and _scale(old) != _scale(new):
            self._edited_at[owner_of(old)] = now()

    def _on_node(self, name, node):
        if node and not any(node.get("spec", {}).get(k) for k in ("unschedulable", "taints")):
            return
        for replica in self._replicas.values():
            for pod in replica.pods.values():
                if pod["spec"].get("nodeName") == name:
                    replica.hurt_at[model_replica(pod)] = replica.strained_at = now()

    def _on_pod(self, old, new, pod):
        unit = model_replica(pod)
        where = owner_of(pod), unit.set_replica
        replica, lost = self._replicas[where], is_loss(old, new)
        is_ours = self._api.actor == "gangop"
        if is_victim(pod) and (old is None or is_live(old)):
            replica.preempted_at = replica.hurt_at[unit] = now()
        if not is_ours and (lost or is_up(old) > is_up(new) or is_refused(pod)):
            replica.hurt_at[unit] = now()
        if is_placed(new) > is_placed(old) and not self._is_usable(new["spec"]["nodeName"]):
            replica.hurt_at[unit] = replica.strained_at = now()
        if lost and is_ours and is_up(old) and uid(old) in self._serving:
            self._check_deletion(old, replica)
        if new and is_live(new):
            replica.pods[uid(pod)] = new
        else:
            replica.pods.pop(uid(pod), None)
        if (is_up(old), is_placed(old)) != (is_up(new), is_placed(new)):
            self._take_stock(*where)

    def _is_usable(self, name):
        node = self._api.get("nodes", "", name)
        return node and not node.get("spec", {}).get("unschedulable")

    def _on_gang(self, old, new, gang):
        where = owner_of(gang), gang["spec"]["setReplica"]
        replica = self._replicas[where]
        is_erased = new is None and self._api.actor != "gangop"
        if is_erased:
            self._edited_at[where[0]] = now()
        restarts = old and new and old["spec"].get("epoch") != new["spec"].get("epoch")
        if is_erased or restarts or gang["spec"].get("halt"):
            replica.has_started, replica.ran = False, set()
        if _standing(old) != _standing(new):
            self._take_stock(*where)

    def _take_stock(self, owner_uid, index):
        owner, replica = self._history.sets[owner_uid], self._replicas[owner_uid, index]
        if not self._is_bound_by_the_rule(owner):
            return
        up = list(filter(is_up, replica.pods.values()))
        census, gangs = Census(self._api, owner, index, up), self._gangs(owner_uid, index)
        short = census.short()
        replica.whole_since = {u: replica.whole_since.get(u, now()) for u in census.whole()}
        self._note_shortages(owner, replica, short)
        placed = list(filter(is_placed, replica.pods.values()))
        if len({room.rack_of(self._api, pod["spec"]["nodeName"]) for pod in placed}) > 1:
            replica.strained_at = now()
        running = list(filter(_is_running, gangs))
        if not placed:
            replica.has_started, replica.ran = False, set()
        elif not short and any(key(each)[1] == f"{key(owner)[1]}-{index}" for each in running):
            replica.has_started = True
        if replica.has_started:
            self._serving.update(map(uid, up))
            replica.ran.update(map(uid, running))
        for gang in gangs:
            if not self._waits_wrongly(gang):
                self._waiting_since.pop(uid(gang), None)
            elif uid(gang) not in self._waiting_since:
                self._waiting_since[uid(gang)] = now()
                self._check_wait(gang, now())

    def _gangs(self, owner_uid, index):
        own = (each for each in self._api.all("podgangs") if owner_of(each) == owner_uid)
        return [each for each in own if each["spec"]["setReplica"] == index]

    def _is_bound_by_the_rule(self, owner):
        spec, template = owner["spec"], owner["spec"]["template"]
        pods = [each["spec"]["podSpec"] for each in template["cliques"]]
        claims = {c.get("resourceClaimTemplateName") for p in pods for c in _claims(p)}
        in_domain = "computeDomain" in template or claims & self._channels
        return not (
            "completion" in spec
            or (in_domain and spec.get("computeDomainMode") != "NonBlocking")
            or any("schedulerName" in each for each in pods)
            or "kueue.x-k8s.io/queue-name" in owner["metadata"].get("labels", {})
        )

    def _note_shortages(self, owner, replica, short):
        """Two spells are one if the operator may not have seen the time between them."""
        unheard = now() - self._history.news_seconds()
        delay = _seconds(owner["spec"]["template"].get("terminationDelay", "4h"))
        for member, (start, end) in list(replica.shortages.items()):
            # The operator's times have whole seconds, and it may hear late of a spell's end.
            if end >= unheard and now() - start >= delay - 1:
                replica.breached_at = now()
            if end == math.inf and member not in short:
                replica.shortages[member] = start, now()
        for member in short:
            start, end = replica.shortages.get(member, (NEVER, NEVER))
            replica.shortages[member] = start if end >= unheard else now(), math.inf

    def _check_deletion(self, pod, replica):
        owner, unit = self._history.sets[owner_of(pod)], model_replica(pod)
        if not self._is_bound_by_the_rule(owner) or self._is_demanded(owner, pod):
            return
        born = self._history.created[uid(pod)]
        lately = now() - self._history.news_seconds() - ACTING_SECONDS
        if replica.whole_since.get(unit, math.inf) > lately:
            return
        if replica.hurt_at.get(unit, NEVER) > born - RECOVERY_SECONDS:
            return
        if self._goes_as_a_whole(owner, replica, born, lately):
            return
        others = {model_replica(each) for each in replica.pods.values()} - {*replica.whole_since}
        others |= {each for each, moment in replica.hurt_at.items() if moment > born}
        troubled = ", ".join(sorted(map(str, others)))
        assert not others, f"Invariant 11: {key(pod)[1]} is deleted for the trouble of {troubled}"

    def _is_demanded(self, owner, pod):
        """By a deletion, a suspension, a scale-in or a rollout."""
        stored, spec = self._api.get("podcliquesets", *key(owner)), owner["spec"]
        if not stored or uid(stored) != uid(owner) or spec.get("suspend"):
            return True
        edited_at = self._edited_at.get(uid(owner), NEVER)
        if self._history.created[uid(pod)] < edited_at + AFTERMATH_SECONDS:
            return True
        if edited_at > NEVER and may_surge(spec):
            return True
        own = (each for each in spec["template"]["cliques"] if each["name"] == label(pod, "clique"))
        return all(version_of({"spec": c["spec"]["podSpec"]}) != version_of(pod) for c in own)

    def _goes_as_a_whole(self, owner, replica, born, lately):
        """Whether the set replica could not go on, or has to stay within one domain."""
        ongoing = {member for member, (_, end) in replica.shortages.items() if end == math.inf}
        self._note_shortages(owner, replica, ongoing)
        was_short = any(end > lately for _, end in replica.shortages.values())
        return (
            replica.breached_at > born
            or (was_short and replica.preempted_at > born)
            or (room.is_packed(owner) and (was_short or replica.strained_at > born))
        )

    def _waits_wrongly(self, gang):
        if gang.get("status", {}).get("reason") != "WaitingForBaseGang":
            return False
        owner, index = self._history.sets[owner_of(gang)], gang["spec"]["setReplica"]
        replica = self._replicas[uid(owner), index]
        placed = filter(is_placed, replica.pods.values())
        stands = not Census(self._api, owner, index, placed).short()
        return replica.has_started and (uid(gang) in replica.ran or stands)

    def _check_wait(self, seen, since):
        gang = self._api.get("podgangs", *key(seen))
        if not gang or self._waiting_since.get(uid(gang)) != since:
            return
        accepted = condition(self._history.sets[owner_of(gang)], "Accepted").get("status") == "True"
        if not accepted or not self._waits_wrongly(gang):
            del self._waiting_since[uid(gang)]
        elif now() - since < self._history.news_seconds() + ACTING_SECONDS:
            asyncio.get_running_loop().call_later(ACTING_SECONDS, self._check_wait, gang, since)
        else:
            complaint = f"Invariant 11: {key(gang)[1]} waits on its base after the first start"
            self._world.faults.append(complaint)


def _demands(owner):
    if owner is None:
        return None
    spec, template = owner["spec"], owner["spec"]["template"]
    members = template["cliques"], template.get("podCliqueScalingGroups")
    return spec["replicas"], bool(spec.get("suspend")), members


def _scale(target):
    return target and target["spec"]["replicas"]


def _claims(pod_spec):
    return pod_spec.get("resourceClaims", ())


def _is_running(gang):
    status = gang.get("status", {})
    is_current = status.get("observedGeneration") == gang["metadata"]["generation"]
    return is_current and status.get("phase") == "Running"


def _standing(gang):
    return gang and (_is_running(gang), gang.get("status", {}).get("reason"))


def _seconds(duration):
    return sum(float(n) * _UNITS[unit] for n, unit in re.findall(r"([\d.]+)(ms|s|m|h)", duration))
