"""Plays slurm-bridge, with Slurm behind it: one queue, and one job for each pod.

The ConfigMap kube-system/simulated-slurm shows the queue. It has an entry for each job.
"""

import itertools
import json
from dataclasses import asdict, dataclass

from gangop.kube import resources
from gangop.kube.client import STRATEGIC_PATCH
from gangop.kube.resources import Json, Resource
from gangop.kube.store import key_of
from gangop.kube.workqueue import WorkQueue
from gangop.sandbox import device_knobs
from gangop.sandbox.world import World, ensure, on_either, timestamp

SCHEDULER = "slurm-bridge-scheduler"
TAINT = {"key": "slinky.slurm.net/managed-node", "value": SCHEDULER, "effect": "NoExecute"}
FINALIZER = "scheduler.slinky.slurm.net/finalizer"
JOB_LABEL = "scheduler.slinky.slurm.net/slurm-jobid"
NAME = "simulated-slurm"
LEDGER = resources.CONFIG_MAPS.path("kube-system", NAME)
_OPTION = "slurmjob.slinky.slurm.net/"
_CLASS_RESOURCE = "deviceclass.resource.kubernetes.io/"
_ADMISSION = "admissionregistration.k8s.io/v1"
_POLICIES = Resource(_ADMISSION, "ValidatingAdmissionPolicy", "validatingadmissionpolicies", False)
_POLICY_BINDINGS = Resource(
    _ADMISSION, "ValidatingAdmissionPolicyBinding", "validatingadmissionpolicybindings", False
)


def admission() -> list[tuple[Resource, Json]]:
    """A policy that refuses the pods that slurm-bridge's webhook would refuse."""
    pods = {"apiGroups": [""], "apiVersions": ["v1"], "resources": ["pods"]}
    is_foreign = f"object.spec.?schedulerName.orValue('') != '{SCHEDULER}'"
    checks = []
    for field in ("resourceClaims", "topologySpreadConstraints"):
        message = f"slurm-bridge does not take a pod with {field}"
        expression = f"{is_foreign} || !has(object.spec.{field})"
        checks.append({"expression": expression, "message": message})
    rule = pods | {"operations": ["CREATE"]}
    policy = {"matchConstraints": {"resourceRules": [rule]}, "validations": checks}
    binding = {"policyName": NAME, "validationActions": ["Deny"]}
    return [
        (_POLICIES, _POLICIES.manifest(NAME, spec=policy)),
        (_POLICY_BINDINGS, _POLICY_BINDINGS.manifest(NAME, spec=binding)),
    ]


@dataclass
class _Job:
    id: int
    pod: str
    partition: str
    exclusive: bool
    state: str = "PENDING"
    node: str = ""
    device: tuple[str, str, str] | None = None


class SlurmBridge:
    def __init__(self, world: World) -> None:
        self._world, self._queue = world, WorkQueue[None]()
        self._jobs: dict[str, _Job] = {}
        self._ids = itertools.count(1)
        self._published: Json | None = None
        on_either(world.pods, self._on_pod)
        for store in (world.nodes, world.slices):
            store.on_change(lambda *_: self._queue.add(None) if self._jobs else None)

    async def run(self) -> None:
        await self._world.work(self._queue, self._sync)

    def _on_pod(self, pod: Json) -> None:
        if pod["spec"].get("schedulerName") == SCHEDULER:
            self._queue.add(None)

    async def _sync(self, _: None) -> None:
        ours = (pod for pod in self._world.pods if pod["spec"].get("schedulerName") == SCHEDULER)
        pods = {pod["metadata"]["uid"]: pod for pod in ours}
        self._jobs = {uid: job for uid, job in self._jobs.items() if uid in pods}
        for pod in sorted(pods.values(), key=lambda pod: pod["metadata"]["creationTimestamp"]):
            await self._follow(pod)
        jobs = (job for job in self._jobs.values() if job.state != "CANCELLED")
        data = {str(job.id): json.dumps(asdict(job)) for job in jobs}
        if data != self._published:
            body = resources.CONFIG_MAPS.manifest(NAME, data=data)
            await self._world.client.apply(LEDGER, body, SCHEDULER)
            self._published = data

    async def _follow(self, pod: Json) -> None:
        meta, node = pod["metadata"], pod["spec"].get("nodeName")
        options = meta.get("annotations", {})
        ended = pod["status"]["phase"] in ("Succeeded", "Failed")
        if ended or ("deletionTimestamp" in meta and not node):
            self._jobs.pop(meta["uid"], None)
            return await self._clean_up(pod)
        if meta["uid"] not in self._jobs:
            if node or pod["spec"].get("schedulingGates"):
                return None
            exclusive = options.get(f"{_OPTION}exclusive") != "false"
            partition, number = options.get(f"{_OPTION}partition", ""), next(self._ids)
            marks = {"labels": {JOB_LABEL: str(number)}, "finalizers": [FINALIZER]}
            await self._patch(pod, {"metadata": marks})
            self._jobs[meta["uid"]] = _Job(number, "/".join(key_of(pod)), partition, exclusive)
        job = self._jobs[meta["uid"]]
        if job.state == "RUNNING" and self._is_taken_back(job.node):
            job.state = "CANCELLED"
        if job.state == "PENDING":
            self._allocate(job, pod)
        if job.state == "RUNNING" and not node:
            await self._bind(job, pod)
        elif job.state == "CANCELLED" and "deletionTimestamp" not in meta:
            await self._world.delete(resources.PODS, pod)
        return None

    def _is_taken_back(self, node: str) -> bool:
        return device_knobs.knob(self._world.nodes.get("", node), "slurm") == "busy"

    def _allocate(self, job: _Job, pod: Json) -> None:
        """It goes by its own jobs alone, as Slurm does."""
        running = [each for each in self._jobs.values() if each.state == "RUNNING"]
        for each in sorted(self._world.slices, key=lambda each: each["metadata"]["name"]):
            spec = each["spec"]
            name = spec.get("nodeName", "")
            node, there = self._world.nodes.get("", name), [j for j in running if j.node == name]
            if not (node and TAINT in node["spec"].get("taints", ()) and _suits(pod, node)):
                continue
            if self._is_taken_back(name) or any(job.exclusive or j.exclusive for j in there):
                continue
            for device in spec["devices"] if spec["driver"] == _wanted_class(pod) else ():
                identity = spec["driver"], spec["pool"]["name"], device["name"]
                if all(other.device != identity for other in there):
                    job.state, job.node, job.device = "RUNNING", name, identity
                    return

    async def _bind(self, job: _Job, pod: Json) -> None:
        assert job.device
        client, meta = self._world.client, pod["metadata"]
        name, user = f"{meta['name']}-job-{job.id}", {key: meta[key] for key in ("name", "uid")}
        owner = user | {"apiVersion": "v1", "kind": "Pod", "controller": True}
        request = {"name": "gpu", "exactly": {"deviceClassName": job.device[0]}}
        spec = {"devices": {"requests": [request]}}
        claim = resources.CLAIMS.manifest(name, meta["namespace"], spec=spec)
        claim["metadata"] |= {
            "ownerReferences": [owner],
            "annotations": {"resource.kubernetes.io/extended-resource-claim": "true"},
        }
        await ensure(client, resources.CLAIMS, claim)
        result = dict(zip(("driver", "pool", "device"), job.device, strict=True))
        field = {"key": "metadata.name", "operator": "In", "values": [job.node]}
        allocation = {
            # Without it, kube-scheduler adds one for the next user, which the server refuses.
            "allocationTimestamp": timestamp(),
            "devices": {"results": [result | {"request": "gpu"}]},
            "nodeSelector": {"nodeSelectorTerms": [{"matchFields": [field]}]},
        }
        status = {"allocation": allocation, "reservedFor": [user | {"resource": "pods"}]}
        path = resources.CLAIMS.path(meta["namespace"], name, "status")
        await client.patch(path, {"status": status}, STRATEGIC_PATCH)
        mapping = {
            "containerName": pod["spec"]["containers"][0]["name"],
            "resourceName": _CLASS_RESOURCE + job.device[0],
            "requestName": "gpu",
        }
        claimed = {"resourceClaimName": name, "requestMappings": [mapping]}
        await self._patch(pod, {"status": {"extendedResourceClaimStatus": claimed}}, "status")
        binding = {"metadata": user, "target": {"kind": "Node", "name": job.node}}
        await client.request("POST", resources.PODS.path(*key_of(pod), "binding"), binding)
        informer = next(each for each in self._world.informers if each.store is self._world.pods)
        await informer.refresh_one(*key_of(pod))

    async def _clean_up(self, pod: Json) -> None:
        if FINALIZER not in pod["metadata"].get("finalizers", ()):
            return
        name = pod["status"].get("extendedResourceClaimStatus", {}).get("resourceClaimName", "")
        if claim := self._world.claims.get(pod["metadata"]["namespace"], name):
            await self._world.delete(resources.CLAIMS, claim)
        await self._patch(pod, {"metadata": {"$deleteFromPrimitiveList/finalizers": [FINALIZER]}})

    async def _patch(self, pod: Json, patch: Json, subresource: str = "") -> None:
        patch["metadata"] = patch.get("metadata", {}) | {"uid": pod["metadata"]["uid"]}
        path = resources.PODS.path(*key_of(pod), subresource)
        self._world.pods.observed(await self._world.client.patch(path, patch, STRATEGIC_PATCH))


def _wanted_class(pod: Json) -> str | None:
    limits = pod["spec"]["containers"][0].get("resources", {}).get("limits", {})
    asked = (name for name in limits if name.startswith(_CLASS_RESOURCE))
    return next((name.removeprefix(_CLASS_RESOURCE) for name in asked), None)


def _suits(pod: Json, node: Json) -> bool:
    facts = node["metadata"].get("labels", {}) | {"metadata.name": node["metadata"]["name"]}

    def holds(each: Json) -> bool:
        found = facts.get(each["key"])
        matches = found in each["values"] if "values" in each else found is not None
        return matches == (each["operator"] in ("In", "Exists"))

    affinity = pod["spec"].get("affinity", {}).get("nodeAffinity", {})
    required = affinity.get("requiredDuringSchedulingIgnoredDuringExecution", {})
    terms = required.get("nodeSelectorTerms", [{}])
    return (
        not node["spec"].get("unschedulable")
        and pod["spec"].get("nodeSelector", {}).items() <= facts.items()
        and any(all(map(holds, itertools.chain(*term.values()))) for term in terms)
    )
