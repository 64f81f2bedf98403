"""The real cache, planner and executor on a virtual clock, with the objects in memory.

Only `_Operator` knows how the operator is built. Tests look at the objects.
"""

import asyncio
import atexit
import functools
import itertools
import operator
from datetime import UTC, datetime, timedelta

import pytest

from gangop.kube.client import JSON_PATCH, ApiError, Client
from gangop.operator.cache.cache import Cache
from gangop.operator.queue.admission_loop import AdmissionLoop
from gangop.operator.reconcile.executor import Executor
from gangop.operator.reconcile.refusals import Refusals
from gangop.operator.reconcile.snapshots import Snapshots
from gangop.planning.model.snapshot import Config
from gangop.planning.plan import plan
from gangop.sandbox.nodes import rack
from tests.builders import condition, is_barred, is_gated, is_live, is_placeholder, pin, quota
from tests.simulator import api

NAMESPACE = "team"
GRACE_SECONDS = 30
_QUOTA = "ResourceQuota", quota(0)["metadata"]["name"]

# A new gang's pods are created either pinned and ungated, or gated and then released.
both_paths = pytest.mark.parametrize("direct_launch", [True, False], ids=["direct", "gated"])
gated_path = pytest.mark.parametrize("direct_launch", [False], ids=["gated"])

# Shared by all rigs, as a new loop for each pass would cost more than the pass.
_LOOP = asyncio.new_event_loop()
atexit.register(_LOOP.close)


class _Operator:
    """The operator's parts, called one at a time in place of its work queues and timers."""

    def __init__(self, client, config, clock):
        self._clock, self._refusals = clock, Refusals()
        self.cache = Cache(client, config)
        self.admission = AdmissionLoop(self.cache, clock)
        self.snapshots = Snapshots(self.cache, self.admission, self._refusals)
        # A pass gets half of the writes, so with 2 they go out one by one in the plan's order.
        self._executor = Executor(client, self.cache, self._refusals, clock, 2)

    def plan(self, name):
        now, linked_sets = (
            self._clock(),
            self.cache.linked_sets(self.cache.sets.get(NAMESPACE, name)),
        )
        decided = plan(self.snapshots.take(linked_sets, now), now)
        for owner in linked_sets:
            self._refusals.keep_only(owner.uid, decided.keys)
        self.admission.publish([owner.uid for owner in linked_sets], decided)
        return decided

    def reconcile(self, name):
        """Returns whether the plan had anything to write."""
        decided = self.plan(name)
        if decided.is_busy:
            outcome = _LOOP.run_until_complete(self._executor.execute(decided, self._quotas()))
            assert not outcome.failures, outcome.failures
        return decided.is_busy

    def deadline(self, name):
        return self.plan(name).requeue_at

    def admit_round(self):
        arriving = self.admission.arrivals.oldest()
        changed = self.admission.queue.settle(arriving and arriving[0])
        return bool(self.admission.turns.give()) or changed

    def awaits_admission(self):
        return bool(self.admission.queue.requests)

    def forget(self, uid):
        self.admission.publish([uid], None)

    def _quotas(self):
        return self.cache.quotas.find("namespace", NAMESPACE)


class _CutShortError(Exception):
    """The pass has made as many writes as the test allows."""


class _Server(Client):
    """Answers the operator's calls from the rig's objects."""

    def __init__(self, rig):
        super().__init__(None)
        self._rig = rig
        self.writes_left = None

    async def request(self, method, path, body=None, query=None, content_type=None):
        rig, (plural, _, name, _) = self._rig, api.parse(path)
        if plural == "events":
            rig.events.append((body["involvedObject"]["name"], body["reason"], body["message"]))
            return body
        kind = self._kind(plural, path)
        if name and (kind, name) not in rig.objects:
            raise ApiError(404, "NotFound", f"{plural} {name} not found")
        if method == "GET":
            return rig.objects[kind, name] if name else {"metadata": {}, "items": rig.all(kind)}
        if method == "POST" and kind == "Pod":
            judge = rig.admit_placeholder if is_placeholder(body) else rig.refusal_of
            if words := judge(body):
                raise ApiError(403, "Forbidden", words)
        if "dryRun" in (query or ()):
            born = {"uid": "dry", "creationTimestamp": rig.now.isoformat(), "resourceVersion": "0"}
            return body | {"metadata": body["metadata"] | born}
        if self.writes_left is not None:
            if not self.writes_left:
                raise _CutShortError
            self.writes_left -= 1
        if method == "POST":
            # The rig's cache never lags, so asking for a name that is taken is a mistake.
            assert (kind, body["metadata"]["name"]) not in rig.objects
            answer = rig.put(body, kind)
        elif method == "DELETE":
            answer = self._delete(kind, name, body)
        else:
            answer = self._patch(kind, name, body, content_type)
        rig.writes += 1
        rig.after_write()
        return answer

    def _kind(self, plural, path):
        """Several schedulers have `podgroups`, so the API group counts too."""
        return next(
            kind
            for kind, informer in self._rig.cache.informers.items()
            if informer.resource.plural == plural and f"/{informer.resource.api_version}/" in path
        )

    def _patch(self, kind, name, patch, content_type):
        old = self._rig.objects[kind, name]
        if content_type == JSON_PATCH:
            new = api.copy(old)
            for operation in patch:
                *parents, last = operation["path"].split("/")[1:]
                place = functools.reduce(operator.getitem, parents, new)
                place[last.replace("~1", "/")] = operation["value"]
        else:
            new = api.merged(old, patch, strategic=True)
        if new["metadata"]["resourceVersion"] != old["metadata"]["resourceVersion"]:
            raise ApiError(409, "Conflict", "the object has been modified")
        return self._rig.put(new, kind)

    def _delete(self, kind, name, options):
        rig, body = self._rig, self._rig.objects[kind, name]
        assert body["metadata"]["uid"] == options["preconditions"]["uid"]
        if kind == "PodCliqueSet":
            rig.delete_set(name)
        elif body["spec"].get("nodeName") and is_live(body) and "gracePeriodSeconds" not in options:
            rig.set_pod(body, terminating=True)
        else:
            rig.remove(kind, name)
        return rig.objects.get((kind, name), {})


class Rig:
    def __init__(self, nodes=60, **config):
        self._config = Config(**config)
        self.now = datetime(2026, 1, 1, tzinfo=UTC)
        self.objects = {}
        self.events = []
        self.writes = 0
        """How many of the operator's writes have been stored."""
        self.admit = lambda pod: None
        """Returns the server's words to refuse a pod."""
        self.admit_placeholder = lambda pod: None
        self.after_write = lambda: None
        self.on_pod_event = lambda pods: None
        self.uids, self.uid_prefix = {}, "uid"
        self._versions = itertools.count(1)
        self._anywhere = (f"rack-node-{number % 60}" for number in itertools.count())
        self.refusing = set()
        """Nodes on which the scheduler binds nothing."""
        self._server = _Server(self)
        self.restart()
        self.add_rack("rack", nodes)

    def restart(self):
        """Forgets all that is not in the objects."""
        self.operator = _Operator(self._server, self._config, lambda: self.now)
        self.cache = self.operator.cache
        self.serve("ResourceClaimTemplate", "ComputeDomain")
        for (kind, _), body in self.objects.items():
            self.cache.informers[kind].store.listed(api.copy(body))

    def serve(self, *kinds, served=True):
        """Installs these APIs, or takes them away."""
        for kind in kinds:
            self.cache.informers[kind].served = served

    def add_rack(self, name, size):
        for node in rack(name, size):
            self.put(node)

    def reap(self):
        """Plays the kubelets, for pods that are terminating."""
        for pod in self.all("Pod"):
            if "deletionTimestamp" in pod["metadata"]:
                self.remove("Pod", pod["metadata"]["name"])
        self.settle()

    def delete_set(self, name):
        """With the garbage collector's part."""
        self.remove("PodCliqueSet", name)
        for key, body in list(self.objects.items()):
            if body["metadata"].get("labels", {}).get("gangop.io/podcliqueset") == name:
                self.remove(*key)

    def put(self, body, kind=None):
        body = api.copy(body)
        key = kind or body["kind"], body["metadata"]["name"]
        old, version = self.objects.get(key), next(self._versions)
        uid = self.uids.get(key, f"{self.uid_prefix}-{version}")
        born = {"uid": uid, "creationTimestamp": self.now.isoformat(), "generation": 1}
        meta = body["metadata"] = (old["metadata"] if old else born) | body["metadata"]
        meta["resourceVersion"] = str(version)
        if self.cache.informers[key[0]].resource.namespaced:
            meta.setdefault("namespace", NAMESPACE)
        body.setdefault("spec", {})
        if old:
            meta["generation"] = old["metadata"]["generation"] + (old["spec"] != body["spec"])
            body = old | body
        elif claims := body["spec"].get("resourceClaims"):
            generated = [each["name"] for each in claims if "resourceClaimTemplateName" in each]
            statuses = [{"name": n, "resourceClaimName": f"{meta['name']}-{n}"} for n in generated]
            body["status"] = {"resourceClaimStatuses": statuses}
        self.objects[key] = body
        self.cache.informers[key[0]].store.watched("MODIFIED", api.copy(body))
        if key[0] == "Pod":
            self._count_quota()
            self.on_pod_event(self.all("Pod"))
        return body

    def remove(self, kind, name):
        body = self.objects.pop((kind, name))
        body["metadata"]["resourceVersion"] = str(next(self._versions))
        self.cache.informers[kind].store.watched("DELETED", body)
        if kind == "Pod":
            self._count_quota()
            self.on_pod_event(self.all("Pod"))
        if kind == "PodCliqueSet":
            self.operator.forget(body["metadata"]["uid"])
            for pod in self.placeholders():
                if pod["metadata"]["labels"]["gangop.io/placeholder"] == body["metadata"]["uid"]:
                    self.remove("Pod", pod["metadata"]["name"])

    def edit(self, kind, name, change):
        body = api.copy(self.objects[kind, name])
        change(body)
        return self.put(body, kind)

    def scale(self, kind, name, replicas):
        self.edit(kind, name, lambda body: body["spec"].update(replicas=replicas))

    def all(self, kind):
        """The objects of that kind, but for gangop's placeholders."""
        found = (body for (each, _), body in self.objects.items() if each == kind)
        return [body for body in found if not is_placeholder(body)]

    def placeholders(self):
        return list(filter(is_placeholder, self.objects.values()))

    def status(self, kind, name):
        return self.objects[kind, name]["status"]

    def pods(self, prefix=""):
        return [
            pod
            for pod in self.all("Pod")
            if is_live(pod) and pod["spec"].get("hostname", "").startswith(prefix)
        ]

    def pod(self, hostname):
        (pod,) = (pod for pod in self.pods() if pod["spec"].get("hostname") == hostname)
        return pod

    def released(self, prefix=""):
        return [pod for pod in self.pods(prefix) if not is_gated(pod)]

    def set_pod(self, pod, *, ready=None, phase=None, terminating=False, restarts=None):
        def change(body):
            if not body["spec"].get("schedulingGates") and "nodeName" not in body["spec"]:
                body["spec"]["nodeName"] = pin(body) or next(self._anywhere)
                bound = {"type": "PodScheduled", "lastTransitionTime": self.now.isoformat()}
                body.setdefault("status", {})["conditions"] = [bound]
            status = body.setdefault("status", {})
            if ready is not None:
                status["phase"] = "Running"
                others = [c for c in status.get("conditions", ()) if c["type"] != "Ready"]
                since = {"lastTransitionTime": self.now.isoformat()}
                status["conditions"] = [*others, {"type": "Ready", "status": str(ready)} | since]
            if phase:
                status["phase"] = phase
            if restarts is not None:
                status["containerStatuses"] = [{"name": "main", "restartCount": restarts}]
            if terminating:
                end = self.now + timedelta(seconds=GRACE_SECONDS)
                body["metadata"]["deletionTimestamp"] = end.isoformat()
                body["metadata"]["deletionGracePeriodSeconds"] = GRACE_SECONDS

        self.edit("Pod", pod["metadata"]["name"], change)

    def bind(self, prefix=""):
        """Plays the scheduler. Returns whether it had anything to do."""
        waiting = [
            pod
            for pod in self.pods(prefix)
            if not pod["spec"].get("schedulingGates") and "nodeName" not in pod["spec"]
            if pin(pod) not in self.refusing
        ]
        for pod in waiting:
            self.set_pod(pod)
        return bool(waiting)

    def schedule(self):
        """Binds all that can be bound, with no pod ever becoming ready."""
        self.settle()
        while self.bind():
            self.settle()

    def run(self):
        self.schedule()
        for pod in self.released():
            if not is_barred(pod):
                self.set_pod(pod, ready=True)
        self.settle()

    def converge(self, starts=lambda pod: True):
        """Plays the scheduler and the kubelets, one event at a time, until nothing is left."""
        while self.tick(starts):
            pass

    def tick(self, starts=lambda pod: True):
        self.settle()
        if self.bind():
            return True
        for pod in self.all("Pod"):
            if "deletionTimestamp" in pod["metadata"]:
                self.remove("Pod", pod["metadata"]["name"])
                return True
        for pod in self.pods():
            waiting = "nodeName" in pod["spec"] and pod.get("status", {}).get("phase") != "Running"
            if waiting and not is_barred(pod) and starts(pod):
                self.set_pod(pod, ready=True)
                return True
        return False

    def wait(self, seconds):
        """Passes time as the operator would see it, which wakes only when a plan asks it to."""
        end = self.now + timedelta(seconds=seconds)
        self.settle()
        while True:
            names = [each["metadata"]["name"] for each in self.all("PodCliqueSet")]
            due = min(filter(None, map(self.deadline, names)), default=None)
            if due is None or due > end:
                self.now = end
                return
            assert due > self.now, "A deadline in the past would spin the operator"
            self.now = due
            self.settle()

    def allocate(self, pod, claim, *devices, **fields):
        """Plays the scheduler's reservation, before it binds. Devices are (driver, pool, name)."""
        results = [
            dict(zip(("driver", "pool", "device"), each, strict=True)) | fields for each in devices
        ]
        users = [{key: pod["metadata"][key] for key in ("name", "uid")}]
        status = {"allocation": {"devices": {"results": results}}, "reservedFor": users}
        name = f"{pod['metadata']['name']}-{claim}"
        self.put({"kind": "ResourceClaim", "metadata": {"name": name}, "status": status})
        return name

    def report(self, claim, *conditions):
        def change(body):
            status = body["status"]
            results = status["allocation"]["devices"]["results"]
            for each in status.setdefault("devices", api.copy(results)):
                each.setdefault("conditions", []).extend(
                    {"type": c, "status": "True"} for c in conditions
                )

        self.edit("ResourceClaim", claim, change)

    def cordon(self, *nodes, cordoned=True):
        for node in nodes:
            self.edit("Node", node, lambda body: body["spec"].update(unschedulable=cordoned))

    def lose(self, *hostnames, with_node=False):
        """With the node cordoned, the replacement has to find another."""
        for pod in list(map(self.pod, hostnames)):
            if with_node:
                self.cordon(pod["spec"]["nodeName"])
            self.remove("Pod", pod["metadata"]["name"])
        self.settle()

    def condition(self, kind, name="s"):
        return condition(self.objects["PodCliqueSet", name], kind)

    def gang(self, name):
        return self.objects["PodGang", name]

    def advance(self, seconds):
        self.now += timedelta(seconds=seconds)

    def deadline(self, name):
        """When the operator will look at the set again, if nothing happens before."""
        return self.operator.deadline(name)

    def admit_round(self):
        """Returns whether any verdict changed."""
        return self.operator.admit_round()

    def step(self, name, limit=None):
        """One pass, which is cut short after `limit` writes. Returns whether any was planned."""
        self._server.writes_left, busy = limit, True
        try:
            busy = self.operator.reconcile(name)
        except* _CutShortError:
            pass
        return busy

    def settle(self):
        for _ in range(100):
            names = [each["metadata"]["name"] for each in self.all("PodCliqueSet")]
            if not any([*map(self.step, names), self.admit_round()]):
                return
        raise AssertionError("The planner never comes to rest")

    def limit_pods(self, most):
        """Sets a ResourceQuota, in which each pod counts until it is gone. None deletes it."""
        if most is None:
            self.remove(*_QUOTA)
        else:
            body, used = quota(most), {"pods": str(len(self.all("Pod")))}
            self.put(body | {"status": body["spec"] | {"used": used}})

    def refusal_of(self, pod):
        most = self._most_pods()
        is_full = most is not None and len(self.all("Pod")) >= most
        return self.admit(pod) or ("exceeded quota." if is_full else None)

    def _most_pods(self):
        return int(self.objects[_QUOTA]["spec"]["hard"]["pods"]) if _QUOTA in self.objects else None

    def _count_quota(self):
        if (most := self._most_pods()) is not None:
            self.limit_pods(most)
