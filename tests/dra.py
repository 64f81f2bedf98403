"""Short ways to write DRA objects."""

DRIVER = "gpu.nvidia.com"
OWN = f"device.attributes['{DRIVER}']"


def manifest(kind, name, spec, version="v1"):
    head = {"apiVersion": f"resource.k8s.io/{version}", "kind": kind}
    return head | {"metadata": {"name": name}, "spec": spec}


def device(name, *, fields=None, **attributes):
    kinds = {str: "string", int: "int", bool: "bool"}
    typed = {key: {kinds[type(value)]: value} for key, value in attributes.items()}
    return {"name": name, "attributes": typed, **(fields or {})}


def shareable(memory, **policy):
    capacity = {"value": memory} | ({"requestPolicy": policy} if policy else {})
    return {"allowMultipleAllocations": True, "capacity": {"memory": capacity}}


def counters(key, counter_set, memory):
    return [{key: counter_set, "counters": {"memory": {"value": memory}}}]


def partition(counter_set, memory):
    return {"consumesCounters": counters("counterSet", counter_set, memory)}


def tainted(effect="NoSchedule", key="broken"):
    return {"taints": [{"key": key, "effect": effect}]}


def resource_slice(name, node, devices, *, pool=None, generation=1, of=1, driver=DRIVER, **fields):
    pool = {"name": pool or name, "generation": generation, "resourceSliceCount": of}
    spec = {"driver": driver, "pool": pool, "devices": devices} | fields
    return manifest("ResourceSlice", name, spec | ({"nodeName": node} if node else {}))


def taint_rule(name, selector, effect="NoSchedule", version="v1alpha3"):
    spec = {"taint": {"key": "broken", "effect": effect}}
    spec |= {} if selector is None else {"deviceSelector": selector}
    return manifest("DeviceTaintRule", name, spec, version)


def wanted(selector=None, memory=None, **fields):
    """The body of a request, or of one of its alternatives."""
    fields |= {"selectors": [{"cel": {"expression": selector}}]} if selector else {}
    fields |= {"capacity": {"requests": {"memory": memory}}} if memory else {}
    return {"deviceClassName": DRIVER} | fields


def claim_spec(*requests, constraints=()):
    """The requests are named r0, r1 and so on. A list is a firstAvailable of a0, a1 and so on."""

    def request(each):
        if isinstance(each, list):
            return {"firstAvailable": [{"name": f"a{k}"} | body for k, body in enumerate(each)]}
        return {"exactly": each}

    named = [{"name": f"r{k}"} | request(each) for k, each in enumerate(requests)]
    return {"devices": {"requests": named, "constraints": list(constraints)}}


def matching(attribute, *requests, kind="matchAttribute"):
    return {kind: f"{DRIVER}/{attribute}", "requests": list(requests)}


def distinct(attribute, *requests):
    return matching(attribute, *requests, kind="distinctAttribute")


def template(name, spec):
    """For `pod_spec(claims=[name])`."""
    return manifest("ResourceClaimTemplate", f"{name}-channel", {"spec": spec})


def naming(claim):
    return {"resourceClaims": [{"name": "c", "resourceClaimName": claim}]}
