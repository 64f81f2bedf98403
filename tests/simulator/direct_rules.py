"""The terms of the one exception to invariant 2: pods that are created pinned and ungated."""

import asyncio

from tests.builders import is_live, pin
from tests.simulator.api import key, uid
from tests.simulator.history import PROMISED, attempt_of, is_direct, label, now, owner_of
from tests.simulator.policies import IMPOSED_AFFINITY

# Longer than any watch lags.
NEWS_SECONDS = 10
AT_ONCE_SECONDS = 2


def _is_overruled(pod):
    return pod["spec"].get("affinity") == IMPOSED_AFFINITY


class DirectRules:
    def __init__(self, world, history):
        self._world, self._api, self._history = world, world.api, history
        self._since = {}
        """When each quota was created."""
        world.observe(self._check)

    def _check(self, plural, old, new):
        if old is None and plural == "resourcequotas":
            self._since[uid(new)] = now()
        elif old is None and plural == "pods" and is_direct(new):
            self._world.reached.add("a direct launch")
            flaw = next(self._flaws(new), None)
            assert not flaw, f"Invariant 2: {key(new)[1]} is created ungated {flaw}"

    def _flaws(self, pod):
        owner, gang, attempt = attempt_of(pod)
        namespace, replica = key(pod)[0], label(pod, "podcliqueset-replica-index")
        if not self._world.config.direct_launch:
            yield "though that is turned off"
        if gang != f"{label(pod, 'podcliqueset')}-{replica}" or attempt != 1:
            yield "outside the first attempt of a base gang"
        if pin(pod) != pod["metadata"]["annotations"][PROMISED] and not self._was_surprised(pod):
            yield "with no pin"
        tried = {label(p, "clique") for p in self._api.dry_runs if owner_of(p) == owner}
        needed = ({c["name"] for c in s["cliques"] if c["replicas"]} for s in self._specs(pod))
        if not any(each <= tried for each in needed):
            yield "before a dry run of each clique"
        template = self._history.sets[owner]["spec"]["template"]
        if any("schedulingGates" in each["spec"]["podSpec"] for each in template["cliques"]):
            yield "despite another controller's gate"
        if self._knows_of_quota(namespace):
            yield "under a ResourceQuota"
        claimed = {
            c.get("resourceClaimTemplateName") for c in pod["spec"].get("resourceClaims", ())
        }
        for domain in (each["spec"] for each in self._api.all("computedomains")):
            if domain["numNodes"] and domain["channel"]["resourceClaimTemplate"]["name"] in claimed:
                yield "in a quorum"
        stored = self._api.get("podgangs", namespace, gang) or {}
        if stored.get("status", {}).get("placement", {}).get("victims"):
            yield "by preemption"

    def _was_surprised(self, pod):
        """Whether the webhook that dropped its pin came only after a dry run."""
        tried = (each for each in self._api.dry_runs if owner_of(each) == owner_of(pod))
        return _is_overruled(pod) and not all(map(_is_overruled, tried))

    def _specs(self, pod):
        return self._history.specs[attempt_of(pod)]

    def _knows_of_quota(self, namespace):
        """One that was there at the start, or that no lag can still hide."""
        found = (each for each in self._api.all("resourcequotas") if key(each)[0] == namespace)
        return any(self._since.get(uid(each), 0) <= max(now() - NEWS_SECONDS, 0) for each in found)

    def refused(self, pod):
        if is_direct(pod):
            state = self._state(pod)
            asyncio.get_running_loop().call_later(AT_ONCE_SECONDS, self._look_back, pod, state)

    def _state(self, pod):
        """A change in any of it gives the operator more time."""
        generation = self._history.sets[owner_of(pod)]["metadata"]["generation"]
        return self._world.starts, generation

    def _look_back(self, pod, state):
        made = self._history.pods[attempt_of(pod)].values()
        if not any(map(is_direct, made)) or self._history.was_whole(attempt_of(pod)):
            return
        self._world.reached.add("a direct launch that is refused halfway")
        left = [key(p)[1] for p in made if is_live(p) and self._api.get("pods", *key(p)) == p]
        troubled = self._world.weather.failures or self._world.link.crashed.is_set()
        troubled = troubled or attempt_of(pod) in self._history.rebuilt
        if left and state == self._state(pod) and not troubled:
            self._world.faults.append(f"Invariant 2: {left} stay after their launch was refused")
