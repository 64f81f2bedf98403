"""Kubernetes around the operator: its scheduler, kubelets, node controller and garbage collector.

They act on each change, as the simulator's go through every pod, which is too slow for months.
"""

import asyncio
from collections import defaultdict

from gangop.sandbox import nodes
from tests.builders import is_live
from tests.fleet.scenario import NODE_GPUS
from tests.simulator import clock
from tests.simulator.api import is_finished, key, uid
from tests.simulator.scheduler import Scheduler, new_condition, with_condition

SCHEDULING_SECONDS = 0.01
EVICTION_SECONDS = 300
_UNREACHABLE = "node.kubernetes.io/unreachable"


def node_name(index):
    return f"node-{index:03}"


class Cluster:
    def __init__(self, api, scenario):
        self._api, self._scenario, self._loop = api, scenario, asyncio.get_running_loop()
        self.down = set()
        self.scheduler = Scheduler(api, self.down)
        self._unbound, self._owned, self._due = {}, defaultdict(set), None
        for index in range(scenario.nodes):
            api.create("nodes", nodes.node(node_name(index), "rack", NODE_GPUS))
        api.listeners.append(self._on_change)

    def finish(self, pod):
        status = with_condition(pod, new_condition("Ready", False)) | {"phase": "Succeeded"}
        self._api.change("pods", pod, {"status": status})

    def fail(self, node):
        """What the node controller does once it misses the node's heartbeats."""
        self.down.add(node)
        taint = {"key": _UNREACHABLE, "timeAdded": clock.stamp()}
        self._set_node(
            node, "Unknown", [taint | {"effect": e} for e in ("NoSchedule", "NoExecute")]
        )
        for pod in self.scheduler.pods_on(node):
            status = with_condition(pod, new_condition("Ready", False))
            self._api.change("pods", pod, {"status": status})
            self._later(EVICTION_SECONDS, self._evict, pod)

    def repair(self, node):
        """It has been rebooted, so its pods have failed."""
        self.down.remove(node)
        self._set_node(node, "True", None)
        for pod in self.scheduler.pods_on(node):
            self._stop(pod)

    def _set_node(self, name, ready, taints):
        status = {"conditions": [new_condition("Ready", ready)]}
        patch = {"spec": {"taints": taints}, "status": status}
        self._api.change("nodes", self._api.get("nodes", "", name), patch)

    def _later(self, seconds, act, pod):
        def if_it_exists():
            if (current := self._api.get("pods", *key(pod))) and uid(current) == uid(pod):
                act(current)

        self._loop.call_later(seconds, if_it_exists)

    def _on_change(self, plural, old, new):
        for owner in () if old else new["metadata"].get("ownerReferences", ()):
            self._owned[owner["uid"]].add((plural, *key(new)))
        if new is None and uid(old) in self._owned:
            self._loop.call_soon(self._collect, uid(old))
        if plural == "pods":
            self._on_pod(old, new)
        if plural in ("pods", "nodes") and self._unbound and not self._due:
            self._due = self._loop.call_later(SCHEDULING_SECONDS, self._schedule)

    def _on_pod(self, old, new):
        self._unbound.pop(key(new or old), None)
        if new is None:
            return
        if "nodeName" not in new["spec"]:
            if is_live(new) and not new["spec"].get("schedulingGates"):
                self._unbound[key(new)] = new
        elif not (old and "nodeName" in old["spec"]):
            self._later(self._scenario.startup, self._start, new)
        elif is_live(old) and (grace := new["metadata"].get("deletionGracePeriodSeconds")):
            self._later(grace, self._stop, new)

    def _collect(self, owner):
        for plural, *where in sorted(self._owned.pop(owner, ())):
            if child := self._api.get(plural, *where):
                self._api.delete(plural, child)

    def _schedule(self):
        self._due = None
        for pod in list(self._unbound.values()):
            if key(pod) in self._unbound:
                self.scheduler.attempt(self._unbound[key(pod)], [])

    def _start(self, pod):
        if is_live(pod) and pod["spec"]["nodeName"] not in self.down:
            status = with_condition(pod, new_condition("Ready", True)) | {"phase": "Running"}
            self._api.change("pods", pod, {"status": status})

    def _stop(self, pod):
        if pod["spec"]["nodeName"] in self.down:
            return
        if not is_finished(pod):
            status = with_condition(pod, new_condition("Ready", False)) | {"phase": "Failed"}
            pod = self._api.change("pods", pod, {"status": status})
        if "deletionTimestamp" in pod["metadata"]:
            self._api.delete("pods", pod, 0)

    def _evict(self, pod):
        if pod["spec"]["nodeName"] in self.down and is_live(pod):
            mark = new_condition("DisruptionTarget", True) | {"reason": "DeletionByTaintManager"}
            status = with_condition(pod, mark)
            self._api.delete("pods", self._api.change("pods", pod, {"status": status}))
