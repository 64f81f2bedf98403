"""A blocking view of one test's namespace, through nothing but a kubeconfig."""

import asyncio
import contextlib
import json
import os
import subprocess
import threading
import time

from gangop.api import crds
from gangop.kube import resources
from gangop.kube.client import MERGE_PATCH, ApiError
from gangop.kube.resources import Resource
from gangop.sandbox import nodes
from tests.builders import condition, is_gated, is_live, is_ready

PATIENCE_SECONDS = int(os.environ.get("GANGOP_E2E_PATIENCE_SECONDS", 60))
_ADMISSION = "admissionregistration.k8s.io/v1"
RESOURCES = {
    resource.kind: resource
    for resource in [
        *(each for each in vars(resources).values() if isinstance(each, Resource)),
        *(Resource("gangop.io/v1alpha1", k.name, k.plural, k.namespaced) for k in crds.KINDS),
        Resource("discovery.k8s.io/v1", "EndpointSlice", "endpointslices"),
        Resource("apps/v1", "Deployment", "deployments"),
        Resource("apps/v1", "ReplicaSet", "replicasets"),
        Resource("v1", "LimitRange", "limitranges"),
        *(
            Resource(*names, namespaced=False)
            for names in [
                ("node.k8s.io/v1", "RuntimeClass", "runtimeclasses"),
                ("scheduling.k8s.io/v1", "PriorityClass", "priorityclasses"),
                (_ADMISSION, "MutatingWebhookConfiguration", "mutatingwebhookconfigurations"),
                (_ADMISSION, "ValidatingAdmissionPolicy", "validatingadmissionpolicies"),
                (
                    _ADMISSION,
                    "ValidatingAdmissionPolicyBinding",
                    "validatingadmissionpolicybindings",
                ),
            ]
        ),
    ]
}


class Loop:
    """An event loop in the background, for the client, the watches and the proxy."""

    def __init__(self):
        self._loop = asyncio.new_event_loop()
        threading.Thread(target=self._loop.run_forever, daemon=True).start()

    def start(self, coroutine):
        return asyncio.run_coroutine_threadsafe(coroutine, self._loop)

    def run(self, coroutine):
        return self.start(coroutine).result()


def until(holds, what="", longer=0):
    deadline = time.monotonic() + PATIENCE_SECONDS + longer
    while not (result := holds()):
        assert time.monotonic() < deadline, f"Gave up waiting for {what or holds}"
        time.sleep(0.05)
    return result


class Cluster:
    def __init__(self, loop, client, kubectl, namespace):
        self.loop, self.client, self.namespace = loop, client, namespace
        self._kubectl = kubectl
        self._cluster_wide = []
        self.history = []
        """Every state that any pod of the namespace has had, in order."""
        self.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}})
        until(lambda: self.get("ServiceAccount", "default"))
        listed = self.request("GET", self.path("Pod"))
        self._watch = loop.start(self._record(listed["metadata"]["resourceVersion"]))

    async def _record(self, version):
        while True:
            try:
                async for event in self.client.watch(resources.PODS, version):
                    pod = event["object"]
                    version = pod["metadata"]["resourceVersion"]
                    if pod["metadata"].get("namespace") == self.namespace:
                        self.history.append(pod | {"gone": event["type"] == "DELETED"})
            except ApiError as error:
                if error.status == 410:  # The history would have a gap.
                    raise
                await asyncio.sleep(0.1)  # The API server is restarting.

    def ever(self, holds):
        """The pods that have at any time been in such a state."""
        current = {pod["metadata"]["uid"]: pod["metadata"] for pod in self.list("Pod")}

        def caught_up():
            seen = {pod["metadata"]["uid"]: pod for pod in list(self.history)}
            return all(
                uid in seen
                and int(seen[uid]["metadata"]["resourceVersion"]) >= int(meta["resourceVersion"])
                for uid, meta in current.items()
            )

        until(caught_up, "the watch")
        ours = (pod for pod in list(self.history) if "hostname" in pod["spec"])
        return list({pod["metadata"]["uid"]: pod for pod in ours if holds(pod)}.values())

    def replay(self, observe, since):
        """Gives the observer all the pods after each event, from that length of the history."""
        self.ever(bool)
        pods = {}
        for position, pod in enumerate(list(self.history)):
            pods[pod["metadata"]["uid"]] = pod
            if pod["gone"]:
                del pods[pod["metadata"]["uid"]]
            if position >= since:
                observe(list(pods.values()))

    def mark(self):
        self.ever(bool)
        return len(self.history)

    def wait_condition(self, name, kind):
        def holds():
            owner = self.get("PodCliqueSet", name)
            found = condition(owner, kind)
            current = found.get("observedGeneration") == owner["metadata"]["generation"]
            return current and found["status"] == "True" and found

        return until(holds, f"{kind} on {name}")

    def behave(self, hostname, behavior):
        name = self.pod(hostname)["metadata"]["name"]
        self.annotate("Pod", name, {"sandbox.gangop.io/behavior": behavior})

    def drop_lease(self):
        """Spares the next operator the wait for the Lease of one that was killed."""
        self.request("DELETE", resources.LEASES.path("gangop-system"))

    def close(self):
        assert not self._watch.done(), self._watch.exception()
        self._watch.cancel()
        for kind, name in reversed(self._cluster_wide):
            self.delete(kind, name)
        for kind in ("PodCliqueSet", "GPUReservation", "Deployment", "ReplicaSet"):
            self.request("DELETE", self.path(kind))
        for pod in self.list("Pod", "gangop.io/holder"):
            path = self.path("Pod", pod["metadata"]["name"])
            with contextlib.suppress(ApiError):
                self.request(
                    "PATCH", path, {"metadata": {"finalizers": None}}, content_type=MERGE_PATCH
                )
        self.request("DELETE", self.path("Pod"), {"gracePeriodSeconds": 0})
        # Claims hold devices by node name until they are gone.
        until(
            lambda: not any("allocation" in c.get("status", {}) for c in self.list("ResourceClaim"))
        )

    def request(self, method, path, body=None, **options):
        return self.loop.run(self.client.request(method, path, body, **options))

    def path(self, kind, name="", subresource=""):
        return RESOURCES[kind].path(self.namespace, name, subresource)

    def create(self, body, **query):
        query["fieldValidation"] = "Strict"
        created = self.request("POST", self.path(body["kind"]), body, query=query)
        if not RESOURCES[body["kind"]].namespaced and body["kind"] != resources.CRDS.kind:
            self._cluster_wide.append((body["kind"], body["metadata"]["name"]))
        return created

    def patch(self, kind, name, patch, subresource=""):
        path = self.path(kind, name, subresource)
        return self.request("PATCH", path, patch, content_type=MERGE_PATCH)

    def update(self, body):
        return self.patch(body["kind"], body["metadata"]["name"], {"spec": body["spec"]})

    def scale(self, kind, name, replicas):
        self.patch(kind, name, {"spec": {"replicas": replicas}}, "scale")

    def annotate(self, kind, name, annotations):
        self.patch(kind, name, {"metadata": {"annotations": annotations}})

    def _unless_missing(self, *request):
        try:
            return self.request(*request)
        except ApiError as error:
            if error.status != 404:
                raise
        return None

    def get(self, kind, name):
        return self._unless_missing("GET", self.path(kind, name))

    def delete(self, kind, name, **options):
        self._unless_missing("DELETE", self.path(kind, name), options)

    def list(self, kind, selector=""):
        return self.request("GET", self.path(kind), query={"labelSelector": selector})["items"]

    def kubectl(self, *arguments, body=None):
        return subprocess.run(
            [*self._kubectl, "--namespace", self.namespace, *map(str, arguments)],
            input=body and json.dumps(body),
            capture_output=True,
            text=True,
            check=False,
        )

    def add_rack(self, size, name="a", gpus=4, labels=None, **knobs):
        """`knobs` are the sandbox's annotations, with _ for -."""
        rack = nodes.rack(f"{self.namespace}-{name}", size, gpus)
        for meta in (node["metadata"] for node in rack):
            meta["labels"] |= labels or {}
            meta["annotations"] = {
                f"sandbox.gangop.io/{k.replace('_', '-')}": str(v) for k, v in knobs.items()
            }
        return [self.create(node)["metadata"]["name"] for node in rack]

    def cordon(self, names, cordoned=True):
        for name in names:
            self.patch("Node", name, {"spec": {"unschedulable": cordoned}})

    def add_priority(self, value, policy="PreemptLowerPriority"):
        name = f"{self.namespace}-{value}"
        head = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass"}
        self.create(head | {"metadata": {"name": name}, "value": value, "preemptionPolicy": policy})
        return name

    def set_quota(self, body):
        (self.update if self.get("ResourceQuota", "limit") else self.create)(body)
        hard = body["spec"]["hard"]
        until(lambda: self.status("ResourceQuota", "limit").get("hard") == hard)

    def pods(self, prefix=""):
        found = self.list("Pod", "app.kubernetes.io/managed-by=gangop")
        return [pod for pod in found if is_live(pod) and pod["spec"]["hostname"].startswith(prefix)]

    def pod(self, hostname):
        return next((pod for pod in self.pods() if pod["spec"]["hostname"] == hostname), None)

    def gated(self, prefix=""):
        return list(filter(is_gated, self.pods(prefix)))

    def bound(self, prefix=""):
        return [pod for pod in self.pods(prefix) if "nodeName" in pod["spec"]]

    def status(self, kind, name):
        return (self.get(kind, name) or {}).get("status", {})

    def wait_ready(self, name, count):
        """Until the set has exactly this many pods, all ready, and its status agrees."""

        def done():
            owner, pods = self.get("PodCliqueSet", name), self.pods(f"{name}-")
            status, ready = owner.get("status", {}), condition(owner, "Ready")
            return (
                ready.get("status") == "True"
                and ready["observedGeneration"] == owner["metadata"]["generation"]
                and status["pods"] == status["readyPods"] == len(pods) == count
                and all(map(is_ready, pods))
                and [pods]
            )

        return until(done, f"{count} ready pods in {name}")[0]

    def wait_reason(self, name, reason, words="", kind="PodCliqueSet"):
        def given():
            status = self.status(kind, name)
            return status.get("reason") == reason and words in status["message"] and status

        return until(given, f"{reason} on {name}, with {words!r}")

    def wait_denied(self, name, words="", reason="InsufficientCapacity"):
        """Until the set says why it waits. None of its pods has lost its gate by then."""
        self.wait_reason(name, reason, words)
        released = self.ever(lambda pod: not is_gated(pod))
        assert not [pod for pod in released if pod["spec"]["hostname"].startswith(f"{name}-")]

    def wait_event(self, name, reason):
        def recorded():
            events = self.list("Event")
            return [
                e for e in events if (e["involvedObject"]["name"], e["reason"]) == (name, reason)
            ]

        return until(recorded, f"the Event {reason} on {name}")

    def describe(self):
        return self.kubectl("get", "gangop,pods", "-o", "wide").stdout
