"""Other people's Deployments and Jobs, whose controllers replace a pod as soon as it is deleted."""

import asyncio
import itertools

from tests.builders import is_live, is_ready
from tests.simulator.api import key, uid

NAMESPACE = "others"


def is_plain(pod):
    return key(pod)[0] == NAMESPACE


class Deployment:
    def __init__(self, world, name, replicas, spec, max_unavailable=None):
        """With `max_unavailable` it has a PodDisruptionBudget."""
        self._world, self._api, self._name, self._spec = world, world.api, name, spec
        self._numbers, self._is_due = itertools.count(), False
        self._max_unavailable = max_unavailable
        if max_unavailable is not None:
            rule = {"selector": {"matchLabels": {"app": name}}, "maxUnavailable": max_unavailable}
            budget = {"kind": "PodDisruptionBudget", "metadata": {"name": name}, "spec": rule}
            world.apply(budget, NAMESPACE)
        self._api.listeners.append(self._on_change)
        self.scale(replicas)

    def scale(self, replicas):
        self._replicas = replicas
        self._sync()

    def _owns(self, pod):
        return is_plain(pod) and pod["metadata"]["labels"]["app"] == self._name

    def _on_change(self, plural, old, new):
        if plural == "pods" and self._owns(new or old) and not self._is_due:
            self._is_due = True
            delay = 0.01 + 0.1 * self._world.weather.draw(self._name)
            asyncio.get_running_loop().call_later(delay, self._sync)

    def _wanted(self):
        return self._replicas

    def _sync(self):
        self._is_due = False
        pods = [pod for pod in self._api.all("pods") if self._owns(pod) and is_live(pod)]
        for pod in sorted(pods, key=lambda each: not is_ready(each))[self._wanted() :]:
            self._api.delete("pods", pod)
        for _ in range(self._wanted() - len(pods)):
            meta = {"name": f"{self._name}-{next(self._numbers)}", "labels": {"app": self._name}}
            body = {"kind": "Pod", "metadata": meta, "spec": self._spec}
            self._api.create("pods", body, NAMESPACE)
        if budget := self._api.get("poddisruptionbudgets", NAMESPACE, self._name):
            spare = sum(map(is_ready, pods)) - (self._replicas - self._max_unavailable)
            status = {"disruptionsAllowed": max(spare, 0)}
            self._api.change("poddisruptionbudgets", budget, {"status": status})


class Job(Deployment):
    """Each of its pods runs for so many seconds, and twice `replicas` of them must succeed."""

    def __init__(self, world, name, replicas, spec, seconds):
        self._seconds, self._left = seconds, 2 * replicas
        super().__init__(world, name, replicas, spec | {"restartPolicy": "Never"})

    def _wanted(self):
        return min(self._replicas, self._left)

    def _on_change(self, plural, old, new):
        super()._on_change(plural, old, new)
        if plural == "pods" and old and new and self._owns(new) and is_ready(new) > is_ready(old):
            asyncio.get_running_loop().call_later(self._seconds, self._succeed, new)

    def _succeed(self, started):
        pod = self._api.get("pods", *key(started))
        if pod and uid(pod) == uid(started) and is_live(pod):
            self._left -= 1
            self._api.change("pods", pod, {"status": {"phase": "Succeeded", "conditions": None}})
