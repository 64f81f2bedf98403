"""Short ways to write the objects that unit and end-to-end tests apply."""

# For each kind of claim, the part of a podSpec that names one.
NAMING = {
    "ResourceClaim": {"resourceClaims": [{"name": "c", "resourceClaimName": "mine"}]},
    "PersistentVolumeClaim": {
        "volumes": [{"name": "v", "persistentVolumeClaim": {"claimName": "mine"}}]
    },
}
# The scheduler would refuse such a pod if it were pinned to one node.
UNPINNABLE = {
    "topologySpreadConstraints": [
        {
            "topologyKey": "kubernetes.io/hostname",
            "maxSkew": 1,
            "minDomains": 2,
            "whenUnsatisfiable": "DoNotSchedule",
        }
    ]
}


def pod_spec(gpus=0, claims=(), **fields):
    container = {"name": "main", "image": "busybox:1.37", "command": ["sleep", "infinity"]}
    if gpus:
        container["resources"] = {"limits": {"nvidia.com/gpu": gpus}}
    spec = {"containers": [container]}
    if claims:
        spec["resourceClaims"] = [
            {"name": name, "resourceClaimTemplateName": f"{name}-channel"} for name in claims
        ]
    return spec | fields


def clique(name, replicas=1, minimum=None, *, spec=None, pod=None, **fields):
    sizes = {"replicas": replicas} | ({"minAvailable": minimum} if minimum else {})
    return {"name": name, "spec": sizes | {"podSpec": pod or pod_spec()} | (spec or {}), **fields}


def group(name, cliques, replicas=1, minimum=1, **fields):
    sizes = {"replicas": replicas, "minAvailable": minimum}
    return {"name": name, "cliqueNames": cliques, **sizes, **fields}


def clique_set(name, *cliques, replicas=1, groups=(), spec=None, **template):
    template["cliques"] = list(cliques)
    if groups:
        template["podCliqueScalingGroups"] = list(groups)
    return {
        "apiVersion": "gangop.io/v1alpha1",
        "kind": "PodCliqueSet",
        "metadata": {"name": name},
        "spec": {"replicas": replicas, "template": template, **(spec or {})},
    }


def compute_domain(name, nodes, **annotations):
    return {
        "apiVersion": "resource.nvidia.com/v1beta1",
        "kind": "ComputeDomain",
        "metadata": {"name": name, "annotations": annotations},
        "spec": {
            "numNodes": nodes,
            "channel": {"resourceClaimTemplate": {"name": f"{name}-channel"}},
        },
    }


def claimer(name, pods, minimum=None, **fields):
    """One clique, in the ComputeDomain `rack`."""
    return clique_set(name, clique("a", pods, minimum, pod=pod_spec(claims=["rack"])), **fields)


def twelve_plus_six(name="llm", domain="rack", prefill=4, **fields):
    """12 pods in the base gang, and 3 more for each prefill replica after the second."""
    pod = pod_spec(gpus=4, claims=[domain])
    return clique_set(
        name,
        clique("decode", 6, pod=pod),
        clique("worker", 3, pod=pod),
        groups=[group("prefill", ["worker"], prefill, 2)],
        **fields,
    )


def plain_pod(name, **fields):
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {"name": name},
        "spec": pod_spec(**fields),
    }


def quota(pods):
    return {
        "apiVersion": "v1",
        "kind": "ResourceQuota",
        "metadata": {"name": "limit"},
        "spec": {"hard": {"pods": str(pods)}},
    }


def hostnames(pods):
    return sorted(pod["spec"]["hostname"] for pod in pods)


def uids(objects):
    return {each["metadata"]["uid"] for each in objects}


def is_gated(pod):
    return {"name": "gangop.io/gang"} in pod["spec"].get("schedulingGates", [])


def is_placeholder(pod):
    return "gangop.io/placeholder" in pod["metadata"].get("labels", {})


def nominated(pod):
    return pod.get("status", {}).get("nominatedNodeName")


def is_barred(pod):
    return pod["metadata"].get("annotations", {}).get("gangop.io/released") == "false"


def pin(pod):
    """The one node that the pod's affinity allows, if there is one."""
    affinity = pod["spec"].get("affinity", {}).get("nodeAffinity", {})
    required = affinity.get("requiredDuringSchedulingIgnoredDuringExecution", {})
    fields = [
        f for term in required.get("nodeSelectorTerms", ()) for f in term.get("matchFields", ())
    ]
    return next((field["values"][0] for field in fields if field["operator"] == "In"), None)


def is_live(pod):
    finished = pod.get("status", {}).get("phase") in ("Succeeded", "Failed")
    return not finished and "deletionTimestamp" not in pod["metadata"]


def is_ready(pod):
    conditions = pod.get("status", {}).get("conditions", [])
    return any((c["type"], c.get("status")) == ("Ready", "True") for c in conditions)


def environment(pod):
    return {entry["name"]: entry.get("value") for entry in pod["spec"]["containers"][0]["env"]}


def condition(owner, kind):
    conditions = owner.get("status", {}).get("conditions", [])
    return next((each for each in conditions if each["type"] == kind), {})


def gang(name, pods, minimum=None, *, priority=0, pod=None, **fields):
    """One clique of pods that each fill a node."""
    spec = pod_spec(gpus=4, **({"priority": priority} if priority else {}), **(pod or {}))
    return clique_set(name, clique("w", pods, minimum, pod=spec), **fields)


def job(name, pods, **fields):
    """A gang that runs to completion."""
    return gang(name, pods, pod={"restartPolicy": "Never"}, spec={"completion": {}}, **fields)


def packed(required=None, preferred=None, *, key="pack", topology=None):
    levels = {k: v for k, v in (("required", required), ("preferred", preferred)) if v}
    return {"topologyConstraint": {key: levels} | ({"topologyName": topology} if topology else {})}


def segmented(name, pods, minimum=None, *, size=4, level="nvlink", pod=None, **fields):
    """One clique of pods that each fill a node, in segments."""
    own = {"segments": {"size": size, "pack": level}}
    member = clique("w", pods, minimum, pod=pod_spec(4, **(pod or {})), topologyConstraint=own)
    return clique_set(name, member, **fields)


def topology_binding(name, **levels):
    return {
        "apiVersion": "gangop.io/v1alpha1",
        "kind": "ClusterTopologyBinding",
        "metadata": {"name": name},
        "spec": {"levels": [{"domain": domain, "key": key} for domain, key in levels.items()]},
    }


def _dra(kind, name, spec):
    return {
        "apiVersion": "resource.k8s.io/v1",
        "kind": kind,
        "metadata": {"name": name},
        "spec": spec,
    }


def device_class(**fields):
    selectors = [{"cel": {"expression": "device.driver == 'gpu.nvidia.com'"}}]
    return _dra("DeviceClass", "gpu.nvidia.com", {"selectors": selectors, **fields})


def gpu_slice(node, memories):
    devices = [
        {
            "name": f"gpu-{index}",
            "attributes": {"index": {"int": index}},
            "capacity": {"memory": {"value": memory}},
        }
        for index, memory in enumerate(memories)
    ]
    pool = {"name": node, "generation": 1, "resourceSliceCount": 1}
    spec = {"driver": "gpu.nvidia.com", "nodeName": node, "pool": pool, "devices": devices}
    return _dra("ResourceSlice", f"{node}-gpus", spec)


def claim_template(name, count=1, selector=None):
    """For `pod_spec(claims=[name])`."""
    exactly = {"deviceClassName": "gpu.nvidia.com", "count": count}
    exactly |= {"selectors": [{"cel": {"expression": selector}}]} if selector else {}
    devices = {"requests": [{"name": "gpu", "exactly": exactly}]}
    return _dra("ResourceClaimTemplate", f"{name}-channel", {"spec": {"devices": devices}})


def ten_pods(full, versions="111", *, sizes=(2, 1, 3), groups=2, pod=None, **fields):
    """Grove's common shape: 2 of a, and 2 replicas of (1 of b, 3 of c). Each pod fills a node."""
    members = [
        clique(name, size, size if full else 1, pod=versioned(version, **(pod or {})))
        for name, size, version in zip("abc", sizes, versions, strict=True)
    ]
    return clique_set(
        "s", *members, groups=[group("x", ["b", "c"], groups, 2 if full else 1)], **fields
    )


def versioned(version, **fields):
    spec = pod_spec(**{"gpus": 4} | fields)
    spec["containers"][0]["image"] = f"model:{version}"
    return spec


def version_of(pod):
    return pod["spec"]["containers"][0]["image"].partition(":")[2]


def strategy(**fields):
    return {"updateStrategy": fields}


def homes(pods):
    return {pod["spec"]["hostname"]: pod["spec"].get("nodeName") for pod in pods}


def serving(rig, prefix=""):
    return hostnames(filter(is_ready, rig.pods(prefix)))


def failure(node, at, **fields):
    """An entry for a PodGang's lastFailure or earlierFailures."""
    times = dict.fromkeys(("at", "notBefore"), at.isoformat())
    head = {"reason": "MemberLost", "message": "It exited.", "attempt": 1, "streak": 1}
    return head | times | {"pod": "a-pod", "node": node} | fields
