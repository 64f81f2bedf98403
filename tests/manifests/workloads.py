"""Workloads in other controllers' forms, and what their converted pods would see."""

import re

from tests.builders import pod_spec
from tests.commands import check, convert, gangop, text_of
from tests.rig import NAMESPACE, Rig

NEW_NAMES = ["--accept-new-names"]
BARE = [*NEW_NAMES, "--no-keep-env"]
LWS = "leaderworkerset.sigs.k8s.io/"


def grove(body, **fields):
    return body | {"apiVersion": "grove.io/v1alpha1"} | fields


def lws(spec=None, annotations=None, pod=None, **template):
    template = {"size": 3, "workerTemplate": {"spec": pod or pod_spec()}} | template
    return {
        "apiVersion": "leaderworkerset.x-k8s.io/v1",
        "kind": "LeaderWorkerSet",
        "metadata": {"name": "s", "annotations": annotations or {}},
        "spec": {"leaderWorkerTemplate": template, **(spec or {})},
    }


def other(kind, **fields):
    return {"apiVersion": "v1", "kind": kind, "metadata": {"name": "o"}, **fields}


def with_container(**fields):
    pod = pod_spec()
    pod["containers"][0] |= fields
    return pod


def started(body):
    rig = Rig(nodes=8)
    rig.put(body)
    rig.converge()
    assert rig.condition("Ready", body["metadata"]["name"])["status"] == "True"
    return rig


def selected(rig, selector):
    pods = (pod for pod in rig.pods() if selector.items() <= pod["metadata"]["labels"].items())
    return sorted(pod["spec"]["hostname"] for pod in pods)


def job(name, pods=1, replicas=1, *, pod=None, marks=None, after=None, **spec):
    """A replicated job, whose pods are not retried. `after` maps jobs to their awaited status."""
    template = {"metadata": marks or {}, "spec": {"restartPolicy": "Never"} | (pod or pod_spec())}
    sizes = {"parallelism": pods, "completions": pods, "backoffLimit": 0}
    needs = [{"name": each, "status": status} for each, status in (after or {}).items()]
    made = {"name": name, "replicas": replicas, "dependsOn": needs}
    return made | {"template": {"spec": sizes | {"template": template} | spec}}


def jobset(*jobs, metadata=None, **spec):
    head = {"apiVersion": "jobset.x-k8s.io/v1alpha2", "kind": "JobSet"}
    meta = {"name": "s"} | (metadata or {})
    return head | {"metadata": meta, "spec": {"replicatedJobs": list(jobs), **spec}}


def pytorchjob(workers=2, policy="OnFailure", *, master=True, run=None, pod=None, **spec):
    role = {"restartPolicy": policy, "template": {"spec": pod or with_container(name="pytorch")}}
    roles = {"Worker": role | {"replicas": workers}} | ({"Master": role} if master else {})
    spec |= {"pytorchReplicaSpecs": roles, "runPolicy": {"cleanPodPolicy": "Running"} | (run or {})}
    head = {"apiVersion": "kubeflow.org/v1", "kind": "PyTorchJob"}
    return head | {"metadata": {"name": "s"}, "spec": spec}


def role(name, replicas=1, size=2, metadata=None, scaling=None, **spec):
    spec = lws(spec, size=size)["spec"] | {"replicas": replicas}
    return {"name": name, "metadata": metadata, "scaling": scaling, "spec": spec}


def disaggregated(*roles, **spec):
    head = {"apiVersion": "disaggregatedset.x-k8s.io/v1", "kind": "DisaggregatedSet"}
    return head | {"metadata": {"name": "s"}, "spec": {"roles": list(roles), **spec}}


def reads(name, key, part="labels"):
    return {"name": name, "valueFrom": {"fieldRef": {"fieldPath": f"metadata.{part}['{key}']"}}}


def exactly(*sources):
    """What they convert to, which has to be without a warning."""
    return convert(*sources, flags=["--strict", *NEW_NAMES])[0]


def warnings(*sources, flags=NEW_NAMES):
    """Their text. The output has to pass `check`, and `--strict` has to fail."""
    bodies, told = convert(*sources, flags=flags)
    assert check(*bodies)[0] == 0
    strict = gangop("convert", "--strict", *flags, "-f", "-", given=text_of(*sources))
    assert (strict.exit_code, strict.stdout) == (1, "")
    return "\n".join(line for line in told.splitlines() if ": warning: " in line)


def variables(pod):
    """Those of the first container, as the kubelet works them out."""
    found = {}
    for entry in pod["spec"]["containers"][0]["env"]:
        if "value" in entry:
            value = re.sub(r"\$\((\w+)\)", lambda m: found.get(m[1], m[0]), entry["value"])
        else:
            path = entry["valueFrom"]["fieldRef"]["fieldPath"]
            part, key = re.fullmatch(r"metadata\.(\w+)(?:\['(.+)'\])?", path).groups()
            value = pod["metadata"][part].get(key, "") if key else pod["metadata"][part]
        found[entry["name"]] = value
    return found


def resolved(rig, bodies, host):
    """The hostnames of the pods that a DNS name leads to, given the Services among `bodies`."""
    name = re.sub(rf"\.{NAMESPACE}(\.svc\.cluster\.local)?$", "", host)
    for each in bodies:
        if (each["kind"], each["metadata"]["name"]) == ("Service", name):
            return selected(rig, each["spec"]["selector"])
    specs = (pod["spec"] for pod in rig.pods())
    return [each["hostname"] for each in specs if name == f"{each['hostname']}.{each['subdomain']}"]
