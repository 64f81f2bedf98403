"""What has happened in a run, as far as the rules need it to judge a change."""

import asyncio
from collections import Counter, defaultdict

from tests.builders import condition, is_gated, is_live, pin
from tests.simulator.api import key, parse, uid

PROMISED = "gangop.io/promised"
# After a failed write or a crash, the operator may back off for this long.
RECOVERY_SECONDS = 45


def now():
    return asyncio.get_running_loop().time()


def label(pod, name):
    return pod["metadata"]["labels"][f"gangop.io/{name}"]


def owner_of(child):
    return child["metadata"]["ownerReferences"][0]["uid"]


def is_member(pod):
    return "hostname" in pod["spec"]


def attempt_of(pod):
    return owner_of(pod), label(pod, "podgang"), int(label(pod, "attempt"))


def is_release(old, new):
    return bool(new) and not is_gated(new) and (old is None or is_gated(old))


def is_binding(old, new):
    return bool(new) and "nodeName" in new["spec"] and not (old and "nodeName" in old["spec"])


def is_refused(pod):
    return bool(pin(pod)) and condition(pod, "PodScheduled").get("status") == "False"


def is_loss(old, new):
    return bool(old) and is_live(old) and not (new and is_live(new))


def minimum_is_among(spec, pods):
    """Whether these pods fill as many slots of each clique as a PodGang's spec needs."""
    slots = {
        (label(pod, "clique"), group_replica(pod), label(pod, "podclique-pod-index"))
        for pod in pods
    }
    filled = Counter(slot[:2] for slot in slots)
    return all(
        filled[each["name"], each.get("groupReplica")] >= each["minAvailable"]
        for each in spec["cliques"]
        if each["replicas"]
    )


def group_replica(pod):
    index = pod["metadata"]["labels"].get("gangop.io/podcliquescalinggroup-replica-index")
    return index and int(index)


def is_direct(pod):
    return PROMISED in pod["metadata"].get("annotations", {})


class History:
    def __init__(self, world):
        self._world, self._lag = world, 0
        self.sets = {}
        """The last stored state of each set, by UID."""
        self.specs = defaultdict(list)
        """The specs that each attempt of a gang has had."""
        self.pods = defaultdict(dict)
        """The pods that each attempt has had, by UID, as they were last stored."""
        self.created, self.released, self.promises = {}, {}, set()
        self.bound = {}
        """When each pod, of anyone, was bound."""
        self.assembled, self.rebuilt = set(), set()
        """Attempts that were recorded as bound, and attempts whose PodGang has been deleted."""
        self.events, self.reasons = set(), {}
        """`reasons` has, for each UID, which start of the operator gave the one that it has."""
        self.calls, self.tally = Counter(), Counter()
        world.api.listeners.append(self._on_change)
        world.taps.append(self._on_call)

    def was_whole(self, attempt):
        """Whether its minimum has ever been created."""
        return any(
            minimum_is_among(each, self.pods[attempt].values()) for each in self.specs[attempt]
        )

    def may_start_alone(self, pod):
        """Whether its model replica has been created whole, and comes back beside another gang."""
        owner, gang, _ = attempt = attempt_of(pod)
        replica = label(pod, "podcliqueset-replica-index")
        others = (own for at, own in self.pods.items() if at[0] == owner and at[1] != gang)
        released = (p for own in others for p in own.values() if uid(p) in self.released)
        if all(label(each, "podcliqueset-replica-index") != replica for each in released):
            return False
        for spec in (each for each in self.specs[attempt] if each.get("replaces")):
            groups = {each["name"]: each.get("group") for each in spec["cliques"]}
            world = groups.get(label(pod, "clique")), group_replica(pod)
            own = [c for c in spec["cliques"] if (c.get("group"), c.get("groupReplica")) == world]
            if own and minimum_is_among({"cliques": own}, self.pods[attempt].values()):
                return True
        return False

    def was_released(self, attempt):
        out = [pod for pod in self.pods[attempt].values() if uid(pod) in self.released]
        return any(minimum_is_among(each, out) for each in self.specs[attempt])

    def is_in_mid_launch(self):
        direct = (at for at, pods in self.pods.items() if any(map(is_direct, pods.values())))
        return not all(map(self.was_whole, direct))

    async def _on_call(self, method, path, body):
        plural = parse(path)[0]
        self.calls[method, plural] += 1
        if plural == "events":
            self.events.add((body["involvedObject"]["uid"], body["reason"]))

    def news_seconds(self):
        """For how long the operator may not have heard of a change, or not have acted on it."""
        weather = self._world.weather
        if weather.troubled_at > now() - RECOVERY_SECONDS or self._world.link.crashed.is_set():
            return RECOVERY_SECONDS
        self._lag = max([self._lag, weather.longest_lag, *weather.lag.values()])
        return 2 + 2 * self._lag

    def is_untroubled(self):
        return self.news_seconds() < RECOVERY_SECONDS

    def _on_change(self, plural, old, new):
        if plural == "pods" and is_binding(old, new):
            self.bound[uid(new)] = now()
        if plural == "pods" and is_member(new or old):
            self._on_pod(old, new)
        elif plural == "podgangs" and new is None:
            self.rebuilt.add((owner_of(old), key(old)[1], old["spec"]["attempt"]))
        elif new and plural in ("podgangs", "podcliquesets"):
            status = new.get("status", {})
            if status.get("reason") != (old or {}).get("status", {}).get("reason"):
                self.reasons[uid(new)] = None if self._world.weather.loss else self._world.starts
            if plural == "podcliquesets":
                self.sets[uid(new)] = new
            else:
                self.specs[owner_of(new), key(new)[1], new["spec"]["attempt"]].append(new["spec"])
                if status.get("placement", {}).get("assembledWaves"):
                    self.assembled.add((owner_of(new), key(new)[1], status["attempt"]))
                self.promises.update(status.get("placement", {}).get("promises", {}).items())

    def _on_pod(self, old, new):
        pod = new or old
        self.pods[attempt_of(pod)][uid(pod)] = pod
        if old is None:
            self.created[uid(pod)] = now()
            self.tally["created", pod["spec"]["hostname"]] += 1
        if is_release(old, new):
            self.released[uid(pod)] = now()
        if is_loss(old, new) and self._world.api.actor == "gangop":
            self.tally["deleted", pod["spec"]["hostname"]] += 1
