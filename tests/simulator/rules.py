"""The invariants that a single change can break. Each complaint starts with the number of one."""

from tests.builders import is_gated, is_live, is_ready, pin, version_of
from tests.simulator import room
from tests.simulator.api import is_finished, key, uid
from tests.simulator.direct_rules import DirectRules
from tests.simulator.filters import GPU, asks, priority
from tests.simulator.history import (
    PROMISED,
    History,
    attempt_of,
    group_replica,
    is_binding,
    is_direct,
    is_loss,
    is_member,
    is_refused,
    is_release,
    label,
    now,
    owner_of,
)
from tests.simulator.hold_rules import HoldRules
from tests.simulator.preemption_rules import PreemptionRules
from tests.simulator.sets import may_surge
from tests.simulator.share_rules import reservation_of

# How long the operator may still act on something that it saw late, or that it had begun.
AFTERMATH_SECONDS = 60


class Rules:
    def __init__(self, world):
        self._world, self._api = world, world.api
        self.history = History(world)
        self.direct = DirectRules(world, self.history)
        self.holds = HoldRules(world, self.history)
        self.preemptions = PreemptionRules(world, self.history)
        self._excused = {}
        self._outdated = {}
        self._half_bound = set()
        """Attempts that lost a pod, or were given up, before they were known to be bound."""
        self._lost_gpus = set()
        """Reservations whose holder was taken. A lagging cache may yet give out a share of one."""
        self._adrift = set()
        """Pods whose node has gone, which only seem to be ready."""
        self._late = {}
        """The pods that their node had refused, and then took after all."""
        self._misplaced = set()
        """Pods that were given up on the old news of that, or were bound outside their rack."""
        self._urgent_until = -1.0
        world.observe(self._check)
        world.taps.append(self._check_call)

    def excuse(self, owner):
        """Something has happened for which this set may have to give up the pods that it has."""
        self._excused[owner] = now() + AFTERMATH_SECONDS

    def _excuse_sharers(self, holder):
        self._lost_gpus.add(reservation_of(holder))
        for pod in self._world.pods():
            if reservation_of(pod) == reservation_of(holder):
                self.excuse(owner_of(pod))

    def outdate(self, owner, version):
        self._outdated[owner, version] = now() + AFTERMATH_SECONDS

    async def _check_call(self, method, path, body):
        if method == "DELETE" and not body.get("preconditions", {}).get("uid"):
            self._world.faults.append(f"Invariant 4: {path} is deleted with no UID precondition")

    def _check(self, plural, old, new):
        if plural == "nodes" and new is None:
            self._adrift.update(
                uid(p) for p in self._world.pods() if p["spec"].get("nodeName") == key(old)[1]
            )
        if plural == "podgangs" and old and new and new["spec"]["attempt"] > old["spec"]["attempt"]:
            # The last pod may still bind between this decision and the deletes.
            attempt = owner_of(old), key(old)[1], old["spec"]["attempt"]
            if any("nodeName" not in pod["spec"] for pod in self.history.pods[attempt].values()):
                self._half_bound.add(attempt)
        if plural == "podgangs" and old and new:
            self._note_setback(old["spec"], new["spec"])
        if plural != "pods":
            return
        pod, ours = new or old, self._api.actor == "gangop"
        if (
            priority(pod)
            and "nodeName" not in pod["spec"]
            and (is_member(pod) or reservation_of(pod))
        ):
            self._urgent_until = now() + AFTERMATH_SECONDS
        if not is_member(pod):
            if is_loss(old, new) and not ours and reservation_of(pod):
                self._excuse_sharers(pod)
            return
        if old is None:
            self._check_creation(new)
        if is_binding(old, new):
            self._note_binding(old, new)
        if is_release(old, new):
            self._check_release(new)
        if is_loss(old, new) and not ours:
            self._note_loss(old)
        elif is_loss(old, new) and is_ready(old) and uid(old) not in self._adrift:
            assert self._may_go(old), f"Invariant 4: the healthy pod {key(old)[1]} is deleted"

    def _check_creation(self, pod):
        name, slot = key(pod)[1], (owner_of(pod), pod["spec"]["hostname"])
        rivals = [p for p in self._world.pods() if (owner_of(p), p["spec"]["hostname"]) == slot]
        assert len(rivals) == 1, f"Invariant 3: {name} is the second live pod in its slot"
        assert self.history.specs[attempt_of(pod)], f"Invariant 5: no PodGang calls for {name}"

    def _check_release(self, pod):
        name, node, attempt = key(pod)[1], pin(pod), attempt_of(pod)
        whole = is_direct(pod) or self.history.was_whole(attempt)
        whole = whole or self.history.may_start_alone(pod)
        assert whole, f"Invariant 2: {name} is released before its gang exists"
        if self.history.sets[owner_of(pod)]["spec"].get("admission", "Fit") != "Fit":
            return
        recorded = {where for each, where in self.history.promises if each == uid(pod)}
        promised = is_direct(pod) or (node in recorded if node else recorded)
        assert promised, f"Invariant 5: {name} is released before its node is recorded"
        if node is None or not asks(pod, GPU):
            return
        if stored := self._api.get("nodes", "", node):
            there = [p for p in self._api.all("pods") if self._is_known_on(p, node)]
            used, offered = sum(asks(p, GPU) for p in there), stored["status"]["allocatable"][GPU]
            assert used <= int(offered), f"Invariant 2: {name} is released to the full node {node}"

    def _is_known_on(self, pod, node):
        """gangop knows where it has pinned a pod, and learns of other bindings a little later."""
        if pin(pod):
            return pin(pod) == node and _takes_room(pod)
        if pod["spec"].get("nodeName") != node or is_finished(pod):
            return False
        return self.history.bound[uid(pod)] < now() - self.history.news_seconds()

    def _note_binding(self, old, new):
        if is_refused(old):
            self._late[uid(new)] = attempt_of(new)
        if is_direct(new) and room.is_packed(self.history.sets[owner_of(new)]):
            nodes = new["spec"]["nodeName"], new["metadata"]["annotations"][PROMISED]
            if len({room.rack_of(self._api, each) for each in nodes}) > 1:
                self._misplaced.add(uid(new))

    def _note_setback(self, before, after):
        setback = after.get("setback", {})
        if setback.get("reason") != "PlacementLost" or before == after:
            return
        unheard = now() - self.history.news_seconds()
        for pod, attempt in self._late.items():
            if self.history.bound[pod] > unheard:
                if pod in setback.get("pods", ()):
                    self._misplaced.add(pod)
                elif after["attempt"] > before["attempt"]:
                    self._half_bound.add(attempt)

    def _note_loss(self, pod):
        """Under the defaults, a lost pod costs its peers nothing for hours."""
        if attempt_of(pod) not in self.history.assembled:
            self._half_bound.add(attempt_of(pod))
        spec = self.history.sets[owner_of(pod)]["spec"]
        template = spec["template"]
        rigid = template.get("recovery", {}).get("onMemberLoss") == "RestartGang"
        if rigid or "completion" in spec or "gpuShare" in template["cliques"][0]:
            self.excuse(owner_of(pod))

    def _may_go(self, pod):
        owner, born = owner_of(pod), self.history.created[uid(pod)]
        until = self._excused.get(owner, -1), self._outdated.get((owner, version_of(pod)), -1)
        if born < max(until) or reservation_of(pod) in self._lost_gpus - {""}:
            return True
        if (
            uid(pod) in self._misplaced
            or attempt_of(pod) in self._half_bound - self.history.assembled
        ):
            return True
        if is_direct(pod) and not self.history.was_released(attempt_of(pod)):
            return True  # Its launch was cut short.
        template = self.history.sets[owner]["spec"]["template"]
        if version_of(pod) != version_of({"spec": template["cliques"][0]["spec"]["podSpec"]}):
            return True
        if not pod["spec"].get("priority") and born < self._urgent_until:
            return True
        return self._is_surge(pod) or self._was_let_down(pod, template)

    def _is_surge(self, pod):
        owner = self.history.sets[owner_of(pod)]
        if not may_surge(owner["spec"]):
            return False
        replica, in_group = label(pod, "podcliqueset-replica-index"), group_replica(pod)
        if int(replica) >= owner["spec"]["replicas"]:
            return True
        if in_group is None:
            plural, name = "podcliques", f"{key(owner)[1]}-{replica}-{label(pod, 'clique')}"
        else:
            plural, name = "podcliquescalinggroups", label(pod, "podcliquescalinggroup")
        handle = self._api.get(plural, key(pod)[0], name)
        index = int(label(pod, "podclique-pod-index")) if in_group is None else in_group
        return handle is None or index >= handle["spec"]["replicas"]

    def _was_let_down(self, pod, template):
        """Whether a clock can have run out on a pod of the same set, or of the same quorum."""
        short_clocks = "terminationDelay" in template or "startupTimeout" in template
        attempts = (pods for at, pods in self.history.pods.items() if at[0] == owner_of(pod))
        peers = [peer for pods in attempts for peer in pods.values()]
        if short_clocks and any(not is_live(peer) or not is_ready(peer) for peer in peers):
            return True
        return any("nodeName" not in peer["spec"] and not is_gated(peer) for peer in peers)


def _takes_room(pod):
    if "nodeName" in pod["spec"]:
        return not is_finished(pod)
    return is_live(pod) and not is_gated(pod)
