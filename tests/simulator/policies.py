"""Other people's admission rules, which refuse a pod, gate it, or replace its affinity."""

import asyncio

from gangop.kube.client import ApiError
from tests.simulator.api import key, uid
from tests.simulator.filters import REQUIRED

FOREIGN_GATE = "example.com/review"
_LINUX = {"key": "kubernetes.io/os", "operator": "In", "values": ["linux"]}
IMPOSED_AFFINITY = {
    "nodeAffinity": {REQUIRED: {"nodeSelectorTerms": [{"matchExpressions": [_LINUX]}]}}
}


def replace_affinity(world, namespace, on_update):
    """Installs a webhook that gives each new pod the same affinity, and so drops a pin."""

    def mutate(plural, body):
        if plural == "pods" and key(body)[0] == namespace:
            old = world.api.get("pods", *key(body)) if "uid" in body["metadata"] else None
            if old is None or (on_update and old["spec"].get("affinity") == IMPOSED_AFFINITY):
                body["spec"]["affinity"] = IMPOSED_AFFINITY

    world.api.mutate = mutate


class Ban:
    """Refuses pods by hostname, so a dry run of a peer can pass."""

    def __init__(self, world):
        self._admit, world.api.admit = world.api.admit, self._check
        self.hostnames = {}
        """Each with the status of its refusal: 403 is a no, and 503 is no answer."""
        self.on_refusal = lambda pod: None

    def impose(self, hostname, seconds, status=403):
        self.hostnames[hostname] = status
        asyncio.get_running_loop().call_later(seconds, self.hostnames.pop, hostname, None)

    def _check(self, plural, body):
        self._admit(plural, body)
        if plural == "pods" and (status := self.hostnames.get(body["spec"].get("hostname"))):
            if status == 403:
                self.on_refusal(body)
            raise ApiError(status, "", "denied by a policy")


class Reviewer:
    def __init__(self, world):
        self._world = world
        world.api.listeners.append(self._on_change)

    def _on_change(self, plural, old, new):
        if plural == "pods" and old is None and _others(new) != _gates(new):
            delay = 3 * self._world.weather.draw("review")
            asyncio.get_running_loop().call_later(delay, self._lift, new)

    def _lift(self, created):
        pod = self._world.api.get("pods", *key(created))
        if pod and uid(pod) == uid(created):
            self._world.api.change("pods", pod, {"spec": {"schedulingGates": _others(pod) or None}})


def _gates(pod):
    return pod["spec"].get("schedulingGates", [])


def _others(pod):
    return [gate for gate in _gates(pod) if gate["name"] != FOREIGN_GATE]
