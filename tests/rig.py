"""The real cache and planner on a virtual clock, with actions applied to objects in memory."""

import copy
import dataclasses
import itertools
from datetime import UTC, datetime, timedelta

from gangop.operator.admitter import Admitter
from gangop.operator.cache import Cache
from gangop.planning import actions
from gangop.planning.plan import plan
from gangop.planning.snapshot import Policy, Refusal
from gangop.sandbox.nodes import rack
from tests.manifests import condition, is_barred, is_gated, is_live, pin

NAMESPACE = "team"
GRACE = timedelta(seconds=30)


class Rig:
    def __init__(self, nodes=60, **policy):
        self._policy = Policy(**policy)
        self.now = datetime(2026, 1, 1, tzinfo=UTC)
        self.objects = {}
        self.refusals = {}
        self.checked = set()
        self.events = []
        self.admit = lambda pod: None
        """Returns the server's words to refuse a pod."""
        self.after_write = lambda: None
        self.on_pod_event = lambda pods: None
        self.uids, self.uid_prefix = {}, "uid"
        self._versions = itertools.count(1)
        self._anywhere = (f"rack-node-{number % 60}" for number in itertools.count())
        self.refusing = set()
        """Nodes on which the scheduler binds nothing."""
        self.restart()
        self.add_rack("rack", nodes)

    def restart(self):
        """Forgets all that is not in the objects."""
        self.cache = Cache(None, self._policy)
        self.cache.informers["ResourceClaimTemplate"].served = True
        self.cache.informers["ComputeDomain"].served = True
        self.admitter = Admitter(self.cache, lambda: self.now)
        self.refusals.clear()
        for (kind, _), body in self.objects.items():
            self.cache.informers[kind].store.listed(copy.deepcopy(body))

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
        body = copy.deepcopy(body)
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
        self.cache.informers[key[0]].store.watched("MODIFIED", copy.deepcopy(body))
        if key[0] == "Pod":
            self.on_pod_event(self.all("Pod"))
        return body

    def remove(self, kind, name):
        body = self.objects.pop((kind, name))
        body["metadata"]["resourceVersion"] = str(next(self._versions))
        self.cache.informers[kind].store.watched("DELETED", body)
        if kind == "Pod":
            self.on_pod_event(self.all("Pod"))
        if kind == "PodCliqueSet":
            self.admitter.publish([body["metadata"]["uid"]], actions.Plan())

    def edit(self, kind, name, change):
        body = copy.deepcopy(self.objects[kind, name])
        change(body)
        return self.put(body, kind)

    def scale(self, kind, name, replicas):
        self.edit(kind, name, lambda body: body["spec"].update(replicas=replicas))

    def all(self, kind):
        return [body for (each, _), body in self.objects.items() if each == kind]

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
                status["conditions"] = [*others, {"type": "Ready", "status": str(ready)}]
            if phase:
                status["phase"] = phase
            if restarts is not None:
                status["containerStatuses"] = [{"name": "main", "restartCount": restarts}]
            if terminating:
                body["metadata"]["deletionTimestamp"] = (self.now + GRACE).isoformat()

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
            due = min(filter(None, (self.plan(name).deadline for name in names)), default=None)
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
            for each in status.setdefault("devices", copy.deepcopy(results)):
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

    def plan(self, name):
        cohort = self.cache.cohort(self.cache.sets.get(NAMESPACE, name))
        snapshot = self.admitter.inform(self.cache.snapshot(cohort, {}))
        snapshot = dataclasses.replace(snapshot, refusals=self.refusals, checked=self.checked)
        decided = plan(snapshot, self.now)
        self.admitter.publish([owner.uid for owner in cohort], decided)
        return decided

    def admit_round(self):
        """Returns whether any verdict changed."""
        verdicts = self.admitter.queue.round(everyone=True, reword=True)
        return bool(self.admitter.turns.give()) + sum(changed for _, changed in verdicts)

    def step(self, name, limit=None):
        """One pass, of which only `limit` actions may run. Returns whether any was planned."""
        decided = self.plan(name)
        todo = [*decided.writes, *decided.creations]
        for action in todo[:limit]:
            self._apply(action)
        return bool(todo)

    def settle(self):
        for _ in range(100):
            names = [each["metadata"]["name"] for each in self.all("PodCliqueSet")]
            if not any([*map(self.step, names), self.admit_round()]):
                return
        raise AssertionError("The planner never comes to rest")

    def _apply(self, action):
        match action:
            case actions.Create(kind=kind, body=body):
                assert (kind, body["metadata"]["name"]) not in self.objects
                self.put(body, kind)
            case actions.Update(kind=kind, target=target, values=values):
                self._replace(kind, target, values)
            case actions.WriteStatus(kind=kind, target=target, status=status, event=event):
                if self._replace(kind, target, {"/status": status}) and event:
                    self.events.append((target.name, *event))
            case actions.Release(target=pod):
                gate = {"name": "gangop.io/gang"}

                def release(body):
                    body["spec"]["schedulingGates"].remove(gate)
                    if action.node_affinity:
                        body["spec"]["affinity"] = {"nodeAffinity": action.node_affinity}

                self.edit("Pod", pod.name, release)
            case actions.OpenBarrier(target=pod, annotation=key):
                self.edit(
                    "Pod", pod.name, lambda b: b["metadata"]["annotations"].update({key: "true"})
                )
            case actions.MeetCondition(target=claim):
                self.report(claim.name, "gangop.io/gang-ready")
            case actions.Delete(kind="PodCliqueSet", target=target):
                self.delete_set(target.name)
            case actions.Delete(kind=kind, target=target):
                body = self.objects[kind, target.name]
                assert body["metadata"]["uid"] == target.uid
                if body["spec"].get("nodeName") and is_live(body) and not action.force:
                    self.set_pod(body, terminating=True)
                else:
                    self.remove(kind, target.name)
            case actions.CheckPod(key=key, pod=pod):
                if not self._refuses(key, pod):
                    self.checked.add(key)
            case actions.CreatePods(key=key, pods=pods):
                for pod in pods:
                    assert ("Pod", pod.name) not in self.objects
                    if self._refuses(key, pod):
                        break
                    self.put(pod.build())
        self.after_write()

    def _refuses(self, key, pod):
        self.refusals.pop(key, None)
        if words := self.admit(pod.build()):
            retry_at = self.now + timedelta(seconds=30)
            self.refusals[key] = Refusal(
                pod=pod.name, message=words, answer=words, retry_at=retry_at
            )
        return bool(words)

    def _replace(self, kind, target, values):
        def change(body):
            for pointer, value in values.items():
                *parents, last = pointer.strip("/").split("/")
                place = body
                for part in parents:
                    place = place[part]
                place[last.replace("~1", "/")] = value

        current = self.objects[kind, target.name]["metadata"]["resourceVersion"] == target.version
        return current and self.edit(kind, target.name, change)

    def limit_pods(self, most):
        self.admit = lambda pod: "exceeded quota." if len(self.all("Pod")) >= most else None
